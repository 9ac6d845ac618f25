"""What all the sheets together decide, and how far their reviewers agree."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from braintrace_eval.analysis.agreement import kappa
from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.construct.review.sheets import (
    ACCEPT,
    REJECT,
    WITHDRAWN,
    Sheet,
    Vote,
    refuse_corrections,
)
from braintrace_eval.errors import some
from braintrace_eval.feedback import log
from braintrace_eval.items import Reference

CONFLICT = "the reviewers' decisions conflict, so it is held back"

_STRENGTH = ("", WITHDRAWN, ACCEPT, REJECT)  # one rejected step rejects its case


class Opinion(NamedTuple):
    reviewer: str  # their name, else their sheet's
    decision: str
    comment: str


class ReviewerPair(NamedTuple):
    first: str
    second: str
    shared: int  # items that both decided
    alike: int
    kappa: float | None


def _opinions_in(sheet: Sheet, title: str) -> Iterator[tuple[str, Opinion]]:
    rows: dict[tuple[str, str], list[Vote]] = defaultdict(list)
    for vote in sheet.votes:
        if vote.decision or vote.comment:
            rows[vote.item_id, vote.reviewer or title].append(vote)
    for (item_id, reviewer), votes in rows.items():
        decision = max((vote.decision for vote in votes), key=_STRENGTH.index)
        yield item_id, Opinion(reviewer, decision, " ".join(v.comment for v in votes).strip())


def _titles(sheets: Sequence[Sheet]) -> list[str]:
    names = [sheet.path.name for sheet in sheets]
    return [s.path.name if names.count(s.path.name) == 1 else str(s.path) for s in sheets]


@dataclass(frozen=True)
class Decisions:
    opinions: Mapping[str, Sequence[Opinion]]  # by item

    @classmethod
    def of(cls, remembered: Sequence[Sheet], current: Sequence[Sheet]) -> "Decisions":
        """A named reviewer's later word replaces what only a remembered sheet says."""
        sheets = [*remembered, *current]
        found: dict[str, list[tuple[Opinion, bool]]] = defaultdict(list)
        for at, (sheet, title) in enumerate(zip(sheets, _titles(sheets), strict=True)):
            for item_id, new in _opinions_in(sheet, title):
                found[item_id] = [
                    (old, is_remembered)
                    for old, is_remembered in found[item_id]
                    if not (is_remembered and new.decision and old.reviewer == new.reviewer)
                ]
                found[item_id].append((new, at < len(remembered)))
        return cls({id_: [*dict.fromkeys(o for o, _ in own)] for id_, own in found.items()})

    def _decided(self, item_id: str) -> list[Opinion]:
        return [o for o in self.opinions.get(item_id, ()) if o.decision in (ACCEPT, REJECT)]

    def is_accepted(self, item_id: str) -> bool:
        return {opinion.decision for opinion in self._decided(item_id)} == {ACCEPT}

    def exclusion(self, item_id: str, *, accepted_only: bool) -> Exclusion | None:
        opinions = self._decided(item_id)
        decisions = {opinion.decision for opinion in opinions}
        said = "; ".join(
            f"{o.reviewer}: {o.decision}{f' ({o.comment})' if o.comment else ''}" for o in opinions
        )
        if REJECT in decisions:
            reason = CONFLICT if ACCEPT in decisions else "rejected in review"
            return Exclusion("review", item_id, reason, said)
        is_left_out = accepted_only and not decisions
        return Exclusion("review", item_id, "not accepted in review") if is_left_out else None

    def agreement(self, items: Mapping[str, Sequence[Reference]]) -> list[ReviewerPair]:
        rejects: dict[str, dict[str, bool]] = defaultdict(dict)  # by reviewer and item
        for item_id in items:
            for reviewer, decision, _ in self._decided(item_id):
                rejects[reviewer][item_id] = rejects[reviewer].get(item_id) or decision == REJECT
        pairs = []
        for first, second in combinations(sorted(rejects), 2):
            ratings = [
                (items[id_][0].patient_id, int(rejects[first][id_]), int(rejects[second][id_]))
                for id_ in sorted(rejects[first].keys() & rejects[second].keys())
            ]
            figure = kappa(ratings, levels=2) if ratings else None
            alike = sum(a == b for _, a, b in ratings)
            pairs.append(
                ReviewerPair(first, second, len(ratings), alike, figure.value if figure else None)
            )
        return pairs


def check_against_items(sheets: Sequence[Sheet], items: Mapping[str, Sequence[Reference]]) -> None:
    for sheet in sheets:
        for vote in (vote for vote in sheet.votes if vote.item_id in items):
            refuse_corrections(vote, items[vote.item_id])
        if strays := {vote.item_id for vote in sheet.votes if vote.decision} - items.keys():
            log.warning(
                "%s decides on %d items that are not in this build: %s.",
                sheet.path,
                len(strays),
                some(sorted(strays)),
            )
