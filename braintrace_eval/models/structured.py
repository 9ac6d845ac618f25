"""Request JSON replies from a model, and keep each valid reply in the shared cache."""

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

_MAX_ATTEMPTS = 3
_OBJECT_START = re.compile(r'\{\s*"')


class CachedReply(BaseModel):
    """A cached reply is stored with the messages that produced it."""

    format_version: Literal[1] = 1
    messages: list[dict[str, Any]]
    completion: Reply


class CacheScope(NamedTuple):
    """A scope names the model and the server that gave the replies, as part of the cache key."""

    model: str
    server: str


@cache
def _schema(shape: type[BaseModel]) -> dict[str, Any]:
    """Return a pydantic model's JSON schema, cached because building it takes milliseconds."""
    return shape.model_json_schema()


def strict_schema(shape: type[BaseModel]) -> dict[str, Any]:
    """Return a pydantic model's JSON schema in the form that strict servers require.

    Every field is required, and no additional field is allowed.
    """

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
    """Parse the last complete JSON object in a text that is valid as `shape`.

    The object may be inside a code fence. A truncated object is never repaired. `ValueError` is
    raised if the text has no valid object.
    """
    decoder, position = json.JSONDecoder(strict=False), 0
    found, problem = None, "it holds no whole JSON object"
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
            # Validate as JSON, so that an unpaired surrogate fails now and not when it is saved.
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
    """Return a copy of a request that tells the model why its last reply was unreadable.

    The copy has the token limit `max_tokens`. At temperature 0, an unchanged request would get the
    same unreadable reply.
    """
    first, *others = request.messages
    reminder = first._replace(text=f"{first.text}\n\nAn earlier reply was unreadable: {problem}.")
    return request._replace(messages=(reminder, *others), max_tokens=max_tokens)


class StructuredChat(Generic[Stored]):
    """This client gets a parsed reply for each request, from the cache or else from the model."""

    def __init__(
        self,
        asked: CacheScope,
        dispatcher: Dispatcher,
        cache: Path | None,
        read: Callable[[str, str], Stored],
        pin: Pin | None = None,
    ) -> None:
        """Create a client that caches replies in the folder `cache`, unless that is None.

        `read` parses a reply, given the request's key and the reply's text. It raises `ValueError`
        if the reply is unreadable. With a `pin`, only cached replies from the pinned model are
        reused.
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
        """Return a request's cached reply, both parsed and as stored, or None if none is usable."""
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
        if self._attempts[key] < _MAX_ATTEMPTS:
            reminded = _with_reminder(self._first_sent[key], problem, max_tokens)
            self._dispatcher.waiting.appendleft(reminded)
        else:
            self.unusable[key] = f"the reply is unreadable: {problem}"

    def accept(self, responses: list[Response]) -> Iterator[tuple[str, Stored, CachedReply]]:
        """Process responses, and yield the key, parsed value and cache entry of each valid reply.

        A request whose reply is unreadable or cut off is queued again, up to a limit.
        """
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
            self._write_to_cache(self._first_sent.pop(key), cached)

    def _write_to_cache(self, request: Request, cached: CachedReply) -> None:
        """Write a request's reply to the cache, if any. A failed write only gives a warning."""
        try:
            if path := self._path(request):
                write_atomically(path, cached.model_dump_json())
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("Cannot write to the cache %s: %s.", self._cache, error.strerror)

    def why_missing(self, key: str) -> str:
        """Return the reason why the request with this key has no readable reply."""
        unanswered = self._dispatcher.why_unanswered(key, "it is not in the cache")
        return self.unusable.get(key) or unanswered
