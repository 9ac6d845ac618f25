"""How far an answer depends on the order of the options, or on sampling."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from braintrace_eval.analysis.figures import (
    HEADLINE,
    Outcome,
    axis_of,
    figure,
    outcome,
    outcomes,
    outcomes_on,
)
from braintrace_eval.analysis.intervals import by_patient
from braintrace_eval.analysis.results import LetterValue, MetricValue
from braintrace_eval.analysis.sign_flip import sign_flip_interval, sign_flip_p
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.scoring import Record


def _pull(place: int, records: Sequence[Record]) -> LetterValue:
    offered = [record for record in records if place < len(record.reference.options)]
    chosen = [r.parsed_choice == r.reference.options[place] for r in offered]
    right = [r.reference.gt_value == r.reference.options[place] for r in offered]
    pulls = [outcome(r, a - b) for r, a, b in zip(offered, chosen, right, strict=True)]
    leads = by_patient((each.patient, each.value) for each in pulls)
    ends = sign_flip_interval(leads, sign_flip_p([round(lead) for lead, _ in leads]))
    pull = figure(pulls, (-1, 1)).model_copy(update={"ci95": ends})  # as for any paired difference
    return LetterValue.extending(pull, chosen=fmean(chosen), right=fmean(right))


def figures_of_orders(records: Sequence[Record]) -> dict[str, Any]:
    """The fields that the ablation `rotated` adds to a `Summary`."""
    of_figure = defaultdict(list)
    for record in records:
        if record.reference.orders > 1:
            of_figure[axis_of(record.reference)].append(record)
    if not of_figure:
        return {}
    chose = [record for own in of_figure.values() for record in own if record.parsed_choice]
    places = range(max((len(record.reference.options) for record in chose), default=0))
    return {
        "each_order": {name: figure(outcomes_on(name, own)) for name, own in of_figure.items()},
        "letters": {OPTION_LETTERS[place]: _pull(place, chose) for place in places},
    }


def changes_between_repeats(records: Sequence[Record], judge: str) -> dict[str, MetricValue]:
    """The share of instances whose chosen option, or whose verdict, is not the same in all."""
    choices = {(record.id, record.repeat): record.parsed_choice for record in records}
    found = {}
    for name, observed in outcomes(records, judge).items():
        if name in HEADLINE and all(each.best is None for each in observed):
            answers = defaultdict(set)
            for each in observed:
                choice = choices.get((each.id, each.repeat))
                answers[each.id, each.patient].add((each.value, choice))
            found[name] = figure([Outcome(*key, len(own) > 1) for key, own in answers.items()])
    return found
