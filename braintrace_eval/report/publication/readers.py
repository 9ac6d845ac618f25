"""This module compares human readers with the models, and with each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import median

from braintrace_eval.analysis.agreement import kappa
from braintrace_eval.analysis.figures import HEADLINE, figure, outcome
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.publication.tables import (
    IN_PERCENT,
    ResultsCell,
    ResultsRow,
    ResultsTable,
    fields_of,
    table_of_scores,
)
from braintrace_eval.runs import Run
from braintrace_eval.runs.comparable import judging_of
from braintrace_eval.scoring import Record

_SAME_INSTANCES = (
    "All scores in a column are computed on the same instances: those that every row has."
)
_AGREEMENT = (
    "Measured on the instances that both readers answered, with 95% intervals over patients. "
    "Same verdict and Cohen's kappa compare whether the answers were correct or incorrect. “The "
    "images do not show it” counts as a separate choice."
)
_MEASURES = ("Same choice (%)", "Same verdict (%)", "Kappa")


def _on_shared_instances(
    comparison: Comparison, names: Sequence[str], key: str
) -> dict[str, MetricValue]:
    """Compute one score for each named run, on the instances that those runs have in common.

    A run that shares no instance with the first run is skipped. Return an empty dict if the
    remaining runs have no instance in common.
    """
    observed = comparison.observed[key]
    ids = {name: {each.id for each in observed.get(name, ())} for name in names}
    holders = [name for name in names if ids[name] & ids[names[0]]]
    shared = ids[names[0]].intersection(*(ids[name] for name in holders))
    return {n: figure([o for o in observed[n] if o.id in shared]) for n in holders if shared}


def _pace(name: str, run: Run) -> str:
    seconds = median(record.seconds or 0 for record in run.records)
    return f"{name} took a median of {seconds:.0f} s per instance."


def _tables(comparison: Comparison) -> Iterator[ResultsTable]:
    """Yield a table for each distinct set of instances that a comparison's human readers answered.

    The table has those readers' and the models' scores on those instances.
    """
    alike = defaultdict(list)
    for name, run in comparison.readers.items():
        alike[frozenset(record.id for record in run.records)].append(name)
    for readers in alike.values():
        names = [*readers, *comparison.models]
        columns = {
            axis.title: found
            for key, axis in HEADLINE.items()
            if (found := _on_shared_instances(comparison, names, key))
        }
        notes = [IN_PERCENT, _SAME_INSTANCES, *(_pace(n, comparison.runs[n]) for n in readers)]
        of_run = {name: [own.get(name) for own in columns.values()] for name in names}
        title = f"On the instances that {' and '.join(readers)} answered"
        rows = {name: own for name, own in of_run.items() if any(own)}
        yield table_of_scores(comparison, "readers", title, notes, list(columns), rows)


def _agreement(pairs: Sequence[tuple[Record, Record]]) -> list[MetricValue | None]:
    choices = [
        outcome(a, a.parsed_choice == b.parsed_choice) for a, b in pairs if a.reference.closed
    ]
    ratings = [(a.reference.patient_id, bool(a.correct), bool(b.correct)) for a, b in pairs]
    return [
        figure(choices) if choices else None,
        figure([outcome(a, a.correct == b.correct) for a, b in pairs]),
        kappa([(patient, int(a), int(b)) for patient, a, b in ratings], levels=2),
    ]


def _agreements(comparison: Comparison) -> Iterator[tuple[str, int, list[MetricValue | None]]]:
    for (first, one), (second, other) in combinations(comparison.readers.items(), 2):
        others = {record.id: record for record in other.records if record.correct is not None}
        both = [(r, others[r.id]) for r in one.records if r.correct is not None and r.id in others]
        for kind, is_closed in (("multiple choice", True), ("open-ended", False)):
            pairs = [pair for pair in both if pair[0].reference.closed == is_closed]
            if pairs and (is_closed or judging_of(one.info) == judging_of(other.info)):
                yield f"{first} and {second}, {kind}", len(pairs), _agreement(pairs)


def readers_results(comparison: Comparison) -> list[ResultsTable]:
    title, rows, more = "Agreement between readers", [], []
    for name, n, values in _agreements(comparison):
        cells = map(ResultsCell.of, values, _MEASURES)
        rows.append(ResultsRow(name, [ResultsCell(f"{n:,}"), *cells]))
        more += [
            {"table": title, "name": name, "column": column, **fields_of(value)}
            for column, value in zip(_MEASURES, values, strict=True)
        ]
    columns = ["n", *_MEASURES]
    agreement = ResultsTable("readers", title, [_AGREEMENT], columns, rows, (), (), "Readers", more)
    return [each for each in (*_tables(comparison), agreement) if each.runs]
