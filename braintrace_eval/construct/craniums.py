"""This module finds the cranium in each of a patient's own scans, once, and caches the result."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.imaging import cranium
from braintrace_eval.imaging.brain import NoBrainError
from braintrace_eval.imaging.cranium import Cranium
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources.source import MriStudy, Series
from braintrace_eval.storage.files import digest, write_json

STAGE = "scans"
NO_BRAIN = "no brain was found, so the face could not be removed"
DAMAGED = "the file is damaged"

_CACHED = TypeAdapter(tuple[str, Cranium | str])  # the scan's hash, and its cranium or why none


def _examine(uid: str, series: Series, scans: PatientScans) -> tuple[str, Cranium | str]:
    head = scans.head(uid, series)
    try:
        return head.content_hash, Cranium.of(head, scans.brain(uid, series))
    except NoBrainError as error:
        return head.content_hash, str(error)


def _cached(
    uid: str, series: Series, scans: PatientScans, cache: Path
) -> tuple[str, Cranium | str]:
    name = digest(cranium.METHOD, series.fingerprint, series.sequence)[:32]
    path = cache / "craniums" / f"{name}.json"
    with suppress(OSError, ValueError):
        return _CACHED.validate_python(json.loads(path.read_bytes()))
    write_json(path, found := _examine(uid, series, scans))
    return found


@dataclass
class Craniums:
    """This class holds the craniums of a patient's scans, and says which scans have none."""

    of_series: dict[Series, Cranium] = field(default_factory=dict)
    scan_hashes: set[str] = field(default_factory=set)  # of every scan that could be read
    exclusions: list[Exclusion] = field(default_factory=list)

    @classmethod
    def find(cls, files: Mapping[str, MriStudy], scans: PatientScans, cache: Path) -> "Craniums":
        """Find the cranium in every MRI series of the given MRI studies, or load it from cache."""
        found = cls()
        for uid, series in ((uid, each) for uid, study in files.items() for each in study.series):
            try:
                scan_hash, result = _cached(uid, series, scans, cache)
            except DamagedFileError as error:
                found.exclusions.append(Exclusion(STAGE, uid, DAMAGED, f"{series.kind}: {error}"))
                continue
            found.scan_hashes.add(scan_hash)
            if isinstance(result, Cranium):
                found.of_series[series] = result
            else:
                found.exclusions.append(Exclusion(STAGE, uid, NO_BRAIN, f"{series.kind}: {result}"))
        return found

    def usable(self, files: Mapping[str, MriStudy]) -> dict[str, MriStudy]:
        """Return the given MRI studies with only the MRI series that have a cranium."""
        return {
            uid: study._replace(series=tuple(filter(self.of_series.__contains__, study.series)))
            for uid, study in files.items()
        }
