"""Read, write and hash files. Every stored format uses these helpers."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from braintrace_eval.core.errors import InputError, explain

Stored = TypeVar("Stored", bound=BaseModel)  # a record that is read from JSON
MIB = 2**20


def sha256(content: bytes | str) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()


def digest(*parts: object) -> str:
    """Hash JSON-serialisable values. The hash is the same in every process and release."""
    return sha256(json.dumps(parts, sort_keys=True))


def well_formed(text: str) -> str:
    """Replace unpaired surrogates in a text with "?", so that the text can be saved as UTF-8.

    JSON can carry half of a surrogate pair, but UTF-8 cannot.
    """
    return text if text.isascii() else text.encode(errors="replace").decode()


def write_atomically(
    path: Path | str, content: bytes | str | Iterable[str], *, sync: bool = True
) -> None:
    """Write a file so that readers see the old content or all of the new, never a part.

    With `sync`, the content is flushed to the disk first, so this holds even after a power cut.
    """
    folder = os.path.dirname(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".{os.urandom(8).hex()}.part")
    try:
        with open(temporary, "wb") as file:
            for part in [content] if isinstance(content, bytes | str) else content:
                file.write(part.encode() if isinstance(part, str) else part)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        Path(temporary).unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            error.filename = str(path)  # a full disk's error names no file
        raise


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_lines(path: Path, records: Iterable[BaseModel]) -> None:
    """Write records to a JSON Lines file, atomically."""
    write_atomically(path, (record.model_dump_json() + "\n" for record in records))


def read_bytes(path: Path, limit: int) -> bytes:
    """Return a file's bytes, or raise `InputError` if it is unreadable or over `limit` bytes."""
    try:
        if path.stat().st_size <= limit:
            with path.open("rb") as file:
                return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    raise InputError(f"{path} is over the limit of {limit // MIB:,} MiB for this kind of file.")


def read_text(path: Path, limit: int) -> str:
    """Read a UTF-8 or UTF-16 file and return its text. The encoding is detected.

    Raise `InputError` if the file is unreadable, undecodable or larger than `limit` bytes.
    """
    data = read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the encoding is not UTF-8 or UTF-16. "
            "Save it as UTF-8 text (in Excel: CSV UTF-8)."
        ) from None


def each_line(
    lines: Iterable[str | bytes], shape: type[Stored], source: object
) -> Iterator[Stored]:
    """Parse JSON Lines lazily, and yield each non-blank line as a record of type `shape`.

    An invalid line raises an `InputError` that names `source` and the line number.
    """
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield shape.model_validate_json(line)
            except ValidationError as error:
                raise InputError(f"{source}, line {number}: {explain(error)}") from None


def parse_lines(lines: Iterable[str | bytes], shape: type[Stored], source: object) -> list[Stored]:
    """Parse the non-blank lines of JSON Lines into a list of records of type `shape`.

    An invalid line raises an `InputError` that names `source` and the line number.
    """
    return list(each_line(lines, shape, source))
