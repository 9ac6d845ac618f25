"""From a study's mask files to lesions on the grid of its scan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from braintrace_eval.errors import some
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.lesions import Lesion, lesions_in_mask
from braintrace_eval.imaging.masks import MaskMeaning, marked_in
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.imaging.resampling import resampled
from braintrace_eval.sources.own.mask_files import label_names, placement_of, values_of
from braintrace_eval.sources.own.scans import Mask, Scan, checked_header, likeliest_for_lesions


class Underlay(NamedTuple):
    """A scan that a mask lies on. Both grids are true to size."""

    scan: Scan
    grid: Grid
    mask_grid: Grid


class Outlined(NamedTuple):
    """What a mask marks."""

    lesions: list[Lesion]  # the largest first
    scans: list[Scan]  # that it may have been drawn on, the likeliest first; all on one grid
    has_other_labels: bool
    may_enhance: bool


def mask_to_use(masks: Sequence[Mask]) -> Mask:
    """The mask on the scan that shows lesions best. Raises if that scan has several."""
    best, *others = sorted(masks, key=lambda mask: likeliest_for_lesions(mask.scans[0]))
    if any(mask.scans[0].path == best.scans[0].path for mask in others):
        raise DamagedFileError("one scan has several masks. Keep one, or merge them")
    return best


def underlays(mask: Mask) -> list[Underlay]:
    """The scans on whose grid the mask lies, the likeliest first. Raises if there is none."""
    (shape, affine), found = placement_of(mask), []
    for scan in mask.scans:
        header = checked_header(scan)
        grid = Grid.true_to_size(header)
        # Where an sform stretches the scan, its mask may have either of the scan's geometries.
        own = (Grid.of_array(shape, each) for each in (header.unstretching @ affine, affine))
        if fitting := next(filter(grid.holds, own), None):
            found.append(Underlay(scan, grid, fitting))
    if not found:
        raise DamagedFileError(
            f"{mask.place}: the mask {mask.path} does not lie on the grid of "
            f"{some(scan.path.name for scan in mask.scans)}. Resample it to its scan".removeprefix(
                ": "
            )
        )
    return found


def read_mask(mask: Mask, meaning: MaskMeaning) -> Outlined:
    (_, grid, own), *_ = beneath = underlays(mask)
    marked = marked_in(own.in_ras(values_of(mask)), meaning, label_names(mask.path, mask.top))
    voxels = marked.voxels
    if not own.is_same(grid):
        slices = (grid.slice_at(index, 2) for index in range(grid.shape[2]))
        voxels = np.dstack([resampled(voxels, own, each, nearest=True) > 0 for each in slices])
    scans = [each.scan for each in beneath if each.grid.is_same(grid)]
    lesions = lesions_in_mask(voxels, grid)
    return Outlined(lesions, scans, marked.has_other_labels, marked.may_enhance)
