"""Tokens, their cost, and stopping before a limit."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, Field

from braintrace_eval.errors import IncompleteError
from braintrace_eval.models.endpoint import Role

BATCH_SHARE = 0.5  # of the usual price, at OpenAI and at Anthropic


def _only_if_set(default: object) -> Any:
    """A field that is stored only if set, so that older records are written back unchanged."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Usage(BaseModel):
    role: Role
    input_tokens: int  # those read from a cache, or written to one, included
    output_tokens: int
    estimated: bool = False  # the server reported none
    cache_read_tokens: int = _only_if_set(0)
    cache_write_tokens: int = _only_if_set(0)
    batch: bool = _only_if_set(False)


class Pricing(Protocol):
    def of(self, usage: Usage) -> float:
        """The cost, in dollars."""


class Prices(NamedTuple):
    """The usual dollars per million tokens, as the user gives them."""

    input: float
    output: float

    def of(self, usage: Usage) -> float:
        usual = (usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6
        return usual * BATCH_SHARE if usage.batch else usual


class UsageTotal(BaseModel):
    """An entry of `usage.json`."""

    requests: int
    input_tokens: int
    output_tokens: int
    estimated_requests: int
    cost: float | None


def usage_totals(usages: Sequence[Usage], prices: Mapping[Role, Pricing]) -> dict[Role, UsageTotal]:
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
        prices: Mapping[Role, Pricing] | None = None,
        limit: float | None = None,
        past: Iterable[Usage] = (),
        record: Callable[[Usage], None] = lambda _: None,
        remedy: str = "Run again with a higher limit to go on.",
    ) -> None:
        self._remedy = remedy
        self._prices, self._limit, self._record = prices or {}, limit, record
        self._dearest: dict[Role, float] = {}
        self._in_flight: Counter[Role] = Counter()  # of the roles that the limit covers
        self._unpriced_tokens = 0
        self._held = 0.0  # for requests in batch jobs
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

    def _reserved(self) -> float:
        return self._held + sum(
            self._in_flight[role] * cost for role, cost in self._dearest.items()
        )

    def _cost(self, usage: Usage) -> float:
        return self._prices[usage.role].of(usage) if usage.role in self._prices else 0

    def _has_room(self, role: Role, limit: float) -> bool:
        reserved = self._reserved()
        if role not in self._dearest:  # its first request goes alone, and shows what one costs
            return not self._in_flight[role] and self.spent + reserved < limit
        return self.spent + reserved + self._dearest[role] <= limit

    def exhausted(self) -> IncompleteError:
        stopped = f"Stopped at ${self.spent:,.4f} of --max-cost ${self._limit:g}"
        if self._held:
            return IncompleteError(
                f"{stopped}, with {dollars(self._held)} held for batch jobs. Run again once they "
                "have ended, or with a higher limit."
            )
        return IncompleteError(f"{stopped}. {self._remedy}")

    def hold(self, most: Usage, *, regardless: bool = False) -> bool:
        """Sets aside the most that a request in a batch job can cost, if that fits the limit."""
        cost = self._cost(most)
        fits = not (cost and self._limit) or self.spent + self._reserved() + cost <= self._limit
        self._held += cost if fits or regardless else 0
        return fits

    def replace_held(self, held: Iterable[Usage], paid: Iterable[Usage]) -> None:
        """Frees what a job held, and counts what it cost. Its own file records that."""
        self._held = max(0.0, round(self._held - sum(map(self._cost, held)), 9))
        for usage in paid:
            self._count(usage)

    def reserve(self, role: Role) -> bool:
        """Takes room for one request, if there is any now. `settle` gives it back."""
        if self._limit is None or role not in self._prices:
            return True
        has_room = self._has_room(role, self._limit)
        self._in_flight[role] += has_room
        return has_room

    def settle(self, role: Role, usage: Usage | None) -> None:
        if usage:
            self._record(usage)
            self._count(usage)
        self._in_flight[role] = max(0, self._in_flight[role] - 1)

    def describe(self) -> str:
        parts = [dollars(self.spent)] if self._prices else []
        if self._unpriced_tokens:
            parts.append(f"{self._unpriced_tokens:,} {'unpriced ' if self._prices else ''}tokens")
        held = f", {dollars(self._held)} held for batch jobs" if self._held else ""
        return f"spent {' and '.join(parts)}{held}" if parts else ""
