import json
import shutil
from datetime import date

import pytest

from braintrace_eval.items import release
from braintrace_eval.scoring.judge import backends
from tests.support.chat_server import answer, failure, graded, prompt_of
from tests.support.data import read_jsonl, summary, write_jsonl

DEFAULT, PAPER = "gpt-5.4-mini-2026-03-17", "gpt-4o-mini-2024-07-18"


@pytest.fixture
def run(world, server, monkeypatch):
    """OpenAI is the stand-in, and the list passes for the released one."""
    monkeypatch.setattr(release, "SHA256", world.fill().select().items.sha256)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    return ["run", "--model", "m", "--retries", 0, "--out", "run"]


def judges(server):
    return {body["model"] for body in server.requests} - {"m"}


def test_the_default_judge_gets_only_parameters_that_reasoning_models_accept(
    server, braintrace, run
):
    braintrace(*run)
    sent = [body for body in server.requests if body["model"] == DEFAULT]
    assert judges(server) == {DEFAULT} and len(sent) == len(server.audits) + 1
    for body in sent:
        assert not body.keys() & {"max_tokens", "temperature"}
        assert (body["max_output_tokens"], body["reasoning"]) == (8192, {"effort": "low"})


def test_a_run_resumes_with_the_judge_that_it_recorded(world, server, braintrace, run):
    braintrace(*run, "--judge", "paper", "--sample", 1)
    braintrace(*run)
    assert judges(server) == {PAPER} and summary(world.root / "run")["judge"] == PAPER
    assert {body["temperature"] for body in server.audits} == {0}
    assert "other settings: judge" in braintrace(*run, "--judge", DEFAULT, expect=2)


def test_scoring_a_file_again_keeps_the_folders_judge_and_its_server(world, server, braintrace):
    world.fill()
    path = write_jsonl(world.root / "answers.jsonl", [{"id": "open_0", "text": "GOOD"}])
    score = ["score", path, "--answered-only", "--retries", 0, "--out", "scored"]
    server.respond = lambda _: failure(503)
    braintrace(*score, "--judge", "j", "--judge-url", server.url, expect=3)
    server.respond = answer
    braintrace(*score)
    assert judges(server) == {"j"}


@pytest.mark.parametrize(
    "refusal",
    [
        failure(404, f"The model `{PAPER}` has been deprecated"),
        failure(410, "Gone"),
        failure(400, "This model has been decommissioned"),
        failure(400, "No can do"),
    ],
)
def test_an_unavailable_judge_is_reported_before_anything_is_paid_for(
    world, server, braintrace, run, refusal
):
    server.respond = lambda body: refusal if body["model"] == PAPER else answer(body)
    printed = braintrace(*run, "--judge", "paper", expect=2)
    assert all(part in printed for part in (PAPER, "2027-01-14", f"--judge, such as {DEFAULT}"))
    assert not server.questions
    braintrace(*run)
    assert summary(world.root / "run")["judge"] == DEFAULT


def test_after_its_shutdown_the_papers_judge_is_not_even_tried(
    server, braintrace, run, monkeypatch
):
    monkeypatch.setattr(backends, "PAPER_JUDGE_SHUTDOWN", date(2020, 1, 1))
    monkeypatch.setattr(backends, "OPENAI", backends.OPENAI._replace(name=server.url))
    assert "is retired" in braintrace(*run, "--judge", "paper", expect=2) and not server.requests


def test_the_suggested_command_finishes_a_run_whose_judge_is_unavailable(
    world, server, braintrace, run
):
    server.respond = lambda body: failure(500) if "step_2" in prompt_of(body) else answer(body)
    braintrace(*run, "--judge", "paper", expect=3)
    server.requests.clear()
    server.respond = lambda body: failure(404) if body["model"] == PAPER else answer(body)
    assert "`braintrace score RUN --judge NAME --out NEW`" in braintrace(*run, expect=2)
    for _ in range(2):
        braintrace("score", "run", "--judge", DEFAULT, "--out", "new", expect=3)
    braintrace(*run, "--out", "new")
    assert len(server.questions) == 2 and summary(world.root / "new")["judge"] == DEFAULT


def test_verdicts_are_in_the_run_folder_before_the_run_ends(world, server, braintrace, run):
    server.respond = lambda body: (
        failure(401) if len(server.audits) > 5 and graded(body) else answer(body)
    )
    braintrace(*run, "--judge-concurrency", 1, expect=2)
    assert len(read_jsonl(world.root / "run/verdicts.jsonl")) == 5
    paid = [json.dumps(body) for body in server.audits[:5]]
    shutil.rmtree(world.cache / "verdicts")
    server.requests.clear()
    server.respond = answer
    braintrace(*run)
    assert server.audits and not any(json.dumps(body) in paid for body in server.audits)
