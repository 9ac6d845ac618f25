"""Opening a submission, which is untrusted data: bounded, and never run."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from braintrace_eval.errors import InputError, explain
from braintrace_eval.files import MIB, parse_lines, read_bytes, sha256
from braintrace_eval.leaderboard import format as layout
from braintrace_eval.leaderboard.format import Line, Manifest

_MOST_LINES = 200_000
_DEEPEST = 3


@dataclass(frozen=True)
class Submission:
    path: Path
    manifest: Manifest
    lines: list[Line]
    answers_sha256: str
    summary: Any
    eval_results: bytes


def find_submissions(root: Path, depth: int = 0) -> Iterator[Path]:
    """`root` itself, or the folders below it. Any folder with files counts, even a broken one."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    entries = sorted(entry for entry in root.iterdir() if not entry.name.startswith("."))
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry.name for entry in entries if entry not in folders and entry.name != "README.md"]
    if files or depth == _DEEPEST or (depth and root.is_symlink()):
        if depth or any(name in layout.FILE_LIMITS for name in files):
            yield root
            return
        raise InputError(
            f"{root / files[0]} is not part of a submission. Keep only submissions here."
        )
    for folder in folders:
        yield from find_submissions(folder, depth + 1)


def _check_entries(root: Path, folder: Path) -> None:
    for entry in [folder] if folder.is_symlink() and folder != root else folder.iterdir():
        name = entry.relative_to(root).as_posix()
        if entry.is_symlink():
            raise InputError(f"{name} is a link; a submission holds plain files only")
        if entry.is_dir() and layout.EVAL_RESULTS.startswith(f"{name}/"):
            _check_entries(root, entry)
        elif name not in layout.FILE_LIMITS or not entry.is_file():
            raise InputError(
                f"{name} is an unexpected file; a submission holds no image or other extra"
            )


def _inflate(packed: bytes) -> bytes:
    try:
        answers = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(layout.INFLATED_LIMIT + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{layout.ANSWERS} is not a whole gzip file") from None
    if len(answers) > layout.INFLATED_LIMIT or answers.count(b"\n") > _MOST_LINES:
        raise InputError(
            f"{layout.ANSWERS} is over the limit of {layout.INFLATED_LIMIT // MIB} MiB or "
            f"{_MOST_LINES:,} lines"
        )
    return answers


def read_submission(folder: Path) -> Submission:
    _check_entries(folder, folder)
    content = {name: read_bytes(folder / name, limit) for name, limit in layout.FILE_LIMITS.items()}
    try:
        manifest = Manifest.model_validate_json(content[layout.MANIFEST])
    except ValidationError as error:
        raise InputError(
            f"{layout.MANIFEST} is invalid, or from a later release: {explain(error)}"
        ) from None
    try:
        summary = json.loads(content[layout.SUMMARY])
    except (ValueError, RecursionError):
        raise InputError(f"{layout.SUMMARY} is not valid JSON") from None
    answers = _inflate(content[layout.ANSWERS])
    lines = parse_lines(answers.split(b"\n"), Line, layout.ANSWERS)
    return Submission(
        folder, manifest, lines, sha256(answers), summary, content[layout.EVAL_RESULTS]
    )
