"""No output of a list of one's own scans shows a face."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import brainTRACE
from braintrace_eval.items import load_items
from tests.support.building import answers, pixels, shown
from tests.support.planting import (
    Ball,
    head_with,
    like,
    moved,
    read_rows,
    save_cohort,
    save_rows,
    turn,
    with_balls,
)

FACES = {
    "a": [Ball((0, 98, -40), 36), Ball((-30, 80, -46), 22), Ball((30, 80, -46), 22)],
    "b": [Ball((4, 104, -52), 28), Ball((0, 76, -84), 30)],
}
LESION = (-28, 12, 10)


def cohort(root, face, brightness=255):
    """Write two visits with a FLAIR each, and a T2 that no item about a lesion shows."""
    head = head_with(FACES[face], brightness)
    visits = []
    for size, move in ((12, np.eye(4)), (24, turn([8, 0, -4], [4, -6, 5]))):
        scan, mask = with_balls(head, [Ball(LESION, size)])
        dimmer = like(scan, np.where(np.asarray(mask.dataobj), 150, scan.dataobj))
        visits.append((moved(dimmer, move), moved(mask, move)))
    table = save_cohort(root, {"p": visits})
    nib.save(head, root / "t2.nii.gz")
    rows = read_rows(table)
    save_rows(table, [*rows, rows[0] | {"sequence": "T2", "path": "t2.nii.gz", "mask": ""}])
    return table


@pytest.fixture(scope="module")
def built(braintrace, tmp_path_factory):
    lists = {}
    for face in FACES:
        root = tmp_path_factory.mktemp(face)
        places = {"scans": cohort(root / "cohort", face), "cache": root / "cache"}
        if lists:  # the same pseudonyms give the same ids
            (root / "items").mkdir()
            shutil.copy(lists["a"]["items"] / "pseudonyms.csv", root / "items")
        braintrace("build", *flags(places), "--out", root / "items")
        lists[face] = places | {"items": root / "items"}
    return lists


def flags(places):
    return [word for name, path in places.items() for word in (f"--{name}", path)]


def shows_face(image):
    """Only the face is this bright. The ruler and the corner marks are thin."""
    return ndimage.binary_opening(np.asarray(image) > 225, np.ones((5, 5))).any()


def test_two_heads_that_differ_only_in_their_faces_give_the_same_images(built):
    first, second = (shown(**places) for places in built.values())
    assert first.keys() == second.keys() and any("3D_L2_3" in id_ for id_ in first)
    for id_ in first:
        for ours, theirs in zip(pixels(first[id_]), pixels(second[id_]), strict=True):
            assert max(ours.shape) == 512 and not shows_face(ours)
            assert np.abs(ours.astype(int) - theirs).mean() < 1


def test_the_test_would_see_a_face_in_the_scan_itself(built):
    scan = nib.load(built["a"]["scans"].parent / "p/0-0.nii.gz")
    assert shows_face(scan.dataobj[scan.shape[0] // 2])


@pytest.mark.parametrize("ablation", [None, "mirrored", "reversed"])
@pytest.mark.parametrize("protocol", ["corrected", "paper"])
def test_no_run_shows_a_face(built, ablation, protocol):
    for each in shown(**built["a"], ablation=ablation, protocol=protocol).values():
        assert pixels(each) and not any(map(shows_face, pixels(each)))


def test_no_native_volume_has_a_face(built):
    presented = shown(**built["a"], volumes=True)
    volumes = [each.load().volume for each in presented.values() if each.volume]
    for volume in np.concatenate([each[0] for each in volumes]):
        assert volume[64, 64, 32] > 0 and not volume[:, -16:, :12].any()


def test_the_viewer_shows_no_face_in_any_scan_and_offers_no_scan_that_was_added(built, tmp_path):
    root = shutil.copytree(built["a"]["scans"].parent, tmp_path / "cohort")
    rows = read_rows(root / "scans.csv")
    nib.save(head_with(FACES["b"], 255), root / "added.nii.gz")
    save_rows(root / "scans.csv", [*rows, rows[-1] | {"sequence": "PD", "path": "added.nii.gz"}])
    seen, prompts = [], set()

    def looks(given):
        seen.extend(given.images)
        prompts.add(given.prompt)
        if given.history:
            return "A"
        return [
            {"study": "TP0", "sequence": name, "plane": plane, "position": at}
            for name in ("flair", "t2w")
            for plane, at in (("sagittal", 0.5), ("coronal", 0.97), ("axial", 0.03))
        ]

    places = built["a"] | {"scans": root / "scans.csv", "out": tmp_path / "run"}
    brainTRACE.run(looks, **places, mode="viewer", config="broad", judge="none", report=False)
    assert len(seen) > 6 and not any(map(shows_face, seen))
    assert any("flair, t2w" in each for each in prompts) and not any("pd" in p for p in prompts)


@pytest.mark.parametrize("command", [["read"], ["export", "--format", "authors"]])
def test_no_page_or_export_shows_a_face(built, braintrace, tmp_path, command):
    braintrace(*command, *flags(built["a"]), "--out", tmp_path / "out")
    for folder in (tmp_path / "out", built["a"]["items"] / "review-images"):
        images = [Image.open(path) for path in folder.rglob("*.png")]
        assert images and not any(map(shows_face, images))


def test_a_patients_images_share_a_frame_that_the_brain_fills(built):
    presented = shown(**built["a"])
    views = [pair for p in presented.values() for pair in zip(p.plan.views, pixels(p), strict=True)]
    axial = [image for view, image in views if view.cut.plane == "axial"]
    assert len({image.shape for image in axial}) == 1
    assert max((image > 30).mean() for image in axial) > 0.55


def test_a_marked_lesion_in_the_face_is_spared_at_both_visits(world, build):
    in_orbit, head = (22, 78, -40), head_with([Ball((22, 78, -40), 34), *FACES["b"]])
    visits = [with_balls(head, [Ball(in_orbit, size)]) for size in (10, 20)]
    table = save_cohort(world.root / "cohort", {"p": visits})
    build()
    assert answers("L3.1") == ["increased"]
    item = next(p for id_, p in shown("items", table, world.cache).items() if "broad_L3_1" in id_)
    grid = item.plan.views[0].cut.frame.grid
    mm = grid.shape[1] * grid.spacing[1] / 512
    widths = [np.sqrt((image > 170).sum() * 4 / np.pi) * mm for image in pixels(item)]
    assert widths == pytest.approx([10, 20], abs=2)


def test_a_scan_without_a_brain_is_excluded_and_named(world, build):
    scan, mask = with_balls(head_with([]), [Ball(LESION, 14)])
    noise = like(scan, np.random.default_rng(0).integers(0, 200, scan.shape, np.int16))
    save_cohort(world.root / "cohort", {"p": [(scan, mask)], "q": [(noise, mask)]})
    printed = build()
    assert "no brain was found, so the face could not be removed\n  q_v0 (flair: " in printed
    assert len(load_items("items").patients) == 1


def test_a_finding_that_no_image_can_show_gives_no_item(world, build):
    save_cohort(world.root / "cohort", {"p": [(head_with(FACES["a"]), None)]})
    seen = {"study_uid": "p_v0", "present": True, "quote": "", "place": {"point": [30, 80, -46]}}
    finding = {"patient_uid": "p", "what": "mass", "side": "right", "observations": [seen]}
    Path("findings.jsonl").write_text(json.dumps(finding))
    assert "lies in the face" in build("--findings", "findings.jsonl") and not answers("L1.3")
