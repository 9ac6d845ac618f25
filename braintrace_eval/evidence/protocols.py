"""This module defines how each of the two protocols chooses series, plans views and draws them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from braintrace_eval.evidence.views import (
    KEY_SLICES,
    PROJECTIONS,
    STACK,
    STACK_SLICES,
    Finder,
    SeriesChoice,
    View,
    drawn_sequences,
    drawn_timepoints,
    middle_slice_planes,
    thin,
)
from braintrace_eval.imaging.nifti import Volume
from braintrace_eval.imaging.pixels import Pixels
from braintrace_eval.imaging.slices import Cut, draw_as_stored, draw_upright
from braintrace_eval.items import Question, Timepoint
from braintrace_eval.sources.source import ANY_PLANE, MriStudy, Series

SeriesKind = tuple[str, str]  # sequence, plane

# Protocol `paper`'s cuts, each with the suffix of its image's name.
_KEY_CUTS = {"mid": Cut("axial", 2, 4), "top": Cut("axial", 1, 4), "btm": Cut("axial", 3, 4)}
_PROJECTION_CUTS = [(Cut(plane, projection=True), f"MIP-{plane}") for plane in ANY_PLANE]
_STACK_CUTS = [
    (Cut("axial", i, STACK_SLICES - 1), f"axial_slice_{i:02}") for i in range(STACK_SLICES)
]

# The most slices that protocol `corrected` takes from one series, by rule.
_MAX_SLICES = {STACK: STACK_SLICES, KEY_SLICES: 3}


def _paper_views(question: Question, find: Finder) -> Iterator[View]:
    wanted: list[tuple[Sequence[str], list[tuple[Cut, str]]]]
    if question.rule in (PROJECTIONS, STACK):
        wanted = [(ANY_PLANE, _STACK_CUTS if question.rule == STACK else _PROJECTION_CUTS)]
    else:
        wanted = [((plane,), [(Cut(plane), plane)]) for plane in middle_slice_planes(question)]
    for timepoint in drawn_timepoints(question):
        for sequence in question.sequences:
            for planes, cuts in wanted:
                if series := find(timepoint, sequence, planes):
                    for cut, suffix in cuts:
                        yield View(timepoint, sequence, series, cut, f"{series.name}_{suffix}.png")


def key_slices(
    timepoints: Sequence[Timepoint], sequences: Sequence[str], find: Finder
) -> list[View]:
    """Return three axial views for each given timepoint and sequence that has a series.

    All views at half depth come first, then those at one quarter, then those at three quarters.
    """
    return [
        View(timepoint, sequence, series, cut, f"TP{timepoint.position}_{sequence}_axial-{tag}.png")
        for tag, cut in _KEY_CUTS.items()
        for timepoint in timepoints
        for sequence in sequences
        if (series := find(timepoint, sequence, ("axial",)))
    ]


def _paper_case_views(question: Question, find: Finder, cap: int) -> list[View]:
    timepoints, sequences = list(question.timepoints), list(drawn_sequences(question))

    def over_cap() -> bool:
        return len(key_slices(timepoints, sequences, find)) // len(_KEY_CUTS) > cap

    for sequence in ("t1w", "t2w"):
        if sequence in sequences and len(sequences) > 1 and over_cap():
            sequences.remove(sequence)
    if over_cap():
        timepoints = thin(timepoints, max(1, cap // len(sequences)))
    return sorted(key_slices(timepoints, sequences, find)[:cap], key=lambda view: view.name)


def plan_paper(question: Question, find: Finder, cap: int) -> list[View]:
    """Return at most `cap` views for a question, under protocol `paper`.

    These are the views of the BrainTRACE authors' released code, faults included.
    """
    if question.rule == KEY_SLICES:
        return _paper_case_views(question, find, cap)
    views = list(_paper_views(question, find))
    if question.rule == STACK:
        # Sort a twin's studies by the ids of the studies that they replace, to keep their places.
        distinct = {view.name: view for view in views}.values()
        views = sorted(distinct, key=lambda view: (view.timepoint.replaces, view.name))
    return thin(views, cap)


def choose_corrected_series(study: MriStudy, sequence: str, planes: Sequence[str]) -> Series | None:
    """Return an MRI study's series of a sequence, preferring `planes`, or None if it has none."""
    return study.in_plane(sequence, planes) or study.first_of(sequence)


def _corrected_planes(question: Question) -> Sequence[str]:
    if question.rule in _MAX_SLICES:
        return ("axial",)
    return ANY_PLANE if question.rule == PROJECTIONS else middle_slice_planes(question)


def _limit_to_cap(
    files: dict[Timepoint, dict[SeriesKind, Series]], preferred: list[SeriesKind], cap: int
) -> dict[Timepoint, dict[SeriesKind, Series]]:
    """Return each timepoint's MRI series, reduced so that their total number is at most `cap`.

    Every timepoint keeps the same kinds of series where possible, starting with the most common. If
    there are more timepoints than `cap`, some timepoints are dropped too.
    """
    if len(files) > cap:
        kept = thin(list(files), cap) if cap > 1 else list(files)[-1:]
        files = {timepoint: files[timepoint] for timepoint in kept}
    if sum(map(len, files.values())) <= cap:
        return files
    ranked = sorted(preferred, key=lambda kind: -sum(kind in held for held in files.values()))
    shared = ranked[: cap // len(files)]
    fitted = {}
    for timepoint, held in files.items():
        # A study with none of the shared kinds shows its best one, rather than vanish.
        shown = shared if held.keys() & shared else [min(held, key=ranked.index)]
        fitted[timepoint] = {kind: series for kind, series in held.items() if kind in shown}
    return fitted


def _corrected_cuts(question: Question, plane: str, depth: int) -> list[tuple[Cut, str]]:
    if question.rule in _MAX_SLICES:
        return [(Cut(plane, i, depth + 1), f"{plane}-{i:02}of{depth}") for i in range(1, depth + 1)]
    if question.rule == PROJECTIONS:
        return [(Cut(plane, projection=True), f"MIP-{plane}")]
    return [(Cut(plane), plane)]


def plan_corrected(
    question: Question, find: Finder, cap: int, *, is_deep: bool = False
) -> list[View]:
    """Return at most `cap` views for a question, under protocol `corrected`.

    It follows the BrainTRACE paper's slice rules, with the views that a radiologist expects. With
    `is_deep`, only the cap limits the slices of a stack.
    """
    sequences, planes = drawn_sequences(question), _corrected_planes(question)
    any_plane = question.rule in (PROJECTIONS, STACK)
    files = {}
    for timepoint in sorted(drawn_timepoints(question)):
        held = {
            (sequence, plane): series
            for sequence, plane in product(sequences, planes)
            if (series := find(timepoint, sequence, ANY_PLANE if any_plane else (plane,)))
        }
        if held:
            files[timepoint] = held
    if not files:
        return []
    # As in `paper`, a case over the cap drops T1 first, then T2.
    by_priority = sequences[::-1] if question.rule == KEY_SLICES else sequences
    files = _limit_to_cap(
        files, [(sequence, plane) for plane in planes for sequence in by_priority], cap
    )
    most = cap if is_deep else _MAX_SLICES.get(question.rule, 1)
    depth = min(most, cap // sum(map(len, files.values())))
    return [
        View(timepoint, sequence, series, cut, f"TP{timepoint.position}_{sequence}_{suffix}.png")
        for timepoint, held in files.items()
        for (sequence, plane), series in held.items()
        for cut, suffix in _corrected_cuts(question, plane, depth)
    ]


class EvidenceProtocol(NamedTuple):
    """An evidence protocol holds the rules that choose, plan and draw a model's images."""

    choose_series: SeriesChoice
    plan: Callable[[Question, Finder, int], list[View]]
    draw: Callable[[Volume, Sequence[Cut]], Iterator[tuple[list[Cut], Pixels]]]
    has_legend: bool
    ignores_geometry: bool


PROTOCOLS = {
    "paper": EvidenceProtocol(
        MriStudy.in_plane, plan_paper, draw_as_stored, has_legend=False, ignores_geometry=True
    ),
    "corrected": EvidenceProtocol(
        choose_corrected_series,
        plan_corrected,
        draw_upright,
        has_legend=True,
        ignores_geometry=False,
    ),
}
