"""Reading, writing and hashing, in the ways that every stored format shares."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from braintrace_eval.core.errors import InputError, explain

Stored = TypeVar("Stored", bound=BaseModel)  # of a record that is read from JSON
MIB = 2**20


def sha256(content: bytes | str) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same in every process and release."""
    return sha256(json.dumps(parts, sort_keys=True))


def well_formed(text: str) -> str:
    """JSON can carry half a surrogate pair, which UTF-8 cannot store."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def write_atomically(
    path: Path | str, content: bytes | str | Iterable[str], *, sync: bool = True
) -> None:
    """Readers see the old file or the whole new one, whenever the writer dies."""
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
    write_atomically(path, (record.model_dump_json() + "\n" for record in records))


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size <= limit:
            with path.open("rb") as file:
                return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    raise InputError(f"{path} is over the limit of {limit // MIB:,} MiB for this kind of file.")


def read_text(path: Path, limit: int) -> str:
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
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield shape.model_validate_json(line)
            except ValidationError as error:
                raise InputError(f"{source}, line {number}: {explain(error)}") from None


def parse_lines(lines: Iterable[str | bytes], shape: type[Stored], source: object) -> list[Stored]:
    return list(each_line(lines, shape, source))
