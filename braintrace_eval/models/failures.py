"""Whose fault a failed request is. Only a refusal of this one request counts against a model."""

import re

from braintrace_eval.errors import IncompleteError, InputError
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.models.model import Failure


class UnknownModelError(InputError):
    """The server has retired the model, or never had it."""


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_FILTERED = _pattern(r"content.?(filter|policy|management)|moderation")
_NEVER = _pattern(
    r"safety|flagged|prohibited|invalid_prompt|context.?(length|window|size)|too (long|large)"
    r"|maximum (model length|number of tokens)"
)
_OUTPUT_LIMIT = _pattern(r"max_(completion_)?tokens\W{0,3}(is too large|\d+ > \d+)")
_IMAGE_LIMIT = _pattern(
    r"at most \d+ image|too many images|limit.mm.per.prompt|not a multimodal"
    r"|(not|n't) support\w* (\w+ )?image|image_url is only supported"
)
_WRONG_KEY = _pattern(r"api.?key")
_WRONG_MODEL = _pattern(
    r"model_not_found|(invalid|unknown) model|model\b.{0,120}(not found|does not exist)|pinned to"
    r"|model.{0,120}(deprecated|decommissioned|retired|shut down)|not a valid model"
)
_NO_CREDIT = _pattern(r"insufficient_quota|credit balance")


def classify(status: int, said: str, endpoint: Endpoint, *, has_answered: bool) -> Failure:
    """For an HTTP failure that retries did not cure."""
    who = f"The {endpoint.role}'s server"
    quote = f"HTTP {status}: {said}"
    invalid = status in (400, 413, 422)
    if status == 402 or _NO_CREDIT.search(said):
        return Failure.stopping(
            IncompleteError(f"{who} reports no credit left ({quote}). Add some and run again.")
        )
    if invalid and _IMAGE_LIMIT.search(said):
        return Failure.stopping(
            InputError(
                f"{who} does not take this many images ({quote}). Raise its limit "
                "(vLLM: --limit-mm-per-prompt), or use --image-cap or --ablation no_image."
            )
        )
    if invalid and _OUTPUT_LIMIT.search(said):
        return Failure.stopping(
            InputError(
                f"{who} refuses the token limit ({quote}). Lower --max-tokens, "
                "or give the server a longer context."
            )
        )
    if (invalid or status == 403) and _FILTERED.search(said):
        return Failure(quote, "rejected")
    if status == 401 or (
        not has_answered and (status == 403 or (invalid and _WRONG_KEY.search(said)))
    ):
        return Failure.stopping(
            InputError(f"{who} refuses the key ({quote}). Check {endpoint.key_variable}.")
        )
    if not has_answered and (status in (404, 405, 410) or (invalid and _WRONG_MODEL.search(said))):
        return Failure.stopping(
            UnknownModelError(
                f"{who} has no model {endpoint.model!r} ({quote}). "
                "Check the name, and the URL, which usually ends in /v1."
            )
        )
    if status == 413 or (invalid and _NEVER.search(said)):
        return Failure(quote, "rejected")
    return Failure(
        quote, "outage" if status in (403, 404, 502, 503) else "this_request", status=status
    )
