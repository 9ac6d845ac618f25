"""MR-RATE in a local folder."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from braintrace_eval.files import sha256
from braintrace_eval.imaging.nifti import (
    HEADER_WITHIN,
    SIZE_LIMIT,
    DamagedFileError,
    ends_with_own_checksum,
)
from braintrace_eval.sources.mr_rate.archive import list_series, read_series
from braintrace_eval.sources.mr_rate.discovery import find_studies
from braintrace_eval.sources.mr_rate.naming import VOLUME_FOLDERS, in_order, is_volume, series_at
from braintrace_eval.sources.source import Found, Series

_TAIL = 1024


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DamagedFileError(f"{error.strerror} ({error.filename})") from None


def _read_range(path: str, start: int, end: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(end - start)


def _stamp(path: str) -> str:
    status = os.stat(path)
    # The change time catches a replacement that keeps the size and modification time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _volume_paths(location: str) -> list[str]:
    folders = [part for part in VOLUME_FOLDERS if os.path.isdir(f"{location}/{part}")]
    return sorted(
        f"{folder}/{name}"
        for folder in (folders[:1] if "coreg_img" in folders else folders)
        for name in os.listdir(f"{location}/{folder}")
        if is_volume(name)
    )


def _loose_file(location: str, path: str) -> Series:
    """The fingerprint is of the content, whatever the name claims, and a copy keeps it."""
    with open(f"{location}/{path}", "rb") as file:
        head, size = file.read(HEADER_WITHIN), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL))
        tail = file.read()
        if size > SIZE_LIMIT or ends_with_own_checksum(head, tail):  # too large is refused later
            return series_at(path, size, f"{sha256(tail)[:12]}{size:x}")
        file.seek(0)
        return series_at(path, size, hashlib.file_digest(file, "sha256").hexdigest()[:24])


class DiskSource:
    listing_threads = 1

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)

    def find(self, patient_of: Mapping[str, str]) -> Found:
        return find_studies(self.root, patient_of)

    def layout(self, location: str) -> str:
        if location.endswith(".zip"):
            return "zip"
        if not os.path.isdir(f"{location}/coreg_img"):
            return "patients"
        return "merged" if "MR-RATE" in Path(location).parts[-4:] else "folders"

    def stamp(self, location: str) -> str:
        with _as_damage():
            if location.endswith(".zip"):
                return _stamp(location)
            return sha256(str([(p, _stamp(f"{location}/{p}")) for p in _volume_paths(location)]))

    def series(self, location: str) -> list[Series]:
        with _as_damage():
            if not location.endswith(".zip"):
                return in_order(_loose_file(location, path) for path in _volume_paths(location))
            with open(location, "rb") as file:
                return list_series(file, seeking_is_cheap=True)

    def read(self, location: str, series: Series, limit: int | None = None) -> bytes:
        with _as_damage():
            if not location.endswith(".zip"):
                length = min(series.size, limit or SIZE_LIMIT)
                return _read_range(f"{location}/{series.path}", 0, length)
            with open(location, "rb") as file:
                return read_series(file, series, limit)
