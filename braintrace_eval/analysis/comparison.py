"""Paired comparisons between runs, and ranks."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np

from braintrace_eval.analysis.figures import Outcome
from braintrace_eval.analysis.intervals import Interval, by_patient, interval, mean

Key = TypeVar("Key", bound=Hashable)

SIGNIFICANCE = 0.05


class Difference(NamedTuple):
    """`first` less `second`, on the instances that both have."""

    first: float
    second: float
    difference: float
    ci95: Interval
    p: float
    n: int
    patients: int


def sign_flip_p(totals: Iterable[int]) -> float:
    """Exact and two-sided: if two runs are alike, each patient's lead is as likely reversed."""
    from scipy.special import gammaln

    leads = [total for total in totals if total]
    chances = np.ones(1)  # of each sum of the leads that fall to the first run
    for size, count in Counter(map(abs, leads)).items():
        won = np.arange(count + 1)
        ways = gammaln(count + 1) - gammaln(won + 1) - gammaln(count - won + 1)
        spread = np.zeros(size * count + 1)
        spread[::size] = np.exp(ways - count * np.log(2))
        chances = np.convolve(chances, spread)
    margins = 2 * np.arange(chances.size) - (chances.size - 1)
    return min(1.0, float(chances[np.abs(margins) >= abs(sum(leads))].sum()))


def paired(first: Sequence[Outcome], second: Sequence[Outcome]) -> Difference | None:
    """None if the runs share no instance, or a shared one is pending."""
    others = {each.id: each for each in second}
    pairs = [(each, others[each.id]) for each in first if each.id in others]
    if not pairs or any(each.best is not None for pair in pairs for each in pair):
        return None
    clusters = by_patient((a.patient, a.value - b.value) for a, b in pairs)
    return Difference(
        first=sum(a.value for a, _ in pairs) / len(pairs),
        second=sum(b.value for _, b in pairs) / len(pairs),
        difference=mean(clusters),
        ci95=interval(clusters, scale=(-1, 1)),
        p=sign_flip_p(round(total) for total, _ in clusters),
        n=len(pairs),
        patients=len(clusters),
    )


def holm(p_values: Mapping[Key, float]) -> dict[Key, float]:
    adjusted, floor = {}, 0.0
    for position, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[key] = floor = max(floor, min(1.0, (len(p_values) - position) * p_values[key]))
    return adjusted


def ranks_by_value(runs: Mapping[Key, Sequence[Outcome]]) -> dict[Key, int]:
    """On the instances that all share. Equal runs share a rank; with any pending there is none."""
    shared = set.intersection(*({each.id for each in observed} for observed in runs.values()))
    kept = {run: [each for each in observed if each.id in shared] for run, observed in runs.items()}
    if not shared or any(each.best is not None for observed in kept.values() for each in observed):
        return {}
    totals = {run: sum(each.value for each in observed) for run, observed in kept.items()}
    return {
        run: 1 + sum(other > total for other in totals.values()) for run, total in totals.items()
    }


def ranks_by_significance(runs: Mapping[Key, Sequence[Outcome]]) -> dict[Key, int]:
    """One plus the number of runs that are significantly better, by Holm over all pairs."""
    tests = {(a, b): d for a, b in combinations(runs, 2) if (d := paired(runs[a], runs[b]))}
    ranks = dict.fromkeys(runs, 1)
    for (a, b), p in holm({pair: test.p for pair, test in tests.items()}).items():
        if p < SIGNIFICANCE:
            ranks[b if tests[a, b].difference > 0 else a] += 1
    return ranks


def rank_correlation(first: Mapping[Key, int], second: Mapping[Key, int]) -> float | None:
    """Kendall's tau-b over the runs ranked in both; None if either ranks them all alike."""
    from scipy.stats import kendalltau

    runs = [run for run in first if run in second]
    columns = [[ranks[run] for run in runs] for ranks in (first, second)]
    return float(kendalltau(*columns).statistic) if all(len({*c}) > 1 for c in columns) else None
