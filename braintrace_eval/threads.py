"""Threads suit this work: inflating, NumPy, Pillow and file reads all release the GIL.

They also start at once, and need no `__main__` guard in the user's script.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

Job = TypeVar("Job")
Returned = TypeVar("Returned")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(
    work: Callable[[Job], Returned], jobs: Sequence[Job], count: int
) -> Iterator[Returned]:
    """Results as they come. An error, or an interrupt, cancels the jobs not yet started."""
    if min(count, len(jobs)) <= 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(count)
    try:
        for future in as_completed([pool.submit(work, job) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def working_ahead(
    work: Callable[[Job], Returned], jobs: Iterable[Job], count: int, ahead: int
) -> Iterator[Iterator[Returned]]:
    """Results in the jobs' order. The threads stay at most `ahead` jobs in front of the reader."""
    pool = ThreadPoolExecutor(count)
    to_start = (pool.submit(work, job) for job in jobs)
    started = deque(islice(to_start, ahead))

    def results() -> Iterator[Returned]:
        while started:
            result = started.popleft().result()
            started.extend(islice(to_start, 1))
            yield result

    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)
