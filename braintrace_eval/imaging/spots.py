"""This module finds bright spots that look like lesions, to check that a mask is complete."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from braintrace_eval.imaging.brain import Brain
from braintrace_eval.imaging.contrast import Region, Surroundings
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion, filled_in_slices, lesions_in

# A spot may merge with the cortex at a low brightness threshold, and vanish at a high one.
_THRESHOLDS, _LOWER_THRESHOLDS = (1.25, 1.4, 1.6), (1.08, 1.16)


def without_thin_parts(region: Region, grid: Grid) -> Region:
    """Remove the parts of a mask that are thinner than a lesion in axial slices, like cortex."""
    size = np.maximum(1, (CRITERIA.min_lesion_mm / grid.spacing[:2]).round().astype(int))
    return np.asarray(ndimage.grey_opening(region.view(np.uint8), [*size, 1]) > 0)


def _contrast_if_clear(spot: Lesion, head: Head, *, leniently: bool) -> float | None:
    """Return a spot's contrast in a scan if it clearly looks like a bright lesion, or else None."""
    cube_ml = spot.diameter_mm**3 / 1000
    if spot.volume_ml < max(CRITERIA.min_spot_ml, CRITERIA.min_spot_compactness * cube_ml):
        return None
    contrast = Surroundings.of(spot, head).contrast
    darkest, brightest = CRITERIA.spot_surroundings  # fat is bright too, but lies among dark things
    is_distinct = 1 - contrast.outshines <= CRITERIA.max_ring_overlap_of_part
    is_clear = (
        contrast.stands_out(may_be_dark=False)
        and darkest < contrast.around < brightest
        and contrast.difference >= CRITERIA.min_spot_contrast
        and (spot.volume_ml >= CRITERIA.large_spot_ml or is_distinct or leniently)
    )
    return contrast.difference if is_clear else None


def bright_spots(
    head: Head,
    brain: Brain,
    known: Sequence[Lesion],
    *,
    may_be_rings: bool,
    leniently: bool = False,
) -> dict[Lesion, float]:
    """Find lesion-like bright spots inside a scan's brain, and map each spot to its contrast.

    Spots that overlap the `known` lesions are skipped, and faint or thin spots are missed. With
    `may_be_rings`, a ring-shaped spot is filled in. With `leniently`, a spot may be dimmer, and
    a small spot need not outshine all of its neighbours.
    """
    thresholds = _LOWER_THRESHOLDS * leniently + _THRESHOLDS
    levels = (head.brightness(head.stored[:, :, at]) for at in range(head.grid.shape[2]))
    exceeded = np.dstack(
        [np.digitize(np.nan_to_num(v), thresholds).astype(np.uint8) for v in levels]
    )
    interior = brain.deeper_than(CRITERIA.min_spot_depth_mm)
    bright = np.argwhere(exceeded)
    exceeded[tuple(bright[~interior.contains(head.grid.positions(bright))].T)] = 0
    taken, found = np.zeros(head.grid.shape, bool), {}
    for lesion in known:
        taken[tuple(lesion.voxels.T)] = True
    for number in range(len(thresholds)):
        above = filled_in_slices(exceeded > number) if may_be_rings else exceeded > number
        for spot in lesions_in(without_thin_parts(above, head.grid), head.grid):
            voxels = tuple(spot.voxels.T)
            if not taken[voxels].any() and (
                contrast := _contrast_if_clear(spot, head, leniently=leniently)
            ):
                found[spot] = contrast
                taken[voxels] = True
    return found
