"""Stage 1 selects the patients with enough visits, orders the visits and assigns the splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import date
from functools import cache
from pathlib import Path

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.facts import CohortStudy, Exclusion
from braintrace_eval.core.errors import InputError, explain, some
from braintrace_eval.core.progress import log
from braintrace_eval.evidence.store import Store
from braintrace_eval.items import shuffled
from braintrace_eval.items.item_list import SPLITS, TEST
from braintrace_eval.items.rows import SAFE_NAME
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.mr_rate.tables import rows_of
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.names import contrast_of_agent
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import id_in, read_table, write_table

MIN_STUDIES = 3

_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d)(?:\.0)?)(?:[ T].*)?")
_YEAR_LAST = re.compile(r"\d\d?[-/. ]\w{1,9}[-/. ]\d{2,4}\b.*|[A-Za-z]{3,9} \d\d?,? \d{4}|\d{5}")
_AGENT = "contrastbolusagent"  # DICOM's name for it
_NO_ORDER = "its dates are equal or missing, so no item compares its visits"
_SECTIONS = ("findings", "impression")
_SPLITS_FILE = "patient_splits.csv"


def _patient(cell: str, place: str) -> str:
    try:
        return id_in(cell)
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None


@cache
def _date(cell: str) -> date | None:
    """Parse a date that starts with the year. Return None for any other text or an invalid date."""
    parts = _YEAR_FIRST.fullmatch(cell)
    try:
        return date(*(int(part) for part in parts.groups() if part)) if parts else None
    except ValueError:
        return None


def read_reports(
    path: Path, only: Collection[str] | None = None, *, text: bool = True
) -> dict[str, str]:
    """Return the non-empty radiology reports in the tables at `path`, by MRI study id.

    `only` restricts the result to those study ids. With `text=False`, every value is an empty
    string.
    """
    reports = {}
    for _, row in rows_of(path, "reports", ["study_uid"], ["report", *_SECTIONS]):
        if len(row) == 1:
            raise InputError(f"The reports in {path} need a column report, findings or impression.")
        uid = row["study_uid"].strip()
        whole = (
            row.get("report", "").strip() or "\n".join(row.get(s, "") for s in _SECTIONS).strip()
        )
        if whole and (only is None or uid in only):
            reports[uid] = whole if text else ""
    return reports


def patients_in_split(path: Path, split: str) -> set[str]:
    """Return the ids of the patients that a splits table assigns to `split`.

    Raise `InputError` if the table has no such split.
    """
    of_split = defaultdict(set)
    for place, row in rows_of(path, "splits", ["patient_uid", "split"]):
        of_split[row["split"].strip().lower()].add(_patient(row["patient_uid"], place))
    if split.lower() not in of_split:
        available = some(sorted(of_split), most=10) or "no rows"
        raise InputError(f"{path} has no split {split!r}. It has: {available}.")
    return of_split[split.lower()]


def _read_studies(metadata: Path) -> tuple[dict[str, set[tuple[str, date | None]]], set[str]]:
    """Read each MRI study's patient, date and use of contrast from MR-RATE's metadata.

    The first result maps a study id to its (patient, date) pairs. There are several pairs if the
    study's series disagree, and an invalid date is None. The second result holds the ids of the
    studies in which every T1 series names a contrast agent. Raise `InputError` for an ambiguous
    date.
    """
    studies, with_agent, plain = defaultdict(set), set[str](), set[str]()
    columns = ["study_uid", "patient_uid", "anon_study_date"]
    for place, row in rows_of(metadata, "metadata", columns, ["series_id", _AGENT]):
        uid, written = row["study_uid"].strip(), row["anon_study_date"].strip()
        day = _date(written)
        if day is None and _YEAR_LAST.fullmatch(written):
            raise InputError(
                f"{place}: the date {written!r} is ambiguous. Write dates as YYYY-MM-DD."
            )
        studies[uid].add((_patient(row["patient_uid"], place), day))
        if _AGENT in row and "t1w" in row.get("series_id", "").lower():
            (with_agent if contrast_of_agent(row[_AGENT]) else plain).add(uid)
    return studies, with_agent - plain


def choose_cohort(
    metadata: Path,
    reports: Path,
    settings: Settings,
    keep: Collection[str] | None = None,
    excluded_patients: Collection[str] = (),
) -> tuple[list[CohortStudy], list[Exclusion]]:
    """Select the usable MRI studies from MR-RATE's tables, and return them with the exclusions.

    A usable study has a valid id, one date, a report and images. A patient needs three such
    studies. If `keep` is given, only those patient ids are considered. The patients in
    `excluded_patients` are excluded.
    """
    dated: dict[str, dict[str, date | None]] = defaultdict(dict)
    listed, after_contrast = _read_studies(metadata)
    for uid, pairs in listed.items():
        for patient, day in pairs:
            dated[patient][uid] = day if len(pairs) == 1 else None
    eligible = {
        patient: studies
        for patient, studies in dated.items()
        if len(studies) >= MIN_STUDIES and (keep is None or patient in keep)
    }
    patient_of = {uid: patient for patient, studies in eligible.items() for uid in studies}
    reported = read_reports(reports, patient_of, text=False)
    catalogue = Catalogue.of_cohort(settings.scans, Store(settings.cache).root, patient_of)

    def fault(uid: str, day: date | None) -> str | None:
        if not (SAFE_NAME.fullmatch(uid) and SAFE_NAME.fullmatch(patient_of[uid])):
            return "its id, or its patient's, is not a plain name"
        if day is None:
            return "no single valid date and patient"
        return "no report" if uid not in reported else None if catalogue.has(uid) else "no images"

    cohort, exclusions = [], []
    for patient, studies in sorted(eligible.items()):
        if patient in excluded_patients:
            exclusions.append(Exclusion("cohort", patient, "in the other item list"))
            continue
        faults = {uid: why for uid, day in studies.items() if (why := fault(uid, day))}
        exclusions += [Exclusion("cohort", uid, why) for uid, why in sorted(faults.items())]
        usable = sorted((day, uid) for uid, day in studies.items() if day and uid not in faults)
        if len(usable) < MIN_STUDIES:
            exclusions.append(Exclusion("cohort", patient, "fewer than three usable studies"))
            continue
        dropped = [studies[uid] for uid in faults]
        for (before, _), (day, uid) in zip([usable[0], *usable], usable, strict=False):
            gap = any(other is None or before <= other <= day for other in dropped)
            days = (day - usable[0][0]).days
            cohort.append(
                CohortStudy(
                    patient_uid=patient,
                    study_uid=uid,
                    day=days,
                    after_gap=gap,
                    contrast=uid in after_contrast,
                )
            )
    return cohort, exclusions


def own_cohort(scans: OwnScans) -> tuple[list[CohortStudy], list[Exclusion]]:
    """Return a cohort entry for every visit in the user's own scans, and the exclusions.

    The entries do not record contrast, because each MRI series of such scans records it. The
    exclusions name the patients whose visits no item can compare.
    """
    cohort, earlier = [], Counter[str]()
    for visit in scans.visits.values():
        order = earlier[visit.patient] if visit.day is None else None
        earlier[visit.patient] += 1
        try:
            cohort.append(
                CohortStudy(
                    patient_uid=visit.patient, study_uid=visit.uid, day=visit.day, order=order
                )
            )
        except ValueError as error:
            raise InputError(f"{scans.root}: {explain(error)}. Rename it.") from None
    return cohort, [Exclusion("cohort", uid, _NO_ORDER) for uid in scans.patients_without_order()]


def studies_by_patient(cohort: Collection[CohortStudy]) -> dict[str, tuple[CohortStudy, ...]]:
    """Group MRI studies by patient, oldest first.

    Raise `InputError` if two different rows have the same study id, or if only some of a patient's
    studies have a day.
    """
    if repeated := [uid for uid, n in Counter(s.study_uid for s in set(cohort)).items() if n > 1]:
        raise InputError(
            f"The cohort lists {min(repeated)} twice, with different values. Keep one row."
        )
    studies = defaultdict(list)
    for study in sorted(
        set(cohort), key=lambda s: (s.patient_uid, s.day or 0, s.order or 0, s.study_uid)
    ):
        studies[study.patient_uid].append(study)
    for patient, own in studies.items():
        if len({study.day is None for study in own}) > 1:
            raise InputError(
                f"Only some of {patient}'s studies have a day. Give one for all or none."
            )
    return {patient: tuple(own) for patient, own in studies.items()}


def _read_splits(path: Path, patient_id: Callable[[str], str]) -> dict[str, str]:
    split_of: dict[str, str] = {}
    for line, row in read_table(read_text(path, 64 * MIB), path, ["patient_uid"]):
        split = row.get("split", "").strip().lower()
        try:
            if (
                split not in SPLITS
                or split_of.setdefault(patient_id(id_in(row["patient_uid"])), split) != split
            ):
                raise ValueError("each patient needs one split: train, validation or test")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    return split_of


def split_patients(
    folder: Path,
    patients: Collection[str],
    shares: Mapping[str, float],
    seed: int,
    patient_id: Callable[[str], str],
) -> dict[str, str]:
    """Assign each patient to one split, and return the splits by patient id.

    `shares` has the fraction of patients for the train split, the validation split or both. All
    other new patients go to the test split. The splits are saved in `folder`, unless there are no
    shares and none were saved before. A patient keeps any split that an earlier build saved,
    because a model may have been trained on that split since.
    """
    path = folder / _SPLITS_FILE
    earlier = _read_splits(path, patient_id) if path.exists() else {}
    if shares and len(patients) <= len(shares):
        flags = " with ".join(f"--{split}-share" for split in shares)
        raise InputError(f"{flags} needs {('two', 'three')[len(shares) - 1]} patients or more.")
    if earlier:
        log.warning(
            "Reusing the patients' splits from %s. Delete that file to assign new splits.", path
        )
    new = shuffled((patient for patient in patients if patient not in earlier), f"{seed}:split")
    held, split_of, free = Counter(map(earlier.get, patients)), dict(earlier), len(patients)
    for to_come, (split, share) in zip(range(len(shares), 0, -1), shares.items(), strict=True):
        wanted = min(max(round(share * len(patients)), 1), free - to_come)  # each split gets some
        # A later split that is still empty keeps its claim on one of the new patients.
        claims = sum(not held[later] for later in [*shares, TEST][-to_come:])
        taken = max(0, min(wanted - held[split], len(new) - claims))
        if not (taken or held[split]):
            raise InputError(
                f"No patient is left for a {split} split, because {path} has placed them. Add "
                f"patients, or move some to {split} in that file."
            )
        split_of |= dict.fromkeys(new[:taken], split)
        new, free = new[taken:], free - wanted
    split_of |= dict.fromkeys(new, TEST)
    if earlier or shares:
        write_table(path, ["patient_uid", "split"], sorted(split_of.items()))
    return split_of
