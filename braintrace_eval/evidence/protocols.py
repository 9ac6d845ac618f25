"""Protocols and ablations, as values."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from braintrace_eval.evidence import corrected, paper
from braintrace_eval.evidence.views import (
    Finder,
    SeriesChoice,
    View,
    drawn_sequences,
    drawn_timepoints,
)
from braintrace_eval.imaging.nifti import Volume
from braintrace_eval.imaging.pixels import Pixels
from braintrace_eval.imaging.slices import Cut, draw_as_stored, draw_upright
from braintrace_eval.items import Question
from braintrace_eval.sources.source import Study


class EvidenceProtocol(NamedTuple):
    choose_series: SeriesChoice
    plan: Callable[[Question, Finder, int], list[View]]
    draw: Callable[[Volume, Sequence[Cut]], Iterator[tuple[list[Cut], Pixels]]]
    has_legend: bool
    ignores_geometry: bool


class Ablation(NamedTuple):
    applies: Callable[[Question], bool]
    narrow: Callable[[Question], Question]


PROTOCOLS = {
    "paper": EvidenceProtocol(
        Study.in_plane, paper.plan, draw_as_stored, has_legend=False, ignores_geometry=True
    ),
    "corrected": EvidenceProtocol(
        corrected.choose_series,
        corrected.plan,
        draw_upright,
        has_legend=True,
        ignores_geometry=False,
    ),
}

WITHHOLDING: dict[str, Ablation] = {
    "latest_only": Ablation(
        lambda question: len(drawn_timepoints(question)) > 1,
        lambda question: question._replace(timepoints=(max(question.timepoints),)),
    ),
    "t2_only": Ablation(
        lambda question: "t2w" in question.sequences and len(drawn_sequences(question)) > 1,
        lambda question: question._replace(sequences=("t2w",)),
    ),
    "no_image": Ablation(lambda _: True, lambda question: question._replace(timepoints=())),
}
_NOTHING_WITHHELD = Ablation(lambda _: True, lambda question: question)


def withholding(ablation: str | None) -> Ablation:
    """A twin withholds nothing: its question is changed when the instances are chosen."""
    return WITHHOLDING.get(ablation or "", _NOTHING_WITHHELD)
