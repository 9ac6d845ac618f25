"""This module reads NIfTI files that are stored on disk, outside any archive."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from braintrace_eval.imaging.nifti import (
    HEADER_WITHIN,
    SIZE_LIMIT,
    DamagedFileError,
    ends_with_own_checksum,
)
from braintrace_eval.storage.files import sha256

_TAIL = 1024


@contextmanager
def as_damage() -> Iterator[None]:
    """Convert any `OSError` in a `with` block to a `DamagedFileError`."""
    try:
        yield
    except OSError as error:
        raise DamagedFileError(f"{error.strerror} ({error.filename})") from None


def is_volume(name: str) -> bool:
    """Return whether a file name is that of a NIfTI file that is not hidden."""
    return name.lower().endswith((".nii.gz", ".nii")) and not name.startswith(".")


def first_bytes(path: Path | str, limit: int | None = None) -> bytes:
    """Read a file's first `limit` bytes, or the whole file up to 4 GiB."""
    with as_damage(), open(path, "rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, limit or SIZE_LIMIT))


def stamp_of(path: Path | str) -> str:
    """Return a string that changes when a file is modified, without reading the file."""
    status = os.stat(path)
    # The change time catches a replacement that keeps the size and modification time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def size_and_fingerprint(path: Path | str) -> tuple[int, str]:
    """Return a file's size in bytes, and a fingerprint that survives copying or renaming."""
    with open(path, "rb") as file:
        head, size = file.read(HEADER_WITHIN), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL))
        tail = file.read()
        # A file that is too large is refused later.
        if size > SIZE_LIMIT or ends_with_own_checksum(head, tail):
            return size, f"{sha256(tail)[:12]}{size:x}"
        file.seek(0)
        return size, hashlib.file_digest(file, "sha256").hexdigest()[:24]
