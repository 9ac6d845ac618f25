"""Read chat completions, from a live server or from the output of a batch job.

A completion counts as a reply only if there is evidence that the model produced it. Anything else
is a failure.
"""

import json
import re
from typing import Any

from braintrace_eval.models.budget import Usage, price_modifiers_in
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.failures import (
    CONTEXT_REMEDY,
    FILTER_NOTE,
    Consequence,
    classify,
    rule_for,
)
from braintrace_eval.models.model import UNREADABLE_CALL, Failure, Reply, ToolCall
from braintrace_eval.models.reasoning import ends_in_reasoning

FINISHED, CUT_OFF, FILTERED = "stop", "length", "content_filter"

_ENDINGS = {
    **dict.fromkeys(
        ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"), FINISHED
    ),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), CUT_OFF),
    **dict.fromkeys(("content_filter", "safety", "prohibited_content", "refusal"), FILTERED),
}
_MALFORMED_CALL = re.compile("malformed.function.call|unexpected.tool.call", re.I)  # Gemini's
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking")
_CONTEXT_STEP = 256  # tokens; servers' contexts are multiples of it
_MAX_EMPTY_TOKENS = 4  # the most output tokens in a reply that the model left empty
_LIMIT_TOLERANCE = 4  # tokens; Gemini stops one token short of the limit


def ending_of(finish_reason: str | None) -> str | None:
    """Normalise a server's finish reason to `FINISHED`, `CUT_OFF`, `FILTERED`, or None if unknown.

    Gemini adds a cause after a colon, which is ignored.
    """
    if _MALFORMED_CALL.search(finish_reason or ""):  # a malformed call is the model's fault
        return FINISHED
    return _ENDINGS.get((finish_reason or "").partition(":")[0].lower())


def read_error(
    status: int, body: str, role: Role, model: str, *, has_answered: bool
) -> Reply | Failure:
    """Convert an HTTP error's status and body to a failure.

    An error that only reports that the token limit was reached becomes an empty, cut-off reply.
    `has_answered` says that the model has replied before, so a "not found" error is an outage.
    """
    if rule_for(status, body).consequence is Consequence.CUT_OFF:
        return Reply(text="", finish_reason=CUT_OFF)
    return classify(status, body, role, model, has_answered=has_answered)


def stated_usage(body: dict[str, Any], role: Role) -> Usage | None:
    """Return the token usage that a chat completion reports, or None if it has no valid counts."""
    counted = body.get("usage") or {}
    given, written = counted.get("prompt_tokens"), counted.get("completion_tokens") or 0
    if not given or min(given, written) < 0:
        return None
    # Some servers count reasoning in the total alone.
    written = max(written, (counted.get("total_tokens") or 0) - given)
    cached = counted.get("prompt_tokens_details") or {}
    return Usage(
        role=role,
        input_tokens=given,
        output_tokens=written,
        cache_read_tokens=cached.get("cached_tokens") or 0,
        cache_write_tokens=cached.get("cache_write_tokens") or 0,
        price_modifiers=price_modifiers_in(body),
    )


def _ran_out_of_context(usage: Usage | None, max_tokens: int | None) -> bool:
    """Tell from a cut-off reply's usage whether the server's context, not `max_tokens`, ended it.

    Servers report `length` in both cases. When the context is full, the total token count is within
    one token of a multiple of `_CONTEXT_STEP`. Return False if the usage or `max_tokens` is
    unknown.
    """
    if not usage or not max_tokens or usage.output_tokens >= max_tokens - _LIMIT_TOLERANCE:
        return False
    return (usage.input_tokens + usage.output_tokens + 1) % _CONTEXT_STEP <= 2


def is_cut_off_unstated(text: str, written: int, max_tokens: int | None) -> bool:
    """Tell whether a reply reached its token limit while the model was still reasoning.

    Some servers report the finish reason `stop` for such a reply. `written` is the number of output
    tokens.
    """
    return bool(max_tokens and written >= max_tokens - 1 and ends_in_reasoning(text))


def lost_text(text: str, usage: Usage | None) -> Failure | None:
    """Given a blank reply's text and usage, return a failure if the server may be at fault.

    Return None if the model chose to write nothing, which produces only a few output tokens. No
    output tokens mean that the model never ran, and many mean that the server lost the text.
    Unknown usage also gives a failure.
    """
    if usage and 0 < usage.output_tokens <= _MAX_EMPTY_TOKENS + len(text):
        return None
    written = f" after {usage.output_tokens:,} tokens" if usage else ""
    return Failure(f"the server returned no text{written}", is_transient=True)


def _text_and_reasoning(message: dict[str, Any]) -> tuple[str, bool]:
    content = message.get("content") or message.get("refusal") or ""
    has_reasoning = any(message.get(field) for field in _REASONING_FIELDS)
    if isinstance(content, list):
        has_reasoning |= any(part["type"] in _REASONING_FIELDS for part in content)
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return content, has_reasoning


def _provider(body: dict[str, Any]) -> str | None:
    stated = body.get("provider")
    return stated if isinstance(stated, str) and stated else None


def read_completion(
    body: Any, role: Role, model: str, max_tokens: int | None, *, has_answered: bool
) -> Reply | Failure:
    """Convert the JSON body of an HTTP 200 chat completion to a reply or a failure.

    A malformed body raises `ValueError`, `LookupError`, `TypeError` or `AttributeError`.
    """
    if error := body.get("error") or body["choices"][0].get("error"):
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) and code in range(400, 600) else 200
        return read_error(status, json.dumps(error), role, model, has_answered=has_answered)
    choice = body["choices"][0]
    stated = choice.get("finish_reason")
    ending = ending_of(stated)
    may_lack_message = ending == FILTERED or _MALFORMED_CALL.search(stated or "")
    message = (choice.get("message") or {}) if may_lack_message else choice["message"]
    text, has_reasoning = _text_and_reasoning(message)
    is_blank, usage = not text.strip(), stated_usage(body, role)
    written = usage.output_tokens if usage else 0
    says_finished = ending == FINISHED or not (stated or is_blank)
    if says_finished and is_cut_off_unstated(text, written, max_tokens):
        ending = CUT_OFF
    if ending == FILTERED and is_blank:
        return Failure(FILTER_NOTE, "rejected")
    if ending is None and (stated or is_blank):  # many servers send text with no finish reason
        return Failure(f"the reply ended for an unknown reason ({stated!r:.80})")
    if ending == CUT_OFF and _ran_out_of_context(usage, max_tokens):
        reason = f"The {role}'s reply filled the context. {CONTEXT_REMEDY}, and run again."
        return Failure(reason, "limit")
    if ending == FINISHED and is_blank and (has_reasoning or message.get("tool_calls")):
        reason = (
            "the text is in a reasoning or tool field alone; check the server's reasoning parser"
        )
        return Failure(reason, "outage")
    is_unexplained = ending == FINISHED and is_blank and not may_lack_message
    if is_unexplained and (lost := lost_text(text, usage)):
        return lost
    return Reply(
        text=text,
        finish_reason=ending,
        model_version=body.get("model"),
        provider=_provider(body),
    )


def _tool_call(call: dict[str, Any], number: int) -> ToolCall:
    """Parse one tool call of a chat completion into a `ToolCall`.

    Some servers omit the id, which is then made from `number`. Some send the arguments as an object
    instead of a JSON string.
    """
    arguments = call["function"].get("arguments") or "{}"
    return ToolCall(
        id=call.get("id") or f"call{number:05}",
        name=call["function"]["name"],
        arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
        signature=call.get("extra_content"),
    )


def read_tool_calls(body: Any) -> Reply | None:
    """Convert a chat completion to a reply with tool calls.

    Return None if the completion has no tool call, or reports an error.
    """
    choice = {} if body.get("error") else body["choices"][0]
    message = choice.get("message") or {}
    calls = tuple(_tool_call(call, n) for n, call in enumerate(message.get("tool_calls") or ()))
    if _MALFORMED_CALL.search(choice.get("finish_reason") or ""):
        calls = (UNREADABLE_CALL,)
    if choice.get("error") or not calls:
        return None
    return Reply(
        text=_text_and_reasoning(message)[0],
        finish_reason=ending_of(choice.get("finish_reason")) or FINISHED,
        model_version=body.get("model"),
        provider=_provider(body),
        calls=calls,
    )
