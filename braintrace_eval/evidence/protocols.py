"""The protocols, as values."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from braintrace_eval.evidence import corrected, paper
from braintrace_eval.evidence.views import Finder, SeriesChoice, View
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
