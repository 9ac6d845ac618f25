"""Who is who among the rows of several sheets.

Two people can share initials, and one person can use two computers. So rows are one person's only
if a page kept them under one id, or if they give one full name.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from braintrace_eval.construct.review.sheets import Sheet, Vote

_TITLES = {"dr", "med", "prof", "mr", "mrs", "ms", "md", "phd"}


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
        """A name that was given or corrected later holds for that browser's earlier saves too."""
        last = self._last_saved.get(vote.browser, vote)
        return last.reviewer if last.saved > vote.saved else vote.reviewer

    def of(self, sheet: Sheet, vote: Vote) -> Reviewer:
        name = _plain(self._name(vote))
        if _is_full(name):
            return Reviewer(name)
        return Reviewer(name, vote.browser, "" if name or vote.browser else sheet.origin)

    def for_page(self) -> dict[str, dict[str, object]]:
        """By title: how a page knows its own reviewer's rows."""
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
