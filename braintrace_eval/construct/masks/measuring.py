"""From one patient's mask files to their findings."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise

from braintrace_eval.construct.alignment import NOT_ALIGNED, Aligner
from braintrace_eval.construct.facts import CohortStudy, Exclusion, Finding
from braintrace_eval.construct.masks.activity import COUNTED_ON, activity_in_masks
from braintrace_eval.construct.masks.changes import ChangeMask
from braintrace_eval.construct.masks.courses import course_finding, worth_asking_about
from braintrace_eval.construct.masks.reading import MaskReader
from braintrace_eval.construct.masks.scans import AXIAL, MaskedScan
from braintrace_eval.construct.masks.studies import absence_finding, study_finding
from braintrace_eval.construct.masks.tracks import Timeline, Track, tracks_in
from braintrace_eval.construct.masks.tumours import response_finding, target_finding
from braintrace_eval.construct.templates.answer_rules import interval_change
from braintrace_eval.imaging.contrast import Surroundings
from braintrace_eval.imaging.grid import Point, as_point, transformed
from braintrace_eval.imaging.lesions import Lesion

LESION_COLUMNS = (
    "patient_uid", "study_uid", "lesion", "side", "diameter_mm", "volume_ml", "x", "y", "z",
    "stands_out",
)  # fmt: skip
OTHER_SEQUENCE = "its masks were drawn on different sequences, so lesions are not followed"
# Each of these is one way in which the builder cannot tell.
TOO_FAINT = "its largest lesion is under 3 mm, or does not stand out from the tissue around it"
NOT_CLEAR = (
    "its mask marks no lesion, but it has other labels, or the scan shows one, does not cover the "
    "place or could miss it"
)
UNTOLD = (
    "a lesion is not followed where the pixels do not bear out its mask, the scan does not cover "
    "it or could miss it, or another lies too near it"
)
UNSETTLED = "a lesion's change in size is too small to call, or its masks and its pixels disagree"
NO_COUNT = "the count of new or enlarging lesions turns on one that cannot be told"
NO_RESPONSE = "the response by size is too close to call, or no lesion is plainly measurable"
NO_DIRECTION = "the pixels do not show plainly which way a region of the change mask changed"

_AS_THICK = 0.8  # of the thickest slices


@dataclass
class Measured:
    scans: list[MaskedScan] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    lesions: list[tuple[object, ...]] = field(default_factory=list)  # under LESION_COLUMNS
    exclusions: list[Exclusion] = field(default_factory=list)

    def cannot_tell(self, masked: MaskedScan, reason: str, detail: str = "") -> None:
        self.exclusions.append(Exclusion("findings", masked.study.study_uid, reason, detail))

    def add(self, finding: Finding | None, masked: MaskedScan, reason: str) -> None:
        """Keeps the finding, or else the reason why there is none."""
        if finding:
            self.findings.append(finding)
        else:
            self.cannot_tell(masked, reason)

    def not_followed(self, masked: MaskedScan, reason: str, detail: str = "") -> None:
        self.exclusions.append(Exclusion("masks", masked.study.study_uid, reason, detail))


def _timeline(
    scans: Sequence[MaskedScan], reference: MaskedScan, aligner: Aligner, into: Measured
) -> Timeline:
    """Of those scans that can be shown to match the reference."""
    transforms = {}
    for masked in scans:
        if masked.scan.kind != reference.scan.kind:
            into.not_followed(masked, OTHER_SEQUENCE)
        elif (transform := aligner.transform(reference.scan, masked.scan)) is None:
            fit = aligner.registration(reference.scan, masked.scan).fit
            into.not_followed(
                masked, NOT_ALIGNED, f"fit {fit:.2f} with {reference.study.study_uid}"
            )
        else:
            transforms[masked] = transform
    return Timeline(list(transforms), reference, list(transforms.values()))


def _timelines(scans: Sequence[MaskedScan], aligner: Aligner, into: Measured) -> Iterator[Timeline]:
    """Each is on its thickest slices: thin ones can be cut anew at any level, and those cannot."""
    while scans:
        thickest = max(masked.grid.spacing.max() for masked in scans)
        reference = next(m for m in scans if m.grid.spacing.max() >= _AS_THICK * thickest)
        yield (timeline := _timeline(scans, reference, aligner, into))
        scans = [masked for masked in scans if masked not in timeline.scans]


def _likely_place(timeline: Timeline, at: int, tracks: Sequence[Track]) -> Point:
    """Where to show a study with no lesion, so that the level does not give that away."""
    masked = timeline.scans[at]
    if tracks:
        return as_point(transformed(tracks[0].whole.inner_point, timeline.transforms[at]))
    share = random.Random(masked.study.study_uid).uniform(0.4, 0.7)
    return masked.grid.middle_of_slice(int(share * masked.grid.shape[AXIAL]), AXIAL)


def _missed(timeline: Timeline, at: int, tracks: Sequence[Track]) -> list[Lesion]:
    """The lesions of other studies that this one's scan may show, though its mask does not."""
    masked, grid = timeline.scans[at], timeline.grid.moved(timeline.transforms[at])
    unmarked = (Lesion(track.whole.voxels, grid) for track in tracks if not track.parts[at])
    return [
        lesion
        for lesion in filter(None, (each.on(masked.grid) for each in unmarked))
        if Surroundings.of(lesion, masked.head, masked.lesions).contrast.stands_out(
            may_be_dark=masked.lesions_may_be_dark
        )
    ]


def _add_studies(timeline: Timeline, tracks: Sequence[Track], into: Measured) -> None:
    real = [track for track in tracks if any(map(track.is_shown, range(len(timeline.scans))))]
    for at, masked in enumerate(timeline.scans):
        if masked.lesions:
            unmarked = masked.unmarked_spots + _missed(timeline, at, real)
            into.add(study_finding(masked, unmarked), masked, TOO_FAINT)
        elif (masked.has_other_labels and not masked.is_enhancement) or not all(
            track.is_absent(at) for track in real
        ):
            into.cannot_tell(masked, NOT_CLEAR)
        else:
            into.add(absence_finding(masked, _likely_place(timeline, at, real)), masked, NOT_CLEAR)
        if masked.is_enhancement and (target := target_finding(masked)):
            into.findings.append(target)


def _add_course(finding: Finding, scans: Sequence[MaskedScan], into: Measured) -> None:
    if len(finding.observations) > 1:
        into.findings.append(finding)
    where = next((seen.quote for seen in finding.observations if seen.present), "")
    for masked in (masked for masked in scans if not finding.at(masked.study)):
        into.cannot_tell(masked, UNTOLD, where)
    for earlier, later in pairwise(scans):
        before, after = finding.at(earlier.study), finding.at(later.study)
        if before and after and not interval_change(before, after):
            into.cannot_tell(later, UNSETTLED, after.quote)


def _add_over_time(
    timeline: Timeline, tracks: Sequence[Track], into: Measured, counted: set[CohortStudy]
) -> None:
    """`counted` has the studies whose change mask gives their count of active lesions."""
    scans = timeline.scans
    is_alone = len(tracks) == 1 and not any(masked.unmarked_spots for masked in scans)
    for track in worth_asking_about(tracks):
        _add_course(course_finding(track, tracks, is_alone=is_alone), scans, into)
    for at, masked in list(enumerate(scans))[1:]:
        if masked.is_enhancement:
            into.add(response_finding(timeline, tracks, at), masked, NO_RESPONSE)
        elif masked.series.sequence in COUNTED_ON and masked.study not in counted:
            into.add(activity_in_masks(timeline, at, tracks), masked, NO_COUNT)


def _add_changes(timeline: Timeline, into: Measured, *, with_courses: bool) -> None:
    changes, later = ChangeMask(timeline), timeline.reference
    into.findings += changes.signal_findings()
    for finding in changes.course_findings() if with_courses else ():
        _add_course(finding, timeline.scans, into)
    if untold := sum(not region.direction for region in changes.regions):
        into.cannot_tell(later, NO_DIRECTION, f"{untold} of {len(changes.regions)} regions")
    if later.series.sequence in COUNTED_ON:
        into.add(changes.activity(), later, NO_COUNT)


def _table_rows(
    timeline: Timeline, tracks: Sequence[Track], numbers: Iterator[int]
) -> Iterator[tuple[object, ...]]:
    """The rows of lesions.csv. A lesion keeps its number wherever it is followed."""
    number_of: dict[Lesion, int] = {}
    for track, number in zip(tracks, numbers, strict=False):
        number_of |= {lesion: number for parts in track.parts for lesion in parts}
    for masked in timeline.scans:
        ids = masked.study.patient_uid, masked.study.study_uid
        for lesion in masked.lesions:
            named = number_of.get(lesion) or next(numbers), masked.side_of(lesion)
            sizes = lesion.diameter_mm, round(lesion.volume_ml, 4)
            yield *ids, *named, *sizes, *lesion.centre, "yes" if masked.shows(lesion) else "no"


def measure_patient(
    studies: Sequence[CohortStudy], reader: MaskReader, aligner: Aligner
) -> Measured:
    with_lesions, with_changes = reader.lesion_masks(studies), reader.change_masks(studies)
    measured, numbers = Measured([*with_lesions, *with_changes]), count(1)
    for timeline in _timelines(with_lesions, aligner, measured):
        tracks = tracks_in(timeline)
        _add_studies(timeline, tracks, measured)
        if len(timeline.scans) > 1:
            _add_over_time(timeline, tracks, measured, {masked.study for masked in with_changes})
        measured.lesions += _table_rows(timeline, tracks, numbers)
    for later in with_changes:
        if earlier := reader.scan_before(later, studies):
            timeline = _timeline([earlier, later], later, aligner, measured)
            has_masks = {earlier.study, later.study} <= {masked.study for masked in with_lesions}
            if len(timeline.scans) > 1:
                _add_changes(timeline, measured, with_courses=not has_masks)
    measured.exclusions = list(dict.fromkeys(reader.exclusions + measured.exclusions))
    return measured
