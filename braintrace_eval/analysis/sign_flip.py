"""This module implements the paired sign-flip test, and the interval that inverts it.

A patient's lead is the first run's number of correct answers minus the second run's. If the two
runs are equally good, each lead is as likely to be negative as positive.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from braintrace_eval.analysis.intervals import SEED, Z_95, Cluster, Interval, mean, wilson

SIGNIFICANCE = 0.05

_MAX_SUBSETS = 10_000
_MIN_LEADS = 6  # with fewer, the test cannot reach 5%
_LEADS_FOR_POWER = 8  # with this many expected, six or more occur four times in five
_Z_80 = 0.8416212335729143


@lru_cache(maxsize=2048)
def _heads_in(tosses: int) -> NDArray[np.float64]:
    """Return the probability of each number of heads, from 0 to `tosses`, with a fair coin."""
    from scipy.special import gammaln

    heads = np.arange(tosses + 1)
    ways = gammaln(tosses + 1) - gammaln(heads + 1) - gammaln(tosses - heads + 1)
    return np.asarray(np.exp(ways - tosses * math.log(2)))


def sign_flip_p(leads: ArrayLike) -> float:
    """Return the exact two-sided p-value of the sign-flip test.

    `leads` holds each patient's difference in correct answers between two runs, as integers.
    """
    whole = np.asarray(leads, int)
    chances = np.ones(1)  # the probability of each sum of the leads that favour the first run
    for size, count in enumerate(np.bincount(np.abs(whole)).tolist()):
        if size and count:
            spread = np.zeros(size * count + 1)
            spread[::size] = _heads_in(count)
            chances = np.convolve(chances, spread)
    margins = 2 * np.arange(chances.size) - (chances.size - 1)
    return min(1.0, float(chances[np.abs(margins) >= abs(whole.sum())].sum()))


def p_of_a_lead(leads: ArrayLike) -> float:
    """Return the sign-flip test's p-value if the first of two runs is ahead, and 1 otherwise.

    `leads` holds each patient's difference in correct answers, first run minus second.
    """
    return sign_flip_p(leads) if np.sum(leads) > 0 else 1.0


def _subsets(counts: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the sets of patients whose leads the test flips, and each set's probability.

    `counts` has the number of patients of each kind. A set is a row that says how many patients of
    each kind it has. If there are over 10,000 sets, a random sample is returned.
    """
    if math.prod(count + 1 for count in counts) > _MAX_SUBSETS:
        # The legacy generator's stream is frozen, so any NumPy reproduces a published interval.
        drawn = np.random.RandomState(SEED).binomial(counts, 0.5, (_MAX_SUBSETS, len(counts)))
        return drawn, np.full(_MAX_SUBSETS, 1 / _MAX_SUBSETS)
    every = np.indices([count + 1 for count in counts]).reshape(len(counts), -1)
    chances = [_heads_in(count)[picked] for count, picked in zip(counts, every, strict=True)]
    return every.T, np.prod(chances, axis=0)


def _subset_means(clusters: Sequence[Cluster]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the sorted mean lead of each non-empty set of patients, and each set's probability.

    Each cluster is one patient's `(lead, instances)`. If the sets are too many, they are sampled.
    """
    kinds, counts = zip(*sorted(Counter(clusters).items()), strict=True)
    subsets, chances = _subsets(counts)
    leads, instances = (subsets @ np.array(kinds)).T
    means, chances = leads[instances > 0] / instances[instances > 0], chances[instances > 0]
    order = np.argsort(means)
    return means[order], chances[order]


def _are_nearly_all_alike(clusters: Sequence[Cluster]) -> bool:
    ((_, alike),) = Counter(lead / count for lead, count in clusters).most_common(1)
    return len(clusters) - alike < _MIN_LEADS


def sign_flip_interval(clusters: Sequence[Cluster], p: float) -> Interval:
    """Return the 95% interval for a paired difference, by inverting the sign-flip test.

    Each cluster is one patient's `(lead, instances)`, and `p` is the test's p-value. The interval
    holds the differences that the test would not reject, so it excludes zero exactly when p < 0.05.
    With fewer than six patients, it is -1 to 1.

    Subtract a supposed difference from every lead. Flipping a set of patients then raises the total
    exactly when that set's mean lead is below the supposed difference. So the interval runs between
    the 2.5% and 97.5% points of the mean lead in a random set of patients.
    """
    difference = mean(clusters)
    if difference < 0:
        low, high = sign_flip_interval([(-lead, count) for lead, count in clusters], p)
        return 0.0 - high, 0.0 - low  # not -0.0
    if len(clusters) < _MIN_LEADS:
        return -1.0, 1.0
    means, chances = _subset_means(clusters)
    tail = SIGNIFICANCE / 2 - 0.5 ** len(clusters)  # flipping no patient ties with the data
    low = float(means[np.searchsorted(chances.cumsum(), tail)])
    high = float(means[-1 - np.searchsorted(chances[::-1].cumsum(), tail)])

    is_significant = p < SIGNIFICANCE
    if _are_nearly_all_alike(clusters):  # that would give no width, and so claim certainty
        unseen = wilson(0, len(clusters))[1]  # the share of patients who could still differ
        worst_unseen = 0 if is_significant else -1
        low = min(low, difference + unseen * (worst_unseen - difference))
        high = max(high, difference + unseen * (1 - difference))
    # If the sets were sampled, an end can fall just on the wrong side of zero for the exact p.
    low = max(low, float(means[means > 0][0])) if is_significant else min(low, 0.0)
    return low, high


def detectable(ends: Interval, instances: int) -> float | None:
    """Return the smallest true difference that a paired test would find about three times in four.

    It is estimated from the test's 95% interval and number of instances. Return None if no
    difference is large enough. The formula is the one for 80% power, but the real power is lower,
    because runs that differ also vary more.
    """
    standard_error = (ends[1] - ends[0]) / (2 * Z_95)
    least = max((Z_95 + _Z_80) * standard_error, _LEADS_FOR_POWER / instances)
    return least if least <= 1 else None
