"""What a provider's batch API must offer."""

from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple, Protocol

from braintrace_eval.models.batch.jobs import BatchJob


class Layout(NamedTuple):
    """The limits of a job, and how its file is put together."""

    most_requests: int
    most_bytes: int
    line: bytes  # with %(id)b, %(body)b and, if it takes one, %(path)b
    start: bytes = b""
    between: bytes = b""
    end: bytes = b""


class Status(NamedTuple):
    has_ended: bool
    description: str
    was_cancelled: bool = False
    is_being_checked: bool = False  # so it may yet be refused
    ran_every_line: bool = False
    error: str | None = None  # why the job as a whole was refused


class LineResult(NamedTuple):
    """As if it were the reply to a live request. A line that never ran has none."""

    custom_id: str
    status: int
    body: Any


class Search(NamedTuple):
    """What became of a job whose submission was cut short."""

    id: str | None
    is_certain: bool = True  # if not, it must be looked for again later


class BatchService(Protocol):
    """Methods raise the errors of the provider's client."""

    layout: Layout

    def check(self) -> None:
        """Touches each part of the API that a job needs, and changes nothing."""

    def newest(self, retries: int) -> float | None:
        """When the provider's latest job was made, by the provider's clock."""

    def submit(self, job: BatchJob, content: IO[bytes]) -> str:
        """The new job's id. It is tried once only: a retry could make a second job."""

    def search(self, job: BatchJob, known_ids: Collection[str]) -> Search:
        """If there is no such job, this also deletes whatever was uploaded for it."""

    def status(self, job_id: str) -> Status: ...

    def results(self, job_id: str) -> Iterator[LineResult]: ...

    def delete(self, job_id: str) -> None:
        """All that the provider holds of an ended job's requests. It may be called twice."""
