"""This module adds slices to a built item's stacks, for an image cap above the default."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from braintrace_eval.imaging.grid import RAS_AXIS, Grid
from braintrace_eval.imaging.resampling import as_matrix
from braintrace_eval.items.view_spec import PlannedSlice, ViewSpec


def _deeper(stack: Sequence[PlannedSlice], grid: Grid, depth: int) -> Iterator[PlannedSlice]:
    """Yield up to `depth` slices of a grid: those of a stack, and the others nearest to them."""
    axis = RAS_AXIS[stack[0].plane]
    planned = {round(float(grid.indices(each.through)[axis])): each for each in stack}
    middle, stride = fmean(planned), grid.slice_stride(axis)
    others = set(range(min(planned) % stride, grid.shape[axis], stride)) - planned.keys()
    nearest = sorted(
        others, key=lambda at: (min(abs(at - p) for p in planned), abs(at - middle), at)
    )
    positions = sorted([*planned, *nearest[: max(0, depth - len(planned))]])
    for at in positions:
        level = round((at - positions[0]) * float(grid.spacing[axis]))
        through = planned[at].through if at in planned else grid.middle_of_slice(at, axis)
        yield replace(planned.get(at, stack[0]), through=through, level=level)


def deepened(slices: Sequence[PlannedSlice], view_spec: ViewSpec, cap: int) -> list[PlannedSlice]:
    """Return an item's planned slices, with each stack extended to an equal share of the cap.

    The slices are unchanged if the item list does not record the grid of each scan.
    """
    grids = {
        display.series: Grid(stored.shape, as_matrix(stored.affine))
        for display in view_spec.displays
        if (stored := display.reslicing or display.grid)
    }
    stacks = defaultdict(list)
    for each in slices:
        stacks[each.study, each.series, each.plane].append(each)
    if not all(each.series in grids for each in slices):
        return list(slices)
    spare = (cap - len(slices)) // max(1, len(stacks))
    return [
        each
        for stack in stacks.values()
        for each in _deeper(stack, grids[stack[0].series], len(stack) + spare)
    ]
