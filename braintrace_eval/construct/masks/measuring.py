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
from braintrace_eval.imaging.midline import Midline, find_midline
from braintrace_eval.imaging.nifti import DamagedFileError, read_volume
from braintrace_eval.sources.loose_files import first_bytes
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.scans import Mask, likeliest_for_lesions
from braintrace_eval.sources.own.survey import scan_under
from braintrace_eval.sources.source import Study

LESION_COLUMNS = (
    "patient_uid", "study_uid", "lesion", "side", "diameter_mm", "volume_ml", "x", "y", "z",
)  # fmt: skip
NOT_ALIGNED = "its studies are not aligned on one grid, so lesions are not followed between them"
CROWDED = "a lesion is not followed where another lies too near it"
OTHER_SEQUENCE = "its masks were drawn on different sequences, so lesions are not followed"


@dataclass
class Measured:
    studies: list[MaskedStudy] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    lesions: list[tuple[object, ...]] = field(default_factory=list)  # under LESION_COLUMNS
    exclusions: list[Exclusion] = field(default_factory=list)

    def exclude(self, subject: str, reason: str, detail: str = "") -> None:
        self.exclusions.append(Exclusion("masks", subject, reason, detail))


def _mask_to_use(masks: Sequence[Mask]) -> Mask:
    """Of masks on different scans, the one on the scan that shows lesions best."""
    best, *others = sorted(masks, key=lambda mask: likeliest_for_lesions(mask.scans[0]))
    if rivals := [mask.path.name for mask in others if mask.scans[0].path == best.scans[0].path]:
        raise DamagedFileError(
            f"one scan also has the mask {some(rivals)}. Keep one, or merge them"
        )
    return best


def _read(study: CohortStudy, cohort: OwnScans, files: Study, into: Measured) -> None:
    uid = study.study_uid
    masks = cohort.visits[files.location or uid].masks
    if not masks:
        return into.exclude(uid, "it has no mask, which is not taken for an empty one")
    mask = masks[0]
    try:
        mask = _mask_to_use(masks)
        scan, grid = scan_under(mask)
        lesions = lesions_in(read_volume(first_bytes(mask.path)), grid)
    except DamagedFileError as error:
        return into.exclude(uid, "its mask cannot be used", f"{mask.path}: {error}")
    for other in (other for other in masks if other is not mask):
        into.exclude(uid, "only one of its masks is used", f"not {other.path}")
    series = next(each for each in files.series if each.path == cohort.path_of(scan))
    return into.studies.append(MaskedStudy(study, series, grid, lesions))


def _why_not_comparable(first: MaskedStudy, later: MaskedStudy) -> str | None:
    if not first.grid.is_same(later.grid):
        return NOT_ALIGNED
    kinds = {(each.series.sequence, bool(each.series.contrast)) for each in (first, later)}
    return OTHER_SEQUENCE if len(kinds) > 1 else None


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
    group: Sequence[MaskedStudy], tracks: Sequence[Track], midline: Midline, first_number: int
) -> Iterator[tuple[object, ...]]:
    """A lesion keeps its number wherever it is followed."""
    for at, masked in enumerate(group):
        ids = masked.study.patient_uid, masked.study.study_uid
        for number, track in enumerate(tracks, first_number):
            for lesion in track[at]:
                sizes = lesion.diameter_mm, round(lesion.volume_ml, 4)
                yield *ids, number, side_of(lesion, midline), *sizes, *lesion.centre


def measure_patient(
    studies: Sequence[CohortStudy],
    cohort: OwnScans,
    files: Mapping[str, Study],
    scans: PatientScans,
) -> Measured:
    measured, numbered = Measured(), 0
    for study in (study for study in studies if study.study_uid in files):
        _read(study, cohort, files[study.study_uid], measured)
    for group in _comparable_groups(measured):
        midlines = {}
        for masked in group:  # each its own: one grid does not prove that the head lay alike
            uid = masked.study.study_uid
            try:
                midlines[uid] = find_midline(scans.volume(uid, masked.series))
            except DamagedFileError as error:
                measured.exclude(uid, "its scan is damaged", f"{masked.series.path}: {error}")
        sound = [masked for masked in group if masked.study.study_uid in midlines]
        if not sound:
            continue
        midline, tracks = next(iter(midlines.values())), tracks_in(sound)
        for masked in sound:
            own = midlines[masked.study.study_uid]
            if finding := study_finding(masked, own, _likely_place(masked, tracks)):
                measured.findings.append(finding)
            else:
                measured.exclude(masked.study.study_uid, "its mask holds only specks")
        for finding in course_findings(sound, tracks, midline):
            measured.findings.append(finding)
            if untold := [m.study.study_uid for m in sound if not finding.at(m.study)]:
                measured.exclusions.append(
                    Exclusion("findings", finding.patient_uid, CROWDED, some(untold))
                )
        measured.lesions += _table_rows(sound, tracks, midline, numbered + 1)
        numbered += len(tracks)
    return measured
