"""Asking for JSON, with each readable reply kept in the shared cache."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from braintrace_eval.errors import explain
from braintrace_eval.files import Stored, digest, write_atomically
from braintrace_eval.models.budget import Budget
from braintrace_eval.models.dispatch import Dispatcher, Unanswered
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.model import Failure, Model, Reply, Request

_ATTEMPTS = 3
_OBJECT_START = re.compile(r'\{\s*"')


class CachedReply(BaseModel):
    """The format of a cached reply."""

    format_version: Literal[1] = 1
    messages: list[dict[str, Any]]
    completion: Reply


class Asked(NamedTuple):
    """Whose replies these are. The model and the server are part of the cache's key."""

    role: Role
    model: str
    server: str


class NoResult(NamedTuple):
    reason: str
    is_unusable: bool  # the server is up, but gives nothing readable for this request


@cache
def _schema(shape: type[BaseModel]) -> dict[str, Any]:
    """Pydantic takes milliseconds over it, which every verdict would wait for."""
    return shape.model_json_schema()


def strict_schema(shape: type[BaseModel]) -> dict[str, Any]:
    """The shape's schema as strict servers want it: every field required, and no other."""

    def tighten(node: Any) -> Any:
        if isinstance(node, list):
            return [tighten(child) for child in node]
        if not isinstance(node, dict):
            return node
        tight = {key: tighten(value) for key, value in node.items() if key != "default"}
        if tight.get("type") == "object":
            tight |= {"required": list(tight["properties"]), "additionalProperties": False}
        return tight

    schema: dict[str, Any] = tighten(_schema(shape))  # a copy, for the caller to change
    return schema


def read_json_reply(text: str, shape: type[Stored]) -> Stored:
    """The last whole object in the text that fits, fenced or not. A cut-off one is never mended."""
    decoder, position = json.JSONDecoder(strict=False), 0
    found, problem = None, "it holds no whole JSON object"
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
            # Through JSON again, so that half a surrogate pair is refused now, not when stored.
            found = shape.model_validate_json(json.dumps(value))
        except ValidationError as error:
            problem = explain(error)
        except (ValueError, RecursionError):
            position = start.end()
    if found is None:
        raise ValueError(problem)
    return found


def _as_stored(request: Request) -> list[dict[str, Any]]:
    return [{"role": message.role, "content": message.text} for message in request.messages]


def _with_reminder(request: Request, problem: str, max_tokens: int) -> Request:
    """At temperature 0, the same request would bring the same slip."""
    first, *others = request.messages
    reminder = first._replace(text=f"{first.text}\n\nAn earlier reply was unreadable: {problem}.")
    return request._replace(messages=(reminder, *others), max_tokens=max_tokens)


class StructuredChat(Generic[Stored]):
    """Connects only when the cache has no answer, so a full cache needs no key or network."""

    def __init__(
        self,
        asked: Asked,
        connect: Callable[[], Model] | None,
        budget: Budget,
        cache: Path | None,
        read: Callable[[str, str], Stored],
        pin: Pin | None = None,
    ) -> None:
        """`read` takes a request's key and its reply, and raises ValueError if it is unreadable.

        Without `connect`, it only reads the cache. A `pin` holds cached replies and new ones alike
        to one model.
        """
        self._asked, self._connect, self._budget = asked, connect, budget
        self._cache, self._read, self._pin = cache, read, pin
        self.stop: str | None = None  # why `ask` left requests unsent

    def _path(self, request: Request) -> Path | None:
        if self._cache is None:
            return None
        key = digest(self._asked.model, self._asked.server, _as_stored(request))
        return self._cache / key[:2] / f"{key}.json"

    def _recall(self, request: Request) -> tuple[Stored, CachedReply] | None:
        if path := self._path(request):
            with suppress(FileNotFoundError, ValueError):
                exchange = CachedReply.model_validate_json(path.read_bytes())
                parsed = self._read(request.key, exchange.completion.text)
                if not self._pin or self._pin.admits(exchange.completion.identity):
                    return parsed, exchange
        return None

    def ask(
        self, requests: Iterable[Request], save: Callable[[str, Stored, CachedReply], None]
    ) -> dict[str, NoResult]:
        """Calls `save` with each key's result as it comes. Returns why any key has none."""
        lacking: dict[str, Request] = {}  # as first sent
        unusable: dict[str, str] = {}
        attempts: Counter[str] = Counter()

        def not_cached() -> Iterator[Request]:
            for request in requests:
                if cached := self._recall(request):
                    save(request.key, *cached)
                else:
                    lacking[request.key] = request
                    yield request

        def receive(request: Request, result: Reply | Failure) -> Sequence[Request]:
            if isinstance(result, Failure):
                unusable[request.key] = f"the request was refused: {result.reason}"
                return []
            try:
                if result.finish_reason == "length":  # an object in it may be only a draft
                    request = request._replace(max_tokens=2 * request.max_tokens)
                    raise ValueError("it is cut off")
                parsed = self._read(request.key, result.text)
            except ValueError as error:
                attempts[request.key] += 1
                if attempts[request.key] < _ATTEMPTS:
                    return [_with_reminder(lacking[request.key], str(error), request.max_tokens)]
                unusable[request.key] = f"the reply is unreadable: {error}"
                return []
            exchange = CachedReply(messages=_as_stored(request), completion=result)
            save(request.key, parsed, exchange)
            if path := self._path(lacking.pop(request.key)):
                write_atomically(path, exchange.model_dump_json())
            return []

        to_send = not_cached()
        first, unanswered = next(to_send, None), Unanswered({}, "it is not in the cache")
        if first and self._connect:
            role, model = self._asked.role, self._connect()
            dispatcher = Dispatcher(
                model, role, self._budget, receive, has_replied=False, pin=self._pin
            )
            unanswered = dispatcher.ask(chain([first], to_send))
            self.stop = unanswered.stop
        for _ in to_send:  # an outage must not keep the cached ones from being read
            pass
        return {
            key: NoResult(unusable.get(key) or unanswered.why(key), key in unusable)
            for key in lacking
        }
