"""Send live requests and batch jobs through Anthropic's native API.

Anthropic's OpenAI-compatible API lacks the reasoning, caching and batch features.
"""

import json
import re
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import IO, Any

import anthropic
from anthropic.types.messages import MessageBatch

from braintrace_eval.config.settings import ModelOptions, Settings
from braintrace_eval.evidence.cached_images import as_base64
from braintrace_eval.models.batch.jobs import BatchJob
from braintrace_eval.models.batch.service import Layout, LineResult, Search, Status
from braintrace_eval.models.budget import Usage, price_modifiers_in
from braintrace_eval.models.completions import FILTERED, FINISHED, ending_of, lost_text
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.models.failures import FILTER_NOTE
from braintrace_eval.models.hosted import REFUSES_TEMPERATURE, HostedChat, Parameters
from braintrace_eval.models.model import (
    UNREADABLE_CALL,
    Failure,
    Message,
    Part,
    Reply,
    Request,
    ToolCall,
)

_PAGE = 100
_SECONDS_TO_APPEAR = 3.0  # for a job that was being submitted when the process was killed
_THINKS_BY_BUDGET = re.compile(r"claude-(3|4|[a-z]+-4([-.][015])?(?![-.]?\d\d?\b))")  # before 4.6
_REFUSES_DISABLED = re.compile(r"claude-(opus|sonnet)-(5[-.][5-9]\b|[6-9])")
# Thinking budgets in tokens, by effort. A budget is capped at half of the token limit, to leave
# space for the answer, but is never below 1,024.
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
# Errors in batch results have no HTTP status. These are the statuses of the same errors when live.
_STATUS_OF = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def _block(part: Part) -> dict[str, Any]:
    if part.kind == "text":
        return {"type": "text", "text": part.value}
    source = {"type": "base64", "media_type": "image/png", "data": as_base64(part.value)}
    return {"type": "image", "source": source}


def _blocks(message: Message, *, is_cached: bool) -> list[dict[str, Any]]:
    """Convert one message to Anthropic's content blocks.

    With `is_cached`, the message's last image gets a cache marker.
    """
    if message.role == "tool":
        return [
            {"type": "tool_result", "tool_use_id": message.calls[0].id, "content": message.text}
        ]
    if any(block["type"] == "tool_use" for block in message.content):
        return list(message.content)  # thinking blocks must keep their original positions
    if message.calls:
        said = [{"type": "text", "text": message.text}] if message.text else []
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
            for c in message.calls
        ]
        return [*message.content, *said, *calls]
    blocks = list(map(_block, message.parts))
    if message.images and is_cached:
        blocks[-2]["cache_control"] = {"type": "ephemeral"}
    return blocks


def _as_sent(turns: Sequence[Message], *, is_cached: bool) -> list[dict[str, Any]]:
    """Convert conversation turns to Anthropic's message format.

    Tool results are sent as user messages. With `is_cached`, one cache marker is put on the last
    image.
    """
    last_with_images = max((at for at, turn in enumerate(turns) if turn.images), default=None)
    sent: list[dict[str, Any]] = []
    for at, turn in enumerate(turns):
        role = "assistant" if turn.role == "assistant" else "user"
        if not sent or sent[-1]["role"] != role:
            sent.append({"role": role, "content": []})
        sent[-1]["content"] += _blocks(turn, is_cached=is_cached and at == last_with_images)
    return sent


class AnthropicChat(HostedChat):
    sdk, client_class = anthropic, anthropic.Anthropic
    client: anthropic.Anthropic
    refused_with_reasoning = ("temperature",)
    refusals = {
        "temperature": REFUSES_TEMPERATURE,
        "format": re.compile(r"output.(config\.)?format|json_schema|structured", re.I),
        "adaptive": re.compile(r"adaptive|effort parameter", re.I),
        "disabled": re.compile(r"thinking.{0,80}disabled|disabl.{0,80}thinking", re.I),
    }

    def __init__(self, options: ModelOptions, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(options, endpoint, settings)
        self._in_cache: dict[tuple[str, ...], threading.Event] = {}  # by the images
        if _THINKS_BY_BUDGET.search(endpoint.model):
            self.refused.add("adaptive")
        if _REFUSES_DISABLED.search(endpoint.model):
            self.refused.add("disabled")

    def _thinking(self, effort: str, max_tokens: int) -> Parameters:
        """Build the `thinking` parameter for a reasoning effort, in the form that the model takes.

        A model that always thinks refuses both ways of writing the effort "none". A thinking budget
        is at most half of `max_tokens`, but at least 1,024 tokens.
        """
        if effort == "none":
            return {"type": "between_tools" if "disabled" in self.refused else "disabled"}
        if "adaptive" not in self.refused:
            return {"type": "adaptive"}
        budget = min(_BUDGETS.get(effort, max_tokens), max_tokens // 2)
        return {"type": "enabled", "budget_tokens": max(budget, _BUDGETS["minimal"])}

    def _own_parameters(self, request: Request) -> Parameters:
        parameters: Parameters = {"model": self.endpoint.model, "max_tokens": request.max_tokens}
        output: dict[str, Any] = {}
        # The SDK has no temperature argument, but models that accept one need it to be greedy.
        if self.options.temperature is not None and "temperature" not in self.refused:
            parameters["temperature"] = self.options.temperature
        if effort := self.options.reasoning_effort:
            parameters["thinking"] = self._thinking(effort, request.max_tokens)
            if parameters["thinking"]["type"] == "adaptive":
                output["effort"] = effort
        if request.schema and "format" not in self.refused:
            schema = anthropic.transform_schema(request.schema)
            output["format"] = {"type": "json_schema", "schema": schema}
        if request.tool:
            parameters["tool_choice"] = {"type": "none" if request.must_answer else "auto"}
        return parameters | ({"output_config": output} if output else {})

    def parameters(self, request: Request) -> Parameters:
        """Build a request's parameters, letting the user's `thinking` override the default whole.

        The two are not merged, because each type of thinking has different fields.
        """
        given = self.options.request
        return super().parameters(request) | {k: given[k] for k in given.keys() & {"thinking"}}

    def _droppable(self, sent: Parameters) -> set[str]:
        given, ours = self.options.request, dict(sent)
        if "format" not in given.get("output_config", ()):
            ours |= sent.get("output_config", {})
        if "thinking" in sent.keys() - given.keys():
            ours[sent["thinking"]["type"]] = True
        return super()._droppable(ours)

    def path(self, parameters: Parameters) -> str:
        return "/v1/messages"

    def _conversation(self, request: Request, parameters: Parameters) -> dict[str, Any]:
        """Build the `messages`, `system` and `tools` fields of a request to Anthropic.

        Writing to the cache costs 25% more, so images are cached only if they will be reused.
        """
        system = [message.text for message in request.messages if message.role == "system"]
        turns = [message for message in request.messages if message.role != "system"]
        fields: dict[str, Any] = {"messages": _as_sent(turns, is_cached=request.shares_images)}
        if request.tool:
            tool = dict(request.tool)
            fields["tools"] = [{"input_schema": tool.pop("parameters"), **tool}]
        return fields | ({"system": "\n\n".join(system)} if system else {})

    def as_recorded(self, parameters: Parameters) -> Parameters:
        if "format" in (output := parameters.get("output_config", {})):
            return parameters | {"output_config": output | {"format": "json_schema"}}
        return parameters

    def _stated_usage(self, body: Any) -> Usage:
        """Extract a response's token usage, adding the cached tokens that `input_tokens` omits."""
        counted = body["usage"]
        read = counted.get("cache_read_input_tokens") or 0
        written = counted.get("cache_creation_input_tokens") or 0
        by_lifetime = counted.get("cache_creation") or {}
        return Usage(
            role=self.endpoint.role,
            input_tokens=counted["input_tokens"] + read + written,
            output_tokens=counted["output_tokens"],
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=by_lifetime.get("ephemeral_1h_input_tokens") or 0,
            # Anthropic's priority tier is bought in advance, and adds nothing to a token's price.
            price_modifiers=price_modifiers_in(counted | {"service_tier": None}),
        )

    def _reply(self, body: Any) -> Reply:
        text = "".join(block["text"] for block in body["content"] if block["type"] == "text")
        return Reply(
            text=text,
            finish_reason=ending_of(body["stop_reason"]),
            model_version=body.get("model"),
        )

    def _read(self, body: Any, max_tokens: int) -> Reply | Failure:
        reply, stated = self._reply(body), body["stop_reason"]
        if stated == "model_context_window_exceeded":
            reason = f"The {self.endpoint.role}'s reply filled its context. Lower --image-cap."
            return Failure(reason, "limit")
        if reply.finish_reason is None:
            reason = f"the reply ended for an unknown reason ({stated!r:.80})"
            return Failure(reason)
        if reply.finish_reason == FILTERED and not reply.text.strip():
            return Failure(FILTER_NOTE, "rejected")
        if reply.finish_reason == FINISHED and not reply.text.strip():
            return lost_text(reply.text, self._stated_usage(body)) or reply
        return reply

    def _read_calls(self, body: Any) -> Reply | None:
        blocks, reply = body["content"], self._reply(body)
        reply.calls = tuple(
            ToolCall(id=block["id"], name=block["name"], arguments=json.dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        )
        reply.content = tuple(block for block in blocks if block.get("text") != "")
        if body["stop_reason"] == "schema_enforcement_failed":  # the calls must not be run
            reply.calls, reply.content = (UNREADABLE_CALL,), ()
        reply.finish_reason = reply.finish_reason or FINISHED
        return reply if reply.calls else None

    def _ask(self, request: Request) -> Reply | Failure:
        """Send a request, and return its reply or failure.

        A request that shares its images and has no tool waits until the first request with those
        images has finished. Otherwise each of these requests would pay to write the images to the
        cache.
        """
        if not request.shares_images or request.tool:
            return super()._ask(request)
        images = tuple(path for message in request.messages for path in message.images)
        in_cache = self._in_cache.setdefault(images, own := threading.Event())
        if in_cache is not own:
            in_cache.wait()
        try:
            return super()._ask(request)
        finally:
            own.set()


def _size(batch: MessageBatch) -> int:
    counts = batch.request_counts
    return counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired


class AnthropicBatches:
    """This class implements `BatchService` with Anthropic's Message Batches API."""

    layout = Layout(
        max_requests=100_000,
        max_bytes=256_000_000,
        line=b'{"custom_id":"%(id)b","params":%(body)b}',
        start=b'{"requests":[',
        between=b",",
        end=b"]}",
    )

    def __init__(self, chat: AnthropicChat) -> None:
        self._client, self._batches = chat.client, chat.client.messages.batches

    def check(self) -> None:
        self.newest(retries=0)

    def newest(self, retries: int) -> float | None:
        listed = self._client.with_options(max_retries=retries).messages.batches.list(limit=1)
        return next((batch.created_at.timestamp() for batch in listed.data), None)

    def submit(self, job: BatchJob, content: IO[bytes]) -> str:
        """Submit a batch job by streaming its file, and return the job's id.

        The SDK's typed method is avoided, because it would need every image in memory.
        """
        once = self._client.with_options(max_retries=0)
        return once.post("/v1/messages/batches", content=content, cast_to=MessageBatch).id

    def _candidates(self, job: BatchJob, known_ids: Collection[str]) -> list[MessageBatch]:
        """List the provider's batch jobs that could be this job, whose submission was interrupted.

        They are recent enough, have as many requests as this job, and are not among `known_ids`.
        """
        since = takewhile(
            lambda batch: batch.created_at.timestamp() >= (job.newest_before or 0),
            self._batches.list(limit=_PAGE),
        )
        ids = [b.id for b in since if _size(b) == len(job.lines) and b.id not in known_ids]
        return list(map(self._batches.retrieve, ids))  # the endpoint that is meant for polling

    def _is_ours(self, batch: MessageBatch, job: BatchJob) -> bool:
        return all(line.custom_id.startswith(job.name) for line in self._batches.results(batch.id))

    def _search_among(self, candidates: list[MessageBatch], job: BatchJob) -> Search:
        ended = [batch for batch in candidates if batch.processing_status == "ended"]
        readable = (batch for batch in ended if not batch.archived_at)
        found = next((batch.id for batch in readable if self._is_ours(batch, job)), None)
        return Search(found, is_certain=bool(found) or len(ended) == len(candidates))

    def search(self, job: BatchJob, known_ids: Collection[str]) -> Search:
        """Look for a job whose submission was interrupted among the provider's jobs.

        Anthropic's jobs cannot carry a label. Any job of the same size is therefore a candidate,
        until the ids in its results show whose job it is. Return the job's id if it is found, and
        whether that outcome is certain.
        """
        search = self._search_among(self._candidates(job, known_ids), job)
        if search == Search(None):
            time.sleep(_SECONDS_TO_APPEAR)
            return self._search_among(self._candidates(job, known_ids), job)
        return search

    def status(self, job_id: str) -> Status:
        batch = self._batches.retrieve(job_id)
        return Status(
            has_ended=batch.processing_status == "ended",
            description=batch.processing_status.replace("_", " "),
            was_cancelled=bool(batch.cancel_initiated_at or batch.request_counts.canceled),
            ran_every_line=not (batch.request_counts.canceled or batch.request_counts.expired),
        )

    def results(self, job_id: str) -> Iterator[LineResult]:
        for line in self._batches.results(job_id):
            result = line.result
            if result.type == "succeeded":
                yield LineResult(line.custom_id, 200, result.message.to_dict(warnings=False))
            elif result.type == "errored":
                status = _STATUS_OF.get(result.error.error.type, 500)
                yield LineResult(line.custom_id, status, result.error.to_dict(warnings=False))

    def delete(self, job_id: str) -> None:
        with suppress(anthropic.NotFoundError):
            self._batches.delete(job_id)
