"""Rendering on a Dask cluster whose workers share the cache."""

from collections.abc import Iterator, Sequence

from braintrace_eval.errors import IncompleteError, InputError, explain
from braintrace_eval.evidence.render import StudyJob, render_study
from braintrace_eval.sources.source import Damage


def on_cluster(address: str, jobs: Sequence[StudyJob]) -> Iterator[list[Damage]]:
    """A task is a study. The scheduler gives a dead worker's tasks to the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install the extra [dask].") from None
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({explain(error)}).") from None
    with client:
        futures = client.map(render_study, jobs, pure=False)
        killers = []
        for future in as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker as error:
                killers.append(error)
        if killers:
            raise IncompleteError(
                f"{len(killers)} studies killed every worker that took them. "
                "Give the workers more memory, and run this again."
            )
