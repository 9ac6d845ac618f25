"""Stages 4 and 5 generate items and check them, one patient at a time.

Only a few patients' volumes are therefore in memory at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.concurrency.cluster import on_cluster
from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct import alignment
from braintrace_eval.construct.alignment import Aligner, RegisteredPair
from braintrace_eval.construct.balance import Shortlist
from braintrace_eval.construct.candidates import candidate_rows, describe_row
from braintrace_eval.construct.craniums import Craniums
from braintrace_eval.construct.displays import Displays
from braintrace_eval.construct.facts import Exclusion, Finding
from braintrace_eval.construct.load_cohort import FINDINGS, LoadedCohort
from braintrace_eval.construct.masks.measuring import LESION_COLUMNS, Measured, measure_patient
from braintrace_eval.construct.masks.reading import MaskReader
from braintrace_eval.construct.options import BuildOptions
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.construct.quality import instances_of, screened
from braintrace_eval.construct.review.page import PAGE, card
from braintrace_eval.construct.review.pictures import Outlines, Pictures, Stack
from braintrace_eval.construct.slice_selection import NO_IMAGES, SliceSelector
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.construct.templates.subjects import Patient
from braintrace_eval.core.progress import counting
from braintrace_eval.evidence import Evidence
from braintrace_eval.imaging.lesions import as_one
from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.items.rows import Row
from braintrace_eval.report.inputs import Gallery
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.source import Series
from braintrace_eval.storage.tables import write_table


@dataclass(frozen=True)
class PatientJob:
    """A job holds the input that is needed to generate one patient's candidate items.

    It holds no data of other patients, so it is quick to send to a worker.
    """

    patient: Patient
    catalogue: Catalogue
    cache: Path
    meaning: MaskMeaning
    adds_mask_findings: (
        bool  # whether to add findings from masks; False if the user's file has them
    )


class PatientResult(NamedTuple):
    """This result holds one patient's measurements, candidate items, registrations and masks."""

    measured: Measured
    candidates: list[Row | Exclusion]
    registrations: list[RegisteredPair]
    outlines: dict[tuple[str, Series], NDArray[np.int16]]  # each scan's marked voxels
    scan_hashes: dict[str, list[str]]  # by patient id; empty for MR-RATE


def read_patient(job: PatientJob) -> PatientResult:
    """Measure the masks of a job's patient, and generate and check that patient's candidate items.

    Return the measurements, candidates, registrations and mask voxels. This is the unit of work of
    a build. It runs in a thread or on a cluster.
    """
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
    selector = SliceSelector(Displays(scans, aligner, craniums.of_series, measured.scans))
    # Items must be valid even under protocol `paper`, which shows the fewest images.
    evidence = Evidence(Settings(cache=job.cache, protocol="paper"), job.catalogue)
    candidates = list(screened(candidate_rows(known, selector), texts, evidence))
    if scans.loaded:  # render every candidate now, so that the volumes need not be read again
        pictures = Pictures(job.catalogue, job.cache)
        rows = (row for row in candidates if not isinstance(row, Exclusion))
        stacks = [stack for row in rows for stack in pictures.stacks(row, scans)]
        pictures.draw(stacks, scans, only_loaded=True)

    outlines = {
        (masked.study.study_uid, masked.series): as_one(masked.lesions).voxels.astype(np.int16)
        for masked in reversed(measured.scans)  # so that a lesion mask overrides a change mask
        if masked.lesions
    }
    pairs = aligner.pairs if aligner else []
    exclusions = craniums.exclusions + measured.exclusions
    measured = replace(measured, scans=[], findings=findings, exclusions=exclusions)
    hashes = {patient.studies[0].patient_uid: sorted(craniums.scan_hashes)} if aligner else {}
    return PatientResult(measured, candidates, pairs, outlines, hashes)


class ItemGenerator:
    """This class generates a cohort's items, selects a balanced set and renders it for review."""

    def __init__(
        self,
        cohort: LoadedCohort,
        folder: BuildFolder,
        options: BuildOptions,
        settings: Settings,
        scratch: Path,
    ) -> None:
        self._cohort, self._folder, self._options = cohort, folder, options
        self._cache, self._workers = settings.cache, settings.workers or usable_cores()
        self._pictures = Pictures(cohort.catalogue, settings.cache)
        self._outlines = Outlines(scratch)
        self.registrations: list[RegisteredPair] = []
        self.scan_hashes: dict[str, list[str]] = {}  # by patient id
        self.shortlists: dict[str, Shortlist] = {}  # by split

    def _job(self, patient: Patient) -> PatientJob:
        catalogue = self._cohort.catalogue.of_one_patient({s.study_uid for s in patient.studies})
        meaning = self._options.mask_meaning
        return PatientJob(patient, catalogue, self._cache, meaning, self._cohort.adds_mask_findings)

    def _read_patients(self) -> Iterator[PatientResult]:
        jobs = list(map(self._job, self._cohort.patients))
        if self._options.scheduler:
            results = on_cluster(self._options.scheduler, read_patient, jobs)
        else:
            results = in_threads(read_patient, jobs, self._workers, ahead=2 * self._workers)
        return counting(results, "Patients read", len(jobs))

    def _write_measurements(
        self, findings: list[Finding], lesions: list[tuple[object, ...]]
    ) -> None:
        """Write the registrations, and the given lesions and mask findings, to the build folder.

        Registrations are written only for the user's own scans, and the rest only if the build adds
        findings from masks. A findings file that the user has edited is kept.
        """
        if self._cohort.own_scans:
            path = self._folder.path / alignment.FILE
            write_table(path, RegisteredPair._fields, self.registrations)
        if not self._cohort.adds_mask_findings:
            return
        write_table(self._folder.path / "lesions.csv", LESION_COLUMNS, lesions)
        if not self._folder.is_edited(FINDINGS):
            from_reports = [] if self._options.findings else self._cohort.findings
            self._folder.keep(FINDINGS, Finding, from_reports + findings)

    def chosen_rows(self, split_of: Mapping[str, str]) -> list[Row]:
        """Generate every patient's candidate items, and return the rows of a balanced selection.

        Each split is balanced separately. `split_of` maps a patient id to its split. This also
        records the exclusions, and writes the registrations and mask measurements.
        """
        options, exclusions = self._options, self._folder.exclusions
        for split in sorted(set(split_of.values())):
            self.shortlists[split] = Shortlist(options.per_template, options.seed)
        findings, lesions = [], []
        for measured, candidates, registrations, outlines, hashes in self._read_patients():
            findings += measured.findings
            lesions += measured.lesions
            exclusions += measured.exclusions
            self.registrations += registrations
            self.scan_hashes |= hashes
            self._outlines.keep(outlines)
            for candidate in candidates:
                if isinstance(candidate, Exclusion):
                    exclusions.append(candidate)
                else:
                    self.shortlists[split_of[candidate["patient_id_anon"]]].add(candidate)
        self._write_measurements(findings, lesions)
        chosen = []
        for shortlist in self.shortlists.values():
            rows, left_out = shortlist.balanced()
            chosen += rows
            exclusions += left_out
        return chosen

    def _render_patient(self, rows: Sequence[Row]) -> list[tuple[Row, list[Stack]]]:
        """Render one patient's item rows, and return each row with its slice stacks."""
        scans = PatientScans(self._cohort.catalogue)
        shown = [(row, self._pictures.stacks(row, scans)) for row in rows]
        self._pictures.draw((s for _, stacks in shown for s in stacks), scans, only_loaded=False)
        return shown

    def review_cards(self, rows: Sequence[Row]) -> dict[str, str]:
        """Render the given item rows, and return their review cards as JSON, by item id.

        An item whose images cannot be rendered is excluded. Rendering is the only full test that a
        scan file is readable.
        """
        of_patient, pairs = defaultdict(list), defaultdict(list)
        for row in rows:
            of_patient[row["patient_id_anon"]].append(row)
        for pair in self.registrations:
            pairs[pair.patient_uid].append(pair)
        gallery, cards, jobs = Gallery(self._folder.path / PAGE), {}, list(of_patient.values())
        drawn = in_threads(self._render_patient, jobs, self._workers, ahead=2 * self._workers)
        for shown in counting(drawn, "Patients rendered", len(jobs)):
            for row, stacks in shown:
                if self._pictures.are_drawn(stacks):
                    pictures = [self._pictures.for_page(s, self._outlines, gallery) for s in stacks]
                    own_pairs = pairs[row["patient_id_anon"]]
                    cards[row["item_id"]] = card(row, instances_of(row), pictures, own_pairs)
                else:
                    lost = Exclusion("quality", row["item_id"], NO_IMAGES, describe_row(row))
                    self._folder.exclusions.append(lost)
        return cards
