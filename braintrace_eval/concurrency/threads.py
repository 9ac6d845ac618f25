"""Threads suit this work: inflating, NumPy, Pillow and file reads all release the GIL.

They also start at once, and need no `__main__` guard in the user's script.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from braintrace_eval.concurrency.interrupts import (
    NOTICED_WITHIN,
    holding_ctrl_c,
    interruptible,
    pause,
)

Task = TypeVar("Task")
Returned = TypeVar("Returned")


def side_by_side(tasks: Sequence[Callable[[], None]]) -> None:
    """Runs the first task here, and each other on a thread. An error waits for all to end.

    Ctrl-C stops each at its next `pause`.
    """
    errors: list[BaseException] = []

    def attempt(task: Callable[[], None]) -> None:
        try:
            with interruptible():
                task()
        except BaseException as error:
            errors.append(error)
            if isinstance(error, KeyboardInterrupt):
                interrupt.has_come = True

    first, *others = tasks
    with holding_ctrl_c() as interrupt:
        threads = [
            Thread(target=copy_context().run, args=(attempt, task), daemon=True) for task in others
        ]
        for thread in threads:
            thread.start()
        attempt(first)
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(
    work: Callable[[Task], Returned], jobs: Sequence[Task], count: int, ahead: int | None = None
) -> Iterator[Returned]:
    """Results in the jobs' order, made at most `ahead` jobs in front of the reader.

    An error, or an interrupt, cancels the jobs not yet started.
    """
    if min(count, len(jobs)) <= 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(count)
    to_start = (pool.submit(work, job) for job in jobs)
    try:
        started = deque(islice(to_start, ahead))
        while started:
            result = started.popleft().result()
            started.extend(islice(to_start, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


class Workers:
    """Named pools of threads, which hand their results to the one loop that owns them.

    The loop bounds a pool by submitting only while it is not too `busy`. The threads are daemons,
    unlike an executor's, so that a second Ctrl-C need not wait for a silent server.
    """

    def __init__(self) -> None:
        self.busy = Counter[str]()  # by pool: the tasks whose results the loop has not yet taken
        self._threads = Counter[str]()
        self._tasks: dict[str, SimpleQueue[Callable[[], Any] | None]] = defaultdict(SimpleQueue)
        self._results: SimpleQueue[tuple[str, Any] | None] = SimpleQueue()  # None: a thread ended

    def _work(self, pool: str) -> None:
        for task in iter(self._tasks[pool].get, None):
            try:
                self._results.put((pool, task()))
            except BaseException as error:
                self._results.put((pool, error))
        self._results.put(None)

    def submit(self, pool: str, task: Callable[[], Any]) -> None:
        self._tasks[pool].put(task)
        self.busy[pool] += 1
        if self.busy[pool] > self._threads[pool]:
            Thread(target=self._work, args=(pool,), daemon=True).start()
            self._threads[pool] += 1

    def report(self, pool: str, result: object) -> None:
        """Queues the result of work that had to be done on the loop's own thread."""
        self.busy[pool] += 1
        self._results.put((pool, result))

    def next_result(self) -> tuple[str, Any]:
        """Waits for a result, and gives it with its pool. Raises what its task raised."""
        arrived = None
        while arrived is None:
            pause()
            with suppress(Empty):
                arrived = self._results.get(timeout=NOTICED_WITHIN)
        pool, result = arrived
        self.busy[pool] -= 1
        if isinstance(result, BaseException):
            raise result
        return pool, result

    def finish(self) -> Iterator[tuple[str, Any]]:
        """Ends the threads, and gives the results of the tasks that were still under way."""
        for pool in self._threads.elements():
            self._tasks[pool].put(None)
        running = self._threads.total()
        self._threads.clear()
        while running or not self._results.empty():
            arrived = self._results.get()
            if arrived is None:
                running -= 1
            elif not isinstance(arrived[1], BaseException):
                yield arrived
