"""This module defines the common form of a user's cohort, and the `Source` that reads it."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.core.errors import some, that_apply
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import HEADER_WITHIN, DamagedFileError, Header, read_header
from braintrace_eval.sources.loose_files import (
    as_damage,
    first_bytes,
    size_and_fingerprint,
    stamp_of,
)
from braintrace_eval.sources.source import Found, Series
from braintrace_eval.storage.files import digest

DICOM_MARK = slice(128, 132)
_CONVERT = "Give --scans the folder of all DICOM studies, or convert it with dcm2niix"
_EQUAL_DATES = (
    "All of their studies have the same date, so their order is unknown. Give each visit its real "
    "date"
)
_MILLIMETRES = (0, 2)  # NIfTI's codes for no stated unit, and for mm
_LESION_SEQUENCES = (
    "flair",
    "t1w",
    "t2w",
)  # the likeliest scan for a mask to be drawn on comes first


class Scan(NamedTuple):
    path: Path
    sequence: str
    contrast: bool | None
    place: str = ""  # where the user listed it, such as a table's line


class Mask(NamedTuple):
    path: Path
    scans: tuple[Scan, ...]  # the scans that it may have been drawn on, most likely first
    top: Path  # the highest folder in which a table may name its labels
    place: str = ""


class Visit(NamedTuple):
    """A visit is one MRI study of a patient, with its scans and masks."""

    patient: str
    uid: str
    label: str  # the user's name for it, which other patients' studies may share
    day: int | None  # days since the patient's first visit
    scans: tuple[Scan, ...]
    masks: tuple[Mask, ...] = ()
    change_masks: tuple[Mask, ...] = ()  # masks of what changed since the previous visit

    @property
    def all_masks(self) -> tuple[Mask, ...]:
        return self.masks + self.change_masks


def likeliest_for_lesions(scan: Scan) -> tuple[int, Path]:
    """Return a scan's sort key, which puts first the scans that show lesions best.

    The order is FLAIR, T1 after contrast, T2, and then all others, including T1 without contrast.
    """
    shows_lesions = scan.sequence in _LESION_SEQUENCES and (scan.sequence != "t1w" or scan.contrast)
    return _LESION_SEQUENCES.index(scan.sequence) if shows_lesions else len(
        _LESION_SEQUENCES
    ), scan.path


def at_place(place: str, message: str) -> str:
    """Return a message prefixed with `place`, such as a table's line, unless `place` is empty."""
    return f"{place}: {message}" if place else message


def header_of(path: Path) -> Header:
    """Return the header of a 3D NIfTI file. An error's message lacks its subject, the file."""
    if path.is_dir():
        raise DamagedFileError(f"is a folder, perhaps of DICOM files. {_CONVERT}")
    if path.is_symlink() and not path.exists():
        raise DamagedFileError("is a link to nothing. Fetch its content, as `datalad get` does")
    if not path.exists():
        raise DamagedFileError("does not exist. Correct the path, which starts at the table")
    head = first_bytes(path, HEADER_WITHIN)
    if head[DICOM_MARK] == b"DICM" or path.suffix.lower() in (".dcm", ".ima"):
        raise DamagedFileError(f"is DICOM. {_CONVERT}")
    try:
        header = read_header(head)
        Grid.of(header)
    except DamagedFileError as error:
        raise DamagedFileError(f"cannot be read: {error}. Give a .nii or .nii.gz file") from None
    parsed = header.parsed
    if (volumes := math.prod(parsed.get_data_shape()[3:])) > 1:
        raise DamagedFileError(
            f"is a 4D series of {volumes} volumes. Save the one that you mean as a 3D file"
        )
    if not (parsed["sform_code"] or parsed["qform_code"]):
        raise DamagedFileError("has no orientation, so left and right are unknown. Convert it anew")
    if int(parsed["xyzt_units"]) % 8 not in _MILLIMETRES:
        raise DamagedFileError("does not give its lengths in millimetres. Convert it anew")
    return header


def checked_header(file: Scan | Mask) -> Header:
    """Return the NIfTI header of a user's scan or mask, after checking that it is a 3D volume.

    An unusable header raises a `DamagedFileError` that names the row, the cause and the remedy.
    """
    try:
        return header_of(file.path)
    except DamagedFileError as error:
        raise DamagedFileError(at_place(file.place, f"{file.path} {error}")) from None


class OwnScans:
    """This source reads a user's own scans. An MRI study's location is its id."""

    listing_threads = 4

    def __init__(
        self,
        root: Path,
        kind: str,
        visits: Sequence[Visit],
        time_faults: Mapping[str, str] | None = None,
        left_out: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        """Create a source of the user's own scans from a list of visits.

        The caller ensures that each patient's visits are sorted oldest first. If a patient's
        visits cannot be sorted, they all have day 0, so that no item compares them. `time_faults`
        then maps that patient to the cause and the remedy.
        """
        self.root, self.kind = str(root), kind
        self.time_faults, self.left_out, self._notes = time_faults or {}, left_out, notes
        self.visits = {visit.uid: visit for visit in visits}
        self.has_masks = any(visit.all_masks for visit in visits)
        self.studies_of_mask = Counter(mask.path for visit in visits for mask in visit.all_masks)
        self._folder = root if root.is_dir() else root.parent
        self._by_label = {(visit.patient, visit.label): visit.uid for visit in visits}

    def with_visits(self, visits: Sequence[Visit]) -> "OwnScans":
        messages = self.time_faults, self.left_out, self._notes
        return OwnScans(Path(self.root), self.kind, visits, *messages)

    def of_patients_with(self, uids: Collection[str]) -> "OwnScans":
        """Return a copy of this cohort with only the patients who have any of the given study ids.

        `has_masks` and the counts in `studies_of_mask` still describe the whole cohort.
        """
        patients = {self.visits[uid].patient for uid in uids if uid in self.visits}
        visits = [visit for visit in self.visits.values() if visit.patient in patients]
        part = OwnScans(Path(self.root), self.kind, visits)
        part.has_masks = self.has_masks
        part.studies_of_mask = Counter({p: self.studies_of_mask[p] for p in part.studies_of_mask})
        return part

    def _days_by_patient(self) -> dict[str, list[int]]:
        days = defaultdict(list)
        for visit in self.visits.values():
            if visit.day is not None:
                days[visit.patient].append(visit.day)
        return days

    def patients_without_order(self) -> list[str]:
        """Return the patients who have several visits whose order in time is unknown."""
        days = self._days_by_patient()
        return [patient for patient, own in days.items() if len(own) > 1 and len(set(own)) == 1]

    def notes(self) -> list[str]:
        """Return the messages that say how this cohort's patients and dates were understood."""
        unordered, of_cause = self.patients_without_order(), defaultdict(list)
        for patient in unordered:
            of_cause[self.time_faults.get(patient, _EQUAL_DATES)].append(patient)
        faults = [
            f"No item compares the visits of {some(patients, 10)}. {cause}."
            for cause, patients in of_cause.items()
        ]
        tied = [p for p, own in self._days_by_patient().items() if 1 < len(set(own)) < len(own)]
        ties = tied and (
            f"Two studies of {some(tied, 10)} have the same date, so no item compares those two. "
            "If they are one visit, give them one name."
        )
        return that_apply([*self._notes, self._assumed_orders(), some(faults, 10, "\n"), ties])

    def _assumed_orders(self) -> str | None:
        """Return a message that states the order assumed for this cohort's undated sessions.

        At most five different orders are shown. Returns None if no patient has several undated
        sessions.
        """
        labels = defaultdict(list)
        for visit in (visit for visit in self.visits.values() if visit.day is None):
            labels[visit.patient].append(visit.label)
        orders = dict.fromkeys(", ".join(own) for own in labels.values() if len(own) > 1)
        if not orders:
            return None
        return f"Sessions with no dates are taken in this order: {some(orders, 5, '; ')}."

    def uid_of(self, patient: str, study: str) -> str | None:
        """Return the id of a patient's MRI study, given its label or its id, or None if unknown."""
        return study if study in self.visits else self._by_label.get((patient, study))

    def path_of(self, scan: Scan) -> str:
        """Return a scan's path relative to this cohort's folder, as text with forward slashes."""
        return Path(os.path.relpath(scan.path, self._folder)).as_posix()

    def find(self, patient_of: Mapping[str, str]) -> Found:
        found = {study: self.uid_of(patient, study) for study, patient in patient_of.items()}
        return Found({study: [uid] for study, uid in found.items() if uid}, set(), True)

    def layout(self, location: str) -> str:
        return self.kind

    def stamp(self, location: str) -> str:
        scans = self.visits[location].scans
        return digest(
            [
                (self.path_of(s), s.sequence, s.contrast, s.path.is_file() and stamp_of(s.path))
                for s in scans
            ]
        )

    def _unnamed(self, scan: Scan) -> Series:
        plane = Grid.of(checked_header(scan)).acquired_plane
        with as_damage():
            size, fingerprint = size_and_fingerprint(scan.path)
        return Series(
            scan.sequence, plane, "", self.path_of(scan), size, fingerprint, scan.contrast
        )

    def series(self, location: str) -> list[Series]:
        """List the series of the MRI study with the given id, in order of preference.

        Series after contrast come first, because they can answer more questions. Within each group,
        axial series come first.
        """
        found = map(self._unnamed, self.visits[location].scans)
        seen: Counter[str] = Counter()
        named = []
        for series in sorted(found, key=lambda s: (not s.contrast, s.plane != "axial", s.path)):
            seen[series.kind] += 1
            named.append(series._replace(name=f"{location}_{series.kind}-{seen[series.kind]}"))
        return named

    def read(self, location: str, series: Series, limit: int | None = None) -> bytes:
        return first_bytes(os.path.normpath(self._folder / series.path), limit)
