"""The retry policy: whether a failed request is sent again, and when."""

import random
from collections import Counter, defaultdict

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.core.progress import log
from braintrace_eval.models.model import Failure

LAST_ROUNDS = 2  # once all else is done, what still fails is sent again, this often at most

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0  # seconds, where the server names none
_WORTH_SAYING, _LONGEST_WAIT = 120, 900  # seconds: of one pause, and of all that a request takes


class Retries:
    """A transient failure is retried `most` times, after the pause that the server asks for."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._made = Counter[str]()  # by the request's key
        self._waited: dict[str, float] = defaultdict(float)

    def forget(self, key: str) -> None:
        """Clears a key's count after a reply, since its next turn is a new request."""
        self._made.pop(key, None)
        self._waited.pop(key, None)

    def pause_after(self, key: str, failure: Failure) -> float | None:
        """Seconds until the retry, or None if there is none. Raises if the wait is too long."""
        if not failure.is_transient:
            return None
        backoff = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(self._made[key], 10))
        pause = failure.retry_after or backoff * random.uniform(0.75, 1)  # so that retries spread
        if self._waited[key] + pause > _LONGEST_WAIT:
            raise IncompleteError(
                f"The server asks for a pause of {pause:.0f} s ({failure.reason})."
            )
        if self._made[key] >= self._most:
            return None
        if pause > _WORTH_SAYING:
            log.warning("Waiting %.0f s, as the server asks.", pause)
        self._made[key] += 1
        self._waited[key] += pause
        return pause
