"""Convert requests to OpenAI's Responses API format, and its responses to chat completions."""

from collections.abc import Iterator
from typing import Any

from braintrace_eval.evidence.cached_images import as_data_uri
from braintrace_eval.models.completions import CUT_OFF, FILTERED, FINISHED
from braintrace_eval.models.model import Message, Part, Request

Item = dict[str, Any]

_ENDINGS = {"completed": FINISHED, "max_output_tokens": CUT_OFF, "content_filter": FILTERED}


def _replayed_items(message: Message) -> Iterator[Item]:
    """Yield the output items of an earlier assistant turn, to send back in the next request.

    The server stores nothing, so reasoning items can be sent back only if they include their
    content.
    """
    reasoning = [item for item in message.content if item["type"] == "reasoning"]
    has_all_reasoning = all(
        item.get("encrypted_content") or item.get("content") for item in reasoning
    )
    arguments = {call.id: call.arguments for call in message.calls}
    for item in message.content:
        if item["type"] == "function_call":
            item = item | {"arguments": arguments[item["call_id"]]}
        if has_all_reasoning:
            yield item
        elif item["type"] != "reasoning":  # an id would link the item to the omitted reasoning
            yield {name: value for name, value in item.items() if name != "id"}


def _content(part: Part) -> Item:
    if part.kind == "text":
        return {"type": "input_text", "text": part.value}
    return {"type": "input_image", "image_url": as_data_uri(part.value), "detail": "auto"}


def _items(message: Message) -> Iterator[Item]:
    if message.role == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message.calls[0].id,
            "output": message.text,
        }
    elif message.content:
        yield from _replayed_items(message)
    elif message.images:
        yield {"role": message.role, "content": list(map(_content, message.parts))}
    else:
        if message.text or not message.calls:
            yield {"role": message.role, "content": message.text}
        for call in message.calls:  # of a turn that was asked as a chat completion
            fields = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            yield {"type": "function_call", **fields}


def conversation(request: Request) -> dict[str, Any]:
    """Convert a request's messages and any tool to the Responses API's `input` and `tools`."""
    fields: dict[str, Any] = {"input": [i for message in request.messages for i in _items(message)]}
    if request.tool:  # this API's tools are strict by default, unlike those of chat completions
        fields["tools"] = [{"type": "function", "strict": False, **request.tool}]
    return fields


def is_response(body: Any) -> bool:
    """Tell whether a JSON body comes from the Responses API, and is not a chat completion."""
    return "choices" not in body and ("output" in body or body.get("object") == "response")


def _text(output: list[Item]) -> str:
    """Extract the final answer from a response's output items, without earlier commentary."""
    messages = [item for item in output if item["type"] == "message"]
    final = [item for item in messages if item.get("phase") != "commentary"]
    parts = (part for item in final for part in item["content"])
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


def usage_as_in_a_completion(body: Any) -> dict[str, Any]:
    """Return a Responses API body's token usage under the field names of a chat completion."""
    counted = body.get("usage") or {}
    return {
        "prompt_tokens": counted.get("input_tokens"),
        "completion_tokens": counted.get("output_tokens"),
        "total_tokens": counted.get("total_tokens"),
        "prompt_tokens_details": counted.get("input_tokens_details"),
    }


def as_completion(body: Any, max_tokens: int | None = None) -> dict[str, Any]:
    """Convert a Responses API body to a chat completion, so that one set of rules reads both.

    A malformed body raises an exception.
    """
    if body.get("error"):
        return {"error": body["error"]}
    output, why = body["output"], (body.get("incomplete_details") or {}).get("reason")
    stated, usage = why or body["status"], usage_as_in_a_completion(body)
    if stated == "completed" and max_tokens and (usage["completion_tokens"] or 0) >= max_tokens:
        stated = "max_output_tokens"  # llama.cpp calls every response completed
    calls = [
        {"id": item["call_id"], "function": item}
        for item in output
        if item["type"] == "function_call"
    ]
    message = {
        "content": _text(output),
        "reasoning": any(item["type"] == "reasoning" for item in output),
        "tool_calls": calls,
    }
    choice = {"message": message, "finish_reason": _ENDINGS.get(stated, f"status {stated}")}
    return {"model": body.get("model"), "choices": [choice], "usage": usage}
