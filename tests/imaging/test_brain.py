"""The crop and the blanking keep the whole brain, and remove the face."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK

from braintrace_eval.imaging.brain import NoBrainError, find_brain
from braintrace_eval.imaging.cranium import Cranium
from braintrace_eval.imaging.face import Face
from braintrace_eval.imaging.grid import transformed
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.nifti import read_volume
from tests.support.planting import (
    ORDERS,
    Ball,
    egg,
    head_with,
    like,
    positions,
    rescanned,
    save_as,
    turn,
)

NOSE, EYE = Ball((0, 98, -40), 36), Ball((30, 80, -46), 22)


def is_shown(path, points, *, is_t1=False):
    head = Head(read_volume(path.read_bytes()))
    cranium = Cranium.of(head, find_brain(head, is_t1=is_t1))
    crop = cranium.crop(head.grid, cranium.size, [])
    in_scan = head.grid.contains(head.grid.indices(points))
    return (crop.contains(crop.indices(points)) & ~cranium.face([]).covers(points))[in_scan]


def marked_points(image):
    return nib.affines.apply_affine(image.affine, np.argwhere(np.asarray(image.dataobj) > 0))


@pytest.mark.parametrize("seed", range(6))
def test_any_tilt_thickness_bias_and_storage_order_keeps_the_brain_and_not_the_face(tmp_path, seed):
    rng = np.random.default_rng(seed)
    move = turn(rng.uniform(-1, 1, 3) * [20, 10, 12], rng.uniform(-8, 8, 3))
    scan = rescanned(head_with([NOSE, EYE]), move, (1.8, 1.8, rng.uniform(2, 6)))
    ramp = np.linspace(0.7, 1.3, scan.shape[1])[:: rng.choice([1, -1]), None]
    noisy = np.hypot(scan.get_fdata() * ramp, rng.normal(0, 6, scan.shape))
    save_as(like(scan, noisy * rng.uniform(0.01, 50)), tmp_path / "scan.nii", rng.choice(ORDERS))
    brain = transformed(marked_points(egg()), move)
    face = transformed(np.array([NOSE.centre, EYE.centre, (0, 112, -40)]), move)
    shown = is_shown(tmp_path / "scan.nii", np.vstack([brain, face]), is_t1=bool(seed % 2))
    assert shown[:-3].all() and not shown[-3:].any()


def test_a_dark_cavity_at_the_front_of_one_hemisphere_is_kept(tmp_path):
    cavity = Ball((28, 48, -18), 56)
    head = head_with([])
    hollow = np.asarray(head_with([cavity], 5).dataobj)
    save_as(like(head, np.minimum(hollow, head.dataobj)), tmp_path / "scan.nii")
    assert is_shown(tmp_path / "scan.nii", marked_points(egg())).all()


def test_a_scan_whose_frontal_lobes_are_as_dark_as_bone_is_refused():
    head = head_with([])
    x, y, z = positions(head)
    is_front = ((x / 58) ** 2 + (y / 76) ** 2 + (z / 50) ** 2 < 1) & (y > 30)
    with pytest.raises(NoBrainError, match="too dark"):
        find_brain(Head(read_volume(like(head, head.dataobj * ~is_front).to_bytes())), is_t1=True)


def test_hemispheres_that_do_not_touch_are_both_found():
    brain = find_brain(Head(read_volume(egg().to_bytes())), is_t1=False)
    assert brain.contains(np.array([[-30.0, 0, 0], [30, 0, 0]])).all()


def test_a_long_lesion_spares_itself_and_not_the_face_beside_it():
    head = Head(read_volume(head_with([NOSE, EYE]).to_bytes()))
    lesion = np.linspace((0, -60, 20), (0, 70, -62), 80)
    face = Cranium.of(head, find_brain(head, is_t1=False)).face([lesion])
    assert face.spared and not face.covers(lesion).any()
    assert face.covers(np.array([NOSE.centre, EYE.centre], float)).all()


@pytest.mark.parametrize(
    "values",
    [
        np.zeros((90, 90, 90)),
        np.ones((90, 90, 90)),
        np.ones((90, 90, 3)),
        np.pad(np.ones((9,) * 3), 40),
    ],
)
def test_a_scan_without_a_brain_is_refused(values):
    content = nib.Nifti1Image(values.astype(np.uint8), np.diag([3, 3, 3, 1])).to_bytes()
    with pytest.raises(NoBrainError):
        find_brain(Head(read_volume(content)), is_t1=False)


@pytest.mark.parametrize("seed", range(5))
def test_a_reflected_face_covers_the_reflected_points(seed):
    rng = np.random.default_rng(seed)
    face = Face(tuple(map(tuple, rng.normal(0, [1, 1, 1, 20], (2, 4)))), ((9.0, 30.0, -5.0, 40.0),))
    frame = turn(rng.uniform(-30, 30, 3), rng.uniform(-20, 20, 3))
    reflection = frame @ np.diag([-1, 1, 1, 1]) @ np.linalg.inv(frame)
    points = rng.uniform(-80, 80, (300, 3))
    covered = face.reflected(reflection).covers(transformed(points, reflection))
    assert covered.any() and np.array_equal(covered, face.covers(points))


@pytest.mark.slow
@pytest.mark.parametrize("patient", ["01", "03", "12"])  # patient 19's mask includes the scalp
@pytest.mark.parametrize("study", [1, 2])
def test_a_real_brain_mask_is_kept_whole(shared, patient, study):
    root = shared / "open-ms/longitudinal"
    scan = root / f"raw/patient{patient}/study{study}_FLAIR.nii.gz"
    to_scan = SimpleITK.ReadTransform(str(scan).replace(".nii.gz", "_to_common_space.txt"))
    mask, lps = nib.load(root / f"coregistered/patient{patient}/brainmask.nii.gz"), [-1, -1, 1]
    points = [to_scan.TransformPoint(point) for point in marked_points(mask)[::7] * lps]
    assert is_shown(scan, np.array(points) * lps).all()


@pytest.mark.slow
@pytest.mark.parametrize("patient", ["g02", "g05", "g08", "g09", "g11"])
def test_a_real_tumour_is_kept_whole_without_the_help_of_its_mask(shared, patient):
    for scan in (shared / "glioblastoma").glob(f"{patient}_*_t1c.nii.gz"):
        tumour = marked_points(nib.load(str(scan).replace("t1c", "mask")))
        assert is_shown(scan, tumour, is_t1=True).all()
