import socket
import threading
import time

import pytest

from braintrace_eval.errors import IncompleteError, InputError
from braintrace_eval.models import (
    Budget,
    ChatClient,
    Endpoint,
    Prices,
    RejectedError,
    RequestFailedError,
    dispatch,
)
from tests.support.chat_server import completion, failure

HELLO = [{"role": "user", "content": "Hello"}]


def client(server, **how):
    return ChatClient(Endpoint("model", "m", server.url), **{"retries": 1} | how)


def test_retry_after_is_honoured(server):
    times = []

    def respond(_):
        times.append(time.monotonic())
        return "A" if len(times) > 1 else (429, {}, {"retry-after": "1"})

    server.respond = respond
    assert client(server).complete(HELLO, 9).text == "A" and times[1] - times[0] >= 1


def test_a_reasoning_model_is_learnt_once_and_what_was_sent_is_recorded(server):
    def respond(body):
        if "max_tokens" in body:
            return failure(
                400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            )
        return (
            failure(400, "'temperature' does not support 0")
            if "temperature" in body
            else completion(None, "length")
        )

    server.respond, chat = respond, client(server)
    replies = [chat.complete(HELLO, 9) for _ in range(2)]
    assert (
        replies[1].parameters == {"model": "m", "max_completion_tokens": 9}
        and len(server.requests) == 4
    )
    assert (replies[0].text, replies[0].finish_reason) == ("", "length")
    sent = client(server, reasoning_effort="low").complete(HELLO, 9).parameters
    assert (
        sent == {"model": "m", "max_completion_tokens": 9, "reasoning_effort": "low"}
        and len(server.requests) == 5
    )


def test_a_server_without_schemas_is_asked_without_one(server):
    server.respond = lambda body: (
        failure(400, "response_format is not supported") if "response_format" in body else "{}"
    )
    assert "response_format" not in client(server).complete(HELLO, 9, {"type": "object"}).parameters


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (failure(401, "Incorrect API key"), InputError),
        (failure(400, "API key not valid"), InputError),
        (failure(404, "The model `m` does not exist"), InputError),
        (failure(400, "At most 1 image(s) may be provided in one request."), InputError),
        (
            failure(
                400, "max_tokens is too large: 9. This model supports at most 4 completion tokens"
            ),
            InputError,
        ),
        (failure(400, "'max_tokens' is too large: 9. The maximum context length is 8"), InputError),
        (failure(400, "Invalid model name: safety-7b"), InputError),
        (failure(403, "Your account was flagged"), InputError),
        ((429, {}, {"retry-after": "86400"}), IncompleteError),
        (failure(429, "insufficient_quota"), IncompleteError),
        (failure(400, "This model's maximum context length is 4096 tokens"), RejectedError),
        (failure(400, "content_policy_violation"), RejectedError),
        (completion(None, "content_filter"), RejectedError),
        (failure(400, "Timeout while reading the image"), RequestFailedError),
        (failure(500), RequestFailedError),
        ((200, b"<html>", {}), RequestFailedError),
        ({"choices": []}, RequestFailedError),
        (completion(None, None), RequestFailedError),
    ],
)
def test_whose_fault_a_failure_is(server, reply, error):
    server.respond = lambda _: reply
    with pytest.raises(error):
        client(server).complete(HELLO, 9)


def test_a_silent_server_times_out(server):
    release = threading.Event()
    server.respond = lambda _: release.wait(30) and "late"
    with pytest.raises(RequestFailedError, match="timed out"):
        client(server, timeout=0.05, retries=0).complete(HELLO, 9)
    release.set()


def test_the_openai_key_goes_only_to_the_default_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(InputError, match="BRAINTRACE_JUDGE_KEY or OPENAI_API_KEY"):
        ChatClient(Endpoint("judge", "j"))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai-secret")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-admin-secret")
    monkeypatch.setenv("BRAINTRACE_JUDGE_KEY", "judge-secret")
    client(server).complete(HELLO, 9)
    assert server.keys == {"Bearer unused"}
    ChatClient(Endpoint("model", "m")).complete(HELLO, 9)
    ChatClient(Endpoint("judge", "j", server.url)).complete(HELLO, 9)
    assert server.keys == {"Bearer unused", "Bearer sk-openai-secret", "Bearer judge-secret"}


@pytest.mark.parametrize(
    "url", ["localhost:8000", "http://user:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret"]
)
def test_a_malformed_url_or_one_with_a_secret_is_refused(url):
    with pytest.raises(InputError) as refusal:
        Endpoint("model", "m", url)
    assert "secret" not in str(refusal.value)


def test_concurrency_is_bounded_and_a_budget_is_never_passed(server):
    server.latency, budget = 0.05, Budget({"model": Prices(1000, 0)}, limit=12.5)
    chat = client(server, budget=budget)
    undone = dispatch(list(map(str, range(30))), lambda _: chat.complete(HELLO, 9), 4, "")
    assert (len(undone), budget.spent) == (18, 12) and 1 < server.most_at_once <= 4


def test_a_dead_server_is_given_up_on():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        chat = ChatClient(
            Endpoint("model", "m", f"http://127.0.0.1:{closed.getsockname()[1]}"), retries=0
        )
        tried = []
        undone = dispatch(
            list(map(str, range(500))),
            lambda key: tried.append(key) or chat.complete(HELLO, 9),
            4,
            "",
        )
    assert len(undone) == 500 and len(tried) < 25


def test_a_long_row_of_requests_that_fail_does_not_stop_the_rest():
    def work(key):
        if int(key) < 40:
            raise RequestFailedError("this one")

    assert set(dispatch(list(map(str, range(100))), work, 1, "")) == set(map(str, range(40)))


def test_a_pause_longer_than_the_openai_client_takes_is_honoured(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    server.respond = lambda _: "A" if 300 in pauses else (429, {}, {"retry-after": "300"})
    assert client(server).complete(HELLO, 9).text == "A" and len(server.requests) == 2
