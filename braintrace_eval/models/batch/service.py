"""Define the interface that each provider's batch API implements."""

from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple, Protocol

from braintrace_eval.models.batch.jobs import BatchJob


class Layout(NamedTuple):
    """A layout gives a provider's size limits for a batch job, and the format of the job's file."""

    max_requests: int
    max_bytes: int
    line: bytes  # with %(id)b, %(body)b and, if it takes one, %(path)b
    start: bytes = b""
    between: bytes = b""
    end: bytes = b""


class Status(NamedTuple):
    """A status is the state of a batch job, as the provider reports it."""

    has_ended: bool
    description: str
    was_cancelled: bool = False
    is_being_checked: bool = False  # the provider is validating the job, and may still refuse it
    ran_every_line: bool = False
    error: str | None = None  # why the job as a whole was refused


class LineResult(NamedTuple):
    """This is the result of one request in a batch job, in the form of a live HTTP response.

    A request that never ran has no result.
    """

    custom_id: str
    status: int
    body: Any


class Search(NamedTuple):
    """This is the outcome of searching the provider for a job whose submission was interrupted."""

    id: str | None
    is_certain: bool = True  # if False, the search must be repeated later


class BatchService(Protocol):
    """A batch service submits, polls and deletes batch jobs at one provider.

    Its methods raise the errors of the provider's SDK.
    """

    layout: Layout

    def check(self) -> None:
        """Raise an error unless the server supports batch jobs. Only read-only calls are made."""

    def newest(self, retries: int) -> float | None:
        """Return the Unix time when the account's latest batch job was created, or None.

        The time is by the provider's clock. A failed call is retried up to `retries` times.
        """

    def submit(self, job: BatchJob, content: IO[bytes]) -> str:
        """Submit a batch job with its file of requests, and return the provider's id for the job.

        Only one attempt is made, because a retry could create a second job.
        """

    def search(self, job: BatchJob, known_ids: Collection[str]) -> Search:
        """Look for a job whose submission was interrupted among the provider's jobs.

        Return the job's id if it is found, and whether that outcome is certain. `known_ids` are the
        ids of our other jobs. If the job does not exist, anything that was uploaded for it is
        deleted.
        """

    def status(self, job_id: str) -> Status: ...

    def results(self, job_id: str) -> Iterator[LineResult]: ...

    def delete(self, job_id: str) -> None:
        """Delete the provider's data for an ended batch job, by its id. Repeating is safe."""
