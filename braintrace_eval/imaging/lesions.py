"""Lesions in a mask, and their sizes in the patient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from braintrace_eval.imaging.grid import Grid, Point, as_point
from braintrace_eval.imaging.nifti import DamagedFileError, Volume

Voxels = NDArray[np.intp]  # (n, 3) indices in a `Grid`

_MOST_LESIONS = 2000
_LARGEST_LOAD = 700  # mL; a brain has over 1,000
_FEW_POINTS = 64


def widest_span(positions: NDArray[np.float64]) -> float:
    """The greatest distance between two of `(n, 3)` points."""
    if len(positions) > _FEW_POINTS:  # "QJ" lets the points lie in one plane
        positions = positions[ConvexHull(positions, qhull_options="QJ").vertices]
    return float(pdist(positions).max(initial=0))


@dataclass(frozen=True, eq=False)
class Lesion:
    """Any set of voxels. Sizes run between their centres, and are never under one voxel."""

    voxels: Voxels
    grid: Grid

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        return self.grid.positions(self.voxels)

    @property
    def centre(self) -> Point:
        return as_point(self.positions.mean(0))

    @property
    def volume_ml(self) -> float:
        return len(self.voxels) * self.grid.voxel_ml

    @cached_property
    def diameter_mm(self) -> float:
        return round(max(widest_span(self.positions), float(self.grid.spacing.min())), 1)

    def areas(self, axis: int) -> NDArray[np.intp]:
        """The lesion's area in voxels, in every slice of the grid."""
        return np.bincount(self.voxels[:, axis], minlength=self.grid.shape[axis])

    def section(self, axis: int, index: int) -> "Lesion | None":
        inside = self.voxels[self.voxels[:, axis] == index]
        return Lesion(inside, self.grid) if len(inside) else None

    def sections(self, axis: int) -> dict[int, "Lesion"]:
        found = ((i, self.section(axis, i)) for i in np.flatnonzero(self.areas(axis)).tolist())
        return {index: section for index, section in found if section}

    @property
    def inner_point(self) -> Point:
        """The voxel nearest to the centre, which a curved shape may not contain."""
        distances = np.linalg.norm(self.positions - self.positions.mean(0), axis=1)
        return as_point(self.positions[distances.round(3).argmin()])


def _marked(mask: Volume, onto: Grid) -> NDArray[np.bool_]:
    own = Grid.of(mask.header)
    values = mask.scaled(own.in_ras(mask.stored))
    marked: NDArray[np.bool_] = values > (0.01 if mask.is_scaled else 0)  # a slope may round
    labels = values[marked]
    if np.abs(labels - labels.round()).max(initial=0) > 0.01:
        raise DamagedFileError("it holds fractions. Threshold it, so that it holds 0 and 1")
    if own.is_same(onto):
        return marked
    to_own = np.linalg.inv(own.affine) @ onto.affine
    moved = ndimage.affine_transform(
        marked.view(np.uint8), to_own, output_shape=onto.shape, order=0, mode="grid-constant"
    )
    return np.asarray(moved, bool)


def lesions_in(mask: Volume, onto: Grid) -> list[Lesion]:
    """The mask's lesions on `onto`, the largest first. Voxels join even at a corner."""
    marked = _marked(mask, onto)
    if (load := np.count_nonzero(marked) * onto.voxel_ml) > _LARGEST_LOAD:
        raise DamagedFileError(f"it marks {load:,.0f} mL, so it is no mask of lesions")
    voxels = np.argwhere(marked)
    if not len(voxels):
        return []
    low, high = voxels.min(0), voxels.max(0) + 1
    labels, count = ndimage.label(marked[tuple(map(slice, low, high))], np.ones((3, 3, 3)))
    if count > _MOST_LESIONS:
        raise DamagedFileError(
            f"it has {count:,} separate parts, over the limit of {_MOST_LESIONS:,}"
        )
    label_of_voxel = labels[tuple((voxels - low).T)]
    found = [Lesion(voxels[label_of_voxel == label], onto) for label in range(1, count + 1)]
    return sorted(found, key=lambda lesion: -len(lesion.voxels))


def slices_cutting_all(lesions: list[Lesion], axis: int, most: int) -> list[int]:
    """Few slices that together cut every lesion: each where it is wide, if `most` are enough."""
    areas, chosen = [lesion.areas(axis) for lesion in lesions], list[int]()
    for share_of_widest in (0.75, 0.5, 0.25, 0):
        usable = [np.flatnonzero(area > share_of_widest * area.max()).tolist() for area in areas]
        chosen = []
        for indices in sorted(usable, key=max):  # the last of the first to end cuts the most others
            if set(chosen).isdisjoint(indices):
                chosen.append(indices[-1])
        if len(chosen) <= most:
            break
    return chosen
