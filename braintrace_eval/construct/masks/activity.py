"""This module counts new or enlarging lesions, as a report on multiple sclerosis does."""

from collections.abc import Sequence

from braintrace_eval.config.choices import IMAGE_CAP
from braintrace_eval.construct.facts import Finding, Observation
from braintrace_eval.construct.masks.doubts import NO_COUNT, NOT_COVERED, CannotTellError
from braintrace_eval.construct.masks.scans import AXIAL, in_words
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.construct.templates.answer_rules import MANY, size_change_in_masks
from braintrace_eval.imaging.lesions import Lesion, as_one

COUNTED_ON = ("flair", "t2w")


def _is_active(track: Track, at: int, tracks: Sequence[Track]) -> bool | None:
    """Return whether a track's lesion is new or enlarging at visit `at`, or None if uncertain.

    A new lesion is uncertain if it could be one of the other `tracks` that has moved.
    """
    if not (track.might_be_seen(at) or track.might_be_seen(at - 1)):
        return False
    change, is_whole = track.change(at - 1, at), len(track.parts[at]) == 1
    if change is None:
        return False if track.comparison(at - 1, at).is_no_larger else None
    if change == "new":
        return (is_whole and not track.may_have_moved(tracks)) or None
    if change == "increased":
        before, after = as_one(track.own(at - 1)), as_one(track.own(at))
        sizes = (before.diameter_mm, after.diameter_mm), (before.volume_ml, after.volume_ml)
        return (is_whole and size_change_in_masks(*sizes) == change) or None
    return False


def activity_finding(
    timeline: Timeline, at: int, active: Sequence[Track], in_doubt: Sequence[Lesion]
) -> Finding:
    """Return the finding that counts the `active` (new or enlarging) lesions at visit `at`.

    With fewer than four active lesions, raise `CannotTellError` if the answer could be changed by a
    lesion in `in_doubt`, by an unmarked lesion, or by a lesion outside the timeline's common grid.
    """
    if len(active) < MANY:
        for lesion in in_doubt or timeline.unmarked_growth(at):
            kind = "marked" if in_doubt else "unmarked"
            raise CannotTellError(NO_COUNT, f"The {kind} one that is {in_words(lesion)}.")
        if not timeline.holds_every_lesion:
            raise CannotTellError(NOT_COVERED)
    levels = list(dict.fromkeys(track.level for track in active))[: IMAGE_CAP // 2]
    foci = [timeline.grid.middle_of_slice(level, AXIAL) for level in levels]
    middle = timeline.grid.middle_of_slice(timeline.grid.shape[AXIAL] // 2, AXIAL)
    named = "".join(f" One is {in_words(as_one(track.own(at)))}." for track in active[:MANY])
    quotes = {at - 1: "The study before.", at: f"New or larger: {len(active)}.{named}"}
    observations = [
        Observation(
            study_uid=timeline.scans[n].study.study_uid,
            present=True,
            quote=quote,
            count=len(active) if n == at else None,
            place=timeline.place(n, middle, foci=foci or [middle]),
        )
        for n, quote in quotes.items()
    ]
    return timeline.reference.finding("activity", "lesion", observations)


def activity_in_masks(timeline: Timeline, at: int, tracks: Sequence[Track]) -> Finding:
    """Return the finding that counts the new or enlarging `tracks` at a timeline's visit `at`.

    Raise `CannotTellError` if an uncertain lesion could change the answer.
    """
    verdicts = {track: _is_active(track, at, tracks) for track in tracks}
    active = [track for track in tracks if verdicts[track]]
    in_doubt = [(t.own(at) or t.own(at - 1))[0] for t in tracks if verdicts[t] is None]
    return activity_finding(timeline, at, active, in_doubt)
