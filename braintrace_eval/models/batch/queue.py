"""Detect the batch queue's token quota from the provider's refusal of a job.

Our token counts are approximate, and the account may have other jobs in the queue. The quota that a
refusal states is therefore used only if it explains the refusal.
"""

import re
import time
from collections.abc import Iterable

from pydantic import BaseModel

_IS_FULL = re.compile(r"token_limit_exceeded|enqueued token", re.I)
_STATED_LIMIT = re.compile(r"limit(?: of|:)? +(\d[\d,]*) ?([KM]\b)?", re.I)
_USABLE_SHARE = 0.9  # the share of the stated quota to use, since our counts are approximate
_MAX_UNDERCOUNT = 8  # the largest factor by which our token count can be too low
_QUOTA_LIFETIME = 24 * 3600  # seconds; by then, the account's other jobs have ended


class QueueQuota(BaseModel):
    """This is an estimate of how many tokens the account may have in the batch queue at once."""

    tokens: int  # as we count them
    learnt: float  # the time of the refusal, in seconds since the epoch
    is_taken_by_others: bool  # other jobs fill the queue, so a smaller job would not help


def is_queue_full_error(error: str | None) -> bool:
    """Tell whether a provider's error says that the batch queue's token quota is exceeded."""
    return bool(_IS_FULL.search(error or ""))


def _stated_limit(error: str) -> int | None:
    if not (found := _STATED_LIMIT.search(error)):
        return None
    return int(found[1].replace(",", "")) * {"K": 10**3, "M": 10**6}.get(
        (found[2] or "").upper(), 1
    )


def estimate_quota(error: str, queued: int, refused: int, requests: int) -> QueueQuota:
    """Estimate the batch queue's token quota from the error with which a job was refused.

    `queued` is the number of tokens in our jobs that were already queued. The refused job had
    `refused` tokens in `requests` requests.
    """
    limit, too_many = _stated_limit(error), queued + refused
    guess = _USABLE_SHARE * limit if limit and limit < too_many else too_many / 2
    is_tiny = requests == 1 or refused * _MAX_UNDERCOUNT < (limit or 0)
    return QueueQuota(
        tokens=max(queued, int(guess)) if queued or not is_tiny else limit or refused,
        learnt=time.time(),
        is_taken_by_others=is_tiny and not queued,
    )


def current_quota(quotas: Iterable[QueueQuota]) -> int | None:
    """Return the lowest token quota detected in the last 24 hours, or None if there is none."""
    recent = (quota for quota in quotas if time.time() - quota.learnt < _QUOTA_LIFETIME)
    return min((quota.tokens for quota in recent), default=None)
