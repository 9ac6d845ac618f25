"""This module defines each headline score by the outcomes that it averages.

In names and stored keys, "figure" means a score and "closed" means multiple-choice.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from braintrace_eval.analysis.intervals import Interval, by_patient, interval, mean, standard_error
from braintrace_eval.analysis.repeats import SeedVariance, seed_variance, widened
from braintrace_eval.analysis.results import HeadlineValue, MetricValue
from braintrace_eval.items import Config, Reference
from braintrace_eval.items.orders import original_id
from braintrace_eval.items.taxonomy import SCORE_NAMES
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.judge.base import NONE

Case = Sequence[Record]  # its steps, which are judged one by one


class Axis(NamedTuple):
    """An axis describes one score: its title, its track and how its answers are graded."""

    title: str
    config: Config
    judged: bool
    is_exact_match: bool = False

    def verdict(self, record: Record) -> bool | None:
        return record.exact_match if self.is_exact_match else record.correct


def _axis(name: str, config: Config, *, judged: bool) -> tuple[str, Axis]:
    return name, Axis(SCORE_NAMES[name].title, config, judged)


# The headline scores. Runs are tested and ranked on these.
HEADLINE = dict(
    [
        _axis("closed_broad_parsed", "broad", judged=False),
        _axis("closed_3d_parsed", "3D", judged=False),
        _axis("open_broad", "broad", judged=True),
        _axis("open_3d", "3D", judged=True),
        _axis("step_pass", "case", judged=True),
        _axis("case_success", "case", judged=True),
    ]
)
# The exact-match form of each multiple-choice score. It is the paper's metric, so it has the
# paper's key.
EXACT_MATCH = {"closed_broad_parsed": "closed_broad", "closed_3d_parsed": "closed_3d"}
AXES = HEADLINE | {
    exact: Axis(f"{HEADLINE[parsed].title}, exact match", HEADLINE[parsed].config, False, True)
    for parsed, exact in EXACT_MATCH.items()
}
PAPERS_FIGURES = [EXACT_MATCH.get(name, name) for name in HEADLINE]
_AXIS_OF = {
    (axis.config, axis.judged): name for name, axis in HEADLINE.items() if name != "case_success"
}


class Outcome(NamedTuple):
    """An outcome is the score of one instance or one case.

    While it is pending, `value` is the worst possible score and `best` is the best possible.
    Otherwise `best` is None.
    """

    id: str
    patient: str
    value: float
    best: float | None = None
    repeat: int = 0


def axis_of(reference: Reference) -> str:
    """Return the name of the headline score that an instance counts towards."""
    return _AXIS_OF[reference.config, reference.rubric is not None]


def possible_scores(references: Iterable[Reference]) -> list[str]:
    """Return the names of the headline scores for which there are questions, in their order."""
    found = set(map(axis_of, references))
    if "step_pass" in found:
        found.add("case_success")
    return [name for name in HEADLINE if name in found]


def outcome(record: Record, verdict: float | None) -> Outcome:
    """Turn a record's verdict into an `Outcome`. A verdict of None gives a pending outcome."""
    worst, best = (0, 1) if verdict is None else (verdict, None)
    return Outcome(record.id, record.reference.patient_id, worst, best, record.repeat)


def whole_cases(records: Iterable[Record]) -> list[Case]:
    """Group records into cases, and return each case's step records in order.

    Each repeat is a separate case. A case that lacks a step, as after a limit, is excluded.
    """
    found: dict[tuple[str, int], dict[str | None, Record]] = defaultdict(dict)
    for record in records:
        if record.reference.step_id:
            found[record.reference.item_id, record.repeat][record.reference.step_id] = record
    cases: list[Case] = []
    for steps in found.values():
        order = next(iter(steps.values())).reference.case_steps
        if all(step in steps for step in order):
            cases.append([steps[step] for step in order])
    return cases


def at_least(steps: Case, needed: int) -> Outcome:
    """Return an outcome that says whether at least `needed` of one case's steps passed.

    The outcome is pending if any step is pending.
    """
    passed = sum(step.passed is True for step in steps)
    waiting = sum(step.passed is None for step in steps)
    best = passed + waiting >= needed if waiting else None
    case = steps[0].reference
    return Outcome(case.item_id, case.patient_id, passed >= needed, best, steps[0].repeat)


def _in_all(verdicts: Sequence[bool | None]) -> bool | None:
    """Return whether all the verdicts are true, or None if any is pending."""
    return None if None in verdicts else all(verdicts)


def one_for_each_item(records: Iterable[Record]) -> list[Record]:
    """Merge the records of each item's option orders, under the ablation `rotated`, into one.

    The item is correct only if it is correct in every order. If a limit has left some orders
    unasked, the item is excluded. Any other record is returned unchanged.
    """
    single, orders = [], defaultdict(list)
    for record in records:
        if record.reference.orders == 1:
            single.append(record)
        else:
            orders[record.reference.item_id, record.repeat].append(record)
    for own in orders.values():
        first = min(own, key=lambda record: record.id)
        if len(own) == first.reference.orders:
            verdicts = {
                "parsed_match": _in_all([record.parsed_match for record in own]),
                "exact_match": _in_all([record.exact_match for record in own]),
            }
            single.append(first.model_copy(update=verdicts))
    return single


def by_axis(records: Iterable[Record], judge: str) -> dict[str, list[Record]]:
    """Group records by the instance-level score that they count towards.

    If the run has no judge, the judged scores are omitted.
    """
    groups: dict[str, list[Record]] = {name: [] for name in _AXIS_OF.values()}
    for record in one_for_each_item(records):
        groups[axis_of(record.reference)].append(record)
    groups |= {exact: groups[parsed] for parsed, exact in EXACT_MATCH.items()}
    return {n: g for n, g in groups.items() if g and not (judge == NONE and AXES[n].judged)}


def outcomes_on(name: str, records: Iterable[Record]) -> list[Outcome]:
    """Return each record's outcome under the named score's rule for a correct answer."""
    return [outcome(record, AXES[name].verdict(record)) for record in records]


def outcomes(records: Iterable[Record], judge: str) -> dict[str, list[Outcome]]:
    """Turn a run's records into the outcomes that each score averages, keyed by score name.

    A score with no instance is omitted, as are the judged scores if the run has no judge.
    """
    found = {}
    for name, group in by_axis(records, judge).items():
        found[name] = outcomes_on(name, group)
        if name == "step_pass" and (cases := whole_cases(group)):
            found["case_success"] = [at_least(steps, len(steps)) for steps in cases]
    return found


def seed_variance_of(observed: Sequence[Outcome]) -> SeedVariance:
    """Estimate the variance that sampling seeds add to the mean of repeated outcomes.

    The variance is 0 if there are fewer than two repeats.
    """
    return seed_variance(
        [(each.patient, each.repeat, each.value) for each in observed if each.repeat]
    )


def _instances(observed: Sequence[Outcome]) -> int:
    """Count the distinct instances among the outcomes, ignoring repeats."""
    return len({each.id for each in observed}) if observed[0].repeat else len(observed)


def figure(observed: Sequence[Outcome], scale: Interval = (0, 1)) -> MetricValue:
    """Average outcomes into a score with its 95% interval over patients.

    If any outcome is pending, the score has lower and upper bounds instead of a value. `scale` is
    the range of possible values.
    """
    clusters = by_patient((each.patient, each.value) for each in observed)
    n, patients, value = _instances(observed), len(clusters), mean(clusters)
    if waiting := [each for each in observed if each.best is not None]:
        best = value + sum((each.best or 0) - each.value for each in waiting) / len(observed)
        return MetricValue(
            value=None,
            ci95=None,
            n=n,
            patients=patients,
            pending=_instances(waiting),
            bounds=(value, best),
        )
    ends, stderr = interval(clusters, scale), standard_error(clusters)
    if (seeds := seed_variance_of(observed)).variance:
        ends = widened(value, ends, [seeds], scale)
        stderr = stderr and math.sqrt(stderr**2 + seeds.variance)
    return MetricValue(value=value, ci95=ends, n=n, patients=patients, stderr=stderr)


def partial_configs(references: Iterable[Reference]) -> dict[Config, bool]:
    """Return, for each track among the references, whether any of its instances is absent."""
    lacking: dict[Config, int] = {}
    distinct = {original_id(r.id) if r.orders > 1 else r.id: r for r in references}
    for reference in distinct.values():
        lacking[reference.config] = lacking.get(reference.config, reference.track_size) - 1
    return {config: count != 0 for config, count in lacking.items()}


def headline(records: Sequence[Record], judge: str) -> dict[str, HeadlineValue]:
    """Compute the headline and exact-match scores from a run's records, keyed by score name."""
    partial = partial_configs(record.reference for record in records)
    figures = {}
    for name, observed in outcomes(records, judge).items():
        axis = AXES[name]
        judged_by = {"judge": judge} if axis.judged else {}
        figures[name] = HeadlineValue.extending(
            figure(observed), partial=partial[axis.config], **judged_by
        )
    return figures
