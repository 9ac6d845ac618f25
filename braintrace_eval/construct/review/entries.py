"""This module merges review sheets into one log, in which no entry is ever overwritten.

An entry is a decision or a comment. It replaces another entry only by naming that entry's id.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from braintrace_eval.construct.review.sheets import ACCEPT, REJECT, WITHDRAWN, Sheet, Vote
from braintrace_eval.storage.files import digest

_PRECEDENCE = ("", WITHDRAWN, ACCEPT, REJECT)  # one rejected step rejects its case


class Entry(NamedTuple):
    """An entry is one decision or one comment on an item. A row of a sheet may hold both."""

    time: str  # it only orders the list, and is empty for a typed row
    id: str
    item: str
    decision: str  # or empty
    comment: str
    reviewer: str  # a label, which decides nothing
    browser: str
    replaces: tuple[str, ...]


def _entry(vote: Vote, key: str, reviewer: str, implied: Sequence[str] = ()) -> Entry:
    """Convert a sheet's row to an entry whose id is the initial of its decision, and then `key`.

    So a decision that someone changes in a spreadsheet becomes another entry. `implied` names the
    entries that the row replaces, beside those in its column `replaces`.
    """
    id_, named = (vote.decision or "c")[0] + key, {*vote.replaces, *implied}
    replaces = tuple(sorted(named - {id_})) if vote.decision else ()
    about = vote.item_id, vote.decision, vote.comment, reviewer, vote.browser
    return Entry(vote.decided, id_, *about, replaces)


def _from_pages(votes: Sequence[Vote]) -> Iterator[Entry]:
    """Yield the entries of rows that a review page saved, labelled with each browser's last name.

    Version 2 of the sheet has no ids. Its page kept one decision on each item, so a row names the
    earlier decisions of the same browser on that item.
    """
    names = {v.browser: v.reviewer for v in sorted(votes, key=lambda v: (v.saved, v.reviewer))}
    earlier: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for vote in sorted(votes, key=lambda vote: vote.decided):
        name = vote.browser and (names[vote.browser] or f"unnamed {vote.browser}")
        own = [] if vote.entry else earlier[vote.browser, vote.item_id]
        key = "-".join([vote.browser, re.sub(r"\D", "", vote.decided), vote.item_id[-10:]])
        key, implied = vote.entry[1:] or key, [e.id for e in own if e.time < vote.decided]
        if vote.decision == WITHDRAWN:  # if it was typed over a decision, it names that decision
            implied += [ACCEPT[0] + key, REJECT[0] + key]
        own.append(_entry(vote, key, name or vote.reviewer or "unnamed", implied))
        yield own[-1]


def _typed(sheets: Sequence[Sheet]) -> Iterator[Entry]:
    """Yield the entries of typed rows, given the sheets in the order in which builds got them.

    A typed row has no id, so it is known by its file, its item and its cell `reviewer`. The word
    "undecided" names what the earlier versions of that row said.
    """
    origins = defaultdict(set)
    for sheet in sheets:
        origins[sheet.path.name].add(sheet.origin)
    said: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    withdrawn: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for sheet in sheets:
        file = sheet.path.name + f" [{sheet.origin}]" * (len(origins[sheet.path.name]) > 1)
        rows = defaultdict(list)
        for vote in (vote for vote in sheet.votes if vote.has_content and not vote.is_from_a_page):
            rows[sheet.origin, vote.item_id, vote.reviewer].append(vote)
        for row, steps in rows.items():
            comment = " ".join(dict.fromkeys(step.comment for step in steps)).strip()
            vote = max(steps, key=lambda v: _PRECEDENCE.index(v.decision))._replace(comment=comment)
            if vote.decision == WITHDRAWN:
                withdrawn[row] += said.pop(row, [])
            # After a withdrawal, the same words are a new entry.
            key = digest(row, comment, withdrawn[row])[:12]
            implied = withdrawn[row] if vote.decision == WITHDRAWN else ()
            yield (entry := _entry(vote, key, vote.reviewer or file, implied))
            said[row] += [entry.id] * (vote.decision in (ACCEPT, REJECT))


def entries_in(sheets: Sequence[Sheet]) -> list[Entry]:
    """Return every distinct entry in some review sheets, oldest first."""
    saved = [v for sheet in sheets for v in sheet.votes if v.has_content and v.is_from_a_page]
    found = sorted([*_from_pages(saved), *_typed(sheets)])
    # A comment that differs between two copies of an entry is kept in both forms.
    return list({(e.id, e.item, *e.comment.split(), e.replaces): e for e in found}.values())
