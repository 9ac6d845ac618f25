"""Tables as LaTeX that fits the line, and needs no package but booktabs."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from braintrace_eval.report.formats import Table, latex_text
from braintrace_eval.report.publication.tables import (
    HIGHER,
    LOWER,
    PAPERS_ROWS,
    ResultsCell,
    ResultsRow,
    ResultsTable,
)

# LaTeX makes \@nodocument harmless once a document has begun.
_START = r"""% Compile this file as it is, or \input it in a document that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\BrainTRACEend{}\else
\documentclass{article}\usepackage{booktabs}\def\BrainTRACEend{\end{document}}\begin{document}\fi
"""
_END = "\\BrainTRACEend\n"
_STACK = r"\def\stack#1#2{\begin{tabular}[#1]{@{}c@{}}#2\end{tabular}}"
# pdfLaTeX stops at a character that it does not know, so it gets the character's number.
_UNICODE = r"\def\unicode#1#2{\ifdefined\Umathcode#1\else[U+#2]\allowbreak\fi}"
_SYMBOLS = {HIGHER: r"$\uparrow$", LOWER: r"$\downarrow$", '"': "''", "`": r"\`{}"}
_KNOWN_LETTERS = "ßæÆøØœŒłŁ\u0131"
_KNOWN_ACCENTS = "\u0300\u0301\u0302\u0303\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_NEW_LINE = r"\\[-1pt]"
_LONGEST_LINE = 11  # characters of a heading or a cell
_LONGEST_WORD = 20  # characters
_BETWEEN_PARTS = re.compile(r"[^\W_][_/](?=\w)|[^\W_]{10}(?=[^\W_]{2})")
_NAME_COLUMNS = ("A", "B", "run")
_MOST_ROOMY_COLUMNS = 6
_COLUMN_SHARE = 0.125  # of the line's width


def _character(character: str) -> str:
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_accented = base.isascii() and len(accents) == 1 and accents[0] in _KNOWN_ACCENTS
    if character.isascii() or character in _KNOWN_LETTERS or (is_accented and character < "\u0180"):
        return _SYMBOLS.get(character, character)
    return _SYMBOLS.get(character) or rf"\unicode{{{character}}}{{{ord(character):04X}}}"


def _text(text: str) -> str:
    return "".join(map(_character, latex_text(unicodedata.normalize("NFC", text))))


def _breakable(word: str) -> str:
    parts = _BETWEEN_PARTS.sub(r"\g<0> ", word).split() if len(word) > _LONGEST_WORD else [word]
    return r"\allowbreak{}".join(map(_text, parts))


def _name(text: str) -> str:
    """A name as LaTeX that can break within a word, since a checkpoint's can be very long."""
    return " ".join(map(_breakable, text.split()))


def _stacked(lines: Sequence[str], anchor: str) -> str:
    return lines[0] if len(lines) == 1 else rf"\stack{anchor}{{{_NEW_LINE.join(lines)}}}"


def _wrapped(text: str) -> list[str]:
    return list(map(_text, textwrap.wrap(text, _LONGEST_LINE, break_long_words=False)))


def _cell(cell: ResultsCell) -> str:
    lines = [_with_minus_signs(line) for line in _wrapped(cell.text)]
    if cell.is_best:
        lines = [rf"\textbf{{{line}}}" for line in lines]
    lines[-1] += _text(cell.mark)
    if cell.interval:
        ends = cell.interval if "-" in cell.interval else cell.interval.replace(" to ", "--")
        lines.append(rf"\scriptsize {_with_minus_signs(ends)}")
    return _stacked(lines, "{t}")


def _with_minus_signs(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)


def _row(row: ResultsRow) -> str:
    name = rf"\raggedright {_name(row.name)}"
    if row.remarks:
        name += rf" {{\scriptsize({', '.join(map(_name, row.remarks))})}}"
    return " & ".join([name, *map(_cell, row.cells)]) + r" \\"


def _table(table: ResultsTable) -> str:
    width = len(table.columns)
    name_share = min(0.3, max(0.17, 0.98 - _COLUMN_SHARE * width))
    size = r"\scriptsize" if width <= _MOST_ROOMY_COLUMNS else r"\tiny"
    headings = [rf"{size} {_stacked(_wrapped(title), '{b}')}" for title in table.columns]
    body = [" & ".join(["Model", *headings]) + r" \\", r"\midrule", *map(_row, table.runs)]
    if table.baselines:
        body += [r"\midrule", *map(_row, table.baselines)]
    if table.reported:
        heading = rf"\multicolumn{{{width + 1}}}{{@{{}}l}}{{\textit{{{PAPERS_ROWS}}}}} \\"
        body += [r"\midrule", heading, *map(_row, table.reported)]
    columns = rf"p{{{name_share:.2f}\linewidth}}{'c' * width}"
    rules = [r"\toprule", *body, r"\bottomrule"]
    return _float(table.key, table.title, r"\footnotesize", columns, rules, table.notes)


def _float(
    key: str, title: str, size: str, columns: str, body: Sequence[str], notes: Sequence[str]
) -> str:
    beneath = _text(" ".join(notes))
    lines = [
        r"\begin{table}[htbp]",
        _STACK,
        *([_UNICODE] if any(r"\unicode{" in line for line in [*body, beneath]) else []),
        rf"\caption{{{_text(title)}.}}",
        rf"\label{{tab:braintrace-{key}}}",
        rf"\smallskip{size}\setlength{{\tabcolsep}}{{1pt}}",
        rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}@{{}}}}",
        *body,
        r"\end{tabular*}",
        rf"\par\smallskip{{\scriptsize\raggedright {beneath}\par}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def pair_table_as_latex(table: Table, notes: Sequence[str]) -> str:
    """A pair table as LaTeX without booktabs, which documents that include it may not load."""

    def cell(column: str, text: str) -> str:
        if column in _NAME_COLUMNS:
            return rf"\raggedright {_name(text)}"
        return _with_minus_signs(_text(text))

    columns = "".join(
        r"p{0.13\linewidth}" if name in _NAME_COLUMNS else "r" if position else "l"
        for position, name in enumerate(table.header)
    )
    headings = (_stacked(list(map(_text, name.split())), "{b}") for name in table.header)
    rows = [" & ".join(map(cell, table.header, row)) + r" \\" for row in table.text_rows()]
    body = [r"\hline", " & ".join(headings) + r" \\", r"\hline", *rows, r"\hline"]
    laid_out = _float(table.name, table.title, r"\scriptsize", columns, body, notes)
    return "\n".join([_START, laid_out, _END])


def as_latex(tables: Sequence[ResultsTable]) -> str:
    return "\n".join([_START, *map(_table, tables), _END])
