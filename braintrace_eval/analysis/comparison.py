"""Paired comparisons between runs, and ranks."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import combinations, permutations
from typing import NamedTuple, TypeVar

import numpy as np

from braintrace_eval.analysis.figures import Outcome
from braintrace_eval.analysis.intervals import Interval, by_patient, mean
from braintrace_eval.analysis.sign_flip import (
    SIGNIFICANCE,
    detectable,
    sign_flip_interval,
    sign_flip_p,
)

Key = TypeVar("Key", bound=Hashable)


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


def paired(first: Sequence[Outcome], second: Sequence[Outcome]) -> Difference | None:
    """The paired difference. None if the runs share no instance, or a shared one is pending."""
    others = {each.id: each for each in second}
    pairs = [(each, others[each.id]) for each in first if each.id in others]
    if not pairs or any(each.best is not None for pair in pairs for each in pair):
        return None
    clusters = by_patient((a.patient, a.value - b.value) for a, b in pairs)
    p = sign_flip_p([round(lead) for lead, _ in clusters])
    return Difference(
        first=sum(a.value for a, _ in pairs) / len(pairs),
        second=sum(b.value for _, b in pairs) / len(pairs),
        difference=mean(clusters),
        ci95=sign_flip_interval(clusters, p),
        p=p,
        n=len(pairs),
        patients=len(clusters),
        only_first=sum(a.value > b.value for a, b in pairs),
        only_second=sum(a.value < b.value for a, b in pairs),
    )


def holm(p_values: Mapping[Key, float]) -> dict[Key, float]:
    adjusted, floor = {}, 0.0
    for position, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[key] = floor = max(floor, min(1.0, (len(p_values) - position) * p_values[key]))
    return adjusted


def patient_totals(observed: Iterable[Outcome]) -> list[int]:
    """Each patient's right answers: all that the paired test needs if runs share every instance."""
    in_order = sorted((each.patient, each.value) for each in observed)
    return [round(total) for total, _ in by_patient(in_order)]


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


def significant_leads(totals: Mapping[Key, Sequence[int]]) -> list[tuple[Key, Key]]:
    """Each significant `(winner, loser)` among all pairs, from the runs' `patient_totals`."""
    arrays = {run: np.array(own) for run, own in totals.items()}
    p_values = {}
    for first, second in combinations(arrays, 2):
        leads = arrays[first] - arrays[second]
        p_values[(first, second) if leads.sum() > 0 else (second, first)] = sign_flip_p(leads)
    return significant(p_values)


def ranks_by_value(runs: Mapping[Key, Sequence[Outcome]]) -> dict[Key, int]:
    """Ranks by score alone on the instances that all runs share. Empty if any is pending."""
    shared = set.intersection(*({each.id for each in observed} for observed in runs.values()))
    kept = {run: [each for each in observed if each.id in shared] for run, observed in runs.items()}
    if not shared or any(each.best is not None for observed in kept.values() for each in observed):
        return {}
    totals = {run: sum(each.value for each in observed) for run, observed in kept.items()}
    leads = [(a, b) for a, b in permutations(totals, 2) if totals[a] > totals[b]]
    return {run: standing.rank for run, standing in standings(totals, leads).items()}


def rank_correlation(first: Mapping[Key, int], second: Mapping[Key, int]) -> float | None:
    """Kendall's tau-b over the runs ranked in both; None if either ranks them all alike."""
    from scipy.stats import kendalltau

    runs = [run for run in first if run in second]
    columns = [[ranks[run] for run in runs] for ranks in (first, second)]
    return float(kendalltau(*columns).statistic) if all(len({*c}) > 1 for c in columns) else None
