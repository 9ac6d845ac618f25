"""`braintrace build`: the stages in order."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pydantic import PositiveInt

from braintrace_eval.construct import cohort as cohorts
from braintrace_eval.construct.balance import balanced
from braintrace_eval.construct.drafts import assemble, draft_rows
from braintrace_eval.construct.extraction import extract_findings
from braintrace_eval.construct.facts import (
    SYNTHETIC_PREFIX,
    CohortStudy,
    Exclusion,
    Finding,
    Measurement,
)
from braintrace_eval.construct.measurements import measure, read_label_map
from braintrace_eval.construct.quality import NO_IMAGES, SHOWN, screened
from braintrace_eval.construct.review import ACCEPT, REJECT, read_review, write_review
from braintrace_eval.construct.stage_files import BuildFolder
from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Evidence
from braintrace_eval.evidence.store import Store
from braintrace_eval.feedback import log
from braintrace_eval.items import ItemList, load_items
from braintrace_eval.items.rows import Row, parse_row
from braintrace_eval.models import ModelOptions
from braintrace_eval.report.run_page import write_review_page
from braintrace_eval.settings import Options, Settings
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.tables import write_table

Cohort = Mapping[str, tuple[CohortStudy, ...]]


class BuildOptions(Options):
    metadata: Path | None = None
    reports: Path | None = None
    splits: Path | None = None
    split: str | None = None
    exclude_items: str | None = None
    cohort: Path | None = None
    model: str | None = None
    base_url: str | None = None
    concurrency: PositiveInt = 8
    findings: Path | None = None
    segmentations: Path | None = None
    labels: Path | None = None
    measurements: Path | None = None
    review: Path | None = None
    accepted_only: bool = False
    per_template: PositiveInt = 300
    seed: int = 0


def _cohort(folder: BuildFolder, options: BuildOptions, settings: Settings) -> Cohort:
    splits, keep = options.splits or options.metadata, None
    if options.split:
        if splits is None:
            raise InputError("--split needs splits.csv. Give it with --splits.")
        keep = cohorts.patients_in_split(splits, options.split)
    leave_out = load_items(options.exclude_items).patients if options.exclude_items else set()

    def choose() -> tuple[list[CohortStudy], list[Exclusion]]:
        assert options.metadata
        reports = options.reports or options.metadata
        return cohorts.choose_cohort(options.metadata, reports, settings, keep, leave_out)

    studies = folder.stage(
        "cohort_studies.csv", CohortStudy, options.cohort, choose if options.metadata else None
    )
    if studies is None:
        raise InputError(
            "Give MR-RATE's tables with --metadata, or a table of studies with --cohort."
        )
    # The table may be the user's own, so it is narrowed here too.
    allowed = ({study.patient_uid for study in studies} if keep is None else keep) - leave_out
    studies = [study for study in studies if study.patient_uid in allowed]
    if not studies:
        folder.write_registry()
        raise InputError(
            f"No patient has three usable studies. See {folder.path / 'exclusions.csv'}."
        )
    patients = cohorts.studies_by_patient(studies)
    write_table(
        folder.path / "cohort_patients.csv",
        ["patient_uid", "studies", "days_followed"],
        ([patient, len(own), own[-1].day - own[0].day] for patient, own in patients.items()),
    )
    return patients


def _lined_up(findings: Sequence[Finding], patients: Cohort, folder: BuildFolder) -> list[Finding]:
    """Observations may lie outside the cohort, but not in another patient or twice in a study."""
    owner = {study.study_uid: patient for patient, own in patients.items() for study in own}
    after_gap = {study.study_uid for own in patients.values() for study in own if study.after_gap}
    kept = []
    for finding in findings:
        uids = [seen.study_uid for seen in finding.observations]
        if len(set(uids)) == len(uids) and {owner.get(uid) for uid in uids} <= {
            None,
            finding.patient_uid,
        }:
            # A report's word for a change is about the study before it, which may not be here.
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


def _renderable(rows: Sequence[Row], evidence: Evidence, folder: BuildFolder) -> list[Row]:
    """Rendering is the only test of a file's insides."""
    questions = [instance.question for row in rows for instance in parse_row(row, 0, SHOWN)]
    drawn = {id_.partition("/")[0] for id_ in evidence.prepare(questions)}
    lost = [row for row in rows if row["item_id"] not in drawn]
    folder.exclusions += [
        Exclusion("quality", row["item_id"], NO_IMAGES, row["question"]) for row in lost
    ]
    return [row for row in rows if row["item_id"] in drawn]


def _reviewed(rows: Sequence[Row], options: BuildOptions, folder: BuildFolder) -> list[Row]:
    sheet = folder.path / "review.csv"
    written = read_review(sheet) if sheet.exists() else {}
    written |= read_review(options.review) if options.review else {}
    write_review(sheet, (i.reference for row in rows for i in parse_row(row, 0, SHOWN)), written)
    if strays := written.keys() - {row["item_id"] for row in rows}:
        log.warning(
            "%d reviewed items are not in this build, such as %s.", len(strays), min(strays)
        )
    kept = []
    for row in rows:
        review = written.get(row["item_id"], {})
        decision = review.get("decision")
        if decision == ACCEPT or (decision != REJECT and not options.accepted_only):
            kept.append(row)
        else:
            reason = "rejected in review" if decision else "not accepted in review"
            folder.exclusions.append(
                Exclusion("review", row["item_id"], reason, review.get("comment", ""))
            )
    return kept


def _write_cards(page: Path, rows: Sequence[Row], evidence: Evidence) -> None:
    """In protocol `corrected`: a reviewer cannot check a side on an image that may be mirrored."""
    instances = [instance for row in rows for instance in parse_row(row, 0, SHOWN)]
    upright = Evidence(
        evidence.settings.model_copy(update={"protocol": "corrected"}), evidence.catalogue
    )
    shown = upright.prepare([instance.question for instance in instances])
    write_review_page(page, [instance.reference for instance in instances], shown)


def build(out: Path, options: BuildOptions, settings: Settings) -> tuple[ItemList, list[Exclusion]]:
    if bool(options.segmentations) != bool(options.labels):
        raise InputError(
            "--segmentations and --labels go together: label numbers are never guessed."
        )
    structures = read_label_map(options.labels) if options.labels else {}
    folder = BuildFolder(out)
    patients = _cohort(folder, options, settings)
    patient_of = {study.study_uid: patient for patient, own in patients.items() for study in own}

    @cache
    def reports() -> dict[str, str]:
        source = options.reports or options.metadata
        return cohorts.read_reports(source, patient_of) if source else {}

    def extract() -> tuple[list[Finding], list[Exclusion]]:
        if not reports():
            raise InputError("--model needs the cohort's reports. Give them with --reports.")
        model = ModelOptions.resolve(
            **options.model_dump(include={"model", "base_url", "concurrency"})
        )
        return extract_findings(patients, reports(), model, settings)

    def segment() -> tuple[list[Measurement], list[Exclusion]]:
        assert options.segmentations
        return measure(options.segmentations, patient_of, structures, settings.workers)

    # The images first: without them there is no point in paying for extraction.
    catalogue = Catalogue.of_cohort(settings.mr_rate, Store(settings.cache).root, patient_of)
    catalogue.list(set(patient_of))
    findings = folder.stage(
        "findings.jsonl", Finding, options.findings, extract if options.model else None
    )
    if findings is None:
        log.warning("With no --model or --findings, no item is made from the reports.")
    findings = _lined_up(findings or [], patients, folder)
    measurements = folder.stage(
        "measurements.csv",
        Measurement,
        options.measurements,
        segment if options.segmentations else None,
    )

    lenient = Settings(
        mr_rate=settings.mr_rate, cache=settings.cache, workers=settings.workers, allow_missing=True
    )
    evidence, passed = Evidence(lenient, catalogue), []
    for patient in assemble(patients, findings, measurements or [], catalogue.studies):
        texts = [reports().get(study.study_uid, "") for study in patient.studies]
        texts += [seen.quote for finding in patient.findings for seen in finding.observations]
        for result in screened(draft_rows(patient), texts, evidence):
            if isinstance(result, Exclusion):
                folder.exclusions.append(result)
            else:
                passed.append(result)
    rows = balanced(passed, options.per_template, options.seed)
    rows = _renderable(rows, evidence, folder)
    _write_cards(out / "review.html", rows, evidence)
    rows = _reviewed(rows, options, folder)
    folder.write_registry()
    if not rows:
        raise InputError(
            f"No item is left, so no item list was written. See {out / 'exclusions.csv'}."
        )
    synthetic = all(uid.startswith(SYNTHETIC_PREFIX) for uid in patient_of)
    items = load_items(str(folder.write_items(rows, synthetic=synthetic)))
    folder.write_tables([instance.reference for instance in items.instances])
    return items, folder.exclusions
