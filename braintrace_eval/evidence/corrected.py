"""Protocol `corrected`: the same rules, with the views that a radiologist expects."""

from collections.abc import Sequence
from itertools import product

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
from braintrace_eval.sources.source import ANY_PLANE, Series, Study

SeriesKind = tuple[str, str]  # sequence, plane

_DEEPEST_STACK = {STACK: STACK_SLICES, KEY_SLICES: 3}


def choose_series(study: Study, sequence: str, planes: Sequence[str]) -> Series | None:
    return study.in_plane(sequence, planes) or study.first_of(sequence)


def _planes(question: Question) -> Sequence[str]:
    if question.rule in _DEEPEST_STACK:
        return ("axial",)
    return ANY_PLANE if question.rule == PROJECTIONS else middle_slice_planes(question)


def _fit(
    files: dict[Timepoint, dict[SeriesKind, Series]], preferred: list[SeriesKind], cap: int
) -> dict[Timepoint, dict[SeriesKind, Series]]:
    """The same kinds for every study; first those that the most studies have."""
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
        own = shared if held.keys() & shared else [min(held, key=ranked.index)]
        fitted[timepoint] = {kind: series for kind, series in held.items() if kind in own}
    return fitted


def _cuts(question: Question, plane: str, depth: int) -> list[tuple[Cut, str]]:
    if question.rule in _DEEPEST_STACK:
        return [(Cut(plane, i, depth + 1), f"{plane}-{i:02}of{depth}") for i in range(1, depth + 1)]
    if question.rule == PROJECTIONS:
        return [(Cut(plane, projection=True), f"MIP-{plane}")]
    return [(Cut(plane), plane)]


def plan(question: Question, find: Finder, cap: int) -> list[View]:
    sequences, planes = drawn_sequences(question), _planes(question)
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
    # As in `paper`, a case gives up T1 first, then T2.
    by_worth = sequences[::-1] if question.rule == KEY_SLICES else sequences
    files = _fit(files, [(sequence, plane) for plane in planes for sequence in by_worth], cap)
    depth = min(_DEEPEST_STACK.get(question.rule, 1), cap // sum(map(len, files.values())))
    return [
        View(timepoint, sequence, series, cut, f"TP{timepoint.position}_{sequence}_{suffix}.png")
        for timepoint, held in files.items()
        for (sequence, plane), series in held.items()
        for cut, suffix in _cuts(question, plane, depth)
    ]
