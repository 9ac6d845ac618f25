"""This module works out from file headers how protocol `paper` misorients or distorts images."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from braintrace_eval.evidence.collection import Evidence
from braintrace_eval.evidence.store import load_geometry, save_geometry
from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import HEADER_WITHIN, DamagedFileError, read_header
from braintrace_eval.imaging.slices import ARRAY_AXIS
from braintrace_eval.sources.source import Series

SQUASHED_ABOVE = 1.1  # the ratio of a pixel's sides in the patient


class Faults(NamedTuple):
    """These flags say in which ways protocol `paper` misdraws an instance's images."""

    mirrored: bool
    wrong_plane: bool
    squashed: bool
    changes_side: bool


def _left_is_on(grid: Grid, cut_axis: int) -> str | None:
    """Return the image edge, such as "right" or "top", on which the patient's left lies.

    The image is a slice across the stored axis `cut_axis` of a scan's grid, drawn as stored. A
    sagittal slice gives None.
    """
    across, upwards = (axis for axis in range(3) if axis != cut_axis)
    ends = {across: ("left", "right"), upwards: ("bottom", "top")}.get(grid.array_axes[0])
    return ends and ends[grid.reversed[0]]


def faults(views: Sequence[View], grids: Mapping[Series, Grid]) -> Faults:
    """Return flags for whether any of the views is mirrored, in the wrong plane or squashed.

    `grids` holds the geometry of each view's series. The flag `changes_side` is set if the
    patient's left changes sides between MRI studies. Upright views are skipped.
    """
    wrong_plane = squashed = False
    sides: set[tuple[str, str]] = set()
    for view in (view for view in views if not view.cut.upright):
        grid, axis = grids[view.series], ARRAY_AXIS[view.cut.plane]
        cut_across = grid.array_axes.index(axis)
        wrong_plane |= cut_across != grid.across(view.cut.plane)
        in_plane = [step for other, step in enumerate(grid.rounded_spacing) if other != cut_across]
        squashed |= max(in_plane) > SQUASHED_ABOVE * min(in_plane)
        if edge := _left_is_on(grid, axis):
            sides.add((view.study_uid, edge))
    mirrored, upright = ({uid for uid, edge in sides if edge == side} for side in ("left", "right"))
    return Faults(
        bool(mirrored),
        wrong_plane,
        squashed,
        bool(mirrored and upright and len(mirrored | upright) > 1),
    )


def _grid(evidence: Evidence, uid: str, series: Series) -> Grid | None:
    """Return an MRI series' axes and spacing as rendering cached them, or None if unknown.

    Releases up to 0.2.0 did not cache them, so they are then read from the file if it is local.
    """
    path, source = evidence.store.geometry(uid, series), evidence.catalogue.source
    if cached := load_geometry(path):
        return cached
    location = evidence.catalogue.studies[uid].location
    if source and location and "://" not in source.root:
        with suppress(DamagedFileError):
            save_geometry(path, read_header(source.read(location, series, HEADER_WITHIN)))
    return load_geometry(path)


def known_grids(evidence: Evidence, views: Iterable[View]) -> dict[Series, Grid]:
    """Map each MRI series in the views to a grid with its axes and spacing, if these are known."""
    studies = {view.series: view.study_uid for view in views}
    found = {series: _grid(evidence, uid, series) for series, uid in studies.items()}
    return {series: grid for series, grid in found.items() if grid}
