"""Lesions in a mask, and their sizes in the patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist, squareform

from braintrace_eval.imaging.grid import Grid, Point, as_point
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.imaging.resampling import resampled

Voxels = NDArray[np.intp]  # (n, 3) indices in a `Grid`

_MOST_LESIONS = 2000
_LARGEST_LOAD, _LARGEST_WIDE_LOAD = 450, 250  # mL; a brain has over 1,000, and half is white
_WIDTH_OF_A_BRAIN_MM = 100
_FEW_POINTS = 64


def _outermost(positions: NDArray[np.float64]) -> NDArray[np.float64]:
    if len(positions) <= _FEW_POINTS:
        return positions
    hull = ConvexHull(positions, qhull_options="QJ")  # "QJ" lets the points lie in one plane
    return np.asarray(positions[hull.vertices])


def widest_span(positions: NDArray[np.float64]) -> float:
    """The greatest distance between two of `(n, 3)` points."""
    return float(pdist(_outermost(positions)).max(initial=0))


def perpendicular_span(positions: NDArray[np.float64], voxel_mm: float) -> float:
    """Of points in one slice: the longest chord at right angles to their longest."""
    ends = _outermost(positions)
    distances = squareform(pdist(ends))
    if not distances.any():
        return 0
    first, second = np.unravel_index(distances.argmax(), distances.shape)
    along = (ends[second] - ends[first]) / distances.max()
    offsets = (positions - ends[first]) @ along
    flattened = positions - np.outer(offsets, along)
    strips = (offsets / voxel_mm).round()
    return max(float(pdist(flattened[strips == n]).max(initial=0)) for n in np.unique(strips))


def filled_in_slices(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """With all that it encloses in any axial slice."""
    within_slices = np.zeros((3, 3, 3), bool)
    within_slices[:, :, 1] = ndimage.generate_binary_structure(2, 1)
    gaps, _ = ndimage.label(~np.pad(region, ((1, 1), (1, 1), (0, 0))), within_slices)
    return np.asarray(gaps != gaps[0, 0])[1:-1, 1:-1]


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

    def bounds(self, margin_mm: float = 0) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The first index of a box around it, and the one past its last."""
        margin = np.ceil(margin_mm / self.grid.spacing).astype(int)
        return self.voxels.min(0) - margin, self.voxels.max(0) + margin + 1

    def _in_its_box(self) -> NDArray[np.bool_]:
        low, high = self.bounds()
        own = np.zeros(high - low, bool)
        own[tuple((self.voxels - low).T)] = True
        return own

    @property
    def filled(self) -> "Lesion":
        """With its necrosis. Two rings of one tumour may share no voxel, but their insides do."""
        low, _ = self.bounds()
        return Lesion(np.argwhere(filled_in_slices(self._in_its_box())) + low, self.grid)

    @property
    def pieces(self) -> list["Lesion"]:
        """Those that do not touch, the largest first."""
        low, high = self.bounds()
        found = lesions_in(self._in_its_box(), self.grid.part(low, high))
        return [Lesion(each.voxels + low, self.grid) for each in found]

    def mask_on(self, grid: Grid) -> NDArray[np.bool_]:
        """Which voxels of another grid have their centre in it."""
        box = self.grid.part(*self.bounds())
        return resampled(self._in_its_box(), box, grid, nearest=True) > 0

    def on(self, grid: Grid) -> "Lesion | None":
        """The same lesion on another grid, even between its slices. None if that misses it."""
        indices = grid.indices(self.positions)
        nearest = indices[grid.contains(indices)].round().astype(int)
        if not len(nearest):
            return None
        low, high = Lesion(nearest, grid).bounds(self.grid.spacing.max())
        low, high = np.maximum(low, 0), np.minimum(high, grid.shape)
        voxels = np.argwhere(self.mask_on(grid.part(low, high))) + low
        return Lesion(voxels if len(voxels) else np.unique(nearest, axis=0), grid)

    @property
    def inner_point(self) -> Point:
        """The voxel nearest to the centre, which a curved shape may not contain."""
        distances = np.linalg.norm(self.positions - self.positions.mean(0), axis=1)
        return as_point(self.positions[distances.round(3).argmin()])


def _require_no_organ(lesions: list[Lesion]) -> None:
    load = sum(lesion.volume_ml for lesion in lesions)
    spans_a_brain = np.ptp(lesions[0].positions, axis=0)[:2].min() > _WIDTH_OF_A_BRAIN_MM
    if load > (_LARGEST_WIDE_LOAD if spans_a_brain else _LARGEST_LOAD):
        raise DamagedFileError(
            f"it marks {load:,.0f} mL, like a whole brain, so it is no mask of lesions. "
            "Give another, or pick its lesions with --mask-labels"
        )


def lesions_in(marked: NDArray[np.bool_], grid: Grid) -> list[Lesion]:
    """The lesions in a mask on `grid`, the largest first. Voxels join even at a corner."""
    voxels = np.argwhere(marked)
    if not len(voxels):
        return []
    low, high = voxels.min(0), voxels.max(0) + 1
    labels, _ = ndimage.label(marked[tuple(map(slice, low, high))], np.ones((3, 3, 3)))
    label_of_voxel = labels[tuple((voxels - low).T)]
    ends = np.cumsum(np.bincount(label_of_voxel)[1:-1])
    found = np.split(voxels[np.argsort(label_of_voxel, kind="stable")], ends)
    return sorted((Lesion(own, grid) for own in found), key=lambda lesion: -len(lesion.voxels))


def lesions_in_mask(marked: NDArray[np.bool_], grid: Grid) -> list[Lesion]:
    """As `lesions_in`, but refuses what no one would mark as lesions."""
    lesions = lesions_in(marked, grid)
    if len(lesions) > _MOST_LESIONS:
        raise DamagedFileError(
            f"it has {len(lesions):,} separate parts, over the limit of {_MOST_LESIONS:,}"
        )
    if lesions:
        _require_no_organ(lesions)
    return lesions


def as_one(parts: Sequence[Lesion]) -> Lesion:
    return Lesion(np.concatenate([part.voxels for part in parts]), parts[0].grid)


def slices_cutting_all(lesions: Sequence[Lesion], axis: int, most: int) -> list[int]:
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
