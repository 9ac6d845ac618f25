"""This module measures one patient and makes that patient's candidate items, or reuses the result.

A review leads to a second build, in which most patients are unchanged.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.alignment import Aligner, RegisteredPair
from braintrace_eval.construct.candidates import QUOTES, Quote, candidate_rows
from braintrace_eval.construct.craniums import Craniums
from braintrace_eval.construct.cues import CUES, Cues, cues_of
from braintrace_eval.construct.displays import Displays
from braintrace_eval.construct.facts import Exclusion, Finding
from braintrace_eval.construct.masks.measuring import Measured, measure_patient
from braintrace_eval.construct.masks.reading import MaskReader
from braintrace_eval.construct.masks.sites import SiteRecord
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.construct.quality import instances_of, screened
from braintrace_eval.construct.review.pictures import Pictures, outline_key, save_outline
from braintrace_eval.construct.slice_selection import SliceSelector
from braintrace_eval.construct.templates.subjects import Patient
from braintrace_eval.evidence import Evidence
from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.items.rows import Row
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.mask_files import mask_stamp
from braintrace_eval.storage.files import digest, write_atomically

_FOLDER = "measurements"  # in the cache


@dataclass(frozen=True)
class PatientJob:
    """A job holds the input that is needed to generate one patient's candidate items.

    It holds no data of other patients, so it is quick to send to a worker.
    """

    patient: Patient
    catalogue: Catalogue
    cache: Path
    meaning: MaskMeaning
    adds_mask_findings: bool  # False if the user's own file has the findings from masks

    @property
    def key(self) -> str:
        """Return a hash of everything that determines this job's result, including the code."""
        source, patient = self.catalogue.source, self.patient
        visits = source.visits.values() if isinstance(source, OwnScans) else ()
        shared = source.studies_of_mask if isinstance(source, OwnScans) else {}
        masks = [
            [(mask_stamp(m), shared[m.path], [str(s.path) for s in m.scans]) for m in of_kind]
            for visit in visits
            for of_kind in (visit.masks, visit.change_masks)
        ]
        facts = repr((patient, self.meaning, self.adds_mask_findings, [v.uid for v in visits]))
        return digest(_code_hash(), facts, masks, str(self.cache.resolve()))[:32]


class PatientResult(NamedTuple):
    """This result holds one patient's measurements, candidate items and registrations."""

    findings: list[Finding]
    lesions: list[tuple[Any, ...]]  # rows of lesions.csv
    exclusions: list[Exclusion]
    candidates: list[Row]
    registrations: list[RegisteredPair]
    scan_hashes: list[str]  # empty for MR-RATE
    sites: list[SiteRecord]
    items_about: dict[int, list[str]]  # the ids of the candidate items, by lesion number
    outlines: dict[str, str]  # by `outline_key`, the cached file of a scan's marked voxels

    @property
    def files(self) -> list[str]:
        return [*self.outlines.values(), *(site.picture for site in self.sites)]


_RESULT = TypeAdapter(PatientResult)


@cache
def _code_hash() -> str:
    """Return a hash of this package's source, so that no other code reuses a measurement."""
    code = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        code.update(path.read_bytes())
    return code.hexdigest()


def _with_cues(rows: Sequence[Row], job: PatientJob, scans: PatientScans) -> list[Row]:
    """Render the candidate items, and return their rows with their cues.

    Rendering now means that the volumes need not be read again. MR-RATE's scans are not in memory,
    so only its chosen items are rendered, later.
    """
    pictures, with_cues = Pictures(job.catalogue, job.cache), []
    if scans.loaded:
        stacks = [stack for row in rows for stack in pictures.stacks(row, scans)]
        pictures.draw(stacks, scans, only_loaded=not isinstance(job.catalogue.source, OwnScans))
    for row in rows:
        question = instances_of(row)[0].question
        shown = pictures.if_drawn(question) if scans.loaded else None
        with_cues.append(row | {CUES: cues_of(question, shown)})
    return with_cues


def _measure(job: PatientJob) -> PatientResult:
    patient, source, scans = job.patient, job.catalogue.source, PatientScans(job.catalogue)
    aligner, measured, craniums = None, Measured(), Craniums()
    if isinstance(source, OwnScans):
        craniums = Craniums.find(patient.files, scans, job.cache)
        patient = replace(patient, files=craniums.usable(patient.files))
        aligner = Aligner(patient.studies, scans, job.cache)
        if source.has_masks:
            listed = [study for study in patient.studies if study.study_uid in patient.files]
            reader = MaskReader(source, job.meaning, patient.files, scans)
            measured = measure_patient(listed, reader, aligner)
    findings = measured.findings if job.adds_mask_findings else []

    texts = [patient.reports.get(study.study_uid, "") for study in patient.studies]
    texts += [seen.quote for finding in patient.findings for seen in finding.observations]
    known = replace(patient, findings=[*patient.findings, *findings])
    displays = Displays(scans, aligner, craniums.of_series, measured.scans)
    proposed, items_about = [], defaultdict(list)
    for candidate, lesions in candidate_rows(known, SliceSelector(displays)):
        proposed.append(candidate)
        item_id = candidate.subject if isinstance(candidate, Exclusion) else candidate["item_id"]
        for number in lesions:
            items_about[number].append(item_id)
    # Items must be valid even under protocol `paper`, which shows the fewest images.
    evidence = Evidence(Settings(cache=job.cache, protocol="paper"), job.catalogue)
    checked = list(screened(proposed, texts, evidence))
    failed = [each for each in checked if isinstance(each, Exclusion)]
    rows = _with_cues([each for each in checked if not isinstance(each, Exclusion)], job, scans)

    folder, sites = job.cache / _FOLDER, []
    for site in measured.sites:
        reference = site.timeline.reference
        sites.append(
            site.record(displays.face(reference), displays.white(reference.series), folder)
        )
    outlines = {
        outline_key(masked.study.study_uid, masked.series): save_outline(marked, folder)
        for masked in reversed(measured.scans)  # so that a lesion mask overrides a change mask
        if (marked := [*masked.lesions, *masked.fragments])
    }
    return PatientResult(
        findings,
        measured.lesions,
        craniums.exclusions + measured.exclusions + failed,
        rows,
        aligner.pairs if aligner else [],
        sorted(craniums.scan_hashes),
        sites,
        dict(items_about),
        outlines,
    )


def _recall(path: Path) -> PatientResult | None:
    with suppress(OSError, ValueError):
        result = _RESULT.validate_json(path.read_bytes())
        for row in result.candidates:
            row[QUOTES] = [Quote(*each) for each in row[QUOTES]]
            box, gaps, bright = row[CUES]
            row[CUES] = Cues(box, gaps and tuple(gaps), bright)
        return result if all(Path(each).exists() for each in result.files) else None
    return None


def read_patient(job: PatientJob) -> PatientResult:
    """Measure the masks of a job's patient, and generate and check that patient's candidate items.

    This is the unit of work of a build. It runs in a thread or on a cluster. The result for a
    user's own scans is cached.
    """
    if not isinstance(job.catalogue.source, OwnScans):
        return _measure(job)
    path = job.cache / _FOLDER / f"{job.key}.json"
    if (result := _recall(path)) is None:
        write_atomically(path, _RESULT.dump_json(result := _measure(job)), sync=False)
    return result
