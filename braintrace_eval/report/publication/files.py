"""This module writes results tables as LaTeX, Markdown and CSV, and writes plots' captions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from braintrace_eval.report.formats import markdown_text
from braintrace_eval.report.publication.latex import as_latex, figures_as_latex
from braintrace_eval.report.publication.tables import ResultsCell, ResultsRow, ResultsTable
from braintrace_eval.storage.files import write_atomically
from braintrace_eval.storage.tables import write_table

# No item list has both `against-paper` and `detection`, so a comparison has at most ten of these.
FOR_A_PAPER = (
    "results", "differences", "readers", "against-paper", "by-level", "detection", "ablations",
    "twins", "reviewers", "design", "cohort",
)  # fmt: skip


def by_file(tables: Iterable[ResultsTable]) -> dict[str, list[ResultsTable]]:
    """Group tables by their file's name, omitting a file whose tables are all empty."""
    found = defaultdict(list)
    for table in tables:
        found[table.file].append(table)
    return {file: own for file, own in found.items() if any(table.runs for table in own)}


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


def write_tables(folder: Path, tables: Sequence[ResultsTable]) -> None:
    """Write tables that share a file name as CSV, and the first as LaTeX and Markdown if needed."""
    first = next(table for table in tables if table.runs)
    if first.file in FOR_A_PAPER:
        write_atomically(folder / f"{first.file}.tex", as_latex(first))
        write_atomically(folder / f"{first.file}.md", _as_markdown(first))
    if records := [record for table in tables for record in table.records]:
        columns = list(records[0])
        rows = (list(map(record.get, columns)) for record in records)
        write_table(folder / f"{first.file}.csv", columns, rows)


def write_captions(folder: Path, captions: Mapping[str, str]) -> None:
    """Write the plots' captions as LaTeX and Markdown. `captions` is keyed by plot name."""
    write_atomically(folder / "captions.tex", figures_as_latex(captions))
    parts = (f"![{n}]({n}.png)\n\n{markdown_text(caption)}\n" for n, caption in captions.items())
    write_atomically(folder / "captions.md", "\n".join(parts))
