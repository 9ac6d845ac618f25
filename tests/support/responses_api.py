"""OpenAI's Responses API, held to its client's types, and refusing what the service does."""

import json
import re
from functools import cache
from itertools import pairwise

from openai.types.responses import Response, ResponseInputItemParam, ToolParam
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

_REASONS = re.compile(r"gpt-[5-9]")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_adapter = cache(TypeAdapter)


def _refused(message, status=400, param=None):
    error = {"message": message, "type": "invalid_request_error", "param": param}
    return status, {"error": error}, {}


def refusal_of_chat(body):
    """What OpenAI says to a chat completion that only a response can give."""
    if body["model"].endswith("-pro"):
        return _refused("This model is only supported in v1/responses.", 404, "model")
    if "tools" in body and _REASONS.match(body["model"]):
        said = "Function tools with reasoning_effort are not supported. Please use /v1/responses."
        return _refused(said, param="reasoning_effort")
    return None


def _refusal_of_items(items):
    for before, item in pairwise([{}, *items]):
        _adapter(ResponseInputItemParam).validate_python(item)
        if item.get("type") == "reasoning" and not item.get("encrypted_content"):
            return _refused(f"Item with id '{item['id']}' not found.", 404, "input")
        if item.get("id", "").endswith("_first") and before.get("type") != "reasoning":
            return _refused(f"Item '{item['id']}' was provided without its 'reasoning' item.")
    calls, outputs = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    return _refused("No tool output found for a function call.") if calls != outputs else None


def refusal(body):
    assert body["store"] is False
    for name in body.keys() - ResponseCreateParamsNonStreaming.__annotations__.keys():
        return _refused(f"Unknown parameter: '{name}'.", param=name)
    for tool in body.get("tools", ()):
        _adapter(ToolParam).validate_python(tool)
    if _REASONS.match(body["model"]):
        untaken = ["temperature"]
    else:
        untaken = ["reasoning"]
        if "include" in body:
            return _refused("Encrypted content is not supported with this model.", param="include")
    for name in body.keys() & untaken:
        return _refused(f"Unsupported parameter: '{name}' is not supported.", param=name)
    return _refusal_of_items(body["input"])


def _part(part):
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return {"type": "text", "text": part["text"]}


def as_chat(body):
    """With `messages` beside its own fields, for which the other helpers are made."""
    messages = []
    for item in body["input"]:
        if item.get("type") == "function_call_output":
            messages.append({"role": "tool", "content": item["output"]})
        elif "type" not in item:
            content = item["content"]
            parts = content if isinstance(content, str) else list(map(_part, content))
            messages.append({"role": item["role"], "content": parts})
        elif messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
    return body | {"messages": messages}


def _output(message, body):
    turn, items = len(body["input"]), []
    if message["content"]:
        text = {"type": "output_text", "text": message["content"], "annotations": []}
        phase = "commentary" if message.get("tool_calls") else "final_answer"
        items.append({"type": "message", "role": "assistant", "content": [text], "phase": phase})
    for call in message.get("tool_calls", ()):
        items.append(
            {"type": "function_call", "call_id": f"{call['id']}_{turn}", **call["function"]}
        )
    items = [
        item | {"id": f"item_{turn}_{n}", "status": "completed"} for n, item in enumerate(items)
    ]
    if not _REASONS.match(body["model"]):
        return items
    for first in items[:1]:
        first["id"] += "_first"
    sealed = {"encrypted_content": f"sealed_{turn}"} if "include" in body else {}
    return [{"type": "reasoning", "id": f"rs_{turn}", "summary": [], **sealed}, *items]


def as_response(reply, body):
    """A chat completion, as the response to this request. Any other reply stays as it is."""
    if not (isinstance(reply, dict) and reply.get("choices")):
        return reply
    (choice,), usage = reply["choices"], reply["usage"]
    why = _INCOMPLETE.get(choice["finish_reason"])
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "model": reply["model"],
        "status": "incomplete" if why else "completed",
        "incomplete_details": why and {"reason": why},
        "error": None,
        "service_tier": reply.get("service_tier"),
        "output": _output(choice["message"], body),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["prompt_tokens"] + usage["completion_tokens"],
        },
    }
    Response.model_validate_json(json.dumps(response))
    return response
