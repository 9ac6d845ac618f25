"""Asking for JSON, with each readable reply kept in the shared cache."""

import json
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Literal

from pydantic import BaseModel, ValidationError

from braintrace_eval.errors import explain
from braintrace_eval.files import Stored, digest, write_atomically
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.models.failures import RejectedError, UnusableReplyError
from braintrace_eval.models.openai_chat import ChatClient, Completion, Message

_ATTEMPTS = 3
_OBJECT_START = re.compile(r'\{\s*"')


class Exchange(BaseModel):
    """The format of a cached reply."""

    format_version: Literal[1] = 1
    messages: list[Message]
    completion: Completion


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

    schema: dict[str, Any] = tighten(shape.model_json_schema())
    return schema


def read_json_reply(text: str, shape: type[Stored]) -> Stored:
    """The last whole object in the text that fits, fenced or not. A cut-off one is never mended."""
    text = re.split("(?i)</think>", text)[-1]
    if "<think>" in text.lower():
        raise ValueError("it ends within its reasoning")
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


class StructuredChat(Generic[Stored]):
    """Connects only when the cache has no answer, so a full cache needs no key or network."""

    def __init__(
        self,
        endpoint: Endpoint,
        connect: Callable[[], ChatClient],
        shape: type[Stored],
        folder: Path,
        max_tokens: int,
    ) -> None:
        self._endpoint, self._connect, self._shape = endpoint, connect, shape
        self._folder, self._max_tokens = folder, max_tokens
        self._schema = strict_schema(shape)
        self._client: ChatClient | None = None
        self._lock = threading.Lock()

    def _path(self, messages: list[Message]) -> Path:
        key = digest(self._endpoint.model, self._endpoint.server, messages)
        return self._folder / key[:2] / f"{key}.json"

    def recall(self, messages: list[Message]) -> tuple[Stored, Exchange] | None:
        try:
            exchange = Exchange.model_validate_json(self._path(messages).read_bytes())
            return read_json_reply(exchange.completion.text, self._shape), exchange
        except (FileNotFoundError, ValueError):
            return None

    def ask(self, messages: list[Message]) -> tuple[Stored, Exchange]:
        if known := self.recall(messages):
            return known
        with self._lock:
            client = self._client = self._client or self._connect()
        max_tokens, problem = self._max_tokens, ""
        for _ in range(_ATTEMPTS):
            try:
                completion = client.complete(messages, max_tokens, self._schema)
            except RejectedError as error:
                raise UnusableReplyError(f"the request was refused: {error}") from None
            try:
                if completion.finish_reason == "length":  # an object in it may be only a draft
                    max_tokens *= 2
                    raise ValueError("it is cut off")
                parsed = read_json_reply(completion.text, self._shape)
            except ValueError as error:
                problem = str(error)
            else:
                exchange = Exchange(messages=messages, completion=completion)
                write_atomically(self._path(messages), exchange.model_dump_json())
                return parsed, exchange
        raise UnusableReplyError(f"the reply is unreadable: {problem}")
