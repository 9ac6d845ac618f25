"""This module decides from the review log which items are kept, and measures agreement."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from braintrace_eval.analysis.agreement import kappa
from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.construct.review.entries import Entry
from braintrace_eval.construct.review.history import Offered
from braintrace_eval.construct.review.sheets import ACCEPT, REJECT, Sheet, refuse_corrections
from braintrace_eval.core.errors import count, some
from braintrace_eval.core.progress import log
from braintrace_eval.items import Reference

CONFLICT = "the reviewers' decisions conflict, so it is held back"

_EARLIER = "On an earlier form of this item."


class ReviewerPair(NamedTuple):
    """This tuple gives the agreement between two reviewers on the items that both decided."""

    first: str
    second: str
    shared: int  # items that both decided
    alike: int  # items on which they agree
    kappa: float | None


class Decisions:
    """This class holds the review log by item, and says which decisions in it still stand.

    `history` has the items that builds have offered, by id. An item that nobody has decided
    inherits entries from its earlier forms.
    """

    def __init__(self, entries: Sequence[Entry], history: Mapping[str, Offered]) -> None:
        self.replaced = {id_ for entry in entries for id_ in entry.replaces}
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self.entries[entry.item].append(entry)
        undecided = (item for item in history.values() if not self.standing(item.item_id))
        inherited = {item.item_id: list(self._inherited(item, history)) for item in undecided}
        for item_id, own in inherited.items():
            self.entries[item_id][:0] = own

    def _inherited(self, item: Offered, history: Mapping[str, Offered]) -> Iterator[Entry]:
        """Yield the entries on an item's earlier forms that still apply to it.

        A rejection applies, with the comments, until a later form is accepted. An acceptance
        applies only if the question and the answer are unchanged, and the item has no corner marks.
        """
        for earlier in item.replaces:
            between = (id_ for id_ in item.replaces if earlier in history[id_].replaces)
            if item.has_same_content(history[earlier]):
                yield from self.entries[earlier]
            elif REJECT in self._verdicts(earlier) and not any(map(self.is_accepted, between)):
                yield from (entry for entry in self.entries[earlier] if entry.decision != ACCEPT)

    def standing(self, item_id: str) -> list[Entry]:
        """Return the acceptances and rejections of an item that no entry has replaced."""
        decided = (e for e in self.entries[item_id] if e.decision in (ACCEPT, REJECT))
        return [entry for entry in decided if entry.id not in self.replaced]

    def _verdicts(self, item_id: str) -> set[str]:
        return {entry.decision for entry in self.standing(item_id)}

    def is_accepted(self, item_id: str) -> bool:
        """Return whether an acceptance of an item stands, and no rejection does."""
        return self._verdicts(item_id) == {ACCEPT}

    def _in_words(self, item_id: str) -> Iterator[str]:
        """Yield a phrase for each reviewer of an item: what stands, and then every comment."""
        entries = self.entries[item_id]
        for name in sorted({entry.reviewer for entry in entries}):
            own = [entry for entry in entries if entry.reviewer == name]
            decisions = sorted({e.decision for e in self.standing(item_id) if e in own})
            comments = " | ".join(dict.fromkeys(entry.comment for entry in own if entry.comment))
            words = f"{_EARLIER * any(entry.item != item_id for entry in own)} {comments}".strip()
            said = f" ({words})" if words else ""
            yield f"{name}: {' and '.join(decisions) or 'no decision'}{said}"

    def exclusion(self, item_id: str, *, accepted_only: bool) -> Exclusion | None:
        """Return the exclusion for an item that the review removes, or None if the item is kept.

        Any rejection that stands removes the item. With `accepted_only`, so does no decision.
        """
        decisions = self._verdicts(item_id)
        if REJECT in decisions:
            reason = CONFLICT if ACCEPT in decisions else "rejected in review"
            return Exclusion("review", item_id, reason, "; ".join(self._in_words(item_id)))
        is_left_out = accepted_only and not decisions
        return Exclusion("review", item_id, "not accepted in review") if is_left_out else None

    def agreement(self, items: Mapping[str, Sequence[Reference]]) -> list[ReviewerPair]:
        """Return, for each pair of reviewers' names, their agreement and kappa on the given items.

        Only the items that were decided under both names count.
        """
        rejects: dict[str, dict[str, bool]] = defaultdict(dict)  # by reviewer and item
        for item_id in items:
            for entry in self.standing(item_id):
                own = rejects[entry.reviewer]
                own[item_id] = own.get(item_id) or entry.decision == REJECT
        pairs = []
        for first, second in combinations(sorted(rejects), 2):
            ratings = [
                (items[id_][0].patient_id, int(rejects[first][id_]), int(rejects[second][id_]))
                for id_ in sorted(rejects[first].keys() & rejects[second].keys())
            ]
            estimate = kappa(ratings, levels=2)
            alike = sum(a == b for _, a, b in ratings)
            pairs.append(
                ReviewerPair(
                    first, second, len(ratings), alike, estimate.value if estimate else None
                )
            )
        return pairs


def check_against_items(
    sheets: Sequence[Sheet], items: Mapping[str, Sequence[Reference]], offered: Collection[str]
) -> None:
    """Check review sheets against the items of the current build.

    Raise `InputError` if a sheet edits an item's text without rejecting the item. Warn about
    decisions on items that are neither in `items` nor among the ids `offered` by earlier builds.
    """
    for sheet in sheets:
        for vote in (vote for vote in sheet.votes if vote.item_id in items):
            refuse_corrections(vote, items[vote.item_id])
        if unknown_ids := sheet.decided_ids - {*items, *offered}:
            log.warning(
                "%s has decisions on %s that this folder never had: %s. "
                "Check whether the sheet belongs to another build.",
                sheet.path,
                count(len(unknown_ids), "item"),
                some(sorted(unknown_ids)),
            )
