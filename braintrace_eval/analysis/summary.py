"""This module computes a run's `summary.json`.

The summary holds every table of the paper, and the extra scores that a mode or repeats add.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from braintrace_eval.analysis.detection import change_detection
from braintrace_eval.analysis.figures import (
    AXES,
    EXACT_MATCH,
    HEADLINE,
    Outcome,
    at_least,
    axis_of,
    by_axis,
    figure,
    headline,
    outcome,
    outcomes,
    outcomes_on,
    partial_configs,
    whole_cases,
)
from braintrace_eval.analysis.intervals import by_patient
from braintrace_eval.analysis.results import (
    AuditSummary,
    Breakdown,
    ChainSummary,
    Counts,
    ErrorValue,
    GroupValue,
    LetterValue,
    MetricValue,
    Summary,
)
from braintrace_eval.analysis.sign_flip import sign_flip_interval, sign_flip_p
from braintrace_eval.items import Reference
from braintrace_eval.items.taxonomy import BUILT_ID_PREFIX, OPEN_BUCKETS, OPTION_LETTERS
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.judge.findings import ERROR_TYPES
from braintrace_eval.scoring.records import STATUSES
from braintrace_eval.scoring.scorer import pending

Dimension = Callable[[Reference], Iterable[str | None]]  # the groups that an instance is in

DIMENSIONS: dict[str, Dimension] = {
    "track": lambda r: [r.config],
    "level": lambda r: [f"L{r.level}"],
    "template": lambda r: [r.template],
    "sub_category": lambda r: [r.sub_category],
    "demand": lambda r: r.demands,
    "bucket": lambda r: [] if r.closed else [OPEN_BUCKETS.get((r.level, r.sub_category or ""))],
}


def commonest_answers(references: Iterable[Reference]) -> dict[str, str | None]:
    """Return each template's most common correct answer among the references, keyed by template.

    Ties go to the first answer in text order.
    """
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for reference in references:
        counts[reference.template][reference.gt_value or ""] += 1
    return {template: max(sorted(n), key=n.__getitem__) for template, n in counts.items()}


def calibrated(accuracy: float, chance: float) -> float:
    """Rescale an accuracy so that chance is 0 and a perfect score is 1."""
    return (accuracy - chance) / (1 - chance)


def balanced_accuracy(references: Sequence[Reference], observed: Sequence[Outcome]) -> float:
    """Return the accuracy if each template's correct answers were equally common.

    `references` and `observed` have one entry for each instance, in the same order. This is each
    template's mean recall over its correct answers, weighted by the template's size. A built list
    is balanced within each set of options, so each such set counts as a template.
    """
    templates: dict[object, dict[str | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for reference, each in zip(references, observed, strict=True):
        offered = frozenset(reference.options) if reference.id.startswith(BUILT_ID_PREFIX) else None
        templates[reference.template, offered][reference.gt_value].append(each.value)
    recalls = [fmean(map(fmean, answers.values())) for answers in templates.values()]
    return fmean(recalls, [sum(map(len, answers.values())) for answers in templates.values()])


def _with_baselines(
    observed: Sequence[Outcome],
    references: Sequence[Reference],
    commonest: Mapping[str, str | None],
) -> GroupValue:
    """Score a group of multiple-choice instances, adding the chance and majority baselines.

    `commonest` has each template's most common answer. The result also has the balanced accuracy
    and the calibrated score.
    """
    accuracy = figure(observed)
    chance = fmean([1 / len(r.options) ** r.orders if r.options else 0 for r in references])
    above_chance, ends = None, None
    if accuracy.value is not None and accuracy.ci95 and chance < 1:
        above_chance = calibrated(accuracy.value, chance)
        ends = [calibrated(end, chance) for end in accuracy.ci95]
    return GroupValue.extending(
        accuracy,
        chance=chance,
        majority=fmean([r.gt_value == commonest[r.template] for r in references]),
        balanced=None if accuracy.pending else balanced_accuracy(references, observed),
        calibrated=above_chance,
        calibrated_ci95=ends,
    )


def baselines(summary: Summary, name: str) -> GroupValue | None:
    """Look up the named multiple-choice score in a run's summary, with its baselines.

    The score covers its whole track, and the baselines are chance and majority. Return None if the
    score is judged, or if the run does not have it.
    """
    if AXES[name].judged or name not in summary.headline:
        return None
    return summary.breakdowns[name]["track"][AXES[name].config]


def exact_match_apart(summary: Summary, name: str) -> MetricValue | None:
    """Look up the exact-match form of the named multiple-choice score in a run's summary.

    Return None if the summary has no such form, or if it equals the named score.
    """
    exact = summary.headline.get(EXACT_MATCH.get(name, ""))
    return exact if exact and exact != summary.headline[name] else None


def _breakdown(
    name: str,
    records: Sequence[Record],
    dimensions: Mapping[str, Dimension],
    whole_list: Sequence[Reference],
) -> Breakdown:
    """Compute the named score from its records, separately for every group of every dimension.

    The majority baseline takes its answers from `whole_list`, if that has the score's track.
    """
    references = [record.reference for record in records]
    observed, closed = outcomes_on(name, records), not AXES[name].judged
    track = [r for r in whole_list if r.closed and r.config == AXES[name].config]
    commonest = commonest_answers(track or references) if closed else {}

    def describe(members: list[int]) -> GroupValue:
        own = [observed[position] for position in members]
        if not closed:
            return GroupValue.extending(figure(own))
        return _with_baselines(own, [references[p] for p in members], commonest)

    tables = {}
    for dimension, groups_of in dimensions.items():
        groups = defaultdict(list)
        for position, reference in enumerate(references):
            for group in filter(None, groups_of(reference)):
                groups[group].append(position)
        if groups:
            tables[dimension] = {group: describe(groups[group]) for group in sorted(groups)}
    return tables


def breakdowns(
    axes: Mapping[str, Sequence[Record]],
    more_dimensions: Mapping[str, Dimension],
    whole_list: Sequence[Reference] = (),
) -> dict[str, Breakdown]:
    """Break each score down by level, template and the other dimensions.

    `axes` has the records of each score. The result is keyed by score, dimension and group.
    """
    dimensions, found = {**DIMENSIONS, **more_dimensions}, dict[str, Breakdown]()
    for name, records in axes.items():
        if name not in found:
            found[name] = _breakdown(name, records, dimensions, whole_list)
        if name in EXACT_MATCH and all(r.exact_match == r.parsed_match for r in records):
            found[EXACT_MATCH[name]] = found[name]
    return found


def _audit(records: Sequence[Record]) -> AuditSummary | None:
    """Summarise quality, pass conditions and critical errors over answers that a model judged.

    Return None if there is no such answer, or while any verdict is pending.
    """
    judged = [(r, r.audit) for r in records if r.audit and r.audit.quality is not None]
    if not judged or any(record.passed is None for record in records):
        return None
    types = [(r, {error.type for error in audit.findings.critical_errors}) for r, audit in judged]
    return AuditSummary(
        quality=figure([outcome(r, audit.quality) for r, audit in judged], scale=(1, 5)),
        faithfulness=figure([outcome(r, audit.faithfulness) for r, audit in judged]),
        gates={
            gate: figure([outcome(r, getattr(audit, gate)) for r, audit in judged])
            for gate in "FSEU"
        },
        critical_errors={
            kind: ErrorValue.extending(
                figure([outcome(r, kind in found) for r, found in types]), count=count
            )
            for kind in ERROR_TYPES
            if (count := sum(kind in found for _, found in types))
        },
    )


def _chains(steps: Sequence[Record]) -> ChainSummary:
    """Compute pass rates from case step records: for each step, the first k, and at least k."""
    by_step = defaultdict(list)
    for record in sorted(steps, key=lambda r: r.reference.case_steps.index(r.reference.step_id)):
        by_step[record.reference.step_id].append(outcome(record, record.passed))
    cases = whole_cases(steps)
    depths = range(1, max(map(len, cases), default=0) + 1)
    return ChainSummary(
        steps={step: figure(observed) for step, observed in by_step.items()},
        survival={
            str(k): figure([at_least(case[:k], len(case[:k])) for case in cases]) for k in depths
        },
        at_least={str(k): figure([at_least(case, k) for case in cases]) for k in depths},
    )


def _counts(records: Sequence[Record], judge: str) -> Counts:
    statuses = Counter(record.status for record in records)
    not_shown = sum(record.is_not_shown for record in records)
    replies = (r for r in records if r.status == "scored" and not r.is_not_shown)
    return Counts(
        instances=len(records),
        **{status: statuses[status] for status in STATUSES},
        pending=len(pending(records, judge)),
        settled=sum(record.settled for record in records),
        unparsed=sum(r.parsed_choice is None and r.reference.closed for r in replies),
        cut_off=sum(record.finish_reason == "length" for record in records),
        **({"not_shown": not_shown} if not_shown else {}),
    )


def _letter_bias(place: int, records: Sequence[Record]) -> LetterValue:
    """Measure a model's bias towards the option at one position.

    The bias is the share of the records that choose that option, minus the share in which it is
    correct. Only records that offer an option at that position count.
    """
    offered = [record for record in records if place < len(record.reference.options)]
    chosen = [r.parsed_choice == r.reference.options[place] for r in offered]
    right = [r.reference.gt_value == r.reference.options[place] for r in offered]
    pulls = [outcome(r, a - b) for r, a, b in zip(offered, chosen, right, strict=True)]
    leads = by_patient((each.patient, each.value) for each in pulls)
    ends = sign_flip_interval(leads, sign_flip_p([round(lead) for lead, _ in leads]))
    pull = figure(pulls, (-1, 1)).model_copy(update={"ci95": ends})  # as for any paired difference
    return LetterValue.extending(pull, chosen=fmean(chosen), right=fmean(right))


def _figures_of_orders(records: Sequence[Record]) -> dict[str, Any]:
    """Compute, from a run's records, the fields that the ablation `rotated` adds to a `Summary`.

    Return an empty dict if no item was asked in several option orders.
    """
    of_figure = defaultdict(list)
    for record in records:
        if record.reference.orders > 1:
            of_figure[axis_of(record.reference)].append(record)
    if not of_figure:
        return {}
    chose = [record for own in of_figure.values() for record in own if record.parsed_choice]
    places = range(max((len(record.reference.options) for record in chose), default=0))
    return {
        "each_order": {name: figure(outcomes_on(name, own)) for name, own in of_figure.items()},
        "letters": {OPTION_LETTERS[place]: _letter_bias(place, chose) for place in places},
    }


def changes_between_repeats(records: Sequence[Record], judge: str) -> dict[str, MetricValue]:
    """Return the share of instances whose chosen option or verdict differs between repeats.

    It is computed from a run's records, and keyed by headline score. A pending score is omitted.
    """
    choices = {(record.id, record.repeat): record.parsed_choice for record in records}
    found = {}
    for name, observed in outcomes(records, judge).items():
        if name in HEADLINE and all(each.best is None for each in observed):
            answers = defaultdict(set)
            for each in observed:
                choice = choices.get((each.id, each.repeat))
                answers[each.id, each.patient].add((each.value, choice))
            found[name] = figure([Outcome(*key, len(own) > 1) for key, own in answers.items()])
    return found


def summarise(
    records: Sequence[Record],
    judge: str,
    more_dimensions: Mapping[str, Dimension] | None = None,
    whole_list: Sequence[Reference] = (),
) -> Summary:
    """Compute all of a run's scores, counts and breakdowns from its records.

    Each track is broken down separately. A group with no instance is omitted.

    The majority baseline takes its answers from `whole_list`. In a small sample, a template's few
    items would decide their own most common answer.
    """
    axes, detection = by_axis(records, judge), change_detection(records)
    return Summary(
        format_version=1,
        headline=headline(records, judge),
        judge=judge,
        partial=any(partial_configs(record.reference for record in records).values()),
        counts=_counts(records, judge),
        breakdowns=breakdowns(axes, more_dimensions or {}, whole_list),
        audit={name: audit for name, group in axes.items() if (audit := _audit(group))},
        chains=_chains(axes["step_pass"]) if "step_pass" in axes else ChainSummary(),
        **_figures_of_orders(records),
        **({"change_detection": detection} if detection else {}),
    )


def steps_by_predecessor(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Group case steps as `after_passed` or `after_failed`, by the verdict on the step before.

    Only the records of whole cases are used. First steps, and steps after a pending one, are
    omitted.
    """
    after = defaultdict(list)
    for case in whole_cases(records):
        for before, step in pairwise(case):
            if before.passed is not None:
                after["after_passed" if before.passed else "after_failed"].append(step)
    return after


def carry_over(records: Sequence[Record]) -> dict[str, MetricValue]:
    """Compute from records the pass rate of case steps after a passed and after a failed step."""
    after = steps_by_predecessor(records)
    return {
        name: figure([outcome(step, step.passed) for step in after[name]])
        for name in sorted(after, reverse=True)
    }


def band_of_views(used: int) -> str:
    """Return the band that a number of views falls in: 0, 1, 2, 3–4, 5–8 and so on."""
    top = 1 << max(used - 1, 0).bit_length()
    return str(used) if used <= 2 else f"{top // 2 + 1}–{top}"


def by_views(records: Sequence[Record], judge: str) -> dict[str, dict[str, MetricValue]]:
    """Compute each score separately for each band of the number of views that the model used.

    The result is keyed by score and then by band. A record with no count of views is omitted.
    """
    found = {}
    for name, group in by_axis(records, judge).items():
        bands = defaultdict(list)
        for record in sorted(group, key=lambda record: record.views_used or 0):
            if record.views_used is not None:
                bands[band_of_views(record.views_used)].append(record)
        if bands:
            found[name] = {band: figure(outcomes_on(name, own)) for band, own in bands.items()}
    return found


def figures_of_mode(
    mode: str, views: int | None, records: Sequence[Record], judge: str
) -> dict[str, Any]:
    """Compute, from a run's records, the fields that the run's mode adds to a `Summary`.

    Return an empty dict unless the mode is `conversation` or `viewer`.
    """
    if mode == "conversation":
        return {"mode": mode, "carry_over": carry_over(records)}
    if mode == "viewer":
        return {"mode": mode, "views": views, "by_views": by_views(records, judge)}
    return {}
