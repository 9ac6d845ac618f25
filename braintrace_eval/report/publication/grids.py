"""The commonest kind of table: a row for each run, and a figure with its interval in each cell."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import ABSENT, UNIT, percent
from braintrace_eval.report.publication.tables import (
    Publication,
    ResultsCell,
    ResultsRow,
    ResultsTable,
)

IN_PERCENT = "Percent right, with 95% intervals over patients."
UNTESTED = "No difference here is tested."
BASELINES = {"chance": "Chance", "majority": "Majority baseline"}

OfRun = Mapping[str, Sequence[MetricValue | None]]  # by the run's name, then by column


class Grid(NamedTuple):
    key: str
    title: str
    notes: Sequence[str]
    columns: Sequence[str]
    of_run: OfRun


def _as_text(value: float | None) -> str:
    return f"{value:,}" if isinstance(value, int) else ABSENT if value is None else percent(value)


def rows_beneath(of_run: OfRun) -> list[ResultsRow]:
    """Chance, the majority baseline and n. Runs on other instances get rows of their own."""
    rows = []
    for field, title in (BASELINES | {"n": "n"}).items():
        holders = defaultdict(list)
        for name, figures in of_run.items():
            values = tuple(getattr(figure, field, None) for figure in figures)
            if any(value is not None for value in values):
                holders[values].append(name)
        usual = max(holders, key=lambda values: len(holders[values]), default=None)
        for values, names in sorted(holders.items(), key=lambda held: held[0] != usual):
            needs_names = len(holders) > 1 and (values != usual or len(names) == 1)
            cells = [ResultsCell(_as_text(value)) for value in values]
            rows.append(ResultsRow(title, cells, names if needs_names else ()))
    return rows


def row_of(comparison: Comparison, name: str, cells: Sequence[ResultsCell]) -> ResultsRow:
    labels = comparison.labels[name]
    return ResultsRow(name, cells, comparison.remarks(name), labels.group or labels.series)


def as_table(comparison: Comparison, grid: Grid) -> ResultsTable:
    key, title, notes, columns, of_run = grid
    rows = [
        row_of(comparison, name, list(map(ResultsCell.of, own))) for name, own in of_run.items()
    ]
    notes = [*notes, *comparison.notes_on(of_run)]
    return ResultsTable(key, title, notes, columns, rows, rows_beneath(of_run))


def fields_of(figure: MetricValue | None, prefix: str = "") -> dict[str, object]:
    low, high = (figure and figure.ci95) or (None, None)
    return {
        prefix.removesuffix("_") or "value": figure and figure.value,
        f"{prefix}low": low,
        f"{prefix}high": high,
        f"{prefix}n": figure and figure.n,
        f"{prefix}pending": figure and figure.pending,
    }


def _records(comparison: Comparison, grid: Grid) -> Iterator[dict[str, object]]:
    for name, own in grid.of_run.items():
        for column, figure in zip(grid.columns, own, strict=True):
            if figure:
                about = {"unit": UNIT, "remarks": "; ".join(comparison.remarks(name))}
                yield {
                    "table": grid.title,
                    "name": name,
                    "column": column,
                    **fields_of(figure),
                    **about,
                }


def as_publication(comparison: Comparison, name: str, grids: Sequence[Grid]) -> Publication:
    grids = [grid for grid in grids if grid.of_run]
    records = [record for grid in grids for record in _records(comparison, grid)]
    return Publication(name, [as_table(comparison, grid) for grid in grids], records)
