"""This module compares a model's answers to items with its answers to their twins.

A twin is the same question with changed images.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from braintrace_eval.analysis.comparison import holm, paired, significant
from braintrace_eval.analysis.figures import figure, outcome
from braintrace_eval.analysis.intervals import by_patient
from braintrace_eval.analysis.results import MetricValue, Result
from braintrace_eval.analysis.sign_flip import p_of_a_lead
from braintrace_eval.evidence.ablations import ABLATIONS, CONTROL
from braintrace_eval.models.reasoning import final_answer
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.exact_match import normalise
from braintrace_eval.scoring.scorer import is_right_choice


class Pair(NamedTuple):
    """A pair holds one model's records for an item and for that item's twin."""

    original: Record
    twin: Record

    @property
    def both_right(self) -> bool:
        return bool(self.original.correct and self.twin.correct)

    @property
    def has_two_answers(self) -> bool:
        """Return whether the item and its twin have different correct answers."""
        return self.original.reference.gt_value != self.twin.reference.gt_value

    @property
    def is_swapped(self) -> bool:
        """Return whether the replies to this item and its twin each choose the other's answer."""
        return all(
            is_right_choice(one.parsed_choice, str(other.reference.gt_value))
            for one, other in (self, self[::-1])
        )

    @property
    def both_right_by_guessing(self) -> float:
        """Return the chance that this pair's answers are both correct if the model ignores images.

        Such a model would give its two answers to the item and the twin in either order equally
        often.
        """
        return (self.both_right + self.is_swapped) / 2

    @property
    def is_unmoved(self) -> bool:
        """Return whether the model gave the same answer to the item and to its twin.

        The chosen options are compared. If either reply chose no option, the texts are compared.
        """
        if self.original.parsed_choice and self.twin.parsed_choice:
            return self.original.parsed_choice == self.twin.parsed_choice
        return len({normalise(final_answer(record.prediction or "")) for record in self}) == 1


class TwinFigures(Result):
    """These are a model's scores on one kind of twin.

    A field that ends in `by_guessing` is what the model would get if it ignored the images.
    """

    pairs: int
    left_out: dict[str, int]  # the number of excluded items, by reason
    both_right: MetricValue | None = None
    both_right_by_guessing: float | None = None
    unmoved: MetricValue | None = None
    unmoved_by_guessing: float | None = None
    original_right: MetricValue | None = None
    twin_right: MetricValue | None = None


def pairs_of(originals: Iterable[Record], twins: Iterable[Record]) -> list[Pair]:
    """Pair each multiple-choice item's record with its twin's, where the model answered both."""
    answered = {r.id: r for r in originals if r.status == "scored" and r.reference.options}
    return [Pair(answered[t.id], t) for t in twins if t.status == "scored" and t.id in answered]


def twin_figures(
    pairs: Sequence[Pair], left_out: Mapping[str, int], control: Iterable[Pair] = ()
) -> TwinFigures:
    """Compute a model's scores on one kind of twin, from its pairs of item and twin records.

    `left_out` counts the excluded items by reason. The `control` pairs show how often answers
    change when the same images are sent again.
    """
    if not pairs:
        return TwinFigures(pairs=0, left_out=dict(left_out))
    ids = {pair.original.id for pair in pairs}
    steady = [pair.is_unmoved for pair in control if pair.original.id in ids]
    guesses = [pair.both_right_by_guessing for pair in pairs if pair.has_two_answers]
    return TwinFigures(
        pairs=len(pairs),
        left_out=dict(left_out),
        both_right=figure([outcome(pair.original, pair.both_right) for pair in pairs]),
        both_right_by_guessing=fmean(guesses) if guesses else None,
        unmoved=figure([outcome(pair.original, pair.is_unmoved) for pair in pairs]),
        unmoved_by_guessing=fmean(steady) if steady else None,
        original_right=figure([outcome(original, original.correct) for original, _ in pairs]),
        twin_right=figure([outcome(twin, twin.correct) for _, twin in pairs]),
    )


class Effect(NamedTuple):
    """This is the effect of a twin's changed images, with the p-value of its paired test."""

    size: MetricValue
    p: float  # 1 unless the effect is above zero


def change_the_answer(pairs: Sequence[Pair]) -> bool:
    """Return whether, in any of these pairs, the item and its twin differ in correct answer."""
    return any(pair.has_two_answers for pair in pairs)


def effect_of(pairs: Sequence[Pair]) -> Effect | None:
    """Measure and test how much a model's answers depend on the images that a twin changes.

    Each pair holds the records of an item and its twin. The result is an effect size and a p-value.
    If the twins change the correct answer, the effect is the share of pairs with both answers
    correct, minus the share expected from guessing. Otherwise it is the drop in accuracy. Return
    None if there is nothing to test.
    """
    if change_the_answer(pairs):
        # Guessing is midway between both correct and both swapped.
        sides, scale = [(pair.both_right, pair.is_swapped) for pair in pairs], 0.5
    else:
        sides, scale = [(bool(a.correct), bool(b.correct)) for a, b in pairs], 1.0
    first, second = (
        [outcome(pair.original, own[side]) for pair, own in zip(pairs, sides, strict=True)]
        for side in (0, 1)
    )
    if not (lead := paired(first, second)):
        return None
    low, high = lead.ci95
    size = MetricValue(value=scale * lead.difference, ci95=(scale * low, scale * high), n=lead.n)
    return Effect(size, lead.p if lead.difference > 0 else 1.0)


class Looking(NamedTuple):
    """This holds the paired tests of whether a model's answers depend on the images."""

    pairs: Mapping[str, Sequence[Pair]]  # by twin
    effects: dict[str, Effect]  # by twin; each p is after Holm's correction
    follows: list[str]  # the twins with both answers correct more often than by guessing
    needs_the_patient: bool  # the model does worse on another patient's scans
    moves: list[str]  # the twins on which the answer changes more often than in the control
    patients: int


def _p_of_moving(pairs: Iterable[Pair], steady: Mapping[str, bool]) -> float:
    """Return the p-value for answers changing more often on these twins than in the control.

    `steady` says, for each instance id, whether the answer stayed the same in the control.
    """
    totals = by_patient(
        (pair.original.reference.patient_id, steady[pair.original.id] - pair.is_unmoved)
        for pair in pairs
        if pair.original.id in steady
    )
    return p_of_a_lead([round(total) for total, _ in totals])


def looking(pairs: Mapping[str, Sequence[Pair]]) -> Looking:
    """Test whether a model's answers depend on the images, using every kind of twin.

    `pairs` has the pairs of item and twin records, keyed by the twin's name. The result holds each
    twin's effect, and says which tests are significant. Holm's correction is applied separately to
    the tests of effects and to the tests of changed answers.
    """
    steady = {pair.original.id: pair.is_unmoved for pair in pairs.get(CONTROL, ())}
    changed = {name: own for name, own in pairs.items() if own and name != CONTROL}
    effects = {name: effect for name, own in changed.items() if (effect := effect_of(own))}
    p_values = {name: effect.p for name, effect in effects.items()}
    found = significant(p_values)
    return Looking(
        pairs=pairs,
        effects={name: effects[name]._replace(p=p) for name, p in holm(p_values).items()},
        follows=[name for name in found if not ABLATIONS[name].uses_donors],
        needs_the_patient=any(ABLATIONS[name].uses_donors for name in found),
        moves=significant({name: _p_of_moving(own, steady) for name, own in changed.items()}),
        patients=len({p.original.reference.patient_id for own in changed.values() for p in own}),
    )


def figures_of_twins(
    pairs: Mapping[str, Sequence[Pair]], left_out: Mapping[str, Mapping[str, int]]
) -> dict[str, TwinFigures]:
    """Compute a model's scores for each kind of twin, keyed by the twin's name.

    `pairs` has each twin's pairs of records, and `left_out` its counts of excluded items by reason.
    """
    control = pairs.get(CONTROL, ())
    return {
        name: twin_figures(own, left_out[name], () if name == CONTROL else control)
        for name, own in pairs.items()
    }
