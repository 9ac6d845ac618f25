"""This module counts new or enlarging lesions, as a report on multiple sclerosis does."""

import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.construct.facts import Finding, Observation
from braintrace_eval.construct.masks.doubts import NO_COUNT, NO_STACK, NOT_COVERED, CannotTellError
from braintrace_eval.construct.masks.scans import AXIAL, in_words, is_speck
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.construct.stacks import Stacks, shown_shares
from braintrace_eval.construct.templates.answer_rules import MANY
from braintrace_eval.imaging.lesions import Lesion, as_one

COUNTED_ON = ("flair", "t2w")


def _is_active(track: Track, at: int, tracks: Sequence[Track]) -> bool | None:
    """Return whether a track's lesion is new or enlarging at visit `at`, or None if uncertain.

    A new lesion is uncertain if it could be one of the other `tracks` that has moved.
    """
    if not (track.might_be_seen(at) or track.might_be_seen(at - 1)):
        return False
    change, is_whole = track.change(at - 1, at), max(map(len, track.parts[at - 1 : at + 1])) == 1
    if change is None:
        return False if track.comparison(at - 1, at).is_no_larger else None
    if change == "new":
        return (is_whole and not track.may_have_moved(tracks)) or None
    return (is_whole or None) if change == "increased" else False


def _slices_showing(track: Track, at: int) -> NDArray[np.float64]:
    """Return how well each axial slice shows that a track's lesion is new or larger at a visit."""
    shares, change = shown_shares(as_one(track.placed(at)).areas(AXIAL)), track.change(at - 1, at)
    for level in np.flatnonzero(shares).tolist():
        shares[level] *= track.change_in(at - 1, at, [level]) == change
    return shares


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
    stacks, study = Stacks.of(timeline.grid, 2), timeline.scans[at].study
    levels = stacks.levels_cutting([_slices_showing(track, at) for track in active], MANY)
    if levels is None:
        raise CannotTellError(NO_STACK)
    # With nothing to show, a fixed position would give the answer away.
    anywhere = stacks.length // 2 + random.Random(study.study_uid).randrange(stacks.stride)
    levels = levels or [min(anywhere, stacks.length - 1)]
    foci = [timeline.grid.middle_of_slice(level, AXIAL) for level in levels]
    named = "".join(f" One is {in_words(as_one(track.own(at)))}." for track in active[:MANY])
    quotes = {at - 1: "The study before.", at: f"New or larger: {len(active)}.{named}"}
    observations = [
        Observation(
            study_uid=timeline.scans[n].study.study_uid,
            present=True,
            quote=quote,
            count=len(active) if n == at else None,
            place=timeline.place(n, foci[0], foci=foci),
        )
        for n, quote in quotes.items()
    ]
    return timeline.reference.finding("activity", "lesion", observations)


def activity_in_masks(
    timeline: Timeline, at: int, tracks: Sequence[Track]
) -> tuple[Finding, list[Track]]:
    """Return the finding that counts the new or enlarging `tracks` at visit `at`, and those tracks.

    Raise `CannotTellError` if an uncertain lesion could change the answer.
    """
    verdicts = {track: _is_active(track, at, tracks) for track in tracks}
    active = [track for track in tracks if verdicts[track]]
    in_doubt = [(t.own(at) or t.own(at - 1))[0] for t in tracks if verdicts[t] is None]
    masked = timeline.scans[at]
    in_doubt += timeline.growing(at, (each for each in masked.fragments if not is_speck(each)))
    return activity_finding(timeline, at, active, in_doubt), active
