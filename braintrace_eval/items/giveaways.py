"""This module finds the questions whose answers a person could take from other questions.

It uses no reference, so the choice of questions cannot hint at an answer.
"""

from collections import defaultdict
from collections.abc import Sequence

from braintrace_eval.items.instances import Question
from braintrace_eval.items.sampling import shuffled
from braintrace_eval.items.taxonomy import ASKS_PLANE, ASKS_SEQUENCE

# Captions name the sequence and the plane. Questions name a lesion's side, and imply that it is
# there, so they answer whether it is present, new or gone.
_GIVEN_AWAY = {ASKS_SEQUENCE, ASKS_PLANE, "L1.3", "L1.4", "L3.2", "L3.3"}

_Subject = tuple[str, object]  # an MRI study's id, and the marked box or None for the whole study


def _subjects(question: Question) -> set[_Subject]:
    box = question.view_spec and question.view_spec.corners
    return {(timepoint.study_uid, box) for timepoint in question.timepoints}


def without_given_away(questions: Sequence[Question], seed: int) -> list[Question]:
    """Return the questions without those that a question of another template may answer.

    If two questions answer each other, the seed decides which one is kept.
    """
    by_id = {question.id: question for question in questions}
    in_turn = [by_id[id_] for id_ in shuffled(by_id, seed)]
    told: dict[_Subject, set[str]] = defaultdict(set)  # the templates that were kept
    asked: dict[_Subject, set[str]] = defaultdict(set)  # those of them that can be given away
    for question in sorted(in_turn, key=lambda each: each.template in _GIVEN_AWAY):
        subjects, own = _subjects(question), {question.template}
        tells = subjects | {(study, None) for study, _ in subjects}
        if question.template in _GIVEN_AWAY:
            if any(told[s] - own for s in subjects) or any(asked[s] - own for s in tells):
                del by_id[question.id]
                continue
            for subject in subjects:
                asked[subject] |= own
        for subject in tells:
            told[subject] |= own
    return list(by_id.values())
