"""Choosing among candidates so that neither an answer nor a letter is a good guess."""

import json
from collections import defaultdict

from braintrace_eval.items import shuffled
from braintrace_eval.items.rows import Row
from braintrace_eval.items.sampling import taken_in_turn

Pools = dict[tuple[str, str], dict[str, dict[str, Row]]]  # by track and template, answer, and id

_SLACK = 1.1  # so that a pool is not sorted for every candidate


def _with_answer_at(row: Row, position: int, seed: int) -> Row:
    options = shuffled(
        (o for o in row["options"] if o != row["gt_value"]), f"{seed}:{row['item_id']}"
    )
    options.insert(position, row["gt_value"])
    hidden = json.loads(row["rubric_json"]) | {"gt_option_index": position}
    return row | {"options": options, "rubric_json": json.dumps(hidden)}


class Shortlist:
    """The candidates that can still be chosen, whose number does not grow with the cohort."""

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
        """The chosen rows. In each track and template, answers and right letters take turns."""
        chosen, seed = [], self._seed
        for key, by_answer in sorted(self._pools.items()):
            rows = {id_: row for pool in by_answer.values() for id_, row in pool.items()}
            taken = taken_in_turn(by_answer, self._per_template, seed)
            dealt: dict[int, int] = defaultdict(int)
            for id_ in shuffled(taken, f"{seed}:letters"):
                row = rows[id_]
                if count := len(row["options"] or ()):
                    letters = shuffled(map(str, range(count)), f"{seed}:{key}")
                    row = _with_answer_at(row, int(letters[dealt[count] % count]), seed)
                    dealt[count] += 1
                chosen.append(row)
        return sorted(chosen, key=lambda row: row["item_id"])
