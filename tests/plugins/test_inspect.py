"""The Inspect tasks, through Inspect's own OpenAI client, against `braintrace run`."""

import json
import math
import zipfile
from collections import Counter

import pytest
from inspect_ai import eval as inspect_eval
from inspect_ai.model import get_model

from braintrace_eval.plugins.inspect import tasks
from tests.support.chat_server import (
    answer,
    completion,
    failure,
    fingerprints_of,
    graded,
    is_probe,
    prompt_of,
)
from tests.support.commands import python
from tests.support.data import SECRET, read_jsonl, summary, values

TASKS = [tasks.broad, tasks.volumetric, tasks.case]
PNG_IN_BASE64 = b"iVBORw0KGgo"


@pytest.fixture
def evaluate(world, server, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(world.root / "inspect"))
    world.fill()

    def served(name):
        return get_model(
            f"openai-api/local/{name}", base_url=server.url, api_key="x", memoize=False
        )

    def run(chosen=TASKS, grader="j", **how):
        roles = {"grader": served(grader)} if grader else None
        return inspect_eval(
            chosen,
            served("m"),
            model_roles=roles,
            log_dir="logs",
            display="none",
            max_retries=0,
            **how,
        )

    return run


def metrics(logs):
    return {name: m.value for log in logs for name, m in log.results.scores[0].metrics.items()}


def content(logs):
    archives = (zipfile.ZipFile(log.location) for log in logs)
    return b"".join(archive.read(name) for archive in archives for name in archive.namelist())


def requests(bodies):
    return sorted(
        (b["messages"][0]["content"], prompt_of(b), fingerprints_of(b), b["temperature"])
        for b in bodies
    )


@pytest.mark.slow
def test_the_tasks_send_and_score_as_run_does_and_their_logs_can_be_submitted(
    world, server, braintrace, evaluate
):
    logs = evaluate()
    through_inspect, judged = (
        requests(server.questions),
        {prompt_of(body) for body in server.audits},
    )
    server.requests.clear()
    braintrace("score", "logs", "--out", "scored")
    assert (
        not server.requests
        and summary(world.root / "scored")["headline"]["step_pass"]["judge"] == "j"
    )
    assert "verdicts are from j" in braintrace(
        "score", "logs", "--judge", "keywords", "--out", "anew"
    )
    braintrace("run", *server.as_model_and_judge, "--out", "run")
    assert through_inspect == requests(server.questions)
    assert judged <= {prompt_of(body) for body in server.audits}
    for name, figure in summary(world.root / "run")["headline"].items():
        assert metrics(logs)[name] == pytest.approx(figure["value"])
        assert metrics(logs).get(f"{name}_stderr") == pytest.approx(figure["stderr"])
    assert values(world.root / "scored") == values(world.root / "run")
    assert PNG_IN_BASE64 not in content(logs) and SECRET.encode() not in content(logs)
    braintrace("compare", "scored", "run")
    braintrace("submit", "scored", "--name", "m", "--out", "submission")
    braintrace("verify", "submission")


def test_epochs_are_scored_as_repeats(world, server, braintrace, evaluate):
    times = Counter()

    def right_the_first_time(body):
        times[prompt_of(body)] += 1
        return "AB"[times[prompt_of(body)] > 1]

    server.respond = right_the_first_time
    logs = evaluate(TASKS[0], grader=None, limit=4, epochs=3, task_args={"judge": "none"})
    braintrace("score", "logs", "--out", "scored")
    pooled = summary(world.root / "scored")
    figure = pooled["headline"]["closed_broad_parsed"]
    assert figure["value"] == pytest.approx(1 / 3) == metrics(logs)["closed_broad_parsed"]
    assert (pooled["repeats"], figure["n"], len(server.questions)) == (3, 4, 12)
    assert pooled["changes"]["closed_broad_parsed"]["value"] == 1


def test_a_limit_renders_only_the_selected_samples_and_images_are_logged_on_request(
    world, server, braintrace, evaluate
):
    logs = evaluate(TASKS[0], grader=None, limit=1, task_args={"log_images": True, "judge": "none"})
    assert len(list(world.cache.rglob("*.png"))) == 2 and PNG_IN_BASE64 in content(logs)
    braintrace("score", logs[0].location, "--out", "scored")
    assert len(read_jsonl(world.root / "scored/records.jsonl")) == 1


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (failure(400), "error"),
        (completion("A", "abort"), "error"),
        (
            (400, {"error": {"message": "A too long", "code": "context_length_exceeded"}}, {}),
            "error",
        ),
        (completion("", "content_filter"), "rejected"),
    ],
)
def test_an_error_is_pending_in_inspects_metrics_and_in_braintrace_score(
    world, server, braintrace, evaluate, fault, status
):
    faults = [fault]
    server.respond = lambda body: faults.pop() if faults and body["model"] == "m" else answer(body)
    logs = evaluate(TASKS[0], limit=4, max_connections=1)
    is_pending = status == "error"
    assert math.isnan(metrics(logs)["closed_broad"]) == is_pending == metrics(logs)["pending"]
    braintrace("score", "logs", "--out", "scored", expect=3 if is_pending else 0)
    statuses = sorted(
        record["status"] for record in read_jsonl(world.root / "scored/records.jsonl")
    )
    assert statuses == [status, *["scored"] * 3]
    assert PNG_IN_BASE64 not in content(logs)


def test_an_unreadable_verdict_is_pending_and_score_asks_the_judge_again(
    world, server, braintrace, evaluate
):
    def unreadable_after_its_trial(body):
        return "No." if graded(body) and not is_probe(graded(body)) else answer(body)

    server.respond = unreadable_after_its_trial
    assert math.isnan(metrics(evaluate(TASKS[2], limit=2))["step_pass"])
    schema = json.dumps(server.audits[0]["response_format"])
    assert "criterion_met" in schema and "$ref" not in schema
    server.respond = answer
    braintrace("score", "logs", "--judge", "j", "--judge-url", server.url, "--out", "scored")
    assert values(world.root / "scored")["step_pass"] is not None


def test_the_model_is_not_asked_if_there_is_no_judge(server, evaluate):
    (log,) = evaluate(TASKS[2], grader=None, limit=2)
    assert "need a judge" in log.samples[0].error.message and not server.requests


@pytest.mark.slow
def test_the_command_finds_the_task_with_no_hook(world, server):
    world.fill()
    flags = [
        "--model",
        "openai-api/local/m",
        "--model-base-url",
        server.url,
        "-T",
        "judge=keywords",
        "-T",
        "sample=2",
    ]
    places = {
        "BRAINTRACE_NO_HOOK": 1,
        "LOCAL_API_KEY": "x",
        "XDG_DATA_HOME": world.root / "inspect",
    }
    name = "braintrace_eval/brainTRACE_3D"
    done = python(
        "-m", "inspect_ai._cli.main", "eval", name, *flags, "--display", "plain", env=places
    )
    assert "closed_3d" in done.stdout and len(server.questions) == 2


def test_a_swapped_model_stops_the_evaluation(world, server, braintrace, evaluate):
    def swapped(body):
        return completion(answer(body)) | ({"model": "other"} if server.questions[3:] else {})

    server.respond = swapped
    (log,) = evaluate(tasks.broad(judge="none"), grader=None, max_samples=1)
    assert len(server.questions) == 4 and log.status == "error"
    braintrace("score", "logs", "--settle-pending", "--out", "scored", expect=3)
    assert summary(world.root / "scored")["answered_by"] == ["m-2026-01-01"]


@pytest.mark.parametrize("log_images", [False, True])
def test_dropped_images_stop_the_evaluation_and_affected_replies_are_not_scored(
    world, server, braintrace, evaluate, log_images
):
    def blind(body):
        return completion("A", prompt_tokens=len(json.dumps(prompt_of(body))) // 4)

    server.respond, server.sees = blind, False
    task = tasks.broad(judge="none", log_images=log_images)
    (log,) = evaluate(task, grader=None, max_samples=1)
    assert any("drops images" in sample.error.message for sample in log.samples if sample.error)
    assert math.isnan(metrics([log])["closed_broad_parsed"]) and len(server.questions) < 5
    braintrace("score", "logs", "--out", "scored", expect=3)
    assert summary(world.root / "scored")["counts"]["scored"] == 0


def test_reasoning_cut_off_at_the_token_limit_is_pending_even_if_reported_as_stop(server, evaluate):
    server.respond = lambda _: "<think>The lesion"  # of 100 tokens
    logs = evaluate(tasks.broad(judge="none"), grader=None, limit=2, max_tokens=100)
    assert metrics(logs)["pending"] == 2
