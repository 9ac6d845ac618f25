"""This module reads and writes a review sheet, which is a table of decisions on items.

A sheet may have been saved by the review page or by a spreadsheet program.
"""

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
_DECISION_WORD = re.compile(r"[^\w?]*(accept|reject)(ed)?[^\w?]*", re.IGNORECASE)
_ITEM_ID = re.compile(r'"\s*built_\w+', re.IGNORECASE)
_ENTRY_ID = re.compile(r"[acru][0-9a-f]{12}")
_PAGE_TIMESTAMP = re.compile(r"at (\d{4}-\d\d-\d\dT[\d:.]+Z)")


class Vote(NamedTuple):
    """A vote is one row of a review sheet, with a reviewer's decision and comment on an item.

    A row with the id of a case step applies to the whole case.
    """

    item_id: str
    decision: str  # or empty
    comment: str
    reviewer: str  # the name in the row, or empty
    browser: str  # the id under which the review page stored the reviewer's work
    decided: str  # the time of the decision, if the page recorded it; it sorts as text
    saved: str  # the time at which the page saved the sheet, in the same format
    entry: str  # the id that the page gave to this row, from version 3 of the sheet on
    replaces: Sequence[str]  # the ids of other entries
    place: str
    row: TableRow

    @property
    def has_content(self) -> bool:
        return bool(self.decision or self.comment)

    @property
    def is_from_a_page(self) -> bool:
        return bool(self.entry or (self.browser and self.saved))


@dataclass(frozen=True)
class Sheet:
    """This class holds the rows of one review sheet, and says where the sheet came from."""

    path: Path
    votes: list[Vote]
    origin: str = ""  # a hash of the file's path, shared by all versions of that file
    build: int | None = None  # the number of the build that got this sheet with --review, if any

    @property
    def item_ids(self) -> set[str]:
        return {vote.item_id for vote in self.votes}

    @property
    def decided_ids(self) -> set[str]:
        return {vote.item_id for vote in self.votes if vote.decision}


def _normalise_item_id(cell: str) -> str:
    """Return the item id in a cell, without any step suffix and with its letter case restored.

    Autocorrect or typing may have changed the case.
    """
    item_id = cell.strip().partition("/")[0].lower()
    return item_id.replace("_3d_", "_3D_").replace("_l", "_L", 1)


def _decision(row: TableRow, place: str) -> str:
    """Return the decision in a review sheet's row: "accept", "reject", "undecided" or "" for none.

    Raise `InputError` if the decision is not recognised, or was typed in another column.
    """
    if "decision" not in row:
        raise InputError(f"{place}: the sheet has no column decision. Add it, beside item_id.")
    decision = _DECISIONS.get(row["decision"].strip(" \t\r\n\xa0.").lower())
    if decision is None:
        raise InputError(f"{place}: the column decision must be accept, reject or empty.")
    free_text_columns = ("comment", "reviewer") if row.get("saved") else ()
    for column, cell in row.items():
        stray = column not in free_text_columns and _DECISION_WORD.fullmatch(cell)
        if stray and stray[1].lower() != decision:
            raise InputError(
                f"{place}: {cell.strip()!r} is in the column {column}. A decision counts only in "
                "the column decision. Move it there, or into a separate sheet."
            )
    return decision


def _time_in(cell: str) -> str:
    """Return the timestamp in a cell if the review page wrote it, or else an empty string.

    Only the page's format sorts correctly as text. A reviewer may have added a column of the same
    name.
    """
    found = _PAGE_TIMESTAMP.fullmatch(cell)
    return found[1] if found else ""


def _vote(row: TableRow, place: str) -> Vote:
    def cell(column: str) -> str:
        # A leading apostrophe only stops a spreadsheet from reading the text as a formula.
        return row.get(column, "").strip().removeprefix("'")

    reviewer, browser = " ".join(cell("reviewer").split()), cell("browser").lower()
    entry = found[0] if (found := _ENTRY_ID.fullmatch(cell("entry").lower())) else ""
    replaces = re.findall(r"[\w-]+", cell("replaces").lower())
    decided, saved = (_time_in(cell(column)) for column in ("decided", "saved"))
    item_id, decision = _normalise_item_id(row["item_id"]), _decision(row, place)
    signed = reviewer, browser, decided, saved, entry, replaces
    return Vote(item_id, decision, cell("comment"), *signed, place, row)


def read_sheet(path: Path) -> Sheet:
    """Read the review sheet at `path`, and return its rows as a `Sheet`.

    Raise `InputError` if a decision is invalid, has no item id, or contradicts another by the same
    reviewer at the same time.
    """
    votes, decided = [], dict[tuple[str, ...], str]()
    for place, row in read_tables(path, SHEET_LIMIT, ["item_id"], needs_header=_ITEM_ID):
        vote, written_id = _vote(row, place), row["item_id"].strip()
        if vote.decision and not written_id:
            raise InputError(f"{place}: this decision has no item_id.")
        occasion = written_id, vote.reviewer, vote.browser, vote.decided, vote.saved, vote.entry
        if vote.decision and decided.setdefault(occasion, vote.decision) != vote.decision:
            raise InputError(f"{place}: {written_id} already has another decision.")
        votes.append(vote)
    return Sheet(path, votes)


def _item_cells(steps: Sequence[Reference]) -> TableRow:
    """Return an item's cells in a blank review sheet, by column, from its steps' references."""
    return {
        "item_id": steps[0].item_id,
        "template": plain_name("template", steps[0].template),
        "question": "\n".join(reference.question for reference in steps),
        "answer": "\n".join(reference.answer_text for reference in steps),
    }


def _normalise_text(text: str) -> str:
    """Reduce text to lower-case ASCII letters and digits, to compare spreadsheet cells.

    A spreadsheet program may add .0 to a number or garble an accent, so such endings are dropped
    too.
    """
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(?<=\d)[.,]0+\b|_x000d_", "", text.lower()))


def refuse_corrections(vote: Vote, steps: Sequence[Reference]) -> None:
    """Raise `InputError` if a review sheet's row changes an item's text without rejecting the item.

    `steps` holds the item's original references. Items are generated from the findings, so a build
    would silently lose such an edit.
    """
    versions = [_item_cells(steps), *(_item_cells([step]) for step in steps)]
    versions.append({"template": steps[0].template})
    for column in ("template", "question", "answer"):
        cell = vote.row.get(column, "")
        originals = {_normalise_text(version.get(column, "")) for version in versions}
        if _normalise_text(cell) not in originals | {""} and vote.decision != REJECT:
            raise InputError(
                f"{vote.place}: the column {column} was changed, to {cell.strip()[:60]!r}, and a "
                "sheet cannot correct an item. Reject the item in the column decision, or correct "
                f"its finding or mask and build again. It was {versions[0][column][:60]!r}."
            )


def write_blank_sheet(path: Path, items: Iterable[Sequence[Reference]]) -> None:
    """Write a review sheet with a row for each item and no decisions."""
    rows = map(_item_cells, items)
    write_table(path, COLUMNS, ([row.get(name, "") for name in COLUMNS] for row in rows))
