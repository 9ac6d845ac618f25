"""This module decides which part of a scan is shown: the whole skull, without the face."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from braintrace_eval.imaging.brain import Brain
from braintrace_eval.imaging.face import Ball, Face, Plane
from braintrace_eval.imaging.grid import Grid, Point, as_point
from braintrace_eval.imaging.head import Head

METHOD = 1  # increase this whenever the same scan can give a different cranium

# The directions in which the face and ears lie from the brain, in degrees. They cover any usual
# tilt of the head.
_DOWNWARDS, _SIDEWAYS = (15, 35, 55, 75), (-70, -35, 0, 35, 70)
_FACE_MARGIN_MM = 8  # from the brain to the planes; its outline can be a few mm too small
_SKULL_AND_SCALP_MM = 16
_LESION_MARGIN_MM = 4
_SPARED_CUBE_MM = 12


def _face_directions() -> NDArray[np.float64]:
    down, side = np.radians(list(product(_DOWNWARDS, _SIDEWAYS))).T
    directions = [np.sin(side) * np.cos(down), np.cos(side) * np.cos(down), -np.sin(down)]
    return np.asarray(np.transpose(directions).round(2) + 0.0)


class Cranium(NamedTuple):
    """A cranium holds the planes that cut a scan's face off, and the box around its skull.

    The box is parallel to the axes of the scan's grid. Lengths are in mm, at the head's true size.
    """

    planes: tuple[Plane, ...]
    centre: Point
    size: Point

    @classmethod
    def of(cls, head: Head, brain: Brain) -> "Cranium":
        """Return the cranium around the brain that was found in a scan."""
        surface, midline = brain.surface, head.midline
        # A cavity or a cyst can be as dark as bone. The other hemisphere shows where it ends.
        mirrored = surface - 2 * np.outer(midline.distances(surface), midline.rightwards)
        outline, directions = np.vstack([surface, mirrored]), _face_directions()
        offsets = np.ceil((outline @ directions.T).max(0) + _FACE_MARGIN_MM)
        indices = head.grid.indices(outline)
        return cls(
            tuple(map(tuple, np.column_stack([directions, offsets]).tolist())),
            as_point(head.grid.positions((indices.min(0) + indices.max(0)) / 2)),
            as_point(np.ptp(indices, axis=0) * head.grid.spacing + 2 * _SKULL_AND_SCALP_MM),
        )

    def is_near_edge(self, lesion: NDArray[np.float64], grid: Grid) -> bool:
        """Return whether a lesion reaches the brain's outline near the face, or leaves the skull.

        The cranium of another visit might then cut it. `lesion` has the shape `(n, 3)`, in RAS mm.
        """
        offsets = np.abs(grid.indices(lesion) - grid.indices(self.centre)) * grid.spacing
        leaves_skull = (offsets > np.divide(self.size, 2) - _SKULL_AND_SCALP_MM / 2).any()
        reach = Face(self.planes).reach(lesion).max()
        return bool(leaves_skull or reach > -_FACE_MARGIN_MM - _LESION_MARGIN_MM)

    def face(self, lesions: Sequence[NDArray[np.float64]]) -> Face:
        """Return this cranium's face, sparing the parts of lesions that it would touch."""
        points = np.vstack([np.empty((0, 3)), *lesions])
        touched = points[Face(self.planes).reach(points) > -_LESION_MARGIN_MM]
        # One ball around a long lesion would hold much of the face, so each cube has its own.
        cubes, cube_of = np.unique(touched // _SPARED_CUBE_MM, axis=0, return_inverse=True)
        parts = (touched[cube_of.ravel() == number] for number in range(len(cubes)))
        return Face(self.planes, tuple(map(_ball_around, parts)))

    def crop(self, grid: Grid, size: ArrayLike, lesions: Sequence[NDArray[np.float64]]) -> Grid:
        """Return the part of a scan's grid that has `size` in mm, and is centred on this cranium.

        The part is extended to hold the lesions. It can reach beyond the scan within a slice, so
        that a patient's images all have one size, but it has no slices that the scan lacks.
        """
        lengths = np.divide(size, grid.spacing).round()
        low = (grid.indices(self.centre) - (lengths - 1) / 2).round()
        high, margin = low + lengths, _LESION_MARGIN_MM / grid.spacing
        for indices in map(grid.indices, lesions):
            low = np.minimum(low, np.floor(indices.min(0) - margin))
            high = np.maximum(high, np.ceil(indices.max(0) + margin) + 1)
        across = grid.across("oblique")
        low[across], high[across] = max(low[across], 0), min(high[across], grid.shape[across])
        return grid.part(low.astype(int), high.astype(int))


def _ball_around(lesion: NDArray[np.float64]) -> Ball:
    centre = as_point((lesion.min(0) + lesion.max(0)) / 2)
    radius = np.linalg.norm(lesion - centre, axis=1).max() + _LESION_MARGIN_MM
    return *centre, float(np.ceil(radius))
