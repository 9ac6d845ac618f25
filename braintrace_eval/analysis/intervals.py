"""95% intervals for a mean over instances that share patients."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from functools import lru_cache

import numpy as np

Cluster = tuple[float, int]  # one patient's total and number of instances
Interval = tuple[float, float]

RESAMPLES = 2000
SEED = 0
_FEW_PATIENTS = 10
Z_95 = 1.959963984540054


def by_patient(observations: Iterable[tuple[Hashable, float]]) -> list[Cluster]:
    clusters: dict[Hashable, Cluster] = {}
    for patient, value in observations:
        total, count = clusters.get(patient, (0, 0))
        clusters[patient] = (total + value, count + 1)
    return list(clusters.values())


def mean(clusters: Collection[Cluster]) -> float:
    return math.fsum(total for total, _ in clusters) / sum(count for _, count in clusters)


def wilson(rate: float, n: int) -> Interval:
    spread = Z_95**2 / n
    centre = (rate + spread / 2) / (1 + spread)
    half = Z_95 * math.sqrt(rate * (1 - rate) / n + spread / (4 * n)) / (1 + spread)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def tail_probability(patients: int) -> float:
    """The share of resamples to cut from each end, lowered for few patients as by Student's t."""
    from scipy.special import ndtr, stdtrit

    return float(ndtr(math.sqrt(patients / (patients - 1)) * stdtrit(patients - 1, 0.025)))


@lru_cache(maxsize=1024)
def _bootstrap(kinds: tuple[tuple[Cluster, int], ...]) -> Interval:
    """The percentile interval. It draws how many of each kind, as equal patients are alike."""
    clusters, frequencies = (np.array(column, float) for column in zip(*kinds, strict=True))
    patients = int(frequencies.sum())
    # The legacy generator's stream is frozen, so any NumPy reproduces a published interval.
    draws = np.random.RandomState(SEED).multinomial(patients, frequencies / patients, RESAMPLES)
    totals, counts = np.einsum("rk,kc->cr", draws, clusters)
    means = np.sort(totals / counts)
    rank = int(tail_probability(patients) * RESAMPLES)
    return float(means[rank]), float(means[-1 - rank])


def _wilson_on_patients(clusters: Collection[Cluster], scale: Interval) -> Interval:
    bottom, top = scale
    low, high = wilson((mean(clusters) - bottom) / (top - bottom), len(clusters))
    return bottom + low * (top - bottom), bottom + high * (top - bottom)


def interval(clusters: Collection[Cluster], scale: Interval = (0, 1)) -> Interval:
    """A bootstrap over patients, widened to Wilson's interval if nearly all score alike."""
    kinds = tuple(sorted(Counter((round(total, 9), n) for total, n in clusters).items()))
    rates: Counter[float] = Counter()
    for (total, n), patients in kinds:
        rates[round(total / n, 9)] += patients
    if len(clusters) - max(rates.values()) >= _FEW_PATIENTS:
        return _bootstrap(kinds)
    ends = _wilson_on_patients(clusters, scale)
    both = (*ends, *_bootstrap(kinds)) if len(rates) > 1 else ends
    return min(both), max(both)


def standard_error(clusters: Collection[Cluster]) -> float | None:
    """The cluster-robust standard error. None with fewer than two patients."""
    patients, n, rate = len(clusters), sum(count for _, count in clusters), mean(clusters)
    if patients < 2:
        return None
    squares = math.fsum((total - rate * count) ** 2 for total, count in clusters)
    return math.sqrt(squares * patients / (patients - 1)) / n
