"""Putting many requests to any model: within a budget, trying failures again, and giving up."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from braintrace_eval.errors import IncompleteError
from braintrace_eval.models.budget import Budget
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.model import Failure, KeepsOwnAccounts, Model, Reply, Request
from braintrace_eval.progress import log

# Saves a reply or a rejection, and returns the requests that follow from it.
Receiver = Callable[[Request, Reply | Failure], Iterable[Request]]

_PASSES = 3
_OUTAGES_IN_A_ROW = 16
_FAILURES_BEFORE_ANY_REPLY = 48  # several patients' worth: one may fail for a reason of their own


class Unanswered(NamedTuple):
    failures: dict[str, str]  # by key
    stop: str | None = None  # why the rest was not sent

    def why(self, key: str) -> str:
        return self.failures.get(key) or f"not asked: {self.stop or 'an earlier step is pending'}"


class Dispatcher:
    def __init__(
        self,
        model: Model,
        role: Role,
        budget: Budget,
        receive: Receiver,
        *,
        has_replied: bool,
        pin: Pin | None = None,
    ) -> None:
        """`has_replied` says that these settings have brought a reply before."""
        self._model, self._role, self._receive, self._pin = model, role, receive, pin
        self._budget = Budget() if isinstance(model, KeepsOwnAccounts) else budget
        self._has_replied = has_replied
        self._follow_ups: deque[Request] = deque()
        self._failed: dict[str, tuple[Request, Failure]] = {}
        self._outages_in_a_row = 0
        self._has_met_a_limit = False
        self._stop: Exception | None = None

    def _admitted(self, requests: Iterable[Request]) -> Iterator[Request]:
        fresh = iter(requests)
        try:
            while not self._stop:
                request = self._follow_ups.popleft() if self._follow_ups else next(fresh, None)
                if request is None:
                    return
                self._budget.admit(self._role)
                if not self._stop:  # either of those may have been a long wait
                    yield request._replace(provider=self._pin.provider) if self._pin else request
        except Exception as error:  # the budget's or rendering's: what is in flight is still saved
            self._stop = self._stop or error

    def _note_failure(self, request: Request, failure: Failure) -> None:
        if failure.kind == "limit" and not self._has_met_a_limit:
            self._has_met_a_limit = True
            log.warning("%s Such requests stay pending.", failure.reason)
        self._failed[request.key] = (request, failure)
        self._stop = self._stop or failure.stop
        if failure.kind == "deferred":
            return
        self._outages_in_a_row += failure.kind == "outage"
        is_down = self._outages_in_a_row >= max(_OUTAGES_IN_A_ROW, 2 * self._model.concurrency)
        never_works = not self._has_replied and len(self._failed) >= _FAILURES_BEFORE_ANY_REPLY
        if not self._stop and (is_down or never_works):
            self._stop = IncompleteError(f"The {self._role} keeps failing ({failure.reason}).")

    def _send(self, requests: Iterable[Request]) -> None:
        try:
            for request, result in self._model.generate(self._admitted(requests)):
                if self._pin and isinstance(result, Reply):
                    result = self._pin.checked(request, result)
                if isinstance(result, Failure) and result.kind != "rejected":
                    self._note_failure(request, result)
                else:
                    self._failed.pop(request.key, None)
                    self._has_replied, self._outages_in_a_row = True, 0
                    self._follow_ups.extend(self._receive(request, result))
                self._budget.settle(self._role, result.usage)
        finally:
            self._budget.release(self._role)

    def _send_with_follow_ups(self, requests: Iterable[Request]) -> None:
        self._send(requests)
        while self._follow_ups and not self._stop:
            self._send(())

    def _worth_another_pass(self) -> list[Request]:
        return [
            request
            for request, failure in self._failed.values()
            if failure.kind not in ("limit", "deferred")
        ]

    def ask(self, requests: Iterable[Request]) -> Unanswered:
        self._send_with_follow_ups(requests)
        for _ in range(_PASSES - 1):
            again = self._worth_another_pass()
            if self._stop or not again or not self._has_replied:
                break
            self._send_with_follow_ups(again)
            if self._worth_another_pass() == again:
                break
        if self._stop and not isinstance(self._stop, IncompleteError):
            raise self._stop
        if self._stop:
            log.warning("%s", self._stop)
        reasons = {key: failure.reason for key, (_, failure) in self._failed.items()}
        return Unanswered(reasons, str(self._stop) if self._stop else None)
