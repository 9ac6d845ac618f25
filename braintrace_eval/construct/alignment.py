"""This module registers one patient's scans to each other, and caches each registration."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from braintrace_eval.construct.facts import CohortStudy
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.imaging import registration
from braintrace_eval.imaging.grid import Matrix
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.imaging.registration import Registration
from braintrace_eval.sources.source import Series
from braintrace_eval.storage.files import digest, write_json

FILE = "registration.csv"
NOT_ALIGNED = "its scans could not be shown to match, even once registered"


class StudyScan(NamedTuple):
    study: CohortStudy
    series: Series


class RegisteredPair(NamedTuple):
    """This row of registration.csv gives the result of registering two scans."""

    patient_uid: str
    study_uid: str
    sequence: str
    to_study_uid: str
    to_sequence: str
    aligned: str
    fit: float
    fine_fit: float
    shift_mm: float
    rotation_degrees: float
    transform: str  # a JSON 4 × 4 matrix that maps points from study_uid to to_study_uid, in RAS mm


class Aligner:
    """An aligner registers pairs of one patient's scans on demand, and caches the results."""

    def __init__(self, studies: Sequence[CohortStudy], scans: PatientScans, cache: Path) -> None:
        self._studies, self._scans, self._cache = list(studies), scans, cache / "registrations"
        self._made: dict[tuple[StudyScan, StudyScan], Registration] = {}

    def _register(self, later: StudyScan, earlier: StudyScan) -> Registration:
        same_sequence = later.series.kind == earlier.series.kind
        files = later.series.fingerprint, earlier.series.fingerprint
        path = self._cache / f"{digest(registration.METHOD, files, same_sequence)[:32]}.json"
        with suppress(OSError, ValueError, TypeError):
            transform, *others = json.loads(path.read_bytes())
            return Registration(np.array(transform), *others)
        try:
            fixed, moving = (
                self._scans.head(s.study.study_uid, s.series) for s in (later, earlier)
            )
            made = registration.register(fixed, moving, same_sequence=same_sequence)
        except DamagedFileError:
            return registration.FAILED
        write_json(path, [made.transform.tolist(), *made[1:]])
        return made

    def adopt(self, later: StudyScan, earlier: StudyScan, transform: Matrix) -> None:
        """Use a known transform from the later scan to the earlier, if the scans then match."""
        fixed, moving = (self._scans.head(s.study.study_uid, s.series) for s in (later, earlier))
        self._made[later, earlier] = registration.assess(
            fixed, moving, transform, same_sequence=later.series.kind == earlier.series.kind
        )

    def _latest_first(self, first: StudyScan, second: StudyScan) -> tuple[StudyScan, StudyScan]:
        later, earlier = sorted(
            (first, second), key=lambda scan: (-self._studies.index(scan.study), scan.series.name)
        )
        return later, earlier

    def registration(self, first: StudyScan, second: StudyScan) -> Registration:
        """Return the registration of two scans, computing it if it is not cached.

        The order of the arguments does not matter: the later scan is always the fixed image.
        """
        pair = self._latest_first(first, second)
        if pair not in self._made:
            self._made[pair] = self._register(*pair)
        return self._made[pair]

    def transform(self, source: StudyScan, target: StudyScan) -> Matrix | None:
        """Return the 4 × 4 matrix that maps a point (RAS mm) from scan `source` to scan `target`.

        Return None if registration does not align the two scans.
        """
        if source == target:
            return np.eye(4)
        made = self.registration(source, target)
        if not made.is_aligned:
            return None
        is_forwards = (source, target) in self._made
        return made.transform if is_forwards else np.linalg.inv(made.transform)

    @property
    def pairs(self) -> list[RegisteredPair]:
        """Return the registrations requested from this aligner, as rows of registration.csv."""
        return [
            RegisteredPair(
                later.study.patient_uid,
                later.study.study_uid,
                later.series.kind,
                earlier.study.study_uid,
                earlier.series.kind,
                "yes" if made.is_aligned else "no",
                made.fit,
                made.fine_fit,
                round(made.shift_mm, 1),
                round(made.rotation_degrees, 1),
                json.dumps((made.transform + 0.0).tolist()),
            )
            for (later, earlier), made in self._made.items()
        ]
