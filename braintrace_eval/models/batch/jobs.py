"""Record batch jobs in the run folder. Each job has one file, written before the job is sent."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.models.batch.queue import QueueQuota
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.model import Reply
from braintrace_eval.storage.files import write_atomically


class JobLine(BaseModel):
    """A line records one request in a batch job."""

    request: str  # a hash of the request, the model and the model's settings
    parameters: dict[str, Any]
    most: Usage  # the worst-case usage
    tokens: int = 0  # the expected input tokens; format 1 stores them in `most`


class BatchError(BaseModel):
    """This error says why a request in a batch job got no reply.

    The request is sent again in the same run only if the error's kind is `ordinary`.
    """

    reason: str
    kind: Literal["ordinary", "limit", "rejected", "stops", "wrong_setting"] = "ordinary"


class BatchJob(BaseModel):
    """This is the saved state of one batch job, from before its submission until its deletion."""

    format_version: Literal[1, 2] = 2
    name: str  # our name for the job, which is part of each line's custom_id
    role: Role
    created: float
    lines: list[JobLine]  # emptied once the job has ended
    path: str = "/chat/completions"  # the API path of every line, for providers that need it
    newest_before: float | None = None  # when the provider's last job before this one was made
    id: str | None = None  # the provider's; until it is known, the job may or may not exist
    has_ended: bool = False
    is_deleted: bool = False  # at the provider, with its files
    results: dict[str, Reply | BatchError] = {}  # by request; kept until the run has used them
    usage: list[Usage] = []
    refused: list[str] = []  # parameters that the server turned out not to take
    asked_of: str = ""  # a hash of the model and its settings
    queued_before: int = 0  # the tokens of our other jobs in the queue at submission
    room: QueueQuota | None = None  # set if the job was refused because the queue was full

    @property
    def tokens(self) -> int:
        """Return the expected input tokens of this job's requests, or 0 once the job has ended."""
        return sum(line.tokens or line.most.input_tokens for line in self.lines)

    def custom_id(self, position: int) -> str:
        return f"{self.name}-{position}"


class JobLog:
    """The job log reads and writes the files of a run folder's batch jobs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, job: BatchJob) -> Path:
        return self.folder / f"{job.role}-{job.name}.json"

    def read(self) -> list[BatchJob]:
        """Load every saved batch job, the oldest first."""
        jobs = []
        for path in self.folder.glob("*.json"):
            try:
                jobs.append(BatchJob.model_validate_json(path.read_bytes()))
            except ValidationError as error:
                raise InputError(
                    f"{path} is damaged, or from a later release: {explain(error)}."
                ) from None
        return sorted(jobs, key=lambda job: job.created)

    def save(self, job: BatchJob) -> None:
        write_atomically(self.path(job), job.model_dump_json())

    def remove(self, job: BatchJob) -> None:
        self.path(job).unlink(missing_ok=True)

    def of(self, role: Role) -> dict[str, BatchJob]:
        """Return the saved batch jobs of a role (model or judge), keyed by the job's name."""
        return {job.name: job for job in self.read() if job.role == role}

    def unfinished(self) -> list[BatchJob]:
        """Return the saved batch jobs that have not yet been deleted at the provider."""
        return [job for job in self.read() if not job.is_deleted]
