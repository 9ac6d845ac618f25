"""The ablation `rotated`, and balanced accuracy."""

import random
import re
from pathlib import Path

import pytest

import brainTRACE
from braintrace_eval.items.orders import is_ordered_scale, orders_of
from tests.support.data import closed, open_ended, read_jsonl, write_jsonl

QUIETLY = {"judge": "none", "report": False}
OPTIONS = [["yes", "no"], ["increased", "decreased", "stable"], ["0", "1", "2–3", "4 or more"]]


@pytest.fixture
def items(world):
    """Each question holds its own answer."""
    rows = [
        closed(
            f"c{k}{n}",
            options=own,
            gt_value=right,
            question=f"<{right}>",
            patient_id_anon=f"{k}{n}",
        )
        for k, own in enumerate(OPTIONS)
        for n, right in enumerate(own)
    ]
    world.fill([*rows, open_ended("o"), closed("all", options=["increased", "None of the above"])])


def knowing(given):
    right = re.search("<(.*)>", given.prompt)
    return re.search(rf"(\w)\) {right[1]}$", given.prompt, re.M)[1] if right else "A"


def always_a(_):
    return "A"


def test_always_choosing_one_letter_scores_zero_and_shows_as_bias(items):
    result = brainTRACE.run(always_a, out="run", ablation="rotated", judge="none")
    assert {name: (f.value, f.n) for name, f in result.headline.items()} == {
        "closed_broad_parsed": (0, 9),
        "closed_broad": (0, 9),
    }
    assert result["counts"]["instances"] == 2 * 2 + 3 * 3 + 4 * 2
    a, b = (result["letters"][letter] for letter in "AB")
    assert (a["chosen"], a["right"], b["chosen"]) == (1, pytest.approx(7 / 21), 0)
    assert a["ci95"][0] > 0 and b["value"] < 0
    chance = result["breakdowns"]["closed_broad"]["track"]["broad"]["chance"]
    assert chance == pytest.approx((2 / 4 + 3 / 27 + 4 / 16) / 9)
    assert "Bias towards each option letter" in Path("run/report.html").read_text()


@pytest.mark.parametrize(("model", "drop"), [(knowing, 0), (always_a, 3 / 9)])
def test_rotation_lowers_the_score_only_of_a_model_that_chooses_by_position(
    items, braintrace, model, drop
):
    brainTRACE.run(model, out="run", **QUIETLY)
    for _ in range(2):
        result = brainTRACE.ablate("run", model=model, ablation="rotated", size=None)
        assert (result.drops["rotated"].drop, result.drops["rotated"].n) == (pytest.approx(drop), 9)


def test_other_harnesses_answers_to_each_order_score_alike(items, braintrace):
    ours = brainTRACE.run(knowing, out="run", ablation="rotated", **QUIETLY)
    lines = [
        {"id": r["id"], "text": r["prediction"]} for r in read_jsonl(ours.path / "records.jsonl")
    ]
    theirs = brainTRACE.score(
        write_jsonl(Path("p.jsonl"), lines), out="s", ablation="rotated", judge="none"
    )
    assert theirs.headline == ours.headline and ours.headline["closed_broad"].value == 1


def test_an_order_that_is_pending_leaves_its_item_pending(items):
    def failing(given):
        assert "A) no" not in given.prompt
        return knowing(given)

    with pytest.raises(brainTRACE.IncompleteError):
        brainTRACE.run(failing, out="run", ablation="rotated", **QUIETLY)
    assert brainTRACE.load_run("run").headline["closed_broad_parsed"].pending == 2


@pytest.mark.parametrize(
    ("options", "is_scale"),
    [
        ("none|1|2-3|more than 3", True),
        ("<5 mm|5-10 mm|10-20 mm|>20 mm", True),
        ("TP0|TP1|TP2|Never seen", True),
        ("Severe|Moderate|Mild", True),
        ("None|Single|Two to three|Multiple", True),
        ("CR|PR|SD|PD", True),
        ("lowest quartile|second quartile|third quartile|highest quartile", True),
        ("2|0|1", False),
        ("T1-weighted|T2-weighted|FLAIR", False),
        ("increased|decreased|stable", False),
        ("yes|no", False),
    ],
)
def test_an_ordered_scale_is_recognised_by_its_options(options, is_scale):
    assert is_ordered_scale(options.split("|")) is is_scale


def test_no_position_is_correct_in_every_order_except_the_middle_of_a_scale():
    rng = random.Random(0)
    for _ in range(200):
        options = tuple(rng.sample(["0", "1", "2", "3", "left", "mild", "no"], rng.randint(2, 6)))
        orders = orders_of(options)
        assert orders[0] == options and all(sorted(own) == sorted(options) for own in orders)
        fixed = [place for place, held in enumerate(zip(*orders, strict=True)) if len({*held}) == 1]
        is_odd_scale = is_ordered_scale(options) and len(options) % 2
        assert fixed == ([len(options) // 2] if is_odd_scale else [])


def test_balanced_accuracy_gives_the_commonest_answer_no_credit(world):
    from sklearn.metrics import balanced_accuracy_score

    truths = ["increased"] * 7 + ["decreased"] * 2 + ["stable"]
    world.fill([closed(f"c{n}", gt_value=truth) for n, truth in enumerate(truths)])
    rng = random.Random(1)
    for name, model in (("a", always_a), ("coin", lambda _: rng.choice("AAB"))):
        result = brainTRACE.run(model, name=name, out=name, **QUIETLY)
        rows = result.to_pandas()
        track = result["breakdowns"]["closed_broad_parsed"]["track"]["broad"]
        expected = balanced_accuracy_score(rows["right_option"], rows["parsed_choice"])
        assert (track["balanced"], track["majority"]) == pytest.approx((expected, 0.7))


def test_on_a_built_list_never_choosing_stable_has_a_balanced_accuracy_of_chance(world):
    pairs = [("increased", "stable")] * 4 + [("decreased", "stable")]
    rows = [
        closed(f"built_{n}_{answer}", options=list(options), gt_value=answer)
        for n, options in enumerate(pairs)
        for answer in options
    ]
    world.fill(rows)
    result = brainTRACE.run(lambda given: "A", name="a", out="run", judge="none")
    assert result["breakdowns"]["closed_broad_parsed"]["track"]["broad"]["balanced"] == 0.5
