"""Tokens, their cost, and stopping before a limit."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from braintrace_eval.errors import IncompleteError
from braintrace_eval.models.endpoint import Role

CHARACTERS_PER_TOKEN = 4
TOKENS_PER_IMAGE = 350  # a 512 × 512 image at one token per 750 pixels


class Usage(BaseModel):
    role: Role
    input_tokens: int
    output_tokens: int
    estimated: bool = False  # the server reported none


class Prices(NamedTuple):
    """Dollars per million tokens."""

    input: float
    output: float

    def of(self, usage: Usage) -> float:
        return (usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6


class UsageTotal(BaseModel):
    """An entry of `usage.json`."""

    requests: int
    input_tokens: int
    output_tokens: int
    estimated_requests: int
    cost: float | None


def usage_totals(usages: Sequence[Usage], prices: Mapping[Role, Prices]) -> dict[Role, UsageTotal]:
    totals = {}
    for role in dict.fromkeys(usage.role for usage in usages):
        own = [usage for usage in usages if usage.role == role]
        totals[role] = UsageTotal(
            requests=len(own),
            input_tokens=sum(usage.input_tokens for usage in own),
            output_tokens=sum(usage.output_tokens for usage in own),
            estimated_requests=sum(usage.estimated for usage in own),
            cost=sum(map(prices[role].of, own)) if role in prices else None,
        )
    return totals


def dollars(cost: float) -> str:
    return f"${cost:,.{2 if cost >= 1 else 4}f}"


class Budget:
    """Admits a request while all those in flight, at the dearest cost yet seen, fit the limit."""

    def __init__(
        self,
        prices: Mapping[Role, Prices] | None = None,
        limit: float | None = None,
        past: Iterable[Usage] = (),
        record: Callable[[Usage], None] = lambda _: None,
    ) -> None:
        self._prices, self._limit, self._record = prices or {}, limit, record
        self._changed = threading.Condition()
        self._dearest: dict[Role, float] = {}
        self._in_flight: Counter[Role] = Counter()  # of the roles that the limit covers
        self._unpriced_tokens = 0
        self.spent = 0.0
        for usage in past:
            self._count(usage)

    def _count(self, usage: Usage) -> None:
        if prices := self._prices.get(usage.role):
            cost = prices.of(usage)
            self.spent += cost
            self._dearest[usage.role] = max(cost, self._dearest.get(usage.role, 0))
        else:
            self._unpriced_tokens += usage.input_tokens + usage.output_tokens

    def _has_room(self, role: Role, limit: float) -> bool:
        reserved = sum(self._in_flight[each] * cost for each, cost in self._dearest.items())
        if role not in self._dearest:  # its first request goes alone, and shows what one costs
            return not self._in_flight[role] and self.spent + reserved < limit
        return self.spent + reserved + self._dearest[role] <= limit

    def admit(self, role: Role) -> None:
        """Waits for room, or raises if there will be none. `settle` must follow."""
        limit = self._limit
        if limit is None or role not in self._prices:
            return
        with self._changed:
            self._changed.wait_for(
                lambda: self._has_room(role, limit) or not self._in_flight.total()
            )
            if not self._has_room(role, limit):
                raise IncompleteError(
                    f"Stopped at ${self.spent:,.4f} of --max-cost ${limit:g}. "
                    "Run again with a higher limit to go on."
                )
            self._in_flight[role] += 1

    def settle(self, role: Role, usage: Usage | None) -> None:
        if usage:
            self._record(usage)
        with self._changed:
            if usage:
                self._count(usage)
            self._in_flight[role] = max(0, self._in_flight[role] - 1)
            self._changed.notify_all()

    def release(self, role: Role) -> None:
        """Frees the room of requests that were admitted and then not sent."""
        with self._changed:
            self._in_flight[role] = 0
            self._changed.notify_all()

    def describe(self) -> str:
        parts = [dollars(self.spent)] if self._prices else []
        if self._unpriced_tokens:
            parts.append(f"{self._unpriced_tokens:,} {'unpriced ' if self._prices else ''}tokens")
        return f"spent {' and '.join(parts)}" if parts else ""
