"""A list that a guesser cannot pass."""

import json
import random
from collections import Counter, defaultdict

import pytest

from braintrace_eval.construct.balance import ONE_ANSWER, Shortlist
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
    guessed = try_guessers([instance for row in rows for instance in instances_of(row)], 0)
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
    guessed = try_guessers([instance for row in rows for instance in instances_of(row)], 0)
    assert next(each.score for each in guessed if "same words" in each.guesser) == 0.25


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
