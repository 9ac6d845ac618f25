"""This module formats numbers, names and tables as text."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

from tabulate import LATEX_ESCAPE_RULES

from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.models.identity import is_form_of
from braintrace_eval.runs import Run

Cell = str | float | None

_ELSEWHERE = " of another folder or owner"
_CONSOLE_WIDTH = 1000  # columns, so that no number in a table is truncated
ABSENT = "–"
UNIT = "fraction, 0 to 1"  # of every score in a CSV or JSON file

# After a line break, LaTeX would take a bare [ or * for the break's own option.
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES | {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}", ABSENT: "--"}
)
_MARKDOWN = re.compile(r"[\\`*_\[\]|#~$!]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return text with the characters that could control a terminal or reorder a line escaped.

    Tabs and newlines are kept.
    """
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def without_path(name: str) -> str:
    """Remove the folders from a model's name if the name is clearly a local path.

    A model that is served from a folder often has such a name.
    """
    path = PureWindowsPath(name)
    return path.name if path.anchor or name.startswith(("~", ".")) else name


def short_name(name: str) -> str:
    """Remove any path from a model's name, even a relative one, but keep a Hub OWNER/MODEL.

    A relative name counts as a path if it starts with `.` or `~`, has over two parts, or exists.
    """
    path = PureWindowsPath(without_path(name))
    return path.name if len(path.parts) > 2 or os.path.exists(name) else without_path(name)


def public_name(name: str) -> str:
    """Return only the last part of a model's name, for sharing.

    OWNER/MODEL is shortened too, because it cannot be distinguished from a private folder.
    """
    return PureWindowsPath(name).name or name


def public_served_names(asked: str, served: Iterable[str]) -> tuple[str, ...]:
    """Shorten the model names that a server reported, for sharing.

    A name that differed from the requested name, `asked`, only in its folders gets a note that says
    so.
    """
    names = []
    for name in served:
        hides_a_difference = not is_form_of(asked, name) and is_form_of(
            public_name(asked), public_name(name)
        )
        names.append(public_name(name) + (_ELSEWHERE if hides_a_difference else ""))
    return tuple(names)


def run_name(run: Run, *, shareable: bool = False) -> str:
    """Return a run's display name: its given name, or else its model's or its folder's."""
    info = run.info
    model = run.path.resolve().name if info.model == "unknown" else info.model
    return info.name or (public_name if shareable else short_name)(model)


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{100 * value:.1f}"


def points(difference: float) -> str:
    """Format a difference between two fractions as signed percentage points."""
    return f"{100 * difference:+.1f}" if difference else "0.0"


def p_value(p: float) -> str:
    """Format a p-value with three decimals, or as "<0.001".

    A value just under 0.05 is never rounded up to 0.05.
    """
    if p < 0.001:
        return "<0.001"
    return f"{min(p, 0.049) if p < 0.05 else p:.3f}"


def span(ends: Sequence[float] | None, scale: float = 100, digits: int = 1) -> str:
    """Format an interval as "LOW to HIGH", by default in percent.

    If there is no interval, return a dash.
    """
    return " to ".join(f"{scale * end:.{digits}f}" for end in ends) if ends else ABSENT


def with_interval(figure: MetricValue | None, scale: float = 100, digits: int = 1) -> str:
    """Format a score with its 95% interval in brackets, or with its bounds if it is pending.

    By default the score is in percent. If the score is None, return a dash.
    """
    if not figure:
        return ABSENT
    if figure.value is None:
        return f"pending ({span(figure.bounds)})"
    value = f"{scale * figure.value:.{digits}f}"
    return f"{value} ({span(figure.ci95, scale, digits)})" if figure.ci95 else value


class Table(NamedTuple):
    """This is a plain table. A float is shown as a percentage, unless its column is in `plain`."""

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    plain: Sequence[str] = ()

    def text_rows(self) -> list[list[str]]:
        def text(column: str, cell: Cell) -> str:
            if isinstance(cell, float):
                return f"{cell:.3g}" if column in self.plain else percent(cell)
            return ABSENT if cell is None else _one_line(str(cell))

        return [[text(*pair) for pair in zip(self.header, row, strict=True)] for row in self.rows]


def as_text(table: Table) -> str:
    """Return a table with its title as plain text in columns, between two empty lines."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(table.header):
        is_text = not position or any(isinstance(row[position], str) for row in table.rows)
        grid.add_column(Text(heading), justify="left" if is_text else "right")
    for row in table.text_rows():
        grid.add_row(*map(Text, row))
    console = Console(width=_CONSOLE_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(
        ["", table.title, *(line.rstrip() for line in captured.get().splitlines()), ""]
    )


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text)).translate(_ENTITIES)


def latex_text(text: str) -> str:
    return _one_line(text).translate(_LATEX)
