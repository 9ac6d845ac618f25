"""This module draws overlays for an upright slice: a ruler, corner marks and a mask's outline."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from braintrace_eval.imaging.grid import Box, Grid
from braintrace_eval.imaging.pixels import Pixels

RULER_TICK_MM, RULER_MM = 10, 30
_WHITE = 255


def in_plane(axis: int) -> list[int]:
    """Return the two RAS axes along the width and height of an upright slice across `axis`.

    Both RAS axes run opposite to the image's pixel indices.
    """
    return [other for other in range(3) if other != axis]


def extent_mm(grid: Grid, axis: int) -> tuple[float, float]:
    """Return the width and height, in mm, of a grid's upright slice across `axis`."""
    width, height = (float(grid.shape[along] * grid.spacing[along]) for along in in_plane(axis))
    return width, height


def with_ruler(pixels: Pixels, grid: Grid, axis: int) -> Pixels:
    """Return a copy of a slice's image with a ruler at the bottom left.

    The slice lies across `axis` of `grid`, which sets the ruler's scale.
    """
    image = Image.fromarray(pixels).copy()
    per_mm, inset = image.width / extent_mm(grid, axis)[0], max(2, image.width // 60)
    ticks = [inset + round(mm * per_mm) for mm in range(0, RULER_MM + 1, RULER_TICK_MM)]
    pen, base = ImageDraw.Draw(image), image.height - 1 - inset
    pen.rectangle((0, base - 3 * inset, ticks[-1] + inset, image.height), fill=0)
    pen.line((ticks[0], base, ticks[-1], base), fill=_WHITE)
    for x in ticks:
        pen.line((x, base - 2 * inset, x, base), fill=_WHITE)
    return np.asarray(image)


def with_corners(pixels: Pixels, grid: Grid, axis: int, box: Box) -> Pixels:
    """Return a copy of a slice's image with marks at the corners of a box, given in RAS mm."""
    image = Image.fromarray(pixels).copy()
    shares = 1 - (grid.indices(box) + 0.5) / grid.shape
    (left, top), (right, bottom) = np.sort(shares[:, in_plane(axis)] * image.size, 0).astype(int)
    pen, arm = ImageDraw.Draw(image), max(2, min(right - left, bottom - top) // 4)
    for (x, inwards), (y, downwards) in product(
        ((left, arm), (right, -arm)), ((top, arm), (bottom, -arm))
    ):
        corner = [(x + inwards, y), (x, y), (x, y + downwards)]
        pen.line(corner, fill=0, width=3)  # a dark edge keeps the mark visible on a bright brain
        pen.line(corner, fill=_WHITE)
    return np.asarray(image)


def outline_svg(voxels: NDArray[np.intp], grid: Grid, axis: int) -> str:
    """Return an SVG outline of voxels in one slice, to be stretched over that slice's image.

    `voxels` holds indices in `grid`, with shape `(n, 3)`.
    """
    across, upwards = in_plane(axis)
    width, height = grid.shape[across], grid.shape[upwards]
    inside = np.zeros((width + 2, height + 2), bool)
    inside[width - voxels[:, across], height - voxels[:, upwards]] = True
    edges = [f"M{x} {y}v1" for x, y in np.argwhere(np.diff(inside[:, 1:-1], axis=0))]
    edges += [f"M{x} {y}h1" for x, y in np.argwhere(np.diff(inside[1:-1], axis=1))]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        f'preserveAspectRatio="none"><path d="{"".join(edges)}" fill="none" stroke="#ffb000" '
        'stroke-width="1.5" stroke-linecap="square" vector-effect="non-scaling-stroke"/></svg>'
    )
