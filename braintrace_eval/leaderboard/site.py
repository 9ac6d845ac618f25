"""The static site: boards, a page per model, and the same data as JSON and CSV."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.errors import InputError
from braintrace_eval.files import write_atomically, write_json
from braintrace_eval.leaderboard.boards import Board, boards_of
from braintrace_eval.leaderboard.submit import slug
from braintrace_eval.leaderboard.verify import Verified
from braintrace_eval.report.pages import PAPER_CAVEAT, fill_template, paper_results
from braintrace_eval.report.run_page import write_run_page
from braintrace_eval.tables import write_table

_RESCORED = (
    "An older scorer version made this submission. These figures are rescored from its answers."
)


def _write_csv(path: Path, boards: Sequence[Board], paper: Sequence[dict[str, Any]]) -> None:
    rows = []
    for board in boards:
        for entry in board.entries:
            row = {"source": "verified"} | dict(board) | dict(entry) | dict(entry.model)
            for name, figure in entry.figures.items():
                low, high = figure.ci95 or (None, None)
                parts = {"": figure.value, "_low": low, "_high": high, "_rank": figure.rank}
                row |= {name + part: value for part, value in parts.items()}
            rows.append(row)
    rows += [{"source": "reported by the paper", "name": row["model"]} | row for row in paper]
    columns = [
        "source", "name", "organisation", "revision", "access", "input", "trained_on_mr_rate",
        "origin", "items_sha256", "protocol", "image_cap", "system_prompt_sha256", "judge",
        "judge_prompt_sha256",
        *(name + part for name in HEADLINE for part in ("", "_low", "_high", "_rank")),
        "judge_failed",
    ]  # fmt: skip
    write_table(path, columns, ([row.get(column) for column in columns] for row in rows))


def _write_board(
    site: Path, page: str, members: Sequence[Verified], *, synthetic: bool, other_page: str | None
) -> None:
    boards, paper = boards_of(members), [] if synthetic else paper_results()
    data = "leaderboard" if page == "index.html" else Path(page).stem
    for each in members:
        notes = [_RESCORED] if each.rescored else []
        own = site / "models" / f"{slug(each.manifest)}.html"
        write_run_page(own, each.run, {}, shareable=True, notes=notes, board=f"../{page}")
    reported = {"reported_by_the_paper": {"caveat": PAPER_CAVEAT, "rows": paper}} if paper else {}
    listed = [board.model_dump(mode="json", exclude_unset=True) for board in boards]
    write_json(site / f"{data}.json", {"format_version": 1, "boards": listed, **reported})
    _write_csv(site / f"{data}.csv", boards, paper)
    html = fill_template(
        "board.html",
        boards=boards,
        paper=paper,
        synthetic=synthetic,
        other_page=other_page,
        data=data,
    )
    write_atomically(site / page, html)


def build_site(submissions: Sequence[Verified], site: Path) -> Path:
    seen: dict[str, Path] = {}
    for each in submissions:
        if (first := seen.setdefault(slug(each.manifest), each.run.path)) != each.run.path:
            raise InputError(
                f"{first} and {each.run.path} have the same model and settings. Keep one."
            )
    if (site / "leaderboard.json").exists():  # an earlier site: withdrawn models must go
        for stale in [*site.glob("models/*.html"), *site.glob("synthetic.*")]:
            stale.unlink()
    synthetic = [each for each in submissions if each.run.info.origin == "synthetic"]
    real = [each for each in submissions if each.run.info.origin != "synthetic"]
    if synthetic:
        page = "synthetic.html" if real else "index.html"
        _write_board(
            site, page, synthetic, synthetic=True, other_page="index.html" if real else None
        )
    if real or not synthetic:
        _write_board(
            site,
            "index.html",
            real,
            synthetic=False,
            other_page="synthetic.html" if synthetic else None,
        )
    return site / "index.html"
