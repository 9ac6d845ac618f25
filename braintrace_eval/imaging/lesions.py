"""This module finds the lesions in a mask and measures them in mm and mL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import pdist, squareform

from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import Grid, Point, as_point
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.imaging.resampling import resampled

Voxels = NDArray[np.intp]  # (n, 3) indices in a `Grid`

_MAX_LESIONS = 2000
# The limits on a mask's total volume. A brain has over 1,000 mL, half of it white matter.
_MAX_LOAD_ML, _MAX_WIDE_LOAD_ML = 450, 250
_BRAIN_WIDTH_MM = 100
_FEW_POINTS = 64


def _hull_points(positions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the vertices of the points' convex hull, or all the points if there are at most 64."""
    if len(positions) <= _FEW_POINTS:
        return positions
    hull = ConvexHull(positions, qhull_options="QJ")  # "QJ" lets the points lie in one plane
    return np.asarray(positions[hull.vertices])


def widest_span(positions: NDArray[np.float64]) -> float:
    """Return the greatest distance between any two of the points, which have shape `(n, 3)`."""
    return float(pdist(_hull_points(positions)).max(initial=0))


def perpendicular_span(positions: NDArray[np.float64], voxel_mm: float) -> float:
    """Return the length in mm of a cross-section's longest chord perpendicular to its diameter.

    The diameter is the cross-section's longest. `positions` has shape `(n, 3)`, in mm, and lies in
    one slice. Chords are measured in strips that are `voxel_mm` wide.
    """
    ends = _hull_points(positions)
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
    """Fill the holes of a 3D mask, in each axial slice separately."""
    within_slices = np.zeros((3, 3, 3), bool)
    within_slices[:, :, 1] = ndimage.generate_binary_structure(2, 1)
    gaps, _ = ndimage.label(~np.pad(region, ((1, 1), (1, 1), (0, 0))), within_slices)
    return np.asarray(gaps != gaps[0, 0])[1:-1, 1:-1]


@dataclass(frozen=True, eq=False)
class Lesion:
    """A lesion is any set of voxels on a grid.

    Lengths are measured between voxel centres, and are never less than one voxel.
    """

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
        """Return this lesion's area in voxels, for every slice of its grid along `axis`."""
        return np.bincount(self.voxels[:, axis], minlength=self.grid.shape[axis])

    def section(self, axis: int, index: int) -> "Lesion | None":
        """Return this lesion's cross-section in slice `index` along `axis`, or else None."""
        inside = self.voxels[self.voxels[:, axis] == index]
        return Lesion(inside, self.grid) if len(inside) else None

    def sections(self, axis: int) -> dict[int, "Lesion"]:
        """Return this lesion's non-empty cross-sections along `axis`, by slice index."""
        found = ((i, self.section(axis, i)) for i in np.flatnonzero(self.areas(axis)).tolist())
        return {index: section for index, section in found if section}

    def bounds(self, margin_mm: float = 0) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return this lesion's bounding box, as its first voxel index and one past its last.

        The box is widened by `margin_mm` on every side, and may extend beyond the grid.
        """
        margin = np.ceil(margin_mm / self.grid.spacing).astype(int)
        return self.voxels.min(0) - margin, self.voxels.max(0) + margin + 1

    def _cropped_mask(self) -> NDArray[np.bool_]:
        low, high = self.bounds()
        mask = np.zeros(high - low, bool)
        mask[tuple((self.voxels - low).T)] = True
        return mask

    @property
    def filled(self) -> "Lesion":
        """Return this lesion with its holes, such as necrosis, filled in each axial slice.

        A ring-shaped tumour's outlines at two visits may share no voxel, but their filled shapes
        overlap.
        """
        low, _ = self.bounds()
        return Lesion(np.argwhere(filled_in_slices(self._cropped_mask())) + low, self.grid)

    @property
    def pieces(self) -> list["Lesion"]:
        """Split this lesion into its connected components, largest first."""
        low, high = self.bounds()
        found = lesions_in(self._cropped_mask(), self.grid.part(low, high))
        return [Lesion(each.voxels + low, self.grid) for each in found]

    def mask_on(self, grid: Grid) -> NDArray[np.bool_]:
        """Return the mask of the voxels of `grid` whose centres lie inside this lesion."""
        low = self.grid.indices(grid.affine[:3, 3]).round().astype(int)
        if (
            np.abs(self.grid.starting_at(self.grid.positions(low)).affine - grid.affine).max()
            > 1e-6
        ):
            box = self.grid.part(*self.bounds())
            return resampled(self._cropped_mask(), box, grid, nearest=True) > 0
        # A part of the lesion's own grid needs no resampling, which is far slower.
        mask, voxels = np.zeros(grid.shape, bool), self.voxels - low
        mask[tuple(voxels[((voxels >= 0) & (voxels < grid.shape)).all(1)].T)] = True
        return mask

    def on(self, grid: Grid) -> "Lesion | None":
        """Resample this lesion onto another grid, or return None if it lies wholly outside.

        A lesion that falls between the grid's slices is kept, as its nearest voxels.
        """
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
        """Return the position of this lesion's voxel that is nearest to its centre, in RAS mm.

        The centre itself may lie outside a curved lesion.
        """
        distances = np.linalg.norm(self.positions - self.positions.mean(0), axis=1)
        return as_point(self.positions[distances.round(3).argmin()])


def _require_plausible_volume(lesions: list[Lesion]) -> None:
    """Raise `DamagedFileError` if the lesions' total volume is so large that it must be anatomy."""
    load = sum(lesion.volume_ml for lesion in lesions)
    spans_a_brain = np.ptp(lesions[0].positions, axis=0)[:2].min() > _BRAIN_WIDTH_MM
    if load > (_MAX_WIDE_LOAD_ML if spans_a_brain else _MAX_LOAD_ML):
        raise DamagedFileError(
            f"it marks {load:,.0f} mL, like a whole brain, so it is no mask of lesions. "
            "Give another, or pick its lesions with --mask-labels"
        )


def lesions_in(marked: NDArray[np.bool_], grid: Grid) -> list[Lesion]:
    """Split a mask on `grid` into connected lesions, largest first.

    Voxels are connected even if they touch only at a corner.
    """
    voxels = np.argwhere(marked)
    if not len(voxels):
        return []
    low, high = voxels.min(0), voxels.max(0) + 1
    labels, _ = ndimage.label(marked[tuple(map(slice, low, high))], np.ones((3, 3, 3)))
    label_of_voxel = labels[tuple((voxels - low).T)]
    ends = np.cumsum(np.bincount(label_of_voxel)[1:-1])
    found = np.split(voxels[np.argsort(label_of_voxel, kind="stable")], ends)
    return sorted(
        (Lesion(component, grid) for component in found), key=lambda lesion: -len(lesion.voxels)
    )


def lesions_in_mask(marked: NDArray[np.bool_], grid: Grid) -> list[Lesion]:
    """Split a user's binary mask into a list of connected lesions, largest first.

    Raises `DamagedFileError` if the mask has too many parts or marks too large a volume.
    """
    lesions = lesions_in(marked, grid)
    if len(lesions) > _MAX_LESIONS:
        raise DamagedFileError(
            f"it has {len(lesions):,} separate parts, over the limit of {_MAX_LESIONS:,}"
        )
    if lesions:
        _require_plausible_volume(lesions)
    return lesions


def as_one(parts: Sequence[Lesion]) -> Lesion:
    """Merge several parts into one lesion. The caller ensures that they share one grid."""
    return Lesion(np.concatenate([part.voxels for part in parts]), parts[0].grid)


def fragments_among(lesions: Sequence[Lesion], min_tumour_ml: float) -> dict[Lesion, Lesion]:
    """Map each small piece of a mask that lies near a much larger tumour to that tumour.

    The caller ensures that `lesions` is ordered largest first.
    """
    tumour_of: dict[Lesion, Lesion] = {}
    for tumour in (each for each in lesions if each.volume_ml >= min_tumour_ml):
        if tumour in tumour_of:
            continue
        tree, max_ml = KDTree(tumour.positions), CRITERIA.max_fragment_share * tumour.volume_ml
        for piece in (each for each in lesions if each.volume_ml <= max_ml):
            if tree.query(piece.positions)[0].min() <= CRITERIA.max_fragment_gap_mm:
                tumour_of.setdefault(piece, tumour)
    return tumour_of
