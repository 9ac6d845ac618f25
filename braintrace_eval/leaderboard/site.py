"""The static site: the board's page, a page for each model, and the downloads."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.files import write_atomically
from braintrace_eval.leaderboard.boards import boards_of
from braintrace_eval.leaderboard.downloads import write_downloads
from braintrace_eval.leaderboard.entries import Entry
from braintrace_eval.leaderboard.format import slug
from braintrace_eval.leaderboard.joining import flags_to_join
from braintrace_eval.leaderboard.judge_of_record import JudgeOfRecord
from braintrace_eval.leaderboard.model_page import DETAIL_NAMES, probe_warnings
from braintrace_eval.leaderboard.tables import board_caveats, tables_of
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.paper import paper_results

INDEX, _SYNTHETIC = "index.html", "synthetic.html"


class Listed(NamedTuple):
    entry: Entry
    page: Path  # the model's, already written


class Rejected(NamedTuple):
    submission: str
    cause: str


class About(NamedTuple):
    """What a board says beside its entries."""

    judge: JudgeOfRecord | None
    rejected: Sequence[Rejected]
    repository: str | None


def _write_board(
    path: Path, entries: Sequence[Entry], about: About, other_page: str | None
) -> None:
    judge, rejected, repository = about
    is_synthetic = any(entry.info.origin == "synthetic" for entry in entries)
    boards, paper = boards_of(entries), [] if is_synthetic else paper_results()
    probes = {b.items_sha256: judge.probes[b.items_sha256] for b in boards} if judge else {}
    downloads = "leaderboard" if path.name == INDEX else path.stem
    of_record = judge and {
        "name": judge.name,
        "prompt_sha256": judge.prompt_sha256,
        "probes": {items: each.as_json()["probes"] for items, each in probes.items()},
    }
    more = {"judge_of_record": of_record, "rejected": [each._asdict() for each in rejected]}
    write_downloads(path.parent, downloads, boards, paper, more)
    html = fill_template(
        "board.html",
        tables=tables_of(boards),
        paper=paper,
        judge=judge,
        probes=probes,
        rejected=rejected,
        repository=repository,
        flags_to_join=flags_to_join,
        is_synthetic=is_synthetic,
        other_page=other_page,
        downloads=downloads,
        board_caveats=board_caveats,
        probe_warnings=probe_warnings,
        DETAIL_NAMES=DETAIL_NAMES,
    )
    write_atomically(path, html)


def write_site(site: Path, listed: Sequence[Listed], about: About) -> None:
    if (site / "leaderboard.json").exists():  # an earlier site: withdrawn models must go
        for stale in [*site.glob("models/*.html"), *site.glob("synthetic.*")]:
            stale.unlink()
    (site / "models").mkdir(parents=True, exist_ok=True)
    for entry, page in listed:
        shutil.copyfile(page, site / "models" / f"{slug(entry.manifest)}.html")
    synthetic = [entry for entry, _ in listed if entry.info.origin == "synthetic"]
    real = [entry for entry, _ in listed if entry.info.origin != "synthetic"]
    if real and synthetic:
        _write_board(site / INDEX, real, about, other_page=_SYNTHETIC)
        _write_board(site / _SYNTHETIC, synthetic, about._replace(rejected=()), other_page=INDEX)
    else:
        _write_board(site / INDEX, real or synthetic, about, other_page=None)
