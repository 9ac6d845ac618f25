"""This module reads and writes the files of a build folder.

A stage file that the user has edited is used, and is never overwritten.
"""

import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from braintrace_eval.analysis.summary import commonest_answers
from braintrace_eval.construct.candidates import QUOTES
from braintrace_eval.construct.cues import CUES
from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.core.progress import log
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.items import CONFIGS, Reference, load_items, release
from braintrace_eval.items.item_list import FORMAT_VERSION, METADATA_KEY, TEST
from braintrace_eval.items.rows import Row
from braintrace_eval.storage.files import (
    MIB,
    Stored,
    parse_lines,
    read_text,
    sha256,
    write_atomically,
    write_json,
    write_lines,
)
from braintrace_eval.storage.tables import read_table, write_table

_FILE_LIMIT = 512 * MIB
_STATE_VERSION = 1  # of build.json


def _read_facts(path: Path, model: type[Stored], *, as_lines: bool) -> list[Stored]:
    text = read_text(path, _FILE_LIMIT)
    if as_lines:
        return parse_lines(text.split("\n"), model, path)
    facts = []
    for line, row in read_table(text, path, ["study_uid"]):
        filled = {name: cell.strip() for name, cell in row.items() if cell.strip()}
        try:
            facts.append(model.model_validate(filled))
        except ValidationError as error:
            raise InputError(f"{path}, line {line}: {explain(error)}.") from None
    return facts


def _write_facts(path: Path, model: type[BaseModel], facts: Sequence[BaseModel]) -> None:
    if path.suffix == ".jsonl":
        write_lines(path, facts)
    else:
        write_table(path, list(model.model_fields), ([*vars(fact).values()] for fact in facts))


def as_stored(candidate: Row) -> Row:
    """Return a candidate's row without the keys that only a build needs."""
    return {key: value for key, value in candidate.items() if key not in (QUOTES, CUES)}


def _write_list(path: Path, rows: Sequence[Row], about: dict[str, object]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    metadata = {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **about})}
    table = pa.Table.from_pylist(list(map(as_stored, rows)))
    content = io.BytesIO()
    pq.write_table(table.replace_schema_metadata(metadata), content)
    write_atomically(path, content.getvalue())


class BuildFolder:
    """This class manages a build's output folder, and detects which files the user has edited."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.exclusions: list[Exclusion] = []
        self._state: dict[str, Any] = {"format_version": _STATE_VERSION, "stages": {}}
        if (path / release.FILE).exists() and load_items(str(path)).origin in ("released", "other"):
            raise InputError(
                f"{path} holds an item list that was not built by `braintrace build`. "
                "Choose another --out."
            )
        if (state := path / "build.json").exists():
            try:
                self._state |= json.loads(state.read_bytes())
                self._state["stages"].keys()
            except (ValueError, AttributeError, TypeError):
                raise InputError(
                    f"{state} is damaged. Delete it. The next build then uses the existing "
                    "stage files unchanged."
                ) from None
        self._stages: dict[str, Any] = self._state["stages"]
        self._state["criteria"] = CRITERIA.as_json()
        # A browser stores a reviewer's decisions under this key, so they survive a folder's move.
        self.review_key: str = self._state.setdefault("review_key", os.urandom(8).hex())

    def is_edited(self, name: str) -> bool:
        """Return whether the file `name` is in this build folder, with content no build wrote."""
        path, stage = self.path / name, self._stages.get(name, {})
        known_checksums = stage.get("sha256"), stage.get("replacing")
        return path.exists() and sha256(path.read_bytes()) not in known_checksums

    def _record_state(self, name: str, **fields: Any) -> None:
        """Merge `fields` into the entry of the file `name` in build.json, and save build.json."""
        self._stages[name] = self._stages.get(name, {}) | fields
        write_json(self.path / "build.json", self._state)

    @contextmanager
    def writing(self, name: str, **more: Any) -> Iterator[Path]:
        """Yield a temporary path to write to, then record its checksum and rename it to `name`.

        The checksum lets a later build detect edits. It is recorded before the rename, beside the
        old file's checksum. So if a build is killed at any point, the next build does not mistake
        either version for an edit. `more` holds further fields for the file's entry in build.json.
        """
        path, draft = self.path / name, self.path / f".new.{name}"
        yield draft
        replacing = sha256(path.read_bytes()) if path.exists() else None
        self._record_state(name, sha256=sha256(draft.read_bytes()), replacing=replacing)
        draft.replace(path)
        self._record_state(name, replacing=None, **more)

    def keep(self, name: str, model: type[Stored], facts: Sequence[Stored], **more: Any) -> None:
        """Write a stage's records to the file `name`, and record the file's checksum."""
        with self.writing(name, **more) as path:
            _write_facts(path, model, facts)

    def stage(
        self,
        name: str,
        model: type[Stored],
        supplied: Path | None,
        make: Callable[[], tuple[list[Stored], list[Exclusion]]] | None,
        *,
        is_added_to: bool = False,
    ) -> list[Stored] | None:
        """Return the records of one build stage, loaded or computed, or None if no source applies.

        The first source that applies is used:

        - the file `supplied`;
        - the folder's file `name`, if the user has edited it;
        - the function `make`, whose result is saved as `name`;
        - the folder's unedited file `name`.

        Reusing the folder's file prints a warning, unless it is unedited and `is_added_to` is set.
        """
        path, as_lines = self.path / name, name.endswith(".jsonl")
        if supplied:
            return _read_facts(supplied, model, as_lines=as_lines)
        is_edited = self.is_edited(name)
        if make and not is_edited:
            facts, exclusions = make()
            self.keep(name, model, facts, exclusions=exclusions)
            self.exclusions += exclusions
            return facts
        if not path.exists():
            return None
        if is_edited or not is_added_to:
            log.warning("Using the existing file %s. Delete it to generate it again.", path)
        earlier = self._stages.get(name, {}).get("exclusions", ())
        self.exclusions += [Exclusion(*each) for each in earlier]
        return _read_facts(path, model, as_lines=as_lines)

    def write_items(
        self,
        of_split: Mapping[str, Sequence[Row]],
        scan_hashes: Mapping[str, list[str]],
        *,
        synthetic: bool,
    ) -> Path:
        """Write each split's rows as an item list, and return the path of the test list.

        Each list records the `scan_hashes` of its patients. An earlier build's other splits are
        deleted first. A split without rows gets no file.
        """
        write_json(self.path / "build.json", self._state)  # with the criteria of this list
        for split in of_split.keys() - {TEST}:
            (self.path / release.file_of(split)).unlink(missing_ok=True)
        for split, rows in sorted(of_split.items()):  # the test split comes first
            about: dict[str, object] = {"synthetic": synthetic}
            if patients := sorted({row["patient_id_anon"] for row in rows} & scan_hashes.keys()):
                about["scan_hashes"] = {each: scan_hashes[each] for each in patients}
            if split != TEST:
                about["split"] = split
            if rows:
                _write_list(self.path / release.file_of(split), rows, about)
        return self.path / release.FILE

    def write_exclusions(self) -> None:
        """Write exclusions.csv, which lists everything that the build excluded and why."""
        write_table(self.path / "exclusions.csv", Exclusion._fields, self.exclusions)

    def write_tables(self, references: Sequence[Reference]) -> None:
        """Write counts.csv and baselines.csv for the given references, by template and config.

        They hold the numbers of items, and the majority baselines of the multiple-choice items.
        """
        items = {r.item_id: r for r in references}.values()
        counts = Counter((r.template, r.config) for r in items)
        write_table(
            self.path / "counts.csv",
            ["template", *CONFIGS],
            ([t, *(counts[t, c] for c in CONFIGS)] for t in sorted({r.template for r in items})),
        )
        baselines = []
        for config in CONFIGS:
            closed = [r for r in items if r.closed and r.config == config]
            for template, answer in sorted(commonest_answers(closed).items()):
                correct = sum(r.template == template and r.gt_value == answer for r in closed)
                total = counts[template, config]
                baselines.append([config, template, total, answer, round(correct / total, 4)])
        header = ["config", "template", "items", "commonest_answer", "majority_baseline"]
        write_table(self.path / "baselines.csv", header, baselines)
