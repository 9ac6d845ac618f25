"""Under the ablation `rotated`, an item counts only if it is right in every order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from braintrace_eval.scoring import Record


def _in_all(verdicts: Sequence[bool | None]) -> bool | None:
    return None if None in verdicts else all(verdicts)


def one_for_each_item(records: Iterable[Record]) -> list[Record]:
    """An item's orders as one record. If a limit has left some unasked, the item is left out."""
    single, orders = [], defaultdict(list)
    for record in records:
        if record.reference.orders == 1:
            single.append(record)
        else:
            orders[record.reference.item_id, record.repeat].append(record)
    for own in orders.values():
        first = min(own, key=lambda record: record.id)
        if len(own) == first.reference.orders:
            verdicts = {
                "parsed_match": _in_all([record.parsed_match for record in own]),
                "exact_match": _in_all([record.exact_match for record in own]),
            }
            single.append(first.model_copy(update=verdicts))
    return single
