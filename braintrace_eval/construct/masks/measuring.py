"""From one patient's mask files to their findings."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from braintrace_eval.construct.facts import CohortStudy, Exclusion, Finding
from braintrace_eval.construct.masks.courses import Track, course_findings, tracks_in, whole_of
from braintrace_eval.construct.masks.studies import AXIAL, MaskedStudy, side_of, study_finding
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.errors import some
from braintrace_eval.imaging.grid import Point
from braintrace_eval.imaging.lesions import lesions_in
from braintrace_eval.imaging.nifti import DamagedFileError, read_volume
from braintrace_eval.sources.loose_files import first_bytes
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.survey import mask_to_use, scan_under
from braintrace_eval.sources.source import Study

LESION_COLUMNS = (
    "patient_uid", "study_uid", "lesion", "side", "diameter_mm", "volume_ml", "x", "y", "z",
)  # fmt: skip
NOT_ALIGNED = "its studies are not aligned on one grid, so lesions are not followed between them"
UNTOLD = "a lesion is not followed where another lies too near it, or the scan does not cover it"
SHIFTED = "its studies share a grid but are not registered, so lesions are not followed"
OTHER_SEQUENCE = "its masks were drawn on different sequences, so lesions are not followed"


@dataclass
class Measured:
    studies: list[MaskedStudy] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    lesions: list[tuple[object, ...]] = field(default_factory=list)  # under LESION_COLUMNS
    exclusions: list[Exclusion] = field(default_factory=list)

    def exclude(self, subject: str, reason: str, detail: str = "") -> None:
        self.exclusions.append(Exclusion("masks", subject, reason, detail))


def _read(
    study: CohortStudy, cohort: OwnScans, files: Study, scans: PatientScans, into: Measured
) -> None:
    uid = study.study_uid
    masks = cohort.visits[files.location or uid].masks
    if not masks:
        return into.exclude(uid, "it has no mask, which is not taken for an empty one")
    mask = masks[0]
    try:
        mask = mask_to_use(masks)
        scan, grid = scan_under(mask)
        lesions = lesions_in(read_volume(first_bytes(mask.path)), grid)
        if lesions and cohort.studies_of_mask[mask.path] > 1:
            raise DamagedFileError("it is listed for several studies. Give each its own")
    except DamagedFileError as error:
        return into.exclude(uid, "its mask cannot be used", f"{mask.path}: {error}")
    for other in (other for other in masks if other is not mask):
        into.exclude(uid, "only one of its masks is used", f"not {other.path}")
    series = next(each for each in files.series if each.path == cohort.path_of(scan))
    try:
        volume = scans.volume(uid, series)
    except DamagedFileError as error:
        return into.exclude(uid, "its scan is damaged", f"{scan.path}: {error}")
    return into.studies.append(MaskedStudy(study, series, grid, lesions, volume))


def _why_not_comparable(first: MaskedStudy, later: MaskedStudy) -> str | None:
    if not first.grid.is_same(later.grid):
        return NOT_ALIGNED
    kinds = {(each.series.sequence, bool(each.series.contrast)) for each in (first, later)}
    if len(kinds) > 1:
        return OTHER_SEQUENCE
    return SHIFTED if later.head.is_shifted_from(first.head) else None


def _comparable_groups(measured: Measured) -> list[list[MaskedStudy]]:
    groups: list[list[MaskedStudy]] = []
    for masked in measured.studies:
        reasons = [_why_not_comparable(group[0], masked) for group in groups]
        if None in reasons:
            groups[reasons.index(None)].append(masked)
            continue
        if groups:
            pair = f"{groups[-1][0].study.study_uid} and {masked.study.study_uid}"
            measured.exclude(masked.study.patient_uid, str(reasons[-1]), pair)
        groups.append([masked])
    return groups


def _likely_place(masked: MaskedStudy, tracks: Sequence[Track]) -> Point:
    """Where to show a study with no lesion, so that the level does not give that away."""
    if tracks:
        return whole_of(tracks[0]).inner_point
    share = random.Random(masked.study.study_uid).uniform(0.4, 0.7)
    return masked.grid.middle_of_slice(int(share * masked.grid.shape[AXIAL]), AXIAL)


def _table_rows(
    group: Sequence[MaskedStudy], tracks: Sequence[Track], first_number: int
) -> Iterator[tuple[object, ...]]:
    """The rows of lesions.csv. A lesion keeps its number wherever it is followed."""
    for at, masked in enumerate(group):
        ids = masked.study.patient_uid, masked.study.study_uid
        for number, track in enumerate(tracks, first_number):
            for lesion in track[at]:
                sizes = lesion.diameter_mm, round(lesion.volume_ml, 4)
                yield *ids, number, side_of(lesion, masked.midline), *sizes, *lesion.centre


def _add_findings(group: Sequence[MaskedStudy], tracks: Sequence[Track], into: Measured) -> None:
    for masked in group:
        uid = masked.study.study_uid
        if not (masked.lesions or all(masked.covers(whole_of(track)) for track in tracks)):
            into.exclude(uid, "its scan does not cover where the patient's lesions are")
        elif finding := study_finding(masked, _likely_place(masked, tracks)):
            into.findings.append(finding)
        else:
            into.exclude(uid, "its mask holds only specks")
    for finding in course_findings(group, tracks, group[0].midline):
        into.findings.append(finding)
        if untold := [masked.study.study_uid for masked in group if not finding.at(masked.study)]:
            into.exclusions.append(Exclusion("findings", finding.patient_uid, UNTOLD, some(untold)))


def measure_patient(
    studies: Sequence[CohortStudy],
    cohort: OwnScans,
    files: Mapping[str, Study],
    scans: PatientScans,
) -> Measured:
    measured, numbered = Measured(), 0
    for study in (study for study in studies if study.study_uid in files):
        _read(study, cohort, files[study.study_uid], scans, measured)
    for group in _comparable_groups(measured):
        tracks = tracks_in(group)
        _add_findings(group, tracks, measured)
        measured.lesions += _table_rows(group, tracks, numbered + 1)
        numbered += len(tracks)
    return measured
