"""Work on a Dask cluster whose workers share the scans and the cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from braintrace_eval.core.errors import IncompleteError, InputError, explain

Job = TypeVar("Job")
Returned = TypeVar("Returned")


def on_cluster(
    address: str, work: Callable[[Job], Returned], jobs: Sequence[Job]
) -> Iterator[Returned]:
    """Results in the jobs' order. The scheduler gives a dead worker's jobs to the others."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask. Install the extra [dask].") from None
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({explain(error)}).") from None
    with client:
        killers = 0
        for future in client.map(work, jobs, pure=False):
            try:
                yield future.result()
            except KilledWorker:
                killers += 1
            future.release()
        if killers:
            raise IncompleteError(
                f"{killers} tasks killed every worker that took them. "
                "Give the workers more memory, and run this again."
            )
