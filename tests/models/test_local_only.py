"""Nothing here may leave the machine even if the guard fails: other hosts cannot be looked up."""

import socket

import pytest

import brainTRACE
from braintrace_eval.items import release
from braintrace_eval.models import Endpoint
from tests.support.chat_server import ChatServer
from tests.support.data import closed, write_jsonl

ELSEWHERE = "http://elsewhere.invalid/v1"


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    real, tried = socket.getaddrinfo, []

    def look_up(host, *more, **named):
        if host != "127.0.0.1":
            tried.append(host)
            raise socket.gaierror(host)
        return real(host, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    yield
    assert not tried


@pytest.mark.parametrize(
    ("host", "is_here"),
    [
        ("localhost", True),
        ("LOCALHOST", True),
        ("127.8.0.1", True),
        ("[::1]", True),
        ("0.0.0.0", True),
        ("localhost.example.com", False),
        ("127.0.0.1.example.com", False),
        ("10.0.0.5", False),
        ("node17", False),
    ],
)
def test_only_a_loopback_address_is_this_machine(host, is_here):
    assert Endpoint("model", "m", f"http://{host}:8000/v1").is_on_this_machine is is_here


@pytest.mark.parametrize("more", [[], ["--dry-run"], ["--batch"]])
def test_a_remote_model_or_the_default_judge_is_refused_before_any_request(
    world, server, braintrace, more, monkeypatch
):
    monkeypatch.setattr(release, "SHA256", world.fill().select().items.sha256)
    run = ["run", "--model", "m", "--local-only", "--out", "run", *more]
    assert "judge gpt-5.4-mini-2026-03-17 is at OpenAI" in braintrace(
        *run, "--base-url", server.url, expect=2
    )
    own_judge = ["--judge", "j", "--judge-url", server.url]
    assert "model m is at elsewhere.invalid" in braintrace(
        *run, *own_judge, "--base-url", ELSEWHERE, expect=2
    )
    assert "model m is at Anthropic" in braintrace(
        *run, *own_judge, "--backend", "anthropic", expect=2
    )
    assert not server.requests


def test_the_local_only_variable_covers_every_sender_and_no_argument_overrides_it(
    world, server, braintrace, monkeypatch
):
    world.fill()
    braintrace("run", *server.as_model_and_judge, "--out", "run", "--local-only")
    braintrace("submit", "run", "--name", "m", "--out", "board/m")
    answers = write_jsonl(world.root / "p.jsonl", [{"id": "open_0", "text": "It grew."}])
    monkeypatch.setenv("BRAINTRACE_LOCAL_ONLY", "1")
    monkeypatch.setenv("OPENAI_BASE_URL", ELSEWHERE)
    monkeypatch.setenv("BRAINTRACE_JUDGE", "j")
    for command in (
        ["score", answers, "--out", "scored"],
        ["agreement", "probe"],
        ["ablate", "run", "--base-url", ELSEWHERE],
        ["verify", "board", "--rejudge", 1],
        ["leaderboard", "board", "--out", "site", "--judge", "j"],
        ["submit", "run", "--name", "m", "--out", "again", "--to", "lab/board"],
        ["run", "--model", "m", "--backend", "local-chat-completions", "--out", "other"],
    ):
        assert "--local-only" in braintrace(*command, expect=2), command
    with pytest.raises(brainTRACE.InputError, match="--local-only"):
        brainTRACE.run(pytest.fail, out="function", local_only=False)
    monkeypatch.setenv("BRAINTRACE_LOCAL_ONLY", "maybe")
    assert "local_only" in braintrace("agreement", "probe", expect=2)


def test_local_only_requests_use_no_proxy_and_follow_no_redirect(
    world, server, braintrace, monkeypatch
):
    world.fill([closed("x")])
    run = ["run", "--model", "m", "--base-url", server.url, "--local-only", "--retries", 0]
    with ChatServer() as further:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", further.url.removesuffix("/v1"))
        braintrace(*run, "--out", "proxied")
        server.respond = lambda _: (307, {}, {"location": f"{further.url}/chat/completions"})
        braintrace(*run, "--out", "redirected", expect=3)
    assert not further.requests
