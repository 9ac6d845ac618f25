"""This module makes the findings that follow one lesion over time."""

from collections.abc import Sequence
from itertools import pairwise

from braintrace_eval.construct.facts import Finding, Observation
from braintrace_eval.construct.masks.boxes import area_in_box, is_crowded
from braintrace_eval.construct.masks.doubts import CROWDED, FAINT_HERE
from braintrace_eval.construct.masks.scans import AXIAL, in_words
from braintrace_eval.construct.masks.tracks import Track
from braintrace_eval.imaging.contrast import Surroundings
from braintrace_eval.imaging.grid import Box
from braintrace_eval.imaging.lesions import as_one

MAX_PER_CRITERION = 4  # ask about this many largest lesions, and as many that change most


def _greatest_change(track: Track) -> float:
    return max(abs(after - before) for before, after in pairwise(track.volumes))


def tracks_to_ask_about(tracks: Sequence[Track]) -> list[Track]:
    """Return the lesion tracks to ask about: the four largest, and the four that change most.

    The caller ensures that `tracks` is ordered largest first. Change is by volume, between
    consecutive visits. A lesion that is never clearly visible is skipped.
    """
    seen = [track for track in tracks if track.is_ever_shown]
    changing = sorted(seen, key=_greatest_change, reverse=True)[:MAX_PER_CRITERION]
    return [
        track for rank, track in enumerate(seen) if rank < MAX_PER_CRITERION or track in changing
    ]


def _is_box_crowded(track: Track, at: int) -> bool:
    """Return whether other visible lesions crowd the box around a track at visit `at`."""
    masked, corners = track.timeline.scans[at], track.corners
    others = [
        placed
        for own, placed in track.timeline.placed[at].items()
        if own not in track.parts[at] and masked.might_show(own)
    ]
    return is_crowded(area_in_box(corners, track.placed(at)), area_in_box(corners, others))


def _shown_mm(track: Track, at: int) -> float:
    """Return the diameter of a track's lesion in its best slice, or 0 if a reader may miss it."""
    timeline, whole = track.timeline, as_one(track.placed(at))
    section, masked = whole.section(AXIAL, track.level), timeline.scans[at]
    if not (section and area_in_box(track.corners, [section])):
        return 0
    in_scan, rest = (timeline.in_scan(each, at) for each in (section, whole))
    contrast = Surroundings.of(in_scan, masked.head, [rest], masked.brain).contrast
    return section.diameter_mm * contrast.stands_out(may_be_dark=masked.lesions_may_be_dark)


def _observation(track: Track, at: int, corners: Box | None) -> Observation:
    timeline = track.timeline
    uid = timeline.scans[at].study.study_uid
    point = timeline.grid.middle_of_slice(track.level, AXIAL)
    if not track.parts[at]:
        quote = "It is not in the mask, and the scan shows no trace of it."
        place = timeline.place(at, point, corners=corners)
        return Observation(study_uid=uid, present=False, quote=quote, place=place)
    lesion, pieces = as_one(track.own(at)), len(track.parts[at])
    changes = {timeline.scans[n].study.study_uid: track.change(n, at) for n in range(at)}
    return Observation(
        study_uid=uid,
        present=True,
        quote=f"It is {in_words(lesion)}{'' if pieces == 1 else f', in {pieces} parts'}.",
        size_mm=lesion.diameter_mm if pieces == 1 else None,
        volume_ml=round(lesion.volume_ml, 4),
        place=timeline.place(at, point, shown_mm=_shown_mm(track, at), corners=corners),
        in_pixels={earlier: change for earlier, change in changes.items() if change},
    )


def why_not_followed(track: Track, at: int, tracks: Sequence[Track]) -> str | None:
    """Return why a track's lesion cannot be described reliably at visit `at`, or None if it can be.

    The lesion may be too faint, too near another of the `tracks`, or not certainly absent.
    """
    if track.parts[at] and not track.is_shown(at):
        return FAINT_HERE
    if at in track.may_have_moved(tracks) or _is_box_crowded(track, at):
        return CROWDED
    return track.why_not_absent(at) if not track.parts[at] else None


def course_finding(track: Track, tracks: Sequence[Track], noun: str, *, is_alone: bool) -> Finding:
    """Return the finding that describes the lesion of `track`, one of `tracks`, over time.

    It has an observation only at the visits where the images confirm the mask. Unless the lesion is
    the only one (`is_alone`), corner marks identify it.
    """
    scans = track.timeline.scans
    sides = {
        masked.side_of(as_one(track.own(at))) for at, masked in enumerate(scans) if track.parts[at]
    }
    side = sides.pop() if len(sides) == 1 else None
    what = noun if is_alone else f"marked {noun}"
    observations = [
        _observation(track, at, None if is_alone else track.corners)
        for at in range(len(scans))
        if not why_not_followed(track, at, tracks)
    ]
    return scans[0].finding("course", what, observations, side)
