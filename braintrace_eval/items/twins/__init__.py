"""Twins: an item with its images changed in a way whose effect on the answer is known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from braintrace_eval.items.instances import Instance, Question
from braintrace_eval.items.twins.donors import donors_for
from braintrace_eval.items.twins.sides import mirrored_answer
from braintrace_eval.items.twins.time import reversed_answer
from braintrace_eval.items.twins.wording import NoTwinError

CONTROL = "unchanged"
TWIN_NAMES = {
    "reversed": "Studies reversed",
    "mirrored": "Left and right mirrored",
    "other_patient": "Another patient's scans",
    CONTROL: "Control: the same images",
}


class Twins(NamedTuple):
    taken: list[Instance]  # each under its original's id
    left_out: dict[str, str]  # by id: why


def _on_studies(question: Question, uid_at: dict[int, str]) -> Question:
    timepoints = tuple(
        each._replace(study_uid=uid_at[each.position], replaces=each.study_uid)
        for each in question.timepoints
    )
    return question._replace(timepoints=timepoints)


def _reversed(question: Question) -> Question:
    pairs = list(zip(question.timepoints, reversed(question.timepoints), strict=True))
    twin = _on_studies(question, {own.position: other.study_uid for own, other in pairs})
    if not question.framing:
        return twin
    moves_to = {own.position: other.position for own, other in pairs}
    slices = (replace(each, study=moves_to[each.study]) for each in question.framing.slices)
    in_order = tuple(sorted(slices, key=lambda each: each.study))
    return twin._replace(framing=replace(question.framing, slices=in_order))


def _closed_twin(instance: Instance, name: str) -> Instance:
    question, reference, extra = instance
    if reference.gt_value not in reference.options:
        raise NoTwinError("it is not a multiple-choice item")
    if name == CONTROL:
        return instance
    if name == "reversed":
        answer, twin = reversed_answer(question, str(reference.gt_value)), _reversed(question)
    else:
        answer = mirrored_answer(question, str(reference.gt_value))
        twin = question._replace(is_mirrored=True)
    changed = {"gt_value": answer, "evidence_quote": None}
    return Instance(twin, reference.model_copy(update=changed), extra)


def _on_donors_scans(instance: Instance, donor: Sequence[Question] | None) -> Instance:
    if donor is None:
        raise NoTwinError("no other patient has an item of the same shape")
    uid_at = {each.position: each.study_uid for step in donor for each in step.timepoints}
    twin = _on_studies(instance.question, uid_at)
    # Scans are looked for under the question's patient. Figures go by the reference's.
    return instance._replace(
        question=twin._replace(patient_id=donor[0].patient_id, framing=donor[0].framing)
    )


def twins_of(
    instances: Sequence[Instance], name: str, whole_list: Sequence[Instance], seed: int
) -> Twins:
    is_of_another = name == "other_patient"
    donors = donors_for([each.question for each in whole_list], seed) if is_of_another else {}
    twins = Twins([], {})
    for instance in instances:
        try:
            if is_of_another:
                twins.taken.append(
                    _on_donors_scans(instance, donors.get(instance.question.item_id))
                )
            else:
                twins.taken.append(_closed_twin(instance, name))
        except NoTwinError as error:
            twins.left_out[instance.question.id] = str(error)
    return twins
