"""This module defines the part of a head that is blanked, so that no image shows a face."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import distance

from braintrace_eval.imaging.grid import Grid, Matrix, as_point, transformed

# A normal (x, y, z) and an offset. A point p lies beyond the plane if normal · p > offset, in mm.
Plane = tuple[float, float, float, float]
Ball = tuple[float, float, float, float]  # a centre (x, y, z) and a radius, in mm


class Face(NamedTuple):
    """A face is everything beyond any of several planes, except for the balls that are spared.

    The planes pass below and in front of the brain. The balls hold marked lesions beyond them.
    Positions are RAS mm.
    """

    planes: tuple[Plane, ...]
    spared: tuple[Ball, ...] = ()

    def reach(self, positions: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return how many mm each of the positions, `(..., 3)`, lies beyond this face's planes.

        The result is negative on the brain's side of all planes.
        """
        planes = np.array(self.planes)
        return np.asarray((positions @ planes[:, :3].T - planes[:, 3]).max(-1))

    def covers(self, positions: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether each of the positions, `(..., 3)`, is a part of this face."""
        is_covered = np.asarray(self.reach(positions) > 0)
        if self.spared:
            centres, radii = np.hsplit(np.array(self.spared), [3])
            in_reach = (positions >= (centres - radii).min(0)) & (
                positions <= (centres + radii).max(0)
            )
            near = is_covered & in_reach.all(-1)
            is_covered[near] = (distance.cdist(positions[near], centres) > radii.T).all(1)
        return is_covered

    def mask_on(self, grid: Grid) -> NDArray[np.bool_]:
        """Return the mask of a grid's voxels that are a part of this face."""
        return self.covers(grid.positions(np.moveaxis(np.indices(grid.shape), 0, -1)))

    def reflected(self, reflection: Matrix) -> "Face":
        """Return this face's mirror image, given a 4 × 4 reflection."""
        homogeneous = np.array(self.planes) * [1, 1, 1, -1]
        planes = (homogeneous @ reflection * [1, 1, 1, -1]).tolist()
        balls = ((*as_point(transformed(ball[:3], reflection)), ball[3]) for ball in self.spared)
        return Face(tuple(map(tuple, planes)), tuple(balls))
