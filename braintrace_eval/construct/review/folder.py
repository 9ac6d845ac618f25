"""The sheets that a build folder has, is given and remembers. None that a person wrote changes."""

import os
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from braintrace_eval.construct.review.sheets import (
    SHEET_LIMIT,
    Sheet,
    read_sheet,
    write_blank_sheet,
)
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.errors import some
from braintrace_eval.files import digest, read_bytes, write_atomically
from braintrace_eval.items import Reference
from braintrace_eval.progress import log
from braintrace_eval.tables import TABLES

_COPIES = "earlier-reviews"


def _tables(folder: Path, pattern: str) -> list[Path]:
    found = (path for path in folder.glob(pattern) if not path.name.startswith((".", "~")))
    return sorted(path for path in found if path.suffix.lower() in TABLES and path.is_file())


class ReviewSheets:
    """A build's review sheets. One given with --review is copied, for later builds to honour."""

    def __init__(self, folder: BuildFolder, given: Sequence[Path]) -> None:
        self._folder = folder
        own = [p for p in _tables(folder.path, "[Rr]eview*") if p.suffix.lower() != ".txt"]
        copies = _tables(folder.path / _COPIES, "*/*")
        known = {path.resolve() for path in own + copies}
        outside = {path.resolve(): path for path in given if path.resolve() not in known}
        self._own = [read_sheet(path) for path in own if folder.is_edited(path.name)]
        self._given = [read_sheet(path) for path in outside.values()]
        replaced = set(map(self._copy_of, self._given))
        kept = sorted((path for path in copies if path not in replaced), key=os.path.getmtime)
        self.remembered = list(map(read_sheet, kept))  # the oldest first
        self.current = self._own + self._given

    def _copy_of(self, sheet: Sheet) -> Path:
        """Where a given sheet's copy is kept. Two reviewers' sheets may have one file name."""
        reviewers = sorted({vote.reviewer for vote in sheet.votes} - {""})
        place = os.path.relpath(sheet.path.resolve(), self._folder.path.resolve())
        return self._folder.path / _COPIES / digest(place, reviewers)[:8] / sheet.path.name

    def remember(self) -> None:
        for sheet in self._given:
            copy = self._copy_of(sheet)
            if copy.exists() and (gone := read_sheet(copy).decided_ids - sheet.decided_ids):
                log.warning("%s no longer decides on %s.", sheet.path, some(sorted(gone)))
            write_atomically(copy, read_bytes(sheet.path, SHEET_LIMIT))
        for sheet in self.remembered:
            log.warning(
                "Also reading %s, from an earlier build. Delete it to drop its decisions.",
                sheet.path,
            )

    def write_blank(self, items: Mapping[str, Sequence[Reference]]) -> None:
        """Writes the blank review.csv. Once that is edited, further items go in review-2.csv."""
        folder, listed = self._folder, set[str]()
        edited = {sheet.path.name: sheet for sheet in self._own}
        for number in count(1):
            name = "review.csv" if number == 1 else f"review-{number}.csv"
            if not folder.is_edited(name):
                break
            listed |= edited[name].item_ids if name in edited else set()
        others = [steps for item_id, steps in items.items() if item_id not in listed]
        if others or name == "review.csv":
            with folder.writing(name) as path:
                write_blank_sheet(path, others)
        else:
            (folder.path / name).unlink(missing_ok=True)
        if others and name != "review.csv":
            log.warning(
                "%d items are not in your sheet, and are in %s.", len(others), folder.path / name
            )
