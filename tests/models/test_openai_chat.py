import threading
import time
from contextlib import suppress
from email.utils import formatdate

import pytest

from braintrace_eval.concurrency.threads import Workers
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.models import (
    Budget,
    Decoding,
    Endpoint,
    Failure,
    Message,
    ModelOptions,
    Request,
    open_model,
)
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.models.retries import Retries
from tests.support.chat_server import completion, failure

HELLO = Request("key", (Message("user", "Hello"),), 9)


def client(url, role="model", timeout=600, retries=1, **options):
    settings = Settings(retries=retries, timeout=timeout)
    return open_model(ModelOptions(model="m", base_url=url, **options), settings, role)


def ask(model, request=HELLO):
    """As a run asks, with retries."""
    dispatcher, results = Dispatcher("model", lambda: model, Workers(), Budget()), []

    def save(responses):
        results.extend(result for _, result in responses)
        list(dispatcher.accept(responses))

    dispatcher.waiting.append(request)
    with suppress(InputError):
        dispatcher.run(save)
    return Failure.stopping(dispatcher.stop) if dispatcher.stop else results[-1]


def test_retry_after_is_honoured(server):
    times = []

    def respond(_):
        times.append(time.monotonic())
        return "A" if len(times) > 1 else (429, {}, {"retry-after": "1"})

    server.respond = respond
    assert ask(client(server.url)).text == "A" and times[1] - times[0] >= 1


def test_refused_parameters_are_detected_once_and_the_sent_ones_are_recorded(server):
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

    server.respond, chat = respond, client(server.url)
    replies = [ask(chat) for _ in range(2)]
    assert (
        replies[1].parameters == {"model": "m", "max_completion_tokens": 9}
        and len(server.requests) == 4
    )
    assert (replies[0].text, replies[0].finish_reason) == ("", "length")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("gpt-5.4", {"max_completion_tokens": 9, "store": False}),
        ("qwen3-vl", {"max_tokens": 9, "temperature": 0}),
    ],
)
def test_temperature_and_max_tokens_are_omitted_only_for_openai_reasoning_models(
    server, model, expected
):
    options = ModelOptions(model=model, base_url=server.url, reasoning_effort="low")
    sent = ask(open_model(options, Settings())).parameters
    assert sent == {"model": model, "reasoning_effort": "low", **expected}
    assert Decoding.of(options).temperature == expected.get("temperature")


def test_a_server_without_schemas_is_asked_without_one(server):
    server.respond = lambda body: (
        failure(400, "response_format is not supported") if "response_format" in body else "{}"
    )
    assert (
        "response_format"
        not in ask(client(server.url), HELLO._replace(schema={"type": "object"})).parameters
    )


@pytest.mark.parametrize(
    ("reply", "expected"),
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
        (failure(400, "This model's maximum context length is 4096 tokens"), "limit"),
        (failure(400, "content_policy_violation"), "rejected"),
        (completion(None, "content_filter"), "rejected"),
        (failure(400, "Timeout while reading the image"), "this_request"),
        (failure(500), "this_request"),
        ((200, b"<html>", {}), "this_request"),
        ({"choices": []}, "this_request"),
        (completion(None, None), "this_request"),
    ],
)
def test_each_server_error_is_classified(server, reply, expected):
    server.respond = lambda _: reply
    result = ask(client(server.url))
    assert result.kind == expected if result.stop is None else isinstance(result.stop, expected)


def test_a_silent_server_times_out(server):
    release = threading.Event()
    server.respond = lambda _: release.wait(30) and "late"
    assert "timed out" in ask(client(server.url, timeout=0.05, retries=0)).reason
    release.set()


def test_the_openai_key_goes_only_to_the_default_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(InputError, match="BRAINTRACE_JUDGE_KEY or OPENAI_API_KEY"):
        client(None, "judge")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai-secret")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-admin-secret")
    monkeypatch.setenv("BRAINTRACE_JUDGE_KEY", "judge-secret")
    ask(client(server.url))
    assert server.keys == {"Bearer unused"}
    ask(client(None))
    ask(client(server.url, "judge"))
    assert server.keys == {"Bearer unused", "Bearer sk-openai-secret", "Bearer judge-secret"}


@pytest.mark.parametrize(
    "url", ["localhost:8000", "http://user:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret"]
)
def test_a_malformed_url_or_one_with_a_secret_is_refused(url):
    with pytest.raises(InputError) as refusal:
        Endpoint("model", "m", url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("as_date", [False, True])
def test_long_pauses_are_honoured_up_to_a_quarter_of_an_hour_in_all(server, as_date):
    pause = formatdate(time.time() + 400, usegmt=True) if as_date else "400"
    server.respond = lambda _: (429, {}, {"retry-after": pause})
    ((_, busy),) = client(server.url).generate([HELLO])
    retries = Retries(4)
    assert [retries.pause_after("key", busy) for _ in range(2)] == [pytest.approx(400, abs=30)] * 2
    with pytest.raises(IncompleteError, match="asks for a pause"):
        retries.pause_after("key", busy)


@pytest.mark.parametrize("status", [404, 503])
def test_a_server_that_goes_away_after_a_reply_is_an_outage(server, status):
    model = client(server.url, "judge")
    ask(model)
    server.respond = lambda _: failure(status)
    assert ask(model).kind == "outage"
    server.respond = lambda _: failure(401)
    assert "BRAINTRACE_JUDGE_KEY" in ask(model).reason
