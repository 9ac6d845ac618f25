"""This module finds the brain in a scan of any sequence, with or without a skull.

The brain is the thick mass of tissue in the middle of the cranium. Dark bone separates it from the
rest of the head, except for thin bridges such as the optic nerves. The result is accurate to a few
millimetres. docs/reference/measurements.md says why no brain extraction library is used.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import filled_in_slices
from braintrace_eval.imaging.resampling import Values, block_means, resampled

Region = NDArray[np.bool_]

_VOXEL_MM = 2
_MAX_FIELD_MM = 700  # no scanner sees more at once
_CRANIUM_HEIGHT_MM, _CENTRE_RADIUS_MM, _MAX_REACH_MM = 130, 55, 130
# Bone is darker than this fraction of the darker brain tissue. The first fraction suits most
# scans. The others are tried if a blurred skull lets the brain merge with the face.
_BONE_FRACTIONS = (0.62, 0.8, 0.95)
_DARKER_TISSUE_PERCENTILE = 20
# Brightness is a multiple of the nearby brain's mean.
_FAT_ABOVE = 1.55
_BIAS_RANGE = (0.4, 1.6)  # the voxels from which uneven brightness is estimated
_BIAS_BLUR_MM, _BIAS_STEP = 20, 3
_BIAS_PRIOR = 0.02  # far from the brain, this pulls the bias towards 1
# These are distances to the nearest bone or fat. The brain's core is thicker than any bridge.
_CORE_DEPTH_MM, _GYRUS_DEPTH_MM = 7, 3.5
_GYRUS_LENGTH_MM, _CORTEX_MM = 14, 4
_MIN_CORE_SHARE = 0.33  # of the largest core
# Where sulci are not dark, as on T2, the core is a large share of the brain. It then needs no long
# growth, which could only leak, and it can be deeper. Each pair is a least share and a depth in mm.
_SOLID_CORES = ((0.7, 11), (0.55, _CORE_DEPTH_MM))
# An adult's brain is up to about 200 mm long and 135 mm high, and has up to about 1,900 mL.
_MAX_LENGTH_MM, _MAX_HEIGHT_MM, _MAX_ML = 220, 150, 2300
# Down to this depth below the brain's top, skull and scalp take up to 25 mm in front of it.
_FOREHEAD_MM, _MAX_GAP_MM, _SCALP_ABOVE = 34, 35, 0.5
_MAX_DOME_MM = 90  # a brain with a longer flat top is cut off by the edge of the scan
_SMALL_ML, _SOFTER_CONTRAST = 600, 0.55  # a volume, and an exponent
_MIN_ML = 100  # a scan may cover only a part of the brain
_TOO_SMALL = f"no mass of tissue in it has {_MIN_ML} mL"


class NoBrainError(Exception):
    """The brain cannot be found in a scan. The message gives the cause."""


class Brain(NamedTuple):
    """A brain is a mask on a grid of 2 mm, at the head's true size."""

    mask: Region
    grid: Grid

    @property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.mask)) * self.grid.voxel_ml

    @property
    def surface(self) -> NDArray[np.float64]:
        """Return the positions of this brain's outermost voxels, as `(n, 3)` RAS mm."""
        return self.grid.positions(np.argwhere(self.mask & ~ndimage.binary_erosion(self.mask)))

    def contains(self, positions: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether each of the positions, `(n, 3)` in RAS mm, lies in this brain."""
        indices = self.grid.indices(positions).T
        return np.asarray(ndimage.map_coordinates(self.mask, indices, order=0, mode="nearest"))

    def mask_on(self, grid: Grid) -> Region:
        """Return the mask of another grid's voxels that lie in this brain."""
        return resampled(self.mask, self.grid, grid, nearest=True) > 0

    def deeper_than(self, depth_mm: float) -> "Brain":
        """Return the part of this brain that lies over `depth_mm` below its outer surface."""
        sulci_closed = ndimage.binary_closing(np.pad(self.mask, 3, "edge"), iterations=3)
        depth = ndimage.distance_transform_edt(
            filled_in_slices(sulci_closed[3:-3, 3:-3, 3:-3]), self.grid.spacing
        )
        return Brain(depth > depth_mm, self.grid)


def _in_cubic_voxels(head: Head) -> tuple[Values, Grid]:
    """Return a scan's brightness in cubic voxels of 2 mm, and their grid.

    Thick slices are repeated. Interpolating between bone and fat would look like brain.
    """
    stored, grid = block_means(np.nan_to_num(head.stored, posinf=0, neginf=0), head.grid, _VOXEL_MM)
    values = head.brightness(stored)
    values[head.volume.scaled(stored) == 0] = 0  # padding, even in a normalised scan
    steps = _VOXEL_MM / grid.spacing
    lengths = (grid.shape / steps).astype(int)
    nearest = (
        ((np.arange(n) + 0.5) * step).astype(int) for n, step in zip(lengths, steps, strict=True)
    )
    cubic = values[np.ix_(*nearest)]
    to_blocks = np.diag([*steps, 1])
    to_blocks[:3, 3] = (steps - 1) / 2
    return cubic, Grid(cubic.shape, grid.affine @ to_blocks)


def _middle_of_cranium(values: Values, grid: Grid) -> Brain:
    """Return a ball that lies mostly in the brain. It is in the middle of the head's upper part."""
    head = ndimage.binary_opening(values > values.mean())
    positions = grid.positions(np.argwhere(head))
    if len(positions) * grid.voxel_ml < _MIN_ML:
        raise NoBrainError(_TOO_SMALL)
    in_cranium = positions[:, 2] > np.percentile(positions[:, 2], 99.5) - _CRANIUM_HEIGHT_MM
    middle, indices = (
        grid.indices(positions[in_cranium].mean(0)),
        np.indices(grid.shape, sparse=True),
    )
    squares = sum(
        ((i - at) * mm) ** 2 for i, at, mm in zip(indices, middle, grid.spacing, strict=True)
    )
    return Brain(head & (squares < _CENTRE_RADIUS_MM**2), grid)


def _around(centre: Brain, values: Values) -> tuple[slice, ...]:
    """Return the index of the box around a cranium's middle that can hold brain, to save time."""
    middle, reach = np.argwhere(centre.mask).mean(0), _MAX_REACH_MM / _VOXEL_MM
    signal = np.argwhere(values > _BIAS_RANGE[0] / 2)
    low = np.maximum(middle - reach, signal.min(0) - 1).clip(0).astype(int)
    high = np.minimum(middle + reach, signal.max(0) + 2).clip(0, values.shape).astype(int)
    return tuple(map(slice, low, high))


def _without_bias(values: Values, brain: Brain) -> Values:
    """Divide a scan's brightness by its local mean in a brain, to undo a coil's uneven signal."""
    low, high = _BIAS_RANGE
    used = brain.mask & (values > low) & (values < high)
    # The bias is smooth, so a sample of the voxels gives it.
    sample, blur = (slice(None, None, _BIAS_STEP),) * 3, _BIAS_BLUR_MM / _VOXEL_MM / _BIAS_STEP
    total, weight = (
        ndimage.gaussian_filter(each[sample].astype(np.float32), blur) + _BIAS_PRIOR
        for each in (values * used, used)
    )
    nearest = np.ix_(*(np.arange(length) // _BIAS_STEP for length in values.shape))
    return np.asarray(values * (weight / total)[nearest])


def _grown(region: Region, within: Region, distance_mm: float) -> Region:
    """Grow a mask of 2 mm voxels by a distance, along paths that stay in the mask `within`."""
    for step in range(round(distance_mm / _VOXEL_MM)):
        # Alternating two neighbourhoods makes the growth nearly spherical.
        neighbours = ndimage.generate_binary_structure(3, 1 + step % 2)
        region = ndimage.binary_dilation(region, neighbours, mask=within)
    return region


def _thick_part(tissue: Region, centre: Brain) -> Brain:
    """Return the thick parts of a tissue mask that overlap `centre` most, with their gyri."""
    depth = ndimage.distance_transform_edt(tissue, centre.grid.spacing)
    in_gyri = depth > _GYRUS_DEPTH_MM

    def core_below(depth_mm: float) -> Region:
        parts, _ = ndimage.label(depth > depth_mm)
        overlaps = np.bincount(parts[centre.mask], minlength=2)[1:]
        # Above the corpus callosum, each hemisphere is a separate part.
        return np.isin(parts, 1 + np.flatnonzero(overlaps > _MIN_CORE_SHARE * overlaps.max()))

    core = core_below(_CORE_DEPTH_MM)
    brain = _grown(core, in_gyri, _GYRUS_LENGTH_MM)
    for min_share, depth_mm in _SOLID_CORES:
        if core.sum() > min_share * brain.sum():
            brain = _grown(core_below(depth_mm), in_gyri, depth_mm - _GYRUS_DEPTH_MM)
            break
    return Brain(filled_in_slices(_grown(brain, tissue, _CORTEX_MM)), centre.grid)


def _is_too_large(brain: Brain) -> bool:
    """Return whether a mask is too long, too high or too large to be only a brain.

    Length and height are the greatest and least widths seen from the side, so that the head's tilt
    does not matter.
    """
    angles = np.radians(np.arange(0, 180, 5))
    widths = np.ptp(brain.surface[:, 1:] @ [np.cos(angles), np.sin(angles)], axis=0)
    is_too_wide = widths.max() > _MAX_LENGTH_MM or widths.min() > _MAX_HEIGHT_MM
    return bool(is_too_wide or brain.volume_ml > _MAX_ML)


def _inside_bone(values: Values, centre: Brain, *, is_t1: bool) -> Brain:
    """Return the tissue that bone encloses around `centre`. It is too small if there is none."""
    evened = _without_bias(values, centre)[centre.mask]
    darker_tissue = np.percentile(evened[evened > _BIAS_RANGE[0]], _DARKER_TISSUE_PERCENTILE)
    brain = centre
    for attempt, fraction in enumerate((_BONE_FRACTIONS[0], *_BONE_FRACTIONS)):
        even = _without_bias(values, brain)
        tissue = (even > fraction * darker_tissue) & ~(is_t1 & (even > _FAT_ABOVE))
        brain = _thick_part(tissue, centre)
        # The first attempt serves only to estimate the bias in the whole brain.
        if brain.volume_ml < _MIN_ML or (attempt and not _is_too_large(brain)):
            return brain
    raise NoBrainError("no skull separates its brain from the face")


def _gap_to_forehead_mm(brain: Brain, values: Values) -> float:
    """Return how far a head reaches in front of its brain, well above the eyes.

    The result is 0 if the scan lacks the top of the head, because the level is then unknown.
    """
    surface = brain.surface
    head = brain.grid.positions(np.argwhere(ndimage.binary_opening(values > _SCALP_ABOVE)))
    top = surface[:, 2].max()
    if np.ptp(surface[surface[:, 2] > top - _VOXEL_MM, 1]) > _MAX_DOME_MM:
        return 0
    above = (each[each[:, 2] > top - _FOREHEAD_MM] for each in (head, surface))
    forehead, brains_front = (each[:, 1].max(initial=-np.inf) for each in above)
    return float(forehead - brains_front)


def find_brain(head: Head, *, is_t1: bool) -> Brain:
    """Return the brain in a scan, or raise `NoBrainError`.

    On T1, very bright voxels are fat, which bounds the brain. On other sequences they may be fluid
    or oedema, which belong to it.
    """
    extent = head.grid.shape * head.grid.spacing
    if not (extent.min() > 2 * _CORE_DEPTH_MM and extent.max() < _MAX_FIELD_MM):
        raise NoBrainError(
            "its header gives it a size of {:.0f} × {:.0f} × {:.0f} mm".format(*extent)
        )
    values, grid = _in_cubic_voxels(head)
    centre = _middle_of_cranium(values, grid)
    if not centre.mask.any():
        raise NoBrainError("the middle of the head is dark")
    values /= np.median(values[centre.mask])
    around = _around(centre, values)
    corners = np.transpose([(each.start, each.stop) for each in around])
    values, centre = values[around], Brain(centre.mask[around], grid.part(*corners))

    brain = _inside_bone(values, centre, is_t1=is_t1)
    if brain.volume_ml < _SMALL_ML:  # grey matter may be so dark that it was taken for bone
        with suppress(NoBrainError):
            softer = _inside_bone(values.clip(0) ** _SOFTER_CONTRAST, centre, is_t1=is_t1)
            brain = softer if softer.volume_ml > 2 * brain.volume_ml else brain
    if brain.volume_ml < _MIN_ML:
        raise NoBrainError(_TOO_SMALL)
    if _gap_to_forehead_mm(brain, values) > _MAX_GAP_MM:
        raise NoBrainError("the front of the brain is too dark to tell from bone")
    return brain
