"""An answer beside the same model's answer to the item's twin."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from braintrace_eval.analysis.figures import figure, outcome
from braintrace_eval.analysis.results import Figure, Result
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.exact_match import normalise
from braintrace_eval.scoring.reasoning import final_answer


class Pair(NamedTuple):
    original: Record
    twin: Record

    @property
    def both_right(self) -> bool:
        return bool(self.original.exact_match and self.twin.exact_match)

    @property
    def is_unmoved(self) -> bool:
        """By the option chosen, in any words. Where one chose none, by the words."""
        if self.original.parsed_choice and self.twin.parsed_choice:
            return self.original.parsed_choice == self.twin.parsed_choice
        return len({normalise(final_answer(record.prediction or "")) for record in self}) == 1


class TwinFigures(Result):
    """Guessing picks an option at random each time. With no pair, there are no figures."""

    pairs: int
    left_out: dict[str, int]  # by the reason
    both_right: Figure | None = None
    both_right_by_guessing: float | None = None
    unmoved: Figure | None = None
    unmoved_by_guessing: float | None = None
    original_right: Figure | None = None
    twin_right: Figure | None = None


def pairs_of(originals: Iterable[Record], twins: Iterable[Record]) -> list[Pair]:
    """Those in which the model answered both."""
    answered = {r.id: r for r in originals if r.status == "scored" and r.reference.options}
    return [Pair(answered[t.id], t) for t in twins if t.status == "scored" and t.id in answered]


def twin_figures(pairs: Sequence[Pair], left_out: Mapping[str, int]) -> TwinFigures:
    if not pairs:
        return TwinFigures(pairs=0, left_out=dict(left_out))
    chances = [1 / len(pair.original.reference.options) for pair in pairs]
    return TwinFigures(
        pairs=len(pairs),
        left_out=dict(left_out),
        both_right=figure([outcome(pair.original, pair.both_right) for pair in pairs]),
        both_right_by_guessing=fmean(chance**2 for chance in chances),
        unmoved=figure([outcome(pair.original, pair.is_unmoved) for pair in pairs]),
        unmoved_by_guessing=fmean(chances),
        original_right=figure([outcome(original, original.exact_match) for original, _ in pairs]),
        twin_right=figure([outcome(twin, twin.exact_match) for _, twin in pairs]),
    )
