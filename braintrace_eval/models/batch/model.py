"""Requests into jobs, and results out of them, for as many runs of the command as that takes."""

import time
from collections.abc import Sequence

from braintrace_eval.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.evidence.cached_images import pixel_hash
from braintrace_eval.files import digest
from braintrace_eval.models.batch.jobs import BatchError, JobLine
from braintrace_eval.models.batch.manager import BatchJobManager, JobFile
from braintrace_eval.models.budget import Budget, Usage
from braintrace_eval.models.model import Failure, Model, Reply, Request, Response
from braintrace_eval.models.tokens import input_tokens
from braintrace_eval.progress import log

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 60.0  # seconds between looks at the jobs
_FRUITLESS_ROUNDS = 2  # of submitting and waiting, after which the rest stays pending
_STOPS_WITH = {"stops": IncompleteError, "wrong_setting": InputError}


class BatchModel(Model):
    """A request is answered from a saved result, waited for if it is in a job, and else sent."""

    needs_callers_thread = True  # it writes to the run folder
    pays_by_the_job = True

    def __init__(self, manager: BatchJobManager, budget: Budget, *, waits: bool) -> None:
        self.manager, self._budget, self._waits = manager, budget, waits
        self._unclaimed = {*manager.outstanding, *manager.results}  # requests in earlier jobs
        self._used: set[str] = set()  # the requests whose results this run has taken
        self._job_file: JobFile | None = None
        self._held: dict[str, Request] = {}  # taken, and not yet answered
        self._stop: BrainTraceError | None = None
        self._is_over_budget = self._has_said_so = False
        self._rounds_since_progress = 1  # this one included

    def _identity(self, request: Request) -> str:
        said = [(m.role, m.text, list(map(pixel_hash, m.images))) for m in request.messages]
        asked = self.manager.asked_of, request.key, said, request.max_tokens, request.schema
        return digest(*asked)[:32]

    def _submit_job_file(self) -> None:
        job_file, self._job_file = self._job_file, None
        if job_file:
            try:
                self.manager.submit(job_file)
            except BrainTraceError as error:
                self._stop = self._stop or error

    def _send(self, identity: str, request: Request) -> None:
        chat = self.manager.chat
        parameters = chat.parameters(request)
        # Lines run in any order, so marking images for the cache might only add its surcharge.
        body = chat.body(request._replace(shares_images=False), parameters)
        most = Usage(
            role=chat.endpoint.role,
            input_tokens=input_tokens(request, chat.endpoint.model),
            output_tokens=request.max_tokens,
            estimated=True,
            batch=True,
        )
        if not self._budget.hold(most):
            self._is_over_budget = True
            return
        line = JobLine(request=identity, parameters=chat.as_recorded(parameters), most=most)
        if self._job_file and self._job_file.add(line, body):
            return
        self._submit_job_file()
        if self._stop:
            self._budget.replace_held([most], ())
        else:
            self._job_file = self.manager.job_file()
            self._job_file.add(line, body)

    def _final_result(self, identity: str) -> Reply | Failure | None:
        """None if there is no result, or one that calls for sending the request again."""
        result = self.manager.results.get(identity)
        if not isinstance(result, BatchError):
            return result
        self._used.add(identity)
        if result.kind == "limit" or result.kind == "rejected":
            return Failure(result.reason, result.kind)
        if error := _STOPS_WITH.get(result.kind):
            self._stop = self._stop or error(result.reason)
        return None

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        responses = []
        for request in batch:
            self._unclaimed.discard(identity := self._identity(request))
            if result := self._final_result(identity):
                responses.append((request, result))
                continue
            self._held[identity] = request
            if not (identity in self.manager.outstanding or self._stop or self._is_over_budget):
                self._send(identity, request)
        return responses

    def checked(self, request: Request, reply: Reply) -> Reply | Failure:
        result = self.manager.chat.checked(request, reply, by_counts_alone=True)
        self._used.add(self._identity(request))
        return result

    def takes_more(self) -> bool:
        """Once nothing more can be sent, it reads on only as far as earlier jobs reach."""
        return bool(self._unclaimed) or not (self._stop or self._is_over_budget)

    def has_requests_to_collect(self) -> bool:
        return bool(self._held)

    def _is_waiting(self) -> bool:
        return not self._held.keys().isdisjoint(self.manager.outstanding)

    def _wait_for_results(self) -> list[Response]:
        if not self._has_said_so:
            log.warning("Waiting for batch jobs. You can stop this, and run it again later.")
            self._has_said_so = True
        pause, responses = _FIRST_PAUSE, list[Response]()
        while self._is_waiting() and not responses:
            time.sleep(pause)
            pause = min(_LONGEST_PAUSE, 1.5 * pause)
            self.manager.collect()
            results = {identity: self._final_result(identity) for identity in self._held}
            responses = [(self._held.pop(key), result) for key, result in results.items() if result]
        return responses

    def _why_unanswered(self, identity: str) -> str:
        if job := self.manager.outstanding.get(identity):
            return f"it is in the batch job {job.id or job.name}"
        result = self.manager.results.get(identity)
        return result.reason if isinstance(result, BatchError) else f"not asked: {self._stop}"

    def _give_up(self) -> list[Response]:
        if self._is_over_budget:
            self._stop = self._stop or self._budget.exhausted()
        held, self._held = self._held, {}
        return [
            (request, Failure(self._why_unanswered(identity), "deferred", self._stop))
            for identity, request in held.items()
        ]

    def collect(self) -> list[Response]:
        """Submits and waits. Once every job has ended, what they left goes into the next."""
        self._submit_job_file()
        if not (self._waits and self._is_waiting()):
            return self._give_up()
        refused = len(self.manager.chat.refused)
        responses = self._wait_for_results()
        if responses or len(self.manager.chat.refused) > refused:
            self._rounds_since_progress = 0
        if self._is_waiting():
            return responses
        self._rounds_since_progress += 1
        if self._rounds_since_progress > _FRUITLESS_ROUNDS:
            return responses + self._give_up()
        left, self._held, self._is_over_budget = list(self._held.values()), {}, False
        return responses + self.generate(left)

    def close(self) -> None:
        """While a judge has jobs out, its unreadable replies are kept: they lead to those jobs."""
        keeps_replies = self.manager.chat.endpoint.role == "judge" and self.manager.outstanding
        results = self.manager.results
        kept = {key for key in self._used if keeps_replies and isinstance(results.get(key), Reply)}
        self.manager.forget(self._used - kept)
