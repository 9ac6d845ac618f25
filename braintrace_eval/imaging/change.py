"""This module decides how a lesion changed between two registered scans.

A difference counts only if it is larger than an error of one border voxel, or the thicker of the
two scans' slices, can explain.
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
_MIN_BORDER_MM = 1  # registration is not more accurate than this
_MIN_WIDTH_IN_SLICES = 1.5  # a lesion that is fewer slices wide may be lost between two
# The contrast that a lesion must keep when it is averaged into the thicker slices.
_MIN_CONTRAST = 0.1
_MIN_CHANGE, _MAX_NOISE = 0.1, 0.04  # fractions of the lesion's volume
# A lesion counts as absent if its trace is below this fraction of its contrast and this volume.
_MAX_TRACE_CONTRAST, _MAX_TRACE_ML = 0.3, 0.03
_MIN_LESION_ML = 0.014  # a ball of 3 mm
_MAX_GAINED_ML = 0.1  # a lesion of any size that gains more than this may have grown
_MAX_CONTRAST_RATIO = 1.4  # between a stable lesion's contrasts in the two scans
_MAX_VOLUME_RATIO = 1.25  # between a stable lesion's bright volumes in the two scans


class RegisteredScan(NamedTuple):
    """A scan is paired here with the transform that aligns it to the patient's common grid."""

    head: Head
    transform: Matrix  # maps a point of the common grid to this scan, in RAS mm

    def on(self, patch: Grid, voxel_mm: NDArray[np.float64]) -> Values:
        """Return this registered scan's brightness on the grid `patch`, simulating thicker slices.

        `voxel_mm` is the voxel size to simulate. The brightness is averaged along its thickest
        axis.
        """
        axis = int(voxel_mm.argmax())
        count = max(1, round(float(voxel_mm[axis] / self.head.grid.spacing[axis])))
        offsets = ((np.arange(count) + 0.5) / count - 0.5) * voxel_mm[axis] / patch.spacing[axis]
        starts = (patch.positions(offset * np.eye(3)[axis]) for offset in offsets)
        layers = (patch.starting_at(start).moved(self.transform) for start in starts)
        return np.asarray(np.mean([self.head.on(layer) for layer in layers], axis=0))


@dataclass(frozen=True, eq=False)
class ScanPair:
    """A scan pair holds an earlier and a later scan, sampled on a small patch around one site.

    `before` and `after` are each scan's brightness minus the median of the surrounding tissue, in
    units of the brain's median.
    """

    patch: Grid
    low: NDArray[np.intp]  # the patch's first index in the common grid
    voxel_mm: NDArray[np.float64]  # the larger of the two scans' voxel sizes, along each axis
    before: Values
    after: Values
    place: Region
    elsewhere: Region  # the voxels of other lesions
    backgrounds_differ_by: float

    @classmethod
    def around(
        cls,
        place: Lesion,
        scans: tuple[RegisteredScan, RegisteredScan],
        others: Sequence[Lesion] = (),
        margin_mm: float = RING_MM,
    ) -> "ScanPair":
        """Return two scans sampled on a patch around the lesion `place`, minus their backgrounds.

        The lesions in `others` are excluded from the background.
        """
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
        """Return whether both scans of this pair cover more than 90% of the lesion's site."""
        return bool(np.isfinite(self.before + self.after)[self.place].mean() > 0.9)

    def inverted(self) -> "ScanPair":
        """Return this scan pair with its brightness negated, so a dark lesion appears bright."""
        return replace(self, before=-self.before, after=-self.after)

    def reversed(self) -> "ScanPair":
        """Return this scan pair with the earlier and the later scan swapped."""
        return replace(self, before=self.after, after=self.before)

    @cached_property
    def near(self) -> Region:
        """Return the mask of this scan pair's lesion site, dilated by one voxel.

        Other lesions are excluded.
        """
        return widened(self.place) & ~self.elsewhere

    @cached_property
    def local_max_before(self) -> Values:
        """Return the local maximum brightness of this pair's earlier scan, at each voxel.

        The maximum is taken over one border voxel or one slice, which tolerates small errors of
        registration.
        """
        reach = np.maximum(self.voxel_mm, _MIN_BORDER_MM) / self.patch.spacing
        size = 2 * np.maximum(1, reach.round().astype(int)) + 1
        return np.asarray(ndimage.maximum_filter(np.nan_to_num(self.before), size))

    def in_slice(self, level: int | None) -> Region:
        """Return a mask of this scan pair's patch that selects one axial slice, or all for None.

        `level` is the slice's index in the common grid.
        """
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
        """Return whether this pair's later scan may show new lesion tissue at the lesion's site.

        Tissue directly next to the earlier lesion does not count. The result is also true
        if the scans cannot be compared.
        """
        if not self.is_covered:
            return True
        if self.backgrounds_differ_by > max(self._strength / 2, _MIN_CONTRAST):
            return True
        is_gain = self.after - self.local_max_before > self._strength / 4
        gained_ml = self._bright_ml(self.after * is_gain)
        return gained_ml > min(_MIN_CHANGE * self._bright_ml(self.after), _MAX_GAINED_ML)

    @property
    def is_no_larger(self) -> bool:
        """Return whether this scan pair shows that its lesion has not grown, even at the border.

        The result is false if the scans cannot be compared.
        """
        before, after = self._bright_ml(self.before), self._bright_ml(self.after)
        is_alike = after <= max(_MAX_VOLUME_RATIO * before, before + _MIN_LESION_ML)
        return is_alike and not self.may_have_gained

    def has_brightened(self, level: int | None = None) -> bool:
        """Return whether the lesion's site became brighter between this pair's two scans.

        Nearly all of the site must be brighter, and part of it by more than a shifted border can
        explain. `level` restricts the test to one axial slice.
        """
        place = self.place & self.in_slice(level)
        gain = np.nan_to_num(self.after - self.before)[place]
        beyond_a_border = np.nan_to_num(self.after - self.local_max_before)[place] > _MIN_CONTRAST
        is_brighter = np.median(gain) >= 2 * _MIN_CONTRAST and np.mean(gain > 0) >= 0.9
        return bool(is_brighter and beyond_a_border.mean() >= _MIN_CHANGE)

    def is_too_small(self, lesion: Lesion) -> bool:
        """Return whether a lesion is so small that this pair's thicker slices could miss it."""
        axis = int(self.voxel_mm.argmax())
        height = (np.ptp(lesion.voxels[:, axis]) + 1) * lesion.grid.spacing[axis]
        is_flat = height < 0.7 * self.voxel_mm[axis]
        return bool(is_flat or lesion.diameter_mm < _MIN_WIDTH_IN_SLICES * self.voxel_mm[axis])


def _strength_of(excess: Values, region: Region, patch: Grid) -> float:
    """Return a lesion's contrast: the upper quartile of its brightness above the background.

    `excess` holds that brightness on `patch`, and `region` is the lesion's mask. The quartile is
    used because a mask may be too wide. If the lesion's rim has a higher upper quartile, the rim's
    value is returned.
    """
    parts = (excess[each & np.isfinite(excess)] for each in (region, rim_of(region, patch)))
    return max((float(np.percentile(each, 75)) for each in parts if len(each)), default=0)


def _fill_ring(values: Values, strength: float, region: Region) -> Values:
    """Return the brightness values with the inside of a ring-shaped lesion set to `strength`."""
    is_bright = (values > strength / 2) & widened(region)
    return np.where(filled_in_slices(is_bright) & ~is_bright, strength, values)


def _hull(region: Region) -> Region:
    """Return a 3D mask with its gaps filled along the rows and columns of each axial slice."""

    def between(axis: int) -> Region:
        ahead = np.flip(np.logical_or.accumulate(np.flip(region, axis), axis), axis)
        return np.asarray(np.logical_or.accumulate(region, axis) & ahead)

    return between(0) | between(1)


def _has_earlier_trace(pair: ScanPair, region: Region, strength: float) -> bool:
    """Return whether a pair's earlier scan already shows a small lesion in or beside a region.

    `strength` is the lesion's contrast in the later scan, which sets the brightness thresholds.
    """
    around = widened(_hull(region))
    bright = (region & (pair.before > 0.6 * strength)) | (around & (pair.before > 0.75 * strength))
    largest = max((each.volume_ml for each in lesions_in(bright, pair.patch)), default=0)
    return largest > min(_MAX_TRACE_ML, _MIN_CHANGE * region.sum() * pair.patch.voxel_ml)


def _is_new(pair: ScanPair, lesion: Lesion, level: int | None) -> bool:
    """Return whether a lesion is clearly present in a pair's later scan and absent in the earlier.

    Unless `level` is None, that axial slice must show the lesion too. The result is false for a
    lesion so small that thick slices could miss it.
    """
    region = lesion.mask_on(pair.patch)
    strength = _strength_of(pair.after, region, pair.patch)
    if strength < _MIN_CONTRAST or pair.backgrounds_differ_by > strength / 2:
        return False
    core = region & (pair.after > strength / 2)
    gained = core & (pair.after - pair.local_max_before > strength / 4)
    return bool(
        np.median(np.nan_to_num(pair.before[core])) < _MAX_TRACE_CONTRAST * strength
        and not _has_earlier_trace(pair, region, strength)
        and gained.sum() > core.sum() / 4
        and (gained & pair.in_slice(level)).any()
        and not pair.is_too_small(lesion)
    )


def _gained(pair: ScanPair, earlier: float, later: float) -> Region:
    """Return the mask of voxels that are lesion in a pair's later scan but clear in the earlier.

    The earlier scan must show no lesion nearby either. `earlier` and `later` are the lesion's
    contrast in each scan.
    """
    was_clear = pair.local_max_before < earlier / 2
    is_brighter = pair.after - pair.local_max_before > later / 4
    return np.asarray(pair.near & (pair.after > later / 2) & was_clear & is_brighter)


def _size_change(
    pair: ScanPair, lesions: tuple[Lesion, Lesion], level: int | None
) -> Change | None:
    """Classify a lesion in both scans as increased, decreased or stable, or None if unclear.

    `lesions` holds the earlier and the later outline. Unless `level` is None, that axial slice must
    show the same change as the whole volume.
    """
    first, second = (lesion.mask_on(pair.patch) for lesion in lesions)
    earlier = _strength_of(pair.before, first, pair.patch)
    later = _strength_of(pair.after, second, pair.patch)
    if min(earlier, later) < _MIN_CONTRAST:
        return None
    before = _fill_ring(pair.before, earlier, first)
    after = _fill_ring(pair.after, later, second)
    pair = replace(pair, before=before, after=after)
    extents = pair.near & (pair.before > earlier / 2), pair.near & (pair.after > later / 2)
    changes = _gained(pair, earlier, later), _gained(pair.reversed(), later, earlier)
    is_as_bright = max(earlier, later) < _MAX_CONTRAST_RATIO * min(earlier, later)
    can_be_stable = is_as_bright and not any(map(pair.is_too_small, lesions))

    def within(where: Region) -> Change | None:
        smaller, larger = sorted(int((extent & where).sum()) for extent in extents)
        gained, lost = ((change & where).sum() / max(larger, 1) for change in changes)
        if max(gained, lost) >= _MIN_CHANGE and min(gained, lost) <= max(gained, lost) / 4:
            return "increased" if gained > lost else "decreased"
        is_alike = max(gained, lost) <= _MAX_NOISE and 0 < larger <= _MAX_VOLUME_RATIO * smaller
        return "stable" if is_alike and can_be_stable else None

    whole = within(pair.in_slice(None))
    return whole if within(pair.in_slice(level)) == whole else None


def change_shown(
    pair: ScanPair, before: Sequence[Lesion], after: Sequence[Lesion], level: int | None
) -> Change | None:
    """Classify a lesion in two scans as new, increased, decreased, stable or resolved.

    `before` and `after` are the lesion's parts in the earlier and the later mask. Returns None
    unless the images support the change in the whole volume, and in the axial slice at index
    `level` if that is given.
    """
    if not (pair.is_covered and (before or after)):
        return None
    if before and after:
        return _size_change(pair, (as_one(before), as_one(after)), level)
    if after:
        return "new" if _is_new(pair, as_one(after), level) else None
    return "resolved" if _is_new(pair.reversed(), as_one(before), level) else None
