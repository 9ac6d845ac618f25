"""Repeats: their folders, their one row, and the coverage of its interval."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

import brainTRACE
from braintrace_eval.analysis.comparison import paired
from braintrace_eval.analysis.figures import Outcome, figure
from tests.support.chat_server import answer, failure, prompt_of
from tests.support.data import closed, summary
from tests.support.planting import read_rows


def simulated(rng, ease, seeds_luck, repeats=3):
    """Four instances a patient. A seed's luck shifts every instance of its repeat."""
    chances = expit(ease[:, None, None] + rng.normal(0, seeds_luck, repeats)[:, None])
    right = rng.random((len(ease), repeats, 4)) < chances
    return [
        Outcome(f"{p}.{n}", str(p), v, None, r + 1) for (p, r, n), v in np.ndenumerate(right * 1)
    ]


def eases(rng, patients):
    return logit(rng.beta(1, 1.5, patients))


@pytest.mark.slow
@pytest.mark.parametrize(("patients", "seeds_luck"), [(30, 0), (150, 0), (30, 0.3), (150, 0.15)])
def test_the_interval_covers_patients_and_sampling(patients, seeds_luck):
    rng = np.random.default_rng(0)
    truth = expit(eases(rng, 10**6) + rng.normal(0, seeds_luck, 10**6)).mean()
    ends = [figure(simulated(rng, eases(rng, patients), seeds_luck)).ci95 for _ in range(1000)]
    coverage = np.mean([low <= truth <= high for low, high in ends])
    print(f"Three repeats, {patients} patients, a seed's luck of {seeds_luck}: {coverage:.1%}")
    assert 0.93 <= coverage <= 0.97


@pytest.mark.slow
def test_a_lucky_seed_gives_no_significant_difference_and_the_interval_agrees_with_p():
    rng, tests = np.random.default_rng(0), []
    for _ in range(400):
        ease = eases(rng, 100)
        tests.append(paired(simulated(rng, ease, 0.15), simulated(rng, ease, 0.15)))
    assert all((test.p < 0.05) != (test.ci95[0] <= 0 <= test.ci95[1]) for test in tests)
    rate = np.mean([test.p < 0.05 for test in tests])
    print(f"False positives with three repeats each: {rate:.1%}")
    assert 0.02 <= rate <= 0.08


def test_identical_repeats_give_the_same_result_as_one_run():
    rng = np.random.default_rng(0)
    once, other = (simulated(rng, eases(rng, 40), 0, repeats=1) for _ in range(2))
    thrice = [each._replace(repeat=repeat) for repeat in (1, 2, 3) for each in once]
    assert figure(thrice).ci95 == pytest.approx(figure(once).ci95) and figure(thrice).n == 160
    assert paired(thrice, other) == paired(once, other)


@pytest.fixture
def run(world, server):
    """Seed 1 has all 12 items right, seed 2 the first 9, and seed 3 the first 6."""
    world.fill(
        [closed(f"c{n}", patient_id_anon=str(n), question=f"Is it #{n}#?") for n in range(12)]
    )

    def by_seed(body):
        number = int(prompt_of(body).split("#")[1])
        return "AB"[number >= 15 - 3 * body.get("seed", 5)]

    server.respond = by_seed
    return ["run", *server.as_model_and_judge, "--temperature", 0.7, "--no-report"]


def test_repeats_are_one_row_with_their_mean_and_how_often_they_differ(run, server, braintrace):
    assert "36 requests" in braintrace(*run, "--repeats", 3, "--dry-run")
    assert "mean of 3 repeats" in braintrace(*run, "--repeats", 3, "--out", "r")
    pooled = summary(Path("r"))
    closed_broad = pooled["headline"]["closed_broad_parsed"]
    assert (closed_broad["value"], closed_broad["n"], pooled["partial"]) == (0.75, 12, False)
    assert pooled["changes"]["closed_broad_parsed"]["value"] == 0.5
    assert summary(Path("r/repeat-3"))["headline"]["closed_broad"]["value"] == 0.5
    braintrace(*run, "--name", "single", "--out", "s")
    braintrace("compare", "r", "s")
    (test,) = read_rows(Path("comparison/differences.csv"))
    assert (test["difference"], test["n"], test["only A right"]) == ("0.75", "12", "9")
    assert len(read_rows(Path("comparison/differing.csv"))) == 9
    assert list(brainTRACE.load_run("r").to_pandas().groupby("repeat")["verdict"].sum()) == [
        12,
        9,
        6,
    ]
    assert "Name one, such as" in braintrace("submit", "r", "--name", "m", "--out", "x", expect=2)


def test_repeats_resume_and_grow_but_are_never_mixed(run, server, braintrace):
    working = server.respond
    server.respond = lambda body: failure(401) if body["seed"] == 2 else working(body)
    braintrace(*run, "--repeats", 3, "--out", "r", expect=2)
    server.respond, server.requests = working, []
    braintrace("run", "--out", "r")
    braintrace("run", "--out", "r", "--repeats", 4)
    assert [body["seed"] for body in server.questions] == [2] * 12 + [3] * 12 + [4] * 12
    assert {body["temperature"] for body in server.questions} == {0.7}
    assert "holds 4 repeats" in braintrace("run", "--out", "r", "--repeats", 2, expect=2)
    braintrace("score", "r/repeat-2")
    assert "not pooled yet" in braintrace("compare", "r", "r/repeat-1", expect=2)
    braintrace("score", "r")
    assert summary(Path("r"))["repeats"] == 4
    shutil.rmtree("r/repeat-4")
    braintrace(*run, "--temperature", 1, "--out", "r/repeat-4")
    assert "differ in temperature" in braintrace("score", "r", expect=2)


def test_a_single_run_can_become_the_first_repeat(run, server, braintrace):
    braintrace(*run, "--out", "s")
    assert "as repeat-1" in braintrace(*run, "--repeats", 2, "--out", "s", expect=2)
    shutil.move("s", "r/repeat-1")
    braintrace("run", "--repeats", 2, "--out", "r")
    assert [body.get("seed") for body in server.questions] == [None] * 12 + [2] * 12


def test_a_server_that_rejects_seeds_is_asked_without_a_seed(run, server, braintrace):
    refusal = failure(400, 'Invalid JSON payload received. Unknown name "seed": Cannot find field.')
    server.respond = lambda body: refusal if "seed" in body else answer(body)
    braintrace(*run, "--repeats", 2, "--out", "r")
    assert summary(Path("r"))["counts"]["scored"] == 24
