"""Case chains: steps are judged one by one, and a case is read from its steps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from braintrace_eval.scoring.records import Record

Case = Sequence[Record]


def whole_cases(records: Iterable[Record]) -> list[Case]:
    """Each case's steps in order. A case that a limit has cut short is left out."""
    found: dict[tuple[str, int], dict[str | None, Record]] = defaultdict(dict)
    for record in records:
        if record.reference.step_id:
            found[record.reference.item_id, record.repeat][record.reference.step_id] = record
    cases: list[Case] = []
    for steps in found.values():
        order = next(iter(steps.values())).reference.case_steps
        if all(step in steps for step in order):
            cases.append([steps[step] for step in order])
    return cases
