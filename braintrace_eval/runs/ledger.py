"""This module records what a run folder has cost.

A request is recorded before it is sent, so that its cost counts even if the process is killed.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.models.budget import Ledger, Limit, Reservation, Usage, UsageTotal
from braintrace_eval.models.endpoint import Role
from braintrace_eval.runs.replies import Log
from braintrace_eval.storage.files import write_atomically, write_lines

_TOTALS = TypeAdapter(dict[Role, UsageTotal])


class _Reserved(BaseModel):
    """This line of `reservations.jsonl` opens or closes the cost reservation of a request."""

    format_version: Literal[1] = 1
    id: str
    most: Usage | None  # the worst-case usage, or None once the request has ended


class FolderLedger(Ledger):
    """This ledger keeps a run's reservations, charges and cost totals in the run folder."""

    def __init__(self, folder: Path) -> None:
        self._charges = Log(folder / "usage.jsonl", Usage, sync=False)
        self._reservations = Log(folder / "reservations.jsonl", _Reserved, sync=False)
        self._totals = folder / "usage.json"
        self._last_totals: Mapping[Role, UsageTotal] | None = None

    def open(self, reservation: Reservation) -> None:
        self._reservations.append(_Reserved(id=reservation.id, most=reservation.most))

    def close(self, reservation: Reservation, charged: Usage | None) -> None:
        if charged:  # written first, so that a kill between the two writes cannot undercount
            self._charges.append(charged)
        self._reservations.append(_Reserved(id=reservation.id, most=None))

    def _never_closed(self) -> list[_Reserved]:
        latest = {line.id: line for line in self._reservations.read()}
        return [line for line in latest.values() if line.most]

    def charges(self) -> list[Usage]:
        """Return the usage charged for each request that was not part of a batch job.

        A request that was in flight when the process was killed is charged its full reservation.
        """
        return [*self._charges.read(), *(line.most for line in self._never_closed() if line.most)]

    def drop_closed_reservations(self) -> None:
        if kept := self._never_closed():
            write_lines(self._reservations.path, kept)
        else:
            self._reservations.path.unlink(missing_ok=True)

    def totals(self) -> dict[Role, UsageTotal]:
        try:
            return _TOTALS.validate_json(self._totals.read_bytes()) if self._totals.exists() else {}
        except ValidationError as error:
            raise InputError(
                f"{self._totals} is damaged ({explain(error)}). Delete it, and it is recomputed."
            ) from None

    def with_known_costs(self, totals: Mapping[Role, UsageTotal]) -> dict[Role, UsageTotal]:
        """Return these usage totals, with missing costs filled in from usage.json where valid.

        An earlier command may have had prices that this command lacks. The saved cost of the model
        or the judge stays valid until that role is sent another request.
        """
        if self._last_totals is None:
            self._last_totals = self.totals()
        known = dict(totals)
        for role, last in self._last_totals.items():
            if role in known and known[role].cost is None and known[role].requests == last.requests:
                known[role] = known[role].model_copy(update={"cost": last.cost})
        return known

    def save_totals(self, totals: Mapping[Role, UsageTotal]) -> None:
        content = _TOTALS.dump_json(self.with_known_costs(totals), indent=2)
        write_atomically(self._totals, content + b"\n", sync=False)


class Spent(NamedTuple):
    """This is the total cost of some run folders."""

    cost: float  # in dollars, as far as the prices were known
    is_a_bound: bool  # the cost is an upper bound, because some request counts at its worst case


def _totals_under(roots: Iterable[Path]) -> dict[Path, list[UsageTotal]]:
    """Return the usage totals of each run folder in or below these folders, by its path."""
    totals = {}
    for root in roots:
        for folder, inner, files in os.walk(root):
            if "report-images" in inner:  # tens of thousands of files
                inner.remove("report-images")
            if "usage.json" in files:
                totals[Path(folder).resolve()] = [*FolderLedger(Path(folder)).totals().values()]
    return totals


def spent_under(roots: Iterable[Path]) -> Spent:
    """Return the total cost in dollars of the run folders in or below these folders.

    The result also says whether the cost is an upper bound. Usage without a price is not counted.
    """
    priced = [total for own in _totals_under(roots).values() for total in own if total.cost]
    is_a_bound = any(total.estimated_requests for total in priced)
    return Spent(sum(total.cost or 0 for total in priced), is_a_bound)


def limit_over(roots: Iterable[Path], max_cost: float | None) -> Limit:
    """Return one limit of `max_cost` dollars, shared by all run folders in or below these folders.

    What each run folder has already cost counts towards the limit.
    """
    totals = _totals_under(roots) if max_cost else {}
    return Limit(max_cost, {path: sum(t.cost or 0 for t in own) for path, own in totals.items()})
