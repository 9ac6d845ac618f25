"""Numbers and tables as text."""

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
ABSENT = "–"
UNIT = "fraction, 0 to 1"  # of every figure in a CSV or JSON file

# After a line break, LaTeX would take a bare [ or * for the break's own option.
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES | {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}", ABSENT: "--"}
)
_MARKDOWN = re.compile(r"[\\`*_\[\]|#~$!]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with characters that would drive a terminal, or reorder a line, made visible."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def without_path(name: str) -> str:
    """A model's name without its folders, if it is a path, as for one served from a folder."""
    path = PureWindowsPath(name)
    return path.name if path.anchor or name.startswith(("~", ".")) else name


def short_name(name: str) -> str:
    """A model's name without any path, even a relative one. The Hub's OWNER/MODEL stays whole."""
    path = PureWindowsPath(without_path(name))
    return path.name if len(path.parts) > 2 or os.path.exists(name) else without_path(name)


def public_name(name: str) -> str:
    """The last part of a name, for sharing: OWNER/MODEL cannot be told from a private folder."""
    return PureWindowsPath(name).name or name


def public_served_names(asked: str, served: Iterable[str]) -> tuple[str, ...]:
    """Return served names for sharing. One that differed only in its folders is marked so."""
    names = []
    for name in served:
        hides_a_difference = not is_form_of(asked, name) and is_form_of(
            public_name(asked), public_name(name)
        )
        names.append(public_name(name) + (_ELSEWHERE if hides_a_difference else ""))
    return tuple(names)


def run_name(run: Run, *, shareable: bool = False) -> str:
    info = run.info
    model = run.path.resolve().name if info.model == "unknown" else info.model
    return info.name or (public_name if shareable else short_name)(model)


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{100 * value:.1f}"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}" if difference else "0.0"


def p_value(p: float) -> str:
    """A p-value as text, never rounded up to 0.05 from below it."""
    if p < 0.001:
        return "<0.001"
    return f"{min(p, 0.049) if p < 0.05 else p:.3f}"


def span(ends: Sequence[float] | None, scale: float = 100, digits: int = 1) -> str:
    return " to ".join(f"{scale * end:.{digits}f}" for end in ends) if ends else ABSENT


def with_interval(figure: MetricValue | None, scale: float = 100, digits: int = 1) -> str:
    if not figure:
        return ABSENT
    if figure.value is None:
        return f"pending ({span(figure.bounds)})"
    value = f"{scale * figure.value:.{digits}f}"
    return f"{value} ({span(figure.ci95, scale, digits)})" if figure.ci95 else value


class Table(NamedTuple):
    """A plain table. A float is shown as a percentage, unless its column is in `plain`."""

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


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text)).translate(_ENTITIES)


def latex_text(text: str) -> str:
    return _one_line(text).translate(_LATEX)
