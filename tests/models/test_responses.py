"""OpenAI's Responses API, and Azure, through the real client."""

import json
from pathlib import Path

import pytest

from braintrace_eval.config.settings import Settings
from braintrace_eval.models import Endpoint, ModelOptions, open_model
from braintrace_eval.models.batch import manager, model
from tests.models.test_openai_chat import HELLO, ask, client
from tests.runner.test_modes import VIEW, images_in, said
from tests.support.chat_server import calling, completion, failure, fingerprints_of
from tests.support.data import case, closed, read_jsonl, summary
from tests.support.responses_api import as_response


@pytest.fixture
def openai(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-openai")
    monkeypatch.setattr(manager, "_PAUSE", 0)
    monkeypatch.setattr(model, "_FIRST_PAUSE", 0.001)
    return provider


def looking_twice(body):
    if "tools" not in body:
        return "Red." if images_in(body)[0].getpixel((0, 0))[0] else "Blue."
    if len(said(body)) == 2:
        return completion("A") | {"model": body["model"]}
    reply = calling(VIEW | {"position": 0.3 + len(said(body)) / 5})
    reply["choices"][0]["message"]["content"] = "Perhaps B. I will look."
    return reply | {"model": body["model"]}


@pytest.mark.parametrize("name", ["gpt-5.4", "gpt-5.5-pro", "gpt-4.1"])
@pytest.mark.parametrize("how", [[], ["--batch"]])
def test_the_responses_api_gives_the_same_images_and_scores_as_chat_completions(
    world, openai, server, braintrace, name, how
):
    world.fill()
    run = ["run", "--model", name, "--judge", "gpt-5.4-mini", "--no-report"]
    braintrace(*run, *how, "--out", "responses")
    braintrace(*run, "--base-url", server.url, "--judge-url", server.url, "--out", "chat")
    sent = openai.requests + openai.batched
    assert all("input" in body and body["store"] is False for body in sent)
    assert not any("input" in body for body in server.requests)
    figures = [summary(world.root / run)["headline"] for run in ("responses", "chat")]
    assert figures[0] == figures[1] and len(openai.jobs) == 2 * len(how)
    pixels = [
        {json.dumps(fingerprints_of(body)) for body in own if "Question:" in json.dumps(body)}
        for own in (sent, server.requests)
    ]
    assert pixels[0] == pixels[1] and len(pixels[0]) > 3


@pytest.mark.parametrize("name", ["gpt-5.4", "gpt-4.1"])
def test_the_viewer_carries_reasoning_between_turns_and_across_a_stop(
    world, openai, braintrace, name
):
    world.fill([closed("x")])
    run = ["run", "--model", name, "--mode", "viewer", "--retries", 0, "--out", "run"]
    openai.respond = lambda body: failure(500) if said(body) else looking_twice(body)
    braintrace(*run, expect=3)
    openai.respond = looking_twice
    braintrace(*run)
    last = [body for body in openai.requests if "tools" in body][-1]
    kinds = [item.get("type") or item["role"] for item in last["input"][2:]]
    turn = ["reasoning", "message", "function_call", "function_call_output", "user"]
    assert kinds == 2 * turn[name == "gpt-4.1" :] and len(images_in(last)) == 2
    assert last.get("reasoning") == ({"context": "all_turns"} if name == "gpt-5.4" else None)
    assert read_jsonl(world.root / "run/records.jsonl")[0]["prediction"] == "A"


def test_turns_saved_from_chat_completions_are_reused_with_the_responses_api(
    world, openai, server, braintrace
):
    world.fill([closed("x"), closed("y")])
    run = ["run", "--model", "gpt-5.4", "--mode", "viewer", "--retries", 0, "--concurrency", 1]
    server.respond = lambda body: failure(500) if len(server.requests) > 4 else looking_twice(body)
    braintrace(*run, "--base-url", server.url, "--out", "run", expect=3)
    openai.respond = looking_twice
    braintrace(*run, "--base-url", f"{openai.url}/responses", "--out", "run")
    answered = [body for body in openai.requests if "tools" in body and "temperature" not in body]
    assert [len(said(body)) for body in answered] == [1, 2]


def test_a_gateway_is_asked_through_the_api_that_it_has(world, openai, braintrace):
    world.fill([closed("x")])
    run = ["run", "--model", "gpt-5.4", "--mode", "viewer"]
    braintrace(*run, "--base-url", openai.url, "--out", "told-to-change")
    assert ["input" in body for body in openai.requests][:2] == [False, True]
    openai.before = lambda step: step == "response" and failure(404, "Not Found")
    assert "refuses the setting" in braintrace(
        *run, "--reasoning-effort", "low", "--out", "neither", expect=2
    )
    braintrace(*run[:3], "--out", "chat-alone")
    assert "input" not in openai.requests[-1]


def test_a_field_that_only_chat_completions_have_still_reaches_openai(world, openai, braintrace):
    world.fill([closed("x")])
    for field, is_response in (("seed", False), ("top_p", True)):
        braintrace("run", "--model", "gpt-4.1", "--request", f'{{"{field}": 1}}', "--out", field)
        assert (openai.requests[-1][field], "input" in openai.requests[-1]) == (1, is_response)


def test_openais_own_address_takes_the_responses_api_for_any_model(monkeypatch):
    monkeypatch.setenv("BRAINTRACE_MODEL_KEY", "k")
    for url in (None, "https://eu.api.openai.com/v1"):
        chat = open_model(ModelOptions(model="new", base_url=url), Settings())
        assert chat.path(chat.parameters(HELLO)) == "/responses"  # nothing is sent


def response(text="A", ending="stop", **changes):
    return as_response(completion(text, ending), {"model": "gpt-5.4", "input": []}) | changes


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (response(None, "length"), "length"),
        (response(None, "content_filter"), "rejected"),
        (response(None), "outage"),
        (response(status="cancelled"), "this_request"),
        (response(status="incomplete", incomplete_details={"reason": "steered"}), "this_request"),
        (response(status="failed", error={"code": "server_error", "message": "?"}), "this_request"),
        (response(error={"code": "image_content_policy_violation", "message": "No"}), "rejected"),
        (response(output=None), "this_request"),
    ],
)
def test_only_replies_that_the_model_ended_become_answers_but_all_are_charged(
    server, reply, outcome
):
    server.respond = lambda _: reply
    result = ask(client(f"{server.url}/responses", retries=0), HELLO._replace(max_tokens=200))
    assert (getattr(result, "kind", None) or result.finish_reason) == outcome
    assert result.usage.output_tokens == 100


@pytest.mark.parametrize("stated", ["length", "stop"])  # llama.cpp never states the first
def test_a_cut_off_response_is_asked_again_only_under_a_higher_limit(
    world, openai, braintrace, stated
):
    world.fill([closed("x")])
    openai.respond = lambda _: completion("A", stated)  # of 100 tokens
    for limit, asked in ((100, 1), (100, 1), (200, 2)):
        braintrace("run", "--model", "gpt-4.1", "--max-tokens", limit, "--out", "run")
        assert len(openai.questions) == asked


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("/openai/deployments/d/chat/completions", "/openai/deployments/d/chat/completions"),
        ("/", "/openai/deployments/d/chat/completions"),
        ("/openai/responses", "/openai/responses"),
    ],
)
def test_azures_dated_address_works_as_its_portal_shows_it(
    world, server, braintrace, monkeypatch, given, path
):
    world.fill([closed("x")])
    monkeypatch.setenv("BRAINTRACE_MODEL_KEY", "azure-secret")
    version = "?api-version=2025-04-01-preview"
    url = server.url.removesuffix("/v1") + given + version
    braintrace("run", "--model", "d", "--base-url", url, "--out", "run")
    Path("run/replies.jsonl").unlink()
    braintrace("run", "--out", "run")
    sent = [(at, headers["api-key"]) for at, headers in server.asked_at]
    assert sent == [(path + version, "azure-secret")] * 2


def test_azures_undated_address_is_completed():
    host = "https://lab.openai.azure.com"
    assert {Endpoint("model", "d", u).address for u in (host, f"{host}/openai/v1/")} == {
        f"{host}/openai/v1"
    }


def test_azures_image_limit_is_checked_before_anything_is_paid_for(world, server, braintrace):
    world.fill([closed("x"), case("c")])
    run = ["run", "--model", "gpt-4o", "--base-url", f"{server.url}?api-version=1", "--out", "run"]
    viewer = [*run, "--judge", "none", "--mode", "viewer", "--views"]
    assert "takes 50 images" in braintrace(*viewer, 51, expect=2) and not server.requests
    braintrace(*viewer, 50)
