"""This module prepares fixed-size volumes for models that take 3D input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import Volume
from braintrace_eval.imaging.pixels import percentile, to_unit_range
from braintrace_eval.imaging.resampling import Frame

SHAPE = (128, 128, 64)


def _window(volume: Volume) -> tuple[float, float]:
    """Return the 1st and 99th percentiles of a volume's values above zero.

    If no value is above zero, return the minimum and maximum. The stored values are copied at most
    once.
    """
    positive = np.empty(volume.stored.size, volume.stored.dtype.newbyteorder("="))
    count = 0
    for stored in volume.stored.T:
        kept = stored[volume.scaled(stored) > 0]
        positive[count : count + kept.size] = kept
        count += kept.size
    if not count:
        ends = volume.scaled(np.array([volume.stored.min(), volume.stored.max()]))
        return float(ends.min()), float(ends.max())
    positive[:count].sort()
    ordered = positive[:count][:: -1 if volume.header.slope < 0 else 1]
    return percentile(ordered, 1, volume.scaled), percentile(ordered, 99, volume.scaled)


def _samples(length: int, size: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Return the indices and weights that linearly resize an axis from `length` to `size`.

    The first and last samples lie on the first and last voxels. The indices, `(2, size)`, are each
    sample's two neighbouring voxels. The weights, `(size,)`, are those of the second neighbour.
    """
    positions = np.linspace(0, length - 1, size)
    below = positions.astype(np.intp)
    pairs = np.stack([below, np.minimum(below + 1, length - 1)])
    return pairs, (positions - below).astype(np.float32)


def _blend(pair: NDArray[Any], weight: Any) -> Any:
    return pair[0] + (pair[1] - pair[0]) * weight


def resample(volume: Volume, frame: Frame | None = None) -> NDArray[np.float16]:
    """Convert a scan to a RAS array of shape `(128, 128, 64)`, with values from 0 to 1.

    The scan is windowed and resized linearly, within `frame` if one is given. Only the voxels that
    are sampled are converted to floating point.
    """
    low, high = _window(volume)
    if frame:
        steps = (np.array(frame.shape) - 1) / (np.array(SHAPE) - 1)
        values = frame.sample(volume, Grid(SHAPE, frame.grid.affine @ np.diag([*steps, 1])))
        return to_unit_range(values, low, high, np.float32).astype(np.float16)
    ras = Grid.of(volume.header).in_ras(volume.stored)
    (xs, x_weight), (ys, y_weight), (zs, z_weight) = map(_samples, ras.shape, SHAPE)
    out = np.empty(SHAPE, np.float16)
    for z in range(SHAPE[2]):
        corners = ras[np.ix_(xs.ravel(), ys.ravel(), zs[:, z])]
        unit = to_unit_range(volume.scaled(corners), low, high, np.float32)
        plane = _blend(np.moveaxis(unit, 2, 0), z_weight[z]).reshape(2, SHAPE[0], 2, SHAPE[1])
        out[:, :, z] = _blend(np.moveaxis(_blend(plane, x_weight[:, None, None]), 1, 0), y_weight)
    return out
