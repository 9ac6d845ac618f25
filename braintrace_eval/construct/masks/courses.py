"""This module makes the findings that follow one lesion over time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from braintrace_eval.construct.facts import Finding, Observation
from braintrace_eval.construct.masks.doubts import CROWDED, FAINT_HERE
from braintrace_eval.construct.masks.scans import AXIAL, in_words
from braintrace_eval.construct.masks.tracks import MARGIN_MM, Track
from braintrace_eval.imaging.grid import Box, as_point
from braintrace_eval.imaging.lesions import Lesion, as_one

MAX_PER_CRITERION = 4  # ask about this many largest lesions, and as many that change most
_MAX_NEIGHBOUR_AREA = 0.25  # as a fraction of the marked lesion's area


def corners_around(lesion: Lesion, level: int) -> Box:
    """Return two opposite corners (RAS mm) of a box around a lesion, in the axial slice `level`.

    The box leaves a margin around the lesion.
    """
    margin = np.maximum(MARGIN_MM / lesion.grid.spacing, 1)
    bounds = np.array([lesion.voxels.min(0) - margin, lesion.voxels.max(0) + margin])
    bounds[:, AXIAL] = level
    low, high = map(as_point, lesion.grid.positions(bounds))
    return low, high


def is_crowded(corners: Box, others: Sequence[Lesion], own_area: int) -> bool:
    """Return whether the `others` lesions fill too much of the box `corners` that marks a lesion.

    Too much is over a quarter of `own_area`, the area of the marked lesion in voxels.
    """
    count = 0
    for lesion in others:
        low, high = lesion.grid.indices(corners).round(1)
        count += int(((lesion.voxels >= low) & (lesion.voxels <= high)).all(1).sum())
    return bool(count > _MAX_NEIGHBOUR_AREA * own_area)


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


def _is_box_crowded(track: Track, at: int, corners: Box) -> bool:
    """Return whether other visible lesions crowd the box `corners` around a track at visit `at`."""
    masked = track.timeline.scans[at]
    others = [
        placed
        for own, placed in track.timeline.placed[at].items()
        if own not in track.parts[at] and masked.might_show(own)
    ]
    area = sum(part.areas(AXIAL)[track.level] for part in track.placed(at))
    return is_crowded(corners, others, area)


def _observation(track: Track, at: int, corners: Box | None) -> Observation:
    timeline = track.timeline
    uid = timeline.scans[at].study.study_uid
    point = timeline.grid.middle_of_slice(track.level, AXIAL)
    if not track.parts[at]:
        quote = "It is not in the mask, and the scan shows no trace of it."
        place = timeline.place(at, point, corners=corners)
        return Observation(study_uid=uid, present=False, quote=quote, place=place)
    lesion, pieces = as_one(track.own(at)), len(track.parts[at])
    section = as_one(track.placed(at)).section(AXIAL, track.level)
    changes = {timeline.scans[n].study.study_uid: track.change(n, at) for n in range(at)}
    return Observation(
        study_uid=uid,
        present=True,
        quote=f"It is {in_words(lesion)}{'' if pieces == 1 else f', in {pieces} parts'}.",
        size_mm=lesion.diameter_mm if pieces == 1 else None,
        volume_ml=round(lesion.volume_ml, 4),
        place=timeline.place(
            at, point, shown_mm=section.diameter_mm if section else 0, corners=corners
        ),
        in_pixels={earlier: change for earlier, change in changes.items() if change},
    )


def why_not_followed(track: Track, at: int, tracks: Sequence[Track]) -> str | None:
    """Return why a track's lesion cannot be described reliably at visit `at`, or None if it can be.

    The lesion may be too faint, too near another of the `tracks`, or not certainly absent.
    """
    if track.parts[at] and not track.is_shown(at):
        return FAINT_HERE
    corners = corners_around(track.whole, track.level)
    if at in track.may_have_moved(tracks) or _is_box_crowded(track, at, corners):
        return CROWDED
    return track.why_not_absent(at) if not track.parts[at] else None


def course_finding(track: Track, tracks: Sequence[Track], *, is_alone: bool) -> Finding:
    """Return the finding that describes the lesion of `track`, one of `tracks`, over time.

    It has an observation only at the visits where the images confirm the mask. Unless the lesion is
    the only one (`is_alone`), corner marks identify it.
    """
    scans, corners = track.timeline.scans, corners_around(track.whole, track.level)
    sides = {
        masked.side_of(as_one(track.own(at))) for at, masked in enumerate(scans) if track.parts[at]
    }
    side = sides.pop() if len(sides) == 1 else None
    what = scans[-1].noun if is_alone else f"marked {scans[-1].noun}"
    observations = [
        _observation(track, at, None if is_alone else corners)
        for at in range(len(scans))
        if not why_not_followed(track, at, tracks)
    ]
    return scans[0].finding("course", what, observations, side)
