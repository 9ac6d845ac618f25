"""This module reads a cohort from a table that has one row for each NIfTI file."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.core.errors import InputError
from braintrace_eval.sources.loose_files import is_volume
from braintrace_eval.sources.own.dates import read_dates
from braintrace_eval.sources.own.names import contrast_stated, sequence_called
from braintrace_eval.sources.own.scans import Mask, OwnScans, Scan, Visit, likeliest_for_lesions
from braintrace_eval.storage.files import MIB
from braintrace_eval.storage.tables import TableRow, id_in, read_tables

_COLUMN_ALIASES = {
    "patient": ("patient_id", "patient_uid", "subject", "subject_id"),
    "study": ("study_id", "study_uid", "session", "visit"),
    "date": ("study_date", "scan_date"),
    "day": ("days",),
    "sequence": ("modality",),
    "path": ("file", "file_path", "filename", "image"),
    "mask": ("mask_path", "lesion_mask"),
    "change_mask": (),
    "contrast": (),
}
UNKNOWN_DATE = "unknown"

_UNDATED = "Some or all of their dates are blank, so their order is unknown. Give each its date"
_MASKS = ("mask", "change_mask")
_REQUIRED = ("patient", "study", "sequence", "path")
_COLUMNS = "It needs patient, study, date or day, sequence and path."
_EMPTY = ("", "na", "n/a", "nan", "none", "null", "-", "#n/a")
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+?(\d+)")
_MAX_NAME_LENGTH = 49  # a study's id joins two names, and becomes a folder's name


class _ScanRow(NamedTuple):
    patient: str
    study: str
    scan: Scan
    masks: dict[str, Path]  # by column


def _with_standard_columns(row: TableRow, table: Path) -> TableRow:
    """Return a scan table's row with only its known columns, under their standard names.

    Raises `InputError` if a required column is missing.
    """
    cells = {}
    for name, others in _COLUMN_ALIASES.items():
        if title := next((title for title in (name, *others) if title in row), None):
            cell = row[title].strip()
            cells[name] = "" if cell.lower() in _EMPTY and name != "contrast" else cell
    if missing := [name for name in _REQUIRED if name not in cells]:
        raise InputError(f"{table} lacks the column {', '.join(missing)}. {_COLUMNS}")
    return cells


def _file(cell: str, folder: Path) -> Path:
    """Resolve the path in a cell against `folder`, allowing Windows backslashes and quotes."""
    spelt = os.path.expanduser(cell.strip('"').replace("\\", "/"))
    return Path(os.path.normpath(folder / spelt))


def _parse_row(place: str, row: TableRow, folder: Path) -> _ScanRow:
    try:
        if empty := [name for name in _REQUIRED if not row[name]]:
            raise ValueError(f"the cell {empty[0]} is empty. Fill it in on every row")
        sequence, by_name = sequence_called(row["sequence"])
        stated = contrast_stated(row.get("contrast", ""))
        if None not in (by_name, stated) and by_name != stated:
            raise ValueError("the cells sequence and contrast disagree. Correct one")
        scan = Scan(
            _file(row["path"], folder), sequence, by_name if stated is None else stated, place
        )
        masks = {name: _file(row[name], folder) for name in _MASKS if row.get(name)}
        # macOS stores an accent as a separate character.
        patient, study = (unicodedata.normalize("NFC", row[name]) for name in ("patient", "study"))
        return _ScanRow(id_in(patient), id_in(study, "study"), scan, masks)
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None


def _day(cell: str, place: str) -> int:
    number = cell.lstrip("+-−")
    if scientific := _SCIENTIFIC.fullmatch(number):
        digits, length = scientific[1] + (scientific[2] or ""), int(scientific[3]) + 1
        if len(digits) < length and digits.strip("0"):
            raise InputError(
                f"{place}: the day {cell!r} was rounded by a spreadsheet. Write it in full."
            )
        number = f"{digits[:length]}.{digits[length:].rstrip('0') or 0}"
    digits = id_in(number, "day")
    if not digits.isdecimal():
        raise InputError(f"{place}: the day {cell!r} should be a whole number of days.")
    return -int(digits) if cell[0] in "-−" else int(digits)


def _times(rows: Mapping[str, TableRow]) -> dict[str, int]:
    """Return the date or day of each table row that has one, as a day number keyed like `rows`.

    Only one column is used: the dates, unless more rows have a day. The numbers' origin is
    arbitrary.
    """
    dates, days = (
        {
            p: row[name]
            for p, row in rows.items()
            if row.get(name, "").lower() not in ("", UNKNOWN_DATE)
        }
        for name in ("date", "day")
    )
    if len(dates) >= len(days):
        return {place: day.toordinal() for place, day in read_dates(dates).items()}
    return {place: _day(cell, place) for place, cell in days.items()}


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+|^\W", "_", name)[-_MAX_NAME_LENGTH:].lstrip(".+-")


def comparable_name(name: str) -> str:
    """Return the form in which a table compares patients' names, or "" if it refuses the name."""
    with suppress(ValueError):
        if name.lower() not in _EMPTY:
            return _safe_name(id_in(unicodedata.normalize("NFC", name))).lower()
    return ""


def _reject_duplicates(rows: Sequence[_ScanRow]) -> None:
    """Raise `InputError` if scan rows spell one name in two ways, or list one file as two scans."""
    first_of_name: dict[str, tuple[str, ...]] = {}
    first_of_file: dict[Path, _ScanRow] = {}
    for row in rows:
        for names in ((row.patient,), (row.patient, row.study)):
            first = first_of_name.setdefault("_".join(map(_safe_name, names)).lower(), names)
            if first != names:
                raise InputError(
                    f"{row.scan.place}: {' '.join(names)!r} is too similar to "
                    f"{' '.join(first)!r}. If they are the same, spell them identically. "
                    "Otherwise, rename one."
                )
        other = first_of_file.setdefault(row.scan.path, row)
        is_same_study = (other.patient, other.study) == (row.patient, row.study)
        if not is_same_study or other.scan.sequence != row.scan.sequence:
            raise InputError(
                f"{row.scan.place}: {row.scan.path.name} is also listed as another scan, in "
                f"{other.scan.place}. Correct one of the rows."
            )


def _time_of(rows: Sequence[_ScanRow], times: Mapping[str, int]) -> int | None:
    timed = [row.scan.place for row in rows if row.scan.place in times]
    for place in timed:
        if times[place] != times[timed[0]]:
            raise InputError(f"{place}: this study has another date in {timed[0]}. Correct one.")
    return times[timed[0]] if timed else None


def _masks(rows: Sequence[_ScanRow], column: str, folder: Path) -> tuple[Mask, ...]:
    drawn_on = defaultdict(list)
    for row in sorted(rows, key=lambda row: likeliest_for_lesions(row.scan)):
        if column in row.masks:
            drawn_on[row.masks[column]].append(row.scan)
    return tuple(Mask(path, tuple(on), folder, on[0].place) for path, on in drawn_on.items())


def _visit(rows: Sequence[_ScanRow], day: int | None, folder: Path) -> Visit:
    patient, study = _safe_name(rows[0].patient), rows[0].study
    return Visit(
        patient=patient,
        uid=f"{patient}_{_safe_name(study)}",
        label=study,
        day=day,
        scans=tuple({row.scan.path: row.scan for row in rows}.values()),
        masks=_masks(rows, "mask", folder),
        change_masks=_masks(rows, "change_mask", folder),
    )


def _require_stated_times(
    studies: Mapping[str, Sequence[_ScanRow]],
    undated: Sequence[str],
    rows: Mapping[str, TableRow],
) -> None:
    """Raise `InputError` if the time of one of a patient's `undated` studies was likely forgotten.

    It was not forgotten if its cell says "unknown", or if all the patient's cells are empty.
    """
    for study in undated:
        places = [row.scan.place for row in studies[study]]
        cells = {
            rows[p][name].lower() for p in places for name in ("date", "day") if name in rows[p]
        }
        if UNKNOWN_DATE not in cells and (not cells or len(undated) < len(studies)):
            raise InputError(
                f"{places[0]}: this study has no date or day, so the patient's studies cannot be "
                f"put in order. Give one, or write {UNKNOWN_DATE} in the column date."
            )


def _visits(
    studies: Mapping[str, Sequence[_ScanRow]], times: Mapping[str, int | None], folder: Path
) -> list[Visit]:
    """Return one patient's visits, oldest first, from their table rows grouped by MRI study.

    `times` holds each study's day number. If any is unknown, all visits get day 0. Raises
    `InputError` if the first visit has a change mask.
    """
    is_dated = None not in times.values()
    timed = {study: (time or 0) if is_dated else 0 for study, time in times.items()}
    first = min(timed.values())
    in_order = sorted(timed, key=lambda study: (timed[study], study))
    visits = [_visit(studies[study], timed[study] - first, folder) for study in in_order]
    if len(visits) > 1 and not visits[-1].day:  # a change mask needs a known previous visit
        return [visit._replace(change_masks=()) for visit in visits]
    for mask in visits[0].change_masks:
        raise InputError(
            f"{mask.place}: this is the patient's first study. A change mask goes in the row of "
            "the later study, on whose grid it lies."
        )
    return visits


def read_scan_table(table: Path) -> OwnScans:
    """Read the table of NIfTI files at a path, and return the cohort that it lists.

    A faulty row raises an `InputError` that names the row.
    """
    if is_volume(table.name) or table.suffix.lower() in (".zip", ".dcm"):
        raise InputError(f"{table} is one scan. Give a folder of them, or a table. {_COLUMNS}")
    lines = read_tables(table, 64 * MIB, ["patient", *_COLUMN_ALIASES["patient"]])
    rows = {place: _with_standard_columns(row, table) for place, row in lines}
    if not rows:
        raise InputError(f"{table} lists no scan. {_COLUMNS}")
    listed = [_parse_row(place, row, table.parent) for place, row in rows.items()]
    _reject_duplicates(listed)
    patients: dict[str, dict[str, list[_ScanRow]]] = defaultdict(lambda: defaultdict(list))
    for row in listed:
        patients[row.patient][row.study].append(row)
    times, visits, time_faults = _times(rows), [], {}
    for _, studies in sorted(patients.items()):
        of_study = {study: _time_of(own, times) for study, own in studies.items()}
        visits += _visits(studies, of_study, table.parent)
        undated = [study for study, time in of_study.items() if time is None]
        if undated and len(studies) > 1:
            _require_stated_times(studies, undated, rows)
            time_faults[visits[-1].patient] = _UNDATED
    return OwnScans(table, "table", visits, time_faults)
