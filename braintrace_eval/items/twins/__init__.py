"""This package makes twins: items whose images are changed with a known effect on the answer."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from braintrace_eval.items.instances import Instance, Question
from braintrace_eval.items.twins.sides import mirrored_answer
from braintrace_eval.items.twins.time import reversed_answer
from braintrace_eval.items.twins.wording import NoTwinError
from braintrace_eval.storage.files import sha256

Item = Sequence[Question]  # one question, or a case's steps
Donors = Mapping[str, Item]  # by item id: another patient's item


def _view_signature(item: Item) -> Hashable:
    """Return an item's key, which is equal for items with the same views, whatever the patient."""
    first, view_spec = item[0], item[0].view_spec
    planned = view_spec and (
        tuple((each.study, each.sequence, each.plane) for each in view_spec.slices),
        view_spec.ruler,
        bool(view_spec.corners),
    )
    studies = frozenset(each.position for step in item for each in step.timepoints)
    return studies, first.rule, first.sequences, first.planes, planned


def donors_for(questions: Sequence[Question], seed: int) -> dict[str, Item]:
    """Map the item id of each given question to a donor: another patient's item, chosen by seed.

    A donor shows the same views, so its scans can replace the item's scans. A donor with the same
    template is preferred. An item that has no possible donor is omitted.
    """
    items: dict[str, list[Question]] = defaultdict(list)
    for question in questions:
        items[question.item_id].append(question)
    signatures = {item_id: _view_signature(item) for item_id, item in items.items()}
    pools: dict[Hashable, dict[str, list[Item]]] = defaultdict(lambda: defaultdict(list))
    for item_id, item in sorted(items.items()):
        for kind in ((signatures[item_id], item[0].template), signatures[item_id]):
            pools[kind][item[0].patient_id].append(item)
    donors = {}
    for item_id, item in items.items():
        draw = int(sha256(f"{seed}:{item_id}"), 16)
        for kind in ((signatures[item_id], item[0].template), signatures[item_id]):
            if others := [patient for patient in pools[kind] if patient != item[0].patient_id]:
                draw, position = divmod(draw, len(others))
                of_patient = pools[kind][others[position]]
                donors[item_id] = of_patient[draw % len(of_patient)]
                break
    return donors


def _on_studies(question: Question, uid_at: dict[int, str]) -> Question:
    """Return the question with the MRI study at each position replaced as `uid_at` says."""
    timepoints = tuple(
        each._replace(study_uid=uid_at[each.position], replaces=each.study_uid)
        for each in question.timepoints
    )
    return question._replace(timepoints=timepoints)


def _reversed(question: Question) -> Question:
    pairs = list(zip(question.timepoints, reversed(question.timepoints), strict=True))
    twin = _on_studies(question, {own.position: other.study_uid for own, other in pairs})
    if not question.view_spec:
        return twin
    moves_to = {own.position: other.position for own, other in pairs}
    slices = (replace(each, study=moves_to[each.study]) for each in question.view_spec.slices)
    in_order = tuple(sorted(slices, key=lambda each: each.study))
    return twin._replace(view_spec=replace(question.view_spec, slices=in_order))


def _correct_option(instance: Instance) -> str:
    reference = instance.reference
    if reference.gt_value not in reference.options:
        raise NoTwinError("it is not a multiple-choice item")
    return str(reference.gt_value)


def _with_answer(instance: Instance, question: Question, answer: str) -> Instance:
    changed = {"gt_value": answer, "evidence_quote": None}
    return Instance(question, instance.reference.model_copy(update=changed), instance.extra)


def unchanged(instance: Instance, _: Donors) -> Instance:
    """Return a multiple-choice instance unchanged, as the control for its twins.

    An open-ended instance raises `NoTwinError`.
    """
    _correct_option(instance)  # raises for an open-ended item, which has no twins
    return instance


def in_reverse_order(instance: Instance, _: Donors) -> Instance:
    """Return an instance's twin, with the timepoints in reverse order and the reversed answer.

    Raises `NoTwinError` if the answer would be unknown or unchanged.
    """
    answer = reversed_answer(instance.question, _correct_option(instance))
    return _with_answer(instance, _reversed(instance.question), answer)


def mirrored(instance: Instance, _: Donors) -> Instance:
    """Return an instance's twin, with the images flipped left to right and the mirrored answer.

    Raises `NoTwinError` if the answer would be unknown or unchanged.
    """
    answer = mirrored_answer(instance.question, _correct_option(instance))
    return _with_answer(instance, instance.question._replace(is_mirrored=True), answer)


def on_donors_scans(instance: Instance, donors: Donors) -> Instance:
    """Return an instance's twin, which shows another patient's scans and keeps the answer.

    Raises `NoTwinError` if `donors` has no entry for the instance's item.
    """
    donor = donors.get(instance.question.item_id)
    if donor is None:
        raise NoTwinError("no other patient has an item of the same shape")
    uid_at = {each.position: each.study_uid for step in donor for each in step.timepoints}
    twin = _on_studies(instance.question, uid_at)
    # Scans are found by the question's patient, but scores are grouped by the reference's.
    theirs = {
        name: getattr(donor[0], name) for name in ("patient_id", "view_spec", "after_contrast")
    }
    return instance._replace(question=twin._replace(**theirs))
