"""Answer requests through batch jobs, which may span several invocations of the command."""

from collections import deque
from collections.abc import Callable, Sequence

from braintrace_eval.concurrency.interrupts import pause
from braintrace_eval.core.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.core.progress import log
from braintrace_eval.models.batch.jobs import BatchError, BatchJob, JobLine
from braintrace_eval.models.batch.manager import BatchJobManager, JobFile
from braintrace_eval.models.budget import Budget
from braintrace_eval.models.model import (
    NOT_ASKED,
    Failure,
    Message,
    Model,
    Reply,
    Request,
    Response,
)
from braintrace_eval.models.tokens import USUAL_IMAGE_TOKENS, known_image_tokens, usual_input_tokens

_FIRST_PAUSE, _MAX_PAUSE = 0.2, 60.0  # seconds between polls of the jobs
_MAX_IDLE_ROUNDS = 2  # after more rounds than this with no progress, the rest stays pending
_STOPS_WITH = {"stops": IncompleteError, "wrong_setting": InputError}
_QUEUE_IS_FULL = "The provider's batch queue is full. Run this again once a job has ended."


class BatchModel(Model):
    """This backend answers requests through a provider's batch API.

    A request that has a saved result gets that result. A request that is already in a job is waited
    for. Any other request goes into a new job.
    """

    needs_callers_thread = True  # it writes to the run folder

    def __init__(self, manager: BatchJobManager, budget: Budget, *, waits: bool) -> None:
        self._manager, self._budget, self._waits = manager, budget, waits
        self._chat, self._saved = manager.chat, manager.saved
        # Earlier jobs' requests that this run has not yet made.
        self._unclaimed = {*self._saved.outstanding, *self._saved.results}
        self._used: set[str] = set()  # the requests whose results this run has taken
        self._held: dict[str, Request] = {}  # accepted by `generate`, and not yet answered
        self._unsent: deque[str] = deque()  # the held requests that are not yet in a job
        self._job_file: JobFile | None = None
        self._stop: BrainTraceError | None = None
        self._is_over_budget = self._has_announced_wait = False
        self._rounds_since_progress = 1  # including the current round

    def _test_parameters(self, like: Request) -> None:
        """Send one small live request, to learn which parameters the model refuses.

        The test has the settings and the first image of the request `like`. A fatal error stops
        further jobs. A batch job could take a day to reveal the same thing.
        """
        self._manager.knows_refusals = True
        images = tuple(path for message in like.messages for path in message.images)[:1]
        messages = (Message("user", "Reply with the word OK.", images),)
        test = like._replace(key="", messages=messages, shares_images=False)
        result = self._chat.send_test_request(test, self._budget)
        self._chat.has_answered = False  # a model that answers live may be unknown to jobs
        stop = result.stop if isinstance(result, Failure) and result.kind != "deferred" else None
        if isinstance(stop, BrainTraceError):
            self._stop = stop

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        seconds = _FIRST_PAUSE
        while not is_done():
            if not self._has_announced_wait:
                log.warning("Waiting for batch jobs. You can stop this, and run it again later.")
                self._has_announced_wait = True
            pause(seconds)
            seconds = min(_MAX_PAUSE, 1.5 * seconds)
            self._manager.collect()

    def _wait_for_queue(self, job: BatchJob) -> bool:
        """Tell whether a job fits the queue's token quota, after waiting for space if allowed.

        A job with a single request needs only the space: it may be larger than the whole quota.
        """
        if self._waits:
            self._wait_until(lambda: self._manager.fits_in_queue(job))
        elif not self._manager.fits_in_queue(job):
            self._stop = IncompleteError(_QUEUE_IS_FULL)
            return False
        return len(job.lines) == 1 or job.tokens <= (self._manager.quota or job.tokens)

    def _submit(self, job_file: JobFile) -> None:
        """Submit a job file's batch job, or requeue its requests if the job cannot be queued now.

        Requeued requests go to the front, for a smaller or a later job. An error in the submission
        is recorded as the reason to stop, and is not raised.
        """
        self._job_file, job = None, job_file.job
        requests = [line.request for line in job.lines]
        if self._stop or not self._wait_for_queue(job):
            self._manager.discard(job_file)
        else:
            try:
                self._manager.submit(job_file)
            except BrainTraceError as error:
                self._stop = error
                return
            if not self._saved.jobs[job.name].room:
                return
            self._final_result(requests[0])  # the refusal may stop the run
        self._is_over_budget = False
        self._unsent.extendleft(reversed(requests))

    def _add(self, identity: str) -> bool:
        """Add the request with this hash to the current batch job, and hold its worst-case cost.

        Return True if the request was added, and False if the job is full or the budget refuses it.
        """
        request, chat = self._held[identity], self._chat
        parameters = chat.parameters(request)
        # Lines run in any order, so marking images for the cache might only add its surcharge.
        body = chat.body(request._replace(shares_images=False), parameters)
        most = chat.worst_case(request, self._budget).model_copy(update={"batch": True})
        if not self._budget.hold(most):
            self._is_over_budget = True
            return False
        measured = self._budget.image_tokens[chat.endpoint.role]
        per_image = known_image_tokens(chat.options) or measured or USUAL_IMAGE_TOKENS
        line = JobLine(
            request=identity,
            parameters=chat.as_recorded(parameters),
            most=most,
            tokens=usual_input_tokens(request, per_image),
        )
        self._job_file = self._job_file or self._manager.job_file()
        if self._job_file.add(line, chat.path(parameters), body, self._manager.quota):
            return True
        self._budget.replace_held([most])
        return False

    def _send(self, *, flush: bool) -> None:
        """Pack the unsent requests into jobs, and submit each job when it is full.

        With `flush`, the last job is submitted even if it is only partly full. Packing stops at the
        cost limit or after a fatal error.
        """
        if self._unsent and not (self._manager.knows_refusals or self._stop):
            self._test_parameters(self._held[self._unsent[0]])
        while True:
            while self._unsent and self._can_send() and self._add(self._unsent[0]):
                self._unsent.popleft()
            is_full = self._unsent and self._can_send()
            if not (self._job_file and (is_full or flush)):
                return
            self._submit(self._job_file)

    def _can_send(self) -> bool:
        return not (self._stop or self._is_over_budget)

    def _final_result(self, identity: str) -> Reply | Failure | None:
        """Return the saved reply or final failure of the batch request with this hash.

        Return None if the request has no result or must be sent again. A saved fatal error also
        stops further jobs.
        """
        result = self._saved.results.get(identity)
        if not isinstance(result, BatchError):
            return result
        self._used.add(identity)
        if result.kind == "limit" or result.kind == "rejected":
            return Failure(result.reason, result.kind)
        if error := _STOPS_WITH.get(result.kind):
            self._stop = self._stop or error(result.reason)
        return None

    def _take_results(self) -> list[Response]:
        ended = [identity for identity in self._held if identity in self._saved.results]
        results = {identity: self._final_result(identity) for identity in ended}
        return [(self._held.pop(key), result) for key, result in results.items() if result]

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        responses, jobs = [], len(self._saved.jobs)
        for request in batch:
            self._unclaimed.discard(identity := self._saved.identity(request))
            if result := self._final_result(identity):
                responses.append((request, result))
                continue
            self._held[identity] = request
            if identity not in self._saved.outstanding:
                self._unsent.append(identity)
        self._send(flush=False)
        has_submitted = len(self._saved.jobs) > jobs  # perhaps after waiting for others to end
        return responses + self._take_results() if has_submitted else responses

    def checked(self, request: Request, reply: Reply, budget: Budget) -> Reply | Failure:
        result = self._chat.checked(request, reply, budget, by_counts_alone=True)
        is_untested = isinstance(result, Failure) and isinstance(result.stop, IncompleteError)
        if not is_untested:
            self._used.add(self._saved.identity(request))
        return result

    def takes_more(self) -> bool:
        """Tell whether this batch backend accepts further requests in this run.

        When no more jobs can be sent, requests are accepted only until all those in earlier jobs
        have been matched.
        """
        return bool(self._unclaimed) or self._can_send()

    def has_requests_to_collect(self) -> bool:
        return bool(self._held)

    def _is_waiting(self) -> bool:
        return not self._held.keys().isdisjoint(self._saved.outstanding)

    def _why_unanswered(self, identity: str) -> str:
        if job := self._saved.outstanding.get(identity):
            return f"it is in the batch job {job.id or job.name}"
        result = self._saved.results.get(identity)
        return result.reason if isinstance(result, BatchError) else f"{NOT_ASKED}: {self._stop}"

    def _give_up(self) -> list[Response]:
        if self._is_over_budget:
            self._stop = self._stop or self._budget.exhausted()
        held, self._held = self._held, {}
        self._unsent.clear()
        return [
            (request, Failure(self._why_unanswered(identity), "deferred", self._stop))
            for identity, request in held.items()
        ]

    def _known_limits(self) -> tuple[int, int | None]:
        """Return the number of refused parameters and the queue's quota. A change is progress."""
        return len(self._chat.refused), self._manager.quota

    def collect(self) -> list[Response]:
        """Submit the remaining requests, wait for results if allowed, and return the responses.

        When every job has ended, the requests that are still unanswered are queued for a new job.
        They are returned as deferred failures instead if waiting is off, or progress has stopped.
        """
        self._send(flush=True)
        responses, known_limits = self._take_results(), self._known_limits()
        if not (self._waits and (responses or self._is_waiting())):
            return responses + self._give_up()

        def has_news() -> bool:
            responses.extend(self._take_results())
            return bool(responses) or not self._is_waiting()

        self._wait_until(has_news)
        if responses or self._known_limits() != known_limits:
            self._rounds_since_progress = 0
        if self._is_waiting():
            return responses
        self._rounds_since_progress += 1
        if self._rounds_since_progress > _MAX_IDLE_ROUNDS:
            return responses + self._give_up()
        self._unsent, self._is_over_budget = deque(self._held), False
        return responses

    def close(self) -> None:
        """Discard any unsubmitted job, and delete the saved results that this run has used.

        While a judge has jobs outstanding, its replies are kept. The requests in those jobs may be
        retries of unreadable replies, and a later run needs these replies to rebuild the same
        requests.
        """
        if self._job_file:
            self._manager.discard(self._job_file)
        keeps_replies = self._chat.endpoint.role == "judge" and self._saved.outstanding
        results = self._saved.results
        kept = {key for key in self._used if keeps_replies and isinstance(results.get(key), Reply)}
        self._saved.forget(self._used - kept)
