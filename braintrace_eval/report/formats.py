"""Numbers and tables as text."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from braintrace_eval.analysis.figures import Figure
from braintrace_eval.files import write_atomically
from braintrace_eval.tables import write_table

ABSENT = "–"

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", ABSENT: "--",
}  # fmt: skip
_MARKDOWN = re.compile(r"[\\`*_\[\]|#~$!]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With the characters that would drive a terminal, or reorder a line, made visible."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def without_path(name: str) -> str:
    """A model served from a folder is named by that folder's path."""
    path = PureWindowsPath(name)
    return path.name if path.anchor or name.startswith(("~", ".")) else name


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{100 * value:.1f}"


def span(ends: Sequence[float] | None, scale: float = 100, digits: int = 1) -> str:
    return " to ".join(f"{scale * end:.{digits}f}" for end in ends) if ends else ABSENT


def with_interval(figure: Figure | None, scale: float = 100, digits: int = 1) -> str:
    if not figure:
        return ABSENT
    if figure["value"] is None:
        return f"pending ({span(figure['bounds'])})"
    value = f"{scale * figure['value']:.{digits}f}"
    return f"{value} ({span(figure['ci95'], scale, digits)})" if figure["ci95"] else value


class Table(NamedTuple):
    """A float is a percentage, or points of it, unless its column is in `plain`."""

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    plain: Sequence[str] = ()

    def text_rows(self) -> list[list[str]]:
        def text(column: str, cell: str | float | None) -> str:
            if isinstance(cell, float):
                return f"{cell:.3g}" if column in self.plain else percent(cell)
            return ABSENT if cell is None else " ".join(printable(str(cell)).split())

        return [[text(*pair) for pair in zip(self.header, row, strict=True)] for row in self.rows]


def markdown(table: Table, notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split())).translate(_ENTITIES)

    rows = [table.header, ["---"] * len(table.header), *table.text_rows()]
    grid = "\n".join(f"| {' | '.join(map(escape, row))} |" for row in rows)
    return "\n\n".join([f"## {escape(table.title)}", grid, *map(escape, notes)]) + "\n"


def latex(table: Table, notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(c, c) for c in " ".join(printable(text).split()))

    head, *body = (
        " & ".join(map(escape, row)) + r" \\" for row in [table.header, *table.text_rows()]
    )
    caption = escape(" ".join([f"{table.title}.", *notes]))
    lines = [
        r"\begin{table}",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
    ]
    return "\n".join(
        [*lines, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
    )


def write_formats(folder: Path, table: Table, notes: Sequence[str]) -> None:
    """Markdown and LaTeX show percentages; CSV keeps the fractions."""
    write_atomically(folder / f"{table.name}.md", markdown(table, notes))
    write_atomically(folder / f"{table.name}.tex", latex(table, notes))
    write_table(
        folder / f"{table.name}.csv",
        [name.removesuffix(" (%)") for name in table.header],
        table.rows,
    )
