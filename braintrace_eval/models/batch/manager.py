"""Manage one model's batch jobs: submit each once, poll it, save its results, and delete it."""

import json
import os
import time
from tempfile import TemporaryFile

import httpx2

from braintrace_eval.core.errors import BrainTraceError, IncompleteError, InputError, count, explain
from braintrace_eval.core.progress import log
from braintrace_eval.models.batch.jobs import BatchJob, JobLine, JobLog
from braintrace_eval.models.batch.queue import current_quota, is_queue_full_error
from braintrace_eval.models.batch.results import JobResults, as_ended
from braintrace_eval.models.batch.service import BatchService, Layout, Status
from braintrace_eval.models.budget import Budget
from braintrace_eval.models.failures import NO_SUCH_PATH, quoted
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.models.model import Failure

_MAX_SUBMISSIONS = 3  # attempts to submit one job
_PAUSE = 1.0  # seconds, multiplied by the attempt's number
_VALIDATION_POLLS = 7  # these take 21 s in all, if the provider is still validating the job

NO_BATCH_API = "The {role}'s server takes no batch jobs. Use --no-batch."


class JobFile:
    """A job file collects the requests of a batch job before the job is submitted.

    The file is an anonymous temporary file, so it disappears when the process ends.
    """

    def __init__(self, job: BatchJob, layout: Layout, log_: JobLog) -> None:
        self.job, self._layout, self._tokens = job, layout, 0
        log_.folder.mkdir(exist_ok=True)
        self.file = TemporaryFile(dir=log_.folder)  # noqa: SIM115 (its manager closes it)
        self.file.write(layout.start)

    def add(self, line: JobLine, path: str, body: bytes, quota: int | None) -> bool:
        """Append a request to this batch job's file and return True, or False if it does not fit.

        The limits are the provider's size limits and the queue's token `quota`. All requests must
        also have the same `path`. The first request always fits.
        """
        layout, position = self._layout, len(self.job.lines)
        fields = {
            b"id": self.job.custom_id(position).encode(),
            b"path": path.encode(),
            b"body": body,
        }
        text = layout.line % fields
        if position:
            text = layout.between + text
            size = self.file.tell() + len(text) + len(layout.end)
            is_full = position == layout.max_requests or size > layout.max_bytes
            if is_full or path != self.job.path or (quota and self._tokens + line.tokens > quota):
                return False
        self.file.write(text)
        self.job.lines.append(line)
        self.job.path, self._tokens = path, self._tokens + line.tokens
        return True


class BatchJobManager:
    """The manager keeps the run folder and the budget in step with the provider's batch jobs."""

    def __init__(
        self, chat: HostedChat, service: BatchService, jobs: JobLog, budget: Budget
    ) -> None:
        self.chat, self._service, self._budget = chat, service, budget
        self.saved = JobResults(chat, jobs)
        self._descriptions: dict[str, str] = {}
        self._being_checked: set[str] = set()  # the jobs that may yet be refused, by name
        own = [job for job in self.saved.jobs.values() if job.asked_of == self.saved.asked_of]
        chat.refused.update(name for job in own for name in job.refused)
        chat.has_answered |= any(job.usage for job in own)
        self.knows_refusals = any(job.usage or job.lines for job in own)

    @property
    def quota(self) -> int | None:
        """Return the batch queue's token quota, or None if no recent refusal has revealed one."""
        return current_quota(job.room for job in self.saved.jobs.values() if job.room)

    @property
    def queued(self) -> int:
        """Return the expected input tokens of all our jobs that have not ended."""
        return sum(job.tokens for job in self.saved.jobs.values())

    def fits_in_queue(self, job: BatchJob) -> bool:
        quota, queued = self.quota, self.queued
        return not (quota and queued) or queued + job.tokens <= quota

    def job_file(self) -> JobFile:
        """Create and return a job file for a new, empty batch job. Nothing is submitted yet."""
        role, name, asked_of = self.chat.endpoint.role, os.urandom(8).hex(), self.saved.asked_of
        job = BatchJob(name=name, role=role, created=time.time(), lines=[], asked_of=asked_of)
        return JobFile(job, self._service.layout, self.saved.log)

    def discard(self, job_file: JobFile) -> None:
        """Abandon a job that was not submitted, and release the budget that was held for it."""
        job_file.file.close()
        self._budget.replace_held(line.most for line in job_file.job.lines)

    def _drop(self, job: BatchJob) -> None:
        """Remove the record of a job that the provider never created, and release its budget."""
        self.saved.remove(job)
        self._budget.replace_held(line.most for line in job.lines)

    def _as_our_error(self, error: Exception) -> BrainTraceError:
        if isinstance(error, self.chat.sdk.APIStatusError):
            if error.status_code in NO_SUCH_PATH:
                return InputError(NO_BATCH_API.format(role=self.chat.endpoint.role))
            result = self.chat.read_error(error.status_code, error.response.text)
            stop = result.stop if isinstance(result, Failure) else None
            if isinstance(stop, BrainTraceError):
                return stop
        return IncompleteError(f"Cannot submit a batch job: {quoted(explain(error))}.")

    def _confirm(self, job: BatchJob) -> bool:
        """Find out whether an interrupted submission created its job, and save the job's id if so.

        Return True if the job exists or may exist, and False only if it certainly does not.
        """
        known_ids = {each.id for each in self.saved.jobs.values() if each.id}
        job.id, is_certain = self._service.search(job, known_ids)
        if job.id:
            self.saved.save(job)
        return bool(job.id) or not is_certain

    def _end(self, job: BatchJob, status: Status) -> BatchJob:
        """Save an ended job's results, charge their usage, and return the updated job."""
        results = self._service.results(job.id) if job.id else ()
        ended = as_ended(self.chat, job, status, results)
        self.saved.save(ended)
        self.saved.index(ended)
        self._budget.replace_held((line.most for line in job.lines), ended.usage)
        self._being_checked.discard(job.name)
        if ended.room and not ended.room.is_taken_by_others:
            log.warning(
                "The provider refused a batch job (%s). From now on about %s tokens are queued at "
                "a time.",
                quoted(status.error or ""),
                f"{self.quota:,}",
            )
        return ended

    def _send(self, job_file: JobFile) -> None:
        job, errors = job_file.job, self.chat.sdk.APIError
        for attempt in range(1, _MAX_SUBMISSIONS + 1):
            try:
                job_file.file.seek(0)
                job.id = self._service.submit(job, job_file.file)
                return self.saved.save(job)
            except errors as error:
                if self._confirm(job):
                    return None
                if is_queue_full_error(explain(error)):  # Azure says so at once
                    job.is_deleted = True
                    self._end(job, Status(True, "refused", error=explain(error)))
                    return None
                failure = self._as_our_error(error)
                if attempt == _MAX_SUBMISSIONS or not isinstance(failure, IncompleteError):
                    self._drop(job)
                    raise failure from None
            time.sleep(_PAUSE * attempt)
        return None

    def submit(self, job_file: JobFile) -> None:
        """Save the record of a job file's batch job in the run folder, and then submit the job.

        The record is saved first, so that the job can be searched for after any interruption.
        """
        job = job_file.job
        job.queued_before, job.refused = self.queued, sorted(self.chat.refused)
        with job_file.file:
            job_file.file.write(self._service.layout.end)
            try:
                job.newest_before = self._service.newest(self.chat.retries)
                self.saved.save(job)
                self.saved.index(job)
                self._budget.save_totals()
                self._send(job_file)
            except self.chat.sdk.APIError as error:
                if job.name not in self.saved.jobs:
                    self.discard(job_file)
                raise self._as_our_error(error) from None
        if job.id:
            log.warning("Submitted %s.", self._describe(job))
            self._being_checked.add(job.name)
            self._wait_for_refusals()

    def _wait_for_refusals(self) -> None:
        """Wait briefly until the provider has validated the new jobs, to see if it refuses any.

        A further job that is uploaded before then might be refused too, which wastes the upload.
        """
        for poll in range(_VALIDATION_POLLS):
            time.sleep(_PAUSE * poll)
            for job in [job for job in self.saved.jobs.values() if job.name in self._being_checked]:
                self._poll(job, only_if_refused=True)
            if not self._being_checked:
                return

    def _bring_up_to_date(self, job: BatchJob, *, only_if_refused: bool) -> None:
        if job.id is None and not self._confirm(job):
            self._drop(job)
        if not (job_id := job.id):
            return
        if not job.has_ended:
            status = self._service.status(job_id)
            self._descriptions[job.name] = status.description
            if not status.is_being_checked:
                self._being_checked.discard(job.name)
            if not status.has_ended or (only_if_refused and not status.error):
                return
            job = self._end(job, status)
        self._service.delete(job_id)
        self.saved.save(job.model_copy(update={"is_deleted": True}))

    def _poll(self, job: BatchJob, *, only_if_refused: bool = False) -> None:
        sdk = self.chat.sdk
        try:
            self._bring_up_to_date(job, only_if_refused=only_if_refused)
        except (sdk.NotFoundError, sdk.AuthenticationError) as error:
            raise InputError(
                f"The provider does not return {self._describe(job)} ({quoted(explain(error))}). "
                "Use the server and the key that submitted it. If it is lost, delete "
                f"{self.saved.log.path(job)}, and its requests are sent again."
            ) from None
        except (sdk.APIError, httpx2.HTTPError, json.JSONDecodeError) as error:
            self._being_checked.discard(job.name)
            log.warning(
                "Cannot check the status of %s now: %s", self._describe(job), quoted(explain(error))
            )

    def collect(self) -> None:
        """Poll the batch jobs. Save each ended job's results, and delete it at the provider."""
        for job in [job for job in self.saved.jobs.values() if not job.is_deleted]:
            self._poll(job)

    def _describe(self, job: BatchJob) -> str:
        if job.has_ended:
            return f"the {job.role}'s batch job {job.id} (ended, but not yet deleted there)"
        name = job.id or "that is not yet confirmed"
        state = [count(len(job.lines), "request"), self._descriptions.get(job.name)]
        return f"the {job.role}'s batch job {name} ({', '.join(filter(None, state))})"

    def unfinished(self) -> list[str]:
        """Return a description of each batch job that has not yet been deleted at the provider."""
        return [self._describe(job) for job in self.saved.jobs.values() if not job.is_deleted]
