"""This module encodes grey images as PNG, faster than Pillow does.

Pillow's encoder takes nine times as long, even at its fastest level. That would add about a fifth
of the cost of decompressing the scans. `scripts/benchmark_render.py` measures both.
"""

import struct

import numpy as np
from isal import isal_zlib
from xxhash import xxh3_128_hexdigest

from braintrace_eval.imaging.pixels import Pixels

PNG_END = b"IEND\xaeB`\x82"
HEAD_LENGTH = 96  # bytes that hold an image's size, and its pixels' hash if it has one

_HASH_CHUNK = b"tEXtpixels\0"
_HASH_DIGITS = 32


def hash_of(pixels: Pixels) -> str:
    """Return a hash of an image's pixels, which does not depend on the file's encoder."""
    return xxh3_128_hexdigest(repr(pixels.shape).encode() + pixels.tobytes())


def stated_hash(head: bytes) -> str | None:
    """Read the pixel hash that `encode_png` stored in a PNG's first bytes, or return None.

    This avoids decoding the image.
    """
    return head.partition(_HASH_CHUNK)[2][:_HASH_DIGITS].decode() or None


def stated_size(head: bytes) -> tuple[int, int]:
    """Read a PNG's width and height from its first bytes."""
    return struct.unpack_from(">II", head, 16)


def _chunk(kind: bytes, data: bytes) -> bytes:
    body = kind + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", isal_zlib.crc32(body))


def encode_png(pixels: Pixels) -> bytes:
    """Encode a grey image as a PNG that also stores a hash of its pixels.

    One fixed filter and ISA-L give a file about as small as Pillow's at its fastest level.
    """
    pixels = np.ascontiguousarray(pixels)
    height, width = pixels.shape
    rows = np.empty((height, width + 1), np.uint8)
    rows[:, 0] = 2  # the PNG filter "up": each row minus the row above
    rows[0, 1:] = pixels[0]
    np.subtract(pixels[1:], pixels[:-1], out=rows[1:, 1:])
    return (
        b"\x89PNG\r\n\x1a\n"
        + _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
        + _chunk(b"tEXt", b"pixels\0" + hash_of(pixels).encode())
        + _chunk(b"IDAT", isal_zlib.compress(rows.data, 1))
        + _chunk(b"IEND", b"")
    )
