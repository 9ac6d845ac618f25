"""This module finds the DICOM files in a folder, and groups them into series by their headers."""

import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from braintrace_eval.core.progress import counting
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.loose_files import first_bytes, is_volume
from braintrace_eval.sources.own.scans import DICOM_MARK

Tags = Mapping[str, str]  # by keyword

TAGS = (
    "Modality", "SOPClassUID", "SOPInstanceUID", "PatientID", "PatientName", "PatientSex",
    "PatientBirthDate", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "StudyDate",
    "SeriesDate", "AcquisitionDate", "SeriesNumber", "SeriesDescription", "ProtocolName",
    "BodyPartExamined", "ImageType", "BurnedInAnnotation", "SamplesPerPixel", "EchoPulseSequence",
    "ContrastBolusAgent", "ContrastBolusVolume", "ContrastBolusStartTime", "AcquisitionTime",
)  # fmt: skip
DAMAGED = "it is damaged. Export it again"

_FUNCTIONAL_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_AGENTS = "ContrastBolusAgentSequence"
# Some anonymisers give the same series UID to the series of several visits or patients.
_SERIES_KEY = ("SeriesInstanceUID", "StudyInstanceUID", "PatientID", "PatientName", "StudyDate")
_SECONDARY_CAPTURE = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.7(\.\d)?")
_SCREEN_SAVE = re.compile(r"screen.?(save|shot|cap)", re.IGNORECASE)
_FIRST_TAG = re.compile(rb"[\x02\x08]\x00[\x00-\x18]\x00")  # of a file without a preamble
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".bz2", ".xz", ".7z", ".rar", ".iso", ".dcm.gz")
_FILES_TO_TRY = 10_000
_VOLUMES_TO_TRY = 100
_ZIPS_TO_TRY = 3


class UnusableSeriesError(Exception):
    """A DICOM series or file cannot be used. The message says why it is excluded."""


@dataclass(eq=False)
class DicomSeries:
    """A DICOM series is a list of files, with the tags of the first file."""

    tags: Tags
    files: list[Path] = field(default_factory=list)
    files_of_type: dict[str, list[Path]] = field(default_factory=dict)  # by ImageType
    instance_uids: set[str] = field(default_factory=set)
    has_burned_in_text: bool = False

    @property
    def patient_id(self) -> str:
        return self.tags["PatientID"] or self.tags["PatientName"]

    @property
    def name(self) -> str:
        return self.tags["SeriesDescription"] or self.tags["ProtocolName"]

    def __str__(self) -> str:
        date = self.tags["StudyDate"] or self.tags["SeriesDate"] or "undated"
        return f"{self.patient_id}, {date}, series {self.tags['SeriesNumber']} {self.name!r}"


def entries_under(root: Path) -> Iterator[Path]:
    """Yield each file under a folder, and each subfolder that is hidden or cannot be read."""
    seen = set()
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=unreadable.append, followlinks=True):
        if os.path.realpath(folder) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(folder))
        hidden = [name for name in folders if name[0] == "."]
        # A CD's viewer can have thousands of files, so its folder DICOM is searched first.
        folders[:] = sorted({*folders} - {*hidden}, key=lambda n: (n.lower() != "dicom", n))
        yield from (Path(folder, name) for name in sorted(names + hidden))
    yield from (Path(error.filename) for error in unreadable)


def _starts_as_dicom(head: bytes) -> bool:
    return head[DICOM_MARK] == b"DICM" or bool(_FIRST_TAG.match(head))


def _is_dicom(path: Path) -> bool:
    with suppress(DamagedFileError):
        return path.is_file() and _starts_as_dicom(first_bytes(path, DICOM_MARK.stop))
    return False


def _is_zipped_dicom(path: Path) -> bool:
    errors = OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error
    with suppress(*errors), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        for name in [] if any(map(is_volume, names)) else names[:_FILES_TO_TRY]:
            with archive.open(name) as member:
                if _starts_as_dicom(member.read(DICOM_MARK.stop)):
                    return True
    return False


def holds_dicom(root: Path) -> bool:
    """Return whether a folder has DICOM files, either loose or in its first few zip files.

    The search ends after 100 zip or NIfTI files, so that a copy of MR-RATE is not walked through.
    """
    volumes = []
    for path in islice(entries_under(root), _FILES_TO_TRY):
        if path.suffix.lower() == ".zip" or is_volume(path.name):
            volumes.append(path)
        elif path.name[0] != "." and _is_dicom(path):
            return True
        if len(volumes) == _VOLUMES_TO_TRY:
            break
    zips = [path for path in volumes if not is_volume(path.name)]
    return any(map(_is_zipped_dicom, zips[:_ZIPS_TO_TRY]))


def _enhanced_agent(header: Any) -> str:
    """Return the contrast agent of an enhanced multi-frame file, or "none" if it was not given."""
    if not header.get(_AGENTS):
        return ""
    groups = (group for name in _FUNCTIONAL_GROUPS for group in header.get(name) or ())
    uses = (use for group in groups for use in group.get("ContrastBolusUsageSequence") or ())
    given = {use.get("ContrastBolusAgentAdministered") for use in uses}
    if given == {"NO"}:
        return "none"
    return "" if "NO" in given else str(header[_AGENTS][0].get("CodeMeaning") or "")


def _read_tags(path: Path) -> Tags:
    from pydicom import dcmread

    wanted = [*TAGS, _AGENTS, *_FUNCTIONAL_GROUPS]
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote patients' data
            header = dcmread(path, stop_before_pixels=True, force=True, specific_tags=wanted)
            values = {name: header.get(name) for name in TAGS}
            values["ContrastBolusAgent"] = values["ContrastBolusAgent"] or _enhanced_agent(header)
            return {name: "" if v is None else str(v).strip() for name, v in values.items()}
    except Exception:  # pydicom raises whatever a broken element leads it to
        raise UnusableSeriesError(DAMAGED) from None


def _tags_of(path: Path) -> Tags:
    """Read the tags of a file that belongs to a DICOM series, or raise `UnusableSeriesError`."""
    if path.name[0] == ".":
        raise UnusableSeriesError("it is hidden")
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise UnusableSeriesError("it cannot be opened. Check its permissions, or its link")
    if not _is_dicom(path):
        if path.name.lower().endswith(_ARCHIVES):
            raise UnusableSeriesError("it is an archive. Unpack it, if it holds scans")
        is_named_dicom = path.suffix.lower() in (".dcm", ".ima")
        raise UnusableSeriesError(DAMAGED if is_named_dicom else "it is not a DICOM file")
    if path.name.upper() == "DICOMDIR":
        raise UnusableSeriesError("it is an index of other files")
    tags = _read_tags(path)
    if not tags["SeriesInstanceUID"]:
        raise UnusableSeriesError("it has no series UID, so it is damaged or is not an image")
    return tags


def _is_a_capture(tags: Tags) -> bool:
    is_a_screen_save = _SCREEN_SAVE.search(f"{tags['ImageType']} {tags['SeriesDescription']}")
    return bool(is_a_screen_save or _SECONDARY_CAPTURE.fullmatch(tags["SOPClassUID"]))


def series_in(paths: Sequence[Path]) -> tuple[list[DicomSeries], dict[Path, str]]:
    """Group files into DICOM series. Also return the reason for each file that is in no series.

    A secondary capture among a series' files becomes a series of its own.
    """
    found: dict[tuple[object, ...], DicomSeries] = {}
    reasons, with_text = {}, set()
    for path in counting(iter(paths), "DICOM files read", len(paths)):
        try:
            tags = _tags_of(path)
        except UnusableSeriesError as error:
            reasons[path] = str(error)
            continue
        key = (*(tags[name] for name in _SERIES_KEY), _is_a_capture(tags))
        series = found.setdefault(key, DicomSeries(tags))
        series.files.append(path)
        series.files_of_type.setdefault(tags["ImageType"], []).append(path)
        series.instance_uids.add(tags["SOPInstanceUID"])
        if tags["BurnedInAnnotation"].upper() in ("YES", "Y"):
            with_text.add(tags["SeriesInstanceUID"])
    for series in found.values():
        series.has_burned_in_text = series.tags["SeriesInstanceUID"] in with_text
    return list(found.values()), reasons


def require_anonymous_pixels(series: DicomSeries) -> None:
    """Raise `UnusableSeriesError` if a series' pixels may hold text, such as a patient's name."""
    if series.has_burned_in_text:
        raise UnusableSeriesError("it has burned-in text, which may identify the patient")
    if _is_a_capture(series.tags):
        raise UnusableSeriesError("it is a secondary capture, which may show the patient's name")
