"""This module decodes NIfTI bytes, decompressing them once and without copying the voxels.

nibabel parses the header.
"""

import gzip
import io
import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

SIZE_LIMIT = 2**32  # bytes, inflated
HEADER_WITHIN = 4096  # bytes of a file, gzipped or not, that hold its header

GZIP_MAGIC = b"\x1f\x8b"
_MAX_DEFLATE_RATIO = 1032
_NIFTI_1, _NIFTI_2 = 348, 540
_STRETCH_TOLERANCE = 0.01


class DamagedFileError(Exception):
    """A file or archive cannot be read. The message gives only the cause, not the path."""


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]  # three axes
    dtype: np.dtype[Any]
    offset: int
    file_size: int
    slope: float
    intercept: float
    parsed: Any

    @property
    def affine(self) -> NDArray[np.float64]:
        try:
            affine = np.asarray(self.parsed.get_best_affine(), np.float64)
        except Exception as error:  # nibabel has several errors for a bad quaternion
            raise DamagedFileError(f"the header's orientation is invalid ({error})") from None
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise DamagedFileError("the header's orientation is invalid")
        return affine

    @property
    def scanner_affine(self) -> NDArray[np.float64]:
        """Return the affine of this NIfTI header that gives the head its true size.

        This is the usual affine, unless the sform stretches the voxels. In that case it is the
        qform, which cannot stretch them, and a missing or unusable qform raises `DamagedFileError`.
        """
        affine, parsed = self.affine, self.parsed
        stretch = np.linalg.norm(affine[:3, :3], axis=0) / parsed.get_zooms()[:3]
        if not parsed["sform_code"] or np.abs(stretch - 1).max() < _STRETCH_TOLERANCE:
            return affine
        with suppress(ValueError):  # raised for a bad quaternion
            qform = np.asarray(parsed.get_qform(), np.float64)
            if parsed["qform_code"] and np.linalg.det(qform) * np.linalg.det(affine) > 0:
                return qform
        raise DamagedFileError("its sform disagrees with its voxel size, and no qform settles it")

    @property
    def unstretching(self) -> NDArray[np.float64]:
        """Return the matrix that maps positions under this header's affine to true size."""
        return np.asarray(self.scanner_affine @ np.linalg.inv(self.affine))


@dataclass(frozen=True)
class Volume:
    """A volume is a 3D scan with its header.

    `stored` has the file's data type and axis order. `scaled` converts it to real values.
    """

    stored: NDArray[Any]
    header: Header

    def scaled(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return stored voxel values, scaled by the slope and intercept in this volume's header."""
        if (self.header.slope, self.header.intercept) == (1, 0):
            return values
        return values.astype(np.float64) * self.header.slope + self.header.intercept


def read_header(content: bytes) -> Header:
    """Parse and validate the header in the first bytes of a NIfTI file, which may be gzipped."""
    from nibabel.nifti1 import Nifti1Header
    from nibabel.nifti2 import Nifti2Header

    if not content:
        raise DamagedFileError("the file is empty (zero bytes)")
    head = bytes(content[:HEADER_WITHIN])
    if head.startswith(GZIP_MAGIC):
        try:
            head = zlib.decompressobj(31).decompress(head, _NIFTI_2)
        except zlib.error:
            raise DamagedFileError("the gzip data is corrupt") from None
    lengths = {int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big")}
    kind: Any
    length, kind = (_NIFTI_2, Nifti2Header) if _NIFTI_2 in lengths else (_NIFTI_1, Nifti1Header)
    if length not in lengths or len(head) < length:
        raise DamagedFileError("it has no whole NIfTI header")
    try:
        parsed = kind(head[:length])
        shape = tuple(int(size) for size in parsed.get_data_shape())
        dtype, (slope, intercept) = parsed.get_data_dtype(), parsed.get_slope_inter()
        offset = parsed.get_data_offset() or length + 4
    except Exception as error:  # nibabel has several errors for a bad header
        raise DamagedFileError(f"the NIfTI header is invalid ({error})") from None
    if len(shape) < 3 or min(shape) < 1 or dtype.kind not in "uif":
        raise DamagedFileError(f"it is not a grey 3D volume (shape {shape}, type {dtype})")
    size = offset + math.prod(shape) * dtype.itemsize
    if size > SIZE_LIMIT:
        raise DamagedFileError(f"its header claims {size:,} bytes, over the limit of 4 GiB")
    return Header(shape[:3], dtype, offset, size, slope or 1.0, intercept or 0.0, parsed)


def ends_with_own_checksum(head: bytes, tail: bytes) -> bool:
    """Return whether a NIfTI file's last bytes hold a checksum of all its voxels.

    This is true if the file is a single gzip member with a valid header. `head` and `tail` are its
    first and last bytes.
    """
    try:
        inflated_size = read_header(head).file_size
    except DamagedFileError:
        return False
    return head.startswith(GZIP_MAGIC) and int.from_bytes(tail[-4:], "little") == inflated_size


def _inflate(content: bytes, size: int) -> bytes | bytearray:
    """Decompress gzip data, verify the whole file's checksum, and return at most `size` bytes."""
    if size > len(content) * _MAX_DEFLATE_RATIO:
        raise DamagedFileError(f"its header claims {size:,} bytes, more than the file can hold")
    try:
        if int.from_bytes(content[-4:], "little") == size:
            return deflate.gzip_decompress(content, size)
        # libdeflate takes one gzip member of known size. Others are rare, or damaged.
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            inflated = stream.read(size)
            while stream.read(2**20):
                if stream.tell() > SIZE_LIMIT:
                    raise DamagedFileError("it inflates to more than the limit of 4 GiB")
            return inflated
    except EOFError:
        raise DamagedFileError("the gzip data is truncated") from None
    except (deflate.DeflateError, gzip.BadGzipFile, zlib.error):
        raise DamagedFileError("the gzip data is corrupt or fails its checksum") from None


def read_volume(content: bytes) -> Volume:
    """Decode the first 3D volume from the bytes of a NIfTI file, which may be gzipped."""
    header = read_header(content)
    data = _inflate(content, header.file_size) if content[:2] == GZIP_MAGIC else content
    if len(data) < header.file_size:
        raise DamagedFileError("the file is truncated: it has fewer voxels than its header says")
    voxels = np.frombuffer(data, header.dtype, math.prod(header.shape), header.offset)
    return Volume(voxels.reshape(header.shape, order="F"), header)
