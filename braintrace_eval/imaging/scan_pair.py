"""This module samples two registered scans around one site, so that they can be compared.

A difference counts only if it is larger than an error of one border voxel, or the thicker of the
two scans' slices, can explain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import pi
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.contrast import Region, rim_of, ring_around, union_on, widened
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import RAS_AXIS, Box, Grid, Matrix
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion
from braintrace_eval.imaging.resampling import Values

_AXIAL = RAS_AXIS["axial"]
_MIN_LESION_ML = pi / 6 * CRITERIA.min_lesion_mm**3 / 1000
_NOISE_BLUR_MM = 0.7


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
        margin_mm: float = CRITERIA.ring_mm,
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
        """Return whether both scans of this pair cover nearly all of the lesion's site."""
        return bool(
            np.isfinite(self.before + self.after)[self.place].mean() > CRITERIA.min_covered_share
        )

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
        reach = np.maximum(self.voxel_mm, CRITERIA.min_border_mm) / self.patch.spacing
        size = 2 * np.maximum(1, reach.round().astype(int)) + 1
        return np.asarray(ndimage.maximum_filter(np.nan_to_num(self.before), size))

    def in_slices(self, levels: Sequence[int]) -> Region:
        """Return a mask of this pair's patch that selects axial slices of the common grid."""
        own_levels = np.arange(self.patch.shape[_AXIAL]) + self.low[_AXIAL]
        return np.broadcast_to(np.isin(own_levels, levels), self.patch.shape)

    def in_box(self, corners: Box) -> Region:
        """Return a mask of this pair's patch that selects a box in one axial slice."""
        low, high = np.sort(self.patch.indices(corners).round().astype(int), 0).clip(0)
        chosen = np.zeros(self.patch.shape, bool)
        chosen[tuple(map(slice, low, high + 1))] = True
        return chosen

    def within(self, region: Region, distance_mm: float) -> Region:
        """Return the mask of this pair's patch that lies within a distance of a region."""
        return np.asarray(
            ndimage.distance_transform_edt(~region, self.patch.spacing) <= distance_mm
        )

    def contrast_in(self, excess: Values, region: Region) -> float:
        """Return a lesion's contrast in one of this pair's scans, given its mask.

        This is the upper quartile of its brightness, because a mask may be too wide. The rim's
        upper quartile is returned if it is higher.
        """
        parts = (
            excess[each & np.isfinite(excess)] for each in (region, rim_of(region, self.patch))
        )
        return max((float(np.percentile(each, 75)) for each in parts if len(each)), default=0)

    @cached_property
    def _strength(self) -> float:
        return max(self.contrast_in(each, self.place) for each in (self.before, self.after))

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
        if self.backgrounds_differ_by > max(self._strength / 2, CRITERIA.min_contrast):
            return True
        is_gain = self.after - self.local_max_before > self._strength / 4
        gained_ml = self._bright_ml(self.after * is_gain)
        changed_ml = CRITERIA.min_changed_share * self._bright_ml(self.after)
        return gained_ml > min(changed_ml, CRITERIA.max_stable_gain_ml)

    @property
    def is_no_larger(self) -> bool:
        """Return whether this scan pair shows that its lesion has not grown, even at the border.

        The result is false if the scans cannot be compared.
        """
        before, after = self._bright_ml(self.before), self._bright_ml(self.after)
        is_alike = after <= max(CRITERIA.max_stable_volume_ratio * before, before + _MIN_LESION_ML)
        return is_alike and not self.may_have_gained

    @cached_property
    def brightening(self) -> Values:
        """Return how much signal each voxel gained, where it became bright, and 0 elsewhere.

        A voxel that was fluid does not count. Nor does one that was already half as bright, because
        another protocol can do that.
        """
        blur = [*_NOISE_BLUR_MM / self.patch.spacing[:_AXIAL], 0]
        before, after = (
            ndimage.gaussian_filter(np.nan_to_num(each), blur) for each in (self.before, self.after)
        )
        counts = np.isfinite(self.before + self.after) & (before > -CRITERIA.min_fluid_contrast)
        counts &= after >= np.maximum(CRITERIA.min_contrast, CRITERIA.min_signal_ratio * before)
        counts &= after - before >= CRITERIA.min_contrast
        return np.where(counts, after - before, 0)

    @cached_property
    def clearly_brightened(self) -> Region:
        """Return the mask of the voxels that brightened by more than a shifted border explains."""
        beyond_border = np.nan_to_num(self.after - self.local_max_before) > CRITERIA.min_contrast
        return np.asarray(beyond_border & (self.brightening > 0))

    def is_too_small(self, lesion: Lesion) -> bool:
        """Return whether a lesion is so small that this pair's thicker slices could miss it."""
        axis = int(self.voxel_mm.argmax())
        height = (np.ptp(lesion.voxels[:, axis]) + 1) * lesion.grid.spacing[axis]
        is_flat = height < CRITERIA.min_height_in_slices * self.voxel_mm[axis]
        return bool(
            is_flat or lesion.diameter_mm < CRITERIA.min_width_in_slices * self.voxel_mm[axis]
        )
