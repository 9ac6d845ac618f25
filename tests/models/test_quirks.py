"""Settings that a model refuses or ignores, and replies that only some providers give."""

import json
from pathlib import Path

import pytest

from braintrace_eval.core.errors import InputError
from braintrace_eval.models.providers import anthropic_api
from braintrace_eval.runs import RunFolder
from tests.models.test_openai_chat import ask, client
from tests.runner.test_modes import VIEW, in_turn, said
from tests.support import provider_server
from tests.support.chat_server import calling, completion, failure, prompt_of
from tests.support.data import closed, read_jsonl, summary, write_jsonl


def claude(provider, name, *more):
    served = ["--backend", "anthropic", "--base-url", provider.url, "--judge", "none"]
    return ["run", "--model", name, *served, "--out", "run", *more]


def taking_only(kinds):
    def respond(body):
        if (kind := body["thinking"]["type"]) not in kinds:
            return failure(400, f'"thinking.type.{kind}" is not supported for this model.')
        assert 1024 <= body["thinking"].get("budget_tokens", 1024) < body["max_tokens"]
        assert ("output_config" in body) == (kind == "adaptive")
        return "A"

    return respond


@pytest.mark.parametrize(
    ("name", "effort", "kind", "requests"),
    [
        ("claude-haiku-4-5", "high", "enabled", 1),
        ("claude-sonnet-4-20250514", "low", "enabled", 1),
        ("claude-opus-4-6", "low", "adaptive", 1),
        ("claude-opus-4-10", "low", "adaptive", 1),
        ("claude-haiku-5-5", "none", "disabled", 1),
        ("claude-sonnet-5-5", "none", "between_tools", 1),
        ("renamed", "low", "enabled", 2),
        ("renamed", "none", "between_tools", 2),
    ],
)
def test_each_claude_model_gets_the_thinking_parameter_that_it_accepts(
    world, provider, braintrace, name, effort, kind, requests
):
    world.fill([closed("x")])
    provider.respond = taking_only([kind])
    braintrace(*claude(provider, name, "--reasoning-effort", effort))
    assert len(provider.questions) == requests


@pytest.mark.parametrize("how", [[], ["--batch"]])
def test_a_model_that_always_thinks_is_not_reported_as_not_thinking(
    world, provider, braintrace, how
):
    world.fill()
    provider.respond = taking_only(["adaptive"])
    run = claude(provider, "claude-opus-5-5", "--reasoning-effort", "none", *how)
    assert "Change --reasoning-effort" in braintrace(*run, expect=2)
    assert len(provider.requests) <= 8 and not provider.jobs


@pytest.mark.parametrize(
    ("said", "named"),
    [
        ("Unknown parameter: 'top_k'.", "top_k .*Change --request"),
        ("top_k: Extra inputs are not permitted", "top_k .*Change --request"),
        ('Invalid JSON payload received. Unknown name "top_k": Cannot find field.', "top_k"),
        ("Unsupported value: 'reasoning_effort' does not support 'low'", "--reasoning-effort"),
        ("Unsupported value: 'low' is not supported with this model.", "--reasoning-effort"),
        ("reasoning_effort: Input 'low' does not match any of the expected", "--reasoning-effort"),
        ("The image is invalid. Request: {'top_k': 5, 'reasoning_effort': 'low'}", None),
        ("messages.1.content: top_k is not supported here", None),
        ("The upstream took too long. Contact support.", None),
    ],
)
def test_any_refusal_of_a_setting_names_it(server, said, named):
    server.respond = lambda _: failure(400, said)
    result = ask(client(server.url, request={"top_k": 5}, reasoning_effort="low"))
    if named:
        with pytest.raises(InputError, match=f"refuses the setting.*{named}"):
            raise result.stop
    else:
        assert not result.stop


def test_a_setting_that_was_accepted_is_not_blamed_for_a_later_error(server):
    model = client(server.url, request={"top_k": 5})
    ask(model)
    server.respond = lambda _: failure(400, "One replica does not support top_k")
    assert not ask(model).stop


@pytest.fixture
def interleaved(monkeypatch):
    """Claude thinks again before its second call."""
    as_message = provider_server.as_message

    def with_more(status, reply):
        message = as_message(status, reply)
        if message.get("stop_reason") == "tool_use":
            between = [{"type": "text", "text": "And"}, {"type": "redacted_thinking", "data": "d"}]
            message["content"][2:2] = between
        return message

    monkeypatch.setattr(provider_server, "as_message", with_more)


def blocks_sent_back(provider):
    return [block["type"] for block in provider.requests[-1]["messages"][1]["content"]]


def test_thinking_blocks_are_sent_back_in_order_even_after_resuming(
    world, provider, braintrace, interleaved
):
    world.fill([closed("x")])
    run = claude(provider, "m", "--mode", "viewer", "--retries", 0)
    provider.respond = in_turn(calling(VIEW, VIEW), failure(500))
    braintrace(*run, expect=3)
    assert blocks_sent_back(provider) == (
        in_order := ["thinking", "tool_use", "text", "redacted_thinking", "tool_use"]
    )
    provider.respond = in_turn(None, completion("A"))
    braintrace(*run)
    assert blocks_sent_back(provider) == in_order


def test_a_turn_saved_in_format_1_resumes_with_its_thinking(world, provider, braintrace):
    world.fill([closed("x")])
    run = claude(provider, "m", "--mode", "viewer", "--retries", 0)
    provider.respond = in_turn(calling(VIEW), failure(500))
    braintrace(*run, expect=3)
    (turn,) = read_jsonl(path := Path("run/turns.jsonl"))
    turn["reply"]["thinking"] = turn["reply"].pop("content")[:1]
    write_jsonl(path, [turn | {"format_version": 1}])
    provider.respond = in_turn(None, completion("A"))
    braintrace(*run)
    assert blocks_sent_back(provider) == ["thinking", "tool_use"]


def test_calls_that_claude_discards_are_not_run(world, provider, braintrace, monkeypatch):
    world.fill([closed("x")])
    read_calls = anthropic_api.AnthropicChat._read_calls

    def as_failed(chat, body):
        failed = body["stop_reason"] == "tool_use"
        return read_calls(
            chat, body | {"stop_reason": "schema_enforcement_failed"} if failed else body
        )

    monkeypatch.setattr(anthropic_api.AnthropicChat, "_read_calls", as_failed)
    provider.respond = lambda body: completion("A") if "malformed" in str(body) else calling(VIEW)
    braintrace(*claude(provider, "m", "--mode", "viewer"))
    assert read_jsonl(Path("run/replies.jsonl"))[0]["views_used"] == 0


MALFORMED = completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL")


@pytest.mark.parametrize("mode", ["single", "viewer"])
def test_a_model_that_only_makes_malformed_calls_is_scored_incorrect(
    world, server, braintrace, mode
):
    world.fill([closed("x")])
    server.respond = lambda _: MALFORMED
    braintrace("run", *server.as_model_and_judge, "--mode", mode, "--out", "run")
    result = summary(world.root / "run")
    assert result["counts"]["scored"] == 1 and not result["headline"]["closed_broad"]["value"]


def test_the_model_is_told_of_a_malformed_call_and_can_continue(world, server, braintrace):
    world.fill([closed("x")])
    replies = iter([MALFORMED, calling(VIEW), "A"])
    server.respond = lambda _: next(replies)
    braintrace("run", *server.as_model_and_judge, "--mode", "viewer", "--out", "run")
    assert "malformed" in prompt_of(server.requests[1]) and not said(server.requests[1])
    assert read_jsonl(Path("run/replies.jsonl"))[0]["views_used"] == 1


def test_half_a_surrogate_pair_anywhere_in_a_reply_is_harmless(world, server, braintrace):
    world.fill([closed("x")])
    odd = calling(VIEW)
    odd["choices"][0]["message"]["tool_calls"][0] |= {"id": "a\ud83d", "extra_content": ["\udc00"]}
    server.serves, server.respond = "m\ud83d", in_turn(odd, "A")
    braintrace("run", *server.as_model_and_judge, "--mode", "viewer", "--out", "run")
    assert summary(world.root / "run")["counts"]["scored"] == 1


@pytest.mark.parametrize(
    ("asked", "serves", "recorded"),
    [
        ("gemini-3.6-flash", None, None),
        ("gemini-2.5-pro", "gemini-3.8-flash", None),
        ("gemini-3.1-pro", None, 0),
    ],
)
def test_a_temperature_that_is_ignored_is_not_recorded_and_the_run_resumes(
    world, server, braintrace, asked, serves, recorded
):
    world.fill()
    server.serves = serves
    run = ["run", "--model", asked, "--base-url", server.url, "--judge", "none", "--out", "run"]
    for scope in (["--sample", 1], []):
        braintrace(*run, *scope)
        assert json.loads(Path("run/run.json").read_text())["decoding"]["temperature"] == recorded
    replies = RunFolder("run").replies.read()
    assert {r.parameters.get("temperature") for r in replies if r.text} == {recorded}
