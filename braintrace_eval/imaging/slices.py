"""This module draws 2D images from a volume or its mirror image.

An image follows either the axes of the stored array, or the radiological convention ("upright").
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from braintrace_eval.imaging.grid import Box, Grid, Matrix, Point, as_point, transformed
from braintrace_eval.imaging.head import CoarseHead
from braintrace_eval.imaging.nifti import DamagedFileError, Volume
from braintrace_eval.imaging.overlays import in_plane, with_corners, with_ruler
from braintrace_eval.imaging.pixels import LONGEST_SIDE, Pixels, grey_levels, project, window
from braintrace_eval.imaging.resampling import Frame, as_matrix, as_rows

ARRAY_AXIS = {"sagittal": 0, "coronal": 1, "axial": 2, "oblique": 2}


class Cut(NamedTuple):
    """A cut describes one image to draw from a volume: a slice or a projection.

    The slice lies at the relative depth `step / steps`. If `steps` is 0, it is the middle slice.
    """

    plane: str
    step: int = 0
    steps: int = 0
    projection: bool = False
    # A built item list can set these fields, under either protocol:
    upright: bool = False
    through: Point | None = None  # a point on the slice, which overrides the depth
    ruler: bool = False
    corners: Box | None = None
    white: float | None = None  # the window's top, as a multiple of the brain's median
    frame: Frame | None = None  # if set, `through`, `corners` and the depth refer to this grid
    mirrored: bool = False  # see `mirror_image`

    def grid_for(self, scan: Grid) -> Grid:
        """Return the grid to draw this cut on: its frame's grid if it has one, otherwise `scan`."""
        return self.frame.grid if self.frame else scan

    def slice_at(self, length: int) -> int:
        """Return the index of this cut's slice, along an axis that has `length` slices."""
        return round(self.step * (length - 1) / self.steps) if self.steps else length // 2


def draw_as_stored(volume: Volume, cuts: Sequence[Cut]) -> Iterator[tuple[list[Cut], Pixels]]:
    """Draw cuts from a volume along the axes of its stored array, ignoring the affine.

    Yields each distinct image once, with the cuts that produce it.
    """
    places: dict[tuple[int, int | None], list[Cut]] = {}
    for cut in cuts:
        axis = ARRAY_AXIS[cut.plane]
        position = None if cut.projection else cut.slice_at(volume.stored.shape[axis])
        places.setdefault((axis, position), []).append(cut)
    for (axis, position), same_cuts in places.items():
        if position is None:
            values = project(volume, axis, skip_nan=False)
        else:
            values = volume.stored[(slice(None),) * axis + (position,)]
        pixels = np.rot90(window(volume.scaled(values)))
        if max(pixels.shape) > LONGEST_SIDE:
            image = Image.fromarray(pixels)
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
            pixels = np.asarray(image)
        yield same_cuts, pixels


def _with_square_pixels(pixels: Pixels, spacing: Sequence[float], *, enlarge: bool) -> Pixels:
    """Resize an image so that its pixels are square and its longest side is at most 512 pixels.

    `spacing` is the pixel size in mm, along the width and the height. With `enlarge`, the longest
    side is exactly 512 pixels.
    """
    size = pixels.shape[::-1]
    exact = [count * step / min(spacing) for count, step in zip(size, spacing, strict=True)]
    scale = LONGEST_SIDE / max(exact) if enlarge or max(exact) > LONGEST_SIDE else 1.0
    width, height = (max(1, round(side * scale)) for side in exact)
    if (width, height) == size:
        return pixels
    # Lanczos would draw false bright and dark rims around the lesions of an enlarged image.
    method = Image.Resampling.BILINEAR if enlarge else Image.Resampling.LANCZOS
    return np.asarray(Image.fromarray(pixels).resize((width, height), method))


def upright_position(cut: Cut, grid: Grid, axis: int) -> int | None:
    """Return the index of a cut's slice along a grid's RAS axis, or None for a projection.

    Raises `DamagedFileError` if the cut is through a point that the grid's slices do not reach.
    """
    if cut.projection:
        return None
    if cut.through:
        if (position := grid.slice_through(cut.through, axis)) is None:
            raise DamagedFileError("it does not reach a slice that the item list asks for")
        return position
    position, length = cut.slice_at(grid.shape[axis]), grid.shape[axis]
    return min(max(position, 1), length - 2) if cut.steps and length > 2 else position


def _stored_values(volume: Volume, grid: Grid, axis: int, position: int | None) -> NDArray[Any]:
    if position is not None:
        return grid.in_ras(volume.stored)[(slice(None),) * axis + (position,)]
    stored_axis = grid.array_axes[axis]
    flat = np.expand_dims(project(volume, stored_axis, skip_nan=True), stored_axis)
    return grid.in_ras(flat).squeeze(axis)


def _values_in_frame(volume: Volume, frame: Frame, axis: int, position: int | None) -> NDArray[Any]:
    positions = range(frame.shape[axis]) if position is None else [position]
    slices = (frame.sample(volume, frame.grid.slice_at(at, axis)) for at in positions)
    return np.asarray(reduce(np.fmax, slices).squeeze(axis))


def draw_upright(
    volume: Volume, cuts: Sequence[Cut], original: Volume | None = None
) -> Iterator[tuple[list[Cut], Pixels]]:
    """Draw cuts from a volume in the radiological convention.

    Yields each distinct image once, with the cuts that produce it. A mirrored volume takes its
    window from `original`, so that only left and right differ.
    """
    scan_grid = Grid.of(volume.header)
    head = cache(partial(CoarseHead.of, original or volume, scan_grid))

    @cache
    def unmarked(frame: Frame | None, white: float | None, axis: int, at: int | None) -> Pixels:
        if frame:
            values = _values_in_frame(volume, frame, axis, at)
        else:
            values = volume.scaled(_stored_values(volume, scan_grid, axis, at))
        if white:
            pixels = grey_levels(values, head().black, head().black + white * head().tissue)
        else:
            pixels = window(values)
        spacing = (frame.grid if frame else scan_grid).rounded_spacing
        # In every plane, the first RAS axis runs right to left on screen, and the second upwards.
        upright, is_cropped = pixels.T[::-1, ::-1], bool(frame and frame.face)
        return _with_square_pixels(
            upright, [spacing[a] for a in in_plane(axis)], enlarge=is_cropped
        )

    places: dict[tuple[Any, ...], list[Cut]] = {}
    for cut in cuts:
        grid = cut.grid_for(scan_grid)
        axis = grid.across(cut.plane)
        look = cut.frame, cut.white, cut.ruler, cut.corners
        places.setdefault((axis, upright_position(cut, grid, axis), *look), []).append(cut)
    for (axis, position, frame, white, has_ruler, corners), same_cuts in places.items():
        pixels, grid = unmarked(frame, white, axis, position), same_cuts[0].grid_for(scan_grid)
        if corners:
            pixels = with_corners(pixels, grid, axis, corners)
        yield same_cuts, with_ruler(pixels, grid, axis) if has_ruler else pixels


def mirror_image(volume: Volume) -> Volume:
    """Return a volume flipped left to right. The header stays, so every protocol shows the flip."""
    left_to_right = Grid.of(volume.header).array_axes[0]
    return Volume(np.flip(volume.stored, left_to_right), volume.header)


def _reflection(grid: Grid) -> Matrix:
    """Return the 4 × 4 matrix that mirrors points left to right across the middle of a grid."""
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = grid.shape[0] - 1
    return np.asarray(grid.affine @ flip @ np.linalg.inv(grid.affine))


def _mirrored_frame(frame: Frame, scan: Grid) -> Frame:
    reflection = _reflection(frame.grid)
    transform = _reflection(scan) @ as_matrix(frame.transform) @ reflection
    face = frame.face and frame.face.reflected(reflection)
    return frame._replace(transform=as_rows(transform), face=face)


def in_mirror_image(cut: Cut, scan: Grid) -> Cut:
    """Return a cut with its point, corners and frame mirrored left to right on a scan's grid."""
    reflection = _reflection(cut.grid_for(scan))

    def opposite(point: Point) -> Point:
        return as_point(transformed(point, reflection))

    return cut._replace(
        through=cut.through and opposite(cut.through),
        corners=cut.corners and (opposite(cut.corners[0]), opposite(cut.corners[1])),
        frame=cut.frame and _mirrored_frame(cut.frame, scan),
    )
