"""Study zips, read in place through byte ranges, so that disk and Hub share the code."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable

from braintrace_eval.imaging.nifti import SIZE_LIMIT, DamagedFileError
from braintrace_eval.sources.source import Member, SeriesFile, is_centre, is_volume

ReadRange = Callable[[int, int], bytes]

_TAIL = 4096  # holds the directory of a study's zip, so that listing is one request
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_HEADER_ROOM = 1024


class _RangeFile(io.RawIOBase):
    def __init__(self, read: ReadRange, size: int) -> None:
        self._read, self._size, self._position = read, size, 0
        self._tail_start = max(0, size - _TAIL)
        self._tail = read(self._tail_start, size) if size else b""

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._size)
        self._position = self._size if size < 0 else min(self._size, start + size)
        if start < self._tail_start:
            return self._read(start, self._position)
        return self._tail[start - self._tail_start : self._position - self._tail_start]


def list_members(read: ReadRange, size: int) -> list[SeriesFile]:
    try:
        with zipfile.ZipFile(_RangeFile(read, size)) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise DamagedFileError("the zip is cut short or is no zip") from None
    ends = [entry.header_offset for entry in entries[1:]] + [size]
    files = []
    for entry, end in zip(entries, ends, strict=False):
        path = entry.filename.replace("\\", "/")
        folder, _, name = path.rpartition("/")
        if folder.rpartition("/")[2] == "coreg_img" and is_volume(name):
            member = Member(entry.header_offset, end, entry.compress_type, entry.CRC)
            fingerprint = f"{entry.CRC:08x}{entry.file_size:x}"
            files.append(
                SeriesFile(path, is_centre(name), entry.compress_size, fingerprint, member)
            )
    return files


def _content_offset(block: bytes) -> int:
    if len(block) < _LOCAL_HEADER.size or not block.startswith(b"PK\x03\x04"):
        raise DamagedFileError("the zip's directory is damaged")
    _, name_length, extra_length = _LOCAL_HEADER.unpack_from(block)
    return _LOCAL_HEADER.size + int(name_length + extra_length)


def with_own_checksum(read: ReadRange, file: SeriesFile) -> SeriesFile:
    """Adds gzip's CRC to the fingerprint: where gzip only stores, the zip's CRC misses changes."""
    assert file.member
    start = max(0, file.member.start)
    try:
        end = start + _content_offset(read(start, start + _LOCAL_HEADER.size)) + file.size
    except DamagedFileError:
        return file  # reported if the file is ever needed
    return file._replace(fingerprint=file.fingerprint + read(end - 8, end - 4).hex())


def read_member(read: ReadRange, file: SeriesFile, limit: int | None) -> bytes | memoryview:
    assert file.member
    start, end, method, crc = file.member
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DamagedFileError("the zip uses a compression other than deflate; unzip it")
    if start < 0 or file.size > SIZE_LIMIT:
        raise DamagedFileError("the zip's directory is damaged")
    block = read(start, min(end, start + _LOCAL_HEADER_ROOM + limit) if limit else end)
    first = _content_offset(block)
    content: bytes | memoryview = memoryview(block)[first : first + file.size]
    if method == zipfile.ZIP_DEFLATED:
        try:
            content = zlib.decompressobj(-15).decompress(content, limit or SIZE_LIMIT)
        except zlib.error:
            raise DamagedFileError("the zip member is corrupt") from None
    # A gzip file has its own checksum, which inflating checks.
    if not limit and content[:2] != b"\x1f\x8b" and zlib.crc32(content) != crc:
        raise DamagedFileError("the zip member fails its checksum")
    return content
