"""What the providers' chat clients share: sending one request, and reading what comes back."""

import json
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from types import ModuleType
from typing import Any

from pydantic_core import to_json

from braintrace_eval.errors import BrainTraceError
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.completions import CUT_OFF, read_error
from braintrace_eval.models.dropped_images import ImageWatch
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.models.failures import Consequence, is_transient, quoted, rule_for
from braintrace_eval.models.model import Failure, Model, Reply, Request, Response
from braintrace_eval.models.options import ModelOptions
from braintrace_eval.models.retries import Retries
from braintrace_eval.models.tokens import CHARACTERS_PER_TOKEN, input_tokens
from braintrace_eval.progress import log
from braintrace_eval.settings import Settings

Parameters = dict[str, Any]  # a request's fields, without its messages

GARBAGE = (ValueError, LookupError, TypeError, AttributeError)  # what reading a non-reply raises
REFUSES_TEMPERATURE = re.compile(r"temperature(?!\W{0,3}: ?\d)", re.I)  # not an echoed request

_CONCURRENCY = 8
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


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. The standard header holds either those, or a date."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _client_arguments(sdk: ModuleType, endpoint: Endpoint, settings: Settings) -> dict[str, Any]:
    arguments = {
        "base_url": endpoint.address,
        "max_retries": settings.retries,  # for the calls that look after batch jobs
        "timeout": sdk.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
    }
    if settings.local_only:
        import httpx2

        endpoint.refuse_if_remote()
        # A proxy from the environment, or a redirect, could still lead to another machine.
        arguments["http_client"] = httpx2.Client(trust_env=False, follow_redirects=False)
    return arguments | {"api_key": endpoint.key()}


class HostedChat(Model):
    """It learns which of our parameters a server refuses, and stops sending them."""

    sdk: ModuleType
    client_class: Callable[..., Any]
    refusals: Mapping[str, re.Pattern[str]]  # how a server complains of each that we can do without
    refused_with_reasoning: Sequence[str]

    def __init__(self, options: ModelOptions, endpoint: Endpoint, settings: Settings) -> None:
        self.options, self.endpoint = options, endpoint
        self.client = self.client_class(**_client_arguments(self.sdk, endpoint, settings))
        self.concurrency, self.retries = options.concurrency or _CONCURRENCY, settings.retries
        self.refused = set(self.refused_with_reasoning if options.takes_reasoning_form else ())
        self.has_answered = False
        self._is_ollama = False
        self._image_watch = ImageWatch(self.ask_aside)

    @abstractmethod
    def _own_parameters(self, request: Request) -> Parameters:
        """A request's parameters, without those in `refused`."""

    @abstractmethod
    def _conversation(self, request: Request) -> dict[str, Any]:
        """The fields that hold the words and the images."""

    @abstractmethod
    def _post(self, body: bytes) -> bytes:
        """Sends it once. Raises the client's error for a status other than 200."""

    @abstractmethod
    def read(self, body: Any, max_tokens: int) -> Reply | Failure:
        """The reply in a 200's JSON. Raises one of `GARBAGE` if it is no reply."""

    @abstractmethod
    def _read_calls(self, body: Any) -> Reply | None:
        """As `read`, for a reply that calls a tool. None for any other."""

    @abstractmethod
    def as_recorded(self, parameters: Parameters) -> Parameters:
        """The parameters without the schema, which would repeat in every verdict."""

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

    def _failed(self, response: Any) -> Reply | Failure:
        result = self.read_error(response.status_code, response.text)
        if isinstance(result, Failure) and is_transient(response.status_code, response.text):
            return result._replace(is_transient=True, retry_after=_retry_after(response.headers))
        return result

    def _exchange(self, request: Request) -> tuple[Reply | Failure, Parameters]:
        """One attempt's result, and the parameters that brought it."""
        sent = self.parameters(request)
        try:
            content = self._post(self.body(request, sent))
        except self.sdk.APITimeoutError:
            return Failure("the request timed out", "outage", is_transient=True), sent
        except self.sdk.APIConnectionError as error:
            reason = f"no connection: {quoted(str(error.__cause__ or error))}"
            return Failure(reason, "outage", is_transient=True), sent
        except self.sdk.APIStatusError as error:
            if self.learn(error.status_code, error.response.text, sent):
                return self._exchange(request)  # without the parameter that it refused
            return self._failed(error.response), sent
        try:
            return self._read_for(request, json.loads(content)), sent
        except GARBAGE:
            return Failure("the server's reply is not a chat completion", is_transient=True), sent

    def ask_aside(self, request: Request) -> Reply | Failure:
        """For a test of the server: it is asked on this thread, which waits out any retries."""
        retries = Retries(self.retries)
        while isinstance(result := self._exchange(request)[0], Failure):
            if (pause := retries.pause_after(request.key, result)) is None:
                break
            time.sleep(pause)
        return result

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
        return result.model_copy(update={"parameters": self.as_recorded(sent), "usage": usage})

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        return [(request, self._ask(request)) for request in batch]

    def checked(
        self, request: Request, reply: Reply, *, by_counts_alone: bool = False
    ) -> Reply | Failure:
        """The reply, unless a test shows that the server drops images."""
        counted = reply.usage if reply.usage and not reply.usage.estimated else None
        try:
            self._image_watch.check(
                request, counted, is_ollama=self._is_ollama, by_counts_alone=by_counts_alone
            )
        except BrainTraceError as error:
            return Failure.stopping(error)
        return reply
