"""Stages 4 and 5 generate items and check them, one patient at a time.

Only a few patients' volumes are therefore in memory at once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from braintrace_eval.concurrency.cluster import on_cluster
from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct import alignment
from braintrace_eval.construct.alignment import RegisteredPair
from braintrace_eval.construct.balance import AFTER_REVIEW, Shortlist
from braintrace_eval.construct.candidates import describe_row
from braintrace_eval.construct.facts import Exclusion, Finding
from braintrace_eval.construct.load_cohort import FINDINGS, LoadedCohort
from braintrace_eval.construct.masks.measuring import LESION_COLUMNS
from braintrace_eval.construct.masks.sites import SiteRecord
from braintrace_eval.construct.options import BuildOptions
from braintrace_eval.construct.patient_job import PatientJob, PatientResult, read_patient
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.construct.quality import instances_of
from braintrace_eval.construct.review.page import PAGE, card
from braintrace_eval.construct.review.pictures import Pictures, Stack
from braintrace_eval.construct.slice_selection import NO_IMAGES
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.construct.templates.subjects import Patient
from braintrace_eval.core.progress import counting
from braintrace_eval.items.rows import Row
from braintrace_eval.report.inputs import Gallery
from braintrace_eval.storage.tables import write_table


class ItemGenerator:
    """This class generates a cohort's items, selects a balanced set and renders it for review."""

    def __init__(
        self,
        cohort: LoadedCohort,
        folder: BuildFolder,
        options: BuildOptions,
        settings: Settings,
    ) -> None:
        self._cohort, self._folder, self._options = cohort, folder, options
        self._cache, self._workers = settings.cache, settings.workers or usable_cores()
        self._pictures = Pictures(cohort.catalogue, settings.cache)
        self._outlines: dict[str, str] = {}
        self.sites: list[SiteRecord] = []
        self.items_about: dict[tuple[str, int], list[str]] = {}  # by patient id and lesion number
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
        for patient, result in zip(self._cohort.patients, self._read_patients(), strict=True):
            uid = patient.studies[0].patient_uid
            findings += result.findings
            lesions += result.lesions
            exclusions += result.exclusions
            self.registrations += result.registrations
            self.sites += result.sites
            self.items_about |= {(uid, n): ids for n, ids in result.items_about.items()}
            self._outlines |= result.outlines
            if result.scan_hashes:
                self.scan_hashes[uid] = result.scan_hashes
            for row in result.candidates:
                self.shortlists[split_of[uid]].add(row)
        self._write_measurements(findings, lesions)
        chosen = []
        for shortlist in self.shortlists.values():
            rows, left_out = shortlist.balanced()
            chosen += rows
            exclusions += left_out
        return chosen

    def rebalanced(self, kept: Mapping[str, Row], accepted: Collection[str]) -> list[Row]:
        """Return a balanced selection of the rows that a review `kept`, which are given by id.

        The rows in `accepted` are the last to be dropped. Each dropped row is recorded.
        """
        rows = [
            row
            for each in self.shortlists.values()
            for row in each.only(kept, accepted).balanced()[0]
        ]
        dropped = sorted(set(kept) - {row["item_id"] for row in rows})
        self._folder.exclusions += [Exclusion("balance", id_, AFTER_REVIEW) for id_ in dropped]
        return rows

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
