"""This module tabulates results by item property, by case step and by group of models."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from braintrace_eval.analysis import detection
from braintrace_eval.analysis.comparison import mean_over_repeats
from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, HEADLINE, Outcome, figure
from braintrace_eval.analysis.results import GroupValue, MetricValue
from braintrace_eval.items.taxonomy import (
    DEMAND_MEANINGS,
    DIMENSION_NAMES,
    in_usual_order,
    plain_name,
)
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import UNIT
from braintrace_eval.report.publication.results import has_exact_match_apart
from braintrace_eval.report.publication.tables import (
    IN_PERCENT,
    UNTESTED,
    ResultsCell,
    ResultsRow,
    ResultsTable,
    fields_of,
    rows_beneath,
    table_of_scores,
    unit_and_remarks,
)
from braintrace_eval.report.sharing import shareable_summary

BREAKDOWNS = {"by-level": "level", "by-demand": "demand", "open-buckets": "bucket"}
SUBGROUPS = ("vendor", "field_strength", "age_band", "sex")

_CALIBRATED = (
    "The calibrated score is (accuracy - chance) / (1 - chance), in percent: 0 is chance, and 100 "
    "is perfect. With 95% intervals over patients."
)
_CONFOUNDED = "Subgroups also differ in their questions, which may explain a gap."


def _groups_by_run(
    comparison: Comparison, name_of_figure: str, dimension: str
) -> tuple[list[str], dict[str, list[GroupValue | None]]]:
    """Break one score of the compared runs down by a dimension, such as level.

    Return the groups that any run has, and each run's score in each group, or None if it has none.
    """
    summaries = {name: shareable_summary(run.summary) for name, run in comparison.runs.items()}
    tables = {
        name: table
        for name, summary in summaries.items()
        if (table := summary.breakdowns.get(name_of_figure, {}).get(dimension))
    }
    groups = in_usual_order(dimension, (group for table in tables.values() for group in table))
    return groups, {name: list(map(table.get, groups)) for name, table in tables.items()}


def table_by(comparison: Comparison, name: str, dimension: str, file: str = "") -> ResultsTable:
    """Return a table that breaks one score of a comparison down by a dimension, such as level.

    There is a row for each run, and a column for each group of the dimension.
    """
    groups, of_run = _groups_by_run(comparison, name, dimension)
    meanings = {"demand": DEMAND_MEANINGS} | dict.fromkeys(SUBGROUPS, _CONFOUNDED)
    return table_of_scores(
        comparison,
        file,
        f"{AXES[name].title}, by {DIMENSION_NAMES[dimension].lower()}",
        [IN_PERCENT, *filter(None, [meanings.get(dimension)]), UNTESTED],
        [plain_name(dimension, group) for group in groups],
        of_run,
    )


def breakdown(comparison: Comparison, file: str) -> Iterator[ResultsTable]:
    """Yield the tables that break a comparison's scores down by one dimension.

    `file` is a key of `BREAKDOWNS`, and chooses level, evidence demand or open-ended bucket. Each
    score gets a separate table, because tracks are never merged.
    """
    dimension = BREAKDOWNS[file]
    for name in (name for name, axis in AXES.items() if axis.config != "case"):
        groups, of_run = _groups_by_run(comparison, name, dimension)
        records = [
            {"figure": name, "name": run, dimension: group, "title": plain_name(dimension, group)}
            | fields_of(each)
            | each.model_dump(include={"chance", "majority", "balanced", "calibrated"})
            | unit_and_remarks(comparison, run)
            for run, own in of_run.items()
            for group, each in zip(groups, own, strict=True)
            if each
        ]
        table = table_by(comparison, name, dimension, file)._replace(records=records)
        is_new = name in HEADLINE or has_exact_match_apart(comparison)
        yield table if is_new else table._replace(runs=())


def _calibrated(each: GroupValue | None) -> MetricValue | None:
    return each and MetricValue(
        value=each.calibrated, ci95=each.calibrated_ci95, n=each.n, pending=each.pending
    )


def difficulty_tables(comparison: Comparison) -> Iterator[ResultsTable]:
    """Yield one table for each multiple-choice track, with the runs' calibrated scores by level."""
    for name in EXACT_MATCH:
        levels, of_run = _groups_by_run(comparison, name, "level")
        yield table_of_scores(
            comparison,
            "difficulty",
            f"{AXES[name].title}: calibrated score by level",
            [_CALIBRATED, UNTESTED],
            [plain_name("level", level) for level in levels],
            {run: list(map(_calibrated, own)) for run, own in of_run.items()},
        )


def attrition_tables(comparison: Comparison) -> tuple[ResultsTable, ResultsTable]:
    """Return two tables of the compared runs' pass rates: per case step, and for steps so far."""
    summaries = {name: run.summary for name, run in comparison.runs.items()}
    chains = {name: each.chains for name, each in summaries.items() if each.chains.steps}
    steps = in_usual_order("step", (step for own in chains.values() for step in own.steps))
    numbers = [str(number) for number in range(1, len(steps) + 1)]
    columns = [f"{number}. {plain_name('step', step)}" for number, step in enumerate(steps, 1)]
    notes = ["Percent of cases that pass, with 95% intervals over patients."]
    alone = {name: list(map(own.steps.get, steps)) for name, own in chains.items()}
    so_far = {name: list(map(own.survival.get, numbers)) for name, own in chains.items()}
    return (
        table_of_scores(comparison, "attrition", "Each case step alone", notes, columns, alone),
        table_of_scores(comparison, "attrition", "All case steps so far", notes, columns, so_far),
    )


def _mean_of_models(
    comparison: Comparison, name: str, members: Sequence[str]
) -> MetricValue | None:
    """Return the mean of one score over the named models, on the instances that they all have.

    Return None if the models share no instance or are not comparable. The mean has no value while a
    shared instance is pending.
    """
    observed = [comparison.observed[name].get(member, []) for member in members]
    shared = set.intersection(*({each.id for each in own} for own in observed))
    if not shared or comparison.why_not_comparable(name, *members) not in (None, "keywords judge"):
        return None
    if waiting := {each.id for own in observed for each in own if each.best is not None} & shared:
        return MetricValue(value=None, ci95=None, n=len(shared), pending=len(waiting))
    scores = list(map(mean_over_repeats, observed))
    patients = {each.id: each.patient for each in observed[0] if each.id in shared}
    return figure(
        [
            Outcome(id_, patient, sum(own[id_] for own in scores) / len(scores))
            for id_, patient in patients.items()
        ]
    )


def by_group(comparison: Comparison) -> ResultsTable:
    """Build a comparison's table of mean scores for each group of models that a study file names.

    A checkpoint series counts as one model, its last checkpoint. The result is empty if no run has
    a group.
    """
    members = defaultdict(list)
    for run, labels in comparison.labels.items():
        if labels.group and run in comparison.finished:
            members[labels.group].append(run)
    names = comparison.figures
    of_group = {
        group: [_mean_of_models(comparison, name, own) for name in names]
        for group, own in members.items()
    }
    rows = [
        ResultsRow(group, list(map(ResultsCell.of, own)), members[group])
        for group, own in of_group.items()
    ]
    notes = [
        "Each score is the mean over a group's models, in percent, with a 95% interval over "
        "patients. It describes only those models, and not other models of the same kind.",
        *comparison.notes_on([run for own in members.values() for run in own]),
    ]
    columns = [AXES[name].title for name in names]
    table = ResultsTable(
        "by-group", "Results by group", notes, columns, rows, rows_beneath(of_group), (), "Group"
    )
    records = [
        {"group": group, "figure": name, **fields_of(each), "unit": UNIT}
        | {"models": "; ".join(members[group]), "remarks": comparison.remarks_on(*members[group])}
        for group, own in of_group.items()
        for name, each in zip(names, own, strict=True)
    ]
    return table._replace(records=records)


def breakdowns(comparison: Comparison) -> list[ResultsTable]:
    return [
        *(table for file in BREAKDOWNS for table in breakdown(comparison, file)),
        by_group(comparison),
        *(table_by(comparison, name, d, "by-subgroup") for d in SUBGROUPS for name in HEADLINE),
        *difficulty_tables(comparison),
        *attrition_tables(comparison),
    ]


def detection_table(comparison: Comparison) -> ResultsTable:
    """Return a table of each compared run's sensitivity and false-alarm rate for change."""
    of_run = {
        name: [getattr(rates, rate) for rate in detection.RATES]
        for name, run in comparison.runs.items()
        if (rates := run.summary.change_detection.get(detection.ALL))
    }
    columns = list(detection.RATES.values())
    return table_of_scores(
        comparison, "detection", "Detection of change", [detection.MEANING], columns, of_run
    )
