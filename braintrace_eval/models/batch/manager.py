"""One model's jobs at its provider: each submitted once, followed, saved and then deleted."""

import json
import os
import time
from collections.abc import Collection
from tempfile import TemporaryFile

import httpx2

from braintrace_eval.errors import BrainTraceError, IncompleteError, InputError, explain
from braintrace_eval.files import digest
from braintrace_eval.models.batch.jobs import BatchError, Job, JobLine, JobLog
from braintrace_eval.models.batch.outcomes import as_ended
from braintrace_eval.models.batch.service import BatchService, Layout
from braintrace_eval.models.budget import Budget
from braintrace_eval.models.failures import quoted
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.models.model import Failure, Reply
from braintrace_eval.progress import log

_SUBMISSIONS = 3  # attempts at one job
_PAUSE = 1.0  # seconds, times the attempt


class JobFile:
    """A job being written, to a file that has no name and so goes when the process does."""

    def __init__(self, job: Job, layout: Layout, log_: JobLog) -> None:
        self.job, self._layout = job, layout
        log_.folder.mkdir(exist_ok=True)
        self.file = TemporaryFile(dir=log_.folder)  # noqa: SIM115 (`BatchJobManager.submit` closes it)
        self.file.write(layout.start)

    def add(self, line: JobLine, body: bytes) -> bool:
        """Adds a request, unless that would pass a limit. A first one is always taken."""
        layout, count = self._layout, len(self.job.lines)
        text = layout.line % (self.job.custom_id(count).encode(), body)
        if count:
            text = layout.between + text
            size = self.file.tell() + len(text) + len(layout.end)
            if count == layout.most_requests or size > layout.most_bytes:
                return False
        self.file.write(text)
        self.job.lines.append(line)
        return True


class BatchJobManager:
    def __init__(
        self, chat: HostedChat, service: BatchService, jobs: JobLog, budget: Budget
    ) -> None:
        self.chat, self._service, self._log, self._budget = chat, service, jobs, budget
        options = chat.options
        self.asked_of = digest(options.backend, options.model, options.decoding.model_dump())
        self._jobs = {job.name: job for job in jobs.read() if job.role == chat.endpoint.role}
        self._descriptions: dict[str, str] = {}
        self.outstanding: dict[str, Job] = {}  # by request
        self.results: dict[str, Reply | BatchError] = {}  # by request
        for job in self._jobs.values():
            self._index(job)
            if job.asked_of == self.asked_of:
                chat.refused.update(job.refused)
                chat.has_answered |= bool(job.usage)

    def _index(self, job: Job) -> None:
        for line in job.lines:
            self.outstanding[line.request] = job
            self.results.pop(line.request, None)
        for request, result in job.results.items():
            self.outstanding.pop(request, None)
            self.results[request] = result

    def _save(self, job: Job) -> None:
        self._log.save(job)
        self._jobs[job.name] = job

    def _drop(self, job: Job) -> None:
        """Forgets a job that the provider never made."""
        self._log.remove(job)
        del self._jobs[job.name]
        for line in job.lines:
            self.outstanding.pop(line.request, None)
        self._budget.replace_held((line.most for line in job.lines), ())

    def job_file(self) -> JobFile:
        role, name = self.chat.endpoint.role, os.urandom(8).hex()
        job = Job(name=name, role=role, created=time.time(), lines=[], asked_of=self.asked_of)
        return JobFile(job, self._service.layout, self._log)

    def _as_our_error(self, error: Exception, doing: str) -> BrainTraceError:
        if isinstance(error, self.chat.sdk.APIStatusError):
            result = self.chat.read_error(error.status_code, error.response.text)
            stop = result.stop if isinstance(result, Failure) else None
            if isinstance(stop, BrainTraceError):
                return stop
        return IncompleteError(f"Cannot {doing}: {quoted(explain(error))}.")

    def _confirm(self, job: Job) -> bool:
        """Learns whether a job that may or may not exist does. False if it is certain not to."""
        known_ids = {each.id for each in self._jobs.values() if each.id}
        job.id, is_certain = self._service.search(job, known_ids)
        if job.id:
            self._save(job)
        return bool(job.id) or not is_certain

    def _send(self, job_file: JobFile) -> None:
        job, errors = job_file.job, self.chat.sdk.APIError
        for attempt in range(1, _SUBMISSIONS + 1):
            try:
                job_file.file.seek(0)
                job.id = self._service.submit(job, job_file.file)
                return self._save(job)
            except errors as error:
                if self._confirm(job):
                    return None
                failure = self._as_our_error(error, "submit a batch job")
                if attempt == _SUBMISSIONS or not isinstance(failure, IncompleteError):
                    self._drop(job)
                    raise failure from None
            time.sleep(_PAUSE * attempt)
        return None

    def submit(self, job_file: JobFile) -> None:
        """The record comes first, so that whatever happens next, the job can be looked for."""
        job = job_file.job
        with job_file.file:
            job_file.file.write(self._service.layout.end)
            try:
                job.newest_before = self._service.newest(self.chat.retries)
                self._save(job)
                self._index(job)
                self._send(job_file)
            except self.chat.sdk.APIError as error:
                if job.name not in self._jobs:
                    self._budget.replace_held((line.most for line in job.lines), ())
                raise self._as_our_error(error, "submit a batch job") from None
        log.warning("Submitted %s.", self._describe(job))

    def _follow(self, job: Job) -> None:
        if job.id is None and not self._confirm(job):
            self._drop(job)
        if job.id is None:
            return
        job_id = job.id
        if not job.has_ended:
            status = self._service.status(job_id)
            self._descriptions[job.name] = status.description
            if not status.has_ended:
                return
            held = [line.most for line in job.lines]
            job = as_ended(self.chat, job, status, self._service.results(job_id))
            self._save(job)
            self._index(job)
            self._budget.replace_held(held, job.usage)
        self._service.delete(job_id)
        self._save(job.model_copy(update={"is_deleted": True}))

    def collect(self) -> None:
        """Saves the results of each job that has ended, and then deletes it at the provider."""
        sdk = self.chat.sdk
        for job in [job for job in self._jobs.values() if not job.is_deleted]:
            try:
                self._follow(job)
            except (sdk.NotFoundError, sdk.AuthenticationError) as error:
                raise InputError(
                    f"The provider does not give {self._describe(job)} ({quoted(explain(error))}). "
                    "Use the server and the key that submitted it. If it is lost, delete "
                    f"{self._log.path(job)}, and its requests are sent again."
                ) from None
            except (sdk.APIError, httpx2.HTTPError, json.JSONDecodeError) as error:
                log.warning("Cannot follow %s now: %s", self._describe(job), quoted(explain(error)))

    def forget(self, requests: Collection[str]) -> None:
        """Deletes results that have been used, so that asking again really asks again."""
        for job in list(self._jobs.values()):
            kept = {key: result for key, result in job.results.items() if key not in requests}
            if len(kept) < len(job.results):
                self._save(job.model_copy(update={"results": kept}))

    def _describe(self, job: Job) -> str:
        if job.has_ended:
            return f"the {job.role}'s batch job {job.id} (ended, but not yet deleted there)"
        name = job.id or "that is not yet confirmed"
        state = [f"{len(job.lines):,} requests", self._descriptions.get(job.name)]
        return f"the {job.role}'s batch job {name} ({', '.join(filter(None, state))})"

    def unfinished(self) -> list[str]:
        return [self._describe(job) for job in self._jobs.values() if not job.is_deleted]
