import hashlib
import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import BRAINTRACE
from tests.support.data import A, B, C, closed, study_files, three_d, write_study


def rendered(cache):
    return {path.relative_to(cache): path.read_bytes() for path in cache.rglob("*.png")}


@pytest.mark.parametrize("first", [0, 1])
def test_shards_split_by_study_and_together_fill_the_cache(world, braintrace, first):
    world.fill().prepare()
    parts = []
    for number in range(first, first + 3):
        braintrace("render", "--shard", f"{number}/3", "--cache", f"part{number}")
        parts.append(rendered(world.root / f"part{number}"))
    studies = [{path.parent.name for path in part} for part in parts]
    assert sum(map(len, studies)) == 4 and max(map(len, studies)) < 4
    assert parts[0] | parts[1] | parts[2] == rendered(world.cache)
    assert "should read like" in braintrace("render", "--shard", "4/3", expect=2)


@pytest.mark.slow
def test_a_cluster_finishes_when_a_worker_is_killed_midway(world):
    from distributed import Client, LocalCluster

    studies = [f"{a}{b}" * 5 for a in "ABCDEFGH" for b in "234567"]
    world.fill([three_d(closed(uid, [uid])) for uid in studies], studies)
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(world.root / "dask"),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        victim = min(client.run(os.getpid).values())
        command = subprocess.Popen(
            [*BRAINTRACE, "render", "--scheduler", cluster.scheduler_address]
        )
        while (
            len(seen := list(world.cache.glob("*/*/studies/*/*.png"))) < 40
            and command.poll() is None
        ):
            time.sleep(0.002)
        os.kill(victim, signal.SIGKILL)
        assert command.wait(120) == 0
    world.prepare(cache=world.root / "alone")
    assert len(seen) < 16 * len(studies) and rendered(world.cache) == rendered(world.root / "alone")


@pytest.mark.slow
def test_export_writes_the_item_lists_paths_with_checksums(world, braintrace):
    presented = world.fill().prepare(volumes=True, protocol="paper")
    braintrace("export", "--format", "authors", "--out", "out", "--protocol", "paper")
    out = world.root / "out"
    manifest = json.loads((out / "manifest.json").read_text())
    files = {
        str(p.relative_to(out)): hashlib.sha256(p.read_bytes()).hexdigest()
        for p in out.rglob("*.*")
        if p.parent != out
    }
    assert manifest["sha256"] == files
    for id_, shown in presented.items():
        assert manifest["instances"][id_] == [
            f"images/{id_.partition('/')[0]}/{name}" for name in shown.image_names
        ]
        assert [Image.open(out / p).tobytes() for p in manifest["instances"][id_]] == [
            i.tobytes() for i in shown.load().images
        ]
    assert np.array_equal(
        np.load(out / "volumes/deep_0/volume.npy"), presented["deep_0"].load().volume
    )
    assert len(list((out / "images/case_1").iterdir())) == 27
    assert "other settings" in braintrace(
        "export", "--format", "authors", "--out", "out", "--protocol", "corrected", expect=2
    )


@pytest.mark.parametrize(
    "path", ["../escape/", "/tmp/escape/", "a/../../escape", "..\\escape", "C:escape"]
)
@pytest.mark.parametrize("column", ["image_relpaths", "volume_relpath"])
def test_export_refuses_a_path_that_leads_outside(world, braintrace, column, path):
    world.fill([three_d(closed("x")) | {column: [path] if column == "image_relpaths" else path}])
    assert "leads outside" in braintrace("export", "--format", "authors", "--out", "out", expect=2)
    assert not (world.root / "out").exists() and not (world.root / "escape").exists()


def test_check_reports_what_is_there_and_what_to_do(world, braintrace):
    world.fill([closed("x", (A, B), sequences=["swi", "flair"], site="north")], [A])
    printed = braintrace("check", "--list-zips", "zips.txt", expect=2)
    for text in (
        "4053",
        "never shown: site",
        "zip (1)",
        f"2 needed, 1 present, 0 in the cache only, absent 1 ({B})",
        "Next:",
    ):
        assert text in printed
    assert (world.root / "zips.txt").read_text() == f"mri/*/{B}_coreg.zip\n"
    write_study(world.scans, B, layout="merged")
    printed = braintrace("check")
    assert (
        "merged (1)" in printed
        and "swi axial: 2" in printed
        and "kB in 2 files" in printed
        and "Next: `braintrace render`" in printed
    )
    assert not rendered(world.cache)


def test_check_counts_orientation_faults_from_headers(world, braintrace):
    world.fill(
        [closed("las", [A]), closed("ras", [B]), closed("psr", [C]), closed("both", [A, B])], []
    )
    for uid, storage in ((A, "LAS"), (B, "RAS"), (C, "PSR")):
        files = study_files(uid, storage=storage, spacing=(1, 1, 5))
        write_study(world.scans, uid, {name: content[:5000] for name, content in files.items()})
    printed = " ".join(braintrace("check", "--orientation").split())
    for text in (
        "image's left) 2 (50.0%)",
        "wrong plane 1 (",
        "squashed 1 (",
        "between studies 1 (",
    ):
        assert text in printed


@pytest.mark.parametrize("protocol", ["paper", "corrected"])
def test_show_prints_the_prompt_and_puts_the_exact_pixels_on_the_sheet(world, braintrace, protocol):
    world.fill()
    printed = braintrace("show", "case_1/step_2", "--protocol", protocol)
    shown = world.prepare(protocol=protocol)["case_1/step_2"]
    assert all(
        t in printed for t in (shown.system_prompt, *shown.labels, shown.prompt_without_labels)
    )
    sheet = Image.open(f"case_1_step_2-{protocol}.png").tobytes()
    assert all(np.asarray(image)[5].tobytes() in sheet for image in shown.load().images)
    assert "Name a step" in braintrace("show", "case_1", expect=2)
    assert shown.image_names[0] in printed
