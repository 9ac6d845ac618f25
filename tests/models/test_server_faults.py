"""A server's fault is never the model's score."""

import json
from pathlib import Path

import pytest

from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.models import Reply
from tests.models.test_openai_chat import HELLO, ask, client
from tests.support.chat_server import answer, completion, failure, prompt_of
from tests.support.data import closed, read_jsonl, summary, write_jsonl

CASES = read_jsonl(Path(__file__).parents[1] / "data" / "server-replies.jsonl")


def error(status, message, accept):
    return {
        "name": message[:50],
        "status": status,
        "body": {"error": {"message": message}},
        "accept": [accept],
    }


def ended(reason, text, accept, **more):
    body = completion(text, reason, **more)
    return {"name": f"{reason}, {text!r}", "status": 200, "body": body, "accept": [accept]}


def written(reason, text, tokens, accept):
    case = ended(reason, text, accept)
    case["body"]["usage"] = {"prompt_tokens": 1000, "completion_tokens": tokens}
    return case | {"name": f"{case['name']}, {tokens} tokens"}


# Model-written, in the manner of each provider.
MORE = [
    error(400, "request (5000 tokens) exceeds the available context size (4096 tokens)", "pending"),
    error(400, "prompt is too long: 250000 tokens > 200000 maximum", "pending"),
    error(400, "The image is too large for our safety margin", "pending"),
    error(400, "The content filter service is unavailable", "pending"),
    error(500, "content_filter crashed", "pending"),
    error(429, "You exceeded your current quota. Quota exceeded: requests_per_minute", "pending"),
    error(429, "Rate limit reached on requests per day (RPD)", "quota"),
    error(403, "Key spending limit reached", "quota"),
    error(402, "Payment required", "quota"),
    error(500, "image input is not supported - hint: provide the mmproj", "stops"),
    error(400, "max_completion_tokens is too large: 9000", "stops"),
    error(403, "Your input was flagged for violence", "rejected"),
    error(400, "Your request was rejected by our safety system", "rejected"),
    error(200, "content_filter", "rejected"),
    error(200, "insufficient_quota", "quota"),
    ended("abort", "The lesion is", "pending"),
    ended("tool_calls", "", "pending"),
    ended("MAX_TOKENS", "The lesion is", "cut off"),
    ended("length", "The lesion is", "pending", prompt_tokens=4096 - 100),
    ended("SAFETY", None, "rejected"),
    ended("content_filter", "I cannot help.", "answer"),
    ended("stop", "", "answer"),
    ended(None, "C", "answer"),
    ended("stop", None, "pending"),
    written("stop", None, 0, "pending"),
    written("stop", "", 0, "pending"),
    written("stop", "\n", 180, "pending"),
    written("stop", None, 1, "answer"),
    written("stop", "<think>The lesion is", 2048, "cut off"),
    written(None, "Okay, let me look at the lesion", 2048, "cut off"),
    written("stop", "<think>Left.</think>C", 2048, "answer"),
    error(400, "bio_policy", "rejected"),
]


def as_reply(case):
    body = case["body"]
    return case["status"], body.encode() if isinstance(body, str) else body, {"retry-after-ms": "1"}


def consequence(result):
    if isinstance(result, Reply):
        return "cut off" if result.finish_reason == "length" else "answer"
    if result.stop:
        return {IncompleteError: "quota", InputError: "stops"}[type(result.stop)]
    return "rejected" if result.kind == "rejected" else "pending"


@pytest.mark.parametrize("case", CASES + MORE, ids=lambda case: case["name"])
def test_each_failure_has_the_same_consequence_before_and_after_a_reply(server, case):
    model, request = client(server.url), HELLO._replace(max_tokens=2048)
    for _ in range(2):
        server.respond = lambda _: as_reply(case)
        server.requests.clear()
        found = consequence(ask(model, request))
        assert found in case["accept"]
        assert len(server.requests) == 1 or found == "pending"
        server.respond = lambda _: "A"
        assert ask(model).text == "A"


@pytest.fixture
def run(world, server):
    world.fill([closed(f"x{n}") for n in range(8)])
    how = ["--judge", "none", "--ablation", "no_image", "--concurrency", 1, "--retries", 2]
    return ["run", "--model", "m", "--base-url", server.url, *how, "--out", "run"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_failure_midway_ends_the_command_as_it_should(world, server, braintrace, run, case):
    server.respond = lambda _: "A" if len(server.requests) <= 5 else as_reply(case)
    accepted = case["accept"][0]
    braintrace(*run, expect={"pending": 3, "quota": 3, "cut off": 3, "stops": 2}.get(accepted, 0))
    if accepted in ("quota", "stops"):
        assert len(server.requests) == 6
    if accepted != "stops":
        counted = {"cut off": "cut_off", "rejected": "rejected"}.get(accepted, "pending")
        assert summary(world.root / "run")["counts"][counted] == 3


def test_a_short_context_names_its_setting_and_the_run_completes_once_it_is_raised(
    server, braintrace, run
):
    server.respond = lambda _: failure(400, "exceeds the available context size")
    assert "--ctx-size" in braintrace(*run, expect=3) and len(server.requests) == 8
    server.respond = answer
    braintrace(*run)


def test_a_filtered_request_is_asked_again_only_on_request(world, server, braintrace, run):
    server.respond = lambda _: "A" if len(server.requests) > 2 else failure(400, "content_filter")
    for _ in range(2):
        braintrace(*run)
        assert summary(world.root / "run")["counts"]["rejected"] == 2 and len(server.requests) == 8
    assert "2 because --retry-rejected" in braintrace(*run, "--retry-rejected")
    assert summary(world.root / "run")["counts"]["scored"] == 8 and len(server.requests) == 10


def test_a_request_that_the_last_release_rejected_as_too_long_is_sent_again(
    world, server, braintrace, run
):
    braintrace(*run)
    path = world.root / "run/replies.jsonl"
    long, filtered, empty, *others = read_jsonl(path)
    rejected = {"status": "rejected", "text": None}
    old = [
        long | rejected | {"note": "HTTP 400: " + json.dumps(CASES[0]["body"])},
        filtered | rejected | {"note": "HTTP 400: " + json.dumps(CASES[-1]["body"])},
        empty | {"text": "", "finish_reason": "insufficient_system_resource"},
    ]
    write_jsonl(path, old + others)
    assert "2 of 8 instances are pending" in braintrace("score", "run", expect=3)
    server.requests.clear()
    assert "Reusing 6 saved replies" in braintrace(*run)
    assert sorted(map(prompt_of, server.requests)) == sorted([long["prompt"], empty["prompt"]])


def test_a_reasoning_run_that_began_without_a_temperature_resumes_without_one(
    world, server, braintrace, run
):
    braintrace(*run, "--reasoning-effort", "low", "--sample", 1)
    path = world.root / "run/run.json"
    info = json.loads(path.read_text())
    path.write_text(json.dumps(info | {"decoding": info["decoding"] | {"temperature": None}}))
    braintrace(*run, "--reasoning-effort", "low")
    assert ["temperature" in body for body in server.requests] == [True] + [False] * 7
