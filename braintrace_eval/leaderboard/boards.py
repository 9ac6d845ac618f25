"""This module groups entries with the same settings into boards, and ranks each board."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import BaseModel, Field

from braintrace_eval.analysis.comparison import (
    RankRange,
    Totals,
    significant_leads,
    standings,
)
from braintrace_eval.analysis.figures import AXES
from braintrace_eval.core.errors import that_apply
from braintrace_eval.evidence import Condition
from braintrace_eval.evidence.prompts import SYSTEM_PROMPT
from braintrace_eval.items.item_list import Origin
from braintrace_eval.leaderboard.entries import OwnJudging, Score, VerifiedEntry
from braintrace_eval.leaderboard.format import ModelDetails, slug
from braintrace_eval.models import Decoding
from braintrace_eval.report.caveats import decoding_labels, list_name, who_answered
from braintrace_eval.report.sharing import shareable_decoding
from braintrace_eval.runs import comparable
from braintrace_eval.storage.files import sha256

OUR_PROMPT_SHA256 = sha256(SYSTEM_PROMPT)
_TRAINING = {"yes": "trained on MR-RATE", "undisclosed": "training undisclosed"}
_DEFAULT_SETTING = ("corrected", 16, OUR_PROMPT_SHA256, ())


class RankedScore(Score):
    """This is a score with its rank among the other entries of a board.

    A pending score has no rank. If there are no rivals, a rank of 1 means nothing.
    """

    rank: int | None = None
    rivals: int = 0
    significantly_worse: int = 0  # how many rivals are significantly worse
    significantly_better: int = 0
    # These two are only for the page.
    tied_with: list[str] = Field([], exclude=True)  # the rivals without a significant difference
    why_unranked: str | None = Field(None, exclude=True)

    @property
    def places(self) -> RankRange:
        """Return the range of ranks that the significance tests allow for this score.

        The range holds however pending verdicts turn out.
        """
        return RankRange(1 + self.significantly_better, 1 + self.rivals - self.significantly_worse)

    @property
    def leads_all(self) -> bool:
        return self.significantly_worse == self.rivals > 0


class BoardEntry(BaseModel):
    """This is one model's row on a board, as published in the leaderboard's JSON file."""

    model: ModelDetails
    page: str
    decoding: Decoding | None
    judge: str
    judge_prompt_sha256: str | None
    declared: tuple[str, ...]
    judge_group: str | None
    judge_failed: bool
    rescored: bool
    pending: int
    caveats: list[str]
    figures: dict[str, RankedScore]
    submitted: OwnJudging | None


class Board(BaseModel):
    """A board holds the entries that share an item list and settings, and so can be compared."""

    title: str
    origin: Origin
    items_sha256: str
    protocol: str
    image_cap: int | str
    system_prompt_sha256: str
    show_columns: tuple[str, ...]
    inline_labels: bool
    deep_stacks: bool
    possible_scores: list[str] = Field(exclude=True)  # only for the page
    entries: list[BoardEntry]

    @property
    def setting(self) -> tuple[object, ...]:
        return self.protocol, self.image_cap, self.system_prompt_sha256, self.show_columns

    @property
    def matches_paper_setup(self) -> bool:
        return (self.origin, self.protocol) == ("released", "paper")


def _judge_group(entry: VerifiedEntry) -> str | None:
    """Return a key for an entry's judge and judge's prompt, or None if the entry has no judge.

    The key also covers any model that answered in place of the judge.
    """
    judge, prompt, substitutes = comparable.judging_of(entry.info)
    return prompt and " ".join([judge, prompt, *substitutes])


def _ranked_scores(members: Sequence[VerifiedEntry]) -> list[dict[str, RankedScore]]:
    """Return, for each entry of a board, its scores with their ranks among its rivals.

    A judged score is ranked only among entries with the same judge and prompt.
    """
    found = [{name: RankedScore(**dict(s)) for name, s in e.scores.items()} for e in members]
    for name, axis in AXES.items():
        pools: dict[str | None, dict[int, Totals]] = defaultdict(dict)
        for position, entry in enumerate(members):
            obstacle = comparable.why_never_ranked(entry.info, judged=axis.judged)
            if name in entry.patient_totals and not obstacle:
                judge = _judge_group(entry) if axis.judged else None
                pools[judge][position] = entry.patient_totals[name]
            if score := found[position].get(name):
                score.why_unranked = obstacle or ("verdicts are pending" if score.pending else None)
        for pool in pools.values():
            leads = significant_leads(pool)
            differing = {*leads, *(lead[::-1] for lead in leads)}
            for position, standing in standings(pool, leads).items():
                score = found[position][name]
                score.rank, score.rivals = None if score.pending else standing.rank, standing.rivals
                score.significantly_better = standing.better
                score.significantly_worse = standing.worse
                tied = (at for at in pool if at != position and (at, position) not in differing)
                score.tied_with = [members[at].manifest.model.name for at in tied]
    return found


def _caveats(entry: VerifiedEntry, rivals: Sequence[VerifiedEntry]) -> list[str]:
    """Return the short caveats to show beside a leaderboard entry's name.

    Its decoding is compared with that of `rivals`. The model's page gives the caveats in full.
    """
    own, *others = (shareable_decoding(each.info.decoding) for each in (entry, *rivals))
    found = [
        *who_answered(entry.info),
        *decoding_labels(own, others, with_defaults=False),  # or one odd entry would flag all
        _TRAINING.get(entry.trained_on_the_scans or ""),
        entry.manifest.images_uncounted and "may not have seen the images",
        entry.info.items_unconfirmed and "item list not confirmed",
        entry.missing and f"{entry.missing:,} unanswered",
        entry.settled and f"{entry.settled:,} settled as incorrect",
    ]
    return that_apply(found)


def _board_entry(
    entry: VerifiedEntry, own: dict[str, RankedScore], rivals: Sequence[VerifiedEntry]
) -> BoardEntry:
    manifest = entry.manifest
    return BoardEntry(
        model=manifest.model,
        page=f"models/{slug(manifest)}.html",
        decoding=shareable_decoding(manifest.settings.decoding),
        judge=entry.info.judge,
        judge_prompt_sha256=entry.info.judge_prompt_sha256,
        declared=manifest.settings.declared,
        judge_group=_judge_group(entry),
        judge_failed=entry.info.judge_failed,
        rescored=entry.rescored,
        pending=entry.pending,
        caveats=_caveats(entry, rivals),
        figures=own,
        submitted=entry.submitted,
    )


def _main_first(board: Board) -> tuple[object, ...]:
    """Return a board's sort key, by which the main board comes first."""
    return (
        board.origin != "released",
        board.protocol != "corrected",
        len(board.entries) == 1,
        "unknown" in board.setting,
        -len(board.entries),
        board.setting != _DEFAULT_SETTING,
        not board.inline_labels,
    )


def boards_of(entries: Sequence[VerifiedEntry]) -> list[Board]:
    """Group entries by their settings into ranked boards, with the main board first."""
    groups: dict[object, list[VerifiedEntry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda each: each.manifest.model.name.lower()):
        groups[comparable.task_of(entry.info)].append(entry)
    boards = [
        Board(
            title=list_name(members[0].info).lower(),
            origin=members[0].info.origin,
            **members[0].info.model_dump(include=Condition.model_fields.keys() - {"ablation"}),
            possible_scores=members[0].possible_scores,
            entries=[
                _board_entry(entry, own, members)
                for entry, own in zip(members, _ranked_scores(members), strict=True)
            ],
        )
        for members in groups.values()
    ]
    return sorted(boards, key=_main_first)
