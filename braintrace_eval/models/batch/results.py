"""Read the results of ended batch jobs, and let a run reuse them.

Each result in a job is classified in the same way as the response to a live request.
"""

import json
from collections.abc import Collection, Iterable, Sequence

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.evidence.cached_images import pixel_hash
from braintrace_eval.models.batch.jobs import BatchError, BatchJob, JobLine, JobLog
from braintrace_eval.models.batch.queue import estimate_quota, is_queue_full_error
from braintrace_eval.models.batch.service import LineResult, Status
from braintrace_eval.models.budget import Budget, Usage
from braintrace_eval.models.decoding import Decoding
from braintrace_eval.models.failures import quoted
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.models.model import (
    NOT_ASKED,
    Failure,
    Model,
    Reply,
    Request,
    Response,
    charge_for,
)
from braintrace_eval.storage.files import digest


def as_batch_error(failure: Failure) -> BatchError:
    """Convert a failure to the form in which a batch job's file stores it."""
    if failure.stop:
        can_resume = isinstance(failure.stop, IncompleteError)
        return BatchError(reason=failure.reason, kind="stops" if can_resume else "wrong_setting")
    if failure.kind == "limit" or failure.kind == "rejected":
        return BatchError(reason=failure.reason, kind=failure.kind)
    return BatchError(reason=failure.reason)


def _line_outcome(chat: HostedChat, line: JobLine, result: LineResult) -> Reply | Failure:
    body = json.dumps(result.body)
    if result.status == 200:
        return chat.read(body, line.most.output_tokens)
    if chat.learn(result.status, body, line.parameters):
        return Failure(f"HTTP {result.status}: {quoted(body)}", is_free=True)
    return chat.read_error(result.status, body, line.parameters)


def _error_for_unanswered(chat: HostedChat, job: BatchJob, status: Status) -> BatchError:
    """Return the error to record for the requests of an ended job that have no result.

    A failure of the whole job never counts against the model.
    """
    if status.was_cancelled:
        reason = f"The batch job {job.id} was cancelled. Run this again to send the rest."
        return BatchError(reason=reason, kind="stops")
    if status.error is None:
        return BatchError(
            reason=f"{NOT_ASKED}: the batch job {job.id} ended without it ({status.description})"
        )
    failure = chat.read_error(400, status.error)
    if isinstance(failure, Failure) and failure.stop:
        return as_batch_error(failure)
    return BatchError(reason=f"{NOT_ASKED}: the batch job {job.id} failed ({quoted(status.error)})")


def _as_refused_for_quota(job: BatchJob, error: str) -> BatchJob:
    room = estimate_quota(error, job.queued_before, job.tokens, len(job.lines))
    rest = BatchError(reason=f"{NOT_ASKED}: its batch job was refused ({quoted(error)})")
    if room.is_taken_by_others:
        reason = (
            f"The provider's batch queue is too full even for a small job ({quoted(error)}). "
            "Run this again once the account's other jobs have ended, or use --no-batch."
        )
        rest = BatchError(reason=reason, kind="stops")
    results = dict.fromkeys((line.request for line in job.lines), rest)
    return job.model_copy(update={"has_ended": True, "lines": [], "results": results, "room": room})


def as_ended(
    chat: HostedChat, job: BatchJob, status: Status, results: Iterable[LineResult]
) -> BatchJob:
    """Return a copy of a batch job that is marked as ended, given its final status and results.

    The copy has each request's outcome and the usage to charge. If the job was refused because the
    queue was full, the copy also has an estimate of the queue's quota.
    """
    if status.error and is_queue_full_error(status.error):
        return _as_refused_for_quota(job, status.error)
    given = {result.custom_id: result for result in results}
    chat.has_answered |= any(result.status == 200 for result in given.values())
    outcomes: dict[str, Reply | BatchError] = {}
    rest, charged = _error_for_unanswered(chat, job, status), []
    for position, line in enumerate(job.lines):
        if (result := given.get(job.custom_id(position))) is None:
            outcomes[line.request] = rest
            charged += [line.most] * status.ran_every_line
            continue
        outcome = _line_outcome(chat, line, result)
        if usage := charge_for(outcome, line.most):
            charged.append(usage := usage.model_copy(update={"batch": True}))
        if isinstance(outcome, Failure):
            outcomes[line.request] = as_batch_error(outcome)
        else:
            update = {"parameters": line.parameters, "usage": usage}
            outcomes[line.request] = outcome.model_copy(update=update)
    ended = {"has_ended": True, "lines": [], "results": outcomes, "usage": charged}
    return job.model_copy(update=ended | {"refused": sorted(chat.refused)})


class JobResults:
    """This index of one model's saved batch jobs gives the state or result of each request."""

    def __init__(self, chat: HostedChat, log: JobLog) -> None:
        options, self.log = chat.options, log
        self.asked_of = digest(options.backend, options.model, Decoding.of(options).model_dump())
        self.jobs = log.of(chat.endpoint.role)
        self.outstanding: dict[str, BatchJob] = {}  # by request
        self.results: dict[str, Reply | BatchError] = {}  # by request
        for job in self.jobs.values():
            self.index(job)

    def identity(self, request: Request) -> str:
        """Hash a request, with the model and its settings, to recognise it in a later run."""
        said = [(m.role, m.text, list(map(pixel_hash, m.images))) for m in request.messages]
        return digest(self.asked_of, request.key, said, request.max_tokens, request.schema)[:32]

    def index(self, job: BatchJob) -> None:
        """Update the outstanding requests and the results from one job's current state."""
        for line in job.lines:
            self.outstanding[line.request] = job
            self.results.pop(line.request, None)
        for request, result in job.results.items():
            self.outstanding.pop(request, None)
            self.results[request] = result

    def save(self, job: BatchJob) -> None:
        self.log.save(job)
        self.jobs[job.name] = job

    def remove(self, job: BatchJob) -> None:
        self.log.remove(job)
        del self.jobs[job.name]
        for line in job.lines:
            self.outstanding.pop(line.request, None)

    def forget(self, requests: Collection[str]) -> None:
        """Delete the saved batch results for these request hashes, so a repeat is really sent."""
        for job in list(self.jobs.values()):
            kept = {key: result for key, result in job.results.items() if key not in requests}
            if len(kept) < len(job.results):
                self.save(job.model_copy(update={"results": kept}))


class LiveAfterBatch(Model):
    """This backend reuses the result of an earlier batch job, or else sends the request live."""

    def __init__(self, chat: HostedChat, saved: JobResults) -> None:
        self._chat, self._saved = chat, saved
        self.concurrency, self.retries = chat.concurrency, chat.retries
        self._seen: set[str] = set()

    def _saved_result(self, request: Request) -> Reply | Failure | None:
        identity = self._saved.identity(request)
        result = None if identity in self._seen else self._saved.results.get(identity)
        if isinstance(result, BatchError):
            return Failure(result.reason, "rejected") if result.kind == "rejected" else None
        return result

    def prepare(self, request: Request, budget: Budget) -> None:
        if not self._saved_result(request):
            self._chat.prepare(request, budget)

    def worst_case(self, request: Request, budget: Budget) -> Usage | None:
        return None if self._saved_result(request) else self._chat.worst_case(request, budget)

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        (request,) = batch
        result = self._saved_result(request)
        self._seen.add(self._saved.identity(request))
        return [(request, result)] if result else self._chat.generate(batch)

    def checked(self, request: Request, reply: Reply, budget: Budget) -> Reply | Failure:
        result = self._chat.checked(request, reply, budget)
        self.images_are_unconfirmed = self._chat.images_are_unconfirmed
        return result

    def close(self) -> None:
        self._saved.forget(self._seen)
