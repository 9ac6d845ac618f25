"""Registration finds a known move, and claims no match that it cannot show."""

import json

import nibabel as nib
import numpy as np
import pytest

from braintrace_eval.imaging.grid import Grid, transformed
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import lesions_in
from braintrace_eval.imaging.nifti import read_volume
from braintrace_eval.imaging.registration import register
from braintrace_eval.imaging.resampling import resampled
from tests.support.planting import egg, like, rescanned, turn


def head(image):
    return Head(read_volume(image.to_bytes()))


def worst_error_mm(fixed, found, truth):
    brain = fixed.coarse.grid.positions(np.argwhere(fixed.coarse.in_brain))
    return np.linalg.norm(transformed(brain, found) - transformed(brain, truth), axis=1).max()


@pytest.mark.parametrize("seed", range(3))
def test_a_known_transform_is_recovered_reproducibly(seed):
    rng = np.random.default_rng(seed)
    move = turn(rng.uniform(-12, 12, 3), rng.uniform(-12, 12, 3))
    fixed, moving = head(egg()), head(rescanned(egg(), move, (1.2, 1.2, 3)))
    found, again = (register(fixed, moving, same_sequence=True) for _ in range(2))
    assert found.is_aligned and worst_error_mm(fixed, found.transform, move) < 1
    assert (found.transform == again.transform).all()


def test_scans_that_match_already_are_not_moved():
    assert (register(head(egg()), head(egg()), same_sequence=True).transform == np.eye(4)).all()


@pytest.mark.parametrize("kind", ["blank", "noise", "tiny"])
def test_a_volume_that_is_not_a_head_is_not_aligned(kind):
    noise = np.random.default_rng(0).integers(1, 200, egg().shape).astype(np.uint8)
    voxels = {"blank": 0 * noise, "noise": noise, "tiny": noise[:3, :3, :2]}[kind]
    other = head(like(egg(), voxels))
    for pair in ((head(egg()), other), (other, head(egg()))):
        assert not register(*pair, same_sequence=True).is_aligned


@pytest.mark.slow
@pytest.mark.parametrize(("patient", "other"), [("ms01", "ms12"), ("ms12", "ms01")])
def test_a_real_pair_aligns_but_another_patient_or_a_mirror_image_does_not(shared, patient, other):
    def scan(name, study):
        return nib.load(shared / f"sample/volumes/{name}_study{study}_FLAIR.nii.gz")

    truth = json.loads((shared / "sample/longitudinal/transforms.json").read_text())[patient]
    later, earlier = head(scan(patient, 2)), scan(patient, 1)
    found = register(later, head(earlier), same_sequence=True)
    assert found.is_aligned and worst_error_mm(later, found.transform, np.array(truth)) < 1
    for wrong in (scan(other, 1), like(earlier, np.asarray(earlier.dataobj)[::-1])):
        assert not register(later, head(wrong), same_sequence=True).is_aligned


@pytest.mark.parametrize("seed", range(5))
def test_resampling_preserves_a_linear_ramp_and_a_lesions_position(seed):
    rng = np.random.default_rng(seed)
    grid, onto = (
        Grid((30, 30, 30), turn(rng.uniform(-20, 20, 3), [0, 0, 0]) @ np.diag([*size, 1]))
        for size in rng.uniform(0.8, 1.5, (2, 3))
    )
    slope = rng.normal(size=3)
    here, there = (g.positions(np.moveaxis(np.indices(g.shape), 0, -1)) for g in (grid, onto))
    found, at = resampled(here @ slope, grid, onto), grid.indices(there)
    inside = ((at >= 0) & (at <= 29)).all(-1)
    assert found[inside] == pytest.approx((there @ slope)[inside], abs=0.01)
    assert np.isnan(found[((at < -0.6) | (at > 29.6)).any(-1)]).all()
    (ball,) = lesions_in(
        np.linalg.norm(here - (there[12, 12, 12] + here[12, 12, 12]) / 2, axis=-1) < 4, grid
    )
    assert ball.on(onto).centre == pytest.approx(ball.centre, abs=0.6)
