"""This module computes 95% intervals for a mean over instances that share patients."""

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
    """Sum `(patient, value)` observations into one `(total, count)` cluster for each patient."""
    clusters: dict[Hashable, Cluster] = {}
    for patient, value in observations:
        total, count = clusters.get(patient, (0, 0))
        clusters[patient] = (total + value, count + 1)
    return list(clusters.values())


def mean(clusters: Collection[Cluster]) -> float:
    """Return the mean over all the instances in `(total, count)` clusters."""
    return math.fsum(total for total, _ in clusters) / sum(count for _, count in clusters)


def wilson(rate: float, n: int) -> Interval:
    """Return Wilson's 95% interval for a proportion measured on `n` observations."""
    spread = Z_95**2 / n
    centre = (rate + spread / 2) / (1 + spread)
    half = Z_95 * math.sqrt(rate * (1 - rate) / n + spread / (4 * n)) / (1 + spread)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def tail_probability(patients: int) -> float:
    """Return the share of bootstrap resamples to cut from each tail for a 95% interval.

    It depends on the number of patients. With few patients it is below 2.5%, which widens the
    interval as Student's t would.
    """
    from scipy.special import ndtr, stdtrit

    return float(ndtr(math.sqrt(patients / (patients - 1)) * stdtrit(patients - 1, 0.025)))


@lru_cache(maxsize=1024)
def _bootstrap(kinds: tuple[tuple[Cluster, int], ...]) -> Interval:
    """Return the percentile bootstrap interval for a mean, resampling patients.

    `kinds` pairs each distinct cluster with its number of patients. Patients with equal clusters
    are interchangeable, so only the number of each kind is drawn.
    """
    clusters, frequencies = (np.array(column, float) for column in zip(*kinds, strict=True))
    patients = int(frequencies.sum())
    # The legacy generator's stream is frozen, so any NumPy reproduces a published interval.
    draws = np.random.RandomState(SEED).multinomial(patients, frequencies / patients, RESAMPLES)
    totals, counts = np.einsum("rk,kc->cr", draws, clusters)
    means = np.sort(totals / counts)
    rank = int(tail_probability(patients) * RESAMPLES)
    return float(means[rank]), float(means[-1 - rank])


def _wilson_on_patients(clusters: Collection[Cluster], scale: Interval) -> Interval:
    """Return Wilson's interval for the mean, counting each patient as one observation.

    Each cluster is one patient's `(total, count)`, and `scale` is the range of possible values.
    """
    bottom, top = scale
    low, high = wilson((mean(clusters) - bottom) / (top - bottom), len(clusters))
    return bottom + low * (top - bottom), bottom + high * (top - bottom)


def interval(clusters: Collection[Cluster], scale: Interval = (0, 1)) -> Interval:
    """Return a 95% interval for the mean, from a bootstrap over patients.

    Each cluster is one patient's `(total, count)`, and `scale` is the range of possible values. If
    nearly all patients have the same score, the interval is widened to include Wilson's.
    """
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
    """Return the cluster-robust standard error of a mean, from each patient's `(total, count)`.

    Return None if there are fewer than two patients.
    """
    patients, n, rate = len(clusters), sum(count for _, count in clusters), mean(clusters)
    if patients < 2:
        return None
    squares = math.fsum((total - rate * count) ** 2 for total, count in clusters)
    return math.sqrt(squares * patients / (patients - 1)) / n
