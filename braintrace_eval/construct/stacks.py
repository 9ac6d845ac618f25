"""Choosing the slices of a stack, by index. Nothing here knows what they show."""

import random
from collections.abc import Collection

from braintrace_eval.imaging.grid import Grid

_LEAST_STEP_MM = 2.5
_HEIGHT_OF_A_BRAIN_MM = 120


def step_in(grid: Grid, axis: int) -> int:
    """How many slices apart the neighbours in a stack are."""
    return max(1, round(_LEAST_STEP_MM / float(grid.spacing[axis])))


def outwards(count: int) -> list[int]:
    """The first `count` offsets from a middle slice: 0, 1, -1, 2, -2 and so on."""
    return [(n + 1) // 2 * (1 if n % 2 else -1) for n in range(count)]


def filled_up(needed: Collection[int], count: int, grid: Grid, axis: int, seed: str) -> list[int]:
    """Slices to add for `count` in all. Their uneven spacing hides which ones were needed."""
    length, rng = grid.shape[axis], random.Random(seed)
    reach = min(0.45 * length, _HEIGHT_OF_A_BRAIN_MM / 2 / float(grid.spacing[axis]))
    spread = [
        min(length - 1, int(length / 2 + reach * (2 * (n + rng.random()) / count - 1)))
        for n in range(count)
    ]
    for index in needed:  # each takes the place of the nearest
        spread.remove(min(spread, key=lambda other: abs(other - index)))
    by_centrality = sorted(range(length), key=lambda index: abs(index - length / 2))
    others = [index for index in dict.fromkeys(spread + by_centrality) if index not in needed]
    return others[: count - len(needed)]
