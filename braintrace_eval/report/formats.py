"""Numbers and tables as text."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from tabulate import LATEX_ESCAPE_RULES, tabulate

from braintrace_eval.analysis.results import Figure
from braintrace_eval.files import write_atomically
from braintrace_eval.tables import write_table

Cell = str | float | None

ABSENT = "–"

# After a line break, LaTeX would take a bare [ or * for the break's own option.
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES | {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}", ABSENT: "--"}
)
_MARKDOWN = re.compile(r"[\\`*_\[\]|#~$!]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With the characters that would drive a terminal, or reorder a line, made visible."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def without_path(name: str) -> str:
    """A model served from a folder is named by that folder's path."""
    path = PureWindowsPath(name)
    return path.name if path.anchor or name.startswith(("~", ".")) else name


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' if noun and number != 1 else ''}".rstrip()


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{100 * value:.1f}"


def span(ends: Sequence[float] | None, scale: float = 100, digits: int = 1) -> str:
    return " to ".join(f"{scale * end:.{digits}f}" for end in ends) if ends else ABSENT


def with_interval(figure: Figure | None, scale: float = 100, digits: int = 1) -> str:
    if not figure:
        return ABSENT
    if figure.value is None:
        return f"pending ({span(figure.bounds)})"
    value = f"{scale * figure.value:.{digits}f}"
    return f"{value} ({span(figure.ci95, scale, digits)})" if figure.ci95 else value


class Table(NamedTuple):
    """A float is a percentage, or points of it, unless its column is in `plain`."""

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


def _grid(table: Table, style: str, escape: Callable[[str], str]) -> str:
    rows = [map(escape, row) for row in table.text_rows()]
    return tabulate(rows, [*map(escape, table.header)], style, disable_numparse=True)


def markdown(table: Table, notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _one_line(text)).translate(_ENTITIES)

    parts = [f"## {escape(table.title)}", _grid(table, "github", escape), *map(escape, notes)]
    return "\n\n".join(parts) + "\n"


def latex(table: Table, notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _one_line(text).translate(_LATEX)

    caption = escape(" ".join([f"{table.title}.", *notes]))
    grid = _grid(table, "latex_raw", escape)
    return "\n".join([r"\begin{table}", rf"\caption{{{caption}}}", grid, r"\end{table}", ""])


def write_formats(folder: Path, table: Table, notes: Sequence[str]) -> None:
    """Markdown and LaTeX show percentages; CSV keeps the fractions."""
    write_atomically(folder / f"{table.name}.md", markdown(table, notes))
    write_atomically(folder / f"{table.name}.tex", latex(table, notes))
    write_table(
        folder / f"{table.name}.csv",
        [name.removesuffix(" (%)") for name in table.header],
        table.rows,
    )
