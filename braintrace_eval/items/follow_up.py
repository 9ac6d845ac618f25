"""This module measures how long each patient of an item list was followed."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from braintrace_eval.items.instances import Question


def _days(question: Question) -> dict[str, float]:
    """Return the day of each of a question's MRI studies, or nothing if one has no day."""
    with suppress(ValueError):
        return {each.study_uid: float(str(each.day)) for each in question.timepoints}
    return {}


def follow_up_days(questions: Iterable[Question]) -> dict[str, float]:
    """Return, by patient id, the days from the first to the last visit that the questions show.

    A question may count from its own first visit, so questions are joined through their shared
    visits. A patient is omitted unless that places all the visits, and there are at least two.
    """
    of_patient = defaultdict(list)
    visits: dict[str, set[str]] = defaultdict(set)
    for question in questions:
        visits[question.patient_id].update(each.study_uid for each in question.timepoints)
        if len(days := _days(question)) > 1:
            of_patient[question.patient_id].append(days)
    found = {}
    for patient, (placed, *others) in of_patient.items():
        while joined := next((d for d in others if set() < d.keys() & placed < d.keys()), None):
            shared = min(joined.keys() & placed)
            shift = placed[shared] - joined[shared]
            placed = {uid: day + shift for uid, day in joined.items()} | placed
        if placed.keys() == visits[patient]:
            found[patient] = max(placed.values()) - min(placed.values())
    return found
