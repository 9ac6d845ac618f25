"""Seeded properties of the geometry behind measured lesions."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.head import Head, find_midline
from braintrace_eval.imaging.lesions import (
    lesions_in,
    perpendicular_span,
    widest_span,
)
from braintrace_eval.imaging.nifti import read_volume
from braintrace_eval.imaging.overlays import with_ruler
from tests.support.planting import ORDERS


def stored(image, order):
    turn = ornt_transform(io_orientation(image.affine), axcodes2ornt(order))
    return read_volume(image.as_reoriented(turn).to_bytes())


def marked(mask):
    return Grid.of(mask.header).in_ras(mask.stored) > 0


def speckled(seed):
    rng = np.random.default_rng(seed)
    turn = Rotation.from_euler("xyz", rng.uniform(-20, 20, 3), degrees=True).as_matrix()
    affine = nib.affines.from_matvec(turn * rng.uniform(0.5, 4, 3), rng.uniform(-90, 90, 3))
    return nib.Nifti1Image((rng.random((11, 13, 9)) < 0.02).astype(np.uint8), affine)


@pytest.mark.parametrize("seed", range(7))
def test_lesion_positions_match_nibabel_in_any_storage_order(seed):
    image = speckled(seed)
    expected = nib.affines.apply_affine(image.affine, np.argwhere(image.dataobj))
    grid = Grid.of(stored(image, ORDERS[seed]).header)
    for order in ORDERS:
        mask = stored(image, order)
        assert grid.is_same(Grid.of(mask.header))
        found = np.concatenate([lesion.positions for lesion in lesions_in(marked(mask), grid)])
        assert np.sort(found, 0) == pytest.approx(np.sort(expected, 0), abs=1e-3)


@pytest.mark.parametrize("flat_axes", [0, 1, 2])
def test_widest_span_is_the_greatest_distance_between_two_points(flat_axes):
    points = np.random.default_rng(flat_axes).integers(0, 30, (400, 3)).astype(float)
    points[:, :flat_axes] = 7
    assert widest_span(points) == pytest.approx(pdist(points).max())


@pytest.mark.parametrize("seed", range(7))
def test_perpendicular_diameters_equal_an_ellipses_axes_at_any_rotation(seed):
    rng = np.random.default_rng(seed)
    long, short, angle = rng.uniform(25, 50), rng.uniform(8, 18), rng.uniform(0, np.pi)
    points = np.insert(np.indices((120, 120)).reshape(2, -1).T / 2 - 30, 2, 5, axis=1)
    along, across, _ = Rotation.from_euler("z", angle).apply(points).T
    inside = points[(2 * along / long) ** 2 + (2 * across / short) ** 2 <= 1]
    assert (widest_span(inside), perpendicular_span(inside, 0.5)) == pytest.approx(
        (long, short), abs=1
    )


def test_a_rulers_ticks_are_ten_millimetres_apart():
    drawn = with_ruler(
        np.zeros((200, 300), np.uint8), Grid((75, 50, 9), np.diag([2.0, 2, 5, 1])), 2
    )
    assert np.diff(np.flatnonzero(drawn[np.nonzero(drawn)[0].min()])).tolist() == [20, 20, 20]


@pytest.mark.parametrize(("degrees", "shift"), [(0, 0), (12, 14), (-9, -20)])
def test_the_midline_of_a_real_brain_is_found_when_it_is_turned_and_shifted(shared, degrees, shift):
    from nibabel.processing import resample_from_to

    brain = nib.load(shared / "sample/bids/sub-26/ses-01/anat/sub-26_ses-01_FLAIR.nii.gz")
    turn = Rotation.from_euler("zy", [degrees, degrees / 2], degrees=True).as_matrix()
    move = nib.affines.from_matvec(turn, [shift, 0, 0])
    target = (110, 110, 91), nib.affines.from_matvec(2 * np.eye(3), [-110, -126, -72])
    image = resample_from_to(
        nib.Nifti1Image(brain.dataobj[...], move @ brain.affine), target, order=1
    )
    in_mni_midline = np.array([[0, 55, 10], [0, -85, 5], [0, -20, 65], [0, -30, -40]])
    midline = find_midline(Head(stored(image, "PSR")).coarse)
    assert np.abs(midline.distances(nib.affines.apply_affine(move, in_mni_midline))).max() < 2.5
