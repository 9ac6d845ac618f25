"""A volume's values at the voxels of another grid."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.imaging.grid import Grid, Matrix

Values = NDArray[np.float32]
Rows = tuple[float, ...]  # the twelve numbers of a matrix's first three rows


def as_rows(matrix: Matrix) -> Rows:
    return tuple((matrix[:3].round(6) + 0.0).ravel().tolist())


def as_matrix(rows: Rows) -> Matrix:
    return np.vstack([np.reshape(rows, (3, 4)), [0, 0, 0, 1]])


class Frame(NamedTuple):
    """A grid on which to draw a scan in place of its own, such as that of another study."""

    shape: tuple[int, ...]
    affine: Rows
    transform: Rows  # takes a point of the grid to the same point of the head in the scan

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, as_matrix(self.affine))

    @property
    def in_scan(self) -> Grid:
        return self.grid.moved(as_matrix(self.transform))


def resampled(values: NDArray[Any], grid: Grid, onto: Grid, *, nearest: bool = False) -> Values:
    """`values`, which lie on `grid`, at the voxels of `onto`. NaN where the grid does not reach."""
    to_own = np.linalg.inv(grid.affine) @ onto.affine
    i, j, k = np.indices(onto.shape, sparse=True)
    # Rounding puts a voxel that should be hit exactly on its centre, so that its value is kept.
    at = np.array([a * i + b * j + c * k + d for a, b, c, d in to_own[:3]]).round(3)
    usable = values.astype(np.float32) if values.dtype == np.float16 else values
    found = ndimage.map_coordinates(usable, at, np.float32, 0 if nearest else 1, "nearest")
    for indices, length in zip(at, grid.shape, strict=True):
        found[(indices < -0.5) | (indices > length - 0.5)] = np.nan
    return np.asarray(found)
