"""How many tokens an account may have queued in batch jobs, as learnt from a refusal.

We count tokens only roughly, and the account may have other jobs. So the limit that a refusal
states is believed only if it explains the refusal.
"""

import re
import time
from collections.abc import Iterable

from pydantic import BaseModel

_IS_FULL = re.compile(r"token_limit_exceeded|enqueued token", re.I)
_STATED_LIMIT = re.compile(r"limit(?: of|:)? +(\d[\d,]*) ?([KM]\b)?", re.I)
_OF_THE_LIMIT = 0.9  # a margin for our count
_MOST_WE_MISCOUNT = 8  # times
_HOLDS_FOR = 24 * 3600  # seconds, by when others' jobs have ended


class QueueRoom(BaseModel):
    tokens: int  # as we count them
    learnt: float  # when
    is_taken_by_others: bool  # so that a smaller job would not help


def is_refusal_for_room(error: str | None) -> bool:
    return bool(_IS_FULL.search(error or ""))


def _stated_limit(error: str) -> int | None:
    if not (found := _STATED_LIMIT.search(error)):
        return None
    return int(found[1].replace(",", "")) * {"K": 10**3, "M": 10**6}.get(
        (found[2] or "").upper(), 1
    )


def room_after(error: str, queued: int, refused: int, requests: int) -> QueueRoom:
    """`queued` tokens were taken, and `refused` more, in so many requests, were too many."""
    limit, too_many = _stated_limit(error), queued + refused
    guess = _OF_THE_LIMIT * limit if limit and limit < too_many else too_many / 2
    is_tiny = requests == 1 or refused * _MOST_WE_MISCOUNT < (limit or 0)
    return QueueRoom(
        tokens=max(queued, int(guess)) if queued or not is_tiny else limit or refused,
        learnt=time.time(),
        is_taken_by_others=is_tiny and not queued,
    )


def current_room(rooms: Iterable[QueueRoom]) -> int | None:
    """The least of the last day's. None if no job was refused in it."""
    recent = (room for room in rooms if time.time() - room.learnt < _HOLDS_FOR)
    return min((room.tokens for room in recent), default=None)
