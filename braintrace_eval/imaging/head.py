"""A scan at low resolution, for finding how the head lies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import Volume

_COARSE_MM = 3
_SMALLEST_HEAD = 200  # mL
_ALIKE, _CLEARLY_BETTER = 0.8, 0.02  # correlations


class CoarseHead(NamedTuple):
    clipped: NDArray[np.float32]  # so that a bright lesion or a ring of fat decides nothing
    in_head: NDArray[np.bool_]
    grid: Grid

    @classmethod
    def of(cls, volume: Volume) -> "CoarseHead":
        grid = Grid.of(volume.header)
        steps = np.maximum(1, (_COARSE_MM / grid.spacing + 0.01).astype(int))
        ras = grid.in_ras(volume.stored)
        values = volume.scaled(ras[:: steps[0], :: steps[1], :: steps[2]]).astype(np.float32)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        in_head = values > 0.1 * np.percentile(values, 90)
        brightest = np.percentile(values[in_head], 80) if in_head.any() else 0
        coarse = Grid(values.shape, grid.affine @ np.diag([*steps, 1]))
        return cls(values.clip(0, brightest), in_head, coarse)

    @property
    def is_whole(self) -> bool:
        return int(np.count_nonzero(self.in_head)) * self.grid.voxel_ml >= _SMALLEST_HEAD

    def is_shifted_from(self, other: "CoarseHead") -> bool:
        """Whether, on their one grid, the two would clearly match better a voxel or more apart."""
        first, second = (head.clipped - head.clipped.mean() for head in (self, other))
        scale = float(np.linalg.norm(first) * np.linalg.norm(second))
        if not (self.is_whole and other.is_whole and scale):
            return False
        by_shift = fft.irfftn(fft.rfftn(first) * fft.rfftn(second).conj(), first.shape) / scale
        return bool(by_shift.max() > max(_ALIKE, by_shift[0, 0, 0] + _CLEARLY_BETTER))
