"""Whether a lesion can be seen: its brightness against the tissue around it.

Brightness is in units of the brain's median, as `Head` gives it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion, lesions_in
from braintrace_eval.imaging.resampling import Values

Region = NDArray[np.bool_]

LEAST_CONTRAST = 0.12
RING_MM = 5  # how far the tissue around a lesion reaches
_MOST_NOT_OUTSHONE = 0.12
_RIM_MM = 2.5
_TOUCHING = np.ones((3, 3, 3), bool)


class Contrast(NamedTuple):
    inside: float  # the lesion's median
    around: float
    outshines: float  # the share of the tissue around that is less like a lesion than `inside` is

    @property
    def difference(self) -> float:
        return self.inside - self.around

    def stands_out(self, *, may_be_dark: bool, leniency: float = 1) -> bool:
        strength = abs(self.difference) if may_be_dark else self.difference
        is_distinct = 1 - self.outshines <= _MOST_NOT_OUTSHONE * leniency
        return is_distinct and strength * leniency >= LEAST_CONTRAST


def widened(region: Region) -> Region:
    return np.asarray(ndimage.binary_dilation(region, _TOUCHING))


def ring_around(region: Region, grid: Grid) -> Region:
    """The tissue near a region, without the border that partly holds both."""
    distance = ndimage.distance_transform_edt(~region, grid.spacing)
    border = 1.01 * grid.spacing.min()
    return np.asarray((distance > border) & (distance <= max(RING_MM, 3 * border)))


def union_on(lesions: Iterable[Lesion], patch: Grid) -> Region:
    """Which of a small grid's voxels lie in any of the lesions."""
    region = np.zeros(patch.shape, bool)
    for lesion in lesions:
        indices = patch.indices(lesion.positions)
        if ((indices > -2) & (indices < np.add(patch.shape, 1))).all(1).any():
            region |= lesion.mask_on(patch)
    return region


def rim_of(region: Region, grid: Grid) -> Region:
    """The outer layer of a region, which is all that is bright of a necrotic tumour."""
    depth = ndimage.distance_transform_edt(np.pad(region, 1), grid.spacing)[1:-1, 1:-1, 1:-1]
    return np.asarray(region & (depth <= max(_RIM_MM, 1.01 * grid.spacing.min())))


def _contrast_in(values: Values, region: Region, ring: Region) -> Contrast:
    """None of it, where the scan does not cover the region or what lies around it."""
    inside, around = (values[where & np.isfinite(values)] for where in (region, ring))
    if not (2 * len(inside) > region.sum() and len(around)):
        return Contrast(0, 0, 0)
    level, background = float(np.median(inside)), float(np.median(around))
    outshone = around < level if level > background else around > level
    return Contrast(level, background, float(outshone.mean()))


class Surroundings(NamedTuple):
    """A lesion and the tissue around it, on a small part of its scan's grid."""

    patch: Grid
    values: Values
    region: Region
    ring: Region
    low: NDArray[np.intp]  # the part's first index in the whole grid

    @classmethod
    def of(cls, lesion: Lesion, head: Head, others: Sequence[Lesion] = ()) -> "Surroundings":
        low, high = lesion.bounds(RING_MM)
        patch = lesion.grid.part(low, high)
        region = lesion.mask_on(patch)
        ring = ring_around(region, patch) & ~union_on(others, patch)
        return cls(patch, head.on(patch), region, ring, low)

    @property
    def contrast(self) -> Contrast:
        """Of the whole lesion, or of its rim if only that is bright."""
        whole = _contrast_in(self.values, self.region, self.ring)
        if whole.stands_out(may_be_dark=False):
            return whole
        rim = _contrast_in(self.values, rim_of(self.region, self.patch), self.ring)
        return rim if rim.stands_out(may_be_dark=False) else whole


def as_the_pixels_show(lesion: Lesion, head: Head, others: Sequence[Lesion]) -> Lesion:
    """The largest piece in the mask that has half of its contrast, up to a voxel beyond it."""
    near = Surroundings.of(lesion, head, others)
    excess = (near.values - near.contrast.around) * np.sign(near.contrast.difference)
    # The brightest tenth, so that a faint bridge does not join two lesions in a mask that is wide.
    is_lesion = excess > np.percentile(np.nan_to_num(excess[near.region]), 90) / 2
    allowed = widened(near.region) & ~(union_on(others, near.patch) & ~near.region)
    pieces = lesions_in(is_lesion & allowed, near.patch)
    return Lesion(pieces[0].voxels + near.low, lesion.grid) if pieces else lesion
