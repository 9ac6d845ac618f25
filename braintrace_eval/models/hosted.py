"""Asking a server through either provider's client, whose retries honour Retry-After."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from types import ModuleType
from typing import Any

from pydantic_core import to_json

from braintrace_eval.errors import BrainTraceError, IncompleteError
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.completions import CUT_OFF, read_error
from braintrace_eval.models.concurrency import concurrently
from braintrace_eval.models.dropped_images import ImageWatch
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.models.failures import Consequence, quoted, rule_for
from braintrace_eval.models.model import Failure, Reply, Request, Response
from braintrace_eval.models.options import ModelOptions
from braintrace_eval.models.tokens import CHARACTERS_PER_TOKEN, input_tokens
from braintrace_eval.progress import log
from braintrace_eval.settings import Settings

Parameters = dict[str, Any]  # a request's fields, without its messages

GARBAGE = (ValueError, LookupError, TypeError, AttributeError)  # what reading a non-reply raises
REFUSES_TEMPERATURE = re.compile(r"temperature(?!\W{0,3}: ?\d)", re.I)  # not an echoed request

_CONCURRENCY = 8
_ASKS_FOR_GARBAGE = 3
_CLIENT_WAITS, _LONGEST_WAIT = 120, 900  # seconds of Retry-After: the clients', and ours
_WORTH_RETRYING = (Consequence.PASSING, Consequence.OUTAGE)
_NOT_ABOUT_A_FIELD = (
    Consequence.SETTING,
    Consequence.LIMIT,
    Consequence.CUT_OFF,
    Consequence.FILTERED,
)
_UNPARSED_CALL = re.compile(
    r"""<\|?tool.?call|\[TOOL_CALLS\]|<function=|<\|python_tag|["']name["']\s*:\s*["']\w+["']"""
    r"""|\w\(\s*study\s*=|["']study["']\s*:"""
)
_NO_TOOL_PARSER = (
    "The model wrote a call of the viewer as text. Turn on its server's tool parser, such as "
    "vLLM's --enable-auto-tool-choice and --tool-call-parser."
)


def _spare_hopeless_retries(response: Any) -> None:
    """A client would retry a spent quota like any 429, but obeys this header."""
    if response.is_error:
        response.read()
        consequence = rule_for(response.status_code, response.text).consequence
        if consequence not in _WORTH_RETRYING or response.status_code == HTTPStatus.NOT_IMPLEMENTED:
            response.headers["x-should-retry"] = "false"


def client_arguments(sdk: ModuleType, endpoint: Endpoint, settings: Settings) -> dict[str, Any]:
    """The two providers' packages take the same."""
    hooks = {"response": [_spare_hopeless_retries]}
    if settings.local_only:
        import httpx2

        endpoint.refuse_if_remote()
        # A proxy from the environment, or a redirect, could still lead to another machine.
        http = httpx2.Client(event_hooks=hooks, trust_env=False, follow_redirects=False)
    else:
        http = sdk.DefaultHttpxClient(event_hooks=hooks)
    return {
        "api_key": endpoint.key(),
        "base_url": endpoint.url,
        "max_retries": settings.retries,
        "timeout": sdk.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
        "http_client": http,
    }


class HostedChat(ABC):
    """It learns which of our parameters a server refuses, and stops sending them."""

    sdk: ModuleType
    client: Any
    refusals: Mapping[str, re.Pattern[str]]  # how a server complains of each that we can do without

    def __init__(self, options: ModelOptions, endpoint: Endpoint, refused: Iterable[str]) -> None:
        self.options, self.endpoint, self.refused = options, endpoint, set(refused)
        self.concurrency = options.concurrency or _CONCURRENCY
        self.has_answered = False
        self._is_ollama = False
        self._image_watch = ImageWatch(lambda request: self._exchange(request)[0])

    @abstractmethod
    def _own_parameters(self, request: Request) -> Parameters:
        """Less those in `refused`."""

    @abstractmethod
    def _conversation(self, request: Request) -> dict[str, Any]:
        """The fields that hold the words and the images."""

    @abstractmethod
    def _post(self, body: bytes) -> bytes:
        """Raises the client's error for a status other than 200."""

    @abstractmethod
    def read(self, body: Any, max_tokens: int) -> Reply | Failure:
        """A 200's JSON. Raises one of `GARBAGE` if it is no reply."""

    @abstractmethod
    def _read_calls(self, body: Any) -> Reply | None:
        """As `read`, for a reply that calls a tool. None for any other."""

    @abstractmethod
    def as_recorded(self, parameters: Parameters) -> Parameters:
        """Without the schema, which would repeat in every verdict."""

    def cannot_take(self, images: int) -> str | None:
        return None  # only its reply can tell

    def close(self) -> None:  # noqa: B027 (nothing is held that another model needs)
        pass

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        return concurrently(self._ask, requests, self.concurrency)

    def parameters(self, request: Request) -> Parameters:
        """With the user's fields, which add to an object of ours and replace anything else."""
        parameters = self._own_parameters(request)
        for name, value in self.options.request.items():
            ours = parameters.get(name)
            are_objects = isinstance(ours, dict) and isinstance(value, dict)
            parameters[name] = ours | value if are_objects else value
        return parameters

    def body(self, request: Request, parameters: Parameters) -> bytes:
        """Encoded here: a client's typed method walks over megabytes of base64, and copies them."""
        return to_json(parameters | self._conversation(request))

    def learn(self, status: int, body: str, sent: Parameters) -> bool:
        """Whether the server's complaint is about a parameter that can be left out."""
        if status not in (400, 422) or rule_for(status, body).consequence in _NOT_ABOUT_A_FIELD:
            return False
        ours = self._droppable(sent) - self.options.request.keys()
        refused = {name for name in ours if self.refusals[name].search(quoted(body))}
        if "temperature" in refused - self.refused:
            log.warning("%s takes no temperature, so its replies can vary.", self.endpoint.model)
        self.refused |= refused
        return bool(refused)

    def _droppable(self, sent: Parameters) -> set[str]:
        return sent.keys() & self.refusals.keys()

    def read_error(self, status: int, body: str) -> Reply | Failure:
        role, model = self.endpoint.role, self.endpoint.model
        return read_error(status, body, role, model, has_answered=self.has_answered)

    def _read_for(self, request: Request, body: Any) -> Reply | Failure:
        result = (request.tool and self._read_calls(body)) or self.read(body, request.max_tokens)
        may_call = request.tool and not request.must_answer
        if not may_call or isinstance(result, Failure) or result.calls:
            return result
        if _UNPARSED_CALL.search(result.text.rpartition("</think>")[2]):
            return Failure(_NO_TOOL_PARSER, "limit", usage=result.usage)
        return result

    def _send(self, request: Request, parameters: Parameters) -> Reply | Failure:
        body = self.body(request, parameters)
        for _ in range(_ASKS_FOR_GARBAGE):
            try:
                content = self._post(body)
            except self.sdk.APITimeoutError:
                return Failure("the request timed out", "outage")
            except self.sdk.APIConnectionError as error:
                return Failure(f"no connection: {quoted(str(error.__cause__ or error))}", "outage")
            with suppress(*GARBAGE):
                return self._read_for(request, json.loads(content))
        return Failure("the server's reply is not a chat completion")

    def _exchange(self, request: Request) -> tuple[Reply | Failure, Parameters]:
        """The result, and the parameters that brought it."""
        has_waited = False
        while True:  # ends, as each turn but the last drops a parameter or is the one long wait
            parameters = self.parameters(request)
            try:
                return self._send(request, parameters), parameters
            except self.sdk.APIStatusError as error:
                status, body = error.status_code, error.response.text
                pause = error.response.headers.get("retry-after", "")
            is_passing = rule_for(status, body).consequence in _WORTH_RETRYING
            if is_passing and pause.isdecimal() and int(pause) > _CLIENT_WAITS:
                if has_waited or int(pause) > _LONGEST_WAIT:
                    raise IncompleteError(
                        f"The server asks for a pause of {pause} s ({quoted(body)})."
                    )
                has_waited = True
                log.warning("Waiting %s s, as the server asks.", pause)
                time.sleep(int(pause))
            elif not self.learn(status, body, parameters):
                return self.read_error(status, body), parameters

    def _estimated_usage(self, request: Request, reply: Reply) -> Usage:
        is_cut_off = reply.finish_reason == CUT_OFF
        written = request.max_tokens if is_cut_off else len(reply.text) // CHARACTERS_PER_TOKEN
        given = input_tokens(request, self.endpoint.model)
        role = self.endpoint.role
        return Usage(role=role, input_tokens=given, output_tokens=written, estimated=True)

    def _ask(self, request: Request) -> Reply | Failure:
        result, sent = self._exchange(request)
        if isinstance(result, Failure):
            return result
        self.has_answered = True
        usage = result.usage or self._estimated_usage(request, result)
        reply = result.model_copy(update={"parameters": self.as_recorded(sent), "usage": usage})
        return self.if_images_arrived(request, reply)

    def if_images_arrived(
        self, request: Request, reply: Reply, *, by_counts_alone: bool = False
    ) -> Reply | Failure:
        """The reply, unless a test shows that the server drops images."""
        counted = reply.usage if reply.usage and not reply.usage.estimated else None
        try:
            self._image_watch.check(
                request, counted, is_ollama=self._is_ollama, by_counts_alone=by_counts_alone
            )
        except BrainTraceError as error:
            return Failure.stopping(error)._replace(usage=reply.usage)
        return reply
