"""This module manages an export's folder: its files, its licence notice and its manifest."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.evidence import Condition, Presentation, Selection
from braintrace_eval.items import CONFIGS, Question, Reference
from braintrace_eval.items.item_list import SPLITS, credit_for
from braintrace_eval.storage.files import MIB, read_bytes, write_atomically, write_json

MANIFEST, NOTICE_FILE = "manifest.json", "NOTICE.txt"
_NOT_TO_SHARE = (
    "Do not share or upload this export. MR-RATE's images, and anything rendered from them, may "
    "not be redistributed. If it was made from other scans, their own terms govern it. The "
    "released BrainTRACE items are CC-BY-NC-SA 4.0, by Lan et al."
)

# An interrupted export has no manifest. These are its files that could contain correct answers.
_LEFTOVERS = (
    ".*.part",
    "chat.jsonl",
    "brainTRACE.tsv",
    *(f"data/{config}-{split}-?????.parquet" for config in CONFIGS for split in SPLITS),
)


class Example(NamedTuple):
    """An example is one exported instance: its question, its reference and the model's input."""

    question: Question
    reference: Reference
    shown: Presentation


class ExportManifest(BaseModel):
    """The manifest lists an export's settings, instances and file checksums."""

    format_version: Literal[1] = 1
    format: str = "authors"
    condition: Condition
    has_references: bool = False
    sha256: dict[str, str]  # by file
    instances: dict[str, list[str]]  # each instance's image files, if any, in the order sent
    no_evidence: list[str] = []


def read_manifest(root: Path) -> ExportManifest:
    """Read an export's manifest, given the export's folder or the manifest's path."""
    path = root if root.name == MANIFEST else root / MANIFEST
    try:
        return ExportManifest.model_validate_json(read_bytes(path, 256 * MIB))
    except ValidationError as error:
        raise InputError(f"{path} is not an export's manifest: {explain(error)}.") from None


class ExportFolder:
    """This class writes one export's files, and records their checksums for the manifest."""

    def __init__(
        self, root: Path, format_: str, selection: Selection, *, has_references: bool
    ) -> None:
        self.root, self.format, self.selection = root, format_, selection
        self.has_references = has_references
        self.notice = credit_for(selection.items.origin) or _NOT_TO_SHARE
        self._checksums: dict[str, str] = {}
        self._earlier = self._earlier_manifest()

    def _earlier_manifest(self) -> ExportManifest | None:
        """Return the manifest of the export that this export will replace, if there is one.

        Raise an `InputError` if the folder holds an export with other settings, or unrelated files.
        """
        if (self.root / MANIFEST).exists():
            earlier = read_manifest(self.root)
            if (earlier.format, earlier.condition) != (self.format, self.selection.condition):
                raise InputError(
                    f"{self.root} holds an export under other settings. Choose a new folder."
                )
            return earlier
        is_unfinished = (self.root / NOTICE_FILE).exists()
        if self.format != "authors" and not is_unfinished and any(self.root.glob("*")):
            raise InputError(f"{self.root} holds other files. Choose a new folder.")
        return None

    def _remove(self, earlier: ExportManifest, ids: set[str]) -> None:
        if earlier.instances.keys() != ids:  # else earlier replies would get the wrong scope
            raise InputError(
                f"{self.root} holds an export of other instances. Choose a new folder."
            )
        for path in (self.root / name for name in earlier.sha256):
            if self.root.resolve() in path.resolve().parents:
                path.unlink(missing_ok=True)

    def begin(self, ids: set[str]) -> None:
        """Prepare to export these instance ids, and write the licence notice.

        The manifest and temporary files of an earlier export are deleted. Its data files are kept
        in the authors' layout, which is filled one track at a time. In other formats they are
        deleted, or `InputError` is raised if the earlier export has different instances.
        """
        if self._earlier and self.format != "authors":
            self._remove(self._earlier, ids)
        for pattern in _LEFTOVERS if (self.root / NOTICE_FILE).exists() else ():
            for leftover in self.root.glob(pattern):
                leftover.unlink()
        (self.root / MANIFEST).unlink(missing_ok=True)
        write_atomically(self.root / NOTICE_FILE, f"{self.notice}\n")

    def record_checksum(self, name: str) -> None:
        """Record the checksum of a file that has already been written to the folder."""
        with (self.root / name).open("rb") as file:
            self._checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()

    def write(self, name: str, content: bytes | str | Iterable[str]) -> None:
        """Write a file and record its checksum, unless this export has already written it."""
        if name not in self._checksums:
            write_atomically(self.root / name, content, sync=False)
            self.record_checksum(name)

    def finish(self, instances: Mapping[str, list[str]], no_evidence: Sequence[str]) -> None:
        """Write the manifest, which marks the export as complete.

        `instances` gives each instance's image files, and `no_evidence` the ids without images.
        """
        manifest = ExportManifest(
            format=self.format,
            condition=self.selection.condition,
            has_references=self.has_references,
            sha256=self._checksums,
            instances=dict(instances),
            no_evidence=list(no_evidence),
        )
        write_json(self.root / MANIFEST, manifest.model_dump(mode="json"))
