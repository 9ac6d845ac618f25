"""This module maps voxel indices to positions in the patient, for any storage order."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from braintrace_eval.imaging.nifti import Header

Point = tuple[float, float, float]  # mm towards the patient's right, front and top
Box = tuple[Point, Point]  # two opposite corners
Matrix = NDArray[np.floating[Any]]  # 4 × 4, which maps points to points

RAS_AXIS = {"sagittal": 0, "coronal": 1, "axial": 2}

_STACK_STEP_MM = 2.5
_TOLERANCE = 0.4  # voxels, at the far corner; tools round an affine to three or four decimals


def as_point(position: ArrayLike) -> Point:
    """Convert a position to a `Point`, rounded to 0.01 mm so that equal positions compare equal."""
    x, y, z = (np.asarray(position, float).round(2) + 0.0).tolist()
    return x, y, z


def transformed(positions: ArrayLike, matrix: Matrix) -> NDArray[np.float64]:
    """Apply a 4 × 4 affine matrix to points of shape `(..., 3)`."""
    return np.asarray(np.asarray(positions) @ matrix[:3, :3].T + matrix[:3, 3])


class Grid(NamedTuple):
    """A grid is a volume's shape and affine, in the volume's closest RAS orientation.

    Indices have shape `(..., 3)`. Positions are RAS coordinates in mm.
    """

    shape: tuple[int, ...]
    affine: Matrix
    # For each RAS axis: the axis of the file's array that stores it, and whether it is reversed.
    array_axes: tuple[int, ...] = (0, 1, 2)
    reversed: tuple[bool, ...] = (False, False, False)

    @classmethod
    def of(cls, header: Header) -> "Grid":
        return cls.of_array(header.shape, header.affine)

    @classmethod
    def true_to_size(cls, header: Header) -> "Grid":
        """Return a NIfTI header's grid at the head's true size, for taking measurements.

        This undoes any scaling by which the header stretches the head onto a template.
        """
        return cls.of_array(header.shape, header.scanner_affine)

    @classmethod
    def of_array(cls, shape: Sequence[int], affine: Matrix) -> "Grid":
        """Build the closest RAS grid for an array with the given stored shape and affine."""
        from nibabel.orientations import inv_ornt_aff, io_orientation

        orientation = io_orientation(affine)
        axes = tuple(int(axis) for axis in np.argsort(orientation[:, 0]))
        return cls(
            tuple(shape[axis] for axis in axes),
            affine @ inv_ornt_aff(orientation, shape),
            axes,
            tuple(bool(orientation[axis, 1] < 0) for axis in axes),
        )

    def in_ras(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Return a view of a stored 3D array, transposed and flipped to match this RAS grid."""
        flips = tuple(slice(None, None, -1 if flip else 1) for flip in self.reversed)
        return stored.transpose(self.array_axes)[flips]

    @property
    def spacing(self) -> NDArray[np.float64]:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def rounded_spacing(self) -> tuple[float, ...]:
        """Return this grid's voxel size in mm along each axis, rounded to five decimals.

        Rounding keeps floating-point noise from deciding which axis is the thickest.
        """
        return tuple(max(float(step), 1e-5) for step in self.spacing.round(5))

    def across(self, plane: str) -> int:
        """Return the number of this grid's RAS axis that is perpendicular to the named plane.

        For an oblique plane, this is the axis with the thickest voxels. Axial wins a tie.
        """
        if plane in RAS_AXIS:
            return RAS_AXIS[plane]
        return max(range(3), key=lambda axis: (self.rounded_spacing[axis], axis))

    @property
    def acquired_plane(self) -> str:
        """Return the name of the plane in which this grid's scan was acquired, from its voxel size.

        The result is axial unless the slices of another plane are over 1.5 times as thick.
        """
        spacing, thickest = self.rounded_spacing, self.across("oblique")
        is_thick = spacing[thickest] > 1.5 * spacing[RAS_AXIS["axial"]]
        return list(RAS_AXIS)[thickest] if is_thick else "axial"

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def middle(self) -> NDArray[np.float64]:
        """Return the voxel indices of this grid's centre, which may be fractional."""
        return np.array([(length - 1) / 2 for length in self.shape])

    def positions(self, indices: ArrayLike) -> NDArray[np.float64]:
        """Convert this grid's voxel indices to RAS positions in mm."""
        return transformed(indices, self.affine)

    def indices(self, positions: ArrayLike) -> NDArray[np.float64]:
        """Convert RAS positions in mm to fractional voxel indices of this grid."""
        return transformed(positions, np.linalg.inv(self.affine))

    def contains(self, indices: ArrayLike) -> NDArray[np.bool_]:
        rounded = np.asarray(indices).round()
        return np.asarray(((rounded >= 0) & (rounded < self.shape)).all(-1))

    def moved(self, transform: Matrix) -> "Grid":
        """Return a copy of this grid with a 4 × 4 transform applied to its voxels' positions."""
        return Grid(self.shape, transform @ self.affine)

    def part(self, low: ArrayLike, high: ArrayLike) -> "Grid":
        """Return the part of this grid from index `low`, inclusive, to index `high`, exclusive."""
        shape = tuple((np.asarray(high) - np.asarray(low)).tolist())
        return Grid(shape, self.affine).starting_at(self.positions(low))

    def starting_at(self, position: ArrayLike) -> "Grid":
        """Return a copy of this grid, shifted so that its first voxel lies at `position`."""
        affine = self.affine.copy()
        affine[:3, 3] = position
        return Grid(self.shape, affine)

    def slice_through(self, point: Point, axis: int) -> int | None:
        """Return the index of this grid's slice along `axis` that contains a point, or None."""
        index = round(float(self.indices(point)[axis]))
        return index if 0 <= index < self.shape[axis] else None

    def slice_stride(self, axis: int) -> int:
        """Return how many of this grid's slices along `axis` span about 2.5 mm, and at least 1.

        This is the step between neighbours in a stack.
        """
        return max(1, round(_STACK_STEP_MM / float(self.spacing[axis])))

    def slice_at(self, index: int, axis: int) -> "Grid":
        """Return the part of this grid that consists of the single slice `index` along `axis`."""
        low, high = np.zeros(3, int), np.array(self.shape)
        low[axis], high[axis] = index, index + 1
        return self.part(low, high)

    def middle_of_slice(self, index: int, axis: int) -> Point:
        """Return the position, in RAS mm, of the centre of this grid's slice `index` along `axis`.

        The centre identifies the slice without revealing where in the slice a lesion lies.
        """
        indices = self.middle
        indices[axis] = index
        return as_point(self.positions(indices))

    def _corners_in(self, other: "Grid") -> NDArray[Any]:
        """Return this grid's eight outer corners, in voxels from the outer corner of `other`."""
        corners = np.array(list(product(*((0, size) for size in self.shape)))) - 0.5
        return other.indices(self.positions(corners)) + 0.5

    def is_same(self, other: "Grid") -> bool:
        """Return whether this grid and `other` have the same shape and position, up to rounding."""
        apart = np.abs(other._corners_in(self) - self._corners_in(self)).max()
        return self.shape == other.shape and bool(apart < _TOLERANCE)

    def is_aligned_with(self, other: "Grid") -> bool:
        """Return whether `other` is this grid, a resampling of its extent, or a crop or extension.

        A grid of the same shape in another place does not count, because its origin may be wrong.
        """
        if self.shape == other.shape:
            return self.is_same(other)
        corners, own = other._corners_in(self), self._corners_in(self)
        is_resampled = np.abs(corners - own).max() < 1
        whole_voxels = corners[0].round() + other._corners_in(other)
        is_on_lattice = np.abs(corners - whole_voxels).max() < _TOLERANCE
        overlaps = (whole_voxels[-1] > 0).all() and (whole_voxels[0] < own[-1]).all()
        return bool(is_resampled or (is_on_lattice and overlaps))
