"""This module makes the findings of a change mask's places."""

from collections.abc import Iterator

from braintrace_eval.construct.facts import Finding, Observation
from braintrace_eval.construct.masks.activity import activity_finding
from braintrace_eval.construct.masks.changes import ChangeMask, Place
from braintrace_eval.construct.masks.courses import course_finding
from braintrace_eval.construct.masks.scans import AXIAL, in_words, is_large_enough, is_speck
from braintrace_eval.construct.masks.tracks import Track
from braintrace_eval.imaging.contrast import Surroundings


def _signal_finding(place: Place) -> Finding:
    """Return the finding that the signal at a place increased, decreased or stayed the same."""
    timeline, part = place.timeline, place.part
    known = (
        f"The change mask does not mark this bright spot, which is {in_words(part)}. "
        if place.direction == "stable"
        else f"Within the change mask, the changed tissue is {in_words(part)}. "
    )
    point, observations = timeline.grid.middle_of_slice(place.level, AXIAL), []
    for at, masked in enumerate(timeline.scans):
        brightness = Surroundings.of(timeline.in_scan(part, at), masked.head).contrast.inside
        observations.append(
            Observation(
                study_uid=masked.study.study_uid,
                present=True,
                quote=f"{known * at}The scan is {brightness:.2f} times the brain's median there.",
                change=place.direction if at else None,
                place=timeline.place(at, point, corners=place.corners),
            )
        )
    return timeline.reference.finding("signal", f"{timeline.reference.shade} signal", observations)


def findings_of(place: Place, *, with_course: bool) -> Iterator[Finding]:
    """Yield the finding about a place's signal, and one about its lesion if that is plain too.

    Nobody has called a control a lesion, so every finding here says "spot".
    """
    yield _signal_finding(place)
    if with_course and place.track and place.stands_alone:
        shade = place.timeline.reference.shade
        yield course_finding(place.track, [place.track], f"{shade} spot", is_alone=False)


def activity_in_changes(changes: ChangeMask) -> Finding:
    """Return the finding that counts the new or enlarging lesions in a change mask.

    Raise `CannotTellError` if an uncertain region could change the answer.
    """
    active: list[Track] = []
    in_doubt, counted = [], set()
    for place in (each for each in changes.changed if each.direction == "increased"):
        track = place.track if is_large_enough(place.part) else None
        # Two places may be the two ends of one lesion, and two regions may be two lesions.
        patches = (other.comparison(0, 1).patch for other in active)
        if track and not any(track.whole.mask_on(patch).any() for patch in patches):
            active.append(track)
            counted.add(place.regions[0])
        else:
            in_doubt.append(place.part)
    others = [each for each in changes.regions if each not in counted and not is_speck(each)]
    # If the images confirm no region at all, the mask is not of these scans.
    in_doubt += [e for e in others if not (changes.changed and changes.seen(e).is_no_larger)]
    return activity_finding(changes.timeline, 1, active, in_doubt)
