"""Many requests at bounded concurrency, where one that fails does not stop the rest."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from braintrace_eval.bulk import cycle_collector
from braintrace_eval.errors import IncompleteError
from braintrace_eval.feedback import log, progress
from braintrace_eval.models.failures import RequestFailedError

_PASSES = 3


class _Dispatcher:
    def __init__(self, work: Callable[[str], None], concurrency: int, bar: Any) -> None:
        self._work, self._concurrency, self._bar = work, concurrency, bar
        self._lock = threading.Lock()
        self._patience = max(16, 2 * concurrency)
        self._failures_in_a_row = 0
        self.done: set[str] = set()
        self.failed: dict[str, str] = {}
        self.stop: BaseException | None = None

    def _take(self, queue: deque[str]) -> str | None:
        with self._lock:
            if self.stop or not queue:
                return None
            # Neighbours may fail for a reason of their own: try the far end before giving up.
            return queue.pop() if self._failures_in_a_row * 2 >= self._patience else queue.popleft()

    def _note_failure(self, key: str, error: RequestFailedError) -> None:
        with self._lock:
            self.failed[key] = str(error)
            self._failures_in_a_row += error.outage or not self.done
            if self._failures_in_a_row >= self._patience:
                self.stop = self.stop or IncompleteError(f"The server keeps failing ({error}).")

    def _drain(self, queue: deque[str]) -> None:
        while (key := self._take(queue)) is not None:
            try:
                self._work(key)
            except RequestFailedError as error:
                self._note_failure(key, error)
            except BaseException as error:
                self.stop = self.stop or error
            else:
                with self._lock:
                    self.done.add(key)
                    self._failures_in_a_row = 0
                    self._bar.update()

    def run(self, keys: Iterable[str]) -> None:
        queue = deque(keys)
        if self._concurrency == 1:  # a user's function may need the main thread
            self._drain(queue)
            return
        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                for worker in [pool.submit(self._drain, queue) for _ in range(self._concurrency)]:
                    worker.result()
            except KeyboardInterrupt as interrupt:
                log.warning("Stopping once the replies in flight are saved.")
                self.stop = interrupt


@cycle_collector(on=True)  # requests leave cycles, with their images, and may go on for hours
def dispatch(
    keys: list[str], work: Callable[[str], None], concurrency: int, description: str
) -> dict[str, str]:
    """Calls `work`, which saves its own result, for each key. Returns why any is left undone."""
    with progress(description, len(keys), "request") as bar:
        dispatcher = _Dispatcher(work, concurrency, bar)
        left = keys
        for _ in range(_PASSES):
            dispatcher.run(left)
            before, left = len(left), [key for key in left if key not in dispatcher.done]
            if dispatcher.stop or len(left) in (0, before):
                break
    if dispatcher.stop and not isinstance(dispatcher.stop, IncompleteError):
        raise dispatcher.stop
    if dispatcher.stop:
        log.warning("%s", dispatcher.stop)
    return {key: dispatcher.failed.get(key) or f"not asked: {dispatcher.stop}" for key in left}
