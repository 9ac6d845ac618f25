"""Tokens, their cost, and the one rule that keeps a bill under its limit.

A request reserves its worst case before it is sent. Stated usage then takes the reservation's
place. If the request's fate stays unknown, the reservation itself counts.
"""

import math
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, Field

from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.models.endpoint import Role

BATCH_SHARE = 0.5  # of the usual price, at OpenAI and at Anthropic
OF_THE_LIMIT = "of --max-cost $"  # in the note of whatever the limit has left pending

# What a field of a request or of a response multiplies the usual price by, where no listed price
# says more. OpenAI states a `service_tier`, and Anthropic the other two.
SURCHARGES: dict[str, dict[str, float]] = {
    "service_tier": {"priority": 2, "fast": 2, "ultrafast": 3},
    "speed": {"fast": 2},
    "inference_geo": {"us": 1.1},
}
_USUAL = (None, "auto", "default", "standard", "global", "not_available")

_DECIMALS = 10  # of a dollar, beyond which sums of floats hold only their error


def _only_if_set(default: object) -> Any:
    """A field that is stored only if set, so that older records are written back unchanged."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Usage(BaseModel):
    role: Role
    input_tokens: int  # those read from a cache, or written to one, included
    output_tokens: int
    estimated: bool = False  # it is the worst case, since the server has stated none
    cache_read_tokens: int = _only_if_set(0)
    cache_write_tokens: int = _only_if_set(0)
    batch: bool = _only_if_set(False)
    image_tokens: int = _only_if_set(0)  # for one image, as far as the stated input shows
    cache_write_1h_tokens: int = _only_if_set(0)  # of those written, the ones kept for an hour
    price_modifiers: dict[str, str] = _only_if_set({})  # such as the service tier


def price_modifiers_in(fields: Mapping[str, Any]) -> dict[str, str]:
    """Select the fields of a request or a response that change its price."""
    return {name: str(fields[name]) for name in SURCHARGES if fields.get(name) not in _USUAL}


def surcharge(modifiers: Mapping[str, str]) -> float:
    """Return the factor by which these modifiers raise the usual price."""
    return math.prod(SURCHARGES[name].get(value, 1) for name, value in modifiers.items())


class Pricing(Protocol):
    def of(self, usage: Usage) -> float:
        """The cost, in dollars."""


class Prices(NamedTuple):
    """The usual dollars per million tokens, as the user gives them."""

    input: float
    output: float

    def of(self, usage: Usage) -> float:
        usual = (usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6
        return usual * surcharge(usage.price_modifiers) * (BATCH_SHARE if usage.batch else 1)


class UsageTotal(BaseModel):
    """An entry of `usage.json`."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated_requests: int = 0
    cost: float | None = None


class Reservation(NamedTuple):
    id: str
    most: Usage


class Ledger:
    """Where a budget writes down what it does, before it does it. This one keeps nothing."""

    def open(self, reservation: Reservation) -> None:
        """The request is about to be sent."""

    def close(self, reservation: Reservation, charged: Usage | None) -> None:
        """The request has ended."""

    def save_totals(self, totals: Mapping[Role, UsageTotal]) -> None:
        """All that may have been billed, reservations included."""


def dollars(cost: float, *, is_a_bound: bool = False) -> str:
    """Format a cost. It is a bound if it includes any request's worst case."""
    return f"{'at most ' if is_a_bound else ''}${cost:,.{2 if cost >= 1 else 4}f}"


class Limit:
    """One `--max-cost`. Budgets that share it may each be on a thread of their own."""

    def __init__(self, most: float | None, taken: Mapping[Any, float] | None = None) -> None:
        self.most, self.changed = most, threading.Condition()
        # By the budget's owner, such as a run folder. Both are used only under `changed`.
        self.taken = dict(taken or {})  # dollars, spent or reserved
        self.in_flight = Counter[Hashable]()

    def has_room_for(self, cost: float) -> bool:
        return self.most is None or round(sum(self.taken.values()) + cost, _DECIMALS) <= self.most


class Budget:
    """Admits a request only if its worst case fits the limit, with all that may be billed."""

    def __init__(
        self,
        prices: Mapping[Role, Pricing] | None = None,
        limit: Limit | float | None = None,
        past: Iterable[Usage] = (),
        ledger: Ledger | None = None,
        remedy: str = "Run again with a higher limit to go on.",
        owner: Hashable = None,
    ) -> None:
        self._prices, self._owner = prices or {}, owner
        self._limit = limit if isinstance(limit, Limit) else Limit(limit)
        self._ledger, self._remedy = ledger or Ledger(), remedy
        self.totals: dict[Role, UsageTotal] = {}  # with what is reserved or held
        self.image_tokens = Counter[Role]()  # the most that one image has been seen to take
        self.surcharged: dict[Role, dict[str, str]] = defaultdict(dict)  # the modifiers seen
        self.spent = 0.0
        self._is_a_bound = False  # some request was charged its worst case
        self._reserved = self._held = 0.0  # for requests in flight, and for those in batch jobs
        self._unpriced_tokens = 0
        self._in_flight = Counter[Role]()
        self._has_been_charged: set[Role] = set()
        self._has_sent_images: set[Role] = set()
        self._last_refused = 0.0
        for usage in past:
            self._charge(usage)
        self._tell_the_limit()

    def _cost(self, usage: Usage) -> float:
        return self._prices[usage.role].of(usage) if usage.role in self._prices else 0

    def _add(self, usage: Usage, sign: int = 1) -> float:
        """Adds it to the totals, or takes it out again, and gives the change in their cost."""
        total, cost = self.totals.setdefault(usage.role, UsageTotal()), sign * self._cost(usage)
        total.requests += sign
        total.input_tokens += sign * usage.input_tokens
        total.output_tokens += sign * usage.output_tokens
        total.estimated_requests += sign * usage.estimated
        if usage.role in self._prices:
            total.cost = round((total.cost or 0) + cost, _DECIMALS)
        if not total.requests:
            del self.totals[usage.role]
        return cost

    def _tell_the_limit(self) -> None:
        limit = self._limit
        with limit.changed:
            limit.taken[self._owner] = self.spent + self._reserved + self._held
            limit.in_flight[self._owner] = self._in_flight.total()
            limit.changed.notify_all()

    def add_known_cost(self, cost: float) -> None:
        """For past usage that only an earlier command had the prices of."""
        self.spent += cost
        self._tell_the_limit()

    def _charge(self, usage: Usage) -> None:
        self.spent += self._add(usage)
        self._has_been_charged.add(usage.role)
        self._is_a_bound |= usage.estimated
        if surcharge(usage.price_modifiers) > 1:
            self.surcharged[usage.role] |= usage.price_modifiers
        if usage.image_tokens and not usage.estimated:
            self._has_sent_images.add(usage.role)
            self.image_tokens[usage.role] = max(self.image_tokens[usage.role], usage.image_tokens)
        if usage.role not in self._prices:
            self._unpriced_tokens += usage.input_tokens + usage.output_tokens

    def limits_input_of(self, role: Role) -> bool:
        """Tell whether this role's input tokens count towards a cost limit."""
        some_input = Usage(role=role, input_tokens=1000, output_tokens=0)
        return self._limit.most is not None and self._cost(some_input) > 0

    def _take_room_for(self, most: Usage, *, is_live: bool) -> bool:
        limit = self._limit
        if limit.most is None or not (cost := self._cost(most)):
            return True
        # A first request goes alone, as does the first with images, to show how they are counted.
        tried = self._has_sent_images if most.image_tokens else self._has_been_charged
        if self._in_flight[most.role] and most.role not in tried:
            return False
        with limit.changed:
            while not limit.has_room_for(cost):
                # Another budget's reservations will shrink to what they cost, so they are awaited.
                if self._in_flight.total() or not limit.in_flight.total():
                    self._last_refused = cost
                    return False
                limit.changed.wait()
            limit.taken[self._owner] += cost
            limit.in_flight[self._owner] += is_live  # now, or another budget would not wait for it
        return True

    def close(self) -> None:
        """What is still reserved stays counted, and no other budget waits for it."""
        self._in_flight.clear()
        self._tell_the_limit()

    def save_totals(self) -> None:
        self._ledger.save_totals(self.totals)

    def reserve(self, most: Usage) -> Reservation | None:
        """Takes room for one request's worst case, if there is any now."""
        if not self._take_room_for(most, is_live=True):
            return None
        reservation = Reservation(os.urandom(8).hex(), most)
        self._ledger.open(reservation)
        self._reserved += self._add(most)
        self._in_flight[most.role] += 1
        self._tell_the_limit()
        self.save_totals()
        return reservation

    def settle(self, reservation: Reservation, charged: Usage | None) -> None:
        """Puts what the request is charged, if anything, in its reservation's place."""
        self._ledger.close(reservation, charged)
        if charged:
            self._charge(charged)
        if charged and reservation.most.image_tokens:
            self._has_sent_images.add(charged.role)
        self._reserved += self._add(reservation.most, -1)
        self._in_flight[reservation.most.role] -= 1
        self._tell_the_limit()

    def hold(self, most: Usage, *, regardless: bool = False) -> bool:
        """As `reserve`, for a request in a batch job, whose own file is its record."""
        if not (regardless or self._take_room_for(most, is_live=False)):
            return False
        self._held += self._add(most)
        self._tell_the_limit()
        return True

    def replace_held(self, held: Iterable[Usage], charged: Iterable[Usage] = ()) -> None:
        """As `settle`, for a whole job."""
        for usage in charged:
            self._charge(usage)
        freed = sum(self._add(most, -1) for most in held)
        self._held = max(0.0, round(self._held + freed, _DECIMALS))
        self._tell_the_limit()

    def exhausted(self) -> IncompleteError:
        with self._limit.changed:
            spent = sum(self._limit.taken.values()) - self._held
        so_far = dollars(spent, is_a_bound=self._is_a_bound)
        stopped = f"Stopped after spending {so_far} {OF_THE_LIMIT}{self._limit.most:g}"
        if self._held:
            return IncompleteError(
                f"{stopped}, with {dollars(self._held)} held for batch jobs. Run again once they "
                "have ended, or with a higher limit."
            )
        return IncompleteError(
            f"{stopped}, since the next request could cost {dollars(self._last_refused)}. "
            f"{self._remedy}"
        )

    def describe(self) -> str:
        parts = [dollars(self.spent, is_a_bound=self._is_a_bound)] if self._prices else []
        if self._unpriced_tokens:
            parts.append(f"{self._unpriced_tokens:,} {'unpriced ' if self._prices else ''}tokens")
        held = f", {dollars(self._held)} held for batch jobs" if self._held else ""
        return f"spent {' and '.join(parts)}{held}" if parts else ""
