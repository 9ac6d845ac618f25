"""This module combines all review sheets into decisions, and measures the reviewers' agreement."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from braintrace_eval.analysis.agreement import kappa
from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.construct.review.history import Offered
from braintrace_eval.construct.review.sheets import (
    ACCEPT,
    REJECT,
    WITHDRAWN,
    Sheet,
    Vote,
    refuse_corrections,
)
from braintrace_eval.core.errors import count, some
from braintrace_eval.core.progress import log
from braintrace_eval.items import Reference

_TITLES = {"dr", "med", "prof", "mr", "mrs", "ms", "md", "phd"}

CONFLICT = "the reviewers' decisions conflict, so it is held back"

_EARLIER = "On an earlier form of this item."
_PRECEDENCE = ("", WITHDRAWN, ACCEPT, REJECT)  # one rejected step rejects its case


class Reviewer(NamedTuple):
    """This tuple identifies a reviewer, as far as the sheets allow."""

    name: str  # without case or accents; empty if none is given
    browser: str = ""  # the browser id; empty if the name is a full name
    origin: str = ""  # the sheet's origin; set only if there is no name and no browser id

    @property
    def is_one_person(self) -> bool:
        """Return whether this reviewer is surely one person: it has a browser id or full name."""
        return bool(self.browser) or _is_full_name(self.name)


def _normalise_name(name: str) -> str:
    """Return a name in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", name)
    return "".join(each for each in letters if not unicodedata.combining(each)).lower()


def _is_full_name(name: str) -> bool:
    """Return whether a name has at least two words, not counting initials and titles."""
    return len([word for word in re.findall(r"[^\W\d]{2,}", name) if word not in _TITLES]) > 1


class Reviewers:
    """This class works out which rows of several sheets come from the same reviewer.

    Two people can share initials, and one person can use two computers. So rows belong to the same
    person only if they have the same browser id, or the same full name.
    """

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        signed = [(sheet, vote) for sheet in sheets for vote in sheet.votes if vote.has_content]
        self._last_saved: dict[str, Vote] = {}
        for vote in (vote for _, vote in signed if vote.browser):
            if vote.saved > self._last_saved.setdefault(vote.browser, vote).saved:
                self._last_saved[vote.browser] = vote
        self.browsers: dict[Reviewer, set[str]] = defaultdict(set)
        names: dict[Reviewer, str] = {}
        for sheet, vote in signed:
            reviewer = self.of(sheet, vote)
            names.setdefault(
                reviewer, self._name(vote) or ("unnamed" if vote.browser else sheet.path.name)
            )
            self.browsers[reviewer] |= {vote.browser} - {""}
        self.titles = _display_names(names)

    def _name(self, vote: Vote) -> str:
        """Return the name of the reviewer who wrote a row of a review sheet.

        A name that was corrected later also applies to the earlier saves from the same browser.
        """
        last = self._last_saved.get(vote.browser, vote)
        return last.reviewer if last.saved > vote.saved else vote.reviewer

    def of(self, sheet: Sheet, vote: Vote) -> Reviewer:
        """Return the identity of the reviewer who wrote a row of the given review sheet."""
        name = _normalise_name(self._name(vote))
        if _is_full_name(name):
            return Reviewer(name)
        return Reviewer(name, vote.browser, "" if name or vote.browser else sheet.origin)

    def for_page(self) -> dict[str, dict[str, object]]:
        """Return each reviewer's full name and browser ids, by display name.

        The review page uses them to recognise the rows of its current reviewer.
        """
        return {
            title: {
                "fullName": reviewer.name if _is_full_name(reviewer.name) else "",
                "browsers": sorted(self.browsers[reviewer]),
            }
            for reviewer, title in self.titles.items()
        }


def _display_names(names: dict[Reviewer, str]) -> dict[Reviewer, str]:
    """Map each reviewer to a display name: the given name, plus an id if reviewers share it."""
    uses = Counter(names.values())
    return {
        reviewer: f"{name} [{reviewer.browser or reviewer.origin or 'typed'}]"
        if uses[name] > 1
        else name
        for reviewer, name in names.items()
    }


class Opinion(NamedTuple):
    """An opinion is one reviewer's decision and comment on one item."""

    reviewer: str  # the reviewer's name, or else the sheet's file name
    decision: str
    comment: str
    decided: str


class ReviewerPair(NamedTuple):
    """This tuple gives the agreement between two reviewers on the items that both decided."""

    first: str
    second: str
    shared: int  # items that both decided
    alike: int  # items on which they agree
    kappa: float | None


class _DatedOpinion(NamedTuple):
    """This tuple adds to an opinion the details that decide whether a later opinion replaces it."""

    opinion: Opinion
    reviewer: Reviewer
    saved: str
    build: int | None

    def _is_later_than(self, other: "_DatedOpinion") -> bool:
        """Return whether this opinion is more recent than `other`.

        If both have a time of decision, compare those times, then the times of saving. Otherwise,
        or on a tie, compare the build numbers. Return False if the order is unknown.
        """
        dates = [(each.opinion.decided, each.saved) for each in (self, other)]
        if all(decided for decided, _ in dates) and dates[0] != dates[1]:
            return dates[0] > dates[1]
        return self.build is not None and other.build is not None and self.build > other.build

    def replaces(self, other: "_DatedOpinion") -> bool:
        """Return whether this opinion overrides `other`, as a later one by the same reviewer.

        A bare comment never overrides a decision. If the two reviewers may be different people, an
        acceptance does not override a rejection.
        """
        own, others = self.opinion.decision, other.opinion.decision
        if (others and not own) or not self._is_later_than(other):
            return False
        if other.reviewer.is_one_person:
            return self.reviewer == other.reviewer
        # The two may be different people, so an acceptance must not override a rejection.
        is_signed_alike = self.reviewer._replace(browser="") == other.reviewer
        return is_signed_alike and (own, others) != (ACCEPT, REJECT)


def _opinions_in(sheet: Sheet, reviewers: Reviewers) -> Iterator[tuple[str, _DatedOpinion]]:
    """Yield a sheet's opinions with their item ids, merging the rows for the steps of a case."""
    rows: dict[tuple[str, Reviewer, str, str], list[Vote]] = defaultdict(list)
    for vote in (vote for vote in sheet.votes if vote.has_content):
        rows[vote.item_id, reviewers.of(sheet, vote), vote.decided, vote.saved].append(vote)
    for (item_id, reviewer, decided, saved), votes in rows.items():
        decision = max((vote.decision for vote in votes), key=_PRECEDENCE.index)
        comment = " ".join(dict.fromkeys(vote.comment for vote in votes)).strip()
        opinion = Opinion(reviewers.titles[reviewer], decision, comment, decided or saved)
        yield item_id, _DatedOpinion(opinion, reviewer, saved, sheet.build)


def _current_opinions(said: Sequence[_DatedOpinion]) -> list[Opinion]:
    """Return those of an item's dated opinions that no later one replaces, without duplicates."""
    kept = (each for each in said if not any(other.replaces(each) for other in said))
    return list(dict.fromkeys(each.opinion for each in kept))


@dataclass(frozen=True)
class Decisions:
    """This class holds the reviewers' current opinions on each item."""

    opinions: Mapping[str, Sequence[Opinion]]  # by item
    reviewers: Reviewers

    @classmethod
    def of(cls, sheets: Sequence[Sheet]) -> "Decisions":
        """Return the decisions in review sheets: each reviewer's latest opinion on each item."""
        reviewers, found = Reviewers(sheets), defaultdict(list)
        for sheet in sheets:
            for item_id, said in _opinions_in(sheet, reviewers):
                found[item_id].append(said)
        return cls({item_id: _current_opinions(said) for item_id, said in found.items()}, reviewers)

    def carried_over(self, history: Mapping[str, Offered]) -> "Decisions":
        """Return a copy of these decisions in which undecided items inherit from earlier versions.

        `history` holds the items that builds have offered, by id. A rejection applies until someone
        decides on the item again. An acceptance carries over only if the question and the answer
        are unchanged, and the item has no corner marks.
        """
        opinions = dict(self.opinions)
        for item in history.values():
            if any(opinion.decision for opinion in opinions.get(item.item_id, ())):
                continue
            inherited: list[Opinion] = []
            for earlier in (history[id_] for id_ in item.replaces):
                if item.has_same_content(earlier):
                    inherited += self._decided(earlier.item_id)
                elif not self._was_accepted_since(earlier, item, history):
                    rejections = (o for o in self._decided(earlier.item_id) if o.decision == REJECT)
                    inherited += [
                        o._replace(comment=f"{_EARLIER} {o.comment}".strip()) for o in rejections
                    ]
            if inherited:
                opinions[item.item_id] = [
                    *opinions.get(item.item_id, ()),
                    *dict.fromkeys(inherited),
                ]
        return Decisions(opinions, self.reviewers)

    def _was_accepted_since(
        self, earlier: Offered, item: Offered, history: Mapping[str, Offered]
    ) -> bool:
        """Return whether the review accepted a version of the item between `earlier` and `item`."""
        between = (id_ for id_ in item.replaces if earlier.item_id in history[id_].replaces)
        return any(map(self.is_accepted, between))

    def _decided(self, item_id: str) -> list[Opinion]:
        return [o for o in self.opinions.get(item_id, ()) if o.decision in (ACCEPT, REJECT)]

    def is_accepted(self, item_id: str) -> bool:
        """Return whether at least one reviewer accepted an item, and none rejected it."""
        return {opinion.decision for opinion in self._decided(item_id)} == {ACCEPT}

    def exclusion(self, item_id: str, *, accepted_only: bool) -> Exclusion | None:
        """Return the exclusion for an item that the review removes, or None if the item is kept.

        Any rejection removes the item. With `accepted_only`, an undecided item is removed too.
        """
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
        """Return, for each pair of reviewers, their agreement and kappa on the given items.

        Only the items that both reviewers decided count.
        """
        rejects: dict[str, dict[str, bool]] = defaultdict(dict)  # by reviewer and item
        for item_id in items:
            for reviewer, decision, *_ in self._decided(item_id):
                rejects[reviewer][item_id] = rejects[reviewer].get(item_id) or decision == REJECT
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
