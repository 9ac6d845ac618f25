"""Chat completions through the `openai` client, whose retries honour Retry-After."""

import base64
import json
import re
import time
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from braintrace_eval.errors import IncompleteError
from braintrace_eval.feedback import log
from braintrace_eval.files import well_formed
from braintrace_eval.models.budget import CHARACTERS_PER_TOKEN, TOKENS_PER_IMAGE, Budget, Usage
from braintrace_eval.models.endpoint import Endpoint, without_keys
from braintrace_eval.models.failures import RejectedError, RequestFailedError, classify

Message = dict[str, Any]

_ASKS_FOR_GARBAGE = 3
_CLIENT_WAITS, _LONGEST_WAIT = 120, 900  # seconds of Retry-After: the `openai` client's, and ours
_REFUSES_TEMPERATURE = re.compile(r"temperature(?!\W{0,3}: ?\d)", re.I)  # not an echoed request
_REFUSES_FORMAT = re.compile(r"response_format|json_schema|json_object|structured|guided", re.I)


class Completion(BaseModel):
    text: str
    finish_reason: str | None
    model_version: str | None
    parameters: dict[str, Any]  # as sent, without the messages
    usage: Usage


def with_images(system: str, prompt: str, pngs: Sequence[bytes]) -> list[Message]:
    urls = (f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in pngs)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    # Text-only servers may refuse a list of parts.
    content = [*parts, {"type": "text", "text": prompt}] if parts else prompt
    return [{"role": "system", "content": system}, {"role": "user", "content": content}]


def _estimate_input(messages: Sequence[Message]) -> int:
    total = 0
    for content in (message["content"] for message in messages):
        for part in [{"text": content}] if isinstance(content, str) else content:
            total += (
                len(part["text"]) // CHARACTERS_PER_TOKEN if "text" in part else TOKENS_PER_IMAGE
            )
    return total


class ChatClient:
    """Thread-safe. It learns which parameters a server refuses, and stops sending them."""

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        retries: int = 4,
        timeout: float = 600,
        temperature: float | None = 0,
        reasoning_effort: str | None = None,
        budget: Budget | None = None,
    ) -> None:
        import openai

        self.endpoint = endpoint
        self._openai = openai.OpenAI(
            api_key=endpoint.key(),
            base_url=endpoint.url,
            max_retries=retries,
            timeout=openai.Timeout(timeout, connect=min(timeout, 10)),
        )
        self._temperature, self._reasoning_effort = temperature, reasoning_effort
        self._budget = budget or Budget()
        self._refused = {"max_tokens", "temperature"} if reasoning_effort else set()
        self._has_answered = False

    def _parameters(self, max_tokens: int, schema: dict[str, Any] | None) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        parameters: dict[str, Any] = {"model": self.endpoint.model, limit: max_tokens}
        if self._temperature is not None and "temperature" not in self._refused:
            parameters["temperature"] = self._temperature
        if self._reasoning_effort:
            parameters["reasoning_effort"] = self._reasoning_effort
        if schema and "response_format" not in self._refused:
            constraint = {"name": "reply", "strict": True, "schema": schema}
            parameters["response_format"] = {"type": "json_schema", "json_schema": constraint}
        return parameters

    def _learn(self, said: str, sent: dict[str, Any]) -> bool:
        """Whether the server's complaint is about a parameter that can be left out."""
        blamed = {
            "max_tokens": "max_completion_tokens" in said and "context length" not in said,
            "temperature": bool(_REFUSES_TEMPERATURE.search(said)),
            "response_format": bool(_REFUSES_FORMAT.search(said)),
        }
        refused = {name for name, named in blamed.items() if named and name in sent}
        if "temperature" in refused - self._refused:
            log.warning("%s takes no temperature, so its replies can vary.", self.endpoint.model)
        self._refused |= refused
        return bool(refused)

    def _send(
        self, messages: Sequence[Message], max_tokens: int, schema: dict[str, Any] | None
    ) -> tuple[bytes, dict[str, Any]]:
        import openai

        has_waited = False
        while True:  # ends, as each turn but the last drops a parameter or is the one long wait
            parameters = self._parameters(max_tokens, schema)
            try:
                # `post` spares the typed method's walk over megabytes of base64.
                body = parameters | {"messages": messages}
                return self._openai.post("/chat/completions", body=body, cast_to=bytes), parameters
            except openai.APIStatusError as error:
                said = " ".join(without_keys(error.response.text).split())[:400]
                asked = error.response.headers.get("retry-after", "")
                if asked.isdecimal() and int(asked) > _CLIENT_WAITS:
                    if has_waited or int(asked) > _LONGEST_WAIT:
                        raise IncompleteError(
                            f"The server asks for a pause of {asked} s ({said})."
                        ) from None
                    has_waited = True
                    log.warning("Waiting %s s, as the server asks.", asked)
                    time.sleep(int(asked))
                elif not (error.status_code in (400, 422) and self._learn(said, parameters)):
                    raise classify(
                        error.status_code, said, self.endpoint, has_answered=self._has_answered
                    ) from None
            except openai.APITimeoutError:
                raise RequestFailedError("the request timed out", outage=True) from None
            except openai.APIConnectionError as error:
                cause = without_keys(str(error.__cause__ or error))
                raise RequestFailedError(f"no connection: {cause}", outage=True) from None

    def _read(self, raw: bytes, messages: Sequence[Message], sent: dict[str, Any]) -> Completion:
        """Raises ValueError, LookupError, TypeError or AttributeError for garbage."""
        body = json.loads(raw)
        choice = body["choices"][0]
        reason = choice.get("finish_reason")
        filtered = str(reason).startswith("content_filter")
        message = (choice.get("message") or {}) if filtered else choice["message"]
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        if reason in ("error", "abort") or not (content or reason):
            raise ValueError("the server gave up")
        counted = body.get("usage") or {}
        given, written = counted.get("prompt_tokens"), counted.get("completion_tokens") or 0
        usage = Usage(
            role=self.endpoint.role,
            input_tokens=given or _estimate_input(messages),
            # Some servers count reasoning in the total alone.
            output_tokens=max(written, (counted.get("total_tokens") or 0) - given)
            if given
            else len(content) // CHARACTERS_PER_TOKEN,
            estimated=not given,
        )
        self._has_answered = True
        self._budget.charge(usage)
        if filtered and not content:
            raise RejectedError("the content filter withheld the reply")
        return Completion(
            text=well_formed(content),
            finish_reason=reason,
            model_version=body.get("model"),
            parameters={k: v["type"] if k == "response_format" else v for k, v in sent.items()},
            usage=usage,
        )

    def complete(
        self, messages: Sequence[Message], max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Completion:
        """Raises `RequestFailedError` or `RejectedError`; `BrainTraceError` if all would fail."""
        with self._budget.admitting(self.endpoint.role):
            for _ in range(_ASKS_FOR_GARBAGE):
                raw, sent = self._send(messages, max_tokens, schema)
                try:
                    return self._read(raw, messages, sent)
                except (ValueError, LookupError, TypeError, AttributeError):
                    continue
        raise RequestFailedError("the server's reply is not a chat completion")
