"""OpenAI's API, which many other servers speak too: live, and in batch jobs."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import IO, Any

import openai

from braintrace_eval.evidence.cached_images import as_data_uri
from braintrace_eval.models.batch.jobs import Job
from braintrace_eval.models.batch.service import Layout, LineResult, Search, Status
from braintrace_eval.models.completions import read_completion, read_tool_calls
from braintrace_eval.models.hosted import REFUSES_TEMPERATURE, HostedChat, Parameters
from braintrace_eval.models.model import Failure, Message, Reply, Request, ToolCall

_ENDED = ("completed", "failed", "expired", "cancelled")
_NEVER_RAN = ("batch_expired", "batch_cancelled")
_MARK = "braintrace_job"
_PAGE = 100


def _call_as_sent(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    signature = {"extra_content": call.signature} if call.signature else {}
    return {"id": call.id, "type": "function", "function": function} | signature


def _as_sent(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.calls[0].id, "content": message.text}
    if message.calls:
        calls = list(map(_call_as_sent, message.calls))
        return {"role": message.role, "content": message.text or None, "tool_calls": calls}
    if not message.images:  # text-only servers may refuse a list of parts
        return {"role": message.role, "content": message.text}
    parts = [{"type": "image_url", "image_url": {"url": as_data_uri(p)}} for p in message.images]
    return {"role": message.role, "content": [*parts, {"type": "text", "text": message.text}]}


class OpenAIChat(HostedChat):
    sdk, client_class = openai, openai.OpenAI
    client: openai.OpenAI
    refused_with_reasoning = ("max_tokens", "temperature")
    refusals = {
        "max_tokens": re.compile("max_completion_tokens"),
        "temperature": REFUSES_TEMPERATURE,
        "response_format": re.compile(
            "response_format|json_schema|json_object|structured|guided", re.I
        ),
        "store": re.compile(r"""["'`]store\\?["'`](?!: ?false)|\bstore\b\W*$|: store\b""", re.I),
    }

    def _own_parameters(self, request: Request) -> Parameters:
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        parameters: Parameters = {"model": self.endpoint.model, limit: request.max_tokens}
        if self.options.temperature is not None and "temperature" not in self.refused:
            parameters["temperature"] = self.options.temperature
        if self.options.reasoning_effort:
            parameters["reasoning_effort"] = self.options.reasoning_effort
        if request.schema and "response_format" not in self.refused:
            constraint = {"name": "reply", "strict": True, "schema": request.schema}
            parameters["response_format"] = {"type": "json_schema", "json_schema": constraint}
        if request.tool:
            parameters["tool_choice"] = "none" if request.must_answer else "auto"
        if self.options.may_reach_openai and "store" not in self.refused:
            parameters["store"] = False  # else a project that logs by default keeps the images
        return parameters

    def parameters(self, request: Request) -> Parameters:
        """With the host that a router is held to, which replaces the user's order of hosts."""
        parameters = super().parameters(request)
        if request.provider:
            only = {"order": [request.provider], "allow_fallbacks": False}
            parameters["provider"] = parameters.get("provider", {}) | only
        return parameters

    def _conversation(self, request: Request) -> dict[str, Any]:
        tools = {"tools": [{"type": "function", "function": request.tool}]} if request.tool else {}
        return {"messages": list(map(_as_sent, request.messages))} | tools

    def as_recorded(self, parameters: Parameters) -> Parameters:
        if "response_format" in parameters.keys() - self.options.request.keys():
            return parameters | {"response_format": "json_schema"}
        return parameters

    def _post(self, body: bytes) -> bytes:
        return self.client.post(
            "/chat/completions", content=body, cast_to=bytes, options={"max_retries": 0}
        )

    def read(self, body: Any, max_tokens: int) -> Reply | Failure:
        self._is_ollama |= body.get("system_fingerprint") == "fp_ollama"
        role, model = self.endpoint.role, self.endpoint.model
        return read_completion(body, role, model, max_tokens, has_answered=self.has_answered)

    def _read_calls(self, body: Any) -> Reply | None:
        self._is_ollama |= body.get("system_fingerprint") == "fp_ollama"
        return read_tool_calls(body, self.endpoint.role)


def _file_name(job: Job) -> str:
    return f"braintrace-{job.name}.jsonl"


class OpenAIBatches:
    layout = Layout(
        most_requests=50_000,
        most_bytes=200_000_000,
        line=b'{"custom_id":"%b","method":"POST","url":"/v1/chat/completions","body":%b}\n',
    )

    def __init__(self, chat: OpenAIChat) -> None:
        self._client = chat.client
        if chat.options.is_openais_reasoning_model:  # a job would take hours to tell us this
            chat.refused.add("max_tokens")

    def newest(self, retries: int) -> float | None:
        listed = self._client.with_options(max_retries=retries).batches.list(limit=1)
        return next((batch.created_at for batch in listed.data), None)

    def submit(self, job: Job, content: IO[bytes]) -> str:
        once = self._client.with_options(max_retries=0)
        file = once.files.create(file=(_file_name(job), content), purpose="batch")
        batch = once.batches.create(
            input_file_id=file.id,
            endpoint="/v1/chat/completions",
            completion_window="24h",
            metadata={_MARK: job.name},
        )
        return batch.id

    def _id_of(self, job: Job) -> str | None:
        newest_first = self._client.batches.list(limit=_PAGE)
        since = takewhile(lambda batch: batch.created_at >= (job.newest_before or 0), newest_first)
        return next((b.id for b in since if (b.metadata or {}).get(_MARK) == job.name), None)

    def search(self, job: Job, known_ids: Collection[str]) -> Search:
        if found := self._id_of(job):
            return Search(found)
        for file in list(self._client.files.list(purpose="batch")):
            if file.filename == _file_name(job):
                self._delete_file(file.id)
        # A request that was still on its way has now either made the job, or lost its file.
        return Search(self._id_of(job))

    def status(self, job_id: str) -> Status:
        batch = self._client.batches.retrieve(job_id)
        counts, errors = batch.request_counts, (batch.errors and batch.errors.data) or []
        done = f", {counts.completed + counts.failed:,} done" if counts else ""
        said = "; ".join(f"{error.code}: {error.message}" for error in errors[:3])
        return Status(
            has_ended=batch.status in _ENDED,
            description=f"{batch.status.replace('_', ' ')}{done}",
            was_cancelled=batch.status == "cancelled",
            error=(said or "no cause was given") if batch.status == "failed" else None,
        )

    def results(self, job_id: str) -> Iterator[LineResult]:
        batch = self._client.batches.retrieve(job_id)
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for text in filter(
                bytes.strip, self._client.files.content(file_id).content.split(b"\n")
            ):
                line = json.loads(text)
                response, error = line.get("response"), line.get("error") or {}
                if response and response.get("status_code"):
                    yield LineResult(line["custom_id"], response["status_code"], response["body"])
                elif error.get("code") not in _NEVER_RAN:
                    yield LineResult(line["custom_id"], 200, {"error": error or "no response"})

    def _delete_file(self, file_id: str) -> None:
        with suppress(openai.NotFoundError):
            self._client.files.delete(file_id)

    def delete(self, job_id: str) -> None:
        batch = self._client.batches.retrieve(job_id)
        for file_id in filter(
            None, (batch.input_file_id, batch.output_file_id, batch.error_file_id)
        ):
            self._delete_file(file_id)
