"""MR-RATE in a local folder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from braintrace_eval.files import sha256
from braintrace_eval.imaging.nifti import SIZE_LIMIT, DamagedFileError
from braintrace_eval.sources.mr_rate.archive import list_members, read_member, with_own_checksum
from braintrace_eval.sources.mr_rate.discovery import CENTRE_FOLDER, VOLUME_FOLDERS, find_studies
from braintrace_eval.sources.source import Found, SeriesFile, is_centre, is_volume


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DamagedFileError(f"{error.strerror} ({error.filename})") from None


def read_range(path: str, start: int, end: int) -> bytes:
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


def _loose_file(location: str, path: str) -> SeriesFile:
    full = f"{location}/{path}"
    size = os.path.getsize(full)
    # A gzip file ends with the checksum of its content, so a copy keeps its fingerprint.
    gzipped = path.lower().endswith(".gz")
    content = read_range(full, max(0, size - 1024), size) if gzipped else _stamp(full)
    folder, _, name = path.partition("/")
    centre = is_centre(name) if folder == "coreg_img" else folder == CENTRE_FOLDER
    return SeriesFile(path, centre, size, f"{sha256(content)[:12]}{size:x}")


class DiskSource:
    listing_threads = 1

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)

    def find(self, patient_of: Mapping[str, str]) -> Found:
        return find_studies(self.root, patient_of)

    def stamp(self, location: str) -> str:
        with _as_damage():
            if location.endswith(".zip"):
                return _stamp(location)
            return sha256(str([(p, _stamp(f"{location}/{p}")) for p in _volume_paths(location)]))

    def files(self, location: str) -> list[SeriesFile]:
        with _as_damage():
            if location.endswith(".zip"):
                read = partial(read_range, location)
                members = list_members(read, os.path.getsize(location))
                return [with_own_checksum(read, file) for file in members]
            return [_loose_file(location, path) for path in _volume_paths(location)]

    def read(self, location: str, file: SeriesFile, limit: int | None = None) -> bytes | memoryview:
        with _as_damage():
            if file.member:
                return read_member(partial(read_range, location), file, limit)
            return read_range(f"{location}/{file.path}", 0, min(file.size, limit or SIZE_LIMIT))
