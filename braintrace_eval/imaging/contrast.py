"""This module measures a lesion's visibility, as its brightness against the surrounding tissue.

Brightness is in units of the brain's median, as `Head` provides it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.brain import Brain
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion, lesions_in
from braintrace_eval.imaging.resampling import Values

Region = NDArray[np.bool_]

_ALL_NEIGHBOURS = np.ones((3, 3, 3), bool)


class Contrast(NamedTuple):
    """A contrast compares a lesion's median brightness with that of the surrounding tissue."""

    inside: float  # the lesion's median
    around: float  # the median of the ring of tissue around the lesion
    # The fraction of the ring that is darker than a bright lesion, or brighter than a dark lesion.
    outshines: float

    @property
    def difference(self) -> float:
        return self.inside - self.around

    def stands_out(self, *, may_be_dark: bool, leniency: float = 1) -> bool:
        """Return whether this contrast between a lesion and its surroundings makes it visible.

        A dark lesion counts only with `may_be_dark`. A `leniency` above 1 relaxes the thresholds.
        """
        strength = abs(self.difference) if may_be_dark else self.difference
        is_distinct = 1 - self.outshines <= CRITERIA.max_ring_overlap * leniency
        return is_distinct and strength * leniency >= CRITERIA.min_contrast


def widened(region: Region) -> Region:
    """Dilate a 3D mask by one voxel in every direction, including diagonally."""
    return np.asarray(ndimage.binary_dilation(region, _ALL_NEIGHBOURS))


def ring_around(region: Region, grid: Grid) -> Region:
    """Return the mask of a ring of tissue, about 5 mm wide, around a region's mask on `grid`.

    The voxels that border the region are excluded, because they hold a mixture of both.
    """
    distance = ndimage.distance_transform_edt(~region, grid.spacing)
    border = 1.01 * grid.spacing.min()
    return np.asarray((distance > border) & (distance <= max(CRITERIA.ring_mm, 3 * border)))


def union_on(lesions: Iterable[Lesion], patch: Grid) -> Region:
    """Return the mask of the voxels of `patch` that lie in any of the lesions."""
    region = np.zeros(patch.shape, bool)
    for lesion in lesions:
        indices = patch.indices(lesion.positions)
        if ((indices > -2) & (indices < np.add(patch.shape, 1))).all(1).any():
            region |= lesion.mask_on(patch)
    return region


def rim_of(region: Region, grid: Grid) -> Region:
    """Return the mask of a region's outer layer, which is 2.5 mm or at least one voxel deep.

    This layer is the bright part of a necrotic tumour.
    """
    depth = ndimage.distance_transform_edt(np.pad(region, 1), grid.spacing)[1:-1, 1:-1, 1:-1]
    return np.asarray(region & (depth <= max(CRITERIA.rim_mm, 1.01 * grid.spacing.min())))


def _contrast_in(values: Values, region: Region, ring: Region) -> Contrast:
    """Return the contrast between a scan's values in a region's mask and in the ring around it.

    The result is all zeros if the scan covers at most half of the region, or none of the ring.
    """
    inside, around = (values[where & np.isfinite(values)] for where in (region, ring))
    if not (2 * len(inside) > region.sum() and len(around)):
        return Contrast(0, 0, 0)
    level, background = float(np.median(inside)), float(np.median(around))
    outshone = around < level if level > background else around > level
    return Contrast(level, background, float(outshone.mean()))


class Surroundings(NamedTuple):
    """The surroundings hold a lesion and the nearby tissue, on a small patch of the scan's grid."""

    patch: Grid
    values: Values
    region: Region
    ring: Region
    low: NDArray[np.intp]  # the patch's first index in the whole grid

    @classmethod
    def of(
        cls, lesion: Lesion, head: Head, others: Sequence[Lesion] = (), brain: Brain | None = None
    ) -> "Surroundings":
        """Return a patch of a scan around a lesion, with masks of the lesion and nearby tissue.

        The lesions in `others` are excluded from the nearby tissue. So is everything outside the
        `brain`, such as the bright marrow of the skull, unless the lesion itself lies outside.
        """
        low, high = lesion.bounds(CRITERIA.ring_mm)
        patch = lesion.grid.part(low, high)
        region = lesion.mask_on(patch)
        ring = ring_around(region, patch) & ~union_on(others, patch)
        if brain and 4 * (in_brain := ring & brain.mask_on(patch)).sum() > ring.sum():
            ring = in_brain
        return cls(patch, head.on(patch), region, ring, low)

    @property
    def contrast(self) -> Contrast:
        """Return the contrast between this patch's lesion and the tissue around it.

        If only the lesion's rim or a tumour's brightest part stands out, as around necrosis, the
        contrast of that part is returned.
        """
        whole = _contrast_in(self.values, self.region, self.ring)
        if whole.stands_out(may_be_dark=False):
            return whole
        rim = _contrast_in(self.values, rim_of(self.region, self.patch), self.ring)
        if rim.stands_out(may_be_dark=False):
            return rim
        is_tumour = self.region.sum() * self.patch.voxel_ml >= CRITERIA.min_enhancing_tumour_ml
        if not (is_tumour and whole.outshines):
            return whole
        lowest = np.nanquantile(self.values[self.region], 1 - CRITERIA.brightest_share)
        part = _contrast_in(self.values, self.region & (self.values >= lowest), self.ring)
        is_distinct = 1 - part.outshines <= CRITERIA.max_ring_overlap_of_part
        return part if is_distinct and part.stands_out(may_be_dark=False) else whole


def refined_by_brightness(lesion: Lesion, near: Surroundings, others: Sequence[Lesion]) -> Lesion:
    """Return a lesion with its outline refined from the brightness in its surroundings.

    The result is the largest connected piece that has at least half of the lesion's contrast. It
    may extend one voxel beyond the mask, but not into the lesions in `others`. If there is no such
    piece, the lesion is unchanged.
    """
    excess = (near.values - near.contrast.around) * np.sign(near.contrast.difference)
    # Use the 90th percentile, so that a faint bridge does not join two lesions in a wide mask.
    is_lesion = excess > np.percentile(np.nan_to_num(excess[near.region]), 90) / 2
    allowed = widened(near.region) & ~(union_on(others, near.patch) & ~near.region)
    pieces = lesions_in(is_lesion & allowed, near.patch)
    return Lesion(pieces[0].voxels + near.low, lesion.grid) if pieces else lesion
