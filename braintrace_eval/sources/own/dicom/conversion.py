"""This module converts one DICOM series to NIfTI with dcm2niix, and keeps its usable volumes."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.loose_files import first_bytes
from braintrace_eval.sources.own.dicom.classification import (
    Acquisition,
    require_brain_mri,
    sequence_of,
)
from braintrace_eval.sources.own.dicom.files import (
    DicomSeries,
    UnusableSeriesError,
    require_anonymous_pixels,
)
from braintrace_eval.sources.own.scans import DICOM_MARK, Scan, checked_header

_MIN_SLICES = 4
_STEM, _SUFFIX = "scan", ".nii.gz"
_UNEVEN = re.compile(r"distance varies|missing (images|slices)", re.IGNORECASE)
_CONVERTED = re.compile(rf"^Convert (\d+) DICOM as .*[/\\]({_STEM}\S*) \(.*", re.MULTILINE)
_GAPS = "some of its slices are missing, or unevenly spaced"
_NOT_3D = "it is not one 3D volume with an orientation"
_FAILED = "dcm2niix cannot convert it. A file may be damaged, so export the series again"


class Converted(NamedTuple):
    """This result holds a series' usable volumes, and the reasons for excluding any others."""

    sequences: Mapping[str, str]  # by the name of the NIfTI file
    reasons: Sequence[str]


class _Volumes(NamedTuple):
    usable: Mapping[Path, tuple[str, Grid]]  # with each volume's sequence and grid
    reasons: Sequence[str]  # for the other volumes
    files_used: int


def _with_preamble(path: Path, copy: Path) -> Path:
    """Return a DICOM file's path, or that of a `copy` with the preamble that dcm2niix needs."""
    if first_bytes(path, DICOM_MARK.stop)[DICOM_MARK] == b"DICM":
        return path
    copy.write_bytes(bytes(DICOM_MARK.start) + b"DICM" + first_bytes(path))
    return copy


def _run_dcm2niix(files: Sequence[Path], scratch: Path) -> tuple[str, bool]:
    """Convert DICOM files into `scratch`. Return what dcm2niix printed, and whether it failed."""
    import dcm2niix

    listing = scratch / "files.txt"
    paths = (_with_preamble(path, scratch / f"{at}.dcm") for at, path in enumerate(files))
    listing.write_bytes(b"".join(os.fsencode(path) + b"\n" for path in paths))
    # The user's defaults and the comment are disabled, because each could carry the patient's name.
    flags = ["-g", "i", "-b", "y", "-ba", "y", "-c", "", "-z", "i", "-f", _STEM, "-s", "y"]
    command = [dcm2niix.bin, *flags, "-o", str(scratch), str(listing)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr, bool(done.returncode)


def _uneven_volumes(printed: str) -> set[str]:
    """Return the stems of the volumes about whose slices dcm2niix warned before it wrote them."""
    uneven, start = set(), 0
    for line in _CONVERTED.finditer(printed):
        if _UNEVEN.search(printed, start, line.start()):
            uneven.add(line[2])
        start = line.end()
    if _UNEVEN.search(printed, start):
        return {line[2] for line in _CONVERTED.finditer(printed)}
    return uneven


def _identify(volume: Path, series: DicomSeries, uneven: set[str]) -> tuple[str, Grid]:
    """Return the sequence and grid of a volume from dcm2niix, or raise `UnusableSeriesError`."""
    stem = volume.name.removesuffix(_SUFFIX)
    if re.search(r"_ROI\d+$", stem):
        raise UnusableSeriesError("it is an overlay")
    if stem in uneven or "_Eq" in stem:
        raise UnusableSeriesError(_GAPS)
    try:
        header = checked_header(Scan(volume, "", None))
    except DamagedFileError:
        raise UnusableSeriesError(_NOT_3D) from None
    if min(header.shape) < _MIN_SLICES:
        raise UnusableSeriesError(f"it has fewer than {_MIN_SLICES} slices")
    try:
        text = volume.with_name(f"{stem}.json").read_text("utf-8", errors="replace")
        acquisition = Acquisition.of(json.loads(text, strict=False), series.tags)
    except (OSError, ValueError):
        raise UnusableSeriesError("dcm2niix wrote no readable description of it") from None
    return sequence_of(series.name, acquisition), Grid.of(header)


def _require_whole(volumes: Sequence[tuple[str, Grid]]) -> None:
    """Raise `UnusableSeriesError` if a series' volumes are parts of one stack of slices."""
    for (sequence, grid), (other_sequence, other) in combinations(volumes, 2):
        is_alike = (sequence, grid.acquired_plane) == (other_sequence, other.acquired_plane)
        if is_alike and not grid.is_same(other):
            raise UnusableSeriesError("its slices form several stacks, each of which is incomplete")


def _volumes(series: DicomSeries, files: Sequence[Path], scratch: Path) -> _Volumes:
    """Convert some or all of a series' files in a new folder in `scratch`, and sort the volumes."""
    folder = Path(mkdtemp(dir=scratch))
    printed, has_failed = _run_dcm2niix(files, folder)
    if has_failed:
        return _Volumes({}, [_GAPS if _UNEVEN.search(printed) else _FAILED], 0)
    usable, reasons, uneven = {}, [], _uneven_volumes(printed)
    for volume in sorted(folder.glob(f"*{_SUFFIX}")):
        try:
            usable[volume] = _identify(volume, series, uneven)
        except UnusableSeriesError as error:
            reasons.append(str(error))
    return _Volumes(usable, reasons, sum(int(line[1]) for line in _CONVERTED.finditer(printed)))


def _convert(series: DicomSeries, scratch: Path, stem: Path) -> Converted:
    parts = [_volumes(series, series.files, scratch)]
    if _NOT_3D in parts[0].reasons and len(series.files_of_type) > 1:
        # dcm2niix stacks some kinds of image, such as Dixon's water and fat, into one 4D file.
        parts = [_volumes(series, files, scratch) for files in series.files_of_type.values()]
    usable = {volume: found for part in parts for volume, found in part.usable.items()}
    reasons = list(dict.fromkeys(reason for part in parts for reason in part.reasons))
    if not usable:
        return Converted({}, reasons or [_FAILED])
    _require_whole(list(usable.values()))
    reasons = [f"one of its volumes is excluded, because {reason}" for reason in reasons]
    if sum(part.files_used for part in parts) < len(series.instance_uids):
        reasons.append("dcm2niix skipped some of its files, which may be damaged")
    sequences = {}
    for number, (volume, (sequence, _)) in enumerate(usable.items(), 1):
        target = stem.with_name(f"{stem.name}{f'-{number}' * (len(usable) > 1)}{_SUFFIX}")
        if not target.exists():  # item lists record the bytes that an earlier dcm2niix wrote
            volume.replace(target)
        sequences[target.name] = sequence
    return Converted(sequences, reasons)


def convert(series: DicomSeries, stem: Path) -> Converted:
    """Convert a series to NIfTI files whose paths start with `stem`, and classify each volume.

    dcm2niix's sidecars are deleted once they are read.
    """
    try:
        require_anonymous_pixels(series)
        require_brain_mri(series.tags)
        if not series.patient_id:
            raise UnusableSeriesError("it has no patient's id or name")
        with TemporaryDirectory(dir=stem.parent) as scratch:
            return _convert(series, Path(scratch), stem)
    except (UnusableSeriesError, DamagedFileError) as error:
        return Converted({}, [str(error)])
