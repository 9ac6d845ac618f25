"""Requests into jobs, and results out of them, for as many runs of the command as that takes."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain

from braintrace_eval.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.evidence.cached_images import pixel_hash
from braintrace_eval.files import digest
from braintrace_eval.models.batch.jobs import BatchError, JobLine
from braintrace_eval.models.batch.manager import BatchJobManager, JobFile
from braintrace_eval.models.budget import Budget, Usage
from braintrace_eval.models.model import Failure, KeepsOwnAccounts, Reply, Request, Response
from braintrace_eval.models.tokens import input_tokens
from braintrace_eval.progress import log

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 60.0  # seconds between looks at the jobs
_FRUITLESS_ROUNDS = 2  # of submitting and waiting, after which the rest stays pending
_STOPS_WITH = {"stops": IncompleteError, "wrong_setting": InputError}


class BatchModel(KeepsOwnAccounts):
    """A request is answered from a saved result, waited for if it is in a job, and else sent."""

    concurrency = 1  # it holds requests, but none of them is under way in this process

    def __init__(self, manager: BatchJobManager, budget: Budget, *, waits: bool) -> None:
        self.manager, self._budget, self._waits = manager, budget, waits
        self._used: set[str] = set()  # the requests whose results this run has seen
        self._job_file: JobFile | None = None
        self._held: dict[str, Request] = {}  # taken, and not yet yielded
        self._stop: BrainTraceError | None = None
        self._is_over_budget = False

    def cannot_take(self, images: int) -> str | None:
        return None

    def _identity(self, request: Request) -> str:
        said = [(m.role, m.text, list(map(pixel_hash, m.images))) for m in request.messages]
        return digest(self.manager.asked_of, request.key, said, request.max_tokens, request.schema)[
            :32
        ]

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

    def _final_result(self, identity: str, request: Request) -> Reply | Failure | None:
        """None if there is no result, or one that calls for sending the request again."""
        result = self.manager.results.get(identity)
        if result is not None:
            self._used.add(identity)
        if result is None:
            return None
        if isinstance(result, Reply):
            return self.manager.chat.if_images_arrived(request, result, by_counts_alone=True)
        if result.kind == "limit" or result.kind == "rejected":
            return Failure(result.reason, result.kind)
        if error := _STOPS_WITH.get(result.kind):
            self._stop = self._stop or error(result.reason)
        return None

    def _take(self, requests: Iterable[Request]) -> Iterator[Response]:
        """Once nothing more can be sent, it reads on only as far as earlier jobs reach."""
        unseen = {*self.manager.outstanding, *self.manager.results} - self._used - self._held.keys()
        earlier, self._is_over_budget = list(self._held.values()), False
        for request in chain(earlier, requests):
            unseen.discard(identity := self._identity(request))
            if result := self._final_result(identity, request):
                self._held.pop(identity, None)
                yield request, result
                continue
            self._held[identity] = request
            if not (identity in self.manager.outstanding or self._stop or self._is_over_budget):
                self._send(identity, request)
            if (self._stop or self._is_over_budget) and not unseen:
                break
        self._submit_job_file()

    def _is_waiting(self) -> bool:
        return not self._held.keys().isdisjoint(self.manager.outstanding)

    def _wait(self) -> Iterator[Response]:
        log.warning("Waiting for batch jobs. You can stop this, and run it again later.")
        pause = _FIRST_PAUSE
        while self._is_waiting():
            time.sleep(pause)
            pause = min(_LONGEST_PAUSE, 1.5 * pause)
            self.manager.collect()
            for identity in list(self._held):
                if result := self._final_result(identity, self._held[identity]):
                    yield self._held.pop(identity), result

    def _why_unanswered(self, identity: str) -> str:
        if job := self.manager.outstanding.get(identity):
            return f"it is in the batch job {job.id or job.name}"
        result = self.manager.results.get(identity)
        return result.reason if isinstance(result, BatchError) else f"not asked: {self._stop}"

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        fresh, fruitless = iter(requests), 0
        while fruitless < _FRUITLESS_ROUNDS:
            yield from self._take(fresh)
            if not (self._waits and self._is_waiting()):
                break
            before = len(self._held), len(self.manager.chat.refused)
            yield from self._wait()
            fruitless = (
                fruitless + 1 if (len(self._held), len(self.manager.chat.refused)) == before else 0
            )
        if self._is_over_budget:
            self._stop = self._stop or self._budget.exhausted()
        for identity in list(self._held):
            failure = Failure(self._why_unanswered(identity), "deferred", self._stop)
            yield self._held.pop(identity), failure

    def close(self) -> None:
        """While a judge has jobs out, its unreadable replies are kept: they lead to those jobs."""
        keeps_replies = self.manager.chat.endpoint.role == "judge" and self.manager.outstanding
        results = self.manager.results
        kept = {key for key in self._used if keeps_replies and isinstance(results.get(key), Reply)}
        self.manager.forget(self._used - kept)
