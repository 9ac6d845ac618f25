"""Voxel values to grey levels, and grey levels to PNG."""

import struct
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from braintrace_eval.evidence.nifti import Volume

Pixels = NDArray[np.uint8]

LONGEST_SIDE = 512
PNG_END = b"IEND\xaeB`\x82"


def percentile_neighbours(count: int, percent: int) -> tuple[int, int, float]:
    """The two ranks that NumPy's default percentile lies between, and how far along."""
    position = (count - 1) * (percent / 100)
    below = int(position)
    return below, min(below + 1, count - 1), position - below


def between(low: float, high: float, fraction: float) -> float:
    """NumPy's interpolation, to the last bit."""
    if fraction >= 0.5:
        return high - (high - low) * (1 - fraction)
    return low + (high - low) * fraction


def _percentile(ordered: NDArray[Any], percent: int) -> float:
    below, above, fraction = percentile_neighbours(ordered.size, percent)
    return between(float(ordered[below]), float(ordered[above]), fraction)


def to_unit_range(values: NDArray[Any], low: float, high: float, dtype: type) -> NDArray[Any]:
    """`(values - low) / (high - low)`, clipped to 0..1. NaN becomes 0."""
    with np.errstate(all="ignore"):
        unit: NDArray[Any] = values.astype(dtype)
        unit -= low
        unit /= max(high - low, 1e-6)
        np.clip(unit, 0, 1, out=unit)
    if np.isnan(unit.max()):
        np.nan_to_num(unit, copy=False)
    return unit


def window(values: NDArray[Any]) -> Pixels:
    """A 2D array scaled between the 1st and 99th percentiles of its values above zero."""
    # One contiguous copy in the stored type makes each later pass cheap.
    values = np.asarray(values, values.dtype.newbyteorder("="), order="F")
    flat = values.ravel(order="F")
    positive = flat[flat > 0]
    if positive.size:
        positive.sort()  # faster than `np.percentile`, which selects four ranks in turn
        low, high = _percentile(positive, 1), _percentile(positive, 99)
    else:
        low, high = float(flat.min()), float(flat.max())
    unit = to_unit_range(values, low, high, np.float64)
    unit *= 255
    return unit.astype(np.uint8)


def project(volume: Volume, axis: int, *, skip_nan: bool) -> NDArray[Any]:
    """The stored values whose scaled values are the greatest along `axis`."""
    falling = volume.header.slope < 0
    greatest: NDArray[Any] = (np.minimum if falling else np.maximum).reduce(volume.stored, axis)
    if skip_nan and np.isnan(greatest).any():
        greatest = (np.fmin if falling else np.fmax).reduce(volume.stored, axis)
    return greatest


def _chunk(kind: bytes, data: bytes) -> bytes:
    body = kind + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", isal_zlib.crc32(body))


def encode_png(pixels: Pixels) -> bytes:
    """One fixed filter and ISA-L: as small as Pillow's fastest PNG, in a tenth of the time."""
    height, width = pixels.shape
    rows = np.empty((height, width + 1), np.uint8)
    rows[:, 0] = 2  # the filter "up": each row less the one above
    rows[0, 1:] = pixels[0]
    np.subtract(pixels[1:], pixels[:-1], out=rows[1:, 1:])
    return (
        b"\x89PNG\r\n\x1a\n"
        + _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
        + _chunk(b"IDAT", isal_zlib.compress(rows.data, 1))
        + _chunk(b"IEND", b"")
    )
