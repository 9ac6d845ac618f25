"""The paired test: if two runs are alike, each patient's lead is as likely to be reversed."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

SIGNIFICANCE = 0.05


@lru_cache(maxsize=2048)
def _heads_in(tosses: int) -> NDArray[np.float64]:
    """The chance of each number of heads."""
    from scipy.special import gammaln

    heads = np.arange(tosses + 1)
    ways = gammaln(tosses + 1) - gammaln(heads + 1) - gammaln(tosses - heads + 1)
    return np.asarray(np.exp(ways - tosses * math.log(2)))


def sign_flip_p(leads: ArrayLike) -> float:
    """Exact and two-sided, from each patient's lead in right answers."""
    whole = np.asarray(leads, int)
    chances = np.ones(1)  # of each sum of the leads that fall to the first run
    for size, count in enumerate(np.bincount(np.abs(whole)).tolist()):
        if size and count:
            spread = np.zeros(size * count + 1)
            spread[::size] = _heads_in(count)
            chances = np.convolve(chances, spread)
    margins = 2 * np.arange(chances.size) - (chances.size - 1)
    return min(1.0, float(chances[np.abs(margins) >= abs(whole.sum())].sum()))
