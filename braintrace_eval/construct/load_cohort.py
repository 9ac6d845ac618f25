"""Stages 1 to 3 load a cohort's visits, findings and structure volumes.

Lesion masks are measured later, one patient at a time, in `generate.py`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles
from typing import TypeVar

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct import cohort as cohorts
from braintrace_eval.construct.extraction import extract_findings
from braintrace_eval.construct.facts import (
    MASK,
    SYNTHETIC_PREFIX,
    CohortStudy,
    Exclusion,
    Finding,
    Measurement,
    Observation,
)
from braintrace_eval.construct.measurements import measure, read_label_map
from braintrace_eval.construct.options import BuildOptions
from braintrace_eval.construct.overlap import patients_in_list
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.construct.templates.subjects import Patient
from braintrace_eval.core.errors import BrainTraceError, InputError
from braintrace_eval.core.progress import log
from braintrace_eval.evidence.store import Store
from braintrace_eval.items import load_items
from braintrace_eval.models import ModelOptions
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.own import OwnScans, open_cohort
from braintrace_eval.sources.own.pseudonyms import KEY_FILE, Pseudonyms
from braintrace_eval.sources.own.survey import require_chosen_labels, survey
from braintrace_eval.sources.source import MriStudy
from braintrace_eval.storage.tables import write_table

Cohort = Mapping[str, tuple[CohortStudy, ...]]
Known = TypeVar("Known")

FINDINGS = "findings.jsonl"

_MIN_FOR_QUARTILES = 8


@dataclass(frozen=True)
class LoadedCohort:
    """This class holds a cohort's patients, scans and findings, before masks are measured."""

    patients: list[Patient]
    catalogue: Catalogue
    own_scans: OwnScans | None
    names: Pseudonyms
    findings: list[Finding]  # before the check against the cohort's visits
    adds_mask_findings: (
        bool  # whether to add findings from masks; False if the user's file has them
    )


def _released_patients(studies: list[CohortStudy]) -> set[str]:
    """Return the ids of the released item list's patients, which a train split of MR-RATE excludes.

    The result is empty if all the given MRI studies are synthetic. Raise `InputError` if the
    released list cannot be loaded.
    """
    if all(study.study_uid.startswith(SYNTHETIC_PREFIX) for study in studies):
        return set()
    try:
        return set(load_items(None).patients)
    except BrainTraceError as error:
        raise InputError(
            "A train split of MR-RATE must exclude the released list's patients, but that list "
            f"could not be loaded. Give a copy with --exclude-items. {error}"
        ) from None


def _cohort(
    folder: BuildFolder,
    options: BuildOptions,
    settings: Settings,
    own: OwnScans | None,
    names: Pseudonyms,
) -> Cohort:
    """Choose or read a build's visits, apply the patient filters, and return the visits by patient.

    This also writes cohort_patients.csv. Raise `InputError` if no patient is left.
    """
    splits, keep = options.splits or options.metadata, None
    if options.split:
        if splits is None:
            raise InputError("--split needs splits.csv. Give it with --splits.")
        keep = set(map(names.patient, cohorts.patients_in_split(splits, options.split)))
    other = options.exclude_items
    excluded_patients = patients_in_list(other, own, names) if other else set()

    def choose() -> tuple[list[CohortStudy], list[Exclusion]]:
        if not options.metadata:
            assert own
            return cohorts.own_cohort(own)
        reports = options.reports or options.metadata
        return cohorts.choose_cohort(options.metadata, reports, settings, keep, excluded_patients)

    can_choose = options.metadata or own
    studies = folder.stage(
        "cohort_studies.csv", CohortStudy, options.cohort, choose if can_choose else None
    )
    if studies is None:
        raise InputError(
            "Give --scans a table of scans, or a folder of BIDS or DICOM. For MR-RATE, also give "
            "its tables with --metadata, or a table of studies with --cohort."
        )
    studies = [
        study.model_copy(
            update={
                "patient_uid": names.patient(study.patient_uid),
                "study_uid": names.study(study.study_uid, study.patient_uid),
            }
        )
        for study in studies
    ]
    if options.shares and not (options.exclude_items or own):
        excluded_patients = _released_patients(studies)
    # The table may come from the user, so the patient filters are applied here too.
    allowed = (
        {study.patient_uid for study in studies} if keep is None else keep
    ) - excluded_patients
    studies = [study for study in studies if study.patient_uid in allowed]
    if not studies:
        folder.write_exclusions()
        lack = "is left" if own else "has three usable studies"
        raise InputError(f"No patient {lack}. See {folder.path / 'exclusions.csv'}.")
    patients = cohorts.studies_by_patient(studies)
    write_table(
        folder.path / "cohort_patients.csv",
        ["patient_uid", "studies", "days_followed"],
        ([patient, len(each), _days_followed(each)] for patient, each in patients.items()),
    )
    return patients


def _days_followed(studies: Sequence[CohortStudy]) -> int | None:
    first, last = studies[0].day, studies[-1].day
    return None if first is None or last is None else last - first


def _pseudonymised(finding: Finding, names: Pseudonyms) -> Finding:
    """Return a finding with the user's patient and visit names replaced by their pseudonyms."""

    def renamed(seen: Observation) -> Observation:
        uid, place = names.study(seen.study_uid, finding.patient_uid), seen.place
        if place and place.series:  # a scan's name starts with its study's
            series = place.series.replace(names.users_names.get(uid, uid), uid, 1)
            place = place.model_copy(update={"series": series})
        return seen.model_copy(update={"study_uid": uid, "place": place})

    observations = tuple(map(renamed, finding.observations))
    patient = names.patient(finding.patient_uid)
    return finding.model_copy(update={"patient_uid": patient, "observations": observations})


def _renamed(measurements: Sequence[Measurement], names: Pseudonyms) -> list[Measurement]:
    return [m.model_copy(update={"study_uid": names.study(m.study_uid)}) for m in measurements]


def _consistent_findings(
    findings: Sequence[Finding], patients: Cohort, folder: BuildFolder
) -> list[Finding]:
    """Return the findings that are consistent with the cohort, and record the rest as excluded.

    A finding is inconsistent if it has an observation in another patient, or two at one visit. A
    reported change is removed if the visit that it compares with may be missing from the cohort.
    """
    owner = {study.study_uid: patient for patient, own in patients.items() for study in own}
    after_gap = {study.study_uid for own in patients.values() for study in own if study.after_gap}
    kept = []
    for finding in findings:
        uids = [seen.study_uid for seen in finding.observations]
        owners = {owner[uid] for uid in uids if uid in owner}
        if len(set(uids)) == len(uids) and owners <= {finding.patient_uid}:
            # A reported change is relative to the previous visit, which may not be in the cohort.
            unsure = after_gap if owner.keys() >= set(uids) else set(uids)
            seen = [
                o.model_copy(update={"change": None}) if o.study_uid in unsure else o
                for o in finding.observations
            ]
            kept.append(finding.model_copy(update={"observations": tuple(seen)}))
        else:
            reason = "its timepoints do not line up"
            folder.exclusions.append(
                Exclusion("findings", finding.patient_uid, reason, finding.what)
            )
    return kept


def _findings(
    folder: BuildFolder,
    options: BuildOptions,
    settings: Settings,
    patients: Cohort,
    reports: Mapping[str, str],
    *,
    has_masks: bool,
) -> tuple[list[Finding], bool]:
    """Return a build's findings, and whether findings from masks should be added to them.

    The findings are read from the user's file or the build folder, or are extracted from the
    reports by a language model.
    """

    def extract() -> tuple[list[Finding], list[Exclusion]]:
        if not reports:
            raise InputError("--model needs the cohort's reports. Give them with --reports.")
        model = ModelOptions.resolve(
            **options.model_dump(include={"model", "base_url", "concurrency"})
        )
        return extract_findings(patients, reports, model, settings)

    make = extract if options.model else None
    found = folder.stage(FINDINGS, Finding, options.findings, make, is_added_to=has_masks)
    if found is None and not has_masks:
        log.warning(
            "No item will ask about a lesion. For such items, give masks, --model or --findings."
        )
    findings = found or []
    if options.findings:
        return findings, has_masks and all(finding.source != MASK for finding in findings)
    if has_masks and not folder.is_edited(FINDINGS):
        return [finding for finding in findings if finding.source != MASK], True
    return findings, False


def _own_scans(
    folder: BuildFolder, options: BuildOptions, address: str | None, cache: Path
) -> tuple[OwnScans | None, Pseudonyms]:
    """Open and check the user's own scans at `address`, and give them pseudonyms.

    Return the renamed scans and the pseudonyms. The scans are None if `address` does not name a
    cohort of the user's own.
    """
    own = open_cohort(address, cache, options.masks, options.mask_meaning)
    if own is None:
        return None, Pseudonyms()
    survey(own).require_no_fault()
    require_chosen_labels(own, options.mask_meaning)
    for note in own.notes():
        log.warning("%s", note)
    if own.left_out:
        log.warning("These series and files are excluded:\n  %s", "\n  ".join(own.left_out))
    names = Pseudonyms.of(own, folder.path / KEY_FILE)
    names.write(folder.path / KEY_FILE)
    return names.applied_to(own), names


def _only(by_study: Mapping[str, Known], studies: Iterable[CohortStudy]) -> dict[str, Known]:
    return {s.study_uid: by_study[s.study_uid] for s in studies if s.study_uid in by_study}


def _assemble_patients(
    cohort: Cohort,
    findings: Iterable[Finding],
    measurements: Iterable[Measurement],
    files: Mapping[str, MriStudy],
    reports: Mapping[str, str],
) -> list[Patient]:
    """Return a `Patient` for each patient in a cohort, with findings, volumes, files and reports.

    Each also gets the cohort's quartiles of the structures that were measured often enough. Raise
    `InputError` if a structure has two different volumes at one visit.
    """
    uids = {study.study_uid for studies in cohort.values() for study in studies}
    volumes: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for measured in measurements:
        if measured.study_uid in uids:
            kept = volumes[measured.structure].setdefault(measured.study_uid, measured)
            if kept.volume_ml != measured.volume_ml:
                raise InputError(
                    f"The {measured.structure} of {measured.study_uid} is measured twice. "
                    "Keep one row."
                )
    cuts = {
        structure: [
            round(cut, 2) for cut in quantiles((m.volume_ml for m in of_study.values()), n=4)
        ]
        for structure, of_study in volumes.items()
        if len(of_study) >= _MIN_FOR_QUARTILES
    }
    of_patient = defaultdict(list)
    for finding in findings:
        of_patient[finding.patient_uid].append(finding)
    patients = []
    for uid, studies in cohort.items():
        own = {structure: _only(of_study, studies) for structure, of_study in volumes.items()}
        known = _only(files, studies), _only(reports, studies)
        patients.append(Patient(studies, of_patient[uid], own, cuts, *known))
    return patients


def load_cohort(folder: BuildFolder, options: BuildOptions, settings: Settings) -> LoadedCohort:
    """Load a cohort's visits, reports, findings and structure volumes, grouped by patient.

    The options and settings name the inputs. Stage files are reused from, or written to, the build
    folder. Findings may be extracted from the reports by a language model.
    """
    if bool(options.segmentations) != bool(options.labels):
        raise InputError(
            "Give both --segmentations and --labels. The labels table says which structure "
            "each label number stands for."
        )
    structures = read_label_map(options.labels) if options.labels else {}
    cache = Store(settings.cache).root
    own, names = _own_scans(folder, options, settings.scans, cache)
    patients = _cohort(folder, options, settings, own, names)
    patient_of = {study.study_uid: patient for patient, each in patients.items() for study in each}

    # Find the images first: without them there is no point in paying for extraction.
    if own:
        catalogue = Catalogue.in_source(own, cache, patient_of)
    else:
        catalogue = Catalogue.of_cohort(settings.scans, cache, patient_of)
    catalogue.list(set(patient_of))
    tables = options.reports or options.metadata
    users_name = names.users_names
    wanted = {*patient_of, *(users_name.get(uid, uid) for uid in patient_of)}
    read = cohorts.read_reports(tables, wanted) if tables else {}
    reports = {names.study(uid): text for uid, text in read.items()}
    has_masks = own is not None and own.has_masks
    given, adds_mask_findings = _findings(
        folder, options, settings, patients, reports, has_masks=has_masks
    )
    given = [_pseudonymised(finding, names) for finding in given]
    findings = _consistent_findings(given, patients, folder)

    def segment() -> tuple[list[Measurement], list[Exclusion]]:
        assert options.segmentations
        uids = [users_name.get(uid, uid) for uid in patient_of]
        measured, faults = measure(options.segmentations, uids, structures, settings.workers)
        exclusions = [fault._replace(subject=names.study(fault.subject)) for fault in faults]
        return _renamed(measured, names), exclusions

    make = segment if options.segmentations else None
    measurements = folder.stage("measurements.csv", Measurement, options.measurements, make)
    assembled = _assemble_patients(
        patients, findings, _renamed(measurements or [], names), catalogue.studies, reports
    )
    return LoadedCohort(assembled, catalogue, own, names, given, adds_mask_findings)
