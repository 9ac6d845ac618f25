"""What all the sheets together decide, who their reviewers are, and how far those agree."""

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
from braintrace_eval.core.errors import some
from braintrace_eval.core.progress import log
from braintrace_eval.items import Reference

_TITLES = {"dr", "med", "prof", "mr", "mrs", "ms", "md", "phd"}

CONFLICT = "the reviewers' decisions conflict, so it is held back"

_EARLIER = "On an earlier form of this item."
_STRENGTH = ("", WITHDRAWN, ACCEPT, REJECT)  # one rejected step rejects its case


class Reviewer(NamedTuple):
    name: str  # without case or accents; empty if none is given
    browser: str = ""  # unless the name is a full one
    origin: str = ""  # of a sheet that has neither

    @property
    def is_one_person(self) -> bool:
        return bool(self.browser) or _is_full(self.name)


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name)
    return "".join(each for each in letters if not unicodedata.combining(each)).lower()


def _is_full(name: str) -> bool:
    return len([word for word in re.findall(r"[^\W\d]{2,}", name) if word not in _TITLES]) > 1


class Reviewers:
    """The identities of the reviewers in several sheets.

    Two people can share initials, and one person can use two computers. So rows belong to one
    person only if a page kept them under one id, or if they give one full name.
    """

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        signed = [(sheet, vote) for sheet in sheets for vote in sheet.votes if vote.says_something]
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
        self.titles = _told_apart(names)

    def _name(self, vote: Vote) -> str:
        """Return a vote's name. A later correction also applies to that browser's earlier saves."""
        last = self._last_saved.get(vote.browser, vote)
        return last.reviewer if last.saved > vote.saved else vote.reviewer

    def of(self, sheet: Sheet, vote: Vote) -> Reviewer:
        name = _plain(self._name(vote))
        if _is_full(name):
            return Reviewer(name)
        return Reviewer(name, vote.browser, "" if name or vote.browser else sheet.origin)

    def for_page(self) -> dict[str, dict[str, object]]:
        """Return, by title, what a page needs to recognise its own reviewer's rows."""
        return {
            title: {
                "fullName": reviewer.name if _is_full(reviewer.name) else "",
                "browsers": sorted(self.browsers[reviewer]),
            }
            for reviewer, title in self.titles.items()
        }


def _told_apart(names: dict[Reviewer, str]) -> dict[Reviewer, str]:
    uses = Counter(names.values())
    return {
        reviewer: f"{name} [{reviewer.browser or reviewer.origin or 'typed'}]"
        if uses[name] > 1
        else name
        for reviewer, name in names.items()
    }


class Opinion(NamedTuple):
    reviewer: str  # their name, else their sheet's
    decision: str
    comment: str
    decided: str


class ReviewerPair(NamedTuple):
    first: str
    second: str
    shared: int  # items that both decided
    alike: int
    kappa: float | None


class _Said(NamedTuple):
    opinion: Opinion
    reviewer: Reviewer
    saved: str
    build: int | None

    def _is_later_than(self, other: "_Said") -> bool:
        """By the decision's date, then by the save's, then by the build that it was given to."""
        dates = [(each.opinion.decided, each.saved) for each in (self, other)]
        if all(decided for decided, _ in dates) and dates[0] != dates[1]:
            return dates[0] > dates[1]
        return self.build is not None and other.build is not None and self.build > other.build

    def replaces(self, other: "_Said") -> bool:
        """Whether this is the same reviewer's later word, which alone replaces the other."""
        own, others = self.opinion.decision, other.opinion.decision
        if (others and not own) or not self._is_later_than(other):
            return False
        if other.reviewer.is_one_person:
            return self.reviewer == other.reviewer
        # It may be another person's, who must not accept what the first rejected.
        is_signed_alike = self.reviewer._replace(browser="") == other.reviewer
        return is_signed_alike and (own, others) != (ACCEPT, REJECT)


def _said_in(sheet: Sheet, reviewers: Reviewers) -> Iterator[tuple[str, _Said]]:
    rows: dict[tuple[str, Reviewer, str, str], list[Vote]] = defaultdict(list)
    for vote in (vote for vote in sheet.votes if vote.says_something):
        rows[vote.item_id, reviewers.of(sheet, vote), vote.decided, vote.saved].append(vote)
    for (item_id, reviewer, decided, saved), votes in rows.items():
        decision = max((vote.decision for vote in votes), key=_STRENGTH.index)
        comment = " ".join(dict.fromkeys(vote.comment for vote in votes)).strip()
        opinion = Opinion(reviewers.titles[reviewer], decision, comment, decided or saved)
        yield item_id, _Said(opinion, reviewer, saved, sheet.build)


def _standing(said: Sequence[_Said]) -> list[Opinion]:
    kept = (each for each in said if not any(other.replaces(each) for other in said))
    return list(dict.fromkeys(each.opinion for each in kept))


@dataclass(frozen=True)
class Decisions:
    opinions: Mapping[str, Sequence[Opinion]]  # by item
    reviewers: Reviewers

    @classmethod
    def of(cls, sheets: Sequence[Sheet]) -> "Decisions":
        reviewers, found = Reviewers(sheets), defaultdict(list)
        for sheet in sheets:
            for item_id, said in _said_in(sheet, reviewers):
                found[item_id].append(said)
        return cls({item_id: _standing(said) for item_id, said in found.items()}, reviewers)

    def carried_over(self, history: Mapping[str, Offered]) -> "Decisions":
        """With each undecided item under its earlier forms' decisions.

        A rejection stands until someone decides on the item anew. An acceptance holds only for
        the same question and answer.
        """
        opinions = dict(self.opinions)
        for item in history.values():
            if any(opinion.decision for opinion in opinions.get(item.item_id, ())):
                continue
            standing: list[Opinion] = []
            for earlier in (history[id_] for id_ in item.replaces):
                if item.says_the_same_as(earlier):
                    standing += self._decided(earlier.item_id)
                elif not self._was_settled_since(earlier, item, history):
                    rejections = (o for o in self._decided(earlier.item_id) if o.decision == REJECT)
                    standing += [
                        o._replace(comment=f"{_EARLIER} {o.comment}".strip()) for o in rejections
                    ]
            if standing:
                opinions[item.item_id] = [*opinions.get(item.item_id, ()), *dict.fromkeys(standing)]
        return Decisions(opinions, self.reviewers)

    def _was_settled_since(
        self, earlier: Offered, item: Offered, history: Mapping[str, Offered]
    ) -> bool:
        between = (id_ for id_ in item.replaces if earlier.item_id in history[id_].replaces)
        return any(map(self.is_accepted, between))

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
            for reviewer, decision, *_ in self._decided(item_id):
                rejects[reviewer][item_id] = rejects[reviewer].get(item_id) or decision == REJECT
        pairs = []
        for first, second in combinations(sorted(rejects), 2):
            ratings = [
                (items[id_][0].patient_id, int(rejects[first][id_]), int(rejects[second][id_]))
                for id_ in sorted(rejects[first].keys() & rejects[second].keys())
            ]
            figure = kappa(ratings, levels=2)
            alike = sum(a == b for _, a, b in ratings)
            pairs.append(
                ReviewerPair(first, second, len(ratings), alike, figure.value if figure else None)
            )
        return pairs


def check_against_items(
    sheets: Sequence[Sheet], items: Mapping[str, Sequence[Reference]], offered: Collection[str]
) -> None:
    for sheet in sheets:
        for vote in (vote for vote in sheet.votes if vote.item_id in items):
            refuse_corrections(vote, items[vote.item_id])
        if strays := sheet.decided_ids - {*items, *offered}:
            log.warning(
                "%s decides on %d items that this folder never had: %s. Is it another build's?",
                sheet.path,
                len(strays),
                some(sorted(strays)),
            )
