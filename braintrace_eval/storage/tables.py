"""Read tables that spreadsheet programs have saved, and write CSV files that are safe to open."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.storage.files import MIB, read_bytes, read_text, write_atomically

TableRow = dict[str, str]
Position = tuple[int, int]  # row and column
_HEADER_WITHIN_LINES = 30
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_WHOLE_NUMBER = re.compile(r"(\d{1,3}(?:[,'\s]\d{3})+|\d+)(?:[.,]00?)?")
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
SPREADSHEETS = (".xlsx", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".txt", *SPREADSHEETS)
_SPREADSHEET_LIMIT = 64 * MIB
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def id_in(cell: str, of: str = "patient") -> str:
    """Return the id in a table cell, without any number formatting that a spreadsheet added.

    An id of digits may have been saved as "1,234" or "1234.0", and must still match in other
    tables. An id that was rounded to scientific notation raises `ValueError`.
    """
    name = cell.strip()
    if name.isalnum():  # nearly every row of a large table
        return name
    if _ROUNDED_NUMBER.fullmatch(name):
        raise ValueError(
            f"the {of} id {name!r} was rounded by a spreadsheet, so two ids may now be equal. "
            "Use the original ids, in a column formatted as text"
        )
    number = _WHOLE_NUMBER.fullmatch(name)
    return re.sub(r"\D", "", number[1]) if number else name


def _as_text(cell: object) -> str:
    """Convert a cell to text, without the ".0" that a spreadsheet gives to whole numbers."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _fill_merged_cells(rows: list[list[str]], merged: Iterable[tuple[Position, Position]]) -> None:
    """Copy the value of each vertically merged range into the non-empty rows it spans, in place.

    `merged` has each range's first and last (row, column). A spreadsheet stores the value only in
    the first of those rows.
    """
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if any(row) and column < len(row):
                row[column] = rows[top][column]


def _merged_in_ods(content: IO[bytes]) -> dict[str, list[tuple[Position, Position]]]:
    """Return the vertically merged ranges of each tab of an .ods file, which calamine omits."""

    def number(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{_ODS}number-{name}", 1))

    with ZipFile(content) as archive:
        tabs = ElementTree.fromstring(archive.read("content.xml")).iter(f"{_ODS}table")
    found: dict[str, list[tuple[Position, Position]]] = defaultdict(list)
    for tab in tabs:
        top = 0
        for row in tab.iter(f"{_ODS}table-row"):
            column = 0
            for cell in row:
                if (rows := number(cell, "rows-spanned")) > 1:
                    merged = (top, column), (top + rows - 1, column)
                    found[tab.get(f"{_ODS}name", "")].append(merged)
                column += number(cell, "columns-repeated")
            top += number(row, "rows-repeated")
    return found


def _tabs(path: Path, limit: int) -> dict[str, str]:
    """Read a text file, or each tab of a spreadsheet as CSV, and return the texts by location.

    A location is the path, with the tab's name if there are several tabs. Errors quote it. `limit`
    is the largest file size in bytes.
    """
    if path.suffix.lower() not in SPREADSHEETS:
        return {str(path): read_text(path, limit)}
    from python_calamine import CalamineError, CalamineWorkbook

    content, texts = io.BytesIO(read_bytes(path, min(limit, _SPREADSHEET_LIMIT))), {}
    is_excel = path.suffix.lower() != ".ods"
    try:
        book = CalamineWorkbook.from_filelike(content)
        in_ods = {} if is_excel else _merged_in_ods(content)
        for name in book.sheet_names:
            tab, text = book.get_sheet_by_name(name, load_merged_cells=is_excel), io.StringIO()
            rows = [list(map(_as_text, row)) for row in tab.to_python(skip_empty_area=False)]
            _fill_merged_cells(rows, tab.merged_cell_ranges if is_excel else in_ods[name])
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
            texts[f"{path}, tab {name}" if len(book.sheet_names) > 1 else str(path)] = (
                text.getvalue()
            )
    except (CalamineError, BadZipFile, KeyError, ElementTree.ParseError) as error:
        raise InputError(f"{path} is not a valid spreadsheet ({explain(error)}).") from None
    return texts


def read_tables(
    path: Path, limit: int, keys: Sequence[str], needs_header: re.Pattern[str] | None = None
) -> Iterator[tuple[str, TableRow]]:
    """Yield the location and the cells by column name of each row in a text or spreadsheet file.

    A tab is read if it has a column named in `keys`. Any other tab is assumed to hold notes and is
    skipped, unless its text matches `needs_header`, in which case the missing header is an error.
    `limit` is the largest file size in bytes. `InputError` is raised if no tab has a header.
    """
    tables = {
        place: text
        for place, text in _tabs(path, limit).items()
        if _find_header(io.StringIO(text, newline=""), keys)
        or (needs_header and needs_header.search(text))
    }
    for place, text in (tables or {str(path): ""}).items():
        yield from ((f"{place}, line {line}", row) for line, row in read_table(text, place, keys))


def column_name(cell: str) -> str:
    """Normalise a column's title to lower case with underscores, as in "patient_id"."""
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _find_header(lines: Iterable[str], keys: Collection[str]) -> tuple[int, str] | None:
    """Find a table's header: the first of its first 30 lines with a column named in `keys`.

    Return the number of lines before the header and the table's delimiter, or None.
    """
    for skipped, line in enumerate(islice(lines, _HEADER_WITHIN_LINES)):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if any(column_name(cell) in keys for cell in cells):
                return skipped, delimiter
    return None


def read_table(
    text: str, source: object, keys: Sequence[str], only: Collection[str] | None = None
) -> Iterator[tuple[int, TableRow]]:
    """Parse delimited text, and yield each row's line number and its cells by column name.

    The header is the first of the first 30 lines with a column named in `keys`. Column names are
    normalised, as in "patient_id", and blank rows and repeated headers are skipped. If `only` is
    given, other columns are dropped. A malformed table raises an `InputError` that names `source`.
    """
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    lines = io.StringIO(text, newline="")
    found = _find_header(lines, keys)
    if found is None:
        raise InputError(f"{source} has no header row with a column {' or '.join(keys)}.")
    skipped, delimiter = found
    lines.seek(0)
    reader = csv.reader(
        islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = skipped + 1
    try:
        titles = next(reader)
        header = [column_name(title) for title in titles]
        kept = {name: i for i, name in enumerate(header) if name and (only is None or name in only)}
        if repeated := {name for name in kept if header.count(name) > 1}:
            raise InputError(f"{source} has two columns named {min(repeated)}. Keep one.")
        width = max(position for position, name in enumerate(header, 1) if name)
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{source}, line {line}: more cells than the header has columns. "
                    f"Put quotes around text that holds {delimiter!r}."
                )
            if cells != titles and any(cell.strip() for cell in cells):
                yield line, {name: cells[i] if i < len(cells) else "" for name, i in kept.items()}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: broken quoting ({error}).") from None


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a header and rows to a CSV file that a spreadsheet program can open safely.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    out = io.StringIO()
    csv.writer(out).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in (header, *rows)
    )
    text = out.getvalue()
    # Excel reads a file as UTF-8 only when it starts with a byte-order mark.
    write_atomically(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))
