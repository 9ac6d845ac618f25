"""A results table, as text that any format can lay out."""

from collections.abc import Sequence
from typing import NamedTuple

from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.report.formats import ABSENT, percent, span

HIGHER, LOWER = "↑", "↓"
PAPERS_ROWS = "Reported by the paper, not verified"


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
            return cls("pending")  # its bounds would pass for an interval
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
    group: str | None = None  # the heading that it stands under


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
        """Its rows, under their headings."""
        groups: dict[str | None, list[ResultsRow]] = {None: []}
        for row in self.runs:
            groups.setdefault(row.group, []).append(row)
        found = [*groups.items(), (None, self.baselines), (PAPERS_ROWS, self.reported)]
        return [(heading, rows) for heading, rows in found if rows]


class Publication(NamedTuple):
    """The content of NAME.tex and NAME.md, and the unrounded rows of NAME.csv."""

    name: str
    tables: Sequence[ResultsTable]
    records: Sequence[dict[str, object]]
