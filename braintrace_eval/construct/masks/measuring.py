"""This module turns one patient's lesion masks and change masks into findings."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, pairwise

from braintrace_eval.construct.alignment import NOT_ALIGNED, Aligner
from braintrace_eval.construct.facts import CohortStudy, Exclusion, Finding
from braintrace_eval.construct.masks.activity import COUNTED_ON, activity_in_masks
from braintrace_eval.construct.masks.changes import ChangeMask
from braintrace_eval.construct.masks.courses import (
    course_finding,
    tracks_to_ask_about,
    why_not_followed,
)
from braintrace_eval.construct.masks.doubts import NO_DIRECTION, UNSETTLED, CannotTellError
from braintrace_eval.construct.masks.reading import MaskReader
from braintrace_eval.construct.masks.scans import AXIAL, MaskedScan, format_point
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

_MIN_RELATIVE_THICKNESS = 0.8  # a reference's slices are at least this fraction of the thickest


@dataclass
class Measured:
    """This class collects the scans, findings, lesions and exclusions from one patient's masks."""

    scans: list[MaskedScan] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    lesions: list[tuple[object, ...]] = field(default_factory=list)  # rows with LESION_COLUMNS
    exclusions: list[Exclusion] = field(default_factory=list)

    def cannot_tell(self, masked: MaskedScan, reason: str, detail: str = "") -> None:
        """Record an exclusion that says why a finding could not be determined for a scan."""
        self.exclusions.append(Exclusion("findings", masked.study.study_uid, reason, detail))

    @contextmanager
    def excluding_if_uncertain(self, masked: MaskedScan) -> Iterator[None]:
        """Catch a `CannotTellError` in the `with` block, and record it as a scan's exclusion."""
        try:
            yield
        except CannotTellError as doubt:
            self.cannot_tell(masked, doubt.reason, doubt.detail)

    def not_followed(self, masked: MaskedScan, reason: str, detail: str = "") -> None:
        """Record as an exclusion why a scan could not be compared with the patient's others."""
        self.exclusions.append(Exclusion("masks", masked.study.study_uid, reason, detail))


def _timeline(
    scans: Sequence[MaskedScan], reference: MaskedScan, aligner: Aligner, into: Measured
) -> Timeline:
    """Return a timeline of the scans that can be registered to `reference`.

    Each scan of another sequence, or that fails to register, is recorded in `into` as an exclusion.
    """
    transforms = {}
    for masked in scans:
        if masked.series.kind != reference.series.kind:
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
    """Group a patient's scans into timelines of scans that can be registered to each other.

    The reference of each timeline is a scan with about the thickest slices, because thin slices can
    be resampled at any level and thick slices cannot. A scan that does not fit a timeline is
    recorded in `into` as an exclusion, and is tried in the next timeline.
    """
    while scans:
        thickest = max(masked.grid.spacing.max() for masked in scans)
        reference = next(
            m for m in scans if m.grid.spacing.max() >= _MIN_RELATIVE_THICKNESS * thickest
        )
        yield (timeline := _timeline(scans, reference, aligner, into))
        scans = [masked for masked in scans if masked not in timeline.scans]


def _likely_place(timeline: Timeline, at: int, tracks: Sequence[Track]) -> Point:
    """Return a plausible lesion location (RAS mm) for a timeline's scan `at`, which has no lesion.

    The point lies in the first of `tracks`, or else in a random central slice. A fixed slice level
    would reveal that there is no lesion.
    """
    masked = timeline.scans[at]
    if tracks:
        return as_point(transformed(tracks[0].whole.inner_point, timeline.transforms[at]))
    share = random.Random(masked.study.study_uid).uniform(0.4, 0.7)
    return masked.grid.middle_of_slice(int(share * masked.grid.shape[AXIAL]), AXIAL)


def _missed_lesions(timeline: Timeline, at: int, tracks: Sequence[Track]) -> list[Lesion]:
    """Return the lesions of `tracks` that stand out in a timeline's scan `at` but are unmarked."""
    masked = timeline.scans[at]
    unmarked = (timeline.in_scan(track.whole, at) for track in tracks if not track.parts[at])
    return [
        lesion
        for lesion in filter(None, (each.on(masked.grid) for each in unmarked))
        if Surroundings.of(lesion, masked.head, masked.lesions).contrast.stands_out(
            may_be_dark=masked.lesions_may_be_dark
        )
    ]


def _study_finding(timeline: Timeline, at: int, tracks: Sequence[Track]) -> Finding:
    masked = timeline.scans[at]
    if masked.lesions:
        return study_finding(masked, masked.unmarked_spots + _missed_lesions(timeline, at, tracks))
    for reason in filter(None, (track.why_not_absent(at) for track in tracks)):
        raise CannotTellError(reason)
    return absence_finding(masked, _likely_place(timeline, at, tracks))


def _add_studies(timeline: Timeline, tracks: Sequence[Track], into: Measured) -> None:
    """Add to `into` the findings that concern a single visit, for each visit of a timeline."""
    real = [track for track in tracks if track.is_ever_shown]
    for at, masked in enumerate(timeline.scans):
        with into.excluding_if_uncertain(masked):
            into.findings.append(_study_finding(timeline, at, real))
        if masked.is_enhancement and (target := target_finding(masked)):
            into.findings.append(target)


def _add_course(track: Track, tracks: Sequence[Track], into: Measured, *, is_alone: bool) -> None:
    """Add to `into` a track's finding over time, and exclusions for uncertain visits.

    The finding is added only if it has two observations or more.
    """
    finding, scans = course_finding(track, tracks, is_alone=is_alone), track.timeline.scans
    if len(finding.observations) > 1:
        into.findings.append(finding)
    for at, masked in enumerate(scans):
        if not finding.at(masked.study):
            place = f"At RAS {format_point(track.timeline.in_scan(track.whole, at).centre)}."
            into.cannot_tell(masked, str(why_not_followed(track, at, tracks)), place)
    for earlier, later in pairwise(scans):
        before, after = finding.at(earlier.study), finding.at(later.study)
        if before and after and not interval_change(before, after):
            into.cannot_tell(later, UNSETTLED, after.quote)


def _add_over_time(
    timeline: Timeline, tracks: Sequence[Track], into: Measured, counted: set[CohortStudy]
) -> None:
    """Add to `into` the findings that compare a timeline's visits: courses, response and activity.

    `counted` holds the visits whose count of active lesions comes from a change mask instead.
    """
    scans = timeline.scans
    is_alone = len(tracks) == 1 and not any(masked.unmarked_spots for masked in scans)
    for track in tracks_to_ask_about(tracks):
        _add_course(track, tracks, into, is_alone=is_alone)
    for at, masked in enumerate(scans[1:], 1):
        with into.excluding_if_uncertain(masked):
            if masked.is_enhancement:
                into.findings.append(response_finding(timeline, tracks, at))
            elif masked.series.sequence in COUNTED_ON and masked.study not in counted:
                into.findings.append(activity_in_masks(timeline, at, tracks))


def _add_changes(timeline: Timeline, into: Measured, *, with_courses: bool) -> None:
    """Add to `into` the findings from the change mask of a two-scan timeline.

    Findings that follow single lesions are added only if `with_courses` is set. Uncertain regions
    are recorded as exclusions.
    """
    changes, later = ChangeMask(timeline), timeline.reference
    into.findings += changes.signal_findings()
    tracks = list(changes.tracks()) if with_courses else []
    for track in tracks:
        _add_course(track, tracks, into, is_alone=False)
    if undetermined := sum(not region.direction for region in changes.regions):
        into.cannot_tell(later, NO_DIRECTION, f"{undetermined} of {len(changes.regions)} regions.")
    if later.series.sequence in COUNTED_ON:
        with into.excluding_if_uncertain(later):
            into.findings.append(changes.activity())


def _table_rows(
    timeline: Timeline, tracks: Sequence[Track], numbers: Iterator[int]
) -> Iterator[tuple[object, ...]]:
    """Yield the rows of lesions.csv for a timeline, one per lesion and visit.

    The lesions are numbered from `numbers`. A lesion in one of the `tracks` has the same number at
    each visit.
    """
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
    """Read and measure the masks of one patient's visits.

    Return the masked scans, the findings, the rows of lesions.csv and the exclusions.
    """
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
