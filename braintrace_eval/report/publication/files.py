"""This module writes results tables as LaTeX, Markdown and CSV, and writes plots' captions."""

from collections.abc import Mapping
from pathlib import Path

from tabulate import tabulate

from braintrace_eval.report.formats import markdown_text
from braintrace_eval.report.publication.latex import as_latex, figures_as_latex
from braintrace_eval.report.publication.tables import (
    Publication,
    ResultsCell,
    ResultsRow,
    ResultsTable,
)
from braintrace_eval.storage.files import write_atomically
from braintrace_eval.storage.tables import write_table


def _markdown_cell(cell: ResultsCell) -> str:
    text = markdown_text(cell.text)
    text = f"**{text}**{cell.mark}" if cell.is_best else f"{text}{cell.mark}"
    return f"{text} ({cell.interval})" if cell.interval else text


def _markdown_row(row: ResultsRow) -> list[str]:
    name = f"{row.name} ({', '.join(row.remarks)})" if row.remarks else row.name
    return [markdown_text(name), *map(_markdown_cell, row.cells)]


def _as_markdown(table: ResultsTable) -> str:
    header, rows = [*map(markdown_text, (table.first_column, *table.columns))], []
    for heading, own in table.sections:
        rows += [[f"*{markdown_text(heading)}*", *[""] * len(table.columns)]] if heading else []
        rows += map(_markdown_row, own)
    body = tabulate(rows, header, "github", disable_numparse=True)
    parts = [f"## {markdown_text(table.title)}", body, markdown_text(" ".join(table.notes))]
    return "\n\n".join(parts) + "\n"


def write_publication(folder: Path, publication: Publication) -> None:
    name, tables, records = publication
    write_atomically(folder / f"{name}.tex", as_latex(tables))
    write_atomically(folder / f"{name}.md", "\n".join(map(_as_markdown, tables)))
    columns = list(records[0])
    write_table(folder / f"{name}.csv", columns, (list(map(r.get, columns)) for r in records))


def write_captions(folder: Path, captions: Mapping[str, str]) -> None:
    """Write the plots' captions as LaTeX and Markdown. `captions` is keyed by plot name."""
    write_atomically(folder / "captions.tex", figures_as_latex(captions))
    parts = (f"![{n}]({n}.png)\n\n{markdown_text(caption)}\n" for n, caption in captions.items())
    write_atomically(folder / "captions.md", "\n".join(parts))
