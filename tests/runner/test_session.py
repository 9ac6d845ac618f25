"""Every door to a run folder takes its lock, keeps to its budget, and leaves its totals current."""

import json
from pathlib import Path

import pytest

import brainTRACE
from braintrace_eval.runs import RunFolder
from tests.plugins.test_lm_eval import simple_evaluate
from tests.support.chat_server import answer, failure, graded, is_probe
from tests.support.data import read_jsonl, summary

# A request costs a dollar, and could cost $20.48. Each command greets the judge, and a run
# takes two requests to test its model's sight.
JUDGE_PRICES = ["--judge-price-in", 0, "--judge-price-out", 10_000]


def totals(folder="run"):
    stored = json.loads(Path(folder, "usage.json").read_text())
    return {role: (total["requests"], total["cost"]) for role, total in stored.items()}


def test_score_applies_the_cost_limit_to_the_whole_folder_and_can_resume(world, server, braintrace):
    world.fill()
    model = ["--model", "m", "--base-url", server.url, "--price-in", 1000, "--price-out", 0]
    braintrace("run", *model, "--judge", "none", "--out", "run")
    score = ["score", "run", "--judge", "j", "--judge-url", server.url]
    assert "No price is known for the judge" in braintrace(*score, "--max-cost", 99, expect=2)
    printed = braintrace(*score, *JUDGE_PRICES, "--max-cost", 57.5, expect=3)
    assert "Stopped after spending $38" in printed and totals() == {
        "model": (28, 28),
        "judge": (10, 10),
    }
    braintrace(*score, *JUDGE_PRICES, "--max-cost", 99)
    paid = {"model": (28, 28), "judge": (len(server.audits) + 2,) * 2}
    assert totals() == paid and not summary(world.root / "run")["counts"]["pending"]
    braintrace("score", "run")  # with no prices, the costs that are known stay
    assert totals() == paid


def test_a_run_that_stops_with_an_error_has_current_totals(world, server, braintrace):
    world.fill()
    server.respond = lambda body: failure(401) if len(server.questions) > 3 else answer(body)
    flags = [*server.as_model_and_judge, "--judge", "none", "--concurrency", 1]
    braintrace("run", *flags, "--out", "run", expect=2)
    assert totals() == {"model": (3, None)}


def test_a_dry_run_has_the_checks_of_a_run_but_needs_no_lock(world, server, braintrace):
    world.fill()
    flags = ["run", *server.as_model_and_judge, "--out", "run"]
    braintrace(*flags, "--dry-run")
    assert not Path("run").exists()
    braintrace(*flags, "--sample", 1)
    with RunFolder("run").locked():
        assert "other settings" in braintrace(*flags, "--dry-run", "--image-cap", 2, expect=2)
        braintrace(*flags, "--dry-run")
        assert "Another run is writing" in braintrace("score", "run", expect=2)


def test_lm_evals_judge_is_in_the_folders_budget_and_totals(world, server, monkeypatch):
    world.fill()
    monkeypatch.setenv("BRAINTRACE_JUDGE", "j")
    monkeypatch.setenv("BRAINTRACE_JUDGE_URL", server.url)
    prices = {"price_in": 0, "price_out": 0, "judge_price_in": 0, "judge_price_out": 10_000}
    arguments = {"model": "m", "base_url": server.url, "out": "run", **prices}

    def evaluate(limit):
        given = arguments | {"max_cost": limit}
        simple_evaluate("braintrace", given, ["brainTRACE_case"], {"judge": None})

    with pytest.raises(brainTRACE.IncompleteError, match="--max-cost"):
        evaluate(29.5)
    assert totals() == {"judge": (10, 10), "model": (14, 0)}
    evaluate(99)
    judged = [body for body in server.audits if not is_probe(graded(body))]
    assert (
        totals()["judge"][0] - 2
        == len(server.audits)
        == len(read_jsonl(world.root / "run/verdicts.jsonl"))
    )
    assert len(judged) == len(server.questions) == 12
