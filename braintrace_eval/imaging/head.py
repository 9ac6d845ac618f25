"""This module finds the brain, the midline and the typical tissue brightness in a scan."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.lesions import filled_in_slices
from braintrace_eval.imaging.nifti import Volume
from braintrace_eval.imaging.resampling import Values, resampled

_COARSE_MM = 3
_MIN_HEAD_ML = 200
_SCALP_AND_SKULL_MM = 20
_CRANIUM_HEIGHT_MM = 120  # a sagittal scan goes on down the neck

_MIDLINE_BLUR_MM = 3
_MIDLINE_SAMPLES = 6000
_MIDLINE_LIMITS = np.array([20, 0.5, 0.5])  # of the shift in mm, and of the two slopes
_MIDLINE_PENALTY = 0.02  # a penalty that keeps the plane still if all planes fit, as in a sphere


@dataclass(frozen=True, eq=False)
class CoarseHead:
    """A coarse head is a scan subsampled to voxels of about 3 mm, for whole-head statistics.

    Built item lists define their display windows in terms of `black` and `tissue`. A change to
    either would change the pixels of lists that are already built.
    """

    values: Values
    grid: Grid

    @classmethod
    def of(cls, volume: Volume, grid: Grid) -> "CoarseHead":
        steps = np.maximum(1, (_COARSE_MM / grid.spacing + 0.01).astype(int))
        ras = grid.in_ras(volume.stored)
        values = volume.scaled(ras[:: steps[0], :: steps[1], :: steps[2]]).astype(np.float32)
        coarse = Grid(values.shape, grid.affine @ np.diag([*steps, 1]))
        return cls(np.nan_to_num(values, posinf=0, neginf=0), coarse)

    @cached_property
    def black(self) -> float:
        """Return this scan's black level, which is the 0.5th percentile of its values."""
        return float(np.percentile(self.values, 0.5))

    @cached_property
    def in_head(self) -> NDArray[np.bool_]:
        """Return the mask of this scan's voxels that have signal, as opposed to background.

        A value of zero is padding, even in a normalised scan whose brain has values below zero.
        """
        signal = self.values - self.black
        return np.asarray((signal > 0.1 * np.percentile(signal, 98)) & (self.values != 0))

    @cached_property
    def _depth(self) -> NDArray[np.float64]:
        """Return the distance in mm of each voxel of this scan from the outside of the head.

        If the head fills the whole scan, every voxel gets 40 mm.
        """
        closed = ndimage.binary_closing(np.pad(self.in_head, 2), iterations=2)[2:-2, 2:-2, 2:-2]
        filled = filled_in_slices(closed)
        if filled.all():
            return np.full(filled.shape, 2.0 * _SCALP_AND_SKULL_MM)
        return np.asarray(ndimage.distance_transform_edt(filled, self.grid.spacing))

    def deeper_than(self, depth_mm: float) -> NDArray[np.bool_]:
        """Return the mask of this head's voxels that lie over `depth_mm` below its surface.

        `depth_mm` is capped at half of the head's greatest depth. The neck is excluded.
        """
        deep = self._depth > min(depth_mm, self._depth.max() / 2)
        top = np.flatnonzero(deep.any((0, 1))).max(initial=0)
        height = (_CRANIUM_HEIGHT_MM - depth_mm) / self.grid.spacing[2]
        deep[:, :, : max(0, int(top - height))] = False
        return np.asarray(deep)

    @cached_property
    def in_brain(self) -> NDArray[np.bool_]:
        """Return the mask of this head's voxels that lie deep enough to be brain.

        This works with or without a skull.
        """
        return self.deeper_than(_SCALP_AND_SKULL_MM)

    @cached_property
    def tissue(self) -> float:
        """Return the median value of the brain in this scan, minus the scan's black level.

        If no brain is found, the scan's maximum is used instead of the median.
        """
        deep = self.values[self.in_brain & self.in_head]
        return max(float(np.median(deep) if deep.size else self.values.max()) - self.black, 1e-6)

    @property
    def is_whole(self) -> bool:
        """Return whether this scan has enough voxels with signal, 200 mL, to be a head."""
        return int(np.count_nonzero(self.in_head)) * self.grid.voxel_ml >= _MIN_HEAD_ML


@dataclass(frozen=True, eq=False)
class Head:
    """A head is a scan at its true size, with normalised brightness.

    The brightness is 0 for black and 1 for the brain's median.
    """

    volume: Volume

    @cached_property
    def grid(self) -> Grid:
        return Grid.true_to_size(self.volume.header)

    @cached_property
    def coarse(self) -> CoarseHead:
        return CoarseHead.of(self.volume, self.grid)

    @cached_property
    def midline(self) -> "Midline":
        return find_midline(self.coarse)

    @property
    def stored(self) -> NDArray[Any]:
        """Return this scan's array of unscaled voxel values, in RAS orientation."""
        return self.grid.in_ras(self.volume.stored)

    @property
    def content_hash(self) -> str:
        """Return a hash that identifies this scan, whatever file it is saved in.

        It records only whether each voxel is brighter than the next. So it does not depend on the
        header, the compression, the order of the axes or the scale of the values.
        """
        code = hashlib.sha256(str(self.grid.shape).encode())
        for stored in self.stored:
            values = self.volume.scaled(stored)
            code.update(np.packbits((values[1:] > values[:-1]).ravel()).tobytes())
        return code.hexdigest()[:20]

    def brightness(self, stored: NDArray[Any]) -> Values:
        """Convert stored values of this scan to brightness: black is 0, the brain's median 1."""
        values = self.volume.scaled(stored).astype(np.float32)
        return np.asarray((values - self.coarse.black) / self.coarse.tissue)

    def on(self, grid: Grid) -> Values:
        """Resample this scan's brightness onto a grid, with NaN outside the scan or in padding."""
        stored = resampled(self.stored, self.grid, grid)
        stored[self.volume.scaled(stored) == 0] = np.nan
        return self.brightness(stored)


class Midline(NamedTuple):
    """The midline is the plane between the left and right halves of a head.

    The scanner's plane x = 0 can be centimetres away from the midline.
    """

    point: NDArray[np.float64]
    rightwards: NDArray[np.float64]  # the unit normal, which points to the patient's right

    def distances(self, positions: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each position's distance in mm from this midline plane.

        A distance is positive on the patient's right.
        """
        return np.asarray((positions - self.point) @ self.rightwards)


def find_midline(head: CoarseHead) -> Midline:
    """Return a head's midline: the plane in which it is most like its own mirror image.

    If the scan has too little signal to be a head, the grid's middle sagittal plane is returned.
    """
    from scipy import optimize

    in_head, grid = head.in_head, head.grid
    right, front, up = (grid.affine[:3, :3] / grid.spacing).T
    if not head.is_whole:
        return Midline(grid.positions(grid.middle), right)
    # Clip the values, so that a bright lesion or a ring of fat cannot dominate the fit.
    clipped = head.values.clip(0, np.percentile(head.values[in_head], 80))
    smooth = ndimage.gaussian_filter(clipped, _MIDLINE_BLUR_MM / grid.spacing)
    voxels = np.argwhere(in_head)
    centre = grid.positions(voxels.mean(0))
    voxels = voxels[:: max(1, len(voxels) // _MIDLINE_SAMPLES)]
    positions, intensities = grid.positions(voxels), smooth[tuple(voxels.T)]

    def plane(parameters: NDArray[Any]) -> Midline:
        shift, yaw, roll = parameters * _MIDLINE_LIMITS
        normal = right + yaw * front + roll * up
        return Midline(centre + shift * right, normal / np.linalg.norm(normal))

    def asymmetry(parameters: NDArray[Any]) -> float:
        tried = plane(parameters)
        mirrored = positions - 2 * np.outer(tried.distances(positions), tried.rightwards)
        opposite = ndimage.map_coordinates(
            smooth, grid.indices(mirrored).T, order=1, mode="nearest"
        )
        mismatch = np.abs(intensities - opposite).mean() / intensities.mean()
        return float(mismatch + _MIDLINE_PENALTY * (parameters**2).sum())

    simplex = np.vstack([np.zeros(3), 0.2 * np.eye(3)])
    best = optimize.minimize(
        asymmetry,
        simplex[0],
        method="Nelder-Mead",
        bounds=[(-1, 1)] * 3,
        options={"initial_simplex": simplex, "xatol": 0.01},
    )
    return plane(best.x)
