"""Protocol `paper`: the views of the authors' released code, faults included."""

from collections.abc import Iterator, Sequence

from braintrace_eval.evidence.views import (
    KEY_SLICES,
    PROJECTIONS,
    STACK,
    STACK_SLICES,
    Finder,
    View,
    drawn_sequences,
    drawn_timepoints,
    middle_slice_planes,
    thin,
)
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.items import Question, Timepoint
from braintrace_eval.sources.source import ANY_PLANE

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
                if series := find(timepoint, sequence, planes):
                    base = series.name
                    for cut, suffix in cuts:
                        yield View(timepoint, sequence, series, cut, f"{base}_{suffix}.png")


def key_slices(
    timepoints: Sequence[Timepoint], sequences: Sequence[str], find: Finder
) -> list[View]:
    """Every `mid` view, then every `top`, then every `btm`."""
    return [
        View(timepoint, sequence, series, cut, f"TP{timepoint.position}_{sequence}_axial-{tag}.png")
        for tag, cut in _KEY_CUTS.items()
        for timepoint in timepoints
        for sequence in sequences
        if (series := find(timepoint, sequence, ("axial",)))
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
        # A twin's studies take the places that the original's have by their ids.
        distinct = {view.name: view for view in views}.values()
        views = sorted(distinct, key=lambda view: (view.timepoint.replaces, view.name))
    return thin(views, cap)
