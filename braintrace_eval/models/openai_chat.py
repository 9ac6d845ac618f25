"""Any OpenAI-compatible server, through the `openai` client."""

import re
from typing import Any

import openai

from braintrace_eval.evidence.cached_images import as_data_uri
from braintrace_eval.models.completions import read_completion, read_tool_calls
from braintrace_eval.models.endpoint import Endpoint, Role
from braintrace_eval.models.hosted import (
    REFUSES_TEMPERATURE,
    HostedChat,
    Parameters,
    client_arguments,
)
from braintrace_eval.models.model import Failure, Message, Reply, Request, ToolCall
from braintrace_eval.models.options import ModelOptions
from braintrace_eval.settings import Settings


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
    sdk = openai
    refusals = {
        "max_tokens": re.compile("max_completion_tokens"),
        "temperature": REFUSES_TEMPERATURE,
        "response_format": re.compile(
            "response_format|json_schema|json_object|structured|guided", re.I
        ),
        "store": re.compile(r"""["'`]store\\?["'`](?!: ?false)|\bstore\b\W*$|: store\b""", re.I),
    }

    def __init__(self, options: ModelOptions, settings: Settings, role: Role) -> None:
        endpoint = Endpoint(role, options.model, options.base_url)
        refused = ["max_tokens", "temperature"] if options.takes_reasoning_form else []
        super().__init__(options, endpoint, refused)
        self.client: openai.OpenAI = openai.OpenAI(**client_arguments(openai, endpoint, settings))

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
        """The run's host goes before the user's choice of hosts, from which it came."""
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
        return self.client.post("/chat/completions", content=body, cast_to=bytes)

    def read(self, body: Any, max_tokens: int) -> Reply | Failure:
        self._is_ollama |= body.get("system_fingerprint") == "fp_ollama"
        role, model = self.endpoint.role, self.endpoint.model
        return read_completion(body, role, model, max_tokens, has_answered=self.has_answered)

    def _read_calls(self, body: Any) -> Reply | None:
        self._is_ollama |= body.get("system_fingerprint") == "fp_ollama"
        return read_tool_calls(body, self.endpoint.role)
