"""This module finds a build's review sheets, and keeps copies of those given with --review.

A sheet that a person wrote is never changed.
"""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from filecmp import cmp
from pathlib import Path

from braintrace_eval.construct.review.sheets import (
    SHEET_LIMIT,
    Sheet,
    read_sheet,
    write_blank_sheet,
)
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.core.errors import count, some
from braintrace_eval.core.progress import log
from braintrace_eval.items import Reference
from braintrace_eval.storage.files import digest, read_bytes, write_atomically
from braintrace_eval.storage.tables import TABLES

_COPIES = "earlier-reviews"


def _tables(folder: Path, pattern: str) -> list[Path]:
    found = (path for path in folder.glob(pattern) if not path.name.startswith((".", "~")))
    return sorted(path for path in found if path.suffix.lower() in TABLES and path.is_file())


def _copies(folder: Path) -> list[Sheet]:
    """Return the copies in `folder` of the review sheets given to earlier builds, oldest first.

    Each copy is in a folder named BUILD-ORIGIN. Before 0.6.0 the name was only ORIGIN, so the
    files' modification times give the order of such copies.
    """
    paths, sheets = sorted(_tables(folder, "*/*"), key=os.path.getmtime), []
    for position, path in enumerate(paths, -len(paths)):
        number, _, origin = path.parent.name.rpartition("-")
        build = int(number) if number.isdecimal() else position
        sheets.append(replace(read_sheet(path), origin=origin, build=build))
    return sorted(sheets, key=lambda sheet: sheet.build or 0)


class ReviewSheets:
    """This class gathers the review sheets that apply to a build.

    They are the edited sheets in the build folder, the sheets given with --review, and the copies
    of sheets given to earlier builds. A copy is never replaced.
    """

    def __init__(self, folder: BuildFolder, given: Sequence[Path]) -> None:
        self._folder = folder
        own = [p for p in _tables(folder.path, "[Rr]eview*") if p.suffix.lower() != ".txt"]
        self._own = [self._read(path) for path in own if folder.is_edited(path.name)]
        self._copies = _copies(folder.path / _COPIES)
        known = {path.resolve() for path in (*own, *(copy.path for copy in self._copies))}
        outside = {path.resolve(): path for path in given if path.resolve() not in known}
        build = 1 + max([0, *(copy.build or 0 for copy in self._copies)])
        self._given = [self._read(path, build) for path in outside.values()]
        self._new = [sheet for sheet in self._given if not self._is_already_copied(sheet)]
        self.current = self._own + self._given
        self.all = self._copies + self._own + self._new

    def _read(self, path: Path, build: int | None = None) -> Sheet:
        place = os.path.relpath(path.resolve(), self._folder.path.resolve())
        return replace(read_sheet(path), origin=digest(place, [])[:8], build=build)

    def _versions_of(self, sheet: Sheet) -> list[Sheet]:
        return [copy for copy in self._copies if copy.origin == sheet.origin]

    def _is_already_copied(self, sheet: Sheet) -> bool:
        """Return whether the latest saved copy of a sheet is identical to the sheet."""
        latest = self._versions_of(sheet)[-1:]
        return any(cmp(copy.path, sheet.path, shallow=False) for copy in latest)

    def remember(self) -> None:
        """Copy the newly given review sheets into the build folder, so that later builds use them.

        Also warn about the copies from earlier builds that still apply.
        """
        for sheet in self._new:
            copy = (
                self._folder.path / _COPIES / f"{sheet.build:03}-{sheet.origin}" / sheet.path.name
            )
            write_atomically(copy, read_bytes(sheet.path, SHEET_LIMIT))
        repeated = [self._versions_of(s)[-1] for s in self._given if s not in self._new]
        if earlier := [str(copy.path) for copy in self._copies if copy not in repeated]:
            log.warning(
                "Also reading review sheets from an earlier build: %s. "
                "Delete a sheet to discard its decisions.",
                some(earlier, 6),
            )

    def write_blank(self, items: Mapping[str, Sequence[Reference]]) -> None:
        """Write a blank review.csv that lists the given items to the build folder.

        If the user has edited that file, the items that it lacks go in review-2.csv, and so on.
        """
        folder, listed = self._folder, set[str]()
        edited = {sheet.path.name: sheet for sheet in self._own}
        for number in itertools.count(1):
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
                "Wrote %s to %s, because your edited sheet does not list every item.",
                count(len(others), "item"),
                folder.path / name,
            )
