"""This module tracks the items offered for review, so that decisions survive a change of id.

An item's id is a hash of its content. When a mask is edited, the same question therefore comes back
with a new id.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from braintrace_eval.construct.facts import MASK
from braintrace_eval.construct.quality import instances_of
from braintrace_eval.imaging.grid import Point, as_point
from braintrace_eval.items.rows import Row
from braintrace_eval.storage.files import MIB, digest, parse_lines, read_text, write_lines

FILE = "item-history.jsonl"

_LIMIT = 512 * MIB
_SAME_LESION_MM = 12
_CARDS = re.compile(r'<script type="application/json" id="items">(.*?)</script>', re.DOTALL)


class Offered(BaseModel):
    """This line of item-history.jsonl records one item that a build offered for review."""

    format_version: Literal[1] = 1
    item_id: str
    kind: str  # a hash of its template, track and studies
    question: str  # a hash
    answer: str  # a hash
    is_from_masks: bool
    is_marked: bool  # corner marks identify the lesion
    point: Point | None = None  # the centre of the marked box, in RAS mm
    replaces: tuple[str, ...] = ()  # the ids that it had before, the oldest first

    def has_same_subject(self, other: "Offered") -> bool:
        """Return whether this item and `other`, of the same kind, seem to have the same subject.

        Marked lesions are compared by position, if it is known. Otherwise the questions are
        compared, but two items from masks match unless both are marked.
        """
        if self.point and other.point:
            return math.dist(self.point, other.point) <= _SAME_LESION_MM
        if self.is_marked and other.is_marked:  # a page from before 0.6.0 does not say where
            return self.question == other.question
        return self.question == other.question or (self.is_from_masks and other.is_from_masks)

    def has_same_content(self, other: "Offered") -> bool:
        """Return whether two items have the same question and answer, and no corner marks.

        Marked items never match, because moved corners may mark another lesion under the same
        words.
        """
        is_alike = (self.question, self.answer) == (other.question, other.answer)
        return is_alike and not (self.is_marked or other.is_marked)


def _offered(row: Row) -> Offered:
    steps = instances_of(row)
    question, reference, _ = steps[0]
    corners = question.view_spec and question.view_spec.corners
    return Offered(
        item_id=reference.item_id,
        kind=digest(reference.template, reference.config == "3D", row["study_uids"])[:16],
        question=digest([step.question.text for step in steps])[:16],
        answer=digest([step.reference.answer_text for step in steps])[:16],
        is_from_masks=json.loads(row["rubric_json"])["evidence_source"] == MASK,
        is_marked=bool(corners),
        point=as_point(np.mean(corners, axis=0)) if corners else None,
    )


def _items_in_page(page: Path, study_id: Callable[[str], str]) -> Iterator[Offered]:
    """Yield a history record for each item in a review page, or nothing if the page does not exist.

    A folder from before 0.6.0 has no history file, so its page is the only record of its items.
    `study_id` converts the page's MRI study ids to the current ones.
    """
    found = _CARDS.search(read_text(page, _LIMIT)) if page.exists() else None
    for card in json.loads(found[1]) if found else ():
        studies = [study_id(uid) for _, uid in card["studies"]]
        questions = [part["question"] for part in card["parts"]]
        yield Offered(
            item_id=card["id"],
            kind=digest(card["template"], card["is3d"], studies)[:16],
            question=digest(questions)[:16],
            answer=digest([part["answer"] for part in card["parts"]])[:16],
            is_from_masks=card["source"] == MASK,
            is_marked="the marked " in questions[0],
        )


class ReviewHistory:
    """This class records every item that the builds in one folder have offered for review."""

    def __init__(self, page: Path, study_id: Callable[[str], str]) -> None:
        self._path = page.with_name(FILE)
        if self._path.exists():
            lines = read_text(self._path, _LIMIT).split("\n")
            known = parse_lines(lines, Offered, self._path)
        else:
            known = list(_items_in_page(page, study_id))
        self.items = {each.item_id: each for each in known}

    def add(self, rows: Sequence[Row]) -> None:
        """Add a build's item rows to this review history, and save the history file.

        Each new item is recorded with the ids of the earlier items that it replaces.
        """
        items, gone = {row["item_id"]: row for row in rows}, defaultdict(list)
        for earlier in (each for each in self.items.values() if each.item_id not in items):
            gone[earlier.kind].append(earlier)
        for item_id in (item_id for item_id in items if item_id not in self.items):
            new = _offered(items[item_id])
            new.replaces = tuple(e.item_id for e in gone[new.kind] if new.has_same_subject(e))
            self.items[item_id] = new
        write_lines(self._path, self.items.values())
