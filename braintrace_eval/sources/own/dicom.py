"""This module converts a folder of DICOM studies, once, to a table of NIfTI scans in the cache.

dcm2niix does the conversion.
"""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.core.errors import InputError, some
from braintrace_eval.core.progress import counting
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.loose_files import first_bytes, stamp_of
from braintrace_eval.sources.own.names import contrast_of_agent
from braintrace_eval.sources.own.scans import DICOM_MARK, OwnScans, Scan, checked_header
from braintrace_eval.sources.own.table import read_scan_table
from braintrace_eval.storage.files import digest, write_json
from braintrace_eval.storage.tables import write_table

Tags = Mapping[str, str]  # by keyword

TAGS = (
    "Modality", "PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID", "StudyDate",
    "SeriesDate", "AcquisitionDate", "SeriesNumber", "SeriesDescription", "ProtocolName",
    "BodyPartExamined", "ImageType", "ScanningSequence", "RepetitionTime", "EchoTime",
    "InversionTime", "ContrastBolusAgent", "ContrastBolusStartTime", "AcquisitionTime",
)  # fmt: skip

_NOT_A_BRAIN_SCAN = re.compile(
    r"\b(locali[sz]er|scout|aahscout|survey|calib\w*|projection|\w?mip|screen ?save|sub|"
    r"subtraction|phase|pha|map|\w*spine|cervical|thoracic|lumbar|abdomen|knee|pelvis|prostate)\b"
)
# The first match wins: a T1 FLAIR is T1-weighted, and a T2 FLAIR is not T2-weighted.
_BY_NAME = (
    ("adc", r"adc"),
    ("dwi", r"dwi|diff\w*|tracew?"),
    ("mra", r"mra|tof\w*|angio\w*"),
    ("swi", r"swip?|swan"),
    ("t2star", r"t2 ?starw?|hemo|t2w? (ffe|gre)|(ffe|gre) t2"),
    ("t1w", r"(3d|[se])?t1(wi?|c|ce|gd)?|mp ?rage|f?spgr|bravo"),
    ("flair", r"\w*flair|dark ?fluid|da fl"),
    ("pd", r"pdw?"),
    ("t2w", r"(3d|[se])?t2(wi?)?"),
)
_OTHER_INVERSION = re.compile(r"\b(dir|stir|psir|fgatir)\b")  # their timings can be a FLAIR's
_BEFORE_CONTRAST = re.compile(r"\b(pre\w*|non ?contrast|native?|wo|w o|without)\b")
_AFTER_CONTRAST = re.compile(
    r"\b(gd|gado?|km|ce|t1(c|ce|gd)|contrast|post ?(con\w*|ga?d\w*)|plus c|c plus)\b"
)

DICOM = "DICOM"

_VERSION = 1  # increase this whenever the same files can give a different table
_FILES_TO_TRY = 100
_MIN_SLICES = 4
_UNEVEN = re.compile(r"distance varies|missing (images|slices)", re.IGNORECASE)
_COLUMNS = ("patient", "study", "date", "sequence", "contrast", "path", "mask")
_STATED = {True: "yes", False: "no", None: ""}


class UnusableSeriesError(Exception):
    """A DICOM series cannot be used. The message says why it is excluded."""


def _words(*texts: str) -> str:
    spelt = " ".join(texts).lower().replace("*", "star").replace("+", " plus ")
    return " ".join(re.findall(r"[a-z0-9]+", spelt))


def _name(tags: Tags) -> str:
    return _words(tags["SeriesDescription"] or tags["ProtocolName"])


def _number(tags: Tags, keyword: str) -> float:
    return float(tags[keyword]) if re.fullmatch(r"[\d.]+", tags[keyword]) else 0


def _by_timing(tags: Tags) -> str | None:
    """Infer FLAIR, T1 or T2 from the pulse timings in a series' DICOM tags, or else return None."""
    kinds = _words(tags["ScanningSequence"]).split()
    repetition, echo, inversion = (
        _number(tags, f"{name}Time") for name in ("Repetition", "Echo", "Inversion")
    )
    if "ep" in kinds or not (repetition and echo):
        return None
    if inversion:
        if inversion >= 1600 and echo >= 70 and repetition >= 4000:
            return "flair"
        return "t1w" if 400 <= inversion <= 1300 and echo <= 30 else None
    if kinds != ["se"]:
        return None
    if repetition <= 900 and echo <= 30:
        return "t1w"
    return "t2w" if repetition >= 2000 and echo >= 70 else None


def sequence_of(tags: Tags) -> str:
    """Return a series' sequence from its DICOM tags: by its name, or else by its pulse timings.

    A wrong sequence would make an item's answer incorrect. So this raises `UnusableSeriesError` if
    neither identifies the sequence, if they disagree, or if the series is not a usable brain MRI.
    """
    if tags["Modality"] != "MR":
        raise UnusableSeriesError("it is not MRI")
    if _NOT_A_BRAIN_SCAN.search(_words(_name(tags), tags["ImageType"], tags["BodyPartExamined"])):
        raise UnusableSeriesError("it is a localiser, a derived picture or another body part")
    if _OTHER_INVERSION.search(_name(tags)):
        raise UnusableSeriesError("it is an inversion recovery that no item is about")
    names = (name for name, words in _BY_NAME if re.search(rf"\b({words})\b", _name(tags)))
    by_name, by_timing = next(names, None), _by_timing(tags)
    # Some scanners give a FLAIR no inversion time, and its other timings are a T2's.
    if by_name and by_timing not in (None, by_name) and (by_name, by_timing) != ("flair", "t2w"):
        raise UnusableSeriesError("its name and its timings disagree")
    if sequence := by_name or by_timing:
        return sequence
    raise UnusableSeriesError("neither its name nor its timings tell its sequence")


def contrast_of(tags: Tags) -> bool | None:
    """Return whether a series' DICOM tags say that it was taken after contrast, or None if unknown.

    A scanner may record the agent for a whole MRI study, so a name or an acquisition time that
    indicates "before contrast" overrides the agent.
    """
    if _BEFORE_CONTRAST.search(_name(tags)):
        return False
    if 0 < _number(tags, "AcquisitionTime") < _number(tags, "ContrastBolusStartTime"):
        return False
    if _AFTER_CONTRAST.search(_name(tags)):
        return True
    return contrast_of_agent(tags["ContrastBolusAgent"])


class _DicomSeries(NamedTuple):
    tags: Tags
    files: list[Path]

    @property
    def patient(self) -> str:
        return self.tags["PatientID"] or self.tags["PatientName"]

    @property
    def date(self) -> str:
        return self.tags["StudyDate"] or self.tags["SeriesDate"] or self.tags["AcquisitionDate"]

    def __str__(self) -> str:
        name = self.tags["SeriesDescription"] or self.tags["ProtocolName"]
        return f"{self.patient}, {self.date}, series {self.tags['SeriesNumber']} {name!r}"


def _files(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        is_a_loop = os.path.realpath(folder) in seen
        seen.add(os.path.realpath(folder))
        folders[:] = [] if is_a_loop else sorted(name for name in folders if name[0] != ".")
        paths = (Path(folder, name) for name in sorted(names) if name[0] != "." and not is_a_loop)
        yield from filter(Path.is_file, paths)


def _is_dicom(path: Path) -> bool:
    with suppress(DamagedFileError):
        return first_bytes(path, DICOM_MARK.stop)[DICOM_MARK] == b"DICM"
    return False


def holds_dicom(root: Path) -> bool:
    """Return whether any of the first 100 files under a folder is a DICOM file."""
    return any(map(_is_dicom, islice(_files(root), _FILES_TO_TRY)))


def _tags(path: Path) -> Tags | None:
    from pydicom import dcmread

    if not _is_dicom(path):
        return None
    try:
        header = dcmread(path, stop_before_pixels=True, specific_tags=list(TAGS))
        return {name: str(header.get(name) or "").strip() for name in TAGS}
    except Exception as error:  # pydicom raises whatever a broken element leads it to
        raise InputError(f"{path} is damaged ({type(error).__name__}). Export it again.") from None


def _series_in(files: Sequence[Path]) -> list[_DicomSeries]:
    found: dict[str, _DicomSeries] = {}
    for path in counting(iter(files), "DICOM files read", len(files)):
        if (tags := _tags(path)) and (uid := tags["SeriesInstanceUID"]):
            found.setdefault(uid, _DicomSeries(tags, [])).files.append(path)
    return list(found.values())


def _convert(files: Sequence[Path], target: Path) -> None:
    import dcm2niix

    with TemporaryDirectory(dir=target.parent) as scratch:
        listing = Path(scratch, "files.txt")
        listing.write_bytes(b"".join(os.fsencode(path) + b"\n" for path in files))
        # Disable the user's defaults, the sidecar and the comment: each could carry the patient's
        # name.
        flags = ["-g", "i", "-b", "n", "-c", "", "-z", "i", "-f", "scan", "-s", "y"]
        command = [dcm2niix.bin, *flags, "-o", scratch, str(listing)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        made = sorted(Path(scratch).glob("*.nii.gz"))
        if _UNEVEN.search(done.stdout + done.stderr):
            raise UnusableSeriesError("some of its slices are missing, or unevenly spaced")
        if done.returncode or len(made) != 1:
            raise UnusableSeriesError(f"dcm2niix made {len(made)} volumes of it, not one")
        try:
            header = checked_header(Scan(made[0], "", None))
        except DamagedFileError:
            raise UnusableSeriesError("it is not one 3D volume with an orientation") from None
        if min(header.shape) < _MIN_SLICES:
            raise UnusableSeriesError(f"it has fewer than {_MIN_SLICES} slices")
        made[0].replace(target)


def _study_labels(found: Sequence[_DicomSeries]) -> dict[str, str]:
    """Return a label for each MRI study of the given DICOM series, by study UID.

    The label is the date, with a number added for a patient's further studies on the same day.
    """
    on_one_day = defaultdict(set)
    for series in found:
        on_one_day[series.patient, series.date].add(series.tags["StudyInstanceUID"])
    return {
        uid: f"{date or 'undated'}{f'-{number}' if number > 1 else ''}"
        for (_, date), uids in on_one_day.items()
        for number, uid in enumerate(sorted(uids), 1)
    }


def _write_table(stamps: Mapping[Path, str], table: Path) -> list[str]:
    """Convert DICOM files to NIfTI, and write the table of the resulting scans to `table`.

    `stamps` maps each file to its change stamp, so that a converted series is reused. Returns the
    reason for each excluded series. Raises `InputError` if no series is usable.
    """
    found = _series_in(list(stamps))
    labels, folder = _study_labels(found), table.parent

    def row_of(series: _DicomSeries) -> list[str] | str:
        files_hash = digest([(str(path), stamps[path]) for path in series.files])
        name = f"{digest(series.tags['SeriesInstanceUID'])[:8]}-{files_hash[:8]}.nii.gz"
        try:
            sequence = sequence_of(series.tags)
            if not series.patient:
                raise UnusableSeriesError("it has no patient's id or name")
            if not (folder / name).exists():
                _convert(series.files, folder / name)
        except UnusableSeriesError as error:
            return f"{series}: {error}"
        study = labels[series.tags["StudyInstanceUID"]]
        contrast = contrast_of(series.tags)
        return [series.patient, study, series.date, sequence, _STATED[contrast], name, ""]

    folder.mkdir(parents=True, exist_ok=True)
    made = list(counting(in_threads(row_of, found, usable_cores()), "Series converted", len(found)))
    rows = [each for each in made if isinstance(each, list)]
    left_out = [each for each in made if isinstance(each, str)]
    if not rows:
        raise InputError("No DICOM series is a usable brain MRI:\n  " + some(left_out, 10, "\n  "))
    write_table(table, _COLUMNS, rows)
    return left_out


def read_dicom(root: Path, cache: Path) -> OwnScans:
    """Open a folder of DICOM files as a cohort, converting any new or changed series to NIfTI."""
    folder = cache / "dicom" / digest(str(root))[:16]
    table, state = folder / "scans.csv", folder / "converted.json"
    stamps = {path: stamp_of(path) for path in _files(root)}
    stamp, converted = digest(_VERSION, [(str(path), each) for path, each in stamps.items()]), {}
    with suppress(OSError, ValueError):
        converted = json.loads(state.read_bytes())
    if converted.get("stamp") != stamp or not table.exists():
        converted = {"stamp": stamp, "left_out": _write_table(stamps, table)}
        write_json(state, converted)
    visits = list(read_scan_table(table).visits.values())
    return OwnScans(table, DICOM, visits, left_out=converted["left_out"])
