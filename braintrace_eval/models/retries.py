"""Decide whether a failed request is retried, and after what delay."""

import random
from collections import Counter, defaultdict

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.core.progress import log
from braintrace_eval.models.model import Failure

FINAL_ROUNDS = 2  # the most rounds of retries for failed requests after all others have ended

_FIRST_PAUSE, _MAX_PAUSE = 0.5, 8.0  # seconds, if the server requests no delay
_WARN_ABOVE, _MAX_TOTAL_WAIT = 120, 900  # seconds: for one pause, and for one request's pauses


class Retries:
    """This policy retries each request's transient failures, up to `max_retries` times.

    The delay is the one that the server requests, or else an exponential backoff.
    """

    def __init__(self, max_retries: int) -> None:
        self._max_retries = max_retries
        self._retry_counts = Counter[str]()  # by the request's key
        self._waited: dict[str, float] = defaultdict(float)

    def forget(self, key: str) -> None:
        """Reset the retry count and the waiting time of the request with this key.

        Call this after a reply, because the next turn reuses the key.
        """
        self._retry_counts.pop(key, None)
        self._waited.pop(key, None)

    def pause_after(self, key: str, failure: Failure) -> float | None:
        """Given a request's key and its failure, return the seconds to wait before a retry.

        Return None if the failure is not transient or no retry is left. Raise `IncompleteError` if
        the request's total waiting time would be too long.
        """
        if not failure.is_transient:
            return None
        backoff = min(_MAX_PAUSE, _FIRST_PAUSE * 2 ** min(self._retry_counts[key], 10))
        pause = failure.retry_after or backoff * random.uniform(0.75, 1)  # with random jitter
        if self._waited[key] + pause > _MAX_TOTAL_WAIT:
            raise IncompleteError(
                f"The server asks for a pause of {pause:.0f} s ({failure.reason})."
            )
        if self._retry_counts[key] >= self._max_retries:
            return None
        if pause > _WARN_ABOVE:
            log.warning("Waiting %.0f s, as the server asks.", pause)
        self._retry_counts[key] += 1
        self._waited[key] += pause
        return pause
