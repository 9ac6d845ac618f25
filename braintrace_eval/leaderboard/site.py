"""The static site: boards, a page per model, and the same data as JSON and CSV."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.comparison import ranks_by_significance
from braintrace_eval.analysis.figures import HEADLINE, outcomes
from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Condition
from braintrace_eval.files import write_atomically, write_json
from braintrace_eval.leaderboard.submit import slug
from braintrace_eval.leaderboard.verify import Verified
from braintrace_eval.report.pages import PAPER_CAVEAT, paper_results, render
from braintrace_eval.report.run_page import ORIGINS, write_run_page
from braintrace_eval.tables import write_table

Board = dict[str, Any]

_CONDITION = [name for name in Condition.model_fields if name != "ablation"]
_RESCORED = (
    "An older scorer version made this submission. These figures are rescored from its answers."
)


def _judge_group(each: Verified) -> str | None:
    settings = each.manifest.settings
    return settings.judge_prompt_sha256 and f"{settings.judge} {settings.judge_prompt_sha256}"


def _ranks(members: Sequence[Verified]) -> list[dict[str, int]]:
    """Judged figures are ranked only among those of one judge and judge prompt."""
    observed = [outcomes(each.run.records, each.run.info.judge) for each in members]
    ranks: list[dict[str, int]] = [{} for _ in members]
    for name, axis in HEADLINE.items():
        pools: dict[str | None, dict[int, Any]] = defaultdict(dict)
        for position, each in enumerate(members):
            if name in observed[position]:
                judge = _judge_group(each) if axis.judged else None
                pools[judge][position] = observed[position][name]
        for pool in pools.values():
            for position, rank in ranks_by_significance(pool).items():
                ranks[position][name] = rank
    return ranks


def _entry(each: Verified, ranks: dict[str, int]) -> dict[str, Any]:
    settings, headline = each.manifest.settings, each.run.summary["headline"]
    return {
        "model": each.manifest.model.model_dump(),
        "page": f"models/{slug(each.manifest)}.html",
        **settings.model_dump(
            mode="json", include={"judge", "judge_prompt_sha256", "declared", "decoding"}
        ),
        "judge_group": _judge_group(each),
        "rescored": each.rescored,
        "figures": {
            name: {key: headline[name][key] for key in ("value", "ci95", "n")} | {"rank": rank}
            for name, rank in ranks.items()
        },
    }


def _boards(submissions: Sequence[Verified]) -> list[Board]:
    groups: dict[tuple[Any, ...], list[Verified]] = defaultdict(list)
    for each in sorted(
        submissions, key=lambda s: (s.run.info.origin != "released", s.manifest.model.name.lower())
    ):
        groups[tuple(getattr(each.manifest.settings, name) for name in _CONDITION)].append(each)
    return [
        {
            "title": ORIGINS[members[0].run.info.origin].lower(),
            "origin": members[0].run.info.origin,
            **dict(zip(_CONDITION, condition, strict=True)),
            "entries": list(map(_entry, members, _ranks(members))),
        }
        for condition, members in groups.items()
    ]


def _write_csv(path: Path, boards: Sequence[Board], paper: Sequence[dict[str, Any]]) -> None:
    rows = [{"source": "reported by the paper", "name": row["model"]} | row for row in paper]
    for board in boards:
        for entry in board["entries"]:
            row = {"source": "verified"} | board | entry | entry["model"]
            for name, figure in entry["figures"].items():
                low, high = figure["ci95"]
                row |= {
                    name: figure["value"],
                    f"{name}_low": low,
                    f"{name}_high": high,
                    f"{name}_rank": figure["rank"],
                }
            rows.insert(len(rows) - len(paper), row)
    columns = [
        "source", "name", "organisation", "revision", "access", "input", "trained_on_mr_rate",
        "origin", "items_sha256", "protocol", "image_cap", "system_prompt_sha256", "judge",
        "judge_prompt_sha256",
        *(name + part for name in HEADLINE for part in ("", "_low", "_high", "_rank")),
    ]  # fmt: skip
    write_table(path, columns, ([row.get(column) for column in columns] for row in rows))


def _write_board(
    site: Path, page: str, members: Sequence[Verified], *, synthetic: bool, other_page: str | None
) -> None:
    boards, paper = _boards(members), [] if synthetic else paper_results()
    data = "leaderboard" if page == "index.html" else Path(page).stem
    for each in members:
        notes = [_RESCORED] if each.rescored else []
        own = site / "models" / f"{slug(each.manifest)}.html"
        write_run_page(own, each.run, {}, shareable=True, notes=notes, board=f"../{page}")
    reported = {"reported_by_the_paper": {"caveat": PAPER_CAVEAT, "rows": paper}} if paper else {}
    write_json(site / f"{data}.json", {"format_version": 1, "boards": boards, **reported})
    _write_csv(site / f"{data}.csv", boards, paper)
    html = render(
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
