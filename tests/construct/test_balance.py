"""A list that a guesser cannot pass."""

import json
import random
from collections import Counter, defaultdict

import pytest

from braintrace_eval.construct.balance import ONE_ANSWER, Shortlist
from braintrace_eval.construct.cues import CUES, Cues
from braintrace_eval.construct.guessers import try_guessers
from braintrace_eval.construct.quality import instances_of
from tests.support.building import answers
from tests.support.data import closed
from tests.support.planting import Ball, egg, plant, read_rows

OPTIONS = ["increased", "decreased", "stable", "fluctuating"]


def skewed(patients, seed):
    """Candidates of three templates. The last has one answer."""
    rng = random.Random(seed)
    for patient in range(patients):
        for template, weights in (
            ("L3.1", (8, 3, 80, 0)),
            ("L4.1", (50, 20, 20, 9)),
            ("L3.5", (0, 0, 1, 0)),
        ):
            for number in range(3):
                yield closed(
                    f"{template}-{patient}-{number}",
                    template=template,
                    question="What happened?",
                    patient_id_anon=str(patient),
                    options=OPTIONS,
                    gt_value=rng.choices(OPTIONS, weights)[0],
                    n_shown_tps=1,
                    shown_tp_labels=["TP0"],
                    shown_relative_days_from_first_tp=[0],
                    rubric_json=json.dumps({"evidence_source": "mask"}),
                )


def chosen(rows, per_template=300):
    shortlist = Shortlist(per_template, 0)
    for row in rows:
        shortlist.add(row)
    return shortlist.balanced()


def best_guess_above_chance(rows):
    guessed = try_guessers([instance for row in rows for instance in instances_of(row)], {}, 0)
    return max(each.score - each.chance for each in guessed)


@pytest.mark.parametrize(("seed", "per_template"), [(0, 300), (1, 300), (2, 21)])
def test_every_option_of_a_template_is_correct_equally_often(seed, per_template):
    candidates = list(skewed(70, seed))
    rows, left_out = chosen(candidates, per_template)
    right, offered = defaultdict(Counter), defaultdict(set)
    for row in rows:
        right[row["template"]][row["gt_value"]] += 1
        offered[row["template"]].update(row["options"])
    assert right.keys() == {"L3.1", "L4.1"} and ONE_ANSWER in {each.reason for each in left_out}
    for template, counts in right.items():
        assert counts.keys() == offered[template] and len(set(counts.values())) == 1
        assert counts.total() <= per_template
    assert best_guess_above_chance(candidates) > 0.4 and best_guess_above_chance(rows) < 0.1


def test_a_cohort_too_small_to_balance_keeps_every_item_and_option():
    rows, left_out = chosen(skewed(4, 0))
    assert len(rows) == 36 and not left_out and {len(row["options"]) for row in rows} == {4}


def test_a_guesser_is_never_trained_on_the_patient_it_is_tested_on():
    rows = [
        row
        | {
            "question": f"What of {row['patient_id_anon']}?",
            "gt_value": OPTIONS[int(row["patient_id_anon"]) % 4],
        }
        for row in skewed(20, 0)
    ]
    guessed = try_guessers([instance for row in rows for instance in instances_of(row)], {}, 0)
    assert next(each.score for each in guessed if "same words" in each.guesser) == 0.25


@pytest.mark.parametrize(
    ("guesser", "cue"),
    [
        ("box", lambda at: Cues(box_mm=20 + 8 * at)),
        ("spacing", lambda at: Cues(slice_gaps_mm=(at, 9))),
        ("pixels", lambda at: Cues(bright_mm2=10 * 3**at)),
    ],
)
def test_a_guesser_finds_the_cue_that_betrays_the_answer(guesser, cue):
    rows, _ = chosen(skewed(70, 0))
    instances = [instance for row in rows for instance in instances_of(row)]
    cues = {row["item_id"]: cue(OPTIONS.index(row["gt_value"])) for row in rows}
    (winner,) = (each for each in try_guessers(instances, cues, 0) if each.score > 0.6)
    assert guesser in winner.guesser and winner.score == 1


def test_items_are_chosen_so_that_one_visit_looks_alike_for_every_answer():
    rng, rows = random.Random(0), list(skewed(70, 0))
    for row in rows:  # a lesion that has changed is always large
        is_large = row["gt_value"] != "stable" or rng.random() < 0.3
        row[CUES] = Cues(24, None, 200 if is_large else 20)
    kept = [row for row in chosen(rows)[0] if row["template"] == "L3.1"]
    assert len({row["gt_value"] for row in kept}) > 1
    assert {row[CUES].bright_mm2 for row in kept} == {200}


def test_rejections_leave_the_answers_and_letters_balanced_and_accepted_items_in():
    shortlist = Shortlist(300, 0)
    for row in skewed(70, 0):
        shortlist.add(row)
    first = {row["item_id"]: row for row in shortlist.balanced()[0] if row["template"] == "L4.1"}
    rejected = [id_ for id_, row in first.items() if row["gt_value"] == "stable"][:9]
    left = {id_: row for id_, row in first.items() if id_ not in rejected}
    accepted = list(left)[::4]
    rows, _ = shortlist.only(left, accepted).balanced()
    assert {*accepted} <= {row["item_id"] for row in rows} < {*left}
    assert len(set(Counter(row["gt_value"] for row in rows).values())) == 1
    assert len(set(Counter(row["options"].index(row["gt_value"]) for row in rows).values())) == 1
    assert sum(row == first[row["item_id"]] for row in rows) > 0.85 * len(rows)


@pytest.mark.parametrize(
    ("patients", "sides"), [(12, {"left": 3, "right": 3}), (4, {"left": 3, "right": 1})]
)
def test_build_balances_a_cohort_and_says_when_it_is_too_small(world, build, patients, sides):
    balls = {f"p{n}": [[Ball((-28 if n % 4 else 28, n, 10), 15)]] for n in range(patients)}
    plant(world.root / "cohort", balls, egg((3, 3, 3), (48, 56, 38)))
    printed = build()
    assert Counter(answers("L1.3")) == sides
    assert ("too small to balance" in printed) == bool(answers("L1.4")) == (patients == 4)
    for row in read_rows("items/guessers.csv"):
        assert f"{float(row['score']):.1%}" in printed and f"{float(row['chance']):.1%}" in printed
