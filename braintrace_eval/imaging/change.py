"""What two registered scans show to have become of one lesion.

A difference counts only if it is more than a border voxel and the thicker slice can explain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.contrast import (
    RING_MM,
    Region,
    rim_of,
    ring_around,
    union_on,
    widened,
)
from braintrace_eval.imaging.grid import RAS_AXIS, Grid, Matrix
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion, as_one, filled_in_slices, lesions_in
from braintrace_eval.imaging.resampling import Values

Change = Literal["new", "increased", "decreased", "stable", "resolved"]

_AXIAL = RAS_AXIS["axial"]
_LEAST_BORDER_MM = 1  # registration is no better
_SLICES_TO_BE_SURE = 1.5  # a lesion that is fewer slices wide may be lost between two
_LEAST_CONTRAST = 0.1  # that is left of a lesion, once it is seen as the thicker slices see it
_LEAST_CHANGE, _MOST_NOISE = 0.1, 0.04  # shares of the lesion
_MOST_TRACE, _LARGEST_TRACE_ML = 0.3, 0.03  # of a lesion that is not there: its contrast, its size
_SMALLEST_LESION_ML = 0.014  # a ball of 3 mm
_MOST_GAINED_ML = 0.1  # by a lesion that is no larger, however large it is
_MOST_FADING = 1.4  # the ratio of two contrasts of a stable lesion
_SAME_EXTENT = 1.25  # and of its two volumes in the pixels


class RegisteredScan(NamedTuple):
    head: Head
    transform: Matrix  # takes a point of the common grid to this scan

    def on(self, patch: Grid, voxel_mm: NDArray[np.float64]) -> Values:
        """The brightness, averaged as if the scan had slices as thick as these."""
        axis = int(voxel_mm.argmax())
        count = max(1, round(float(voxel_mm[axis] / self.head.grid.spacing[axis])))
        offsets = ((np.arange(count) + 0.5) / count - 0.5) * voxel_mm[axis] / patch.spacing[axis]
        starts = (patch.positions(offset * np.eye(3)[axis]) for offset in offsets)
        layers = (patch.starting_at(start).moved(self.transform) for start in starts)
        return np.asarray(np.mean([self.head.on(layer) for layer in layers], axis=0))


@dataclass(frozen=True, eq=False)
class ScanPair:
    """Two scans around one place. Each is its brightness above the tissue around that place."""

    patch: Grid
    low: NDArray[np.intp]  # the patch's first index in the common grid
    voxel_mm: NDArray[np.float64]  # the coarser of the two scans', along each axis
    before: Values
    after: Values
    place: Region
    elsewhere: Region  # in other lesions
    backgrounds_differ_by: float

    @classmethod
    def around(
        cls,
        place: Lesion,
        scans: tuple[RegisteredScan, RegisteredScan],
        others: Sequence[Lesion] = (),
        margin_mm: float = RING_MM,
    ) -> "ScanPair":
        voxel_mm = np.maximum(*(scan.head.grid.spacing for scan in scans))
        low, high = place.bounds(max(margin_mm, voxel_mm.max()))
        patch = place.grid.part(low, high)
        region = place.mask_on(patch)
        elsewhere = union_on(others, patch) & ~region
        first, second = (scan.on(patch, voxel_mm) for scan in scans)
        ring = ring_around(region, patch) & ~elsewhere & np.isfinite(first + second)
        a, b = (float(np.median(each[ring])) if ring.any() else np.nan for each in (first, second))
        return cls(patch, low, voxel_mm, first - a, second - b, region, elsewhere, abs(a - b))

    @property
    def is_covered(self) -> bool:
        return bool(np.isfinite(self.before + self.after)[self.place].mean() > 0.9)

    def inverted(self) -> "ScanPair":
        """For a lesion that is dark."""
        return replace(self, before=-self.before, after=-self.after)

    def reversed(self) -> "ScanPair":
        return replace(self, before=self.after, after=self.before)

    @cached_property
    def near(self) -> Region:
        return widened(self.place) & ~self.elsewhere

    @cached_property
    def most_before(self) -> Values:
        """The most that the earlier scan shows within a border voxel, or a slice."""
        reach = np.maximum(self.voxel_mm, _LEAST_BORDER_MM) / self.patch.spacing
        size = 2 * np.maximum(1, reach.round().astype(int)) + 1
        return np.asarray(ndimage.maximum_filter(np.nan_to_num(self.before), size))

    def in_slice(self, level: int | None) -> Region:
        """The axial slice of the common grid with this index. With none, all of them."""
        chosen = np.zeros(self.patch.shape, bool)
        chosen[:, :, slice(None) if level is None else level - self.low[_AXIAL]] = True
        return chosen

    @cached_property
    def _strength(self) -> float:
        return max(_strength_of(each, self.place, self.patch) for each in (self.before, self.after))

    def _bright_ml(self, values: Values) -> float:
        return int((self.near & (values > self._strength / 2)).sum()) * self.patch.voxel_ml

    @property
    def may_have_gained(self) -> bool:
        """Whether anything here is new beyond a border, or the scans cannot be compared."""
        if not self.is_covered:
            return True
        if self.backgrounds_differ_by > max(self._strength / 2, _LEAST_CONTRAST):
            return True
        is_gain = self.after - self.most_before > self._strength / 4
        gained_ml = self._bright_ml(self.after * is_gain)
        return gained_ml > min(_LEAST_CHANGE * self._bright_ml(self.after), _MOST_GAINED_ML)

    @property
    def is_no_larger(self) -> bool:
        """Whether what is bright here has plainly not grown, even by its border."""
        before, after = self._bright_ml(self.before), self._bright_ml(self.after)
        is_alike = after <= max(_SAME_EXTENT * before, before + _SMALLEST_LESION_ML)
        return is_alike and not self.may_have_gained

    def has_brightened(self, level: int | None = None) -> bool:
        """Whether nearly all of the place is brighter, and some of it beyond doubt."""
        place = self.place & self.in_slice(level)
        gain = np.nan_to_num(self.after - self.before)[place]
        beyond_a_border = np.nan_to_num(self.after - self.most_before)[place] > _LEAST_CONTRAST
        is_brighter = np.median(gain) >= 2 * _LEAST_CONTRAST and np.mean(gain > 0) >= 0.9
        return bool(is_brighter and beyond_a_border.mean() >= _LEAST_CHANGE)

    def is_too_small(self, lesion: Lesion) -> bool:
        """Whether the thicker slices could miss it."""
        axis = int(self.voxel_mm.argmax())
        height = (np.ptp(lesion.voxels[:, axis]) + 1) * lesion.grid.spacing[axis]
        is_flat = height < 0.7 * self.voxel_mm[axis]
        return bool(is_flat or lesion.diameter_mm < _SLICES_TO_BE_SURE * self.voxel_mm[axis])


def _strength_of(excess: Values, region: Region, patch: Grid) -> float:
    """A lesion's full contrast: the upper quartile, since a mask may be too wide, or its rim's."""
    parts = (excess[each & np.isfinite(excess)] for each in (region, rim_of(region, patch)))
    return max((float(np.percentile(each, 75)) for each in parts if len(each)), default=0)


def _as_if_solid(values: Values, strength: float, region: Region) -> Values:
    """With the inside of a ring as bright as the ring."""
    is_bright = (values > strength / 2) & widened(region)
    return np.where(filled_in_slices(is_bright) & ~is_bright, strength, values)


def _hull(region: Region) -> Region:
    """In each axial slice, all that lies between two of its voxels in a row or a column."""

    def between(axis: int) -> Region:
        ahead = np.flip(np.logical_or.accumulate(np.flip(region, axis), axis), axis)
        return np.asarray(np.logical_or.accumulate(region, axis) & ahead)

    return between(0) | between(1)


def _has_a_remnant(seen: ScanPair, region: Region, strength: float) -> bool:
    """Whether the earlier scan has a small lesion within this one, or one that it has grown on."""
    around = widened(_hull(region))
    bright = (region & (seen.before > 0.6 * strength)) | (around & (seen.before > 0.75 * strength))
    largest = max((each.volume_ml for each in lesions_in(bright, seen.patch)), default=0)
    return largest > min(_LARGEST_TRACE_ML, _LEAST_CHANGE * region.sum() * seen.patch.voxel_ml)


def _is_new(seen: ScanPair, lesion: Lesion, level: int | None) -> bool:
    region = lesion.mask_on(seen.patch)
    strength = _strength_of(seen.after, region, seen.patch)
    if strength < _LEAST_CONTRAST or seen.backgrounds_differ_by > strength / 2:
        return False
    core = region & (seen.after > strength / 2)
    gained = core & (seen.after - seen.most_before > strength / 4)
    return bool(
        np.median(np.nan_to_num(seen.before[core])) < _MOST_TRACE * strength
        and not _has_a_remnant(seen, region, strength)
        and gained.sum() > core.sum() / 4
        and (gained & seen.in_slice(level)).any()
        and not seen.is_too_small(lesion)
    )


def _gained(seen: ScanPair, earlier: float, later: float) -> Region:
    """Where the later scan shows lesion, and the earlier shows none nearby."""
    was_clear = seen.most_before < earlier / 2
    is_brighter = seen.after - seen.most_before > later / 4
    return np.asarray(seen.near & (seen.after > later / 2) & was_clear & is_brighter)


def _size_change(
    seen: ScanPair, lesions: tuple[Lesion, Lesion], level: int | None
) -> Change | None:
    first, second = (lesion.mask_on(seen.patch) for lesion in lesions)
    earlier = _strength_of(seen.before, first, seen.patch)
    later = _strength_of(seen.after, second, seen.patch)
    if min(earlier, later) < _LEAST_CONTRAST:
        return None
    before = _as_if_solid(seen.before, earlier, first)
    after = _as_if_solid(seen.after, later, second)
    seen = replace(seen, before=before, after=after)
    extents = seen.near & (seen.before > earlier / 2), seen.near & (seen.after > later / 2)
    changes = _gained(seen, earlier, later), _gained(seen.reversed(), later, earlier)
    is_as_bright = max(earlier, later) < _MOST_FADING * min(earlier, later)
    can_be_stable = is_as_bright and not any(map(seen.is_too_small, lesions))

    def within(where: Region) -> Change | None:
        smaller, larger = sorted(int((extent & where).sum()) for extent in extents)
        gained, lost = ((change & where).sum() / max(larger, 1) for change in changes)
        if max(gained, lost) >= _LEAST_CHANGE and min(gained, lost) <= max(gained, lost) / 4:
            return "increased" if gained > lost else "decreased"
        is_alike = max(gained, lost) <= _MOST_NOISE and 0 < larger <= _SAME_EXTENT * smaller
        return "stable" if is_alike and can_be_stable else None

    whole = within(seen.in_slice(None))
    return whole if within(seen.in_slice(level)) == whole else None


def change_shown(
    seen: ScanPair, before: Sequence[Lesion], after: Sequence[Lesion], level: int | None
) -> Change | None:
    """The change that the pixels bear out, both overall and in the axial slice at `level`.

    `before` and `after` are the parts that the masks give it. None means that one cannot tell.
    """
    if not (seen.is_covered and (before or after)):
        return None
    if before and after:
        return _size_change(seen, (as_one(before), as_one(after)), level)
    if after:
        return "new" if _is_new(seen, as_one(after), level) else None
    return "resolved" if _is_new(seen.reversed(), as_one(before), level) else None
