"""Stages 4 and 5, a patient at a time, so that no more than a few patients' volumes are held."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from braintrace_eval.construct.balance import Shortlist
from braintrace_eval.construct.candidates import candidate_rows, described
from braintrace_eval.construct.facts import Exclusion, Finding
from braintrace_eval.construct.load_cohort import FINDINGS, LoadedCohort
from braintrace_eval.construct.masks import Measured, measure_patient
from braintrace_eval.construct.masks.measuring import LESION_COLUMNS
from braintrace_eval.construct.options import BuildOptions
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.construct.quality import instances_of, screened
from braintrace_eval.construct.review.page import PAGE, card
from braintrace_eval.construct.review.pictures import Pictures, Stack
from braintrace_eval.construct.slice_selection import NO_IMAGES, SliceSelector
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.construct.templates.subjects import Patient
from braintrace_eval.evidence import Evidence
from braintrace_eval.items.rows import Row
from braintrace_eval.progress import counting
from braintrace_eval.report.inputs import Gallery
from braintrace_eval.settings import Settings
from braintrace_eval.tables import write_table
from braintrace_eval.threads import in_threads, usable_cores

Job = TypeVar("Job")
Returned = TypeVar("Returned")


class ItemGenerator:
    def __init__(
        self, cohort: LoadedCohort, folder: BuildFolder, settings: Settings, scratch: Path
    ) -> None:
        self._cohort, self._folder = cohort, folder
        self._workers = settings.workers or usable_cores()
        # Only the places carry over: a list must hold even under `paper`, which shows the least.
        plain = Settings(scans=settings.scans, cache=settings.cache, protocol="paper")
        self._evidence = Evidence(plain, cohort.catalogue)
        upright = Evidence(plain.model_copy(update={"protocol": "corrected"}), cohort.catalogue)
        self._pictures = Pictures(upright, scratch)

    def _for_each(
        self, work: Callable[[Job], Returned], jobs: Sequence[Job], title: str
    ) -> Iterator[Returned]:
        results = in_threads(work, jobs, self._workers, ahead=2 * self._workers)
        return counting(results, title, len(jobs))

    def _stacks(self, row: Row, scans: PatientScans) -> list[Stack]:
        return self._pictures.stacks([each.question for each in instances_of(row)], scans)

    def _measure(self, patient: Patient, scans: PatientScans) -> Measured:
        own = self._cohort.own_scans
        if own is None or not own.has_masks:
            return Measured()
        measured = measure_patient(patient.studies, own, patient.files, scans)
        self._pictures.keep_masks(measured.studies)
        findings = measured.findings if self._cohort.takes_masks else []
        return replace(measured, studies=[], findings=findings)

    def _candidates(self, patient: Patient) -> tuple[Measured, list[Row | Exclusion]]:
        scans = PatientScans(self._cohort.catalogue)
        texts = [patient.reports.get(study.study_uid, "") for study in patient.studies]
        texts += [seen.quote for finding in patient.findings for seen in finding.observations]
        measured = self._measure(patient, scans)
        known = replace(patient, findings=[*patient.findings, *measured.findings])
        selector = SliceSelector(scans, has_own_scans=self._cohort.own_scans is not None)
        candidates = list(screened(candidate_rows(known, selector), texts, self._evidence))
        if scans.loaded:  # drawn now, for any item that may be chosen, or they would be read again
            rows = (row for row in candidates if not isinstance(row, Exclusion))
            stacks = [stack for row in rows for stack in self._stacks(row, scans)]
            self._pictures.draw(stacks, scans, only_loaded=True)
        return measured, candidates

    def _keep_measured(
        self, findings: list[Finding], lesions: list[tuple[object, ...]], options: BuildOptions
    ) -> None:
        if not self._cohort.takes_masks:
            return
        write_table(self._folder.path / "lesions.csv", LESION_COLUMNS, lesions)
        if not self._folder.is_edited(FINDINGS):
            from_reports = [] if options.findings else self._cohort.findings
            self._folder.keep(FINDINGS, Finding, from_reports + findings)

    def chosen_rows(self, options: BuildOptions, split_of: Mapping[str, str]) -> list[Row]:
        """The rows chosen from every patient's candidates. Each split is balanced on its own."""
        shortlists = {
            s: Shortlist(options.per_template, options.seed) for s in set(split_of.values())
        }
        exclusions = self._folder.exclusions
        findings, lesions = [], []
        for measured, candidates in self._for_each(
            self._candidates, self._cohort.patients, "Patients read"
        ):
            findings += measured.findings
            lesions += measured.lesions
            exclusions += measured.exclusions
            for candidate in candidates:
                if isinstance(candidate, Exclusion):
                    exclusions.append(candidate)
                else:
                    shortlists[split_of[candidate["patient_id_anon"]]].add(candidate)
        self._keep_measured(findings, lesions, options)
        return [row for split in sorted(shortlists) for row in shortlists[split].balanced()]

    def _drawn(self, rows: Sequence[Row]) -> list[tuple[Row, list[Stack]]]:
        """Renders one patient's rows, and returns each with its stacks."""
        scans = PatientScans(self._cohort.catalogue)
        shown = [(row, self._stacks(row, scans)) for row in rows]
        self._pictures.draw((s for _, stacks in shown for s in stacks), scans, only_loaded=False)
        return shown

    def review_cards(self, rows: Sequence[Row]) -> dict[str, str]:
        """The card of each item whose images can be drawn. Drawing is the only test of a file."""
        of_patient = defaultdict(list)
        for row in rows:
            of_patient[row["patient_id_anon"]].append(row)
        gallery, cards = Gallery(self._folder.path / PAGE), {}
        for shown in self._for_each(self._drawn, list(of_patient.values()), "Patients rendered"):
            for row, stacks in shown:
                if self._pictures.are_drawn(stacks):
                    pictures = [self._pictures.for_page(stack, gallery) for stack in stacks]
                    cards[row["item_id"]] = card(row, instances_of(row), pictures)
                else:
                    lost = Exclusion("quality", row["item_id"], NO_IMAGES, described(row))
                    self._folder.exclusions.append(lost)
        return cards
