"""This module writes tables and plots as LaTeX that fits a page of 5.5 by 9 inches or more."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_lowercase

from braintrace_eval.report.formats import latex_text
from braintrace_eval.report.publication.tables import (
    HIGHER,
    LOWER,
    ResultsCell,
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
_SYMBOLS = {HIGHER: r"\dag{}", LOWER: r"\ddag{}", '"': "''", "`": r"\`{}"}
_KNOWN_LETTERS = "ßæÆøØœŒłŁ\u0131"
_KNOWN_ACCENTS = "\u0300\u0301\u0302\u0303\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_NEW_LINE = r"\\[-1pt]"
_MAX_LINE = 11  # characters of a heading or a cell
_MAX_WORD = 20  # characters
_BETWEEN_PARTS = re.compile(r"[^\W_][_/](?=\w)|[^\W_]{10}(?=[^\W_]{2})")
_MAX_ROWS = 56  # lines of a table on one page
# These widths, in points, are for the widest usual font.
_PAGE_WIDTH, _LETTER, _SMALL_DIGIT, _GAP, _MIN_NAME = 397, 4.1, 3.2, 4, 70
_AS_DRAWN = r"width=\linewidth,height=0.7\textheight,keepaspectratio"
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


def _ends(cell: ResultsCell) -> str:
    return cell.interval if "-" in cell.interval else cell.interval.replace(" to ", "–")


def _number(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", _text(text))


def _cell(cell: ResultsCell, *, is_stacked: bool) -> str:
    value = rf"\textbf{{{_number(cell.text)}}}" if cell.is_best else _number(cell.text)
    value += rf"\textsuperscript{{{_text(cell.mark)}}}" * bool(cell.mark)
    interval = rf"{{\tiny {_number(_ends(cell))}}}" * bool(cell.interval)
    return _stacked([value, interval], "{t}") if is_stacked and interval else f"{value} {interval}"


def _width(table: ResultsTable, *, is_stacked: bool) -> float:
    """Estimate the width of a table in points, without its first column."""

    def of_cell(cell: ResultsCell) -> float:
        parts = _LETTER * len(cell.text + cell.mark), _SMALL_DIGIT * len(_ends(cell))
        return max(parts) if is_stacked else sum(parts)

    columns = zip(*(row.cells for _, rows in table.sections for row in rows), strict=True)
    return sum(
        _GAP + max(*map(of_cell, cells), *(_LETTER * len(line) for line in _wrapped(title)))
        for title, cells in zip(table.columns, columns, strict=True)
    )


def _lines(table: ResultsTable, letters: Mapping[str, str], *, is_stacked: bool) -> Iterator[str]:
    """Yield a table's rows and group headings. A run's remarks become footnote letters."""
    for heading, rows in table.sections:
        start = r"\midrule "
        if heading:
            text = rf"\parbox[t]{{0.9\linewidth}}{{\strut\textit{{{_name(heading)}}}\strut}}"
            yield rf"{start}\rlap{{{text}}} \\"  # so that it widens no column
        for row in rows:
            name, marks = _name(row.name), [letters[r] for r in row.remarks if r in letters]
            if rest := [remark for remark in row.remarks if remark not in letters]:
                name += rf" {{\tiny({_name(', '.join(rest))})}}"
            name += rf"\textsuperscript{{{','.join(marks)}}}" * bool(marks)
            cells = [_cell(cell, is_stacked=is_stacked) for cell in row.cells]
            rule = start * (row is rows[0] and not heading)
            yield rule + " & ".join([rf"\raggedright {name}", *cells]) + r" \\"


def _floats(table: ResultsTable) -> Iterator[str]:
    """Yield a table as a `table*` float, or as several if it has more rows than fit on a page.

    Each row takes one line. An interval goes under its value only if the page is too narrow.
    """
    is_stacked = _width(table, is_stacked=False) > _PAGE_WIDTH - _MIN_NAME
    letters = dict(zip(table.remarks(), ascii_lowercase, strict=False))
    notes = [rf"\textsuperscript{{{letter}}}{_name(r)}." for r, letter in letters.items()]
    notes.append(_name(" ".join(table.notes[1:])))
    headings = [_stacked(_wrapped(title), "{b}") for title in table.columns]
    rest = min(_width(table, is_stacked=is_stacked), _PAGE_WIDTH - _MIN_NAME)
    columns = rf"p{{\dimexpr\linewidth-{rest:.0f}pt}}{'l' * len(headings)}"
    lines, size = list(_lines(table, letters, is_stacked=is_stacked)), _MAX_ROWS // (1 + is_stacked)
    for part, start in enumerate(range(0, len(lines), size), 1):
        about = " ".join(table.notes[:1]) if part == 1 else "Continued."
        content = [
            _STACK,
            rf"\caption[{_text(table.title)}]{{{_name(f'{table.title}. {about}')}}}",
            rf"\label{{tab:braintrace-{table.file}{f'-{part}' * (part > 1)}}}",
            r"\smallskip\scriptsize\setlength{\tabcolsep}{0pt}",
            rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}}}",
            r"\toprule",
            " & ".join([_text(table.first_column), *headings]) + r" \\",
            *lines[start : start + size],
            r"\bottomrule",
            r"\end{tabular*}",
            rf"\par\smallskip{{\raggedright {' '.join(notes)}\par}}",
        ]
        yield _float("table*", content)


def _float(kind: str, lines: Sequence[str]) -> str:
    unicode = [_UNICODE] if any(r"\unicode{" in line for line in lines) else []
    return "\n".join([rf"\begin{{{kind}}}[tp]", *unicode, *lines, rf"\end{{{kind}}}", ""])


def _file(package: str, floats: Sequence[str]) -> str:
    # LaTeX fails if too many floats are waiting, or follow each other with no page between.
    room = rf"\extrafloats{{{len(floats)}}}\global\advance\maxdeadcycles {4 * len(floats)}\relax"
    return "\n".join([_START.replace("PACKAGE", package) + room, "", *floats, _END])


def as_latex(table: ResultsTable) -> str:
    return _file("booktabs", list(_floats(table)))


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
