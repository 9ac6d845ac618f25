"""`run --batch`, through each provider's real client."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from braintrace_eval.models.batch import manager, model
from braintrace_eval.models.providers import anthropic_api
from braintrace_eval.models.providers.anthropic_api import AnthropicBatches
from braintrace_eval.models.providers.openai_api import OpenAIBatches
from tests.support.chat_server import (
    DROP,
    answer,
    completion,
    failure,
    graded,
    images_of,
    is_probe,
    prompt_of,
)
from tests.support.commands import BRAINTRACE
from tests.support.data import read_jsonl, summary
from tests.support.provider_server import EXPIRED

ASKED = 26  # instances of the standard list that have evidence
STEPS = {
    "openai": ["upload", "create", "retrieve", "download", "delete_file"],
    "anthropic": ["create_messages", "retrieve_messages", "message_results", "delete_messages"],
}
CREATES = ("create", "create_messages")


@pytest.fixture(params=list(STEPS))
def api(request, monkeypatch):
    monkeypatch.setattr(manager, "_PAUSE", 0)
    monkeypatch.setattr(model, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(anthropic_api, "_SECONDS_TO_APPEAR", 0)
    return request.param


@pytest.fixture
def flags(api, world, provider):
    world.fill()
    backends = ["--backend", api, "--judge-backend", api] if api == "anthropic" else []
    return ["run", *provider.as_model_and_judge, *backends, "--no-report", "--out", "run"]


@pytest.fixture
def batch(flags, braintrace):
    return lambda *more, expect=0: braintrace(*flags, "--batch", *more, expect=expect)


def times_sent(provider):
    return Counter(json.dumps([body.get("system"), body["messages"]]) for body in provider.batched)


def questions(provider):
    return [body for body in provider.batched if not graded(body)]


def about(*words):
    """Whether a request is one of a few."""
    return lambda body: not graded(body) and any(word in prompt_of(body) for word in words)


def once(is_meant, reply):
    seen = []

    def respond(body):
        if is_meant(body) and body not in seen:
            seen.append(body)
            return reply
        return answer(body)

    return respond


def cost():
    return sum(total["cost"] for total in json.loads(Path("run/usage.json").read_text()).values())


def test_a_batch_run_and_a_live_run_give_the_same_summary_at_half_the_price(
    world, flags, batch, braintrace, provider
):
    prices = ["--price-in", 2, "--price-out", 8, "--judge-price-in", 1, "--judge-price-out", 4]
    batch(*prices)
    in_batch, tests_before_jobs = cost(), list(provider.requests)
    assert not provider.questions and len(provider.jobs) == 2
    assert [is_probe(graded(body)) for body in provider.audits] == [True] * 8  # its trial is live
    for body in tests_before_jobs:
        price = (len(prompt_of(body)) // 4 + 300 * len(images_of(body)) + 100 * 4) / 1e6
        is_for_jobs_alone = not graded(body) and body is not tests_before_jobs[0]  # the greeting
        in_batch -= price * (2 if body["model"] == "m" else 1) * (1 if is_for_jobs_alone else 0.5)
    assert provider.holds_nothing and set(times_sent(provider).values()) == {1}
    assert not any("closed_" in id_ for job in provider.jobs.values() for id_ in job.lines)
    Path("run").rename("batched")
    braintrace(*flags, *prices, "--cache", "another")
    assert summary(world.root / "batched") == summary(world.root / "run")
    assert cost() == pytest.approx(2 * in_batch)
    trials = [
        json.loads(Path(run, "run.json").read_text())["judge_trial"] for run in ("run", "batched")
    ]
    assert trials[0] == trials[1] is not None


def test_no_wait_submits_says_what_is_outstanding_and_collects_later(
    world, flags, batch, braintrace, provider
):
    provider.is_paused = True
    for _ in range(2):
        printed = batch("--no-wait", "--settle-pending", expect=3)
        assert f"{next(iter(provider.jobs))} ({ASKED} requests" in printed.splitlines()[-1]
    assert len(provider.jobs) == 1 and summary(world.root / "run")["counts"]["pending"] == ASKED
    assert "batch jobs outstanding" in braintrace(*flags, "--no-batch", expect=2)
    assert "batch jobs outstanding" in braintrace("score", "run", expect=2)
    assert "other settings: model" in batch("--model", "another", expect=2)
    provider.is_paused = False
    assert "the judge's batch job" in batch("--no-wait", expect=3)
    batch("--no-wait")
    batch("--no-wait")
    assert len(provider.jobs) == 2 and provider.holds_nothing and not provider.questions
    braintrace(*flags)


@pytest.mark.parametrize("limit", [{"max_requests": 7}, {"max_bytes": 40_000}])
def test_jobs_are_split_at_the_providers_limits(batch, provider, monkeypatch, limit):
    for service in (OpenAIBatches, AnthropicBatches):
        monkeypatch.setattr(service, "layout", service.layout._replace(**limit))
    batch()
    sizes = [len(job.lines) for job in provider.jobs.values()]
    assert len(questions(provider)) == ASKED and len(sizes) > 3
    if "max_requests" in limit:
        assert sizes[:4] == [7, 7, 7, 5]
    else:
        assert 30_000 < max(provider.sizes) <= 40_000


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize("fault", [EXPIRED, failure(500)], ids=["expired", "failed"])
def test_only_the_lines_that_failed_or_expired_are_sent_again(batch, provider, fault, waits):
    provider.respond = once(about("step_1", "step_2"), fault)
    for _ in range(0 if waits else 3):
        batch("--no-wait", expect=3)
    batch()
    assert Counter(times_sent(provider).values())[2] == 4 and len(questions(provider)) == ASKED + 4


def test_a_job_that_expired_whole_is_sent_again_but_not_for_ever(world, batch, provider):
    provider.respond = lambda body: EXPIRED if about("Question:")(body) else answer(body)
    assert "ended without it" in batch("--judge", "none", expect=3)
    assert len(provider.jobs) == 2 and provider.holds_nothing
    provider.respond = answer
    batch("--judge", "none")


def test_a_cancelled_job_keeps_what_it_finished_and_is_not_sent_again_at_once(batch, provider):
    provider.is_paused = True
    provider.respond = lambda body: EXPIRED if about("step_")(body) else answer(body)
    batch("--no-wait", "--judge", "none", expect=3)
    next(iter(provider.jobs.values())).ending, provider.is_paused = "cancelled", False
    assert "was cancelled" in batch("--judge", "none", expect=3)
    assert len(provider.jobs) == 1 and provider.holds_nothing
    provider.respond = answer
    batch("--judge", "none")
    assert len(questions(provider)) == ASKED + 10


def test_lines_are_classified_as_live_replies_are(world, batch, provider):
    replies = {
        "step_1": failure(400, "Your request was blocked by our content policy"),
        "step_2": failure(400, "prompt is too long: 9000 tokens"),
        "step_3": completion("The lesion", "length"),
    }

    def respond(body):
        return next((r for word, r in replies.items() if about(word)(body)), None) or answer(body)

    provider.respond = respond
    batch(expect=3)
    counts = summary(world.root / "run")["counts"]
    assert [counts[name] for name in ("rejected", "error", "cut_off")] == [2, 2, 2]
    assert len(questions(provider)) == ASKED
    provider.respond = answer
    batch("--retry-rejected")
    assert (
        len(questions(provider)) == ASKED + 4
        and not summary(world.root / "run")["counts"]["rejected"]
    )


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [(failure(404, "model: m"), 2, "has no model"), (failure(402, "no credit"), 3, "spent quota")],
)
def test_a_wrong_setting_or_a_spent_quota_stops_submissions_until_the_next_run(
    batch, provider, fault, code, words
):
    provider.respond = lambda body: fault if about("Question:")(body) else answer(body)
    assert words in batch("--judge", "none", expect=code) and len(provider.jobs) == 1
    provider.respond = answer
    batch("--judge", "none")


def test_one_live_request_finds_the_refused_parameters_for_this_and_later_runs(batch, provider):
    refusal = failure(400, "`temperature` is deprecated for this model")
    provider.respond = lambda body: refusal if "temperature" in body else answer(body)
    batch("--judge", "none", "--sample", 1, "--no-wait", expect=3)
    batch("--judge", "none", "--sample", 1)
    batch("--judge", "none")
    assert ["temperature" in body for body in provider.requests] == [True, False]
    assert len(provider.batched) == ASKED and "temperature" not in json.dumps(provider.batched)


def test_a_parameter_that_only_a_job_refuses_is_left_out_from_then_on(batch, provider):
    refusal = failure(400, "`temperature` is deprecated for this model")
    is_question = about("Question:")
    provider.respond = lambda b: refusal if "temperature" in b and is_question(b) else answer(b)
    batch("--judge", "none", "--sample", 1, "--no-wait", expect=3)
    batch("--judge", "none", "--sample", 1)
    batch("--judge", "none")
    firsts = [next(iter(job.lines.values())) for job in provider.jobs.values()]
    assert ["temperature" in body for body in firsts] == [True, False, False]


def test_an_unreadable_verdict_is_asked_for_again_across_runs_that_do_not_wait(
    world, batch, provider
):
    def respond(body):
        is_first_try = "An earlier reply" not in json.dumps(body)
        return (
            "?" if graded(body) and "step_3" in prompt_of(body) and is_first_try else answer(body)
        )

    provider.respond = respond
    for _ in range(3):
        batch("--no-wait", expect=3)
    batch("--no-wait")
    assert set(times_sent(provider).values()) == {1} and len(provider.jobs) == 3
    assert not any(
        json.loads(path.read_text())["results"] for path in Path("run/jobs").glob("model*")
    )


def test_max_cost_counts_the_most_that_a_job_can_cost_when_it_is_submitted(batch, provider):
    """A request can cost $1 at most, and turns out to cost 10 cents. The live one costs 20."""
    prices = ["--judge", "none", "--price-in", 0, "--price-out", 2000, "--max-tokens", 1000]
    provider.is_paused = True
    for _ in range(2):
        assert "$5.00 held" in batch(*prices, "--max-cost", 5.5, "--no-wait", expect=3)
    assert len(provider.batched) == 5
    provider.is_paused = False
    assert "--max-cost $2" in batch(*prices, "--max-cost", 2.05, expect=3)
    assert cost() == pytest.approx(1.1)
    batch(*prices, "--max-cost", 5.5)
    assert cost() == pytest.approx(2.6 + 0.2) and len(provider.batched) == ASKED


@pytest.mark.slow
def test_a_kill_at_any_step_submits_nothing_twice(api, world, flags, batch, provider):
    """Each kill comes once the provider has acted, and before its reply."""
    for step in STEPS[api]:
        command = subprocess.Popen(
            [*BRAINTRACE, *flags, "--batch", "--price-in=1", "--price-out=0"]
        )
        provider.after = lambda done, step=step, own=command: done == step and (own.kill() or DROP)
        assert command.wait(120) == -9, step
    provider.after = lambda _: None
    batch()
    assert len(provider.jobs) == 2 and set(times_sent(provider).values()) == {1}
    assert provider.holds_nothing and len(read_jsonl(world.root / "run/replies.jsonl")) == ASKED + 1
    assert json.loads(Path("run/usage.json").read_text())["model"]["requests"] == ASKED + 1


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_lost_reply_to_a_submission_makes_one_job(batch, provider, when):
    faults = iter([DROP, failure(500)])
    setattr(provider, when, lambda step: next(faults, None) if step in CREATES else None)
    provider.is_paused = True
    batch("--no-wait", expect=3)
    provider.end_jobs()
    batch("--no-wait", expect=3)
    provider.end_jobs()
    batch()
    assert len(provider.jobs) == 2 and provider.holds_nothing


def test_somebody_elses_job_of_the_same_size_is_neither_taken_nor_deleted(api, batch, provider):
    hello = {"messages": [{"role": "user", "content": "Hello"}]}
    fields = {"input_file_id": "theirs", "endpoint": "e", "completion_window": "24h"}
    theirs = []

    def instead_of_ours(step):
        if step in CREATES and not theirs:
            lines = [(f"theirs-{n}", hello) for n in range(ASKED)]
            theirs.append(provider.add_job(lines, **fields if api == "openai" else {}))
            return DROP
        return None

    provider.before = instead_of_ours
    batch("--no-wait", "--judge", "none", expect=3)
    provider.end_jobs()
    batch("--judge", "none")
    assert not theirs[0].is_deleted and len(provider.jobs) == 2


def test_files_that_could_not_be_deleted_keep_the_run_incomplete(batch, provider):
    provider.before = lambda step: step.startswith("delete") and failure(500)
    assert "not yet deleted" in batch("--retries", 0, expect=3)
    provider.before = lambda _: None
    batch()
    assert provider.holds_nothing and len(provider.jobs) == 2


def test_a_job_that_the_provider_does_not_know_is_never_quietly_sent_again(batch, provider):
    batch("--no-wait", expect=3)
    provider.jobs.clear()
    assert "delete run/jobs/model-" in batch(expect=2) and not provider.jobs


@pytest.mark.parametrize("api", ["openai"], indirect=True)
@pytest.mark.parametrize("is_noticed_at_first", [True, False])
def test_a_server_that_lists_batches_but_takes_no_files_is_refused_and_can_be_asked_live(
    flags, batch, braintrace, provider, is_noticed_at_first
):
    absent = ["upload", "list_files"] if is_noticed_at_first else ["upload"]
    provider.before = lambda step: step in absent and failure(404, "Not Found")
    assert "Use --no-batch" in batch(expect=2)
    braintrace(*flags, "--no-batch")


@pytest.mark.parametrize("api", ["openai"], indirect=True)
def test_a_local_judge_is_asked_live_while_the_model_uses_batch_jobs(batch, provider, server):
    assert "asked live" in batch("--judge-url", server.url)
    assert len(provider.batched) == ASKED and server.audits
    both = ["--base-url", server.url, "--judge-url", server.url, "--out", "other"]
    assert "Use --no-batch" in batch(*both, expect=2)
