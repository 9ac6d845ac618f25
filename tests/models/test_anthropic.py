"""Anthropic's own API, and `--request` for any provider."""

import json
import time
from pathlib import Path

import pytest

from braintrace_eval.config.settings import Settings
from braintrace_eval.models import Message, ModelOptions, Request, open_model
from tests.support.chat_server import answer, completion, failure, fingerprints_of, prompt_of
from tests.support.data import A, B, closed, read_jsonl, summary

HELLO = Request("k", (Message("system", "Be brief."), Message("user", "Hello")), 50)


def ask(provider, sent=HELLO, **options):
    options = ModelOptions(model="claude", backend="anthropic", base_url=provider.url, **options)
    ((_, result),) = open_model(options, Settings(retries=0)).generate([sent])
    return result


def test_anthropic_gets_the_same_text_and_images_and_gives_the_same_summary(
    world, provider, braintrace
):
    world.fill()
    sent = []
    for name, flags in {
        "own": [],
        "theirs": ["--backend", "anthropic", "--judge-backend", "anthropic"],
    }.items():
        provider.requests.clear()
        braintrace(
            "run", *provider.as_model_and_judge, *flags, "--out", name, "--cache", f"{name}-cache"
        )
        sent.append(sorted((prompt_of(body), fingerprints_of(body)) for body in provider.questions))
    assert sent[0] == sent[1] and summary(world.root / "own") == summary(world.root / "theirs")
    assert provider.questions[0]["system"].startswith("You are a neuroradiologist")
    assert (
        "maxItems"
        not in provider.audits[0]["output_config"]["format"]["schema"]["properties"]["slot_results"]
    )
    provider.requests.clear()
    Path("theirs/verdicts.jsonl").unlink()
    Path("theirs/records.jsonl").unlink()
    braintrace("score", "theirs", "--cache", "empty")
    assert "output_config" in provider.audits[0]  # the folder remembers its judge's backend


def test_reasoning_is_asked_for_without_a_temperature_and_is_no_part_of_the_answer(provider):
    provider.respond = lambda _: "B"
    assert ask(provider, reasoning_effort="high").text == "B"
    ask(provider)
    ask(
        provider,
        reasoning_effort="low",
        request={"thinking": {"type": "enabled", "budget_tokens": 1024}},
    )
    thinking, plain, manual = provider.requests
    assert (thinking["thinking"], thinking["output_config"]) == (
        {"type": "adaptive"},
        {"effort": "high"},
    )
    assert "temperature" not in thinking and plain["temperature"] == 0 and "thinking" not in plain
    assert manual["thinking"] == {"type": "enabled", "budget_tokens": 1024}


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (completion("A", "length"), "length"),
        (completion("", "content_filter"), "rejected"),
        (completion("I cannot", "content_filter"), "content_filter"),
        (completion("A", "pause_turn"), "this_request"),
        (completion("A", "model_context_window_exceeded"), "limit"),
        (failure(529, "Overloaded"), "outage"),
        (failure(400, "prompt is too long: 210000 tokens > 200000 maximum"), "limit"),
    ],
)
def test_only_replies_that_the_model_itself_ended_become_answers(provider, reply, outcome):
    provider.respond = lambda _: reply
    result = ask(provider)
    assert (getattr(result, "kind", None) or result.finish_reason) == outcome


def test_a_refused_temperature_or_schema_is_left_out(provider):
    def respond(body):
        if "temperature" in body:
            return failure(400, "`temperature` is deprecated for this model.")
        return (
            failure(400, "This model does not support output format")
            if "output_config" in body
            else "{}"
        )

    provider.respond = respond
    reply = ask(provider, HELLO._replace(schema={"type": "object"}))
    assert reply.parameters == {"model": "claude", "max_tokens": 50}


def test_shared_images_are_cached_once_and_the_others_not_at_all(world, provider, braintrace):
    world.fill([closed("x", (A,)), closed("alone", (B,)), closed("y", (A,)), closed("z", (A,))])
    cached = set()

    def respond(body):
        if "cache_control" not in json.dumps(body):
            return answer(body)
        was_there = json.dumps(fingerprints_of(body)) in cached
        time.sleep(0.1)
        cached.add(json.dumps(fingerprints_of(body)))
        kind = "cache_read_input_tokens" if was_there else "cache_creation_input_tokens"
        return completion("A", prompt_tokens=10) | {"cache": {kind: 2000}}

    provider.respond = respond
    flags = ["--backend", "anthropic", "--base-url", provider.url, "--judge", "none"]
    braintrace("run", "--model", "claude-haiku-4-5", *flags, "--out", "run")
    usages = read_jsonl(world.root / "run/usage.jsonl")
    assert sorted(
        (u.get("cache_write_tokens", 0), u.get("cache_read_tokens", 0)) for u in usages
    ) == [
        (0, 0),
        (0, 2000),
        (0, 2000),
        (2000, 0),
    ]
    total = json.loads(Path("run/usage.json").read_text())["model"]
    uncached = total["input_tokens"] - 6000
    assert total["cost"] == pytest.approx((uncached + 2000 * 1.25 + 4000 * 0.1 + 400 * 5) / 1e6)


def test_the_anthropic_key_is_sent_only_to_anthropics_address(
    world, provider, braintrace, monkeypatch
):
    world.fill([closed("x")])
    run = ["run", "--model", "claude", "--backend", "anthropic", "--judge", "none"]
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url.removesuffix("/v1"))
    assert "ANTHROPIC_API_KEY" in braintrace(*run, "--out", "a", expect=2)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-secret")
    braintrace(*run, "--out", "a", "--base-url", provider.url)
    assert provider.keys == {"unused"}
    braintrace(*run, "--out", "b")
    assert provider.keys == {"unused", "sk-ant-secret"}


@pytest.mark.parametrize("how", [[], ["--backend", "anthropic"], ["--batch"]])
def test_request_fields_reach_the_model_alone_and_are_a_setting_of_the_run(
    world, provider, braintrace, how
):
    world.fill()
    run = ["run", *provider.as_model_and_judge, *how, "--out", "run"]
    braintrace(*run, "--request", '{"top_k": 5}')
    sent = provider.requests + provider.batched
    assert {(body["model"], body.get("top_k")) for body in sent} == {("m", 5), ("j", None)}
    assert "other settings: request" in braintrace(*run, "--request", '{"top_k": 6}', expect=2)
    braintrace("submit", "run", "--name", "m", "--out", "s")
    assert '"top_k": 5' in Path("s/submission.json").read_text()
    braintrace("verify", "s")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("{'top_p': 1}", "must be a JSON object"),
        ("[1]", "must be a JSON object"),
        ('{"top_p": NaN}', "must be a JSON object"),
        ('{"messages": []}', "cannot set messages"),
        ('{"temperature": 1}', "use --temperature"),
        ('{"api_key": "k"}', "put keys in the environment"),
    ],
)
def test_an_invalid_request_flag_is_refused_with_its_cause(braintrace, given, cause):
    assert cause in braintrace("run", "--model", "m", "--request", given, "--out", "r", expect=2)
