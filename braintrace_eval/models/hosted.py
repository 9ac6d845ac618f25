"""Send one request to a hosted model and read the response. All providers' clients share this."""

import json
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import httpx2
from pydantic_core import to_json

from braintrace_eval.config.settings import ModelOptions, Settings
from braintrace_eval.core.errors import BrainTraceError, IncompleteError, require_extra
from braintrace_eval.core.progress import log
from braintrace_eval.models.budget import Budget, Usage, price_modifiers_in
from braintrace_eval.models.completions import read_error
from braintrace_eval.models.decoding import ignores_temperature, takes_reasoning_form
from braintrace_eval.models.dropped_images import TEST_MAX_TOKENS, ImageWatch, plain_image
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.models.failures import (
    is_free,
    is_transient,
    may_refuse_a_setting,
    quoted,
    refusal_of,
    refused_setting,
)
from braintrace_eval.models.model import (
    Failure,
    Message,
    Model,
    Reply,
    Request,
    Response,
    charge_for,
)
from braintrace_eval.models.retries import Retries
from braintrace_eval.models.tokens import (
    LARGEST_IMAGE,
    MAX_IMAGE_TOKENS,
    known_image_tokens,
    with_image_tokens,
    worst_case,
)
from braintrace_eval.storage.files import well_formed

Parameters = dict[str, Any]  # a request's fields, without its messages

REFUSES_TEMPERATURE = re.compile(r"temperature(?!\W{0,3}: ?\d)", re.I)  # not an echoed request

_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)  # from parsing
_NO_REPLY = Failure("the server's reply is not a chat completion", is_transient=True)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_CONCURRENCY = 8
_UNPARSED_CALL = re.compile(
    r"""<\|?tool.?call|\[TOOL_CALLS\]|<function=|<\|python_tag|["']name["']\s*:\s*["']\w+["']"""
    r"""|\w\(\s*study\s*=|["']study["']\s*:"""
)
_NO_TOOL_PARSER = (
    "The model wrote a call of the viewer as text. Turn on its server's tool parser, such as "
    "vLLM's --enable-auto-tool-choice and --tool-call-parser."
)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that response headers ask the client to wait, or None.

    The standard `Retry-After` header holds either seconds or a date.
    """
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
        "max_retries": settings.retries,  # for the calls that manage batch jobs
        "timeout": sdk.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
    }
    if settings.local_only:
        endpoint.refuse_if_remote()
        # A proxy from the environment, or a redirect, could still lead to another machine.
        arguments["http_client"] = httpx2.Client(trust_env=False, follow_redirects=False)
    key = endpoint.key()
    if version := endpoint.api_version:  # Azure's dated API, which takes a key in its own header
        arguments |= {"default_query": {"api-version": version}}
        arguments |= {"default_headers": {"api-key": key}}
    return arguments | {"api_key": key}


def _connection_failure(cause: BaseException) -> Failure:
    is_timeout = isinstance(cause, httpx2.TimeoutException)
    reason = "the request timed out" if is_timeout else f"no connection: {quoted(str(cause))}"
    was_sent = not isinstance(cause, _NEVER_SENT)
    return Failure(
        reason, "outage", is_transient=True, is_free=not was_sent, reached_the_model=was_sent
    )


class HostedChat(Model):
    """This is the base class of the clients for models on a server.

    A client learns which request parameters its server refuses, and stops sending them.
    """

    sdk: ModuleType
    client_class: Callable[..., Any]
    # For each optional parameter, the pattern of the error that refuses it.
    refusals: Mapping[str, re.Pattern[str]]
    refused_with_reasoning: Sequence[str]

    def __init__(self, options: ModelOptions, endpoint: Endpoint, settings: Settings) -> None:
        self.options, self.endpoint = options, endpoint
        self.client = self.client_class(**_client_arguments(self.sdk, endpoint, settings))
        self.concurrency, self.retries = options.concurrency or _CONCURRENCY, settings.retries
        self.refused = set(self.refused_with_reasoning if takes_reasoning_form(options) else ())
        self.has_answered = False
        self._timeout = settings.timeout
        self._accepted: Parameters = {}  # the values that the server has accepted
        self._is_ollama = False
        self._image_watch = ImageWatch()
        self._knows_image_tokens = known_image_tokens(options) is not None

    @abstractmethod
    def _own_parameters(self, request: Request) -> Parameters:
        """Build the provider's parameters for a request, without those the server has refused."""

    @abstractmethod
    def _conversation(self, request: Request, parameters: Parameters) -> dict[str, Any]:
        """Build the fields of a request's body that hold its text, its images and any tool."""

    @abstractmethod
    def path(self, parameters: Parameters) -> str:
        """Return the URL path to which a request with these parameters is posted."""

    @abstractmethod
    def _stated_usage(self, body: Any) -> Usage | None:
        """Extract the reported token usage from a response's JSON body, or None if it has none.

        This method, `_read` and `_read_calls` raise one of `_PARSE_ERRORS` for a malformed body.
        """

    @abstractmethod
    def _read(self, body: Any, max_tokens: int) -> Reply | Failure:
        """Convert the JSON body of an HTTP 200 response to a reply or a failure."""

    @abstractmethod
    def _read_calls(self, body: Any) -> Reply | None:
        """Convert a response's JSON body to a reply with tool calls, or None if it has no call."""

    @abstractmethod
    def as_recorded(self, parameters: Parameters) -> Parameters:
        """Return a request's parameters in the form that is saved with its reply.

        The JSON schema is omitted, because it would be repeated in every verdict.
        """

    def parameters(self, request: Request) -> Parameters:
        """Build a request's parameters, including the user's `--request` fields.

        If the user's value and the default are both objects, they are merged. Otherwise the user's
        value overrides the default.
        """
        parameters = self._own_parameters(request)
        for name, value in self.options.request.items():
            ours = parameters.get(name)
            are_objects = isinstance(ours, dict) and isinstance(value, dict)
            parameters[name] = ours | value if are_objects else value
        return parameters

    def body(self, request: Request, parameters: Parameters) -> bytes:
        """Encode a request and its parameters as the JSON bytes to post.

        The SDK's typed methods are avoided, because they traverse and copy megabytes of base64.
        """
        return to_json(parameters | self._conversation(request, parameters))

    def prepare(self, request: Request, budget: Budget) -> None:
        """Before a request with images, measure the model's tokens per image if they are unknown.

        One test image is sent, at most once and only under a cost limit. The budget keeps the
        result.
        """
        role, has_images = self.endpoint.role, any(message.images for message in request.messages)
        if self._knows_image_tokens or not (has_images and budget.limits_input_of(role)):
            return
        self._knows_image_tokens = True
        if not budget.image_tokens[role]:
            # A fault of the server is reported for the run's own request, which comes next.
            with plain_image("grey", LARGEST_IMAGE) as image, suppress(IncompleteError):
                messages = (Message("user", "Reply with the word OK.", (image,)),)
                self.send_test_request(Request("", messages, TEST_MAX_TOKENS), budget)

    def worst_case(self, request: Request, budget: Budget) -> Usage:
        role, known = self.endpoint.role, known_image_tokens(self.options)
        assumed = MAX_IMAGE_TOKENS if known is None else known
        most = worst_case(request, role, max(assumed, budget.image_tokens[role]))
        modifiers = budget.surcharged[role] | price_modifiers_in(self.options.request)
        return most.model_copy(update={"price_modifiers": modifiers})

    def _droppable(self, sent: Parameters) -> set[str]:
        """Return the names of the sent parameters that may be omitted after a refusal."""
        return sent.keys() & self.refusals.keys() - self.options.request.keys()

    def learn(self, status: int, body: str, sent: Parameters) -> bool:
        """Record which of the `sent` parameters an HTTP error refuses, so later requests omit them.

        Only optional parameters that the user did not give can be omitted. Return True if the
        request is worth sending again in the changed form.
        """
        if not may_refuse_a_setting(status, body):
            return False
        refused = {n for n in self._droppable(sent) if self.refusals[n].search(quoted(body))}
        is_new = "temperature" in refused - self.refused
        self.refused |= refused  # first, since other threads meet the same refusal
        if is_new:
            log.warning("%s takes no temperature, so its replies can vary.", self.endpoint.model)
        return bool(refused)

    def read_error(self, status: int, body: str, sent: Parameters | None = None) -> Reply | Failure:
        """Convert an HTTP error's status and body to a failure, or to an empty, cut-off reply.

        If the error refuses one of the `sent` parameters, the failure names that setting and stops
        the run.
        """
        role, model = self.endpoint.role, self.endpoint.model
        untried = {n: value for n, value in (sent or {}).items() if self._accepted.get(n) != value}
        result: Reply | Failure
        if name := refused_setting(status, body, untried):
            quote, is_users = f"HTTP {status}: {quoted(body)}", name in self.options.request
            result = Failure.stopping(refusal_of(name, role, quote, is_users_own=is_users))
        else:
            result = read_error(status, body, role, model, has_answered=self.has_answered)
        if isinstance(result, Failure):
            result = result._replace(is_free=is_free(status, body))
        return self._with_stated_usage(result, body)

    def _with_stated_usage(self, result: Reply | Failure, body: str | bytes) -> Reply | Failure:
        """Attach the token usage that a response reports, which is billed even for a failure."""
        try:
            usage = self._stated_usage(json.loads(body))
        except _PARSE_ERRORS:
            return result
        if isinstance(result, Failure):
            return result._replace(usage=usage)
        return result.model_copy(update={"usage": usage})

    def read(
        self, content: str | bytes, max_tokens: int, *, has_tool: bool = False
    ) -> Reply | Failure:
        """Parse the content of an HTTP 200 response into a reply or a failure, with its usage."""
        try:
            # Encode and parse again, so that no field keeps an unpaired surrogate.
            body = json.loads(well_formed(json.dumps(json.loads(content), ensure_ascii=False)))
            result = (has_tool and self._read_calls(body)) or self._read(body, max_tokens)
        except _PARSE_ERRORS:
            result = _NO_REPLY
        return self._with_stated_usage(result, content)

    def _read_for(self, request: Request, content: bytes) -> Reply | Failure:
        """Parse the content of the response to a request into a reply or a failure.

        If the request allows a tool call and the server returned one as plain text, that is a
        failure.
        """
        result = self.read(content, request.max_tokens, has_tool=bool(request.tool))
        may_call = request.tool and not request.must_answer
        if not may_call or isinstance(result, Failure) or result.calls:
            return result
        if _UNPARSED_CALL.search(result.text.rpartition("</think>")[2]):
            return Failure(_NO_TOOL_PARSER, "limit", usage=result.usage)
        return result

    def _failed(self, response: httpx2.Response, sent: Parameters) -> Reply | Failure:
        result = self.read_error(response.status_code, response.text, sent)
        if isinstance(result, Failure) and is_transient(response.status_code, response.text):
            return result._replace(is_transient=True, retry_after=_retry_after(response.headers))
        return result

    def _post(self, path: str, body: bytes) -> bytes:
        """Post a body to a URL path once, and return the response's content as bytes.

        An error is raised if a response is still arriving after the timeout. The SDK's timeout is
        not enough, because it restarts with each byte that arrives.
        """
        deadline, chunks = time.monotonic() + self._timeout, list[bytes]()
        response = self.client.post(
            path, content=body, cast_to=httpx2.Response, stream=True, options={"max_retries": 0}
        )
        with closing(response):
            for chunk in response.iter_bytes():
                if chunks and time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("the reply takes too long")
                chunks.append(chunk)
        return b"".join(chunks)

    def _exchange(self, request: Request) -> tuple[Reply | Failure, Parameters]:
        """Send a request, and return the result and the parameters that were finally sent.

        If the server refuses an optional parameter, the request is sent again without it.
        """
        sent = self.parameters(request)
        try:
            content = self._post(self.path(sent), self.body(request, sent))
        except self.sdk.APIConnectionError as error:
            return _connection_failure(error.__cause__ or error), sent
        except httpx2.HTTPError as error:
            return _connection_failure(error), sent
        except self.sdk.APIStatusError as error:
            if self.learn(error.status_code, error.response.text, sent):
                return self._exchange(request)  # without the refused parameters
            return self._failed(error.response, sent), sent
        self._accepted = self._accepted | sent
        return self._read_for(request, content), sent

    def _ask(self, request: Request) -> Reply | Failure:
        result, sent = self._exchange(request)
        if isinstance(result, Failure):
            return result
        self.has_answered = True
        recorded = dict(self.as_recorded(sent))
        if ignores_temperature(result.model_version or self.endpoint.model):
            recorded.pop("temperature", None)
        usage = result.usage and with_image_tokens(result.usage, request)
        return result.model_copy(update={"parameters": recorded, "usage": usage})

    def send_test_request(self, request: Request, budget: Budget) -> Reply | Failure:
        """Send a request that tests the server, within the budget, and return the result.

        The request is sent on the calling thread, which also waits for any retries. If the budget
        refuses the request, the result is a deferred failure.
        """
        retries = Retries(self.retries)
        while reservation := budget.reserve(self.worst_case(request, budget)):
            result = self._ask(request)
            budget.settle(reservation, charge_for(result, reservation.most))
            pause = retries.pause_after("", result) if isinstance(result, Failure) else None
            if pause is None:
                return result
            time.sleep(pause)
        return Failure.stopping(budget.exhausted())._replace(kind="deferred")

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        return [(request, self._ask(request)) for request in batch]

    def checked(
        self, request: Request, reply: Reply, budget: Budget, *, by_counts_alone: bool = False
    ) -> Reply | Failure:
        """Check that the server dropped no image for a given reply, and return that reply.

        Return a failure instead if images are dropped, or if the test of the server gets no reply.
        Test requests may be sent, and are charged to the budget. With `by_counts_alone`, a server
        whose token counts are absent or fake is not tested.
        """
        counted = reply.usage if reply.usage and not reply.usage.estimated else None
        ask = partial(self.send_test_request, budget=budget)
        try:
            self._image_watch.check(
                request, counted, ask, is_ollama=self._is_ollama, by_counts_alone=by_counts_alone
            )
        except BrainTraceError as error:
            return Failure.stopping(error)
        self.images_are_unconfirmed = self._image_watch.is_unconfirmed
        return reply


def open_chat(options: ModelOptions, endpoint: Endpoint, settings: Settings) -> HostedChat:
    """Create and return the chat client for a model's options and endpoint, importing its SDK."""
    if extra := endpoint.provider.extra:
        require_extra(extra, extra)
    chat_class: type[HostedChat] = resolve_name(endpoint.provider.chat)
    return chat_class(options, endpoint, settings)
