"""Choosing among drafts so that neither an answer nor a letter is a good guess."""

import json
from collections import defaultdict
from itertools import chain, zip_longest

from braintrace_eval.items import shuffled
from braintrace_eval.items.rows import Row

Pools = dict[tuple[str, str], dict[str, dict[str, Row]]]  # by track and template, answer, and id

_SLACK = 1.1  # so that a pool is not sorted for every draft


def _with_answer_at(row: Row, position: int, seed: int) -> Row:
    options = shuffled(
        (o for o in row["options"] if o != row["gt_value"]), f"{seed}:{row['item_id']}"
    )
    options.insert(position, row["gt_value"])
    hidden = json.loads(row["rubric_json"]) | {"gt_option_index": position}
    return row | {"options": options, "rubric_json": json.dumps(hidden)}


class Shortlist:
    """The drafts that can still be chosen, whose number does not grow with the cohort."""

    def __init__(self, per_template: int, seed: int) -> None:
        self._per_template, self._seed = per_template, seed
        self._pools: Pools = defaultdict(lambda: defaultdict(dict))

    def add(self, row: Row) -> None:
        pool = self._pools[row["track"], row["template"]][row["gt_value"] or ""]
        pool[row["item_id"]] = row
        if len(pool) > self._per_template * _SLACK:
            for id_ in shuffled(pool, self._seed)[self._per_template :]:
                del pool[id_]

    def balanced(self) -> list[Row]:
        return _balanced(self._pools, self._per_template, self._seed)


def _balanced(pools: Pools, per_template: int, seed: int) -> list[Row]:
    """For each track and template: answers taken in turn, and right letters dealt in turn."""
    chosen = []
    for key, by_answer in sorted(pools.items()):
        queues = [
            [by_answer[answer][id_] for id_ in shuffled(by_answer[answer], seed)]
            for answer in shuffled(by_answer, seed)
        ]
        taken = {
            row["item_id"]: row
            for row in [*filter(None, chain(*zip_longest(*queues)))][:per_template]
        }
        dealt: dict[int, int] = defaultdict(int)
        for id_ in shuffled(taken, f"{seed}:letters"):
            row = taken[id_]
            if count := len(row["options"] or ()):
                letters = shuffled(map(str, range(count)), f"{seed}:{key}")
                row = _with_answer_at(row, int(letters[dealt[count] % count]), seed)
                dealt[count] += 1
            chosen.append(row)
    return sorted(chosen, key=lambda row: row["item_id"])
