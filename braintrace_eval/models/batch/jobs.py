"""Batch jobs as the run folder records them: one file each, written before anything is sent."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.models.batch.queue import QueueRoom
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.model import Reply
from braintrace_eval.storage.files import write_atomically


class JobLine(BaseModel):
    request: str  # a hash of all that is asked, and of whom
    parameters: dict[str, Any]
    most: Usage  # that it can cost
    tokens: int = 0  # of input, as we expect them; format 1 has those in `most`


class BatchError(BaseModel):
    """Why a line has no reply. Only after an ordinary one is it sent again in the same run."""

    reason: str
    kind: Literal["ordinary", "limit", "rejected", "stops", "wrong_setting"] = "ordinary"


class BatchJob(BaseModel):
    format_version: Literal[1, 2] = 2
    name: str  # ours, which is in each line's custom_id
    role: Role
    created: float
    lines: list[JobLine]  # emptied once the job has ended
    path: str = "/chat/completions"  # to which each line is posted, where a job must say
    newest_before: float | None = None  # when the provider's last job before this one was made
    id: str | None = None  # the provider's; until it is known, the job may or may not exist
    has_ended: bool = False
    is_deleted: bool = False  # at the provider, with its files
    results: dict[str, Reply | BatchError] = {}  # by request; kept until the run has used them
    usage: list[Usage] = []
    refused: list[str] = []  # parameters that the server turned out not to take
    asked_of: str = ""  # a hash of the model and its settings
    queued_before: int = 0  # the tokens of our other jobs that were out when it was submitted
    room: QueueRoom | None = None  # if it was refused for want of room

    @property
    def tokens(self) -> int:
        return sum(line.tokens or line.most.input_tokens for line in self.lines)

    def custom_id(self, position: int) -> str:
        return f"{self.name}-{position}"


class JobLog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, job: BatchJob) -> Path:
        return self.folder / f"{job.role}-{job.name}.json"

    def read(self) -> list[BatchJob]:
        """Every job, the oldest first."""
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
        return {job.name: job for job in self.read() if job.role == role}

    def unfinished(self) -> list[BatchJob]:
        """The jobs that the provider may still hold."""
        return [job for job in self.read() if not job.is_deleted]
