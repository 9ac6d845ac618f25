"""This module converts voxel values to grey levels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.imaging.nifti import Volume

Pixels = NDArray[np.uint8]

LONGEST_SIDE = 512


def percentile(
    ordered: NDArray[Any], percent: int, scaled: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray
) -> float:
    """Return a percentile of sorted values, exactly as NumPy's default method computes it.

    The function `scaled` is applied only to the two values that are interpolated.
    """
    position = (ordered.size - 1) * (percent / 100)
    below = int(position)
    above, fraction = min(below + 1, ordered.size - 1), position - below
    low, high = map(float, scaled(ordered[[below, above]]))
    if fraction >= 0.5:
        return high - (high - low) * (1 - fraction)
    return low + (high - low) * fraction


def to_unit_range(values: NDArray[Any], low: float, high: float, dtype: type) -> NDArray[Any]:
    """Map values linearly from `low`..`high` to 0..1, clipping the rest. NaN becomes 0."""
    with np.errstate(all="ignore"):
        unit: NDArray[Any] = values.astype(dtype)
        unit -= low
        unit /= max(high - low, 1e-6)
        np.clip(unit, 0, 1, out=unit)
    if np.isnan(unit.max()):
        np.nan_to_num(unit, copy=False)
    return unit


def grey_levels(values: NDArray[Any], black: float, white: float) -> Pixels:
    """Map values linearly from `black`..`white` to 8-bit grey levels."""
    unit = to_unit_range(values, black, white, np.float64)
    unit *= 255
    return unit.astype(np.uint8)


def window(values: NDArray[Any]) -> Pixels:
    """Convert a 2D array to grey levels, from the 1st to the 99th percentile of positive values.

    If no value is positive, the minimum and maximum are used.
    """
    # One contiguous copy in the stored type makes each later pass cheap.
    values = np.asarray(values, values.dtype.newbyteorder("="), order="F")
    flat = values.ravel(order="F")
    positive = flat[flat > 0]
    if positive.size:
        if positive.itemsize < 4:  # most processors have a vector sort for wider types only
            positive = positive.astype(np.float32)
        positive.sort()  # faster than `np.percentile`, which selects four ranks in turn
        low, high = percentile(positive, 1), percentile(positive, 99)
    else:
        low, high = float(flat.min()), float(flat.max())
    return grey_levels(values, low, high)


def project(volume: Volume, axis: int, *, skip_nan: bool) -> NDArray[Any]:
    """Return a volume's maximum intensity projection along an array axis, as unscaled values.

    With `skip_nan`, NaN voxels are ignored.
    """
    falling = volume.header.slope < 0
    greatest: NDArray[Any] = (np.minimum if falling else np.maximum).reduce(volume.stored, axis)
    if skip_nan and np.isnan(greatest).any():
        greatest = (np.fmin if falling else np.fmax).reduce(volume.stored, axis)
    return greatest
