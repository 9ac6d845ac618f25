"""Tokens, their cost, and stopping before a limit."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
        self._in_flight = 0
        self.spent = 0.0
        for usage in past:
            self._count(usage)

    def _count(self, usage: Usage) -> None:
        if prices := self._prices.get(usage.role):
            cost = prices.of(usage)
            self.spent += cost
            self._dearest[usage.role] = max(cost, self._dearest.get(usage.role, 0))

    def charge(self, usage: Usage) -> None:
        self._record(usage)
        with self._changed:
            self._count(usage)

    def _has_room(self, role: Role) -> bool:
        if self._limit is None or role not in self._prices:
            return True
        if role not in self._dearest:  # the first request goes alone, and shows what one costs
            return not self._in_flight and self.spent < self._limit
        return self.spent + (self._in_flight + 1) * self._dearest[role] <= self._limit

    @contextmanager
    def admitting(self, role: Role) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._has_room(role) or not self._in_flight)
            if not self._has_room(role):
                raise IncompleteError(
                    f"Stopped at ${self.spent:,.4f} of --max-cost ${self._limit:g}. "
                    "Run again with a higher limit to go on."
                )
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()
