"""A table with a row for each NIfTI file."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.errors import InputError
from braintrace_eval.files import MIB
from braintrace_eval.sources.loose_files import is_volume
from braintrace_eval.sources.own.dates import read_dates
from braintrace_eval.sources.own.names import contrast_stated, sequence_called
from braintrace_eval.sources.own.scans import Mask, OwnScans, Scan, Visit, likeliest_for_lesions
from braintrace_eval.tables import TableRow, id_in, read_table, text_of_table

_OTHER_TITLES = {
    "patient": ("patient_id", "patient_uid", "subject", "subject_id"),
    "study": ("study_id", "study_uid", "session", "visit"),
    "date": ("study_date", "scan_date"),
    "day": ("days",),
    "sequence": ("modality",),
    "path": ("file", "file_path", "filename", "image"),
    "mask": ("mask_path", "lesion_mask"),
    "contrast": (),
}
_REQUIRED = ("patient", "study", "sequence", "path")
_COLUMNS = "It needs patient, study, date or day, sequence and path."
_EMPTY = ("", "na", "n/a", "nan", "none", "null", "-", "#n/a")
_LONGEST_NAME = 49  # two of them make a study's id, which becomes a folder's name


class _Listed(NamedTuple):
    patient: str
    study: str
    scan: Scan
    mask: Path | None


def _under_our_titles(row: TableRow, table: Path) -> TableRow:
    cells = {}
    for name, others in _OTHER_TITLES.items():
        if title := next((title for title in (name, *others) if title in row), None):
            cell = row[title].strip()
            cells[name] = "" if cell.lower() in _EMPTY and name != "contrast" else cell
    if missing := [name for name in _REQUIRED if name not in cells]:
        raise InputError(f"{table} lacks the column {', '.join(missing)}. {_COLUMNS}")
    return cells


def _file(cell: str, folder: Path) -> Path:
    """The path in a cell, which may have Windows' slashes, and quotes from being copied."""
    spelt = os.path.expanduser(cell.strip('"').replace("\\", "/"))
    return Path(os.path.normpath(folder / spelt))


def _listed(place: str, row: TableRow, folder: Path) -> _Listed:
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
        mask = _file(row["mask"], folder) if row.get("mask") else None
        # macOS writes an accent as a character of its own.
        patient, study = (unicodedata.normalize("NFC", row[name]) for name in ("patient", "study"))
        return _Listed(id_in(patient), id_in(study, "study"), scan, mask)
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None


def _times(rows: Mapping[str, TableRow]) -> dict[str, int]:
    """Each row's time in days from any fixed start, by its place."""
    dates = {place: row["date"] for place, row in rows.items() if row.get("date")}
    days = {place: row["day"] for place, row in rows.items() if row.get("day")}
    if len(dates) >= len(days):
        return {place: day.toordinal() for place, day in read_dates(dates).items()}
    times = {}
    for place, cell in days.items():
        digits = id_in(cell.lstrip("+-−"), "day")
        if not digits.isdecimal():
            raise InputError(f"{place}: the day {cell!r} should be a whole number of days.")
        times[place] = -int(digits) if cell[0] in "-−" else int(digits)
    return times


def _plain_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+|^\W", "_", name)[-_LONGEST_NAME:].lstrip(".+-")


def _refuse_mix_ups(rows: Sequence[_Listed]) -> None:
    """Raises for two spellings of one name, or one file listed as two scans."""
    first_of_name: dict[str, tuple[str, ...]] = {}
    first_of_file: dict[Path, _Listed] = {}
    for row in rows:
        for names in ((row.patient,), (row.patient, row.study)):
            first = first_of_name.setdefault("_".join(map(_plain_name, names)).lower(), names)
            if first != names:
                raise InputError(
                    f"{row.scan.place}: {' '.join(names)!r} is hardly told from "
                    f"{' '.join(first)!r}. Spell them alike if they are one, else further apart."
                )
        other = first_of_file.setdefault(row.scan.path, row)
        if (other.patient, other.study, other.scan.sequence) != (
            row.patient,
            row.study,
            row.scan.sequence,
        ):
            raise InputError(
                f"{row.scan.place}: {row.scan.path.name} is also listed as another scan, in "
                f"{other.scan.place}. Correct one of the rows."
            )


def _time_of(rows: Sequence[_Listed], times: Mapping[str, int]) -> int | None:
    timed = [row.scan.place for row in rows if row.scan.place in times]
    for place in timed:
        if times[place] != times[timed[0]]:
            raise InputError(f"{place}: this study has another date in {timed[0]}. Correct one.")
    return times[timed[0]] if timed else None


def _visit(rows: Sequence[_Listed], day: int | None) -> Visit:
    drawn_on = defaultdict(list)
    for row in sorted(rows, key=lambda row: likeliest_for_lesions(row.scan)):
        if row.mask:
            drawn_on[row.mask].append(row.scan)
    patient, study = _plain_name(rows[0].patient), rows[0].study
    return Visit(
        patient=patient,
        uid=f"{patient}_{_plain_name(study)}",
        label=study,
        day=day,
        scans=tuple({row.scan.path: row.scan for row in rows}.values()),
        masks=tuple(Mask(path, tuple(scans), scans[0].place) for path, scans in drawn_on.items()),
    )


def _visits(studies: Mapping[str, Sequence[_Listed]], times: Mapping[str, int]) -> list[Visit]:
    """One patient's visits, oldest first."""
    timed = {}
    for study, rows in studies.items():
        time = _time_of(rows, times)
        if time is None and len(studies) > 1:
            raise InputError(
                f"{rows[0].scan.place}: this study has no date or day, so the patient's studies "
                "cannot be put in order. Give one."
            )
        timed[study] = time or 0
    first = min(timed.values())
    return [
        _visit(studies[s], timed[s] - first) for s in sorted(timed, key=lambda s: (timed[s], s))
    ]


def read_scan_table(table: Path) -> OwnScans:
    if is_volume(table.name) or table.suffix.lower() in (".zip", ".dcm"):
        raise InputError(f"{table} is one scan. Give a folder of them, or a table. {_COLUMNS}")
    lines = read_table(
        text_of_table(table, 64 * MIB), table, ["patient", *_OTHER_TITLES["patient"]]
    )
    rows = {f"{table}, line {line}": _under_our_titles(row, table) for line, row in lines}
    if not rows:
        raise InputError(f"{table} lists no scan. {_COLUMNS}")
    listed = [_listed(place, row, table.parent) for place, row in rows.items()]
    _refuse_mix_ups(listed)
    patients: dict[str, dict[str, list[_Listed]]] = defaultdict(lambda: defaultdict(list))
    for row in listed:
        patients[row.patient][row.study].append(row)
    times = _times(rows)
    visits = [visit for name in sorted(patients) for visit in _visits(patients[name], times)]
    return OwnScans(table, "table", visits)
