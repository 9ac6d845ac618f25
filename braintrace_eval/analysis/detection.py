"""This module measures how often a model reports a change, where there is one and where not."""

from collections import defaultdict
from collections.abc import Sequence

from braintrace_eval.analysis.figures import Outcome, figure, outcome
from braintrace_eval.analysis.results import Detection
from braintrace_eval.items.taxonomy import BUILT_ID_PREFIX, NO_CHANGE_ANSWERS
from braintrace_eval.scoring import Record

ALL = "all"
RATES = {"sensitivity": "Sensitivity", "false_alarm_rate": "False-alarm rate"}
MEANING = (
    "Sensitivity is how often a model reports a change where the reference has one. The "
    "false-alarm rate is how often it reports one where the reference has none. A reply without a "
    "readable choice counts towards neither."
)


def change_detection(records: Sequence[Record]) -> dict[str, Detection]:
    """Return the sensitivity and the false-alarm rate of a run, for `all` and for each template.

    Only built items count, because only there is it known which option means "no change".
    """
    reports: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=lambda each: each.reference.template):
        reference = record.reference
        no_change, is_pending = NO_CHANGE_ANSWERS.get(reference.template), record.correct is None
        is_about_change = (
            reference.id.startswith(BUILT_ID_PREFIX) and no_change in reference.options
        )
        if is_about_change and (is_pending or record.parsed_choice):
            rate = "false_alarm_rate" if reference.gt_value == no_change else "sensitivity"
            reported = outcome(record, None if is_pending else record.parsed_choice != no_change)
            for group in (ALL, reference.template):
                reports[group][rate].append(reported)
    return {
        group: Detection(**{rate: figure(observed) for rate, observed in own.items()})
        for group, own in reports.items()
    }
