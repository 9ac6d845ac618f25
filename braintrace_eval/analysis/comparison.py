"""This module tests paired differences between runs, and ranks runs."""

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

# In a run with repeats, an instance counts as correct if more than this share of repeats are.
MOSTLY = 0.5


class Difference(NamedTuple):
    """This is one run's score minus another's, tested on the instances that both runs have.

    Scores and differences are fractions from 0 to 1.
    """

    first: float
    second: float
    difference: float
    ci95: Interval
    p: float
    n: int
    patients: int
    only_first: int  # instances that only the first run answers correctly
    only_second: int

    def reversed(self) -> "Difference":
        """Return this paired difference with the two runs swapped."""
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
        """Return the smallest true difference that this paired test would usually find.

        Return None if no difference is large enough.
        """
        return detectable(self.ci95, self.n)


def mean_over_repeats(observed: Sequence[Outcome]) -> dict[str, float]:
    """Average a run's outcomes over any repeats, and return each instance's score by its id."""
    if not (observed and observed[0].repeat):
        return {each.id: each.value for each in observed}
    values = defaultdict(list)
    for each in observed:
        values[each.id].append(each.value)
    return {id_: fmean(own) for id_, own in values.items()}


def paired(first: Sequence[Outcome], second: Sequence[Outcome]) -> Difference | None:
    """Test the difference between two runs' scores on the instances that they share.

    Each run is given as its outcomes. The result is the first run's score minus the second's, with
    a 95% interval and a p-value. Return None if the runs share no instance, or if a shared instance
    is pending.
    """
    patient_of = {each.id: each.patient for each in first}
    shared = patient_of.keys() & {each.id for each in second}
    sides = [[each for each in observed if each.id in shared] for observed in (first, second)]
    if not shared or any(each.best is not None for side in sides for each in side):
        return None
    a, b = map(mean_over_repeats, sides)
    # The exact test needs whole numbers, so count leads in 1/parts of a correct answer.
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
    """Adjust p-values for multiple tests by Holm's method, and return them under the same keys."""
    adjusted, floor = {}, 0.0
    for position, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[key] = floor = max(floor, min(1.0, (len(p_values) - position) * p_values[key]))
    return adjusted


class Totals(NamedTuple):
    """These are a run's numbers of correct answers for each patient, at worst and at best.

    They are all that the paired test needs if the runs share every instance. `worst` and `best`
    differ only while something is pending.
    """

    worst: list[int]
    best: list[int]


def patient_totals(observed: Iterable[Outcome]) -> Totals:
    """Count each patient's correct answers among a run's outcomes, in order of patient id.

    There are two totals: `worst` counts a pending outcome as incorrect, and `best` as correct.
    """
    in_order = sorted(observed, key=lambda each: each.patient)
    worst = by_patient((each.patient, each.value) for each in in_order)
    best = by_patient((each.patient, max(each.value, each.best or 0)) for each in in_order)
    return Totals(*([round(total) for total, _ in own] for own in (worst, best)))


class Standing(NamedTuple):
    """A standing counts a run's rivals, and how many are significantly better or worse."""

    rivals: int
    better: int
    worse: int

    @property
    def rank(self) -> int:
        return 1 + self.better

    @property
    def leads_all(self) -> bool:
        """Return whether the run has rivals and is significantly ahead of all of them."""
        return self.worse == self.rivals > 0


def standings(runs: Collection[Key], leads: Sequence[tuple[Key, Key]]) -> dict[Key, Standing]:
    """Count each run's rivals, wins and losses, given the significant `(winner, loser)` pairs.

    Both `braintrace compare` and the leaderboard rank runs in this way.
    """
    wins, losses = Counter(winner for winner, _ in leads), Counter(loser for _, loser in leads)
    return {run: Standing(len(runs) - 1, losses[run], wins[run]) for run in runs}


def significant(p_values: Mapping[Key, float]) -> list[Key]:
    """Return the keys of the p-values that are under 0.05 after Holm's correction."""
    return [test for test, p in holm(p_values).items() if p < SIGNIFICANCE]


def significant_leads(totals: Mapping[Key, Totals]) -> list[tuple[Key, Key]]:
    """Test every pair of runs, and return `(winner, loser)` for each significant difference.

    `totals` has each run's correct answers per patient. The tests have Holm's correction. A pending
    instance counts against the run that is ahead.
    """
    arrays = {run: np.array(own) for run, own in totals.items()}
    p_values = {}
    for pair in combinations(arrays, 2):
        ahead, behind = sorted(pair, key=lambda run: -arrays[run].sum())
        (at_worst, _), (_, at_best) = arrays[ahead], arrays[behind]
        p_values[ahead, behind] = p_of_a_lead(at_worst - at_best)
    return significant(p_values)


class RankRange(NamedTuple):
    """This is the range of ranks that a run may hold, for example because of ties."""

    best: int
    worst: int

    @property
    def rank(self) -> float:
        """Return the midpoint of the range of ranks."""
        whole, half = divmod(self.best + self.worst, 2)
        return whole + 0.5 if half else whole

    def __str__(self) -> str:
        return str(self.best) if self.best == self.worst else f"{self.best}–{self.worst}"


def places_by_value(runs: Mapping[Key, Sequence[Outcome]]) -> dict[Key, RankRange]:
    """Rank runs by their mean outcome on the instances that all share, with no significance test.

    Return each run's range of ranks. Return an empty dict if no instance is shared, if a shared
    instance is pending, or if all the runs tie.
    """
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
    """Return the smallest possible gap between a run's best and worst rank on several scores.

    `places` has the run's range of ranks on each score. The gap is at least this large, however
    ties are broken.
    """
    return max(0, max(each.best for each in places) - min(each.worst for each in places))


def rank_correlation(
    first: Mapping[Key, RankRange], second: Mapping[Key, RankRange]
) -> float | None:
    """Return Kendall's tau-b between two rankings, over the runs that are in both.

    Return None if either ranking gives all those runs the same rank.
    """
    from scipy.stats import kendalltau

    runs = [run for run in first if run in second]
    columns = [[places[run].rank for run in runs] for places in (first, second)]
    return float(kendalltau(*columns).statistic) if all(len({*c}) > 1 for c in columns) else None
