"""Paired comparisons between runs, and ranks."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from braintrace_eval.analysis.figures import Outcome, seed_variance_of
from braintrace_eval.analysis.intervals import Interval, by_patient, mean
from braintrace_eval.analysis.repeats import raised_p, widened
from braintrace_eval.analysis.sign_flip import (
    SIGNIFICANCE,
    detectable,
    p_of_a_lead,
    sign_flip_interval,
    sign_flip_p,
)

Key = TypeVar("Key", bound=Hashable)

MOSTLY = 0.5  # a run with repeats has an instance right if more than this share of them do


class Difference(NamedTuple):
    """`first` less `second`, on the instances that both have."""

    first: float
    second: float
    difference: float
    ci95: Interval
    p: float
    n: int
    patients: int
    only_first: int  # instances that only the first run has right
    only_second: int

    def reversed(self) -> "Difference":
        low, high = self.ci95
        return self._replace(
            first=self.second,
            second=self.first,
            difference=0.0 - self.difference,  # not -0.0
            ci95=(0.0 - high, 0.0 - low),
            only_first=self.only_second,
            only_second=self.only_first,
        )

    @property
    def detectable(self) -> float | None:
        return detectable(self.ci95, self.n)


def mean_over_repeats(observed: Sequence[Outcome]) -> dict[str, float]:
    """Each instance's score, by its id."""
    if not (observed and observed[0].repeat):
        return {each.id: each.value for each in observed}
    values = defaultdict(list)
    for each in observed:
        values[each.id].append(each.value)
    return {id_: fmean(own) for id_, own in values.items()}


def paired(first: Sequence[Outcome], second: Sequence[Outcome]) -> Difference | None:
    """The paired difference. None if the runs share no instance, or a shared one is pending."""
    patient_of = {each.id: each.patient for each in first}
    shared = patient_of.keys() & {each.id for each in second}
    sides = [[each for each in observed if each.id in shared] for observed in (first, second)]
    if not shared or any(each.best is not None for side in sides for each in side):
        return None
    a, b = map(mean_over_repeats, sides)
    # Leads are counted in parts of a right answer so small that they are whole numbers.
    parts = math.lcm(*(len(side) // len(shared) for side in sides))
    leads = by_patient((patient_of[id_], round(parts * (a[id_] - b[id_]))) for id_ in a)
    clusters = [(lead / parts, count) for lead, count in leads]
    difference, p = mean(clusters), sign_flip_p([lead for lead, _ in leads])
    ends, seeds = sign_flip_interval(clusters, p), list(map(seed_variance_of, sides))
    return Difference(
        first=fmean(a.values()),
        second=fmean(b.values()),
        difference=difference,
        ci95=widened(difference, ends, seeds, (-1, 1)),
        p=raised_p(p, difference, ends, seeds),
        n=len(shared),
        patients=len(clusters),
        only_first=sum(a[id_] > MOSTLY >= b[id_] for id_ in a),
        only_second=sum(b[id_] > MOSTLY >= a[id_] for id_ in a),
    )


def holm(p_values: Mapping[Key, float]) -> dict[Key, float]:
    adjusted, floor = {}, 0.0
    for position, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[key] = floor = max(floor, min(1.0, (len(p_values) - position) * p_values[key]))
    return adjusted


class Totals(NamedTuple):
    """Each patient's right answers: all that the paired test needs if runs share every instance.

    The two differ only while something is pending.
    """

    worst: list[int]
    best: list[int]


def patient_totals(observed: Iterable[Outcome]) -> Totals:
    in_order = sorted(observed, key=lambda each: each.patient)
    worst = by_patient((each.patient, each.value) for each in in_order)
    best = by_patient((each.patient, max(each.value, each.best or 0)) for each in in_order)
    return Totals(*([round(total) for total, _ in own] for own in (worst, best)))


class Standing(NamedTuple):
    """How many of a run's rivals lead it, and how many it leads."""

    rivals: int
    better: int
    worse: int

    @property
    def rank(self) -> int:
        return 1 + self.better

    @property
    def leads_all(self) -> bool:
        return self.worse == self.rivals > 0


def standings(runs: Collection[Key], leads: Sequence[tuple[Key, Key]]) -> dict[Key, Standing]:
    """Each run's standing, from `(winner, loser)` leads. Both `compare` and boards rank by it."""
    wins, losses = Counter(winner for winner, _ in leads), Counter(loser for _, loser in leads)
    return {run: Standing(len(runs) - 1, losses[run], wins[run]) for run in runs}


def significant(p_values: Mapping[Key, float]) -> list[Key]:
    """The tests that stay significant under Holm's correction over all of them."""
    return [test for test, p in holm(p_values).items() if p < SIGNIFICANCE]


def significant_leads(totals: Mapping[Key, Totals]) -> list[tuple[Key, Key]]:
    """Each significant `(winner, loser)` among all pairs. What is pending goes against the lead."""
    arrays = {run: np.array(own) for run, own in totals.items()}
    p_values = {}
    for pair in combinations(arrays, 2):
        ahead, behind = sorted(pair, key=lambda run: -arrays[run].sum())
        (at_worst, _), (_, at_best) = arrays[ahead], arrays[behind]
        p_values[ahead, behind] = p_of_a_lead(at_worst - at_best)
    return significant(p_values)


class RankRange(NamedTuple):
    """The places that a run and those tied with it take."""

    best: int
    worst: int

    @property
    def rank(self) -> float:
        """The mean of those places."""
        whole, half = divmod(self.best + self.worst, 2)
        return whole + 0.5 if half else whole

    def __str__(self) -> str:
        return str(self.best) if self.best == self.worst else f"{self.best}–{self.worst}"


def places_by_value(runs: Mapping[Key, Sequence[Outcome]]) -> dict[Key, RankRange]:
    """By score alone, on the instances that all runs share. Empty if any is pending, or all tie."""
    shared = set.intersection(*({each.id for each in observed} for observed in runs.values()))
    scores = {}
    for run, observed in runs.items():
        kept = [each for each in observed if each.id in shared]
        if not kept or any(each.best is not None for each in kept):
            return {}
        scores[run] = sum(each.value for each in kept) / len(kept)
    ordered = sorted(scores.values(), reverse=True)
    if ordered[0] == ordered[-1]:
        return {}
    return {
        run: RankRange(ordered.index(score) + 1, ordered.index(score) + ordered.count(score))
        for run, score in scores.items()
    }


def spread(places: Collection[RankRange]) -> int:
    """How far a run must move between figures, however its ties are broken."""
    return max(0, max(each.best for each in places) - min(each.worst for each in places))


def rank_correlation(
    first: Mapping[Key, RankRange], second: Mapping[Key, RankRange]
) -> float | None:
    """Kendall's tau-b over the runs ranked in both; None if either ranks them all alike."""
    from scipy.stats import kendalltau

    runs = [run for run in first if run in second]
    columns = [[places[run].rank for run in runs] for places in (first, second)]
    return float(kendalltau(*columns).statistic) if all(len({*c}) > 1 for c in columns) else None
