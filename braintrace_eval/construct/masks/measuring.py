"""This module turns one patient's lesion masks and change masks into findings."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from braintrace_eval.construct.alignment import NOT_ALIGNED, Aligner
from braintrace_eval.construct.facts import CohortStudy, Exclusion, Finding
from braintrace_eval.construct.masks.activity import COUNTED_ON, activity_in_masks
from braintrace_eval.construct.masks.burden import burden_finding, needs_total
from braintrace_eval.construct.masks.changes import ChangeMask
from braintrace_eval.construct.masks.courses import (
    course_finding,
    tracks_to_ask_about,
    why_not_followed,
)
from braintrace_eval.construct.masks.doubts import (
    FAINT,
    FRAGMENT,
    NO_DIRECTION,
    NOT_CHOSEN,
    NOT_COMPARED,
    NOT_COVERED,
    NOT_ENHANCEMENT,
    SPECK,
    UNSETTLED,
    CannotTellError,
)
from braintrace_eval.construct.masks.reading import DOES_NOT_FIT, MaskReader
from braintrace_eval.construct.masks.scans import AXIAL, MaskedScan, is_speck
from braintrace_eval.construct.masks.signals import activity_in_changes, findings_of
from braintrace_eval.construct.masks.sites import Kind, Site
from braintrace_eval.construct.masks.studies import absence_finding, study_finding
from braintrace_eval.construct.masks.tracks import Timeline, Track, tracks_in
from braintrace_eval.construct.masks.tumours import response_finding, target_finding
from braintrace_eval.construct.templates.answer_rules import interval_change, yes_or_no
from braintrace_eval.imaging.contrast import Surroundings
from braintrace_eval.imaging.grid import Point, as_point, transformed
from braintrace_eval.imaging.lesions import Lesion, as_one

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
    sites: list[Site] = field(default_factory=list)
    _numbers: dict[Lesion | Track, int] = field(default_factory=dict)

    def number(self, lesion: Lesion | Track) -> int:
        """Return the number of a lesion, a track or a region among the patient's, from 1."""
        return self._numbers.setdefault(lesion, len(self._numbers) + 1)

    def add(self, finding: Finding, about: Iterable[Lesion | Track]) -> None:
        """Add a finding, with the numbers of the lesions that it is about."""
        numbers = tuple(dict.fromkeys(map(self.number, about)))
        self.findings.append(finding.model_copy(update={"lesions": numbers or None}))

    def add_lone_site(self, masked: MaskedScan, lesion: Lesion, kind: Kind, reason: str) -> None:
        """Record a lesion or region that is not compared with another scan."""
        alone = Timeline([masked], masked, [np.eye(4)])
        self.sites.append(Site(alone, 0, lesion, self.number(lesion), kind, reason))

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
            made = aligner.registration(reference.scan, masked.scan)
            fits = f"fits {made.fit:.2f} and {made.fine_fit:.2f}"
            into.not_followed(masked, NOT_ALIGNED, f"{fits} with {reference.study.study_uid}")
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
    levels = masked.grid.indices(masked.brain.surface)[:, AXIAL]
    return masked.grid.middle_of_slice(int(levels.min() + share * np.ptp(levels)), AXIAL)


def _missed_lesions(timeline: Timeline, at: int, tracks: Sequence[Track]) -> list[Lesion]:
    """Return the lesions of `tracks` that stand out in a timeline's scan `at` but are unmarked."""
    masked = timeline.scans[at]
    absent = (track for track in tracks if not (track.parts[at] or track.has_a_speck(at)))
    unmarked = (timeline.in_scan(track.whole, at) for track in absent)
    return [
        lesion
        for lesion in filter(None, (each.on(masked.grid) for each in unmarked))
        if Surroundings.of(lesion, masked.head, masked.lesions, masked.brain).contrast.stands_out(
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
        largest = [t for t in tracks for lesion in masked.lesions[:1] if lesion in t.parts[at]]
        with into.excluding_if_uncertain(masked):
            into.add(_study_finding(timeline, at, real), largest)
        if masked.is_enhancement and (target := target_finding(masked)):
            into.add(target, largest)


def _add_course(track: Track, tracks: Sequence[Track], into: Measured, *, is_alone: bool) -> str:
    """Add to `into` a track's finding over time, and exclusions for uncertain visits.

    The finding is added only if it has two observations or more. Return the first doubt.
    """
    scans, doubts = track.timeline.scans, []
    finding = course_finding(track, tracks, scans[-1].noun, is_alone=is_alone)
    if len(finding.observations) > 1:
        into.add(finding, [track])
    for at, masked in enumerate(scans):
        if not finding.at(masked.study):
            doubts.append((masked, str(why_not_followed(track, at, tracks))))
    for earlier, later in pairwise(scans):
        before, after = finding.at(earlier.study), finding.at(later.study)
        if before and after and not interval_change(before, after):
            doubts.append((later, UNSETTLED))
    for masked, reason in doubts:
        into.cannot_tell(masked, reason, f"Lesion {into.number(track)}.")
    return doubts[0][1] if doubts else UNSETTLED


def _add_over_time(
    timeline: Timeline, tracks: Sequence[Track], into: Measured, counted: set[CohortStudy]
) -> dict[Track, str]:
    """Add to `into` the findings that compare a timeline's visits, and return each course's doubt.

    `counted` holds the visits whose count of active lesions comes from a change mask instead.
    """
    scans, seen = timeline.scans, [track for track in tracks if track.is_ever_shown]
    is_alone = len(tracks) == 1 and not any(masked.unmarked_spots for masked in scans)
    doubts = {
        t: _add_course(t, tracks, into, is_alone=is_alone) for t in tracks_to_ask_about(tracks)
    }
    for at, masked in enumerate(scans[1:], 1):
        with into.excluding_if_uncertain(masked):
            if needs_total(seen, at):
                into.add(burden_finding(timeline, seen, at), seen)
        with into.excluding_if_uncertain(masked):
            if masked.is_enhancement:
                into.add(response_finding(timeline, tracks, at), seen)
            elif masked.series.kind == "t1w-ce":
                into.not_followed(masked, NOT_ENHANCEMENT)
            elif masked.series.sequence in COUNTED_ON and masked.study not in counted:
                into.add(*activity_in_masks(timeline, at, tracks))
    return doubts


def _add_lesions(timeline: Timeline, into: Measured, counted: set[CohortStudy]) -> None:
    """Add to `into` the findings of a timeline's lesion masks, its sites and its lesions' rows."""
    tracks = tracks_in(timeline)
    track_of = {part: track for track in tracks for parts in track.parts for part in parts}
    numbers = [into.number(track) for track in tracks]
    _add_studies(timeline, tracks, into)
    doubts = _add_over_time(timeline, tracks, into, counted) if len(timeline.scans) > 1 else {}
    for track, number in zip(tracks, numbers, strict=True):
        at, reason = int(np.argmax(track.volumes)), NOT_CHOSEN if track.is_ever_shown else FAINT
        marked = as_one(track.own(at)).on(timeline.grid_in(at)) or as_one(track.placed(at))
        lesion = Lesion(marked.voxels, timeline.grid)
        into.sites.append(Site(timeline, at, lesion, number, "lesion", doubts.get(track, reason)))
    for masked in timeline.scans:
        for lesion in (*masked.lesions, *masked.fragments):
            if lesion not in track_of:
                reason = SPECK if is_speck(lesion) else NOT_COVERED
                reason = FRAGMENT if lesion in masked.fragments else reason
                into.add_lone_site(masked, lesion, "lesion", reason)
            named = into.number(track_of.get(lesion, lesion)), masked.side_of(lesion)
            sizes = lesion.diameter_mm, round(lesion.volume_ml, 4)
            ids, stands_out = (
                (masked.study.patient_uid, masked.study.study_uid),
                masked.shows(lesion),
            )
            into.lesions.append((*ids, *named, *sizes, *lesion.centre, yes_or_no(stands_out)))


def _add_changes(timeline: Timeline, into: Measured, *, with_courses: bool) -> None:
    """Add to `into` the findings and the sites of the change mask of a two-scan timeline.

    Findings that follow single lesions are added only if `with_courses` is set.
    """
    changes, later = ChangeMask(timeline), timeline.reference
    places, controls = changes.changed, list(changes.controls())
    for region in changes.regions:
        reason = changes.unclear.get(region, NO_DIRECTION)
        into.sites.append(Site(timeline, 1, region, into.number(region), "changed region", reason))
    for spot in (place.part for place in controls):
        into.sites.append(Site(timeline, 1, spot, into.number(spot), "control", UNSETTLED))
    for place in (*places, *controls):
        for finding in findings_of(place, with_course=with_courses):
            into.add(finding, place.regions)
    if later.series.sequence in COUNTED_ON:
        with into.excluding_if_uncertain(later):
            into.add(activity_in_changes(changes), ())


def measure_patient(
    studies: Sequence[CohortStudy], reader: MaskReader, aligner: Aligner
) -> Measured:
    """Read and measure the masks of one patient's visits."""
    with_lesions, with_changes = reader.lesion_masks(studies), reader.change_masks(studies)
    measured = Measured([*with_lesions, *with_changes])
    for timeline in _timelines(with_lesions, aligner, measured):
        _add_lesions(timeline, measured, {masked.study for masked in with_changes})
    for masked in reader.unmatched:
        for lesion in masked.lesions:
            measured.add_lone_site(masked, lesion, "lesion", DOES_NOT_FIT)
    for later in with_changes:
        earlier = reader.scan_before(later, studies)
        timeline = _timeline([*filter(None, [earlier]), later], later, aligner, measured)
        if earlier and len(timeline.scans) > 1:
            has_masks = {earlier.study, later.study} <= {masked.study for masked in with_lesions}
            _add_changes(timeline, measured, with_courses=not has_masks)
        else:
            for region in later.lesions:
                measured.add_lone_site(later, region, "changed region", NOT_COMPARED)
    measured.exclusions = list(dict.fromkeys(reader.exclusions + measured.exclusions))
    return measured
