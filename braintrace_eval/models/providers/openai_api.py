"""Send live requests and batch jobs through OpenAI's API, which many other servers also offer."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import IO, Any

import openai
from openai.types import FileObject

from braintrace_eval.config.settings import ModelOptions, Settings
from braintrace_eval.evidence.cached_images import as_data_uri
from braintrace_eval.models.batch.jobs import BatchJob
from braintrace_eval.models.batch.service import Layout, LineResult, Search, Status
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.completions import read_completion, read_tool_calls, stated_usage
from braintrace_eval.models.decoding import OPENAI_REASONING_MODEL
from braintrace_eval.models.endpoint import OPENAI, RESPONSES, Endpoint
from braintrace_eval.models.failures import NO_SUCH_PATH
from braintrace_eval.models.hosted import REFUSES_TEMPERATURE, HostedChat, Parameters
from braintrace_eval.models.model import Failure, Message, Part, Reply, Request, ToolCall
from braintrace_eval.models.providers import openai_responses as responses

_CHAT = "/chat/completions"
_OPENAI_HOST = re.compile(r"([\w-]+\.)*openai\.com")
_STORES_REQUESTS = re.compile(r"([\w-]+\.)*(openai\.com|openai\.azure\.com)")
_OPENAI_MODEL = re.compile(r"(?:^|/|ft:)(?:(?:chat)?gpt-\d|o\d)")
_POINTS_TO_RESPONSES = re.compile(r"v1/responses|Responses API", re.I)
_AZURE_LIMITED_MODEL, _AZURE_MAX_IMAGES = re.compile(r"gpt-?4(o|\.?1)", re.I), 50
_ENDED = ("completed", "failed", "expired", "cancelled")
_NEVER_RAN = ("batch_expired", "batch_cancelled")
_METADATA_KEY = "braintrace_job"
_PAGE_SIZE = 100


def _call_as_sent(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    signature = {"extra_content": call.signature} if call.signature else {}
    return {"id": call.id, "type": "function", "function": function} | signature


def _part_as_sent(part: Part) -> dict[str, Any]:
    if part.kind == "text":
        return {"type": "text", "text": part.value}
    return {"type": "image_url", "image_url": {"url": as_data_uri(part.value)}}


def as_sent(message: Message) -> dict[str, Any]:
    """Convert a message to the format of OpenAI's chat completions."""
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.calls[0].id, "content": message.text}
    if message.calls:
        calls = list(map(_call_as_sent, message.calls))
        return {"role": message.role, "content": message.text or None, "tool_calls": calls}
    if not message.images:  # text-only servers may refuse a list of parts
        return {"role": message.role, "content": message.text}
    return {"role": message.role, "content": list(map(_part_as_sent, message.parts))}


def _has_chat_only_field(fields: Collection[str]) -> bool:
    """Tell whether any of these field names exists in chat completions but not in Responses.

    `seed` is an example.
    """
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase
    from openai.types.responses.response_create_params import ResponseCreateParamsBase

    of_chat, of_responses = CompletionCreateParamsBase, ResponseCreateParamsBase
    return not (of_chat.__annotations__.keys() - of_responses.__annotations__).isdisjoint(fields)


class OpenAIChat(HostedChat):
    """This client talks to OpenAI and to OpenAI-compatible servers.

    By default it uses the Responses API for OpenAI itself, and chat completions for other servers.
    """

    sdk, client_class = openai, openai.OpenAI
    client: openai.OpenAI
    refused_with_reasoning = ("max_tokens", "temperature")
    refusals = {
        "max_tokens": re.compile("max_completion_tokens"),
        "temperature": REFUSES_TEMPERATURE,
        "seed": re.compile(r"\bseed\b(?!\W{0,3}: ?\d)", re.I),
        "response_format": re.compile(
            "response_format|json_schema|json_object|structured|guided", re.I
        ),
        "text": re.compile(r"text\.format|json_schema", re.I),
        "include": re.compile(r"encrypted.content is not|'include'", re.I),
        "context": re.compile(r"reasoning\.context|all_turns"),
        "store": re.compile(r"""["'`]store\\?["'`](?!: ?false)|\bstore\b\W*$|: store\b""", re.I),
    }

    def __init__(self, options: ModelOptions, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(options, endpoint, settings)
        self._is_at_openai = bool(_OPENAI_HOST.fullmatch(endpoint.host or ""))
        is_openai_model = bool(_OPENAI_MODEL.search(options.model))
        is_their_host = (
            endpoint.provider is OPENAI and not endpoint.url
        ) or _STORES_REQUESTS.fullmatch(endpoint.host or "")
        self._may_reach_openai = is_their_host or is_openai_model  # perhaps through a gateway
        # OPENAI_BASE_URL may lead to a proxy of OpenAI's, or to any other server.
        is_proxied = not (endpoint.url or endpoint.is_azure) and is_openai_model
        self._prefers_responses = endpoint.names_responses or (
            (self._is_at_openai or is_proxied)
            and not (options.request and _has_chat_only_field(options.request))
        )

    def cannot_take(self, images: int) -> str | None:
        has_limit = self.endpoint.is_azure and _AZURE_LIMITED_MODEL.search(self.endpoint.model)
        if not has_limit or images <= _AZURE_MAX_IMAGES:
            return None
        return (
            f"On Azure, {self.endpoint.model} takes {_AZURE_MAX_IMAGES} images in a request, and "
            f"this run needs {images}. Lower --image-cap, or --views in viewer mode."
        )

    def _for_chat(self, request: Request) -> Parameters:
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        parameters: Parameters = {limit: request.max_tokens}
        if self.options.reasoning_effort:
            parameters["reasoning_effort"] = self.options.reasoning_effort
        if self.options.sampling_seed is not None and "seed" not in self.refused:
            parameters["seed"] = self.options.sampling_seed
        if request.schema and "response_format" not in self.refused:
            constraint = {"name": "reply", "strict": True, "schema": request.schema}
            parameters["response_format"] = {"type": "json_schema", "json_schema": constraint}
        return parameters

    def _for_responses(self, request: Request) -> Parameters:
        parameters: Parameters = {"max_output_tokens": request.max_tokens}
        effort = self.options.reasoning_effort
        reasoning = {"effort": effort} if effort else {}
        if request.tool and "include" not in self.refused:
            parameters["include"] = ["reasoning.encrypted_content"]
        # Each view arrives in a user message, which makes GPT-5.5 and earlier drop their reasoning.
        may_reason = OPENAI_REASONING_MODEL.search(self.options.model) and effort != "none"
        if request.tool and may_reason and "context" not in self.refused:
            reasoning["context"] = "all_turns"
        if request.schema and "text" not in self.refused:
            constraint = {"name": "reply", "strict": True, "schema": request.schema}
            parameters["text"] = {"format": {"type": "json_schema", **constraint}}
        return parameters | ({"reasoning": reasoning} if reasoning else {})

    def _own_parameters(self, request: Request) -> Parameters:
        is_wanted = self._prefers_responses or _CHAT in self.refused
        is_response = is_wanted and RESPONSES not in self.refused
        parameters: Parameters = {"model": self.endpoint.model}
        parameters |= self._for_responses(request) if is_response else self._for_chat(request)
        if self.options.temperature is not None and "temperature" not in self.refused:
            parameters["temperature"] = self.options.temperature
        if request.tool:
            parameters["tool_choice"] = "none" if request.must_answer else "auto"
        if (is_response or self._may_reach_openai) and "store" not in self.refused:
            parameters["store"] = False  # otherwise the provider stores the images
        return parameters

    def parameters(self, request: Request) -> Parameters:
        """Build a request's parameters, and restrict a router to the request's pinned host, if any.

        The pinned host overrides any order of hosts that the user gave.
        """
        parameters = super().parameters(request)
        if request.provider:
            only = {"order": [request.provider], "allow_fallbacks": False}
            parameters["provider"] = parameters.get("provider", {}) | only
        return parameters

    def path(self, parameters: Parameters) -> str:
        return RESPONSES if "max_output_tokens" in parameters else _CHAT

    def _droppable(self, sent: Parameters) -> set[str]:
        is_ours = "context" not in self.options.request.get("reasoning", ())
        names = super()._droppable(sent | sent.get("reasoning", {}) if is_ours else sent)
        # The Responses API stores requests by default, so `store` must always be sent to it.
        return names - {"store"} if self.path(sent) == RESPONSES else names

    def learn(self, status: int, body: str, sent: Parameters) -> bool:
        """Adapt later requests to an HTTP error, and return whether to send this request again.

        In addition to dropping refused parameters, this switches between chat completions and the
        Responses API if a gateway or its model supports only one of them.
        """
        if (path := self.path(sent)) == _CHAT:
            should_switch_api = RESPONSES not in self.refused and bool(
                _POINTS_TO_RESPONSES.search(body)
            )
        else:
            is_settled = self._is_at_openai or self.endpoint.names_responses or self.has_answered
            should_switch_api = status in NO_SUCH_PATH and not is_settled
        if should_switch_api and status in (400, *NO_SUCH_PATH):
            self.refused.add(path)
            return True
        return super().learn(status, body, sent)

    def _conversation(self, request: Request, parameters: Parameters) -> dict[str, Any]:
        if self.path(parameters) == RESPONSES:
            return responses.conversation(request)
        tools = {"tools": [{"type": "function", "function": request.tool}]} if request.tool else {}
        return {"messages": list(map(as_sent, request.messages))} | tools

    def as_recorded(self, parameters: Parameters) -> Parameters:
        if "response_format" in parameters.keys() - self.options.request.keys():
            return parameters | {"response_format": "json_schema"}
        if "text" in parameters.keys() - self.options.request.keys():
            return parameters | {"text": {"format": "json_schema"}}
        return parameters

    def _as_completion(self, body: Any, max_tokens: int | None = None) -> Any:
        self._is_ollama |= body.get("system_fingerprint") == "fp_ollama"
        return responses.as_completion(body, max_tokens) if responses.is_response(body) else body

    def _stated_usage(self, body: Any) -> Usage | None:
        role = self.endpoint.role
        of_response = body | {"usage": responses.usage_as_in_a_completion(body)}
        return stated_usage(body, role) or stated_usage(of_response, role)

    def _read(self, body: Any, max_tokens: int) -> Reply | Failure:
        role, model = self.endpoint.role, self.endpoint.model
        completion = self._as_completion(body, max_tokens)
        return read_completion(completion, role, model, max_tokens, has_answered=self.has_answered)

    def _read_calls(self, body: Any) -> Reply | None:
        reply = read_tool_calls(self._as_completion(body))
        if reply and responses.is_response(body):
            reply.content = tuple(body["output"])
        return reply


def _file_name(job: BatchJob) -> str:
    return f"braintrace-{job.name}.jsonl"


class OpenAIBatches:
    """This class implements `BatchService` with OpenAI's Batch and Files APIs."""

    layout = Layout(
        max_requests=50_000,
        max_bytes=200_000_000,
        line=b'{"custom_id":"%(id)b","method":"POST","url":"/v1%(path)b","body":%(body)b}\n',
    )

    def __init__(self, chat: OpenAIChat) -> None:
        self._client = chat.client

    def check(self) -> None:
        """Raise an error unless the server supports both batch jobs and files, by listing each.

        Both are needed: Gemini lists batch jobs, but accepts no files.
        """
        self.newest(retries=0)
        self._client.with_options(max_retries=0).files.list(purpose="batch", limit=1)

    def newest(self, retries: int) -> float | None:
        listed = self._client.with_options(max_retries=retries).batches.list(limit=1)
        return next((batch.created_at for batch in listed.data), None)

    def submit(self, job: BatchJob, content: IO[bytes]) -> str:
        once = self._client.with_options(max_retries=0)
        file = once.files.create(file=(_file_name(job), content), purpose="batch")
        batch = once.batches.create(
            input_file_id=file.id,
            endpoint="/v1/responses" if job.path == RESPONSES else "/v1/chat/completions",
            completion_window="24h",
            metadata={_METADATA_KEY: job.name},
        )
        return batch.id

    def _id_of(self, job: BatchJob) -> str | None:
        newest_first = self._client.batches.list(limit=_PAGE_SIZE)
        since = takewhile(lambda batch: batch.created_at >= (job.newest_before or 0), newest_first)
        return next(
            (b.id for b in since if (b.metadata or {}).get(_METADATA_KEY) == job.name), None
        )

    def _files(self) -> list[FileObject]:
        try:
            return list(self._client.files.list(purpose="batch"))
        except openai.APIStatusError as error:
            if error.status_code in NO_SUCH_PATH:
                return []
            raise

    def search(self, job: BatchJob, known_ids: Collection[str]) -> Search:
        if found := self._id_of(job):
            return Search(found)
        for file in self._files():
            if file.filename == _file_name(job):
                self._delete_file(file.id)
        # A submission that was still in flight has now either created the job or lost its file.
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
            is_being_checked=batch.status == "validating",
            ran_every_line=batch.status == "completed",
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
