"""Through the real `huggingface_hub` client."""

import zipfile

import pytest

from tests.support.commands import spawn
from tests.support.data import (
    SERIES,
    A,
    B,
    C,
    D,
    closed,
    gzipped,
    nifti,
    noise,
    pixels,
    write_study,
)
from tests.support.hub_server import HubServer

URL = "hf://datasets/Forithmus/MR-RATE-coreg"


@pytest.fixture
def hub(world):
    world.fill(
        [closed("x", (A, B), sequences=["flair"]), closed("y", (B, C), sequences=["flair"])], []
    )
    for uid in (A, B, C, D):
        write_study(
            world.scans,
            uid,
            {
                f"{uid}_coreg_{s}.nii.gz": gzipped(nifti(noise(uid + s, (64, 64, 20))))
                for s in SERIES
            },
        )
    root = world.scans / "MR-RATE-coreg"
    with HubServer(
        {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*.zip")}, "hf_test_login"
    ) as running:
        yield running


@pytest.mark.slow
def test_only_needed_members_are_fetched_once_through_pages_and_rate_limits(world, hub):
    hub.limit_once = ["/tree/", "/resolve/"]
    env = hub.environment(world.root / "home")
    spawn("render", "--scans", URL, env=env)
    archives = [zipfile.ZipFile(path) for path in world.scans.rglob("*.zip") if D not in path.name]
    needed = sum(
        member.file_size
        for archive in archives
        for member in archive.infolist()
        if "flair" in member.filename
    )
    assert not hub.limit_once and needed < sum(hub.sent) <= 1.1 * needed
    assert {path.suffix for path in world.cache.rglob("*") if path.is_file()} == {".png", ".json"}

    hub.sent.clear()
    hub.commit = "d" * 40
    assert "Drew 0 images" in spawn("render", "--scans", URL, env=env).stdout and not hub.sent
    assert (
        "Drew 0 images" in spawn("render", "--scans", URL, env=env | {"HF_HUB_OFFLINE": "1"}).stdout
    )
    assert pixels(world.prepare(scans=world.root / "nowhere")) == pixels(
        world.prepare(cache=world.root / "local")
    )


@pytest.mark.slow
def test_denied_access_gives_a_clear_error(world, hub):
    done = spawn("render", "--scans", URL, env=hub.environment(world.root, "hf_other"), expect=2)
    assert (
        "not been granted access" in done.stderr
        and "Traceback" not in done.stderr
        and "hf_other" not in done.stderr
    )


@pytest.mark.slow
def test_check_lists_the_exact_zips(world, hub):
    spawn(
        "check",
        "--scans",
        f"{URL}/mri",
        "--list-zips",
        "zips.txt",
        env=hub.environment(world.root),
    )
    assert (world.root / "zips.txt").read_text().split() == [
        f"mri/batch00/{uid}_coreg.zip" for uid in sorted([A, B, C])
    ]
