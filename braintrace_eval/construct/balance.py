"""This module selects a balanced set of candidate items.

In a balanced set, always guessing the same answer or option letter does no better than chance.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, cycle, islice, zip_longest

from braintrace_eval.construct.candidates import MAX_OPTIONS
from braintrace_eval.construct.cues import CUES, Cues
from braintrace_eval.construct.facts import MASK, Exclusion
from braintrace_eval.items import shuffled
from braintrace_eval.items.rows import Row

Pool = dict[str, dict[str, Row]]  # rows by answer, then by item id
Taken = list[tuple[Row, list[str] | None]]  # each row, with the options that it will offer

FEWEST_TO_BALANCE = 10  # patients
ONE_ANSWER = "a question whose candidates all have one answer would be passed by a constant"
SURPLUS = "candidates with a common answer, or a very rare one, are left out to balance the others"
AFTER_REVIEW = (
    "rejections left too many items with its answer, so it is excluded to keep the balance"
)

_ANOTHER_PATIENT = math.log(2)  # is as poor a match as twice the bright area
_SLACK = 1.1  # a pool may exceed its limit by this factor, so that it is not sorted at every add


def _answer(row: Row, hidden: Row) -> str:
    """Return the answer text by which a candidate is balanced, from its row and hidden rubric.

    For a multiple-choice item, this is the correct option. For an open-ended item, it is the
    pattern of the critical fact. For a case, it is the critical fact of the step about the lesion's
    course.
    """
    if row["gt_value"]:
        return str(row["gt_value"])
    rubric = hidden["step_ground_truth"][3] if "step_ground_truth" in hidden else hidden
    return str(rubric["rubric_slots"][0]["expected_keywords_regex"])


def _wording(row: Row, hidden: Row) -> str:
    """Return a key that groups a candidate's row with those that look alike without their images.

    The key holds the number of timepoints. For items from masks, whose questions have few distinct
    wordings, it also holds the question text, and about how much is bright at one visit.
    The key is empty for open-ended items.
    """
    if not row["gt_value"]:
        return ""
    words = row["question"] if hidden["evidence_source"] == MASK else ""
    return f"{row['n_shown_tps']} {words} {_cues(row).bright_band}"


def _cues(row: Row) -> Cues:
    cues: Cues = row.get(CUES, Cues())
    return cues


def _matched(rows: Sequence[Row], targets: Sequence[Row], quota: int) -> list[Row]:
    """Choose `quota` of the rows: for each target in turn, the row that looks most like it.

    That row has about the same bright area, and if possible the same patient. A single visit then
    says as little as possible about the answer. The earlier row wins a tie, so rows without the cue
    of brightness keep their order.
    """

    def distance(row: Row, target: Row) -> float:
        own, wanted = _cues(row).bright_mm2, _cues(target).bright_mm2
        if own is None or wanted is None:
            return 0
        is_another: bool = row["patient_id_anon"] != target["patient_id_anon"]
        return abs(math.log1p(own) - math.log1p(wanted)) + _ANOTHER_PATIENT * is_another

    left, chosen = list(rows), []
    for target in targets[:quota]:
        distances = [distance(row, target) for row in left]
        chosen.append(left.pop(distances.index(min(distances))))
    return chosen + left[: quota - len(chosen)]


def _with_answer_at(row: Row, answers: list[str] | None, position: int, seed: int) -> Row:
    """Return the row with its options shuffled and the correct option at index `position`.

    If `answers` is given, it replaces the row's options.
    """
    offered = answers or row["options"]
    options = shuffled((o for o in offered if o != row["gt_value"]), f"{seed}:{row['item_id']}")
    options.insert(position, row["gt_value"])
    hidden = json.loads(row["rubric_json"]) | {"gt_option_index": position}
    return row | {"options": options, "rubric_json": json.dumps(hidden)}


def _dealt(ids: Sequence[str], letters: Sequence[int], wished: Mapping[str, int]) -> dict[str, int]:
    """Give each id one of the letters, all equally often, and its `wished` letter if possible."""
    wishes = Counter(wished.values())
    deck = list(islice(cycle(sorted(letters, key=lambda each: -wishes[each])), len(ids)))
    granted = {}
    for id_, letter in wished.items():
        if letter in deck:
            granted[id_] = deck.pop(deck.index(letter))
    return granted | dict(zip((id_ for id_ in ids if id_ not in granted), deck, strict=True))


def _quotas(counts: Mapping[str, int], *, is_multiple_choice: bool) -> dict[str, int]:
    """Return how many candidates to take for each answer, given how many have each answer.

    Multiple-choice answers get equal quotas, and rare ones may be omitted. For open-ended answers,
    the commonest is capped at the count of the second. The result is empty if there are fewer than
    two answers.
    """
    ranked = sorted(counts, key=lambda answer: (-counts[answer], answer))
    if len(ranked) < 2:
        return {}
    if not is_multiple_choice:
        return {answer: min(counts[answer], counts[ranked[1]]) for answer in ranked}
    # Take equally many of each of the n commonest answers, with the n that gives the most items.
    kept = max(range(2, len(ranked) + 1), key=lambda n: (n * counts[ranked[n - 1]], n))
    return dict.fromkeys(ranked[:kept], counts[ranked[kept - 1]])


class Shortlist:
    """A shortlist collects candidate items and selects a balanced set of them.

    It keeps only the candidates that can still be selected, so its size does not grow with the
    cohort.
    """

    def __init__(
        self,
        per_template: int,
        seed: int,
        *,
        fewest_patients: int = FEWEST_TO_BALANCE,
        preferred: Collection[str] = (),
        earlier: Mapping[str, Row] | None = None,
    ) -> None:
        """Create an empty shortlist, which balances answers once it has `fewest_patients`.

        The ids in `preferred` are selected first. A row keeps its letter from `earlier`, which is
        keyed by id, where possible.
        """
        self._per_template, self._seed, self._fewest_patients = per_template, seed, fewest_patients
        self._preferred, self._earlier = preferred, earlier or {}
        # The pools by (track, template), then by wording.
        self._pools: dict[tuple[str, str], dict[str, Pool]] = defaultdict(dict)
        self._patients: set[str] = set()

    def only(self, rows: Mapping[str, Row], preferred: Collection[str]) -> "Shortlist":
        """Return a shortlist of some selected rows, given by id, which selects `preferred` first.

        The rows keep their letters where possible, so that a model's saved replies still apply.
        """
        narrowed = Shortlist(
            self._per_template,
            self._seed,
            fewest_patients=self._fewest_patients if self.is_a_pilot else 0,
            preferred=preferred,
            earlier=rows,
        )
        for pool in (pool for pools in self._pools.values() for pool in pools.values()):
            for row in (row for own in pool.values() for id_, row in own.items() if id_ in rows):
                narrowed.add(row)
        return narrowed

    @property
    def is_a_pilot(self) -> bool:
        """Return whether this shortlist's candidates come from too few patients to be balanced."""
        return len(self._patients) < self._fewest_patients

    def add(self, row: Row) -> None:
        self._patients.add(row["patient_id_anon"])
        hidden = json.loads(row["rubric_json"])
        pool = self._pools[row["track"], row["template"]].setdefault(_wording(row, hidden), {})
        same_answer = pool.setdefault(_answer(row, hidden), {})
        same_answer[row["item_id"]] = row
        if len(same_answer) > self._per_template * _SLACK:
            for id_ in shuffled(same_answer, self._seed)[self._per_template :]:
                del same_answer[id_]

    def _rounds(self, pool: Pool) -> Iterator[Taken]:
        """Yield a pool's candidate rows in rounds, with at most one row per answer in a round.

        Each row is paired with the options that it will offer, or with None to keep its options.
        Each answer is limited to its quota.
        """
        counts = {answer: min(len(rows), self._per_template) for answer, rows in pool.items()}
        is_multiple_choice = any(row["gt_value"] for rows in pool.values() for row in rows.values())
        quotas = (
            counts if self.is_a_pilot else _quotas(counts, is_multiple_choice=is_multiple_choice)
        )
        # An option that is never correct would let a guesser beat chance.
        options = None if self.is_a_pilot or len(quotas) > MAX_OPTIONS else list(quotas)
        in_order = {a: [pool[a][id_] for id_ in shuffled(pool[a], self._seed)] for a in quotas}
        rarest = in_order[min(sorted(quotas), key=lambda a: len(pool[a]))] if quotas else []
        queues = []
        for answer in shuffled(quotas, self._seed):
            rows, quota = in_order[answer], quotas[answer]
            first = [row for row in rows if row["item_id"] in self._preferred][:quota]
            others = [row for row in rows if row["item_id"] not in self._preferred]
            queues.append(first + _matched(others, rarest, quota - len(first)))
        for round_ in zip_longest(*queues):
            yield [(row, options) for row in round_ if row]

    def _select_rows(self, pools: Mapping[str, Pool]) -> Taken:
        """Select rows from one template's pools of candidates, up to the limit per template.

        The pools are keyed by question wording, and each in turn gives a round of one row per
        answer.
        """
        taken: Taken = []
        in_turn = zip_longest(*(self._rounds(pools[w]) for w in shuffled(pools, self._seed)))
        for round_ in filter(None, chain.from_iterable(in_turn)):
            if len(taken) + len(round_) <= self._per_template or self.is_a_pilot or not taken:
                taken += round_
        return taken[: self._per_template]

    def _with_balanced_letters(self, taken: Taken, key: object) -> Iterator[Row]:
        """Yield the selected rows with options reordered, so that each letter is correct in turn.

        Rows without options are unchanged. `key` seeds the order of the letters.
        """
        by_id = {row["item_id"]: (row, answers) for row, answers in taken}
        of_count = defaultdict(list)  # the ids, by the number of options
        for id_ in shuffled(by_id, f"{self._seed}:letters"):
            row, answers = by_id[id_]
            if row["options"]:
                of_count[len(answers or row["options"])].append(id_)
            else:
                yield row
        for count, ids in of_count.items():
            letters = [
                int(each) for each in shuffled(map(str, range(count)), f"{self._seed}:{key}")
            ]
            rows = {id_: self._earlier[id_] for id_ in ids if id_ in self._earlier}
            wished = {id_: row["options"].index(row["gt_value"]) for id_, row in rows.items()}
            for id_, letter in _dealt(ids, letters, wished).items():
                yield _with_answer_at(*by_id[id_], letter, self._seed)

    def balanced(self) -> tuple[list[Row], list[Exclusion]]:
        """Return a balanced selection of this shortlist's rows, and exclusions for dropped rows.

        Both the correct answers and their option letters are balanced. With too few patients, only
        the letters are. There is at most one exclusion per template and track.
        """
        chosen, left_out = list[Row](), []
        for (track, template), pools in sorted(self._pools.items()):
            taken = self._select_rows(pools)
            chosen += self._with_balanced_letters(taken, (track, template))
            held = sum(len(rows) for pool in pools.values() for rows in pool.values())
            if len(taken) < min(held, self._per_template):
                reason, detail = SURPLUS if taken else ONE_ANSWER, f"{len(taken)} of {held} kept"
                left_out.append(Exclusion("balance", f"{template} in {track}", reason, detail))
        return sorted(chosen, key=lambda row: row["item_id"]), left_out
