"""This module rigidly registers two scans of one head, and checks that they then match."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.transform import Rotation

from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import Grid, Matrix, transformed
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.resampling import Values, block_means, resampled

METHOD = 2  # increase this whenever the same scans can give a different result

# ITK is given lengths in this unit, which is how far a rotation of one radian moves the cortex.
# An optimiser step then moves the brain equally far by rotation and by translation. In
# millimetres, one step could turn the head completely around.
_UNIT_MM = 70
_VOXEL_MM = 2
_MAX_BRIGHTNESS = 2.5  # so that fat does not take most of the histogram
_STAGES = ((8, 4000), (4, 8000), (_VOXEL_MM, 30_000))  # a voxel's size in mm, and points to sample
_MIN_MOVE_MM = 0.15
# The blurs whose difference keeps coarse detail, such as the ventricles, and fine detail, such as
# single sulci. Fine detail is taken within slices, after a blur of most of their thickness.
_DETAIL_MM, _FINE_DETAIL_MM, _SLICE_BLUR = (1.5, 5), (1, 2.5), 0.6
_BLOCK_MM = 24
_MIN_BLOCKS = 12


class Registration(NamedTuple):
    """A registration holds the rigid transform between two scans, and how well they match."""

    transform: Matrix  # maps a point of the fixed scan to the moving scan, in RAS mm
    fit: float  # of the coarse detail, from 0 to 1
    fine_fit: float
    is_aligned: bool
    shift_mm: float  # how far the transform moves the brain's centre

    @property
    def rotation_degrees(self) -> float:
        return float(np.degrees(Rotation.from_matrix(self.transform[:3, :3]).magnitude()))


FAILED = Registration(np.eye(4), 0, 0, False, 0)


class _Image(NamedTuple):
    values: Values
    grid: Grid

    def shrunk(self, voxel_mm: float) -> "_Image":
        """Return a copy of this volume, downsampled by averaging blocks about `voxel_mm` wide."""
        return _Image(*block_means(self.values, self.grid, voxel_mm))


def _downsampled(head: Head) -> _Image:
    stored, grid = block_means(head.stored, head.grid, _VOXEL_MM)
    return _Image(np.nan_to_num(head.brightness(stored)).clip(0, _MAX_BRIGHTNESS), grid)


def _for_itk(source: _Image) -> Any:
    """Convert a volume to a lightly smoothed SimpleITK image.

    The axes stay RAS. ITK's convention is LPS, but it only needs both images to use the same axes.
    """
    import SimpleITK

    values, grid = source
    image = SimpleITK.GetImageFromArray(ndimage.gaussian_filter(values, 0.6).T)
    image.SetSpacing((grid.spacing / _UNIT_MM).tolist())
    image.SetOrigin((grid.affine[:3, 3] / _UNIT_MM).tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing).ravel().tolist())
    return image


def _optimised(fixed: _Image, moving: _Image, start: Matrix, stage: tuple[int, int]) -> Matrix:
    """Refine the rigid transform `start` by maximising the mutual information of two volumes.

    Mutual information works for any pair of MRI sequences. `stage` gives the voxel size in mm and
    the number of points to sample. If the optimiser fails, `start` is returned.
    """
    import SimpleITK

    voxel_mm, samples = stage
    fixed, moving = fixed.shrunk(voxel_mm), moving.shrunk(voxel_mm)
    centre = fixed.grid.positions(fixed.grid.middle)
    rigid = SimpleITK.Euler3DTransform()
    rigid.SetCenter((centre / _UNIT_MM).tolist())
    rigid.SetMatrix(start[:3, :3].ravel().tolist(), 1e-6)
    rigid.SetTranslation(((transformed(centre, start) - centre) / _UNIT_MM).tolist())

    method = SimpleITK.ImageRegistrationMethod()
    method.SetNumberOfThreads(1)  # the order of sums must not vary, or built lists would
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1, samples / fixed.values.size), seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(SimpleITK.sitkLinear)
    step = voxel_mm / 2 / _UNIT_MM
    method.SetOptimizerAsRegularStepGradientDescent(
        step, step / 100, 60, relaxationFactor=0.6, gradientMagnitudeTolerance=1e-8
    )
    method.SetInitialTransform(rigid, inPlace=True)
    try:
        method.Execute(_for_itk(fixed), _for_itk(moving))
    except RuntimeError:  # the scans do not overlap, or one is blank: their fit will show it
        return start
    found = np.eye(4)
    found[:3, :3] = np.reshape(rigid.GetMatrix(), (3, 3))
    found[:3, 3] = np.multiply(rigid.TransformPoint((0.0, 0.0, 0.0)), _UNIT_MM)
    return found


def _detail(values: Values, grid: Grid, blurs: Sequence[ArrayLike]) -> Values:
    """Return a volume's detail, as the difference of two Gaussian blurs, which are in mm."""
    narrow, wide = (ndimage.gaussian_filter(values, np.divide(mm, grid.spacing)) for mm in blurs)
    return np.asarray(narrow - wide)


def _fits(
    fixed: _Image, moving: _Image, transform: Matrix, head: Head, *, same_sequence: bool
) -> tuple[float, float]:
    """Return how well the coarse and the fine detail of two aligned scans agree, from 0 to 1.

    Each fit is the median correlation of the brain's blocks. A block is skipped unless the brain
    that both scans cover fills over a quarter of it.
    """
    grid = fixed.grid
    moved = resampled(moving.values, moving.grid, grid.moved(transform))
    in_brain = resampled(head.coarse.in_brain, head.coarse.grid, grid, nearest=True) > 0
    compared = in_brain & (moved > 0) & (fixed.values > 0)
    corners = (np.argwhere(compared) * grid.spacing // _BLOCK_MM).astype(int)
    block = np.ravel_multi_index(tuple(corners.T), corners.max(0, initial=0) + 1)
    is_filled = np.bincount(block) * grid.voxel_ml > _BLOCK_MM**3 / 1000 / 4
    if is_filled.sum() < _MIN_BLOCKS:
        return 0, 0
    # Crop both scans to their overlap, or the edge of one would lower the correlation.
    overlap = [np.where(np.isnan(moved), 0, values) for values in (fixed.values, moved)]

    def fit(blurs: Sequence[ArrayLike]) -> float:
        first, second = (_detail(values, grid, blurs)[compared] for values in overlap)
        both, own, other = (
            np.bincount(block, a * b)
            for a, b in ((first, second), (first, first), (second, second))
        )
        correlations = (both / np.sqrt(own * other + 1e-12))[is_filled]
        # What is bright in one sequence may be dark in another.
        alike = correlations if same_sequence else np.abs(correlations)
        return max(0, round(float(np.median(alike)), 2))

    voxel_mm = np.maximum(grid.spacing, moving.grid.spacing)
    is_across = np.arange(3) == grid.across("oblique")
    in_slices = [np.where(is_across, _SLICE_BLUR * voxel_mm, mm) for mm in _FINE_DETAIL_MM]
    return fit(_DETAIL_MM), fit(in_slices)


def _centre(head: Head) -> Any:
    voxels = np.argwhere(head.coarse.in_brain)
    return head.coarse.grid.positions(voxels.mean(0) if len(voxels) else head.coarse.grid.middle)


def _assessed(
    fixed: Head, images: tuple[_Image, _Image], transform: Matrix, *, same_sequence: bool
) -> Registration:
    transform, centre = transform.round(6), _centre(fixed)
    fit, fine_fit = _fits(*images, transform, fixed, same_sequence=same_sequence)
    min_fit = CRITERIA.min_fit if same_sequence else CRITERIA.min_fit_across_sequences
    is_aligned = fit >= min_fit or fine_fit >= CRITERIA.min_fine_fit
    shift = float(np.linalg.norm(transformed(centre, transform) - centre))
    return Registration(transform, fit, fine_fit, is_aligned, shift)


def assess(fixed: Head, moving: Head, transform: Matrix, *, same_sequence: bool) -> Registration:
    """Return how well two scans of one head match under a transform that was found elsewhere."""
    images = _downsampled(fixed), _downsampled(moving)
    return _assessed(fixed, images, transform, same_sequence=same_sequence)


def register(fixed: Head, moving: Head, *, same_sequence: bool) -> Registration:
    """Return the rigid transform that aligns two scans of one head, and how well they match.

    The scans count as aligned only if the brain's fine detail matches after the transform.
    `same_sequence` requires a closer match. If either scan shows no brain, the result is the
    identity, marked as not aligned.
    """
    if not (fixed.coarse.in_brain.any() and moving.coarse.in_brain.any()):
        return FAILED
    images, centre = (_downsampled(fixed), _downsampled(moving)), _centre(fixed)
    brain = fixed.coarse.grid.positions(np.argwhere(fixed.coarse.in_brain))

    def from_start(transform: Matrix) -> Registration:
        for stage in _STAGES:
            transform = _optimised(*images, transform, stage)
        if np.linalg.norm(transformed(brain, transform) - brain, axis=1).mean() < _MIN_MOVE_MM:
            transform = np.eye(4)  # scans that are registered already keep their pixels
        return _assessed(fixed, images, transform, same_sequence=same_sequence)

    centres_together = np.eye(4)
    centres_together[:3, 3] = _centre(moving) - centre
    found = from_start(centres_together)
    # The centres mislead where one scan covers only part of the brain.
    if found.is_aligned:
        return found
    return max(found, from_start(np.eye(4)), key=lambda each: (each.is_aligned, each.fit))
