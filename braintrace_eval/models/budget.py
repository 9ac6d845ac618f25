"""Track tokens and their cost, and keep the bill under the cost limit.

A request reserves its worst-case cost before it is sent. The usage that the server reports then
replaces the reservation. If the request's outcome stays unknown, the whole reservation is charged.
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

BATCH_SHARE = 0.5  # of the standard price, at OpenAI and at Anthropic
OF_THE_LIMIT = "of --max-cost $"  # marks the note of an instance that the cost limit left pending

# The factor by which a field of a request or response multiplies the standard price, unless the
# price list has a rate for it. OpenAI reports `service_tier`, and Anthropic the other two.
SURCHARGES: dict[str, dict[str, float]] = {
    "service_tier": {"priority": 2, "fast": 2, "ultrafast": 3},
    "speed": {"fast": 2},
    "inference_geo": {"us": 1.1},
}
_STANDARD_VALUES = (None, "auto", "default", "standard", "global", "not_available")

_DECIMALS = 10  # costs in dollars are rounded to this, to remove floating-point error


def _only_if_set(default: object) -> Any:
    """Declare a pydantic field with this default, which the JSON omits while it is the default.

    Records from earlier releases, which lack the field, are then written back unchanged.
    """
    return Field(default=default, exclude_if=lambda value: value == default)


class Usage(BaseModel):
    """Usage is the number of tokens that one request used, or may use at worst."""

    role: Role
    input_tokens: int  # including tokens read from or written to the provider's cache
    output_tokens: int
    estimated: bool = False  # True for a worst case, False for usage that the server reported
    cache_read_tokens: int = _only_if_set(0)
    cache_write_tokens: int = _only_if_set(0)
    batch: bool = _only_if_set(False)
    image_tokens: int = _only_if_set(0)  # per image, inferred from the reported input tokens
    cache_write_1h_tokens: int = _only_if_set(0)  # the cache writes that are kept for an hour
    price_modifiers: dict[str, str] = _only_if_set({})  # such as the service tier


def price_modifiers_in(fields: Mapping[str, Any]) -> dict[str, str]:
    """Select the fields of a request or a response that change its price.

    Fields with a standard value, such as the service tier "auto", are excluded.
    """
    return {
        name: str(fields[name]) for name in SURCHARGES if fields.get(name) not in _STANDARD_VALUES
    }


def surcharge(modifiers: Mapping[str, str]) -> float:
    """Return the factor by which price modifiers, such as a service tier, raise the price."""
    return math.prod(SURCHARGES[name].get(value, 1) for name, value in modifiers.items())


class Pricing(Protocol):
    """A pricing converts token usage to a cost."""

    def of(self, usage: Usage) -> float:
        """Return the cost of this token usage, in dollars."""


class Prices(NamedTuple):
    """These are the standard prices that the user gave, in dollars per million tokens."""

    input: float
    output: float

    def of(self, usage: Usage) -> float:
        usual = (usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6
        return usual * surcharge(usage.price_modifiers) * (BATCH_SHARE if usage.batch else 1)


class UsageTotal(BaseModel):
    """A total sums the usage of the model or of the judge, and is an entry of `usage.json`."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated_requests: int = 0
    cost: float | None = None


class Reservation(NamedTuple):
    """A reservation sets aside the worst-case usage (`most`) of a request in flight."""

    id: str
    most: Usage


class Ledger:
    """A ledger records each action of a budget before the action takes effect.

    This base class records nothing.
    """

    def open(self, reservation: Reservation) -> None:
        """Record a reservation, just before its request is sent."""

    def close(self, reservation: Reservation, charged: Usage | None) -> None:
        """Record that a reservation's request has ended, and the usage that was charged."""

    def save_totals(self, totals: Mapping[Role, UsageTotal]) -> None:
        """Save the given usage totals of the model and the judge, including open reservations."""


def dollars(cost: float, *, is_a_bound: bool = False) -> str:
    """Format a cost in dollars, with "at most" in front if `is_a_bound` is set.

    A cost is an upper bound if it includes the worst case of any request.
    """
    return f"{'at most ' if is_a_bound else ''}${cost:,.{2 if cost >= 1 else 4}f}"


class Limit:
    """A limit is one `--max-cost`, which budgets on different threads can share."""

    def __init__(self, max_cost: float | None, taken: Mapping[Any, float] | None = None) -> None:
        self.max_cost, self.changed = max_cost, threading.Condition()
        # The next two are keyed by each budget's owner, such as a run folder. Use them only while
        # holding `changed`.
        self.taken = dict(taken or {})  # dollars, spent or reserved
        self.in_flight = Counter[Hashable]()

    def can_afford(self, cost: float) -> bool:
        """Tell whether `cost` more dollars, added to all spent and reserved, fit the cost limit."""
        return (
            self.max_cost is None
            or round(sum(self.taken.values()) + cost, _DECIMALS) <= self.max_cost
        )


class Budget:
    """A budget tracks spending, and admits a request only if its worst case fits the cost limit.

    Everything that may be billed counts: past charges, reservations for requests in flight, and the
    amounts held for batch jobs.
    """

    def __init__(
        self,
        prices: Mapping[Role, Pricing] | None = None,
        limit: Limit | float | None = None,
        past: Iterable[Usage] = (),
        ledger: Ledger | None = None,
        remedy: str = "Run again with a higher limit to continue.",
        owner: Hashable = None,
    ) -> None:
        self._prices, self._owner = prices or {}, owner
        self._limit = limit if isinstance(limit, Limit) else Limit(limit)
        self._ledger, self._remedy = ledger or Ledger(), remedy
        self.totals: dict[Role, UsageTotal] = {}  # including reserved and held usage
        self.image_tokens = Counter[Role]()  # the most tokens per image seen so far
        self.surcharged: dict[Role, dict[str, str]] = defaultdict(dict)  # the modifiers seen
        self.spent = 0.0
        self._is_a_bound = False  # some request was charged its worst case
        self._reserved = self._held = 0.0  # for requests in flight, and for those in batch jobs
        self._unpriced_tokens = 0
        self._in_flight = Counter[Role]()
        self._has_been_charged: set[Role] = set()
        self._has_sent_images: set[Role] = set()
        self._last_refused_cost = 0.0
        for usage in past:
            self._charge(usage)
        self._report_to_limit()

    def _cost(self, usage: Usage) -> float:
        return self._prices[usage.role].of(usage) if usage.role in self._prices else 0

    def _add(self, usage: Usage, sign: int = 1) -> float:
        """Add usage to the totals, or subtract it with `sign` -1, and return the change in cost."""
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

    def _report_to_limit(self) -> None:
        """Report this budget's spending to the shared limit, and wake any budgets that wait."""
        limit = self._limit
        with limit.changed:
            limit.taken[self._owner] = self.spent + self._reserved + self._held
            limit.in_flight[self._owner] = self._in_flight.total()
            limit.changed.notify_all()

    def add_known_cost(self, cost: float) -> None:
        """Add a past cost, in dollars, for usage whose prices only an earlier command knew."""
        self.spent += cost
        self._report_to_limit()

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
        """Tell whether a cost limit covers the input tokens of a given role (model or judge)."""
        some_input = Usage(role=role, input_tokens=1000, output_tokens=0)
        return self._limit.max_cost is not None and self._cost(some_input) > 0

    def _claim_cost(self, most: Usage, *, is_live: bool) -> bool:
        """Claim a request's worst-case cost from the cost limit, and return whether it fits now.

        The call may block until other budgets' requests end. Under a limit, the first request, and
        the first with images, must end before more fit. `is_live` is False for a batch request.
        """
        limit = self._limit
        if limit.max_cost is None or not (cost := self._cost(most)):
            return True
        # The first request is sent alone, and so is the first with images, to learn how the server
        # counts tokens.
        tried = self._has_sent_images if most.image_tokens else self._has_been_charged
        if self._in_flight[most.role] and most.role not in tried:
            return False
        with limit.changed:
            while not limit.can_afford(cost):
                # Wait for other budgets' reservations, which will shrink to their real cost.
                if self._in_flight.total() or not limit.in_flight.total():
                    self._last_refused_cost = cost
                    return False
                limit.changed.wait()
            limit.taken[self._owner] += cost
            # Count the request now, so that other budgets wait for it.
            limit.in_flight[self._owner] += is_live
        return True

    def close(self) -> None:
        """Stop other budgets from waiting for this budget. Open reservations stay counted."""
        self._in_flight.clear()
        self._report_to_limit()

    def save_totals(self) -> None:
        self._ledger.save_totals(self.totals)

    def reserve(self, most: Usage) -> Reservation | None:
        """Reserve a request's worst-case usage in this budget, and return the reservation.

        Return None if the cost limit does not let the request start now.
        """
        if not self._claim_cost(most, is_live=True):
            return None
        reservation = Reservation(os.urandom(8).hex(), most)
        self._ledger.open(reservation)
        self._reserved += self._add(most)
        self._in_flight[most.role] += 1
        self._report_to_limit()
        self.save_totals()
        return reservation

    def settle(self, reservation: Reservation, charged: Usage | None) -> None:
        """Replace a finished request's reservation with the usage that was charged, if any."""
        self._ledger.close(reservation, charged)
        if charged:
            self._charge(charged)
        if charged and reservation.most.image_tokens:
            self._has_sent_images.add(charged.role)
        self._reserved += self._add(reservation.most, -1)
        self._in_flight[reservation.most.role] -= 1
        self._report_to_limit()

    def hold(self, most: Usage, *, regardless: bool = False) -> bool:
        """Set aside the worst-case usage of a request in a batch job, and return whether it fits.

        Unlike `reserve`, this writes nothing to the ledger, because the job's file is the record.
        With `regardless`, the usage is held even if it exceeds the cost limit.
        """
        if not (regardless or self._claim_cost(most, is_live=False)):
            return False
        self._held += self._add(most)
        self._report_to_limit()
        return True

    def replace_held(self, held: Iterable[Usage], charged: Iterable[Usage] = ()) -> None:
        """Release the `held` usage of batch requests from this budget, and add any `charged`."""
        for usage in charged:
            self._charge(usage)
        freed = sum(self._add(most, -1) for most in held)
        self._held = max(0.0, round(self._held + freed, _DECIMALS))
        self._report_to_limit()

    def exhausted(self) -> IncompleteError:
        """Return the error that says that the cost limit has stopped the run, and what to do."""
        with self._limit.changed:
            spent = sum(self._limit.taken.values()) - self._held
        so_far = dollars(spent, is_a_bound=self._is_a_bound)
        stopped = f"Stopped after spending {so_far} {OF_THE_LIMIT}{self._limit.max_cost:g}"
        if self._held:
            return IncompleteError(
                f"{stopped}, with {dollars(self._held)} held for batch jobs. Run again once they "
                "have ended, or with a higher limit."
            )
        return IncompleteError(
            f"{stopped}, since the next request could cost {dollars(self._last_refused_cost)}. "
            f"{self._remedy}"
        )

    def describe(self) -> str:
        """Summarise this budget's spending in a short phrase, for the progress display.

        The phrase is empty if no price is known and no tokens have been used.
        """
        parts = [dollars(self.spent, is_a_bound=self._is_a_bound)] if self._prices else []
        if self._unpriced_tokens:
            parts.append(f"{self._unpriced_tokens:,} {'unpriced ' if self._prices else ''}tokens")
        held = f", {dollars(self._held)} held for batch jobs" if self._held else ""
        return f"spent {' and '.join(parts)}{held}" if parts else ""
