"""The findings that follow one lesion over time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from braintrace_eval.construct.facts import Finding, Observation
from braintrace_eval.construct.masks.doubts import CROWDED, FAINT_HERE
from braintrace_eval.construct.masks.scans import AXIAL, in_words
from braintrace_eval.construct.masks.tracks import MARGIN_MM, Track
from braintrace_eval.imaging.grid import Box, as_point
from braintrace_eval.imaging.lesions import Lesion, as_one

MOST_OF_A_KIND = 4  # lesions of a patient to ask about: the largest, and those that change most
_TOLERATED_NEIGHBOURS = 0.25  # of the lesion's own area


def corners_around(lesion: Lesion, level: int) -> Box:
    margin = np.maximum(MARGIN_MM / lesion.grid.spacing, 1)
    bounds = np.array([lesion.voxels.min(0) - margin, lesion.voxels.max(0) + margin])
    bounds[:, AXIAL] = level
    low, high = map(as_point, lesion.grid.positions(bounds))
    return low, high


def is_crowded(corners: Box, others: Sequence[Lesion], own_area: int) -> bool:
    """Return whether other lesions take up too much of the box around one. Areas are in voxels."""
    count = 0
    for lesion in others:
        low, high = lesion.grid.indices(corners).round(1)
        count += int(((lesion.voxels >= low) & (lesion.voxels <= high)).all(1).sum())
    return bool(count > _TOLERATED_NEIGHBOURS * own_area)


def _greatest_change(track: Track) -> float:
    return max(abs(after - before) for before, after in pairwise(track.volumes))


def worth_asking_about(tracks: Sequence[Track]) -> list[Track]:
    seen = [track for track in tracks if track.is_ever_shown]
    changing = sorted(seen, key=_greatest_change, reverse=True)[:MOST_OF_A_KIND]
    return [track for rank, track in enumerate(seen) if rank < MOST_OF_A_KIND or track in changing]


def _shares_its_marks(track: Track, at: int, corners: Box) -> bool:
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
    """Why nothing can be said of a lesion at a study, if that is so."""
    if track.parts[at] and not track.is_shown(at):
        return FAINT_HERE
    corners = corners_around(track.whole, track.level)
    if at in track.may_have_moved(tracks) or _shares_its_marks(track, at, corners):
        return CROWDED
    return track.why_not_absent(at) if not track.parts[at] else None


def course_finding(track: Track, tracks: Sequence[Track], *, is_alone: bool) -> Finding:
    """It has an observation only at the studies whose pixels bear their mask out."""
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
