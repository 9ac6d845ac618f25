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
_PLAINLY_BRIGHT, _PLAIN_CONTRAST, _PLAINLY_OUTSHONE = 1.35, 0.3, 0.97
_SMALLEST_PLAIN_ML = 0.03
_LEAST_BULK = 0.05  # of the cube of its diameter: a ribbon of cortex has less
_BRAIN_TISSUE = (0.75, 1.25)  # fat is as bright as a lesion, but lies among darker things
_UNDER_THE_SCALP_MM = 10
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


def contrast_in(values: Values, region: Region, ring: Region) -> Contrast:
    """None of it, where the scan does not cover the region or what lies around it."""
    inside, around = (values[where & np.isfinite(values)] for where in (region, ring))
    if not (2 * len(inside) > region.sum() and len(around)):
        return Contrast(0, 0, 0)
    level, background = float(np.median(inside)), float(np.median(around))
    outshone = around < level if level > background else around > level
    return Contrast(level, background, float(outshone.mean()))


class Surroundings(NamedTuple):
    """A lesion and the tissue around it, on a small part of its scan's grid."""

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
        return cls(head.on(patch), region, ring, low)

    @property
    def contrast(self) -> Contrast:
        return contrast_in(self.values, self.region, self.ring)


def as_the_pixels_show(lesion: Lesion, head: Head, others: Sequence[Lesion]) -> Lesion:
    """The lesion with its edge moved, by a voxel at most, to half of its contrast."""
    near = Surroundings.of(lesion, head, others)
    contrast = near.contrast
    is_lesion = (near.values - contrast.around) * contrast.difference > contrast.difference**2 / 2
    patch = lesion.grid.part(near.low, near.low + near.region.shape)
    allowed = is_lesion & widened(near.region) & ~(union_on(others, patch) & ~near.region)
    shown = ndimage.binary_propagation(allowed & near.region, _TOUCHING, allowed)
    return Lesion(np.argwhere(shown) + near.low, lesion.grid) if shown.any() else lesion


def plain_bright_spots(head: Head, least_contrast: float = 0) -> list[Lesion]:
    """What any reader of a FLAIR would call lesions, marked or not. It misses faint ones."""
    slices = (head.brightness(head.stored[:, :, at]) for at in range(head.grid.shape[2]))
    bright = np.dstack([values >= _PLAINLY_BRIGHT for values in slices])
    coarse, deep = head.coarse.grid, head.coarse.deeper_than(_UNDER_THE_SCALP_MM)

    def is_plain(spot: Lesion) -> bool:
        if spot.volume_ml < _SMALLEST_PLAIN_ML:
            return False
        if spot.volume_ml * 1000 < _LEAST_BULK * spot.diameter_mm**3:
            return False
        within = coarse.indices(spot.positions).round().astype(int).clip(0, np.add(deep.shape, -1))
        if deep[tuple(within.T)].mean() < 0.5:
            return False
        contrast = Surroundings.of(spot, head).contrast
        is_in_brain = _BRAIN_TISSUE[0] < contrast.around < _BRAIN_TISSUE[1]
        is_distinct = (
            contrast.difference >= max(_PLAIN_CONTRAST, least_contrast)
            and contrast.outshines >= _PLAINLY_OUTSHONE
        )
        return is_in_brain and is_distinct

    return list(filter(is_plain, lesions_in(bright, head.grid)))
