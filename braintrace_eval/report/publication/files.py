"""Writing a results table in its three formats."""

from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from braintrace_eval.files import write_atomically
from braintrace_eval.report.formats import Table, markdown_text
from braintrace_eval.report.publication.latex import as_latex, pair_table_as_latex
from braintrace_eval.report.publication.tables import (
    PAPERS_ROWS,
    Publication,
    ResultsCell,
    ResultsRow,
    ResultsTable,
)
from braintrace_eval.tables import write_table


def _markdown_cell(cell: ResultsCell) -> str:
    text = markdown_text(cell.text)
    text = f"**{text}**{cell.mark}" if cell.is_best else f"{text}{cell.mark}"
    return f"{text} ({cell.interval})" if cell.interval else text


def _markdown_row(row: ResultsRow) -> list[str]:
    name = f"{row.name} ({', '.join(row.remarks)})" if row.remarks else row.name
    return [markdown_text(name), *map(_markdown_cell, row.cells)]


def _as_markdown(table: ResultsTable) -> str:
    def laid_out(*rows: ResultsRow) -> str:
        header = ["Model", *map(markdown_text, table.columns)]
        return tabulate(map(_markdown_row, rows), header, "github", disable_numparse=True)

    parts = [f"## {markdown_text(table.title)}", laid_out(*table.runs, *table.baselines)]
    if table.reported:
        parts += [f"### {PAPERS_ROWS}", laid_out(*table.reported)]
    return "\n\n".join([*parts, markdown_text(" ".join(table.notes))]) + "\n"


def write_publication(folder: Path, publication: Publication) -> None:
    name, tables, records = publication
    write_atomically(folder / f"{name}.tex", as_latex(tables))
    write_atomically(folder / f"{name}.md", "\n".join(map(_as_markdown, tables)))
    columns = list(records[0])
    write_table(folder / f"{name}.csv", columns, (list(map(r.get, columns)) for r in records))


def write_pair_table(folder: Path, table: Table, notes: Sequence[str], in_full: Table) -> None:
    """Writes Markdown and LaTeX in percent with the notes, and `in_full` as CSV in fractions."""
    rows = [map(markdown_text, row) for row in table.text_rows()]
    body = tabulate(rows, [*map(markdown_text, table.header)], "github", disable_numparse=True)
    parts = [f"## {markdown_text(table.title)}", body, *map(markdown_text, notes)]
    write_atomically(folder / f"{table.name}.md", "\n\n".join(parts) + "\n")
    write_atomically(folder / f"{table.name}.tex", pair_table_as_latex(table, notes))
    header = [name.removesuffix(" (%)") for name in in_full.header]
    write_table(folder / f"{table.name}.csv", header, in_full.rows)
