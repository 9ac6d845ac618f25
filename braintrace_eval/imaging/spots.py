"""This module finds bright spots that look like lesions, to check that a mask is complete."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from braintrace_eval.imaging.contrast import Region, Surroundings
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion, filled_in_slices, lesions_in

LARGE_ML = 0.3

# Brightness thresholds. A spot may merge with the cortex at a low one, and vanish at a high one.
_THRESHOLDS = (1.25, 1.4, 1.6)
_MIN_WIDTH_MM = 3  # the cortex and vessels are narrower
_MIN_VOLUME_ML = 0.03
_MIN_COMPACTNESS = 0.05  # a spot's volume, as a fraction of the cube of its diameter
_MIN_CONTRAST = 0.25
_MIN_DARKER_FRACTION = 0.97  # the fraction of the ring that must be darker than a small spot
_BRAIN_TISSUE = (0.75, 1.25)  # fat is as bright as a lesion, but lies among darker things
_UNDER_THE_SCALP_MM = 10


def _deep(head: Head) -> Region:
    """Return the mask of a head's voxels that lie well below the scalp, on the scan's full grid."""
    coarse = head.coarse.deeper_than(_UNDER_THE_SCALP_MM)
    steps = (head.coarse.grid.spacing / head.grid.spacing).round().astype(int)
    nearest = (
        np.arange(length) // step for length, step in zip(head.grid.shape, steps, strict=True)
    )
    return coarse[np.ix_(*nearest)]


def _without_thin_parts(region: Region, head: Head) -> Region:
    size = [*np.maximum(1, (_MIN_WIDTH_MM / head.grid.spacing[:2]).round().astype(int)), 1]
    return np.asarray(ndimage.grey_opening(region.view(np.uint8), size) > 0)


def _contrast_if_clear(spot: Lesion, head: Head) -> float | None:
    """Return a spot's contrast in a scan if it clearly looks like a bright lesion, or else None."""
    if spot.volume_ml < max(_MIN_VOLUME_ML, _MIN_COMPACTNESS * spot.diameter_mm**3 / 1000):
        return None
    contrast = Surroundings.of(spot, head).contrast
    is_clear = (
        contrast.stands_out(may_be_dark=False)
        and _BRAIN_TISSUE[0] < contrast.around < _BRAIN_TISSUE[1]
        and contrast.difference >= _MIN_CONTRAST
        and (spot.volume_ml >= LARGE_ML or contrast.outshines >= _MIN_DARKER_FRACTION)
    )
    return contrast.difference if is_clear else None


def bright_spots(head: Head, known: Sequence[Lesion], *, may_be_rings: bool) -> dict[Lesion, float]:
    """Find lesion-like bright spots in a scan, and return a map from each spot to its contrast.

    Spots that overlap the `known` lesions are skipped, and faint or thin spots are missed. With
    `may_be_rings`, a ring-shaped spot is filled in.
    """
    levels = (head.brightness(head.stored[:, :, at]) for at in range(head.grid.shape[2]))
    exceeded = np.dstack(
        [np.digitize(np.nan_to_num(v), _THRESHOLDS).astype(np.uint8) for v in levels]
    )
    exceeded *= _deep(head)
    taken, found = np.zeros(head.grid.shape, bool), {}
    for lesion in known:
        taken[tuple(lesion.voxels.T)] = True
    for number in range(len(_THRESHOLDS)):
        bright = filled_in_slices(exceeded > number) if may_be_rings else exceeded > number
        for spot in lesions_in(_without_thin_parts(bright, head), head.grid):
            voxels = tuple(spot.voxels.T)
            if not taken[voxels].any() and (contrast := _contrast_if_clear(spot, head)):
                found[spot] = contrast
                taken[voxels] = True
    return found
