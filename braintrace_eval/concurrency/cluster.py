"""Run work on a Dask cluster whose workers share the scans and the cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from braintrace_eval.core.errors import IncompleteError, InputError, count, explain

Job = TypeVar("Job")
Returned = TypeVar("Returned")


def on_cluster(
    address: str, work: Callable[[Job], Returned], jobs: Sequence[Job]
) -> Iterator[Returned]:
    """Apply `work` to each job on a Dask cluster, and yield the results in the jobs' order.

    If a worker dies, the scheduler gives its jobs to other workers. Jobs that kill every worker are
    skipped, and raise `IncompleteError` at the end.
    """
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask. Install the extra [dask].") from None
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({explain(error)}).") from None
    with client:
        killed_jobs = 0
        for future in client.map(work, jobs, pure=False):
            try:
                yield future.result()
            except KilledWorker:
                killed_jobs += 1
            future.release()
        if killed_jobs:
            raise IncompleteError(
                f"{count(killed_jobs, 'task')} failed because the Dask workers kept dying. "
                "Give the workers more memory, and run this again."
            )
