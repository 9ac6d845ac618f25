"""Baselines and controls, on models whose sight is known."""

import random
import re

import pytest

import brainTRACE
from tests.support.data import A, B, C, closed, summary
from tests.support.planting import read_rows

QUIETLY = {"judge": "none", "report": False}


def many(number, **changes):
    """Half have increased, and half decreased."""
    return [
        closed(
            f"c{n}",
            (A, B),
            patient_id_anon=str(n),
            gt_value=["increased", "decreased"][n % 2],
            **changes,
        )
        for n in range(number)
    ]


def coin(seed):
    rng = random.Random(seed)
    return lambda _: rng.choice(["Answer: A", "Answer: B"])


def test_a_samples_majority_baseline_takes_its_answers_from_the_whole_list(world):
    rows = [
        closed(
            f"c{n}", template=f"L3.{n // 5 + 1}", gt_value="stable" if n % 5 > 2 else "increased"
        )
        for n in range(25)
    ]
    world.fill(rows)
    result = brainTRACE.run(lambda _: "A", name="A", out="run", sample=5, **QUIETLY)
    track = result["breakdowns"]["closed_broad"]["track"]["broad"]
    assert track["majority"] == track["value"] < 1


@pytest.mark.slow
def test_guessing_between_the_two_likely_options_shows_no_use_of_the_images(world):
    world.fill(many(300))
    brainTRACE.run(coin(0), name="coin", out="run", **QUIETLY)
    twins = brainTRACE.ablate("run", model=coin(1), twins=True)["twins"]
    both_right, unmoved = (twins["reversed"][name]["ci95"] for name in ("both_right", "unmoved"))
    assert both_right[0] < twins["reversed"]["both_right_by_guessing"] < both_right[1]
    assert twins["reversed"]["both_right_by_guessing"] == pytest.approx(0.25, abs=0.04)
    assert twins["reversed"]["unmoved_by_guessing"] == pytest.approx(
        twins["unchanged"]["unmoved"]["value"], abs=0.01
    )
    assert twins["reversed"]["unmoved_by_guessing"] == pytest.approx(0.5, abs=0.1)
    assert unmoved[0] < 0.5 < unmoved[1]


def test_a_guesser_has_no_drop_unless_the_sample_is_matched(world):
    world.fill(many(300, options=["increased", "decreased", "stable", "new"]))
    rng = random.Random(0)

    def guesser(_):
        return rng.choice("ABCD")

    brainTRACE.run(guesser, out="run", **QUIETLY)
    for drop in brainTRACE.ablate("run", model=guesser)["drops"].values():
        assert drop["ci95"][0] < 0 < drop["ci95"][1]
    for drop in brainTRACE.ablate("run", model=guesser, size=200, matched=True)["drops"].values():
        assert drop["full"] == 0.5 and drop["ci95"][0] > 0


def test_another_sample_of_twins_adds_to_the_first(world):
    world.fill(many(30))
    brainTRACE.run(coin(0), name="coin", out="run", **QUIETLY)
    listed = []
    for sample in (10, 4, 20):
        result = brainTRACE.ablate("run", model=coin(1), twins=True, sample=sample)
        listed.append({row["id"] for row in read_rows(world.root / "run/twins/twins.csv")})
        assert result["twins"]["reversed"]["pairs"] == len(listed[-1])
    assert listed[0] == listed[1] < listed[2]


def test_a_model_that_never_calls_the_viewer_gets_a_caveat(world, server, braintrace):
    world.fill([*many(3), closed("sequence", (C,), template="L1.1", level=1)])
    printed = braintrace("run", *server.as_model_and_judge, "--mode", "viewer", "--out", "run")
    for text in (" ".join(printed.split()), (world.root / "run/report.html").read_text()):
        assert "never called the viewer" in text and "chose its own" not in text
        assert "Excluded 1 instance" in text
    assert summary(world.root / "run")["headline"]["closed_broad"]["n"] == 3


def test_the_form_of_a_reply_decides_no_test_rank_or_reward(world, braintrace):
    world.fill([closed(f"c{n}", patient_id_anon=str(n)) for n in range(20)])
    brainTRACE.run(lambda _: "Answer: A", name="wordy", out="wordy", **QUIETLY)
    replies = iter("AB" * 10)
    brainTRACE.run(lambda _: next(replies), name="terse", out="terse", **QUIETLY)
    printed = braintrace("score", "wordy")
    assert printed.index("100.0") < printed.index("exact match") < printed.rindex(" 0.0")
    braintrace("compare", "terse", "wordy", "--out", "compared")
    results = {row["name"]: row for row in read_rows(world.root / "compared/results.csv")}
    assert results["wordy"]["closed_broad_parsed_best"] == "True"
    assert float(results["wordy"]["closed_broad"]) == 0
    for name in results:
        braintrace("submit", name, "--name", name, "--out", f"board/{name}")
    braintrace("leaderboard", "board", "--out", "site")
    page = (world.root / "site/index.html").read_text()
    assert page.index(">wordy<") < page.index(">terse<") and "exact match 0.0" in page
    reference = world.select().instances[0].reference.model_dump_json()
    assert brainTRACE.reward(["Answer: A", "A lesion is visible"], [reference] * 2) == [1, 0]


@pytest.mark.parametrize(
    ("flag", "settings", "is_ranked"),
    [("image-cap", (1, 16), False), ("temperature", (0, 0.7), True)],
)
def test_runs_with_different_settings_are_separated_or_labelled_in_every_file(
    world, server, braintrace, flag, settings, is_ranked
):
    world.fill(many(8))
    for name, value, reply in zip("ab", settings, "AC", strict=True):
        server.respond = lambda _, reply=reply: reply
        braintrace(
            "run", *server.as_model_and_judge, f"--{flag}", value, "--name", name, "--out", name
        )
    braintrace("compare", "a", "b", "--out", "compared")
    files = [
        p
        for p in (world.root / "compared").rglob("*.*")
        if p.suffix in (".md", ".tex", ".csv", ".html") and p.stem not in ("design", "cohort")
    ]
    difference = re.compile(rf"{flag.replace('-', '.{1,2}')} (\([\d.]+ against )?{settings[1]}")
    assert [path.name for path in files if not difference.search(path.read_text())] == []
    assert (world.root / "compared/tables/ranks.csv").exists() == is_ranked
