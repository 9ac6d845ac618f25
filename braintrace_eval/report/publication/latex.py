"""This module writes tables and plots as LaTeX that fits a page of 5.5 by 9 inches or more."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from string import ascii_lowercase

from braintrace_eval.report.formats import latex_text
from braintrace_eval.report.publication.tables import HIGHER, LOWER, ResultsCell, ResultsTable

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
_MAX_LINE = 11  # characters of a heading
_MAX_WORD, _NAME_LINE = 20, 36  # characters
_BETWEEN_PARTS = re.compile(r"[^\W_][_/](?=\w)|[^\W_]{10}(?=[^\W_]{2})")
_GAP = 5  # points between columns, at least
_MAX_ROWS = 56  # lines of a table on one page
_MAX_CHARACTERS = 100  # of the values and intervals that fit on one line beside a name
_AS_DRAWN = r"width={\ifdim\linewidth>5.5in 5.5in\else\linewidth\fi},height=0.7\textheight"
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


def _heading(text: str) -> str:
    lines = textwrap.wrap(text, _MAX_LINE, break_long_words=False)
    return _stacked(list(map(_text, lines)), "{b}")


def _ends(cell: ResultsCell) -> str:
    return cell.interval if "-" in cell.interval else cell.interval.replace(" to ", "–")


def _number(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", _text(text))


def _cell(cell: ResultsCell, *, is_stacked: bool) -> str:
    value = rf"\textbf{{{_number(cell.text)}}}" if cell.is_best else _number(cell.text)
    value = r"\hphantom{0}" * bool(re.fullmatch(r"[+-]?\d\.\d", cell.text)) + value
    value += rf"\textsuperscript{{{_text(cell.mark)}}}" * bool(cell.mark)
    interval = rf"{{\tiny {_number(_ends(cell))}}}" * bool(cell.interval)
    return _stacked([value, interval], "{t}") if is_stacked and interval else f"{value} {interval}"


def _length(cell: ResultsCell) -> int:
    return len(cell.text + cell.mark + _ends(cell)) + cell.is_best


def _lines(table: ResultsTable, letters: Mapping[str, str], *, is_stacked: bool) -> Iterator[str]:
    """Yield a table's rows and group headings. A run's remarks become footnote letters."""
    for heading, rows in table.sections:
        start = r"\midrule "
        if heading:
            text = rf"\parbox[t]{{0.9\linewidth}}{{\strut\textit{{{_name(heading)}}}\strut}}"
            yield rf"{start}\leavevmode\rlap{{{text}}} \\"  # so that it widens no column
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
    rows = [row for _, own in table.sections for row in own]
    widest = [max(cells, key=_length) for cells in zip(*(row.cells for row in rows), strict=True)]
    is_stacked = sum(map(_length, widest)) > _MAX_CHARACTERS
    letters = dict(zip(table.remarks(), ascii_lowercase, strict=False))
    notes = [rf"\textsuperscript{{{letter}}}{_name(r)}." for r, letter in letters.items()]
    notes.append(_name(" ".join(table.notes[1:])))
    headings = list(map(_heading, table.columns))
    plain = (_cell(cell._replace(is_best=False), is_stacked=is_stacked) for cell in widest)
    sample = [" & ".join(headings), " & ".join(plain)]
    columns = "l" * len(headings)
    longest = 3 + max(len(" ".join([row.name, *row.remarks])) for row in rows) * 2 // 3
    measuring = [
        "% The names get the width that the other columns leave, in this document's font.",
        rf"\setbox0\hbox{{\begin{{tabular}}{{{columns}}}{_NEW_LINE.join(sample)}\end{{tabular}}}}",
        rf"\dimen0=\dimexpr\linewidth-\wd0-{_GAP * len(headings)}pt\relax",
        rf"\edef\names{{\ifdim\dimen0>{longest}em {longest}em\else\the\dimen0\fi}}",
    ]
    lines = list(_lines(table, letters, is_stacked=is_stacked))
    size = _MAX_ROWS // max(1 + is_stacked, *(1 + len(row.name) // _NAME_LINE for row in rows))
    for part, start in enumerate(range(0, len(lines), size), 1):
        about = " ".join(table.notes[:1]) if part == 1 else "Continued."
        content = [
            _STACK,
            rf"\caption[{_text(table.title)}]{{{_name(f'{table.title}. {about}')}}}",
            rf"\label{{tab:braintrace-{table.file}{f'-{part}' * (part > 1)}}}",
            r"\smallskip\scriptsize\setlength{\tabcolsep}{0pt}",
            *measuring,
            rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}p{{\names}}{columns}}}",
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


def _file(package: str, floats: Iterable[str]) -> str:
    return "\n".join([_START.replace("PACKAGE", package), *floats, _END])


def as_latex(table: ResultsTable) -> str:
    return _file("booktabs", _floats(table))


def figures_as_latex(captions: Mapping[str, str]) -> str:
    floats = [_WHERE_THE_FIGURES_ARE]
    for name, caption in captions.items():
        picture = rf"\centering\includegraphics[{_AS_DRAWN},keepaspectratio]{{{name}.pdf}}"
        words = [rf"\caption[{name}]{{{_name(caption)}}}", rf"\label{{fig:braintrace-{name}}}"]
        floats.append(_float("figure*", [picture, *words]))
    return _file("graphicx", floats)
