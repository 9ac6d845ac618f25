"""Any OpenAI-compatible server, through the `openai` client, whose retries honour Retry-After."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import openai
from pybase64 import b64encode_as_string
from pydantic_core import to_json

from braintrace_eval.errors import IncompleteError
from braintrace_eval.evidence.presentation import read_png
from braintrace_eval.feedback import log
from braintrace_eval.files import well_formed
from braintrace_eval.models.budget import CHARACTERS_PER_TOKEN, TOKENS_PER_IMAGE, Usage
from braintrace_eval.models.concurrency import concurrently
from braintrace_eval.models.endpoint import Endpoint, Role, without_keys
from braintrace_eval.models.failures import classify
from braintrace_eval.models.model import Failure, Message, Reply, Request, Response
from braintrace_eval.models.options import ModelOptions
from braintrace_eval.settings import Settings

_CONCURRENCY = 8
_ASKS_FOR_GARBAGE = 3
_CLIENT_WAITS, _LONGEST_WAIT = 120, 900  # seconds of Retry-After: the `openai` client's, and ours
_REFUSES_TEMPERATURE = re.compile(r"temperature(?!\W{0,3}: ?\d)", re.I)  # not an echoed request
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


def _estimate_input(messages: Sequence[Message]) -> int:
    return sum(
        len(message.text) // CHARACTERS_PER_TOKEN + len(message.images) * TOKENS_PER_IMAGE
        for message in messages
    )


class OpenAIChat:
    """It learns which parameters a server refuses, and stops sending them."""

    def __init__(self, options: ModelOptions, settings: Settings, role: Role) -> None:
        self._endpoint = Endpoint(role, options.model, options.base_url)
        self._openai = openai.OpenAI(
            api_key=self._endpoint.key(),
            base_url=self._endpoint.url,
            max_retries=settings.retries,
            timeout=openai.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
        )
        self._options = options
        self.concurrency = options.concurrency or _CONCURRENCY
        self._refused = {"max_tokens", "temperature"} if options.reasoning_effort else set()
        self._has_answered = False

    def cannot_take(self, images: int) -> str | None:
        return None  # only its reply can tell

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        return concurrently(self._ask, requests, self.concurrency)

    def _parameters(self, request: Request) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        parameters: dict[str, Any] = {"model": self._endpoint.model, limit: request.max_tokens}
        if "temperature" not in self._refused:
            parameters["temperature"] = self._options.temperature
        if self._options.reasoning_effort:
            parameters["reasoning_effort"] = self._options.reasoning_effort
        if request.schema and "response_format" not in self._refused:
            constraint = {"name": "reply", "strict": True, "schema": request.schema}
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
            log.warning("%s takes no temperature, so its replies can vary.", self._endpoint.model)
        self._refused |= refused
        return bool(refused)

    def _send(self, request: Request) -> tuple[bytes, dict[str, Any]] | Failure:
        """The reply's body, and the parameters that brought it."""
        has_waited = False
        while True:  # ends, as each turn but the last drops a parameter or is the one long wait
            parameters = self._parameters(request)
            # Encoded here: the typed method walks over megabytes of base64, and keeps two copies.
            body = to_json(parameters | {"messages": list(map(_as_sent, request.messages))})
            try:
                return self._openai.post(
                    "/chat/completions", content=body, cast_to=bytes
                ), parameters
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
                    return classify(
                        error.status_code, said, self._endpoint, has_answered=self._has_answered
                    )
            except openai.APITimeoutError:
                return Failure("the request timed out", "outage")
            except openai.APIConnectionError as error:
                cause = without_keys(str(error.__cause__ or error))
                return Failure(f"no connection: {cause}", "outage")

    def _read(
        self, raw: bytes, messages: Sequence[Message], sent: dict[str, Any]
    ) -> Reply | Failure:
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
            role=self._endpoint.role,
            input_tokens=given or _estimate_input(messages),
            # Some servers count reasoning in the total alone.
            output_tokens=max(written, (counted.get("total_tokens") or 0) - given)
            if given
            else len(content) // CHARACTERS_PER_TOKEN,
            estimated=not given,
        )
        self._has_answered = True
        if filtered and not content:
            return Failure("the content filter withheld the reply", "rejected", usage=usage)
        return Reply(
            text=well_formed(content),
            finish_reason=reason,
            model_version=body.get("model"),
            parameters={k: v["type"] if k == "response_format" else v for k, v in sent.items()},
            usage=usage,
        )

    def _ask(self, request: Request) -> Reply | Failure:
        for _ in range(_ASKS_FOR_GARBAGE):
            sent = self._send(request)
            if isinstance(sent, Failure):
                return sent
            body, parameters = sent
            try:
                return self._read(body, request.messages, parameters)
            except (ValueError, LookupError, TypeError, AttributeError):
                continue
        return Failure("the server's reply is not a chat completion")
