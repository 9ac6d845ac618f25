"""Run work in parallel on threads.

Threads suit this work, because decompression, NumPy, Pillow and file reads all release the GIL.
Unlike processes, threads also start at once, and need no `__main__` guard in the user's script.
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


def run_concurrently(tasks: Sequence[Callable[[], None]]) -> None:
    """Run tasks concurrently, wait for all of them, and then raise the first error, if any.

    The first task runs on the calling thread, and each other task on a new thread. Ctrl-C stops
    each task at its next `pause`.
    """
    errors: list[BaseException] = []

    def attempt(task: Callable[[], None]) -> None:
        try:
            with interruptible():
                task()
        except BaseException as error:
            errors.append(error)
            if isinstance(error, KeyboardInterrupt):
                interrupt.is_set = True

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
    """Apply `work` to each job on `count` threads, and yield the results in the jobs' order.

    If `ahead` is given, at most that many jobs are submitted before the caller has taken their
    results. An error or an interrupt cancels the jobs that have not started.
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
    """These named thread pools run tasks for one event loop, and queue the results for it.

    A pool grows as needed, so the loop limits its size by checking `busy` before submitting. The
    threads are daemons, unlike an executor's, so that a second Ctrl-C need not wait for a server
    that does not respond.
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
        """Run a task in the named pool, and add a thread to the pool if all are busy."""
        self._tasks[pool].put(task)
        self.busy[pool] += 1
        if self.busy[pool] > self._threads[pool]:
            Thread(target=self._work, args=(pool,), daemon=True).start()
            self._threads[pool] += 1

    def report(self, pool: str, result: object) -> None:
        """Queue a result under a pool's name, for work that was done on the event loop's thread."""
        self.busy[pool] += 1
        self._results.put((pool, result))

    def next_result(self) -> tuple[str, Any]:
        """Wait for the next finished task, and return its pool's name and its result.

        If the task raised an exception, that exception is raised here.
        """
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
        """Shut down the worker threads, and yield the pool and result of each outstanding task.

        This waits for the tasks to end. Tasks that raised an exception are skipped.
        """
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
