"""A patient with left and right exchanged, stored just as the real one is."""

import numpy as np

from braintrace_eval.imaging.grid import Grid, Point, as_point
from braintrace_eval.imaging.nifti import Volume
from braintrace_eval.imaging.slices import Cut


def mirror_image(volume: Volume) -> Volume:
    """The volume flipped left to right. The header stays, so every protocol shows the flip."""
    left_to_right = Grid.of(volume.header).array_axes[0]
    return Volume(np.flip(volume.stored, left_to_right), volume.header)


def _opposite(point: Point, grid: Grid) -> Point:
    indices = grid.indices(point)
    indices[0] = grid.shape[0] - 1 - indices[0]
    return as_point(grid.positions(indices))


def in_mirror_image(cut: Cut, grid: Grid) -> Cut:
    """The cut with its point and corners moved to where they lie in the mirror image."""
    corners = cut.corners and (_opposite(cut.corners[0], grid), _opposite(cut.corners[1], grid))
    return cut._replace(through=cut.through and _opposite(cut.through, grid), corners=corners)
