"""This module converts one DICOM series to NIfTI with dcm2niix, and keeps its usable volumes."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import DamagedFileError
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
from braintrace_eval.sources.own.scans import Scan, checked_header

_MIN_SLICES = 4
_STEM, _SUFFIX = "scan", ".nii.gz"
_UNEVEN = re.compile(r"distance varies|missing (images|slices)|may be missing", re.IGNORECASE)
_CONVERTED = re.compile(rf"^Convert (\d+) DICOM as .*[/\\]({_STEM}\S*) \(.*", re.MULTILINE)
_FAILED = "dcm2niix cannot convert it. A file may be damaged, so export the series again"


class Converted(NamedTuple):
    """This result holds a series' usable volumes, and the reasons for excluding any others."""

    sequences: Mapping[str, str]  # by the name of the NIfTI file
    reasons: Sequence[str]


def _run_dcm2niix(files: Sequence[Path], scratch: Path) -> str:
    """Convert DICOM files into the folder `scratch`, and return what dcm2niix printed."""
    import dcm2niix

    listing = scratch / "files.txt"
    listing.write_bytes(b"".join(os.fsencode(path) + b"\n" for path in files))
    # The user's defaults and the comment are disabled, because each could carry the patient's name.
    flags = ["-g", "i", "-b", "y", "-ba", "y", "-c", "", "-z", "i", "-f", _STEM, "-s", "y"]
    command = [dcm2niix.bin, *flags, "-o", str(scratch), str(listing)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UnusableSeriesError(_FAILED)
    return done.stdout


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
        raise UnusableSeriesError("some of its slices are missing, or unevenly spaced")
    try:
        header = checked_header(Scan(volume, "", None))
    except DamagedFileError:
        raise UnusableSeriesError("it is not one 3D volume with an orientation") from None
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


def _convert(series: DicomSeries, scratch: Path, stem: Path) -> Converted:
    printed = _run_dcm2niix(series.files, scratch)
    made, uneven = sorted(scratch.glob(f"*{_SUFFIX}")), _uneven_volumes(printed)
    usable, reasons = {}, []
    for volume in made:
        try:
            usable[volume] = _identify(volume, series, uneven)
        except UnusableSeriesError as error:
            reasons.append(str(error))
    if not usable:
        return Converted({}, [*dict.fromkeys(reasons)] or [_FAILED])
    _require_whole(list(usable.values()))
    reasons = [f"one of its volumes is excluded, because {why}" for why in dict.fromkeys(reasons)]
    if sum(int(line[1]) for line in _CONVERTED.finditer(printed)) < len(series.instance_uids):
        reasons.append(
            "dcm2niix skipped some of its files, which may be damaged, and used the rest"
        )
    sequences = {}
    for number, (volume, (sequence, _)) in enumerate(usable.items(), 1):
        target = stem.with_name(f"{stem.name}{f'-{number}' * (len(made) > 1)}{_SUFFIX}")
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
    except UnusableSeriesError as error:
        return Converted({}, [str(error)])
