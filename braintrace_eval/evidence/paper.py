"""Protocol `paper`: the views and pixels of the authors' released code, faults included."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from braintrace_eval.evidence.nifti import Volume
from braintrace_eval.evidence.pixels import LONGEST_SIDE, Pixels, project, window
from braintrace_eval.evidence.studies import ANY_PLANE
from braintrace_eval.evidence.views import (
    KEY_SLICES,
    PROJECTIONS,
    STACK,
    STACK_SLICES,
    Cut,
    Finder,
    View,
    drawn_sequences,
    drawn_timepoints,
    middle_slice_planes,
    thin,
)
from braintrace_eval.items import Question, Timepoint

ARRAY_AXIS = {"sagittal": 0, "coronal": 1, "axial": 2, "oblique": 2}

_KEY_CUTS = {"mid": Cut("axial", 2, 4), "top": Cut("axial", 1, 4), "btm": Cut("axial", 3, 4)}
_PROJECTIONS = [(Cut(plane, projection=True), f"MIP-{plane}") for plane in ANY_PLANE]
_STACK = [(Cut("axial", i, STACK_SLICES - 1), f"axial_slice_{i:02}") for i in range(STACK_SLICES)]


def _all_views(question: Question, find: Finder) -> Iterator[View]:
    wanted: list[tuple[Sequence[str], list[tuple[Cut, str]]]]
    if question.rule in (PROJECTIONS, STACK):
        wanted = [(ANY_PLANE, _STACK if question.rule == STACK else _PROJECTIONS)]
    else:
        wanted = [((plane,), [(Cut(plane), plane)]) for plane in middle_slice_planes(question)]
    for timepoint in drawn_timepoints(question):
        for sequence in question.sequences:
            for planes, cuts in wanted:
                if file := find(timepoint, sequence, planes):
                    base = file.base
                    for cut, suffix in cuts:
                        yield View(timepoint, sequence, file, cut, f"{base}_{suffix}.png")


def key_slices(
    timepoints: Sequence[Timepoint], sequences: Sequence[str], find: Finder
) -> list[View]:
    """Every `mid` view, then every `top`, then every `btm`."""
    return [
        View(timepoint, sequence, file, cut, f"TP{timepoint.position}_{sequence}_axial-{tag}.png")
        for tag, cut in _KEY_CUTS.items()
        for timepoint in timepoints
        for sequence in sequences
        if (file := find(timepoint, sequence, ("axial",)))
    ]


def _case_views(question: Question, find: Finder, cap: int) -> list[View]:
    timepoints, sequences = list(question.timepoints), list(drawn_sequences(question))

    def over_cap() -> bool:
        return len(key_slices(timepoints, sequences, find)) // len(_KEY_CUTS) > cap

    for sequence in ("t1w", "t2w"):
        if sequence in sequences and len(sequences) > 1 and over_cap():
            sequences.remove(sequence)
    if over_cap():
        timepoints = thin(timepoints, max(1, cap // len(sequences)))
    return sorted(key_slices(timepoints, sequences, find)[:cap], key=lambda view: view.name)


def plan(question: Question, find: Finder, cap: int) -> list[View]:
    if question.rule == KEY_SLICES:
        return _case_views(question, find, cap)
    views = list(_all_views(question, find))
    if question.rule == STACK:
        views = [view for _, view in sorted({view.name: view for view in views}.items())]
    return thin(views, cap)


def draw(volume: Volume, cuts: Sequence[Cut]) -> Iterator[tuple[list[Cut], Pixels]]:
    """Each distinct picture, with the cuts that give it. The affine is ignored."""
    places: dict[tuple[int, int | None], list[Cut]] = {}
    for cut in cuts:
        axis = ARRAY_AXIS[cut.plane]
        position = None if cut.projection else cut.slice_at(volume.stored.shape[axis])
        places.setdefault((axis, position), []).append(cut)
    for (axis, position), alike in places.items():
        if position is None:
            values = project(volume, axis, skip_nan=False)
        else:
            values = volume.stored[(slice(None),) * axis + (position,)]
        pixels = np.rot90(window(volume.scaled(values)))
        if max(pixels.shape) > LONGEST_SIDE:
            image = Image.fromarray(pixels)
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
            pixels = np.asarray(image)
        yield alike, pixels
