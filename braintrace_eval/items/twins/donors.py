"""Choosing, for each item, an item of another patient whose scans can stand in for its own."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from braintrace_eval.files import sha256
from braintrace_eval.items.instances import Question

Item = Sequence[Question]  # one question, or a case's steps


def _shape(item: Item) -> Hashable:
    """All that decides which images an item shows, except whose they are."""
    first, view_spec = item[0], item[0].view_spec
    planned = view_spec and (
        tuple((each.study, each.sequence, each.plane) for each in view_spec.slices),
        view_spec.ruler,
        bool(view_spec.corners),
    )
    studies = frozenset(each.position for step in item for each in step.timepoints)
    return studies, first.rule, first.sequences, first.planes, planned


def donors_for(questions: Sequence[Question], seed: int) -> dict[str, Item]:
    """Each item's donor, by item id. One of the same template is preferred, as more alike."""
    items: dict[str, list[Question]] = defaultdict(list)
    for question in questions:
        items[question.item_id].append(question)
    shapes = {item_id: _shape(item) for item_id, item in items.items()}
    pools: dict[Hashable, dict[str, list[Item]]] = defaultdict(lambda: defaultdict(list))
    for item_id, item in sorted(items.items()):
        for kind in ((shapes[item_id], item[0].template), shapes[item_id]):
            pools[kind][item[0].patient_id].append(item)
    donors = {}
    for item_id, item in items.items():
        draw = int(sha256(f"{seed}:{item_id}"), 16)
        for kind in ((shapes[item_id], item[0].template), shapes[item_id]):
            if others := [patient for patient in pools[kind] if patient != item[0].patient_id]:
                draw, position = divmod(draw, len(others))
                of_patient = pools[kind][others[position]]
                donors[item_id] = of_patient[draw % len(of_patient)]
                break
    return donors
