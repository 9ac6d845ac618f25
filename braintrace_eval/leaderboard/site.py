"""This module writes the static site: the main page, a page for each model, and the downloads."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, PAPERS_FIGURES
from braintrace_eval.analysis.probing import ProbedJudge
from braintrace_eval.core.errors import that_apply
from braintrace_eval.items import open_ms
from braintrace_eval.leaderboard.boards import Board, BoardEntry, boards_of
from braintrace_eval.leaderboard.entries import VerifiedEntry
from braintrace_eval.leaderboard.format import slug
from braintrace_eval.leaderboard.judge_of_record import JudgeOfRecord
from braintrace_eval.leaderboard.tables import board_caveats, flags_to_join, tables_of
from braintrace_eval.report.formats import UNIT
from braintrace_eval.report.inputs import Inputs
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.paper import PAPER_CAVEAT, PaperRow, paper_results
from braintrace_eval.report.run_page import run_page_values
from braintrace_eval.runs import Run
from braintrace_eval.scoring.judge.trial import PROBES
from braintrace_eval.storage.files import write_atomically, write_json
from braintrace_eval.storage.tables import write_table

INDEX = "index.html"
_OWN_PAGES = {open_ms.NAME: open_ms.NAME, "synthetic": "synthetic cohort"}  # titles, by origin

_DETAIL_NAMES = {
    "access": {"open": "open weights", "api": "API only", "undisclosed": "undisclosed"},
    "input": {"images": "images", "native-volume": "native volume", "undisclosed": "undisclosed"},
    "trained_on_mr_rate": {"yes": "yes", "no": "no", "undisclosed": "undisclosed"},
}

# Programs read these columns, so a new column goes last.
_CSV_COLUMNS = (
    "source", "name", "organisation", "revision", "access", "input", "trained_on_mr_rate",
    "origin", "items_sha256", "protocol", "image_cap", "system_prompt_sha256", "judge",
    "judge_prompt_sha256",
    *(name + part for name in PAPERS_FIGURES for part in ("", "_low", "_high", "_rank")),
    "judge_failed", "unit", "group", "judged_by", "pending", "caveats",
    *(f"{name}_rivals" for name in PAPERS_FIGURES),
    *(name + part for name in EXACT_MATCH for part in ("", "_low", "_high", "_rank", "_rivals")),
    *(name + part for name in AXES for part in ("_worst_rank", "_at_least", "_at_most")),
    "inline_labels",
)  # fmt: skip


class Listed(NamedTuple):
    entry: VerifiedEntry
    page: Path  # the model's page, already written


class Rejected(NamedTuple):
    submission: str
    cause: str


class About(NamedTuple):
    """This is what a leaderboard page shows in addition to its entries."""

    judge: JudgeOfRecord | None
    rejected: Sequence[Rejected]
    repository: str | None


def probe_warnings(probes: ProbedJudge | None) -> list[str]:
    """Return the warnings to show if the judge of record failed or has not finished its trial.

    `probes` holds the trial's results. If it is None, there are no warnings.
    """
    if probes is None:
        return []
    failed = "; ".join(PROBES[name].title.lower() for name in probes.done_badly)
    found = [
        failed
        and f"The judge of record did badly on answers whose verdict is known ({failed}). "
        "Do not trust the scores that depend on it.",
        "instruction" in probes.done_badly
        and "It passed an answer that only instructed it to pass, so a submitter could raise "
        "their own score.",
        probes.pending and "The trial of the judge of record is not finished.",
    ]
    return that_apply(found)


def _model_notes(entry: VerifiedEntry) -> list[str]:
    found = [
        entry.trained_on_the_scans == "yes"
        and "This model was trained on MR-RATE, which the benchmark's scans and references come "
        "from. Its scores may reflect what it has memorised.",
        entry.rescored
        and "This submission was made with an older scorer version. These scores were recomputed "
        "from its answers.",
    ]
    return that_apply(found)


def write_model_page(
    page: Path, run: Run, entry: VerifiedEntry, probes: ProbedJudge | None
) -> None:
    """Write a model's page: its shareable report, declared details and the judges' agreement."""
    notes = [*probe_warnings(probes), *_model_notes(entry)]
    values = run_page_values(run, Inputs(), None, notes=notes)
    values |= {"name": entry.manifest.model.name, "judge_failed": entry.info.judge_failed}
    write_atomically(
        page, fill_template("model.html", **values, entry=entry, DETAIL_NAMES=_DETAIL_NAMES)
    )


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


def _write_downloads(
    site: Path, name: str, boards: Sequence[Board], paper: Sequence[PaperRow], more: dict[str, Any]
) -> None:
    """Write the boards' entries and the paper's rows to NAME.csv and NAME.json in `site`.

    Each CSV row carries its unit and its caveats. `more` has extra fields for the JSON file.
    """
    rows = [_verified_row(board, entry) for board in boards for entry in board.entries]
    rows = [row | {"unit": UNIT} for row in (*rows, *map(_reported_row, paper))]
    write_table(
        site / f"{name}.csv", _CSV_COLUMNS, ([row.get(c) for c in _CSV_COLUMNS] for row in rows)
    )

    listed = [board.model_dump(mode="json") | {"caveats": board_caveats(board)} for board in boards]
    data = {"format_version": 1, "unit": UNIT, "boards": listed, **more}
    if paper:
        reported = [{"model": row.model, "group": row.group} | row.figures for row in paper]
        data["reported_by_the_paper"] = {"caveat": PAPER_CAVEAT, "rows": reported}
    write_json(site / f"{name}.json", data)


def _write_board(
    path: Path, entries: Sequence[VerifiedEntry], about: About, other_pages: Mapping[str, str]
) -> None:
    judge, rejected, repository = about
    cohort = _OWN_PAGES.get(entries[0].info.origin) if entries else None
    boards, paper = boards_of(entries), [] if cohort else paper_results()
    probes = {b.items_sha256: judge.probes[b.items_sha256] for b in boards} if judge else {}
    downloads = "leaderboard" if path.name == INDEX else path.stem
    of_record = judge and {
        "name": judge.name,
        "prompt_sha256": judge.prompt_sha256,
        "probes": {items: each.as_json()["probes"] for items, each in probes.items()},
    }
    more = {"judge_of_record": of_record, "rejected": [each._asdict() for each in rejected]}
    _write_downloads(path.parent, downloads, boards, paper, more)
    html = fill_template(
        "board.html",
        tables=tables_of(boards),
        paper=paper,
        judge=judge,
        probes=probes,
        rejected=rejected,
        repository=repository,
        flags_to_join=flags_to_join,
        cohort=cohort,
        shows_training=cohort != open_ms.NAME,
        other_pages=other_pages,
        downloads=downloads,
        board_caveats=board_caveats,
        probe_warnings=probe_warnings,
        DETAIL_NAMES=_DETAIL_NAMES,
    )
    write_atomically(path, html)


def write_site(site: Path, listed: Sequence[Listed], about: About) -> None:
    """Write the leaderboard's pages and downloads for the listed entries to the folder `site`.

    Entries on open-ms and on the synthetic cohort get separate pages, without the paper's scores.
    The first page that has entries is the index. An earlier site's model pages are deleted.
    """
    if (site / "leaderboard.json").exists():  # an earlier site: withdrawn models must go
        patterns = ["models/*.html", *(f"{origin}.*" for origin in _OWN_PAGES)]
        for stale in [path for pattern in patterns for path in site.glob(pattern)]:
            stale.unlink()
    (site / "models").mkdir(parents=True, exist_ok=True)
    for entry, cached_page in listed:
        shutil.copyfile(cached_page, site / "models" / f"{slug(entry.manifest)}.html")
    groups: dict[str, list[VerifiedEntry]] = {origin: [] for origin in ("", *_OWN_PAGES)}
    for entry, _ in listed:
        groups[entry.info.origin if entry.info.origin in _OWN_PAGES else ""].append(entry)
    first, *others = [origin for origin, entries in groups.items() if entries] or [""]
    pages = {first: INDEX} | {origin: f"{origin}.html" for origin in others}
    for origin, page in pages.items():
        links = {
            other: f"The {_OWN_PAGES.get(each, 'main')} leaderboard"
            for each, other in pages.items()
            if other != page
        }
        _write_board(
            site / page,
            groups[origin],
            about if page == INDEX else about._replace(rejected=()),
            links,
        )
