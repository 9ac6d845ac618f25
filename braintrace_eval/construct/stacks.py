"""This module chooses evenly spaced axial slices, whose spacing says nothing about the answer."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.config.choices import IMAGE_CAP
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import RAS_AXIS, Grid

_AXIAL = RAS_AXIS["axial"]


class Stacks(NamedTuple):
    """These are the stacks of `depth` slices, `stride` apart, in a grid of `length` slices."""

    length: int
    stride: int
    depth: int

    @classmethod
    def of(cls, grid: Grid, visits: int) -> "Stacks":
        """Return the stacks that a question about a number of visits can show of each visit."""
        step_mm = CRITERIA.slice_step_mm if visits == 1 else CRITERIA.slice_step_over_time_mm
        length, stride = grid.shape[_AXIAL], max(1, round(step_mm / grid.rounded_spacing[_AXIAL]))
        return cls(length, stride, max(1, min(IMAGE_CAP // visits, length // stride)))

    def each(self) -> Iterator[range]:
        """Yield the slice indices of each stack, the most central stack first."""
        span = (self.depth - 1) * self.stride + 1
        starts = sorted(
            range(self.length - span + 1), key=lambda at: abs(2 * at + span - self.length)
        )
        return (range(start, start + span, self.stride) for start in starts)

    def levels_cutting(
        self, lesions: Sequence[NDArray[np.float64]], enough: int
    ) -> list[int] | None:
        """Return the best slice of each lesion, in the stack that shows the lesions best.

        `lesions` says how well each slice shows each lesion, from 0 for not at all. Return None
        unless some stack shows every lesion, or `enough` of them.
        """
        scores = np.reshape(lesions, (len(lesions), self.length))

        def quality(stack: range) -> tuple[int, float]:
            best = scores[:, stack].max(1)
            return int(np.count_nonzero(best)), round(float(np.sqrt(best).sum()), 3)

        stack = max(self.each(), key=quality)
        if quality(stack)[0] < min(len(lesions), enough):
            return None
        return sorted({stack[each.argmax()] for each in scores[:, stack] if each.any()})

    def holding(self, levels: Collection[int]) -> range | None:
        """Return the most central stack that has all the given slices, or None."""
        return next((stack for stack in self.each() if all(at in stack for at in levels)), None)


def shown_shares(areas: NDArray[np.intp]) -> NDArray[np.float64]:
    """Convert a lesion's area in each slice to a share of its widest, or to 0 if that is small."""
    shares = areas / max(areas.max(), 1)
    return np.where(shares >= CRITERIA.min_shown_share, shares, 0)
