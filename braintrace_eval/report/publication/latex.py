"""This module writes tables and plots as LaTeX that fits a page of 5.5 by 9 inches or more."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from braintrace_eval.report.formats import latex_text
from braintrace_eval.report.publication.tables import (
    HIGHER,
    LOWER,
    ResultsCell,
    ResultsRow,
    ResultsTable,
)

# LaTeX makes \@nodocument harmless once a document has begun.
_START = r"""% Compile this file as it is, or \input it in a document that loads PACKAGE.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\BrainTRACEend{}\else
\documentclass{article}\usepackage{PACKAGE}\textwidth=5.5in \textheight=9in \voffset=-0.8in
\def\BrainTRACEend{\end{document}}\begin{document}\fi
"""
_END = "\\BrainTRACEend\n"
_STACK = r"\def\stack#1#2{\begin{tabular}[#1]{@{}c@{}}#2\end{tabular}}"
# pdfLaTeX fails on a character that it does not know, so it prints the code point instead.
_UNICODE = r"\def\unicode#1#2{\ifdefined\Umathcode#1\else[U+#2]\allowbreak\fi}"
_SYMBOLS = {HIGHER: r"$\uparrow$", LOWER: r"$\downarrow$", '"': "''", "`": r"\`{}"}
_KNOWN_LETTERS = "ßæÆøØœŒłŁ\u0131"
_KNOWN_ACCENTS = "\u0300\u0301\u0302\u0303\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_NEW_LINE = r"\\[-1pt]"
_MAX_LINE = 11  # characters of a heading or a cell
_MAX_WORD = 20  # characters
_BETWEEN_PARTS = re.compile(r"[^\W_][_/](?=\w)|[^\W_]{10}(?=[^\W_]{2})")
_MAX_COLUMNS_IN_LARGER_TYPE, _MAX_COLUMNS = 6, 7
_PAGE, _LINE, _SMALL_LINE = 540, 9.5, 8  # points; the first is a page minus a table's header
_LINE_CHARACTERS, _NOTE_CHARACTERS = 100, 110  # across 5.5 inches
_AS_DRAWN = r"width=\linewidth,height=0.7\textheight,keepaspectratio"
_COLUMN_SHARE = 0.125  # of the line's width
_WHERE_THE_FIGURES_ARE = r"% Name this folder in the preamble, as with \graphicspath{{figures/}}."


def _character(character: str) -> str:
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_accented = base.isascii() and len(accents) == 1 and accents[0] in _KNOWN_ACCENTS
    if character.isascii() or character in _KNOWN_LETTERS or (is_accented and character < "\u0180"):
        return _SYMBOLS.get(character, character)
    return _SYMBOLS.get(character) or rf"\unicode{{{character}}}{{{ord(character):04X}}}"


def _text(text: str) -> str:
    return "".join(map(_character, latex_text(unicodedata.normalize("NFC", text))))


def _breakable(word: str) -> str:
    parts = _BETWEEN_PARTS.sub(r"\g<0> ", word).split() if len(word) > _MAX_WORD else [word]
    return r"\allowbreak{}".join(map(_text, parts))


def _name(text: str) -> str:
    """Convert text to LaTeX that can break within a long word, such as a checkpoint's name."""
    return " ".join(map(_breakable, text.split()))


def _stacked(lines: Sequence[str], anchor: str) -> str:
    return lines[0] if len(lines) == 1 else rf"\stack{anchor}{{{_NEW_LINE.join(lines)}}}"


def _wrapped(text: str) -> list[str]:
    return list(map(_text, textwrap.wrap(text, _MAX_LINE, break_long_words=False)))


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


def _height(row: ResultsRow, name_share: float) -> float:
    """Estimate the height of a table row, in points."""
    name = textwrap.wrap(" ".join([row.name, *row.remarks]), int(name_share * _LINE_CHARACTERS))
    cells = (
        len(_wrapped(cell.text)) * _LINE + bool(cell.interval) * _SMALL_LINE for cell in row.cells
    )
    return max(len(name) * _LINE, *cells) + 1


def _bodies(table: ResultsTable, name_share: float) -> list[list[str]]:
    """Return a table's rows as LaTeX lines, split into parts that each fit on a page."""
    room = _PAGE - _SMALL_LINE * len(" ".join(table.notes)) / _NOTE_CHARACTERS
    bodies, used = [list[str]()], 0.0
    for heading, rows in table.sections:
        start = [r"\midrule"]
        if heading:
            across = rf"\multicolumn{{{len(table.columns) + 1}}}{{@{{}}l}}"
            text = rf"\parbox[t]{{\linewidth}}{{\strut\textit{{{_name(heading)}}}\strut}}"
            start.append(rf"{across}{{\rlap{{{text}}}}} \\")  # so that it widens no column
        for row in rows:
            is_first, height = row is rows[0], _height(row, name_share)
            if used + height > max(room, _PAGE / 3) and bodies[-1]:
                bodies.append([])
                used = 0
            opening = start if is_first or not bodies[-1] else []
            bodies[-1] += [*opening, _row(row)]
            used += height + _LINE * len(opening)
    return bodies


def _in_parts(table: ResultsTable) -> Iterator[ResultsTable]:
    """Split a table by columns into tables that each fit the width of the page."""
    for start in range(0, len(table.columns), _MAX_COLUMNS):
        own = slice(start, start + _MAX_COLUMNS)
        runs, baselines, reported = (
            [row._replace(cells=row.cells[own]) for row in rows]
            for rows in (table.runs, table.baselines, table.reported)
        )
        yield table._replace(
            columns=table.columns[own], runs=runs, baselines=baselines, reported=reported
        )


def _tabulars(table: ResultsTable) -> Iterator[list[str]]:
    width = len(table.columns)
    name_share = min(0.4, max(0.17, 0.98 - _COLUMN_SHARE * width))
    size = r"\scriptsize" if width <= _MAX_COLUMNS_IN_LARGER_TYPE else r"\tiny"
    headings = [rf"{size} {_stacked(_wrapped(title), '{b}')}" for title in table.columns]
    columns = rf"p{{{name_share:.2f}\linewidth}}{'c' * width}"
    for body in _bodies(table, name_share):
        yield [
            rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}@{{}}}}",
            r"\toprule",
            " & ".join([_text(table.first_column), *headings]) + r" \\",
            *body,
            r"\bottomrule",
            r"\end{tabular*}",
        ]


def _floats(table: ResultsTable) -> Iterator[str]:
    """Yield a table as LaTeX: one or more `table*` floats, which span both columns of a page."""
    tabulars = [tabular for part in _in_parts(table) for tabular in _tabulars(part)]
    for number, tabular in enumerate(tabulars, 1):
        part = f" ({number} of {len(tabulars)})" if len(tabulars) > 1 else ""
        lines = [
            rf"\caption{{{_text(table.title)}{part}.}}",
            rf"\label{{tab:braintrace-{table.key}{f'-{number}' * (number > 1)}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{1pt}",
            *tabular,
            rf"\par\smallskip{{\scriptsize\raggedright {_name(' '.join(table.notes))}\par}}",
        ]
        yield _float("table*", [_STACK, *lines])


def _float(kind: str, lines: Sequence[str]) -> str:
    unicode = [_UNICODE] if any(r"\unicode{" in line for line in lines) else []
    return "\n".join([rf"\begin{{{kind}}}[tp]", *unicode, *lines, rf"\end{{{kind}}}", ""])


def _file(package: str, floats: Sequence[str]) -> str:
    # LaTeX fails if too many floats are waiting, or follow each other with no page between.
    room = rf"\extrafloats{{{len(floats)}}}\global\advance\maxdeadcycles {4 * len(floats)}\relax"
    return "\n".join([_START.replace("PACKAGE", package) + room, "", *floats, _END])


def as_latex(tables: Sequence[ResultsTable]) -> str:
    return _file("booktabs", [each for table in tables for each in _floats(table)])


def figures_as_latex(captions: Mapping[str, str]) -> str:
    floats = (
        _float(
            "figure*",
            [
                rf"\centering\includegraphics[{_AS_DRAWN}]{{{name}.pdf}}",
                rf"\caption[{name}]{{{_name(caption)}}}",
                rf"\label{{fig:braintrace-{name}}}",
            ],
        )
        for name, caption in captions.items()
    )
    return _file("graphicx", [_WHERE_THE_FIGURES_ARE, *floats])
