"""A patient with left and right exchanged, stored just as the real one is."""

import numpy as np

from braintrace_eval.imaging.grid import Grid, Matrix, Point, as_point, transformed
from braintrace_eval.imaging.nifti import Volume
from braintrace_eval.imaging.resampling import Frame, as_matrix, as_rows
from braintrace_eval.imaging.slices import Cut


def mirror_image(volume: Volume) -> Volume:
    """The volume flipped left to right. The header stays, so every protocol shows the flip."""
    left_to_right = Grid.of(volume.header).array_axes[0]
    return Volume(np.flip(volume.stored, left_to_right), volume.header)


def _reflection(grid: Grid) -> Matrix:
    """Takes each point to its opposite across the middle of the grid."""
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = grid.shape[0] - 1
    return np.asarray(grid.affine @ flip @ np.linalg.inv(grid.affine))


def _mirrored_frame(frame: Frame, scan: Grid) -> Frame:
    transform = _reflection(scan) @ as_matrix(frame.transform) @ _reflection(frame.grid)
    return frame._replace(transform=as_rows(transform))


def in_mirror_image(cut: Cut, scan: Grid) -> Cut:
    """The cut with its point, corners and frame moved to where they lie in the mirror image."""
    reflection = _reflection(cut.grid_for(scan))

    def opposite(point: Point) -> Point:
        return as_point(transformed(point, reflection))

    return cut._replace(
        through=cut.through and opposite(cut.through),
        corners=cut.corners and (opposite(cut.corners[0]), opposite(cut.corners[1])),
        frame=cut.frame and _mirrored_frame(cut.frame, scan),
    )
