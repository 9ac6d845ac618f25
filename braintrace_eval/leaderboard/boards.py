"""Submissions grouped into boards of one condition, and ranked within each."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import BaseModel

from braintrace_eval.analysis.comparison import ranks_by_significance
from braintrace_eval.analysis.figures import HEADLINE, Outcome, outcomes
from braintrace_eval.analysis.results import Figure
from braintrace_eval.evidence import Condition
from braintrace_eval.items.item_list import Origin
from braintrace_eval.leaderboard.format import ModelDetails
from braintrace_eval.leaderboard.submit import slug
from braintrace_eval.leaderboard.verify import Verified
from braintrace_eval.models import Decoding
from braintrace_eval.report.run_page import ORIGINS


class RankedFigure(Figure):
    rank: int


class BoardEntry(BaseModel):
    model: ModelDetails
    page: str
    decoding: Decoding | None
    judge: str
    judge_prompt_sha256: str | None
    declared: tuple[str, ...]
    judge_group: str | None
    judge_failed: bool
    rescored: bool
    figures: dict[str, RankedFigure]


class Board(BaseModel):
    title: str
    origin: Origin
    items_sha256: str
    protocol: str
    image_cap: int | str
    system_prompt_sha256: str
    show_columns: tuple[str, ...]
    entries: list[BoardEntry]


def _judge_group(each: Verified) -> str | None:
    settings = each.manifest.settings
    return settings.judge_prompt_sha256 and f"{settings.judge} {settings.judge_prompt_sha256}"


def _ranks(members: Sequence[Verified]) -> list[dict[str, int]]:
    """Judged figures are ranked only among those of one judge and judge prompt."""
    observed = [outcomes(each.run.records, each.run.info.judge) for each in members]
    ranks: list[dict[str, int]] = [{} for _ in members]
    for name, axis in HEADLINE.items():
        pools: dict[str | None, dict[int, list[Outcome]]] = defaultdict(dict)
        for position, each in enumerate(members):
            if name in observed[position]:
                judge = _judge_group(each) if axis.judged else None
                pools[judge][position] = observed[position][name]
        for pool in pools.values():
            for position, rank in ranks_by_significance(pool).items():
                ranks[position][name] = rank
    return ranks


def _entry(each: Verified, ranks: dict[str, int]) -> BoardEntry:
    settings, headline = each.manifest.settings, each.run.summary.headline
    return BoardEntry(
        model=ModelDetails(**each.manifest.model.model_dump()),
        page=f"models/{slug(each.manifest)}.html",
        **settings.model_dump(include={"judge", "judge_prompt_sha256", "declared", "decoding"}),
        judge_group=_judge_group(each),
        judge_failed=each.run.info.judge_failed,
        rescored=each.rescored,
        figures={
            name: RankedFigure(
                **headline[name].model_dump(include={"value", "ci95", "n"}), rank=rank
            )
            for name, rank in ranks.items()
        },
    )


def boards_of(submissions: Sequence[Verified]) -> list[Board]:
    def released_first_then_by_name(each: Verified) -> tuple[bool, str]:
        return each.run.info.origin != "released", each.manifest.model.name.lower()

    groups: dict[Condition, list[Verified]] = defaultdict(list)
    for each in sorted(submissions, key=released_first_then_by_name):
        groups[Condition(**dict(each.manifest.settings))].append(each)
    return [
        Board(
            title=ORIGINS[members[0].run.info.origin].lower(),
            origin=members[0].run.info.origin,
            **condition.model_dump(exclude={"ablation"}),
            entries=list(map(_entry, members, _ranks(members))),
        )
        for condition, members in groups.items()
    ]
