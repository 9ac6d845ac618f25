"""How many lesions are new or larger than at the study before, as a report on MS counts them."""

from collections.abc import Sequence

from braintrace_eval.choices import IMAGE_CAP
from braintrace_eval.construct.facts import MASK, Finding, Observation
from braintrace_eval.construct.masks.scans import AXIAL, in_words
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.construct.templates.answer_rules import MANY, size_change_in_masks
from braintrace_eval.imaging.lesions import as_one

COUNTED_ON = ("flair", "t2w")


def _is_active(track: Track, at: int, tracks: Sequence[Track]) -> bool | None:
    """Whether the lesion is new or larger at a study. None if one cannot tell."""
    if not track.might_be_seen(at):  # unless the mask has lost it, and it may have grown
        is_lost = track.is_shown(at - 1) and not track.parts[at] and not track.is_absent(at)
        return None if is_lost and track.comparison(at - 1, at).may_have_grown else False
    change = track.change(at - 1, at)
    if change == "new":
        return None if track.may_have_moved(tracks) or len(track.parts[at]) > 1 else True
    if change != "increased":
        return None if change is None else False
    before, after = as_one(track.own(at - 1)), as_one(track.own(at))
    sizes = (before.diameter_mm, after.diameter_mm), (before.volume_ml, after.volume_ml)
    return (size_change_in_masks(*sizes) == change and len(track.parts[at]) == 1) or None


def activity_finding(
    timeline: Timeline, at: int, active: Sequence[Track], in_doubt: int
) -> Finding | None:
    """The count, if the lesions that are `in_doubt` could not change it."""
    if len(active) < MANY and (in_doubt or not timeline.holds_every_lesion):
        return None
    levels = list(dict.fromkeys(track.level for track in active))[: IMAGE_CAP // 2]
    foci = [timeline.grid.middle_of_slice(level, AXIAL) for level in levels]
    middle = timeline.grid.middle_of_slice(timeline.grid.shape[AXIAL] // 2, AXIAL)
    named = "".join(f" One is {in_words(as_one(track.own(at)))}." for track in active[:MANY])
    quotes = {at - 1: "The study before.", at: f"New or larger: {len(active)}.{named}"}
    return Finding(
        patient_uid=timeline.reference.study.patient_uid,
        source=MASK,
        scope="activity",
        what="lesion",
        observations=tuple(
            Observation(
                study_uid=timeline.scans[n].study.study_uid,
                present=True,
                quote=quote,
                count=len(active) if n == at else None,
                place=timeline.place(n, middle, foci=foci or [middle]),
            )
            for n, quote in quotes.items()
        ),
    )


def activity_in_masks(timeline: Timeline, at: int, tracks: Sequence[Track]) -> Finding | None:
    verdicts = [_is_active(track, at, tracks) for track in tracks]
    active = [track for track, is_active in zip(tracks, verdicts, strict=True) if is_active]
    in_doubt = verdicts.count(None) + timeline.count_unmarked_changes(at)
    return activity_finding(timeline, at, active, in_doubt)
