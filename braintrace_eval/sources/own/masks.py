"""This module places a mask on its scan's grid, and finds the lesions that it marks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.lesions import Lesion, lesions_in_mask
from braintrace_eval.imaging.masks import LabelNames, MaskMeaning, marked_in
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.imaging.resampling import resampled_mask
from braintrace_eval.sources.own.mask_files import label_names, layers_of, placement_of
from braintrace_eval.sources.own.scans import (
    Mask,
    Scan,
    checked_header,
    likeliest_for_lesions,
)

_EMPTY_SEGMENTATION = (1, 1, 1)  # 3D Slicer saves one voxel, at no particular position
_MAX_SHARE_OUTSIDE = 0.1  # a brush can stray beyond the scan's last slice


class Underlay(NamedTuple):
    """An underlay is a scan whose grid a mask fits. Both grids are at the head's true size."""

    scan: Scan
    grid: Grid
    mask_grid: Grid


class Outlined(NamedTuple):
    """This result holds the lesions that a mask marks, and the scans that the mask fits."""

    lesions: list[Lesion]  # the largest first
    # The scans that the mask may have been drawn on, most likely first; they share one grid.
    scans: list[Scan]
    has_other_labels: bool
    may_enhance: bool


def mask_to_use(masks: Sequence[Mask]) -> Mask:
    """Choose, from a visit's masks, the mask on the scan that shows lesions best.

    Raises `DamagedFileError` if that scan has several masks.
    """
    best, *others = sorted(masks, key=lambda mask: likeliest_for_lesions(mask.scans[0]))
    if any(mask.scans[0].path == best.scans[0].path for mask in others):
        raise DamagedFileError("one scan has several masks. Keep one, or merge them")
    return best


def _underlays(mask: Mask) -> list[Underlay]:
    """Return those of a mask's scans whose grid it fits, with both grids, most likely first.

    Raises `DamagedFileError` if the mask fits none of its scans.
    """
    (shape, affine), found = placement_of(mask), []
    for scan in mask.scans:
        header = checked_header(scan)
        grid = Grid.true_to_size(header)
        # Where an sform stretches the scan, its mask may have either of the scan's geometries.
        mask_grids = (Grid.of_array(shape, each) for each in (header.unstretching @ affine, affine))
        if shape == _EMPTY_SEGMENTATION and not any(map(np.any, layers_of(mask))):
            found.append(Underlay(scan, grid, grid.part((0, 0, 0), shape)))
        elif fitting := next(filter(grid.is_aligned_with, mask_grids), None):
            found.append(Underlay(scan, grid, fitting))
    if not found:
        raise DamagedFileError("it does not lie on the grid of its scan. Resample it to that scan")
    return found


def read_mask(mask: Mask, meaning: MaskMeaning) -> Outlined:
    """Read a mask file, and return its lesions on the grid of the scan that it was drawn on.

    `meaning` says which values are lesion. The result also lists the scans that share that grid. An
    error names no file, because the build folder records it, and a path can name the patient.
    """
    beneath = _underlays(mask)
    grid, mask_grid = beneath[0].grid, beneath[0].mask_grid
    layers = list(map(mask_grid.in_ras, layers_of(mask)))
    marked = marked_in(layers, meaning, label_names(mask.path, mask.top))
    voxels = marked.voxels
    if not mask_grid.is_same(grid):
        inside = grid.contains(grid.indices(mask_grid.positions(np.argwhere(voxels))))
        if (~inside).sum() > _MAX_SHARE_OUTSIDE * len(inside):
            raise DamagedFileError("much of what it marks lies outside its scan. Check its row")
        voxels = resampled_mask(voxels, mask_grid, grid)
    scans = [each.scan for each in beneath if each.grid.is_same(grid)]
    lesions = lesions_in_mask(voxels, grid)
    return Outlined(lesions, scans, marked.has_other_labels, marked.may_enhance)


def labels_in(mask: Mask) -> dict[int, tuple[str, ...]]:
    """Return the numbers of the labels that a mask uses or names, each with any names."""
    values = (np.unique(layer[np.isfinite(layer)].round()) for layer in layers_of(mask))
    used: LabelNames = {int(number): () for each in values for number in each if number}
    return {**used, **label_names(mask.path, mask.top)}
