"""This module widens intervals and raises p-values for runs that have repeats.

Resampling patients already covers the randomness of single replies. But a server draws the same
noise for every request with one seed, so a seed can also raise or lower a whole repeat's score.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from braintrace_eval.analysis.intervals import Z_95, Interval


class SeedVariance(NamedTuple):
    """This is the variance that sampling seeds add to a mean, with its degrees of freedom."""

    variance: float
    freedom: int


def seed_variance(observations: Sequence[tuple[Hashable, int, float]]) -> SeedVariance:
    """Estimate the variance that sampling seeds add to a mean over repeats.

    Each observation is `(patient, repeat, value)`. The estimate is the repeats' component in an
    analysis of variance of patients by repeats: how much more the repeats differ than the patients
    explain.
    """
    repeats = sorted({repeat for _, repeat, _ in observations})
    if len(repeats) < 2:
        return SeedVariance(0, 0)
    rows: dict[Hashable, int] = {}
    cells: Any = (
        [rows.setdefault(patient, len(rows)) for patient, _, _ in observations],
        np.searchsorted(repeats, [repeat for _, repeat, _ in observations]),
    )
    totals, counts = np.zeros((2, len(rows), len(repeats)))
    np.add.at(totals, cells, [value for _, _, value in observations])
    np.add.at(counts, cells, 1)
    beyond_patient = totals - counts * (totals.sum(1) / counts.sum(1))[:, None]
    of_repeat = beyond_patient.sum(0) / counts.sum(0)
    residuals = (beyond_patient - counts * of_repeat) / counts.sum(0)
    by_chance = (residuals**2).sum() * len(rows) / max(len(rows) - 1, 1)
    freedom = len(repeats) - 1
    excess = float((of_repeat**2).sum() - by_chance) / freedom
    return SeedVariance(max(0.0, round(excess, 15)) / len(repeats), freedom)


def _error_and_freedom(margin: float, seeds: Sequence[SeedVariance]) -> tuple[float, float]:
    """Combine a 95% margin with the seeds' variance into one standard error.

    Return that error and Satterthwaite's degrees of freedom.
    """
    total = (margin / Z_95) ** 2 + sum(each.variance for each in seeds)
    uncertain = sum(each.variance**2 / each.freedom for each in seeds if each.variance)
    return math.sqrt(total), total**2 / uncertain


def widened(
    value: float, ends: Interval, seeds: Sequence[SeedVariance], scale: Interval
) -> Interval:
    """Widen a 95% interval to include the variance between seeds, staying within `scale`.

    `ends` is the interval around `value`. It is returned unchanged if the seeds add no variance.
    """
    from scipy.special import stdtrit

    def margin(end: float) -> float:
        error, freedom = _error_and_freedom(abs(end - value), seeds)
        return error * float(stdtrit(freedom, 0.975))

    if not any(each.variance for each in seeds):
        return ends
    return max(scale[0], value - margin(ends[0])), min(scale[1], value + margin(ends[1]))


def raised_p(p: float, difference: float, ends: Interval, seeds: Sequence[SeedVariance]) -> float:
    """Raise a paired test's p-value to account for the variance between seeds.

    `difference` and `ends` are the test's estimate and its interval. The result is under 0.05
    exactly when the interval from `widened` excludes zero. If the seeds add no variance, `p` is
    returned unchanged.
    """
    from scipy.special import stdtr

    if not any(each.variance for each in seeds):
        return p
    towards_zero = ends[0] if difference > 0 else ends[1]
    error, freedom = _error_and_freedom(abs(towards_zero - difference), seeds)
    return max(p, 2 * float(stdtr(freedom, -abs(difference) / error)))
