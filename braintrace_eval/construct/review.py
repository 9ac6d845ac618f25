"""The sheet on which a clinician accepts or rejects items."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from braintrace_eval.errors import InputError
from braintrace_eval.files import MIB, read_text
from braintrace_eval.items import Reference
from braintrace_eval.tables import TableRow, read_table, write_table

ACCEPT, REJECT = "accept", "reject"
COLUMNS = ("item_id", "template", "question", "answer", "decision", "comment")

_DECISIONS = (
    dict.fromkeys((ACCEPT, "accepted", "yes", "y", "ok"), ACCEPT)
    | dict.fromkeys((REJECT, "rejected", "no", "n"), REJECT)
    | {"": ""}
)


def read_review(path: Path) -> dict[str, TableRow]:
    """The rows on which the reviewer has written something, by item."""
    reviewed: dict[str, TableRow] = {}
    for line, row in read_table(read_text(path, 64 * MIB), path, ["item_id"]):
        decision = _DECISIONS.get(row.get("decision", "?").strip().lower())
        if decision is None:
            raise InputError(
                f"{path}, line {line}: the column decision must be accept, reject or empty."
            )
        if decision or any(row[name].strip() for name in row.keys() - set(COLUMNS[:-1])):
            item_id = row["item_id"].strip()
            if reviewed.get(item_id, {}).get("decision") not in (None, "", decision):
                raise InputError(f"{path}, line {line}: {item_id} already has another decision.")
            reviewed[item_id] = row | {"item_id": item_id, "decision": decision}
    return reviewed


def write_review(
    path: Path, references: Iterable[Reference], reviewed: Mapping[str, TableRow]
) -> None:
    """Keeps all that was written, in any column, also on items that are no longer built."""
    rows: dict[str, TableRow] = {}
    for r in references:
        row = rows.setdefault(r.item_id, {"item_id": r.item_id, "template": r.template})
        answer = r.rubric.reference_answer if r.rubric else str(r.gt_value)
        for name, text in (("question", r.question), ("answer", answer)):
            row[name] = f"{row[name]}\n{text}" if name in row else text
    for item_id, written in reviewed.items():
        rows[item_id] = written | rows.get(item_id, {})
    columns = list(dict.fromkeys([*COLUMNS, *(name for row in reviewed.values() for name in row)]))
    write_table(path, columns, ([row.get(name, "") for name in columns] for row in rows.values()))
