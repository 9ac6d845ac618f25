"""Classify a server's errors with one table of rules.

A failed request stays pending unless a rule says that the failure counts against the model.
"""

import re
from collections.abc import Container, Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.models.endpoint import KEY_SETTINGS, Role, without_keys
from braintrace_eval.models.model import Failure


class UnknownModelError(InputError):
    """The server has retired the model, or never had it."""


class Consequence(Enum):
    """A consequence says what a server's error means for the request and for the run."""

    TRANSIENT = auto()  # the request is worth retrying at once
    OUTAGE = auto()  # also retried, but many in a row stop the run
    LIMIT = auto()  # pending until the user raises a limit
    QUOTA = auto()  # no more requests are sent, and the rest stay pending
    SETTING = auto()  # no request can succeed until a setting changes
    UNKNOWN_MODEL = auto()
    CUT_OFF = auto()  # the model reached its token limit
    FILTERED = auto()  # the only failure that counts against a model


class FailureRule(NamedTuple):
    """A rule maps HTTP statuses and a pattern in the error's body to a consequence."""

    statuses: Container[int]
    pattern: str  # searched for in the body, in any letter case
    consequence: Consequence
    meaning: str = ""  # the explanation for the user, with the remedy
    only_at_first: bool = False  # after a first reply, the same error is an outage


CONTEXT_REMEDY = (
    "Raise the server's context (llama.cpp: --ctx-size, vLLM: --max-model-len, "
    "Ollama: OLLAMA_CONTEXT_LENGTH)"
)
_ANY, _INVALID = range(1000), (200, 400, 413, 422)  # a 200 may hold an error
BUSY = (408, 409, 429)  # the statuses below 500 that do not blame the request
NO_SUCH_PATH = (404, 405, 501)
_RATE_LIMITED, _NOT_IMPLEMENTED = 429, 501
_MAY_HAVE_RUN = (408, 499, 500, 502, 504, *range(520, 528))  # server crashes and gateway timeouts
_SPENT = "reports a spent quota. Add credit or wait for its renewal, and run again"
_BAD_KEY = (
    "refuses the key. Check BRAINTRACE_{ROLE}_KEY, or name the key's variable with {key_flag}"
)
_NO_MODEL = "has no model {model!r}. Check the name, and the URL, which usually ends in /v1"
_MAX_SEARCHED_CHARS, _MAX_QUOTED_CHARS = 4000, 400

# The first matching rule applies.
RULES = (
    FailureRule([402], "", Consequence.QUOTA, _SPENT),
    FailureRule(
        _ANY, r"per.?(day|month)|(daily|monthly) (\w+ )?(quota|limit)", Consequence.QUOTA, _SPENT
    ),
    FailureRule([429], r"per.?(min|sec)|\b[RT]PM\b", Consequence.TRANSIENT),
    FailureRule(
        _ANY,
        r"insufficient.(quota|balance|credit|funds)|credit balance|out of credits|current quota"
        r"|(usage|spend\w*|billing|hard|credit).limit|budget.{0,20}exceeded|exceeded.{0,20}budget"
        r"|quota (is |has been )?(exhausted|used up)",
        Consequence.QUOTA,
        _SPENT,
    ),
    FailureRule([401], "", Consequence.SETTING, _BAD_KEY),
    FailureRule(
        [*_INVALID, 500],
        r"(at most|up to|more than|maximum of) \d+ image|too many image|limit.mm.per.prompt"
        r"|(image count|number of images).{0,40}(exceed|limit|max)|max\w* (number of )?images"
        r"|not a multimodal|(not|n't) support\w* (\w+ )?image|image_url is only supported"
        r"|image input is not supported",
        Consequence.SETTING,
        "does not take this many images. Raise its limit (vLLM: --limit-mm-per-prompt), "
        "or use --image-cap or --ablation no_image",
    ),
    FailureRule(_INVALID, r"output limit was reached", Consequence.CUT_OFF),
    FailureRule(
        _INVALID,
        r"max_\w*tokens\W{0,3}(\d+ )?"
        r"(is too large|> \d+|cannot be greater|exceeds|(must|should) be (less|at most|<=))",
        Consequence.SETTING,
        "refuses the token limit. Lower --max-tokens, or give the server a longer context",
    ),
    FailureRule(
        [*_INVALID, 500],
        r"context.?(length|window|size|limit)|max\w*.(model.len|number of tokens)"
        r"|(prompt|input)( \w+)? too long|too many (\w+ )?tokens",
        Consequence.LIMIT,
        f"has too short a context for this request. {CONTEXT_REMEDY}, and run again",
    ),
    FailureRule(
        [413],
        "",
        Consequence.LIMIT,
        "or a proxy limits the size of a request. Raise that limit, and run again",
    ),
    FailureRule(
        _ANY,
        r"content_filter_error"
        r"|(filter\w*|moderation)( \w+){0,3} (unavailable|timed out|failed|down)",
        Consequence.TRANSIENT,
    ),
    FailureRule(
        [*_INVALID, 403, 451],
        r"content.?(filter|policy|management|moderation)|ResponsibleAIPolicy|prohibited.content"
        r"|(prompt|input|image) (was|has been) flagged|safety (system|filter|reasons)"
        r"|data_?inspection_?failed|moderation_blocked|\b(bio|cyber)_policy\b",
        Consequence.FILTERED,
    ),
    FailureRule(_INVALID, r"api.?key", Consequence.SETTING, _BAD_KEY, only_at_first=True),
    FailureRule([403], "", Consequence.SETTING, _BAD_KEY, only_at_first=True),
    FailureRule([404, 405, 410], "", Consequence.UNKNOWN_MODEL, _NO_MODEL, only_at_first=True),
    FailureRule(
        _INVALID,
        r"model_not_found|(invalid|unknown|not a valid) model|pinned to"
        r"|model\b.{0,120}(not found|does not exist|deprecated|decommissioned|retired|shut down)",
        Consequence.UNKNOWN_MODEL,
        _NO_MODEL,
        only_at_first=True,
    ),
    FailureRule([502, 503, 529], "", Consequence.OUTAGE),
    FailureRule(_ANY, "", Consequence.TRANSIENT),
)

_STOPS_WITH = {
    Consequence.QUOTA: IncompleteError,
    Consequence.SETTING: InputError,
    Consequence.UNKNOWN_MODEL: UnknownModelError,
}
FILTER_NOTE = "the content filter withheld the reply"

# The following identify, from a server's error, which setting of a request the server refuses.
_MAY_BE_ABOUT_A_SETTING = (Consequence.TRANSIENT, Consequence.UNKNOWN_MODEL)
_REFUSES = re.compile(
    r"support|unknown|unrecogni[sz]ed|unexpected|invalid(?!.request|.argument)|deprecated|requires"
    r"|not (be )?(permitted|allowed|available|a valid)|(must|should|cannot|may only|can only) "
    r"|does not match",
    re.I,
)
# These words occur in any error, or refer to the request's text and images.
_NOT_SETTINGS = {"model", "provider", "type", "name", "text", "format", "schema", "json_schema"}
_ABOUT_A_MESSAGE = re.compile(r"\bmessages[.\[]\d|\binput\[\d")
_FLAGS = {
    "--max-tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens"),
    "--temperature": ("temperature",),
    "--reasoning-effort": ("reasoning_effort", "reasoning", "thinking", "output_config"),
    "--mode viewer": ("tool_choice",),
}


def rule_for(status: int, body: str) -> FailureRule:
    """Return the first failure rule that matches an HTTP error's status and body.

    The last rule matches any error, and only the start of a long body is searched.
    """
    searched = body[:_MAX_SEARCHED_CHARS]
    return next(r for r in RULES if status in r.statuses and re.search(r.pattern, searched, re.I))


def is_transient(status: int, body: str) -> bool:
    """Tell whether an HTTP error is temporary, so that a retry may succeed."""
    is_temporary = rule_for(status, body).consequence in (Consequence.TRANSIENT, Consequence.OUTAGE)
    return is_temporary and (status in BUSY or (status >= 500 and status != _NOT_IMPLEMENTED))


def is_free(status: int, body: str) -> bool:
    """Tell whether an HTTP error proves that the model never ran, so nothing was billed.

    An error from a content filter, a gateway or a crash does not prove that.
    """
    has_run = rule_for(status, body).consequence in (Consequence.FILTERED, Consequence.CUT_OFF)
    return not (has_run or status in _MAY_HAVE_RUN)


def quoted(body: str) -> str:
    """Shorten a server's error to one line for a message, and hide any API key in it."""
    return " ".join(without_keys(body).split())[:_MAX_QUOTED_CHARS]


def classify(status: int, body: str, role: Role, model: str, *, has_answered: bool) -> Failure:
    """Convert an HTTP error's status and body to a `Failure` that says whether the run must stop.

    `has_answered` says that the model has replied before, so a "not found" error is an outage.
    """
    rule, quote = rule_for(status, body), f"HTTP {status}: {quoted(body)}"
    if rule.consequence is Consequence.OUTAGE or (rule.only_at_first and has_answered):
        return Failure(quote, "outage", status=status)
    if rule.consequence is Consequence.FILTERED:
        return Failure(f"{FILTER_NOTE} ({quote})", "rejected")
    if not rule.meaning:
        return Failure(quote, status=status, reached_the_model=status != _RATE_LIMITED)
    key_flag = f"--{KEY_SETTINGS[role].replace('_', '-')}"
    meaning = rule.meaning.format(ROLE=role.upper(), model=model, key_flag=key_flag)
    message = f"The {role}'s server {meaning} ({quote})."
    if error := _STOPS_WITH.get(rule.consequence):
        return Failure.stopping(error(message))
    return Failure(message, "limit")


def may_refuse_a_setting(status: int, body: str) -> bool:
    """Tell whether an HTTP error could mean that the server refuses a request parameter."""
    return status in (400, 422) and rule_for(status, body).consequence in _MAY_BE_ABOUT_A_SETTING


def _names_in(name: str, value: Any) -> Iterator[str]:
    """Yield regular expressions that find a request field, or a nested field, in an error's text.

    The field is given by its name and value. A field with a generic name, such as "model", is
    skipped with everything inside it.
    """
    if name not in _NOT_SETTINGS:
        yield "tool.choice|tools" if name == "tool_choice" else re.escape(name)
        if isinstance(value, str) and name.endswith("effort"):  # OpenAI may name its value alone
            yield f"value: .{re.escape(value)}"
        for inner in value.items() if isinstance(value, dict) else ():
            yield from _names_in(*inner)


def _is_named(pattern: str, body: str) -> bool:
    """Tell whether a server's error complains about the request field that a regex matches.

    Some servers repeat the whole request in an error, so a match that is only a JSON key is
    ignored. A key does count if its value is a capitalised message, such as "Unsupported".
    """
    return bool(re.search(rf"""\b({pattern})\b(?!\\?["']: ?+(?!\\?["']?[A-Z]))""", body))


def refused_setting(status: int, body: str, untried: Mapping[str, Any]) -> str | None:
    """Return the name of the first field in `untried` that an HTTP error refuses, or None."""
    error_text = quoted(body)
    if not may_refuse_a_setting(status, body) or _ABOUT_A_MESSAGE.search(error_text):
        return None
    named = (
        name
        for name, value in untried.items()
        if any(_is_named(pattern, error_text) for pattern in _names_in(name, value))
    )
    return next(named, None) if _REFUSES.search(error_text) else None


def refusal_of(name: str, role: Role, quote: str, *, is_users_own: bool) -> InputError:
    """Return an `InputError` that says that the server refuses the named setting, with a remedy.

    `quote` is the server's error, and `is_users_own` says that `--request` gave the setting.
    """
    flag = next((flag for flag, names in _FLAGS.items() if name in names), None)
    if role == "judge":
        remedy = "Name another judge with --judge"
    elif is_users_own or flag:
        remedy = f"Change {'--request' if is_users_own else flag}, or omit it"
    else:
        remedy = "Use another server"
    return InputError(f"The {role}'s server refuses the setting {name} ({quote}). {remedy}.")
