"""Asking for JSON, with each readable reply kept in the shared cache."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from braintrace_eval.core.errors import explain
from braintrace_eval.core.progress import log
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.model import Failure, Reply, Request, Response
from braintrace_eval.storage.files import Stored, digest, write_atomically

_ATTEMPTS = 3
_OBJECT_START = re.compile(r'\{\s*"')


class CachedReply(BaseModel):
    """The format of a cached reply."""

    format_version: Literal[1] = 1
    messages: list[dict[str, Any]]
    completion: Reply


class CacheScope(NamedTuple):
    """Whose replies these are, which is part of the cache's key."""

    model: str
    server: str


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
    """The request with its last slip named: at temperature 0, it would only repeat it."""
    first, *others = request.messages
    reminder = first._replace(text=f"{first.text}\n\nAn earlier reply was unreadable: {problem}.")
    return request._replace(messages=(reminder, *others), max_tokens=max_tokens)


class StructuredChat(Generic[Stored]):
    """Each request gets its reply from the cache, or else from the dispatcher's model."""

    def __init__(
        self,
        asked: CacheScope,
        dispatcher: Dispatcher,
        cache: Path | None,
        read: Callable[[str, str], Stored],
        pin: Pin | None = None,
    ) -> None:
        """`read` takes a request's key and its reply, and raises ValueError if it is unreadable.

        A `pin` holds the cached replies to one model.
        """
        self._asked, self._dispatcher = asked, dispatcher
        self._cache, self._read, self._pin = cache, read, pin
        self._first_sent: dict[str, Request] = {}  # by key, until it has a readable reply
        self._attempts = Counter[str]()
        self._has_warned = False
        self.unusable: dict[str, str] = {}  # by key: the server is up, but gives nothing readable

    def _path(self, request: Request) -> Path | None:
        if self._cache is None:
            return None
        key = digest(self._asked.model, self._asked.server, _as_stored(request))
        return self._cache / key[:2] / f"{key}.json"

    def from_cache(self, request: Request) -> tuple[Stored, CachedReply] | None:
        if path := self._path(request):
            with suppress(OSError, ValueError):
                cached = CachedReply.model_validate_json(path.read_bytes())
                parsed = self._read(request.key, cached.completion.text)
                if not self._pin or self._pin.admits(cached.completion.identity):
                    return parsed, cached
        return None

    def queue(self, request: Request) -> None:
        self._first_sent[request.key] = request
        self._dispatcher.waiting.append(request)

    def _ask_again(self, key: str, problem: str, max_tokens: int) -> None:
        self._attempts[key] += 1
        if self._attempts[key] < _ATTEMPTS:
            reminded = _with_reminder(self._first_sent[key], problem, max_tokens)
            self._dispatcher.waiting.appendleft(reminded)
        else:
            self.unusable[key] = f"the reply is unreadable: {problem}"

    def accept(self, responses: list[Response]) -> Iterator[tuple[str, Stored, CachedReply]]:
        """Each readable reply, with its key. An unreadable one is asked for again."""
        for request, result in self._dispatcher.accept(responses):
            key = request.key
            if isinstance(result, Failure):
                self.unusable[key] = f"the request was refused: {result.reason}"
                continue
            if result.finish_reason == CUT_OFF:  # an object in it may be only a draft
                self._ask_again(key, "it is cut off", 2 * request.max_tokens)
                continue
            try:
                parsed = self._read(key, result.text)
            except ValueError as error:
                self._ask_again(key, str(error), request.max_tokens)
                continue
            cached = CachedReply(messages=_as_stored(request), completion=result)
            yield key, parsed, cached
            self._keep(self._first_sent.pop(key), cached)

    def _keep(self, request: Request, cached: CachedReply) -> None:
        """Write a reply to the cache. The caller has the reply already, so a failure loses none."""
        try:
            if path := self._path(request):
                write_atomically(path, cached.model_dump_json())
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("Cannot write to the cache %s: %s.", self._cache, error.strerror)

    def why_lacking(self, key: str) -> str:
        unanswered = self._dispatcher.why_unanswered(key, "it is not in the cache")
        return self.unusable.get(key) or unanswered
