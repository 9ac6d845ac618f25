"""This package converts a folder of DICOM files, once, to a table of NIfTI scans in the cache."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.core.errors import InputError, some
from braintrace_eval.core.progress import counting
from braintrace_eval.sources.loose_files import first_bytes, stamp_of
from braintrace_eval.sources.own.dicom.classification import contrast_of
from braintrace_eval.sources.own.dicom.conversion import Converted, convert
from braintrace_eval.sources.own.dicom.files import (
    DicomSeries,
    UnusableSeriesError,
    entries_under,
    holds_dicom,
    series_in,
)
from braintrace_eval.sources.own.dicom.segmentations import convert_segmentations, source_series
from braintrace_eval.sources.own.dicom.visits import assign_visits
from braintrace_eval.sources.own.scans import OwnScans, Scan, likeliest_for_lesions
from braintrace_eval.sources.own.table import UNKNOWN_DATE, read_scan_table
from braintrace_eval.storage.files import digest, sha256, well_formed, write_json
from braintrace_eval.storage.tables import write_table

__all__ = ["DICOM", "EXCLUDED_FILES", "holds_dicom", "read_dicom"]

DICOM = "DICOM"
EXCLUDED_FILES = "excluded.csv"

_VERSION = 2  # increase this whenever the same files can give a different table
_TABLE = "scans.csv"
_COLUMNS = ("patient", "study", "date", "sequence", "contrast", "path", "mask")
_STATED = {True: "yes", False: "no", None: ""}
_CONVERTED_FILE = re.compile(
    r"([0-9a-f]{8}-[0-9a-f]{8}(-\d+|-seg-[0-9a-f]{8})?)\.(nii\.gz|tsv|seg\.nrrd)"
)
_SEG, _RTSTRUCT = "SEG", "RTSTRUCT"
_CONVERT_RTSTRUCT = (
    "RTSTRUCT is not supported. Convert it to a NIfTI mask, for example with `dcmrtstruct2nii "
    "convert -r FILE -d SERIES_FOLDER -o OUT`, and list that mask in a copy of scans.csv"
)
_MOST_NAMED = {"series": 20, "files": 5}


class _Exclusion(NamedTuple):
    unit: str  # "series" or "files"
    subject: str
    reason: str
    files: Sequence[Path]


def _summarised(exclusions: Iterable[_Exclusion]) -> list[str]:
    """Return one message for each reason for which series or files are excluded."""
    subjects = defaultdict(list)
    for unit, subject, reason, _ in exclusions:
        subjects[unit, reason].append(subject)
    messages = []
    for (unit, reason), names in subjects.items():
        several = f"{len(names):,} {unit} ({some(names, _MOST_NAMED[unit], '; ')}), each because"
        messages.append(f"{several} {reason}" if len(names) > 1 else f"{names[0]}: {reason}")
    return messages


class _Conversion:
    """A conversion writes the scans, masks and tables of a DICOM folder into `folder`."""

    def __init__(self, root: Path, stamps: Mapping[Path, str], folder: Path) -> None:
        self._root, self._stamps, self._folder = root, stamps, folder
        self._exclusions: list[_Exclusion] = []

    def _relative(self, path: Path) -> str:
        return well_formed(path.relative_to(self._root).as_posix())

    def _stamped(self, files: Sequence[Path]) -> list[tuple[str, str]]:
        return [(str(path), self._stamps[path]) for path in files]

    def _stem(self, series: DicomSeries) -> str:
        # A visit's scans are sorted by this name, so pseudonyms depend on its first part.
        uid_hash = digest(series.tags["SeriesInstanceUID"])
        return f"{uid_hash[:8]}-{digest(self._stamped(series.files))[:8]}"

    def _exclude_series(self, series: DicomSeries, reason: str) -> None:
        self._exclusions.append(_Exclusion("series", str(series), reason, series.files))

    def _exclude_file(self, path: Path, reason: str) -> None:
        self._exclusions.append(_Exclusion("files", self._relative(path), reason, [path]))

    def _convert(
        self, images: Sequence[DicomSeries], earlier: Mapping[str, Any]
    ) -> dict[DicomSeries, Converted]:
        """Convert each series, unless `earlier` has its result and its files are still there."""

        def converted(series: DicomSeries) -> Converted:
            stem = self._stem(series)
            known = Converted(*earlier.get(stem, ({}, [])))
            are_there = all((self._folder / name).exists() for name in known.sequences)
            if known.sequences and are_there and not series.has_burned_in_text:
                return known
            return convert(series, self._folder / stem)

        made = in_threads(converted, images, usable_cores())
        return dict(zip(images, counting(made, "Series converted", len(images)), strict=True))

    def _scans(self, converted: Mapping[DicomSeries, Converted]) -> dict[DicomSeries, list[Scan]]:
        """Return the scans of each series that has any, and record the other series' exclusions."""
        studies, scans = defaultdict(list), defaultdict(list)
        for series in converted:
            studies[series.tags["StudyInstanceUID"]].append(series.tags)
        for series, (sequences, reasons) in converted.items():
            study = studies[series.tags["StudyInstanceUID"]]
            for name, sequence in sequences.items():
                contrast = contrast_of(series.tags, sequence, study)
                scans[series].append(Scan(self._folder / name, sequence, contrast))
            for reason in reasons:
                self._exclude_series(series, reason)
        return dict(scans)

    def _match_segmentations(
        self,
        files: Iterable[Path],
        images: Sequence[DicomSeries],
        scans: Mapping[DicomSeries, Sequence[Scan]],
    ) -> dict[tuple[DicomSeries, Scan], list[Path]]:
        """Group SEG files by the series and the scan that each was drawn on."""
        drawn_on, contents = defaultdict(list), set()
        for file in files:
            try:
                sources = source_series(file, images)
                usable = [(series, scan) for series in sources for scan in scans.get(series, ())]
                if not usable:
                    lack = "is excluded" if sources else "is missing. Export that series too"
                    raise UnusableSeriesError(f"it is a segmentation of a series that {lack}")
                if (content := sha256(first_bytes(file))) in contents:
                    raise UnusableSeriesError("it is a copy of another segmentation")
            except UnusableSeriesError as error:
                self._exclude_file(file, str(error))
                continue
            contents.add(content)
            drawn_on[min(usable, key=lambda each: likeliest_for_lesions(each[1]))].append(file)
        return drawn_on

    def _masks(self, drawn_on: Mapping[tuple[DicomSeries, Scan], list[Path]]) -> dict[Scan, str]:
        """Convert each scan's SEG files to one mask, and return the masks' file names."""
        masks = {}
        for (series, scan), files in counting(drawn_on.items(), "Masks converted", len(drawn_on)):
            stem = f"{self._stem(series)}-seg-{digest(_VERSION, self._stamped(files))[:8]}"
            try:
                masks[scan] = convert_segmentations(
                    files, series, scan.path, self._folder / stem
                ).name
            except UnusableSeriesError as error:
                # The other files alone would be a mask that lacks some lesions.
                names = " and ".join(map(self._relative, files))
                subject = f"the segmentation in {names}"
                self._exclusions.append(_Exclusion("files", subject, str(error), files))
        return masks

    def _delete_all_but(self, names: Iterable[str]) -> None:
        """Delete the converted files that are no longer used, since they may show a name."""
        stems = {name.partition(".")[0] for name in names}
        for path in self._folder.iterdir():
            if (converted := _CONVERTED_FILE.fullmatch(path.name)) and converted[1] not in stems:
                path.unlink(missing_ok=True)

    def run(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the folder, and return the messages for the user and each series' result.

        `earlier` holds the series' results of the previous run. Raises `InputError` if no series
        is usable.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        found, reasons = series_in(list(self._stamps))
        images = [series for series in found if series.tags["Modality"] not in (_SEG, _RTSTRUCT)]
        converted = self._convert(images, earlier)
        scans = self._scans(converted)
        files_of: dict[str, list[Path]] = defaultdict(list)
        for series in found:
            files_of[series.tags["Modality"]] += series.files
        masks = self._masks(self._match_segmentations(files_of[_SEG], images, scans))
        for path, reason in (
            dict.fromkeys(files_of[_RTSTRUCT], _CONVERT_RTSTRUCT) | reasons
        ).items():
            self._exclude_file(path, reason)
        self._delete_all_but(
            [*(s.path.name for own in scans.values() for s in own), *masks.values()]
        )
        left_out = _summarised(self._exclusions)
        if not scans:
            raise InputError("No DICOM series is a usable brain MRI:\n  " + "\n  ".join(left_out))
        excluded = ((self._relative(p), e.reason) for e in self._exclusions for p in e.files)
        write_table(self._folder / EXCLUDED_FILES, ("file", "reason"), excluded)
        notes = self._write_scan_table(found, scans, masks)
        results = {self._stem(series): converted[series] for series in scans}
        return {"left_out": left_out, "notes": notes, "series": results}

    def _write_scan_table(
        self,
        found: Sequence[DicomSeries],
        scans: Mapping[DicomSeries, Sequence[Scan]],
        masks: Mapping[Scan, str],
    ) -> list[str]:
        """Write scans.csv, and return the messages about the patients who were renamed."""
        kinds = {
            series: {scan.sequence + "-ce" * bool(scan.contrast) for scan in own}
            for series, own in scans.items()
        }
        visits, notes = assign_visits(found, kinds)
        rows = []
        for series, own in scans.items():
            patient, study, date = visits[series]
            for scan in own:
                described = scan.sequence, _STATED[scan.contrast], scan.path.name
                rows.append([patient, study, date or UNKNOWN_DATE, *described, masks.get(scan, "")])
        write_table(self._folder / _TABLE, _COLUMNS, rows)
        return notes


def _stamp(path: Path) -> str:
    with suppress(OSError):  # a link may lead nowhere
        return "" if path.name[0] == "." else stamp_of(path)
    return ""


def read_dicom(root: Path, cache: Path) -> OwnScans:
    """Open a folder of DICOM files as a cohort, converting any new or changed series to NIfTI."""
    folder = cache / "dicom" / digest(str(root))[:16]
    table, state_file = folder / _TABLE, folder / "converted.json"
    stamps = {path: _stamp(path) for path in entries_under(root)}
    stamp, state = digest(_VERSION, [(str(path), each) for path, each in stamps.items()]), {}
    with suppress(OSError, ValueError):
        state = json.loads(state_file.read_bytes())
    if state.get("stamp") != stamp or not table.exists():
        earlier = state["series"] if state.get("version") == _VERSION else {}
        state = _Conversion(root, stamps, folder).run(earlier)
        write_json(state_file, {"version": _VERSION, "stamp": stamp, **state})
    listed = read_scan_table(table)
    visits = list(listed.visits.values())
    return OwnScans(table, DICOM, visits, listed.time_faults, state["left_out"], state["notes"])
