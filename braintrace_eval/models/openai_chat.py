"""Any OpenAI-compatible server, through the `openai` client, whose retries honour Retry-After."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import openai
from pybase64 import b64encode_as_string
from pydantic_core import to_json

from braintrace_eval.errors import IncompleteError
from braintrace_eval.evidence.cached_images import read_png
from braintrace_eval.feedback import log
from braintrace_eval.models.budget import CHARACTERS_PER_TOKEN, TOKENS_PER_IMAGE, Usage
from braintrace_eval.models.completions import CUT_OFF, read_completion, read_error
from braintrace_eval.models.concurrency import concurrently
from braintrace_eval.models.dropped_images import ImagesDroppedError, ImageWatch
from braintrace_eval.models.endpoint import Endpoint, Role
from braintrace_eval.models.failures import Consequence, quoted, rule_for
from braintrace_eval.models.model import Failure, Message, Reply, Request, Response
from braintrace_eval.models.options import ModelOptions
from braintrace_eval.settings import Settings

_CONCURRENCY = 8
_ASKS_FOR_GARBAGE = 3
_TOKENS_TO_COUNT_BY = 16  # the fewest that every provider lets a reply have
_CLIENT_WAITS, _LONGEST_WAIT = 120, 900  # seconds of Retry-After: the `openai` client's, and ours
_REFUSES_TEMPERATURE = re.compile(r"temperature(?!\W{0,3}: ?\d)", re.I)  # not an echoed request
_NOT_ABOUT_A_FIELD = (
    Consequence.SETTING,
    Consequence.LIMIT,
    Consequence.CUT_OFF,
    Consequence.FILTERED,
)
_REFUSES_FORMAT = re.compile(r"response_format|json_schema|json_object|structured|guided", re.I)


def _as_sent(message: Message) -> dict[str, Any]:
    if not message.images:  # text-only servers may refuse a list of parts
        return {"role": message.role, "content": message.text}
    encoded = (b64encode_as_string(read_png(path)) for path in message.images)
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}}
        for png in encoded
    ]
    return {"role": message.role, "content": [*parts, {"type": "text", "text": message.text}]}


def _estimated_usage(request: Request, reply: Reply, role: Role) -> Usage:
    given = sum(
        len(message.text) // CHARACTERS_PER_TOKEN + len(message.images) * TOKENS_PER_IMAGE
        for message in request.messages
    )
    is_cut_off = reply.finish_reason == CUT_OFF
    written = request.max_tokens if is_cut_off else len(reply.text) // CHARACTERS_PER_TOKEN
    return Usage(role=role, input_tokens=given, output_tokens=written, estimated=True)


def _spare_hopeless_retries(response: Any) -> None:
    """The client would retry a spent quota like any 429, but obeys this header."""
    if response.is_error:
        response.read()
        consequence = rule_for(response.status_code, response.text).consequence
        if consequence not in (Consequence.PASSING, Consequence.OUTAGE):
            response.headers["x-should-retry"] = "false"


class OpenAIChat:
    """It learns which parameters a server refuses, and stops sending them."""

    def __init__(self, options: ModelOptions, settings: Settings, role: Role) -> None:
        self._endpoint = Endpoint(role, options.model, options.base_url)
        self._openai = openai.OpenAI(
            api_key=self._endpoint.key(),
            base_url=self._endpoint.url,
            max_retries=settings.retries,
            timeout=openai.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
            http_client=openai.DefaultHttpxClient(
                event_hooks={"response": [_spare_hopeless_retries]}
            ),
        )
        self._options = options
        self.concurrency = options.concurrency or _CONCURRENCY
        self._refused = {"max_tokens", "temperature"} if options.takes_reasoning_form else set()
        self._has_answered = self._is_ollama = False
        self._image_watch = ImageWatch(self._count_tokens)

    def cannot_take(self, images: int) -> str | None:
        return None  # only its reply can tell

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        return concurrently(self._ask, requests, self.concurrency)

    def _parameters(self, request: Request) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        parameters: dict[str, Any] = {"model": self._endpoint.model, limit: request.max_tokens}
        if self._options.temperature is not None and "temperature" not in self._refused:
            parameters["temperature"] = self._options.temperature
        if self._options.reasoning_effort:
            parameters["reasoning_effort"] = self._options.reasoning_effort
        if request.schema and "response_format" not in self._refused:
            constraint = {"name": "reply", "strict": True, "schema": request.schema}
            parameters["response_format"] = {"type": "json_schema", "json_schema": constraint}
        return parameters

    def _learn(self, status: int, body: str, sent: dict[str, Any]) -> bool:
        """Whether the server's complaint is about a parameter that can be left out."""
        if rule_for(status, body).consequence in _NOT_ABOUT_A_FIELD:
            return False
        said = quoted(body)
        blamed = {
            "max_tokens": "max_completion_tokens" in said,
            "temperature": bool(_REFUSES_TEMPERATURE.search(said)),
            "response_format": bool(_REFUSES_FORMAT.search(said)),
        }
        refused = {name for name, named in blamed.items() if named and name in sent}
        if "temperature" in refused - self._refused:
            log.warning("%s takes no temperature, so its replies can vary.", self._endpoint.model)
        self._refused |= refused
        return bool(refused)

    def _read(self, content: bytes, request: Request) -> Reply | Failure:
        body, (role, model) = json.loads(content), (self._endpoint.role, self._endpoint.model)
        self._is_ollama |= body.get("system_fingerprint") == "fp_ollama"
        return read_completion(
            body, role, model, request.max_tokens, has_answered=self._has_answered
        )

    def _send(self, request: Request, parameters: dict[str, Any]) -> Reply | Failure:
        """Raises the client's error for a status other than 200."""
        # Encoded here: the typed method walks over megabytes of base64, and keeps two copies.
        body = to_json(parameters | {"messages": list(map(_as_sent, request.messages))})
        for _ in range(_ASKS_FOR_GARBAGE):
            try:
                content = self._openai.post("/chat/completions", content=body, cast_to=bytes)
            except openai.APITimeoutError:
                return Failure("the request timed out", "outage")
            except openai.APIConnectionError as error:
                return Failure(f"no connection: {quoted(str(error.__cause__ or error))}", "outage")
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                return self._read(content, request)
        return Failure("the server's reply is not a chat completion")

    def _exchange(self, request: Request) -> tuple[Reply | Failure, dict[str, Any]]:
        """The result, and the parameters that brought it."""
        has_waited = False
        while True:  # ends, as each turn but the last drops a parameter or is the one long wait
            parameters = self._parameters(request)
            try:
                return self._send(request, parameters), parameters
            except openai.APIStatusError as error:
                status, body = error.status_code, error.response.text
                pause = error.response.headers.get("retry-after", "")
            is_passing = rule_for(status, body).consequence in (
                Consequence.PASSING,
                Consequence.OUTAGE,
            )
            if is_passing and pause.isdecimal() and int(pause) > _CLIENT_WAITS:
                if has_waited or int(pause) > _LONGEST_WAIT:
                    raise IncompleteError(
                        f"The server asks for a pause of {pause} s ({quoted(body)})."
                    )
                has_waited = True
                log.warning("Waiting %s s, as the server asks.", pause)
                time.sleep(int(pause))
            elif not (status in (400, 422) and self._learn(status, body, parameters)):
                role, model = self._endpoint.role, self._endpoint.model
                return read_error(
                    status, body, role, model, has_answered=self._has_answered
                ), parameters

    def _count_tokens(self, messages: tuple[Message, ...]) -> int | None:
        result, _ = self._exchange(Request("", messages, _TOKENS_TO_COUNT_BY))
        return result.usage.input_tokens if result.usage else None

    def _ask(self, request: Request) -> Reply | Failure:
        result, sent = self._exchange(request)
        if isinstance(result, Failure):
            return result
        self._has_answered = True
        try:
            self._image_watch.check(request, result.usage, is_ollama=self._is_ollama)
        except ImagesDroppedError as error:
            return Failure.stopping(error)._replace(usage=result.usage)
        return result.model_copy(
            update={
                "parameters": {
                    k: v["type"] if k == "response_format" else v for k, v in sent.items()
                },
                "usage": result.usage or _estimated_usage(request, result, self._endpoint.role),
            }
        )
