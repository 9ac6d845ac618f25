"""One sheet of decisions, as the page or a person's spreadsheet program saved it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.core.errors import InputError
from braintrace_eval.items import Reference
from braintrace_eval.items.taxonomy import plain_name
from braintrace_eval.storage.files import MIB
from braintrace_eval.storage.tables import TableRow, read_tables, write_table

ACCEPT, REJECT, WITHDRAWN = "accept", "reject", "undecided"
COLUMNS = ("item_id", "decision", "comment", "template", "question", "answer")
SHEET_LIMIT = 64 * MIB

_DECISIONS = (
    dict.fromkeys((ACCEPT, "accepted", "a", "yes", "y", "ok"), ACCEPT)
    | dict.fromkeys((REJECT, "rejected", "r", "no", "n"), REJECT)
    | {WITHDRAWN: WITHDRAWN, "": ""}
)
_READS_AS_A_DECISION = re.compile(r"[^\w?]*(accept|reject)(ed)?[^\w?]*", re.IGNORECASE)
_AN_ITEM_ID = re.compile(r'"\s*built_\w+', re.IGNORECASE)
_A_PAGES_TIME = re.compile(r"at (\d{4}-\d\d-\d\dT[\d:.]+Z)")
_UNNAMED = re.compile(r"unnamed (\w{4})")  # how a page signed before sheets had the column browser


class Vote(NamedTuple):
    """What one row says of an item. A step's id stands for its case."""

    item_id: str
    decision: str  # or empty
    comment: str
    reviewer: str  # as the row names them, if it does
    browser: str  # the id under which a page kept their work
    decided: str  # when, if a page says so; it sorts as text
    saved: str  # likewise
    place: str
    row: TableRow

    @property
    def says_something(self) -> bool:
        return bool(self.decision or self.comment)


@dataclass(frozen=True)
class Sheet:
    path: Path
    votes: list[Vote]
    origin: str = ""  # the same for each version of a file that was given from one place
    build: int | None = None  # the number of the build that it was given to, if it was given

    @property
    def item_ids(self) -> set[str]:
        return {vote.item_id for vote in self.votes}

    @property
    def decided_ids(self) -> set[str]:
        return {vote.item_id for vote in self.votes if vote.decision}


def _in_our_spelling(cell: str) -> str:
    """The item id in a cell, with the letter case restored that autocorrect or typing changed."""
    item_id = cell.strip().partition("/")[0].lower()
    return item_id.replace("_3d_", "_3D_").replace("_l", "_L", 1)


def _decision(row: TableRow, place: str) -> str:
    if "decision" not in row:
        raise InputError(f"{place}: the sheet has no column decision. Add it, beside item_id.")
    decision = _DECISIONS.get(row["decision"].strip(" \t\r\n\xa0.").lower())
    if decision is None:
        raise InputError(f"{place}: the column decision must be accept, reject or empty.")
    typed_in_a_page = ("comment", "reviewer") if row.get("saved") else ()
    for column, cell in row.items():
        stray = column not in typed_in_a_page and _READS_AS_A_DECISION.fullmatch(cell)
        if stray and stray[1].lower() != decision:
            raise InputError(
                f"{place}: {cell.strip()!r} is in the column {column}. A decision counts only in "
                "the column decision: move it there, or into a sheet of its own."
            )
    return decision


def _time_in(cell: str) -> str:
    """Only a page's own form sorts as text. A reviewer's own column may have that name too."""
    found = _A_PAGES_TIME.fullmatch(cell)
    return found[1] if found else ""


def _vote(row: TableRow, place: str) -> Vote:
    def cell(column: str) -> str:
        # A leading apostrophe only kept the text from being a formula.
        return row.get(column, "").strip().removeprefix("'")

    reviewer, browser = " ".join(cell("reviewer").split()), cell("browser").lower()
    if not browser and (unnamed := _UNNAMED.fullmatch(reviewer)):
        reviewer, browser = "", unnamed[1]
    decided, saved = (_time_in(cell(column)) for column in ("decided", "saved"))
    item_id, decision = _in_our_spelling(row["item_id"]), _decision(row, place)
    return Vote(item_id, decision, cell("comment"), reviewer, browser, decided, saved, place, row)


def read_sheet(path: Path) -> Sheet:
    votes, decided = [], dict[tuple[str, ...], str]()
    for place, row in read_tables(path, SHEET_LIMIT, ["item_id"], needs_header=_AN_ITEM_ID):
        vote, written_id = _vote(row, place), row["item_id"].strip()
        if vote.decision and not written_id:
            raise InputError(f"{place}: this decision has no item_id.")
        occasion = written_id, vote.reviewer, vote.browser, vote.decided, vote.saved
        if vote.decision and decided.setdefault(occasion, vote.decision) != vote.decision:
            raise InputError(f"{place}: {written_id} already has another decision.")
        votes.append(vote)
    return Sheet(path, votes)


def _as_written(steps: Sequence[Reference]) -> TableRow:
    return {
        "item_id": steps[0].item_id,
        "template": plain_name("template", steps[0].template),
        "question": "\n".join(reference.question for reference in steps),
        "answer": "\n".join(reference.answer_text for reference in steps),
    }


def _gist(text: str) -> str:
    """What survives a spreadsheet, which may add .0 to a number or garble an accent."""
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(?<=\d)[.,]0+\b|_x000d_", "", text.lower()))


def refuse_corrections(vote: Vote, steps: Sequence[Reference]) -> None:
    """Raises if the item's text was typed over. A build would lose that: it uses the findings."""
    versions = [_as_written(steps), *(_as_written([step]) for step in steps)]
    versions.append({"template": steps[0].template})
    for column in ("template", "question", "answer"):
        cell = vote.row.get(column, "")
        ours = {_gist(version.get(column, "")) for version in versions}
        if _gist(cell) not in ours | {""} and vote.decision != REJECT:
            raise InputError(
                f"{vote.place}: the column {column} was changed, to {cell.strip()[:60]!r}, and a "
                "sheet cannot correct an item. Reject the item in the column decision, or correct "
                f"its finding or mask and build again. It was {versions[0][column][:60]!r}."
            )


def write_blank_sheet(path: Path, items: Iterable[Sequence[Reference]]) -> None:
    rows = map(_as_written, items)
    write_table(path, COLUMNS, ([row.get(name, "") for name in COLUMNS] for row in rows))
