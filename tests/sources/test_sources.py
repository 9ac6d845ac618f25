"""Finding studies, the cache, and damage."""

import errno
import gzip
import os
import shutil
import zipfile
from collections import Counter

import pytest

from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.sources.mr_rate import disk
from tests.support.data import (
    A,
    B,
    C,
    D,
    World,
    closed,
    gzipped,
    nifti,
    noise,
    pixels,
    study_files,
    write_study,
)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return pixels(World(tmp_path_factory.mktemp("expected")).fill().prepare())


@pytest.fixture
def reads(monkeypatch):
    counted, read = Counter(), disk.DiskSource.read

    def counting(self, location, file, limit=None):
        counted[file.file_name] += 1
        return read(self, location, file, limit)

    monkeypatch.setattr(disk.DiskSource, "read", counting)
    return counted


@pytest.mark.parametrize(
    "below", ["", "MR-RATE-coreg", "MR-RATE-coreg/mri", "MR-RATE-coreg/mri/batch00"]
)
def test_mixed_zips_folders_and_links_are_found_from_any_level(world, expected, below):
    world.fill(studies=[A])
    write_study(
        world.scans, B, study_files(B) | {f"._{B}_coreg_flair-raw-axi.nii.gz": b"junk"}, "folders"
    )
    write_study(world.scans, C, compression=zipfile.ZIP_DEFLATED)
    batch = world.scans / "MR-RATE-coreg/mri/batch00"
    (batch / D).symlink_to(write_study(world.root / "elsewhere", D, layout="folders"))
    (batch.parent / "loop").symlink_to(world.scans)
    write_study(world.scans, A, dict([study_files(A).popitem()]), "folders")  # half unzipped
    assert pixels(world.prepare(scans=world.scans / below)) == expected


@pytest.mark.parametrize("layout", ["folders", "patients"])
def test_unwanted_studies_and_patients_are_not_entered(world, monkeypatch, layout):
    write_study(world.scans, A, layout=layout)
    for number, letter in enumerate("EFGHIJKL"):
        write_study(world.scans, letter * 10, {"x.nii.gz": b""}, layout, patient=str(number + 50))
    entered, entries = [], disk._entries
    monkeypatch.setattr(disk, "_entries", lambda folder: entered.append(folder) or entries(folder))
    assert list(disk.find_studies(str(world.scans), {A: "1"}).locations) == [A]
    assert len(entered) <= 4


def test_a_file_is_read_once_and_a_warm_start_opens_none(world, reads, monkeypatch):
    world.fill().prepare(volumes=True)
    assert len(reads) == 12 and set(reads.values()) == {1}
    monkeypatch.setattr(disk, "open", None, raising=False)
    assert len(world.prepare(volumes=True)) == 27


def test_only_views_that_survive_the_cap_are_drawn(world):
    world.fill([closed("x", (A, B), "multi_slice_contiguous_N")]).prepare(
        image_cap=3, protocol="paper"
    )
    assert len(list(world.cache.rglob("*.png"))) == 3


def test_a_full_cache_works_without_mr_rate_and_a_partial_cache_raises(
    world, expected, monkeypatch
):
    world.fill().prepare()
    shutil.rmtree(world.scans)
    assert pixels(world.prepare()) == expected
    with pytest.raises(InputError, match="does not exist"):
        world.prepare(protocol="paper")
    monkeypatch.delenv("BRAINTRACE_SCANS")
    moved = shutil.move(world.cache, world.root / "moved")
    assert pixels(world.prepare(scans=None, cache=moved)) == expected


@pytest.mark.parametrize("layout", ["zip", "folders"])
def test_only_a_replaced_file_is_drawn_again(world, reads, layout):
    before = pixels(world.fill([closed("x")], [A], layout=layout).prepare())["x"][1]
    name = f"{A}_coreg_flair-raw-axi.nii.gz"
    times = {path: path.stat() for path in world.scans.rglob("*")}
    write_study(world.scans, A, study_files(A) | {name: gzipped(nifti(noise("new")))}, layout)
    for path, status in times.items():
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    reads.clear()
    after = pixels(world.prepare())["x"][1]
    assert list(reads) == [name] and after[0] == before[0] and after[1] != before[1]


def test_a_partial_copy_is_counted_and_can_be_loaded_on_request(world):
    world.fill(studies=[A, B, C])
    with pytest.raises(
        InputError, match=rf"lacks 1 of the 4 studies needed \({D}\), for 5 of 27.*allow_missing"
    ):
        world.prepare()
    assert not list(world.cache.rglob("*.png"))
    presented = world.prepare(allow_missing=True)
    assert len(presented) == 20 and not any(id_.startswith("case_22") for id_ in presented)


def test_studies_cached_from_another_copy_of_mr_rate_are_not_reused(world):
    world.fill().prepare()
    write_study(world.root / "other", A)
    with pytest.raises(InputError, match="lacks 3 of the 4"):
        world.prepare(scans=world.root / "other")


@pytest.mark.parametrize("native", [f"{A}.zip", f"{A}/img/x.nii.gz"])
def test_a_copy_of_the_native_space_repository_is_reported_as_such(world, native):
    path = world.fill(studies=[]).scans / "mri/batch00" / native
    path.parent.mkdir(parents=True)
    path.touch()
    with pytest.raises(InputError, match=r"native space.*MR-RATE-coreg"):
        world.prepare()


def test_no_mr_rate_and_an_unknown_rule_say_what_to_do(world, monkeypatch):
    world.fill([closed("good"), closed("odd", rule="best_slice")])
    with pytest.raises(InputError, match="'best_slice' in odd"):
        world.prepare()
    assert list(world.prepare(allow_missing=True)) == ["good"]
    monkeypatch.delenv("BRAINTRACE_SCANS")
    with pytest.raises(InputError, match=r"not set.*Request access"):
        world.fill().prepare(scans=None, cache=world.root / "empty")


def test_damage_is_reported_the_rest_renders_and_the_next_run_resumes(
    world, braintrace, expected, reads
):
    name = f"{B}_coreg_flair-raw-axi.nii.gz"
    write_study(world.fill().scans, B, study_files(B) | {name: study_files(B)[name][:-999]})
    write_study(world.scans, D, {})
    printed = braintrace("render", expect=3)
    assert (
        f"study {B}, {name}: the gzip data is truncated" in printed
        and f"{D}_coreg.zip: it is empty" in printed
    )
    assert "truncated" in braintrace("check", "--deep", "--cache", "other", expect=3)
    assert set(world.prepare(allow_missing=True)) == {
        "closed_0",
        "closed_2",
        "closed_4",
        "closed_6",
        "no_swi",
    }
    write_study(world.scans, B)
    reads.clear()
    world.prepare(item_ids=["case_1"])
    assert list(reads) == [name]
    write_study(world.scans, D)
    assert pixels(world.prepare()) == expected


def test_a_full_disk_leaves_no_partial_file_in_the_cache(world, expected, monkeypatch):
    world.fill()
    replace = os.replace

    def full(source, target):
        if str(target).endswith("middle.png"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patched, pytest.raises(IncompleteError, match="No space left"):
        patched.setattr(os, "replace", full)
        world.prepare()
    assert not list(world.cache.rglob("*.part"))
    assert pixels(world.prepare()) == expected


def test_an_image_cut_short_by_a_power_cut_is_never_sent(world, expected):
    shown = world.fill().prepare()["closed_0"]
    os.truncate(shown.images[0], 40)
    with pytest.raises(IncompleteError, match="cut short"):
        shown.load()
    assert pixels(world.prepare()) == expected


def test_a_change_that_the_zips_checksum_misses_is_drawn_again(world):
    world.fill([closed("x", sequences=["t1w"])], [])
    checksums, drawn = set(), []
    for seed in "ab":
        stored = gzip.compress(nifti(noise(seed, (8, 8, 8))).to_bytes(), 0, mtime=0)
        path = write_study(world.scans, A, {f"{A}_t1w-raw-axi.nii.gz": stored})
        checksums.add(zipfile.ZipFile(path).infolist()[0].CRC)
        drawn.append(pixels(world.prepare()))
    assert len(checksums) == 1 and drawn[0] != drawn[1]
