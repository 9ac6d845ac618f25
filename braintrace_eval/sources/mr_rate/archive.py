"""This module reads an MRI study's zip without unpacking it, from disk or from the Hub."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from braintrace_eval.core.errors import BrainTraceError, explain
from braintrace_eval.imaging.nifti import GZIP_MAGIC, SIZE_LIMIT, DamagedFileError
from braintrace_eval.sources.loose_files import is_volume
from braintrace_eval.sources.mr_rate.naming import in_order, series_at
from braintrace_eval.sources.source import Series

# RuntimeError is how `zipfile` refuses a password or a method of compression.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, KeyError)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except BrainTraceError:  # the Hub's fault, not the zip's
        raise
    except _ZIP_ERRORS as error:
        raise DamagedFileError(f"the zip is cut short or corrupt ({explain(error)})") from None


def _volumes(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = {}
    for member in archive.infolist():
        path = member.filename.replace("\\", "/")
        folder, _, name = path.rpartition("/")
        if folder.rpartition("/")[2] == "coreg_img" and is_volume(name):
            members[path] = member
    return members


def _gzip_checksum(archive: zipfile.ZipFile, file: IO[bytes], member: zipfile.ZipInfo) -> str:
    """Return the gzip checksum at the end of a zip member in hex, or "" if it cannot be read.

    The rest of the member is not read.
    """
    try:
        with archive.open(member):  # which leaves `file` at the member's first byte
            file.seek(file.tell() + member.compress_size - 8)
            return file.read(4).hex()
    except _ZIP_ERRORS:
        return ""  # reported if the member is ever needed


def list_series(file: IO[bytes], *, seeking_is_cheap: bool) -> list[Series]:
    """List the co-registered MRI series in an open zip file, in order of preference.

    A zip's checksums can miss a change, so each fingerprint also includes gzip's checksum if
    seeking is cheap.
    """
    found = []
    with _opened(file) as archive:
        for path, member in _volumes(archive).items():
            fingerprint = f"{member.CRC:08x}{member.file_size:x}"
            if seeking_is_cheap:
                fingerprint += _gzip_checksum(archive, file, member)
            found.append(series_at(path, member.compress_size, fingerprint))
    return in_order(found)


def _starts_as_gzip(file: IO[bytes]) -> bool:
    start = file.tell()
    head = file.read(len(GZIP_MAGIC))
    file.seek(start)
    return head == GZIP_MAGIC


def read_series(file: IO[bytes], series: Series, limit: int | None) -> bytes:
    """Return the bytes of an MRI series' NIfTI file in an open zip, or only the first `limit`."""
    with _opened(file) as archive:
        member = _volumes(archive)[series.path]
        if member.file_size > SIZE_LIMIT:
            raise DamagedFileError("it is over the limit of 4 GiB")
        with archive.open(member) as content:
            # Skip the zip's checksum, which would slow rendering by a tenth. Decompression verifies
            # gzip's checksum anyway.
            if member.compress_type == zipfile.ZIP_STORED and _starts_as_gzip(file):
                return file.read(min(limit or member.file_size, member.file_size))
            return content.read(limit or member.file_size)
