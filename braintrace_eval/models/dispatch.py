"""Send requests to any model within a budget, retry failures, and decide when to give up."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from threading import Event

from braintrace_eval.concurrency.interrupts import holding_ctrl_c, interruptible, pause
from braintrace_eval.concurrency.threads import Workers
from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.core.progress import log
from braintrace_eval.models.budget import Budget, Reservation
from braintrace_eval.models.dropped_images import ImagesDroppedError
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.model import (
    NOT_ASKED,
    Failure,
    Model,
    Reply,
    Request,
    Response,
    charge_for,
)
from braintrace_eval.models.retries import FINAL_ROUNDS, Retries

_MAX_OUTAGES_IN_A_ROW = 16
# This spans several patients, because all requests for one patient may fail for the same reason.
_MAX_FAILURES_BEFORE_REPLY = 48


def _generate(
    model: Model, batch: Sequence[Request], delay: float, halted: Event
) -> list[Response]:
    """Wait `delay` seconds, send a batch of requests to the model, and return the responses.

    This is a worker thread's task. If `halted` is set during the wait, nothing is sent and each
    request is deferred. An exception is returned as a failure of each request.
    """
    if halted.wait(delay):
        return [(request, Failure("", "deferred", is_free=True)) for request in batch]
    try:
        return model.generate(batch)
    except Exception as error:  # raised again once the other replies in flight are saved
        return [(request, Failure.stopping(error)) for request in batch]


def _is_from_the_model(failure: Failure) -> bool:
    """Tell whether a failure is an unusable response or a refusal, and not a temporary fault."""
    is_lasting = failure.status is None or not failure.is_transient
    return (
        (failure.kind == "this_request" and is_lasting and not failure.stop)
        or failure.kind == "rejected"
        or failure.usage is not None
    )


class Dispatcher:
    """A dispatcher queues, sends and retries the requests for one model.

    Only the event loop's thread may call a dispatcher. The loop does three things:

    - It calls `send_what_fits` to start requests.
    - It passes each result from the worker pool named `role` to `accept`.
    - It calls `advance` whenever no worker is busy.
    """

    def __init__(
        self,
        role: Role,
        connect: Callable[[], Model],
        workers: Workers,
        budget: Budget,
        pin: Pin | None = None,
        *,
        has_replied: bool = False,
    ) -> None:
        """Create a dispatcher that opens its model with `connect` when it first needs the model.

        `has_replied` says that the model has replied with these settings before.
        """
        self._role, self._connect, self._workers, self._pin = role, connect, workers, pin
        self._budget, self._has_replied = budget, has_replied
        self.waiting: deque[Request] = deque()
        self.stop: BaseException | None = None  # why nothing more is sent
        self.to_withdraw: set[str] = set()  # the keys of replies that may have lost images
        self._has_stopped = Event()  # wakes the workers that wait before a retry
        self._batches: dict[Hashable, list[Request]] = defaultdict(list)  # not yet full
        self._reservations: dict[str, Reservation] = {}  # by key
        self._pauses: dict[str, float] = {}  # by key: the seconds to wait before a retry
        self.has_responded = False  # the model has written something, usable or not
        self._reasons: dict[str, str] = {}  # by key: why the request was given up
        self._failed: dict[str, tuple[Request, Failure]] = {}  # with no retry left
        self._final_rounds: list[set[str]] = []  # the keys that were retried in each final round
        self._outages_in_a_row = 0
        self._has_met_a_limit = self._has_sent = False

    @cached_property
    def _model(self) -> Model:
        """Open the model on first use, so that a fully cached run needs no key or network."""
        with interruptible():  # loading weights can take long
            return self._connect()

    @cached_property
    def _retries(self) -> Retries:
        return Retries(self._model.retries)

    def can_send(self) -> bool:
        """Tell whether this dispatcher can start another request now, ignoring the budget."""
        is_busy = self._workers.busy[self._role] >= self._model.concurrency
        return not (self.stop or is_busy) and self._model.takes_more()

    def halt(self, cause: BaseException) -> None:
        """Stop this dispatcher from sending requests, and record the given exception as the cause.

        After an `IncompleteError`, the remaining requests stay pending and nothing is raised. Any
        other cause is raised later, by `send_what_fits`.
        """
        is_only_pending = isinstance(cause, IncompleteError)
        if self.stop is None and is_only_pending:
            log.warning("%s", cause)
        if isinstance(cause, KeyboardInterrupt) and self._workers.busy[self._role]:
            log.warning("Stopping once the %s's replies in flight are saved.", self._role)
        if self.stop is None or (isinstance(self.stop, IncompleteError) and not is_only_pending):
            self.stop = cause
        if isinstance(cause, ImagesDroppedError):
            self.to_withdraw |= cause.keys
        self._has_stopped.set()
        while self._batches:
            for request in self._batches.popitem()[1]:
                self._settle(request, Failure("", "deferred", is_free=True))

    def _reserve(self, request: Request) -> bool:
        """Reserve a request's worst-case cost, if any, and return whether it can start now."""
        self._model.prepare(request, self._budget)
        if most := self._model.worst_case(request, self._budget):
            if not (reservation := self._budget.reserve(most)):
                return False
            self._reservations[request.key] = reservation
        return True

    def _settle(self, request: Request, result: Reply | Failure) -> None:
        if reservation := self._reservations.pop(request.key, None):
            self._budget.settle(reservation, charge_for(result, reservation.most))

    def _run_on_this_thread(self, task: Callable[[], list[Response]]) -> None:
        """Run a task on the calling thread, and queue its responses as a worker would.

        Ctrl-C stops the task at once, because a batch job may take a day and can be resumed.
        """
        with interruptible():
            responses = task()
        self._workers.report(self._role, responses)

    def _start(self, batch: list[Request]) -> None:
        self._has_sent = True
        delay = max(self._pauses.pop(request.key, 0) for request in batch)
        task = partial(_generate, self._model, batch, delay, self._has_stopped)
        if self._model.needs_callers_thread:
            self._run_on_this_thread(task)
        else:
            self._workers.submit(self._role, task)

    def send_what_fits(self) -> None:
        """Start as many waiting requests as the concurrency and the budget allow.

        If a fatal error such as a wrong key has halted the dispatcher, that error is raised.
        """
        pause()
        if self.stop and not isinstance(self.stop, IncompleteError):
            raise self.stop
        while self.waiting and self.can_send() and self._reserve(self.waiting[0]):
            request = self.waiting.popleft()
            if self._pin:
                request = request._replace(provider=self._pin.provider)
            kind = self._model.batch_of(request)
            self._batches[kind].append(request)
            if len(self._batches[kind]) == self._model.batch_size:
                self._start(self._batches.pop(kind))

    def _checked(self, request: Request, reply: Reply) -> Reply | Failure:
        """Return the reply, or a failure if images were dropped or the wrong model replied."""
        result = self._model.checked(request, reply, self._budget)
        return self._pin.checked(request, reply) if self._pin and result is reply else result

    def accept(self, responses: Iterable[Response]) -> Iterator[Response]:
        """Process finished requests, and yield the replies and any content filter's refusals.

        Each request's reservation is settled. Other failures are retried or given up, and are not
        yielded.
        """
        for request, result in responses:
            self._settle(request, result)
            self.has_responded |= isinstance(result, Reply) or _is_from_the_model(result)
            if isinstance(result, Reply):
                result = self._checked(request, result)
            if isinstance(result, Failure) and result.kind != "rejected":
                self._retry_or_give_up(request, result)
                continue
            self._reasons.pop(request.key, None)
            self._retries.forget(request.key)
            self._has_replied, self._outages_in_a_row = True, 0
            yield request, result

    def _retry_or_give_up(self, request: Request, failure: Failure) -> None:
        try:
            delay = self._retries.pause_after(request.key, failure)
        except IncompleteError as too_long:
            return self.halt(too_long)
        if delay is not None:
            self._pauses[request.key] = delay
            return self.waiting.appendleft(request)
        if failure.stop:
            self.halt(failure.stop)
        elif failure.reason:
            prefix = "" if failure.reached_the_model else f"{NOT_ASKED}: "
            self._reasons[request.key] = prefix + failure.reason
        if failure.kind == "limit" and not self._has_met_a_limit:
            self._has_met_a_limit = True
            log.warning("%s Such requests stay pending.", failure.reason)
        if failure.kind != "deferred":
            self._failed[request.key] = request, failure
            self._outages_in_a_row += failure.kind == "outage"
            if self._keeps_failing():
                self.halt(IncompleteError(f"The {self._role} keeps failing ({failure.reason})."))
        return None

    def _keeps_failing(self) -> bool:
        at_once = max(self._model.concurrency, self._model.batch_size)
        is_down = self._outages_in_a_row >= max(_MAX_OUTAGES_IN_A_ROW, 2 * at_once)
        return is_down or (
            not self._has_replied and len(self._failed) >= _MAX_FAILURES_BEFORE_REPLY
        )

    def _begin_final_round(self) -> bool:
        """Queue the failed requests for a final round of retries, and return whether any were.

        No round begins if the model has never replied, if the same requests failed in an earlier
        round, or after `FINAL_ROUNDS` rounds.
        """
        again = [request for request, failure in self._failed.values() if failure.kind != "limit"]
        keys, rounds = {request.key for request in again}, self._final_rounds
        if not (again and self._has_replied) or len(rounds) == FINAL_ROUNDS or keys in rounds:
            return False
        rounds.append(keys)
        self._failed.clear()
        self.waiting.extend(again)
        return True

    def advance(self) -> bool:
        """Start the next piece of remaining work, and return False if nothing is left to do.

        Call this when no worker is busy and no new request is coming. It sends a partly filled
        batch, collects batch results, halts at the cost limit, or retries the failed requests.
        """
        if self.stop or not (self.waiting or self._batches or self._has_sent):
            return False
        if self._batches:
            self._start(self._batches.pop(next(iter(self._batches))))
        elif self._model.has_requests_to_collect():
            self._run_on_this_thread(self._model.collect)
        elif self.waiting:  # with nothing in flight, only the budget can block a request
            self.halt(self._budget.exhausted())
        else:
            return self._begin_final_round()
        return True

    def why_unanswered(self, key: str, otherwise: str) -> str:
        """Return the reason why the request with this key has no reply.

        `otherwise` is used if no cause was recorded.
        """
        return self._reasons.get(key) or f"{NOT_ASKED}: {self.stop or otherwise}"

    @holding_ctrl_c()
    def run(self, save: Callable[[list[Response]], None]) -> None:
        """Run an event loop until all queued requests have ended, for a caller without a loop.

        `save` receives each list of responses, and must pass the list to `accept`.
        """
        try:
            while True:
                self.send_what_fits()
                if self._workers.busy.total():
                    save(self._workers.next_result()[1])
                elif not self.advance():
                    return
        except BaseException as error:
            self.halt(error)
            raise
        finally:
            for _, responses in self._workers.finish():
                save(responses)
