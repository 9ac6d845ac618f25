"""This module reads submissions. They are untrusted, so sizes are limited and nothing is run."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.leaderboard import format as layout
from braintrace_eval.leaderboard.format import AnswerLine, SubmissionManifest
from braintrace_eval.storage.files import MIB, digest, parse_lines, read_bytes, sha256

_MAX_LINES = 200_000
_MAX_DEPTH = 3


@dataclass(frozen=True)
class Submission:
    """This holds a submission's files, checked for size. Only the manifest is parsed so far."""

    path: Path
    manifest: SubmissionManifest
    content: dict[str, bytes]  # by file name

    @property
    def checksum(self) -> str:
        return digest({name: sha256(content) for name, content in self.content.items()})

    def summary(self) -> Any:
        try:
            return json.loads(self.content[layout.SUMMARY])
        except (ValueError, RecursionError):
            raise InputError(f"{layout.SUMMARY} is not valid JSON") from None

    def answers(self) -> tuple[list[AnswerLine], str]:
        """Return this submission's parsed answer lines, and their uncompressed text's SHA-256."""
        text = _inflate(self.content[layout.ANSWERS])
        return parse_lines(text.split(b"\n"), AnswerLine, layout.ANSWERS), sha256(text)


def find_submissions(root: Path, depth: int = 0) -> Iterator[Path]:
    """Yield the path of each submission in `root`, or up to three folders below it.

    A broken folder or a stray file is yielded too, so that it can be rejected with a reason. Hidden
    entries and README.md are skipped.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    if depth and root.is_symlink():
        yield root
        return
    entries = sorted(entry for entry in root.iterdir() if not entry.name.startswith("."))
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if entry not in folders and entry.name != "README.md"]
    has_own_file = any(file.name in layout.FILE_LIMITS for file in files)
    if has_own_file or depth == _MAX_DEPTH or (depth and files and not folders):
        yield root
        return
    yield from files
    for folder in folders:
        yield from find_submissions(folder, depth + 1)


def _check_entries(root: Path, folder: Path) -> None:
    """Raise `InputError` if a submission's folder holds a link or an unexpected file."""
    for entry in [folder] if folder.is_symlink() and folder != root else folder.iterdir():
        name = entry.relative_to(root).as_posix()
        if entry.is_symlink():
            raise InputError(f"{name} is a link; a submission holds plain files only")
        if entry.is_dir() and layout.EVAL_RESULTS.startswith(f"{name}/"):
            _check_entries(root, entry)
        elif name not in layout.FILE_LIMITS | layout.OPTIONAL_FILE_LIMITS or not entry.is_file():
            raise InputError(
                f"{name} is an unexpected file; a submission holds no images or other extra files"
            )


def _inflate(packed: bytes) -> bytes:
    """Decompress the answers file's bytes, and raise `InputError` if damaged or too large."""
    if packed.startswith(b"version https://git-lfs"):  # as the Hub stores it
        raise InputError(f"{layout.ANSWERS} is only a Git LFS pointer; run `git lfs pull`")
    try:
        answers = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(layout.INFLATED_LIMIT + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{layout.ANSWERS} is not a complete gzip file") from None
    if len(answers) > layout.INFLATED_LIMIT or answers.count(b"\n") > _MAX_LINES:
        raise InputError(
            f"{layout.ANSWERS} is over the limit of {layout.INFLATED_LIMIT // MIB} MiB or "
            f"{_MAX_LINES:,} lines"
        )
    return answers


def read_submission(folder: Path, root: Path) -> Submission:
    """Read the files in a submission's folder, and return them with the parsed manifest.

    Raise `InputError` if a file is unexpected or too large, or if the manifest is invalid. Only
    `root`, which the user named, may be a symbolic link.
    """
    if folder != root and folder.is_symlink():
        raise InputError("it is a link; a submission holds plain files only")
    if not folder.is_dir():
        raise InputError("it is not part of a submission; keep only submissions here")
    _check_entries(folder, folder)
    optional = {
        n: limit for n, limit in layout.OPTIONAL_FILE_LIMITS.items() if (folder / n).exists()
    }
    limits = layout.FILE_LIMITS | optional
    content = {name: read_bytes(folder / name, limit) for name, limit in limits.items()}
    try:
        manifest = SubmissionManifest.model_validate_json(content[layout.MANIFEST])
    except ValidationError as error:
        raise InputError(
            f"{layout.MANIFEST} is invalid, or from a later release: {explain(error)}"
        ) from None
    return Submission(folder, manifest, content)
