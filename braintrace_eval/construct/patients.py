"""One patient's candidates. This is the unit of work of a build, here or on a cluster."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.construct.alignment import Aligner, RegisteredPair
from braintrace_eval.construct.candidates import candidate_rows
from braintrace_eval.construct.displays import Displays, whites_for
from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.construct.masks import MaskReader, Measured, measure_patient
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.construct.quality import screened
from braintrace_eval.construct.review.pictures import Pictures
from braintrace_eval.construct.slice_selection import SliceSelector
from braintrace_eval.construct.templates.subjects import Patient
from braintrace_eval.evidence import Evidence
from braintrace_eval.imaging.lesions import as_one
from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.items.rows import Row
from braintrace_eval.settings import Settings
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.source import Series


@dataclass(frozen=True)
class PatientJob:
    """It holds nothing of other patients, so that it is quick to send."""

    patient: Patient
    catalogue: Catalogue
    cache: Path
    meaning: MaskMeaning
    takes_masks: bool  # unless the user's own file already has findings from them


class PatientResult(NamedTuple):
    measured: Measured
    candidates: list[Row | Exclusion]
    registrations: list[RegisteredPair]
    outlines: dict[tuple[str, Series], NDArray[np.int16]]  # each scan's marked voxels


def read_patient(job: PatientJob) -> PatientResult:
    patient, source, scans = job.patient, job.catalogue.source, PatientScans(job.catalogue)
    aligner, measured = None, Measured()
    if isinstance(source, OwnScans):
        aligner = Aligner(patient.studies, scans, job.cache)
        if source.has_masks:
            listed = [study for study in patient.studies if study.study_uid in patient.files]
            reader = MaskReader(source, job.meaning, patient.files, scans)
            measured = measure_patient(listed, reader, aligner)
    findings = measured.findings if job.takes_masks else []

    texts = [patient.reports.get(study.study_uid, "") for study in patient.studies]
    texts += [seen.quote for finding in patient.findings for seen in finding.observations]
    known = replace(patient, findings=[*patient.findings, *findings])
    selector = SliceSelector(Displays(scans, aligner, whites_for(measured.scans)))
    # A list must hold even under `paper`, which shows the least.
    evidence = Evidence(Settings(cache=job.cache, protocol="paper"), job.catalogue)
    candidates = list(screened(candidate_rows(known, selector), texts, evidence))
    if scans.loaded:  # drawn now, for any item that may be chosen, or they would be read again
        pictures = Pictures(job.catalogue, job.cache)
        rows = (row for row in candidates if not isinstance(row, Exclusion))
        stacks = [stack for row in rows for stack in pictures.stacks(row, scans)]
        pictures.draw(stacks, scans, only_loaded=True)

    outlines = {
        (masked.study.study_uid, masked.series): as_one(masked.lesions).voxels.astype(np.int16)
        for masked in reversed(measured.scans)  # a lesion mask goes before a change mask
        if masked.lesions
    }
    pairs = aligner.pairs if aligner else []
    return PatientResult(
        replace(measured, scans=[], findings=findings), candidates, pairs, outlines
    )
