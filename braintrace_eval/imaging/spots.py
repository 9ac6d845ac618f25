"""Bright spots that a reader would take for lesions, to check that a mask has them all."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from braintrace_eval.imaging.contrast import Region, Surroundings
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion, filled_in_slices, lesions_in

LARGE_ML = 0.3

_LEVELS = (1.25, 1.4, 1.6)  # at a low one a spot may run into the cortex, and at a high one be gone
_NARROWEST_MM = 3  # the cortex and vessels are narrower
_SMALLEST_ML = 0.03
_LEAST_BULK = 0.05  # of the cube of its diameter
_LEAST_CONTRAST = 0.25
_OUTSHONE_BY_A_SMALL_ONE = 0.97
_BRAIN_TISSUE = (0.75, 1.25)  # fat is as bright as a lesion, but lies among darker things
_UNDER_THE_SCALP_MM = 10


def _deep(head: Head) -> Region:
    coarse = head.coarse.deeper_than(_UNDER_THE_SCALP_MM)
    steps = (head.coarse.grid.spacing / head.grid.spacing).round().astype(int)
    nearest = (
        np.arange(length) // step for length, step in zip(head.grid.shape, steps, strict=True)
    )
    return coarse[np.ix_(*nearest)]


def _without_thin_parts(region: Region, head: Head) -> Region:
    size = [*np.maximum(1, (_NARROWEST_MM / head.grid.spacing[:2]).round().astype(int)), 1]
    return np.asarray(ndimage.grey_opening(region.view(np.uint8), size) > 0)


def _contrast_if_plain(spot: Lesion, head: Head) -> float | None:
    if spot.volume_ml < max(_SMALLEST_ML, _LEAST_BULK * spot.diameter_mm**3 / 1000):
        return None
    contrast = Surroundings.of(spot, head).contrast
    is_plain = (
        contrast.stands_out(may_be_dark=False)
        and _BRAIN_TISSUE[0] < contrast.around < _BRAIN_TISSUE[1]
        and contrast.difference >= _LEAST_CONTRAST
        and (spot.volume_ml >= LARGE_ML or contrast.outshines >= _OUTSHONE_BY_A_SMALL_ONE)
    )
    return contrast.difference if is_plain else None


def bright_spots(head: Head, known: Sequence[Lesion], *, may_be_rings: bool) -> dict[Lesion, float]:
    """The plain ones, other than the `known`, with their contrast. It misses faint or thin ones."""
    levels = (head.brightness(head.stored[:, :, at]) for at in range(head.grid.shape[2]))
    exceeded = np.dstack([np.digitize(np.nan_to_num(v), _LEVELS).astype(np.uint8) for v in levels])
    exceeded *= _deep(head)
    taken, found = np.zeros(head.grid.shape, bool), {}
    for lesion in known:
        taken[tuple(lesion.voxels.T)] = True
    for number in range(len(_LEVELS)):
        bright = filled_in_slices(exceeded > number) if may_be_rings else exceeded > number
        for spot in lesions_in(_without_thin_parts(bright, head), head.grid):
            voxels = tuple(spot.voxels.T)
            if not taken[voxels].any() and (contrast := _contrast_if_plain(spot, head)):
                found[spot] = contrast
                taken[voxels] = True
    return found
