"""This module resamples a volume onto another grid."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.face import Face
from braintrace_eval.imaging.grid import Grid, Matrix
from braintrace_eval.imaging.nifti import Volume

Values = NDArray[np.float32]
Rows = tuple[float, ...]  # the twelve numbers of a matrix's first three rows


def as_rows(matrix: Matrix) -> Rows:
    """Flatten the first three rows of a 4 × 4 affine matrix into twelve rounded numbers."""
    return tuple((matrix[:3].round(6) + 0.0).ravel().tolist())


def as_matrix(rows: Rows) -> Matrix:
    """Rebuild a 4 × 4 affine matrix from the twelve numbers of its first three rows."""
    return np.vstack([np.reshape(rows, (3, 4)), [0, 0, 0, 1]])


class Frame(NamedTuple):
    """A frame is a grid onto which a scan is resliced, such as the grid of another visit."""

    shape: tuple[int, ...]
    affine: Rows
    transform: Rows  # maps a point of the grid to the same anatomical point in the scan
    face: Face | None = None  # if set, it is blanked, and the grid is cropped to the skull

    @property
    def key(self) -> tuple[object, ...]:
        """Return the values that identify this frame in the names of cached files."""
        return tuple(self) if self.face else self[:3]

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, as_matrix(self.affine))

    @property
    def in_scan(self) -> Grid:
        """Return this frame's grid, transformed into the coordinates of the scan."""
        return self.grid.moved(as_matrix(self.transform))

    def sample(self, volume: Volume, onto: Grid) -> Values:
        """Resample a scan onto a grid in this frame's coordinates, such as one of its slices.

        The values are scaled. They are NaN in the face, and outside the scan.
        """
        scan, in_scan = Grid.of(volume.header), onto.moved(as_matrix(self.transform))
        values = volume.scaled(resampled(scan.in_ras(volume.stored), scan, in_scan))
        if self.face:
            values[self.face.mask_on(onto)] = np.nan
        return values


def resampled(values: NDArray[Any], grid: Grid, onto: Grid, *, nearest: bool = False) -> Values:
    """Resample `values` from `grid` to the grid `onto`, with NaN outside the original volume.

    Interpolation is linear, or nearest-neighbour with `nearest`.
    """
    to_source = np.linalg.inv(grid.affine) @ onto.affine
    i, j, k = np.indices(onto.shape, sparse=True)
    # Rounding puts a voxel that should be hit exactly on its centre, so that its value is kept.
    coordinates = np.array([a * i + b * j + c * k + d for a, b, c, d in to_source[:3]]).round(3)
    usable = values.astype(np.float32) if values.dtype == np.float16 else values
    found = ndimage.map_coordinates(usable, coordinates, np.float32, 0 if nearest else 1, "nearest")
    for indices, length in zip(coordinates, grid.shape, strict=True):
        found[(indices < -0.5) | (indices > length - 0.5)] = np.nan
    return np.asarray(found)


def resampled_mask(mask: NDArray[np.bool_], grid: Grid, onto: Grid) -> NDArray[np.bool_]:
    """Resample a whole scan's mask from `grid` to `onto`, one slice at a time to save memory."""
    slices = (onto.slice_at(index, 2) for index in range(onto.shape[2]))
    return np.dstack([resampled(mask, grid, each, nearest=True) > 0 for each in slices])


def block_means(values: NDArray[Any], grid: Grid, voxel_mm: float) -> tuple[Values, Grid]:
    """Return the means of a volume's blocks of about `voxel_mm`, with the grid of the blocks."""
    steps = np.clip((voxel_mm / grid.spacing).round().astype(int), 1, grid.shape)
    (a, b, c), (i, j, k) = grid.shape // steps, steps
    blocks = values[: a * i, : b * j, : c * k].reshape(a, i, b, j, c, k)
    to_fine = np.diag([*steps, 1.0])
    to_fine[:3, 3] = (steps - 1) / 2
    means = blocks.mean((1, 3, 5), dtype=np.float32)
    return means, Grid(means.shape, grid.affine @ to_fine)
