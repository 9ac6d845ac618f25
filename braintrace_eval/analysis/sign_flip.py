"""The paired test, and the interval that inverts it.

If two runs are alike, each patient's lead is as likely to be reversed.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from braintrace_eval.analysis.intervals import SEED, Z_95, Cluster, Interval, mean, wilson

SIGNIFICANCE = 0.05

_MOST_SUBSETS = 10_000
_FEWEST_LEADS = 6  # with fewer, the test cannot reach 5%
_LEADS_FOR_POWER = 8  # expected, for six or more to turn up four times in five
_Z_80 = 0.8416212335729143


@lru_cache(maxsize=2048)
def _heads_in(tosses: int) -> NDArray[np.float64]:
    """The chance of each number of heads."""
    from scipy.special import gammaln

    heads = np.arange(tosses + 1)
    ways = gammaln(tosses + 1) - gammaln(heads + 1) - gammaln(tosses - heads + 1)
    return np.asarray(np.exp(ways - tosses * math.log(2)))


def sign_flip_p(leads: ArrayLike) -> float:
    """The exact two-sided p-value, from each patient's lead in right answers."""
    whole = np.asarray(leads, int)
    chances = np.ones(1)  # of each sum of the leads that fall to the first run
    for size, count in enumerate(np.bincount(np.abs(whole)).tolist()):
        if size and count:
            spread = np.zeros(size * count + 1)
            spread[::size] = _heads_in(count)
            chances = np.convolve(chances, spread)
    margins = 2 * np.arange(chances.size) - (chances.size - 1)
    return min(1.0, float(chances[np.abs(margins) >= abs(whole.sum())].sum()))


def p_of_a_lead(leads: ArrayLike) -> float:
    """As `sign_flip_p`, but 1 unless the first run is ahead."""
    return sign_flip_p(leads) if np.sum(leads) > 0 else 1.0


def _subsets(counts: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Sets of patients to reverse, as how many of each kind, with each set's chance."""
    if math.prod(count + 1 for count in counts) > _MOST_SUBSETS:
        # The legacy generator's stream is frozen, so any NumPy reproduces a published interval.
        drawn = np.random.RandomState(SEED).binomial(counts, 0.5, (_MOST_SUBSETS, len(counts)))
        return drawn, np.full(_MOST_SUBSETS, 1 / _MOST_SUBSETS)
    every = np.indices([count + 1 for count in counts]).reshape(len(counts), -1)
    chances = [_heads_in(count)[picked] for count, picked in zip(counts, every, strict=True)]
    return every.T, np.prod(chances, axis=0)


def _subset_means(clusters: Sequence[Cluster]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean lead in each non-empty set of patients, in rising order, with the set's chance."""
    kinds, counts = zip(*sorted(Counter(clusters).items()), strict=True)
    subsets, chances = _subsets(counts)
    leads, instances = (subsets @ np.array(kinds)).T
    means, chances = leads[instances > 0] / instances[instances > 0], chances[instances > 0]
    order = np.argsort(means)
    return means[order], chances[order]


def _are_nearly_all_alike(clusters: Sequence[Cluster]) -> bool:
    ((_, alike),) = Counter(lead / count for lead, count in clusters).most_common(1)
    return len(clusters) - alike < _FEWEST_LEADS


def sign_flip_interval(clusters: Sequence[Cluster], p: float) -> Interval:
    """The differences that the test would not reject. It leaves out zero exactly when p < 5%.

    Take a supposed difference from every lead. Reversing a set of patients then raises the total
    just when that set's mean lead is below the supposed one. So the interval runs between the 2.5%
    and 97.5% points of the mean lead in a random set of patients.
    """
    difference = mean(clusters)
    if difference < 0:
        low, high = sign_flip_interval([(-lead, count) for lead, count in clusters], p)
        return 0.0 - high, 0.0 - low  # not -0.0
    if len(clusters) < _FEWEST_LEADS:
        return -1.0, 1.0
    means, chances = _subset_means(clusters)
    tail = SIGNIFICANCE / 2 - 0.5 ** len(clusters)  # reversing nobody ties with what was seen
    low = float(means[np.searchsorted(chances.cumsum(), tail)])
    high = float(means[-1 - np.searchsorted(chances[::-1].cumsum(), tail)])

    is_significant = p < SIGNIFICANCE
    if _are_nearly_all_alike(clusters):  # that would give no width, and so claim certainty
        unseen = wilson(0, len(clusters))[1]  # the share of patients who could still differ
        worst_unseen = 0 if is_significant else -1
        low = min(low, difference + unseen * (worst_unseen - difference))
        high = max(high, difference + unseen * (1 - difference))
    # Where sets were drawn, an end can land a hair across zero from where the exact p puts it.
    low = max(low, float(means[means > 0][0])) if is_significant else min(low, 0.0)
    return low, high


def detectable(ends: Interval, instances: int) -> float | None:
    """The least true difference that the test would find about three times in four, if any.

    The formula is that for 80% power. It gives less, since runs that differ also vary more.
    """
    standard_error = (ends[1] - ends[0]) / (2 * Z_95)
    least = max((Z_95 + _Z_80) * standard_error, _LEADS_FOR_POWER / instances)
    return least if least <= 1 else None
