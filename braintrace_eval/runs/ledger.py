"""What a run folder has cost. A request is written down before it is sent, so a kill hides none."""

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
    """A line of `reservations.jsonl`."""

    format_version: Literal[1] = 1
    id: str
    most: Usage | None  # None: the request with this id has ended


class FolderLedger(Ledger):
    def __init__(self, folder: Path) -> None:
        self._charges = Log(folder / "usage.jsonl", Usage, sync=False)
        self._reservations = Log(folder / "reservations.jsonl", _Reserved, sync=False)
        self._totals = folder / "usage.json"
        self._last_totals: Mapping[Role, UsageTotal] | None = None

    def open(self, reservation: Reservation) -> None:
        self._reservations.append(_Reserved(id=reservation.id, most=reservation.most))

    def close(self, reservation: Reservation, charged: Usage | None) -> None:
        if charged:  # first, so that a kill in between counts too much and never too little
            self._charges.append(charged)
        self._reservations.append(_Reserved(id=reservation.id, most=None))

    def _never_closed(self) -> list[_Reserved]:
        latest = {line.id: line for line in self._reservations.read()}
        return [line for line in latest.values() if line.most]

    def charges(self) -> list[Usage]:
        """Of the live requests. One that was in flight at a kill counts as its reservation."""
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
                f"{self._totals} is damaged ({explain(error)}). Delete it, and it is added up anew."
            ) from None

    def with_known_costs(self, totals: Mapping[Role, UsageTotal]) -> dict[Role, UsageTotal]:
        """An earlier command may have had prices. Its costs hold until a role is asked again."""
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
    cost: float  # in dollars, as far as the prices were known
    is_a_bound: bool  # some request counts as its worst case


def _totals_under(roots: Iterable[Path]) -> dict[Path, list[UsageTotal]]:
    """Read the totals of each run folder in these folders."""
    totals = {}
    for root in roots:
        for folder, inner, files in os.walk(root):
            if "report-images" in inner:  # tens of thousands of files
                inner.remove("report-images")
            if "usage.json" in files:
                totals[Path(folder).resolve()] = [*FolderLedger(Path(folder)).totals().values()]
    return totals


def spent_under(roots: Iterable[Path]) -> Spent:
    """Add up what all the run folders in these folders have cost."""
    priced = [total for own in _totals_under(roots).values() for total in own if total.cost]
    is_a_bound = any(total.estimated_requests for total in priced)
    return Spent(sum(total.cost or 0 for total in priced), is_a_bound)


def limit_over(roots: Iterable[Path], max_cost: float | None) -> Limit:
    """Return one limit for all the run folders in these folders, with what each has cost."""
    totals = _totals_under(roots) if max_cost else {}
    return Limit(max_cost, {path: sum(t.cost or 0 for t in own) for path, own in totals.items()})
