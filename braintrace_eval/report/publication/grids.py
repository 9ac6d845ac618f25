"""A results table, as text that any format can lay out."""

from collections.abc import Sequence
from typing import NamedTuple

from braintrace_eval.analysis.results import Figure
from braintrace_eval.report.formats import ABSENT, percent, span

HIGHER, LOWER = "↑", "↓"
PAPERS_ROWS = "Reported by the paper, not verified"


class GridCell(NamedTuple):
    text: str
    interval: str = ""
    is_best: bool = False
    mark: str = ""  # HIGHER or LOWER than the baseline

    @classmethod
    def of(cls, figure: Figure | None) -> "GridCell":
        if figure is None:
            return cls(ABSENT)
        if figure.value is None:
            return cls("pending")  # its bounds would pass for an interval
        return cls(percent(figure.value), span(figure.ci95))


class GridRow(NamedTuple):
    name: str
    cells: Sequence[GridCell]
    remarks: Sequence[str] = ()


class Grid(NamedTuple):
    key: str
    title: str
    notes: Sequence[str]
    columns: Sequence[str]
    runs: Sequence[GridRow]
    baselines: Sequence[GridRow] = ()
    reported: Sequence[GridRow] = ()


class Publication(NamedTuple):
    """The content of NAME.tex and NAME.md, and the unrounded rows of NAME.csv."""

    name: str
    grids: Sequence[Grid]
    records: Sequence[dict[str, object]]
