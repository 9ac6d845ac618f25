"""This module defines results tables as text that any output format can lay out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import ABSENT, UNIT, percent, span

HIGHER, LOWER = "↑", "↓"
PAPERS_ROWS = "Reported by the paper, not verified"

IN_PERCENT = "Accuracy in percent, with 95% intervals over patients."
UNTESTED = "Differences here are not tested for significance."
BASELINES = {"chance": "Chance", "majority": "Majority baseline"}

OfRun = Mapping[str, Sequence[MetricValue | None]]  # by the run's name, then by column


class ResultsCell(NamedTuple):
    text: str
    interval: str = ""
    is_best: bool = False
    mark: str = ""  # HIGHER or LOWER than the baseline

    @classmethod
    def of(cls, figure: MetricValue | None) -> "ResultsCell":
        if figure is None:
            return cls(ABSENT)
        if figure.value is None:
            return cls("pending")  # its bounds would be mistaken for an interval
        return cls(percent(figure.value), span(figure.ci95))

    @classmethod
    def of_kappa(cls, figure: MetricValue | None) -> "ResultsCell":
        if figure is None:
            return cls(ABSENT)
        return cls(f"{figure.value:.2f}", span(figure.ci95, 1, 2) if figure.ci95 else "")


class ResultsRow(NamedTuple):
    name: str
    cells: Sequence[ResultsCell]
    remarks: Sequence[str] = ()
    group: str | None = None  # the heading above this row


class ResultsTable(NamedTuple):
    key: str
    title: str
    notes: Sequence[str]
    columns: Sequence[str]
    runs: Sequence[ResultsRow]
    baselines: Sequence[ResultsRow] = ()
    reported: Sequence[ResultsRow] = ()
    first_column: str = "Model"

    @property
    def sections(self) -> list[tuple[str | None, Sequence[ResultsRow]]]:
        """Return the table's rows in groups, each with its heading or None."""
        groups: dict[str | None, list[ResultsRow]] = {None: []}
        for row in self.runs:
            groups.setdefault(row.group, []).append(row)
        found = [*groups.items(), (None, self.baselines), (PAPERS_ROWS, self.reported)]
        return [(heading, rows) for heading, rows in found if rows]


class Publication(NamedTuple):
    """This holds the tables for NAME.tex and NAME.md, and the unrounded rows for NAME.csv."""

    name: str
    tables: Sequence[ResultsTable]
    records: Sequence[dict[str, object]]


class ScoreGrid(NamedTuple):
    """A score grid has a row for each run, and a score with its interval in each cell."""

    key: str
    title: str
    notes: Sequence[str]
    columns: Sequence[str]
    of_run: OfRun


def _as_text(value: float | None) -> str:
    return f"{value:,}" if isinstance(value, int) else ABSENT if value is None else percent(value)


def rows_beneath(of_run: OfRun) -> list[ResultsRow]:
    """Build a table's rows for chance, the majority baseline and n, from each run's scores.

    These rows go below the runs. Runs whose values differ get separate rows.
    """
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
    return ResultsRow(name, cells, comparison.remarks[name], labels.group or labels.series)


def as_table(comparison: Comparison, grid: ScoreGrid) -> ResultsTable:
    key, title, notes, columns, of_run = grid
    rows = [
        row_of(comparison, name, list(map(ResultsCell.of, own))) for name, own in of_run.items()
    ]
    notes = [*notes, *comparison.notes_on(of_run)]
    return ResultsTable(key, title, notes, columns, rows, rows_beneath(of_run))


def fields_of(figure: MetricValue | None, prefix: str = "") -> dict[str, object]:
    """Return a score's value, interval, n and pending count as CSV columns.

    `prefix` starts each column's name. If the score is None, every value is None.
    """
    low, high = (figure and figure.ci95) or (None, None)
    return {
        prefix.removesuffix("_") or "value": figure and figure.value,
        f"{prefix}low": low,
        f"{prefix}high": high,
        f"{prefix}n": figure and figure.n,
        f"{prefix}pending": figure and figure.pending,
    }


def unit_and_remarks(comparison: Comparison, name: str) -> dict[str, object]:
    """Return the CSV columns `unit` and `remarks` for the named run of a comparison.

    They let a row about that run be read alone.
    """
    return {"unit": UNIT, "remarks": "; ".join(comparison.remarks[name])}


def _records(comparison: Comparison, grid: ScoreGrid) -> Iterator[dict[str, object]]:
    for name, own in grid.of_run.items():
        for column, figure in zip(grid.columns, own, strict=True):
            if figure:
                place = {"table": grid.title, "name": name, "column": column}
                yield place | fields_of(figure) | unit_and_remarks(comparison, name)


def as_publication(comparison: Comparison, name: str, grids: Sequence[ScoreGrid]) -> Publication:
    grids = [grid for grid in grids if grid.of_run]
    records = [record for grid in grids for record in _records(comparison, grid)]
    return Publication(name, [as_table(comparison, grid) for grid in grids], records)
