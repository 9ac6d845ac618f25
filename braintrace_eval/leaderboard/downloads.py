"""A board's data, as JSON and as CSV. Each row carries its unit and its caveats."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, PAPERS_FIGURES
from braintrace_eval.files import write_json
from braintrace_eval.leaderboard.boards import Board, BoardEntry
from braintrace_eval.leaderboard.tables import board_caveats
from braintrace_eval.report.formats import UNIT
from braintrace_eval.report.paper import PAPER_CAVEAT, PaperRow
from braintrace_eval.tables import write_table

# Programs read these, so a new one goes last.
_COLUMNS = (
    "source", "name", "organisation", "revision", "access", "input", "trained_on_mr_rate",
    "origin", "items_sha256", "protocol", "image_cap", "system_prompt_sha256", "judge",
    "judge_prompt_sha256",
    *(name + part for name in PAPERS_FIGURES for part in ("", "_low", "_high", "_rank")),
    "judge_failed", "unit", "group", "judged_by", "pending", "caveats",
    *(f"{name}_rivals" for name in PAPERS_FIGURES),
    *(name + part for name in EXACT_MATCH for part in ("", "_low", "_high", "_rank", "_rivals")),
    *(name + part for name in AXES for part in ("_worst_rank", "_at_least", "_at_most")),
)  # fmt: skip


def _verified_row(board: Board, entry: BoardEntry) -> dict[str, Any]:
    row = {"source": "verified"} | dict(board) | dict(entry) | dict(entry.model)
    row["judged_by"] = entry.judge_group and ("the board" if entry.submitted else "the submitter")
    row["caveats"] = "; ".join(c.rstrip(".") for c in [*board_caveats(board), *entry.caveats])
    for name, score in entry.figures.items():
        row[name], row[f"{name}_rank"] = score.value, score.rank
        row[f"{name}_low"], row[f"{name}_high"] = score.ci95 or (None, None)
        row[f"{name}_rivals"] = score.rivals if score.rank else None
        row[f"{name}_worst_rank"] = score.places.worst if score.rank else None
        row[f"{name}_at_least"], row[f"{name}_at_most"] = score.bounds or (None, None)
    return row


def _reported_row(reported: PaperRow) -> dict[str, Any]:
    return reported.figures | {
        "source": "reported by the paper",
        "name": reported.model,
        "group": reported.group,
        "access": reported.access,
        "input": reported.input,
        "origin": "released",
        "protocol": "paper",
        "caveats": PAPER_CAVEAT,
    }


def write_downloads(
    site: Path, name: str, boards: Sequence[Board], paper: Sequence[PaperRow], more: dict[str, Any]
) -> None:
    rows = [_verified_row(board, entry) for board in boards for entry in board.entries]
    rows = [row | {"unit": UNIT} for row in (*rows, *map(_reported_row, paper))]
    write_table(site / f"{name}.csv", _COLUMNS, ([row.get(c) for c in _COLUMNS] for row in rows))

    listed = [board.model_dump(mode="json") | {"caveats": board_caveats(board)} for board in boards]
    data = {"format_version": 1, "unit": UNIT, "boards": listed, **more}
    if paper:
        reported = [{"model": row.model, "group": row.group} | row.figures for row in paper]
        data["reported_by_the_paper"] = {"caveat": PAPER_CAVEAT, "rows": reported}
    write_json(site / f"{name}.json", data)
