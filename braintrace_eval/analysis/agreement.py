"""This module measures how well two graders of the same answers agree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.analysis.figures import Outcome, figure
from braintrace_eval.analysis.intervals import RESAMPLES, SEED, tail_probability
from braintrace_eval.analysis.results import MetricValue, Result

QUALITIES = 5


class Grade(NamedTuple):
    """A grade is one grader's verdict on one answer, with an optional quality from 1 to 5."""

    passed: bool
    quality: int | None
    patient: str
    step: str  # empty outside cases


Pairs = Sequence[tuple[Grade, Grade]]


class AgreementFigures(Result):
    """These statistics say how well two graders agree. An undefined statistic is None."""

    agreement: MetricValue | None
    kappa: MetricValue | None
    quality_kappa_quadratic: MetricValue | None
    quality_kappa_linear: MetricValue | None
    sensitivity: MetricValue | None
    specificity: MetricValue | None


class Agreement(Result):
    """This holds the agreement between two graders, overall and for each case step."""

    n: int
    all: AgreementFigures
    by_step: dict[str, AgreementFigures]


def _kappas(tables: NDArray[np.float64], power: int) -> NDArray[np.float64]:
    """Return the weighted kappa of each table of counts in a `(..., k, k)` array.

    The result is NaN where chance alone would give perfect agreement.
    """
    steps = np.arange(tables.shape[-1])
    penalty = np.abs(steps[:, None] - steps) ** power
    by_chance = tables.sum(-1, keepdims=True) * tables.sum(-2, keepdims=True)
    with np.errstate(all="ignore"):
        expected = (penalty * by_chance).sum((-2, -1)) / tables.sum((-2, -1))
        return np.asarray(1 - (penalty * tables).sum((-2, -1)) / expected)


@lru_cache(maxsize=1)  # the three kappas of one set of pairs use the same resamples
def _resamples(patients: int) -> NDArray[np.int64]:
    """Draw bootstrap resamples of a number of patients, and return each patient's count in each.

    The shape is `(RESAMPLES, patients)`. The seed is fixed.
    """
    return np.random.RandomState(SEED).multinomial(patients, [1 / patients] * patients, RESAMPLES)


def kappa(
    ratings: Sequence[tuple[str, int, int]], levels: int, power: int = 1
) -> MetricValue | None:
    """Return the weighted kappa between two raters, with a 95% interval over patients.

    Each rating is `(patient, first, second)`, on a scale from 0 to `levels - 1`. `power` is 1 for
    linear weights and 2 for quadratic weights. With two levels, this is Cohen's kappa. Return None
    if kappa is undefined. There is no interval for a single patient, or if the resamples do not
    vary.
    """
    tables: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros((levels, levels)))
    for patient, first, second in ratings:
        tables[patient][first, second] += 1
    stacked = np.array([tables[patient] for patient in sorted(tables)])
    if not ratings or np.isnan(value := float(_kappas(stacked.sum(0), power))):
        return None
    patients, ends = len(stacked), None
    if patients > 1:
        draws, tail = _resamples(patients), tail_probability(patients)
        resampled = _kappas(np.tensordot(draws, stacked, 1), power)
        ends = np.nanquantile(resampled, [tail, 1 - tail]).tolist()
    # Resampling perfect agreement gives no width, which would claim certainty.
    return MetricValue(
        value=value,
        ci95=ends if ends and ends[1] - ends[0] > 1e-12 else None,
        n=len(ratings),
    )


def _share_agreeing(pairs: Pairs) -> MetricValue | None:
    agreeing = [Outcome("", b.patient, a.passed == b.passed) for a, b in pairs]
    return figure(agreeing) if agreeing else None


def _statistics(pairs: Pairs) -> AgreementFigures:
    qualities = [
        (b.patient, a.quality - 1, b.quality - 1) for a, b in pairs if a.quality and b.quality
    ]
    return AgreementFigures(
        agreement=_share_agreeing(pairs),
        kappa=kappa([(b.patient, int(a.passed), int(b.passed)) for a, b in pairs], 2),
        quality_kappa_quadratic=kappa(qualities, QUALITIES, 2),
        quality_kappa_linear=kappa(qualities, QUALITIES, 1),
        sensitivity=_share_agreeing([(a, b) for a, b in pairs if b.passed]),
        specificity=_share_agreeing([(a, b) for a, b in pairs if not b.passed]),
    )


def _graded_by_both(tested: Mapping[str, Grade], standard: Mapping[str, Grade]) -> Pairs:
    return [(tested[code], standard[code]) for code in sorted(tested.keys() & standard.keys())]


def overall_agreement(
    tested: Mapping[str, Grade], standard: Mapping[str, Grade]
) -> AgreementFigures | None:
    """Measure two graders' agreement over all the answers that both graded.

    Each grader's grades are keyed by answer, and `standard` is the ground truth for sensitivity and
    specificity. This equals `agreement(...).all`, but skips the work for each case step. Return
    None if the graders share no answer.
    """
    pairs = _graded_by_both(tested, standard)
    return _statistics(pairs) if pairs else None


def agreement(tested: Mapping[str, Grade], standard: Mapping[str, Grade]) -> Agreement:
    """Measure two graders' agreement on the answers that both graded, overall and by case step.

    `standard` is the ground truth for sensitivity and specificity.
    """
    pairs = _graded_by_both(tested, standard)
    steps = sorted(
        {b.step for _, b in pairs if b.step}, key=lambda step: (step.startswith("final"), step)
    )
    return Agreement(
        n=len(pairs),
        all=_statistics(pairs),
        by_step={step: _statistics([p for p in pairs if p[1].step == step]) for step in steps},
    )
