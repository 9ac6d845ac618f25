"""Choosing among drafts so that neither an answer nor a letter is a good guess."""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, zip_longest

from braintrace_eval.items import shuffled
from braintrace_eval.items.rows import Row


def _with_answer_at(row: Row, position: int, seed: int) -> Row:
    options = shuffled(
        (o for o in row["options"] if o != row["gt_value"]), f"{seed}:{row['item_id']}"
    )
    options.insert(position, row["gt_value"])
    hidden = json.loads(row["rubric_json"]) | {"gt_option_index": position}
    return row | {"options": options, "rubric_json": json.dumps(hidden)}


def balanced(rows: Iterable[Row], per_template: int, seed: int) -> list[Row]:
    """For each track and template: answers taken in turn, and right letters dealt in turn."""
    pools: dict[tuple[str, str], dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        pools[row["track"], row["template"]][row["gt_value"] or ""][row["item_id"]] = row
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
