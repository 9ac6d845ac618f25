"""This module defines a table of results, which every output format and every plot is made from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import ABSENT, UNIT, percent, span

HIGHER, LOWER = "†", "‡"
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
    score: MetricValue | None = None  # for a plot

    @classmethod
    def of(cls, figure: MetricValue | None, measure: str = "") -> "ResultsCell":
        """Return the cell for a score, in percent unless the name of its `measure` has "kappa"."""
        if figure is None:
            return cls(ABSENT)
        if figure.value is None:
            return cls("pending", score=figure)  # its bounds would be mistaken for an interval
        if "kappa" in measure.lower():
            return cls(f"{figure.value:.2f}", span(figure.ci95, 1, 2) if figure.ci95 else "")
        return cls(percent(figure.value), span(figure.ci95), score=figure)


class ResultsRow(NamedTuple):
    name: str
    cells: Sequence[ResultsCell]
    remarks: Sequence[str] = ()
    group: str | None = None  # the heading above this row


class ResultsTable(NamedTuple):
    """A results table has rounded rows for people, and unrounded `records` for FILE.csv.

    Several tables may share a file. The first note explains the table, and goes in its caption.
    """

    file: str
    title: str
    notes: Sequence[str]
    columns: Sequence[str]
    runs: Sequence[ResultsRow]
    baselines: Sequence[ResultsRow] = ()
    reported: Sequence[ResultsRow] = ()
    first_column: str = "Model"
    records: Sequence[dict[str, object]] = ()

    @property
    def groups(self) -> list[tuple[str | None, Sequence[ResultsRow]]]:
        """Return the runs' rows in groups, each with its heading or None."""
        groups: dict[str | None, list[ResultsRow]] = {None: []}
        for row in self.runs:
            groups.setdefault(row.group, []).append(row)
        return [(heading, rows) for heading, rows in groups.items() if rows]

    @property
    def sections(self) -> list[tuple[str | None, Sequence[ResultsRow]]]:
        """Return the groups, followed by the baselines and the rows that the paper reports."""
        found = [*self.groups, (None, self.baselines), (PAPERS_ROWS, self.reported)]
        return [(heading, rows) for heading, rows in found if rows]

    def stated_once(self) -> "ResultsTable":
        """Return a copy of this table in which a remark on every row has moved to the notes."""
        common = [r for r in self.remarks() if all(r in row.remarks for row in self.runs)]
        said = " ".join(self.notes).lower()
        unsaid = ", ".join(remark for remark in common if remark.lower() not in said)
        return self._replace(
            runs=[r._replace(remarks=[m for m in r.remarks if m not in common]) for r in self.runs],
            notes=[*self.notes, *([f"All rows: {unsaid}."] if unsaid else [])],
        )

    def remarks(self) -> dict[str, list[str]]:
        """Return each remark on this table's runs, with the names of the rows that have it."""
        holders = defaultdict(list)
        for name, remark in ((row.name, remark) for row in self.runs for remark in row.remarks):
            holders[remark].append(name)
        return holders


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


def table_of_runs(
    comparison: Comparison,
    file: str,
    title: str,
    notes: Sequence[str],
    columns: Sequence[str],
    cells: Mapping[str, Sequence[ResultsCell]],
) -> ResultsTable:
    """Return a table with a row of cells for each named run, and with those runs' caveats."""
    rows = [
        ResultsRow(name, own, comparison.remarks[name], labels.group or labels.series)
        for name, own in cells.items()
        for labels in [comparison.labels[name]]
    ]
    notes = [*notes, *comparison.notes_on(cells)]
    return ResultsTable(file, title, notes, columns, rows).stated_once()


def table_of_scores(
    comparison: Comparison,
    file: str,
    title: str,
    notes: Sequence[str],
    columns: Sequence[str],
    of_run: OfRun,
) -> ResultsTable:
    """Return a table with a score and its interval in each cell, above the baselines and n."""
    cells = {name: list(map(ResultsCell.of, own)) for name, own in of_run.items()}
    records = [
        {"table": title, "name": name, "column": column}
        | fields_of(figure)
        | unit_and_remarks(comparison, name)
        for name, own in of_run.items()
        for column, figure in zip(columns, own, strict=True)
        if figure
    ]
    table = table_of_runs(comparison, file, title, notes, columns, cells)
    return table._replace(baselines=rows_beneath(of_run), records=records)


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


def caption_notes(comparison: Comparison, names: Iterable[str]) -> list[str]:
    """Return the named runs' settings, caveats and remarks, for output that has no row for each."""
    table = table_of_runs(comparison, "", "", [], [], dict.fromkeys(names, ()))
    remarks = (f"{', '.join(own)}: {r}." for r, own in table.remarks().items() if r != "baseline")
    return [*remarks, *table.notes]
