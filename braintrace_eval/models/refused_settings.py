"""Telling, from a server's complaint, which of a request's settings it does not take."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from braintrace_eval.errors import InputError
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.failures import Consequence, quoted, rule_for

_MAY_BE_ABOUT_A_SETTING = (Consequence.PASSING, Consequence.UNKNOWN_MODEL)
_REFUSES = re.compile(
    r"support|unknown|unrecogni[sz]ed|unexpected|invalid(?!.request|.argument)|deprecated|requires"
    r"|not (be )?(permitted|allowed|available|a valid)|(must|should|cannot|may only|can only) "
    r"|does not match",
    re.I,
)
# These words occur in any error, or are about the words and images.
_NOT_SETTINGS = {"model", "provider", "type", "name", "text", "format", "schema", "json_schema"}
_ABOUT_A_MESSAGE = re.compile(r"\bmessages[.\[]\d|\binput\[\d")
_FLAGS = {
    "--max-tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens"),
    "--temperature": ("temperature",),
    "--reasoning-effort": ("reasoning_effort", "reasoning", "thinking", "output_config"),
    "--mode viewer": ("tool_choice",),
}


def may_refuse_a_setting(status: int, body: str) -> bool:
    return status in (400, 422) and rule_for(status, body).consequence in _MAY_BE_ABOUT_A_SETTING


def _names_in(name: str, value: Any) -> Iterator[str]:
    """A field's name, and those of the fields within it, as patterns."""
    if name not in _NOT_SETTINGS:
        yield "tool.choice|tools" if name == "tool_choice" else re.escape(name)
        if isinstance(value, str) and name.endswith("effort"):  # OpenAI may name its value alone
            yield f"value: .{re.escape(value)}"
        for inner in value.items() if isinstance(value, dict) else ():
            yield from _names_in(*inner)


def _is_named(pattern: str, body: str) -> bool:
    """As a word, and not as a key of the request, which some servers repeat in their error."""
    return bool(re.search(rf"""\b({pattern})\b(?!\\?["']: ?+(?!\\?["']?[A-Z]))""", body))


def refused_setting(status: int, body: str, untried: Mapping[str, Any]) -> str | None:
    """The one of these fields that the error refuses, if any."""
    said = quoted(body)
    if not may_refuse_a_setting(status, body) or _ABOUT_A_MESSAGE.search(said):
        return None
    named = (
        name
        for name, value in untried.items()
        if any(_is_named(pattern, said) for pattern in _names_in(name, value))
    )
    return next(named, None) if _REFUSES.search(said) else None


def refusal_of(name: str, role: Role, quote: str, *, is_users_own: bool) -> InputError:
    flag = next((flag for flag, names in _FLAGS.items() if name in names), None)
    if role == "judge":
        remedy = "Name another with --judge"
    elif is_users_own or flag:
        remedy = f"Change {'--request' if is_users_own else flag}, or leave it out"
    else:
        remedy = "Use another server"
    return InputError(f"The {role}'s server refuses the setting {name} ({quote}). {remedy}.")
