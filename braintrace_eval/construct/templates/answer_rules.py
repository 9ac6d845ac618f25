"""These rules derive a question's answer from findings and measurements.

A rule returns None if the evidence does not determine the answer.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from math import sqrt

from braintrace_eval.construct.facts import Observation
from braintrace_eval.construct.response import (
    COMPLETE,
    PARTIAL,
    PROGRESSIVE,
    RANO,
    RULES,
    Diameters,
)
from braintrace_eval.construct.templates.subjects import Subject
from braintrace_eval.imaging.change import Size, change_in_size
from braintrace_eval.imaging.criteria import CRITERIA, direction

INCREASED, DECREASED, STABLE = DIRECTIONS = ("increased", "decreased", "stable")
GROWING, SHRINKING, UNCHANGED, FLUCTUATING = COURSES = (
    "increasing", "decreasing", "unchanged", "fluctuating",
)  # fmt: skip
SIZES = ("under 10 mm", "10 to 19 mm", "20 to 29 mm", "30 mm or more")
MANY = 4  # counts from this number up share the option "4 or more"
COUNTS = ("0", "1", "2", "3", "4 or more")
PRODUCTS = ("under 250 mm²", "250 to 499 mm²", "500 to 999 mm²", "1,000 mm² or more")
QUARTILES = ("lowest quarter", "second quarter", "third quarter", "highest quarter")
_SIZE_BOUNDS_MM, _PRODUCT_BOUNDS_MM2 = (10, 20, 30), (250, 500, 1000)
_MASS_EFFECT = ("none", "mild", "marked")


def size_change(before: Observation, after: Observation) -> str | None:
    """Return "increased", "decreased" or "stable" for a lesion's size between two observations.

    The measured sizes decide. If a size is missing, the change that the report states is used.
    Return None if the lesion is absent at either visit, or if the sizes, the report and the images
    disagree.
    """
    if not (before.present and after.present):
        return None
    stated = after.change if after.change in DIRECTIONS else None
    if before.size_mm is None or after.size_mm is None:
        return stated
    measured = change_in_size(*(Size(each.size_mm, each.volume_ml) for each in (before, after)))
    is_confirmed = after.in_pixels is None or after.in_pixels.get(before.study_uid) == measured
    return measured if stated in (None, measured) and is_confirmed else None


def interval_change(before: Observation, after: Observation) -> str | None:
    """Classify a lesion's change between two observations: new, resolved, absent, or by size.

    By size, it is increased, decreased or stable, or None if that is uncertain.
    """
    if before.present and after.present:
        return size_change(before, after)
    return "new" if after.present else "resolved" if before.present else "absent"


def _course(directions: Sequence[str | None]) -> str | None:
    """Combine the changes between consecutive visits into one course, or None if any is None.

    The course is increasing, decreasing, unchanged or fluctuating.
    """
    if None in directions:
        return None
    rises = INCREASED in directions or "new" in directions
    falls = DECREASED in directions or "resolved" in directions
    if rises and falls:
        return FLUCTUATING
    return GROWING if rises else SHRINKING if falls else UNCHANGED


def _without_drift(course: str | None, overall: str | None) -> str | None:
    """Return `course` if it agrees with the overall change from first to last visit, else None.

    They can disagree when changes that are each too small to count add up. A fluctuating course is
    always kept.
    """
    expected = {UNCHANGED: STABLE, GROWING: INCREASED, SHRINKING: DECREASED}
    return course if course is None or expected.get(course, overall) == overall else None


def lesion_course(s: Subject) -> str | None:
    """Classify the size of a subject's lesion as increasing, decreasing, unchanged or fluctuating.

    Return None if a change between visits is uncertain, or if the course contradicts the overall
    change from the first visit to the last.
    """
    course = _course([interval_change(*pair) for pair in pairwise(s.seen)])
    sizes = [seen.size_mm for seen in s.seen if seen.present and seen.size_mm]
    if len(sizes) < 2 or not (s.seen[0].present and s.now.present):
        return course
    if s.is_from_masks:
        return _without_drift(course, size_change(s.seen[0], s.now))
    return _without_drift(course, direction(sizes[0], sizes[-1], CRITERIA.diameter_margins))


def structure_change(s: Subject) -> str | None:
    return direction(s.volumes()[0], s.volumes()[-1], CRITERIA.structure_margins)


def structure_course(s: Subject) -> str | None:
    steps = [direction(a, b, CRITERIA.structure_margins) for a, b in pairwise(s.volumes())]
    return _without_drift(_course(steps), structure_change(s))


def asymmetry(s: Subject) -> str | None:
    """Return "left larger", "right larger" or "about equal" for a subject's paired structure.

    Return None if the ratio of the volumes is borderline.
    """
    (right,), (left,) = s.volumes(f"right {s.structure}"), s.volumes(f"left {s.structure}")
    named = {INCREASED: "left larger", DECREASED: "right larger", STABLE: "about equal", None: None}
    return named[direction(right, left, CRITERIA.structure_margins)]


def quartile(s: Subject) -> str | None:
    """Return the quarter of the cohort in which the volume of a subject's structure lies.

    Return None if the volume is very near a cut point, or if the cohort has no quartiles.
    """
    cuts, (volume,) = s.patient.quartiles.get(s.structure), s.volumes()
    if not cuts or any(abs(volume - cut) < CRITERIA.min_quartile_margin * cut for cut in cuts):
        return None
    return QUARTILES[bisect_right(cuts, volume)]


def _common_range(
    ranges: Sequence[str], bounds: Sequence[float], values: Sequence[float]
) -> str | None:
    """Return the label of the range that contains all `values`, or None if they span several.

    `ranges` holds the labels, and `bounds` the ascending limits between them.
    """
    found = {ranges[bisect_right(bounds, value)] for value in values}
    return found.pop() if len(found) == 1 else None


def _as_read(lengths: Sequence[float]) -> list[float]:
    """Return the shortest and the longest length that a reader might measure for these lengths."""
    return [min(lengths) / CRITERIA.reader_tolerance, max(lengths) * CRITERIA.reader_tolerance]


def size_bucket(s: Subject) -> str | None:
    """Return the range of the largest diameter of a subject's lesion, such as "10 to 19 mm".

    Return None if the size is unknown. Also return None if a reader's error, adding one voxel, or
    measuring by intensity instead of the mask gives another range.
    """
    if not (size := s.now.size_mm):
        return None
    place = s.place
    with_edge = size + ((place and place.voxel_mm) or 0)
    by_pixels = (place and place.widest and place.widest.by_pixels_mm) or size
    return _common_range(SIZES, _SIZE_BOUNDS_MM, _as_read([size, with_edge, by_pixels]))


def product_bucket(s: Subject) -> str | None:
    """Return the range of the product of the two perpendicular diameters of a subject's lesion.

    Return None if they are unknown. Also return None if a reader's error, adding one voxel, or
    measuring by intensity instead of the mask gives another range.
    """
    place = s.place
    if not (place and place.widest and place.widest.perpendicular_mm):
        return None
    longest, across = place.widest.diameter_mm, place.widest.perpendicular_mm
    edges = 0, place.voxel_mm or 0, (place.widest.by_pixels_mm or longest) - longest
    sides = _as_read([sqrt((longest + mm) * (across + mm)) for mm in edges])
    return _common_range(PRODUCTS, _PRODUCT_BOUNDS_MM2, [side**2 for side in sides])


def count_bucket(s: Subject) -> str | None:
    """Return a subject's number of foci as an option, from "1" to "4 or more".

    Return None if the number is zero or unknown.
    """
    return COUNTS[min(s.now.count, MANY)] if s.now.count else None


def activity_bucket(s: Subject) -> str | None:
    """Return a subject's number of new or enlarging lesions as an option, "0" to "4 or more".

    Return None if the number is unknown.
    """
    return None if s.now.count is None else COUNTS[min(s.now.count, MANY)]


def enhancement_change(s: Subject) -> str | None:
    before, after = (seen.enhancement if seen.present else None for seen in s.seen)
    if before is None or after is None:
        return None
    return {
        (False, True): "began to enhance",
        (True, False): "stopped enhancing",
        (True, True): "enhances at both studies",
        (False, False): "enhances at neither study",
    }[before != "none", after != "none"]


def mass_effect_change(s: Subject) -> str | None:
    before, after = (seen.mass_effect for seen in s.seen)
    if before is None or after is None:
        return None
    step = _MASS_EFFECT.index(after) - _MASS_EFFECT.index(before)
    return INCREASED if step > 0 else DECREASED if step < 0 else STABLE


def _sizes(s: Subject) -> list[float] | None:
    sizes = [seen.size_mm if seen.present else 0 for seen in s.seen]
    return None if None in sizes else [size or 0 for size in sizes]


def first_appearance(s: Subject) -> str:
    return f"TP{next(at for at, seen in enumerate(s.seen) if seen.present)}"


def peak(s: Subject) -> str | None:
    """Return the timepoint, such as "TP1", at which a subject's lesion is largest.

    Return None if a size is unknown, or if no timepoint is clearly the largest.
    """
    if (sizes := _sizes(s)) is None:
        return None
    runner_up, largest = sorted(sizes)[-2:]
    at = sizes.index(largest)
    rises = (interval_change(seen, s.seen[at]) in (INCREASED, "new") for seen in s.seen[:at])
    falls = (
        interval_change(s.seen[at], seen) in (DECREASED, "resolved") for seen in s.seen[at + 1 :]
    )
    if s.is_from_masks and not (all(rises) and all(falls)):
        return None
    return f"TP{at}" if largest >= runner_up * CRITERIA.clearly_larger else None


def response(s: Subject) -> str | None:
    """Return the RANO category of a lesion from reports, whose one diameter stands for both.

    Return None unless the lesion was measurable and enhanced at baseline, and still enhances or has
    resolved. Also return None if the reports' own words contradict the category.
    """
    sizes, rule = _sizes(s), RULES[RANO]
    if sizes is None or s.seen[0].enhancement in (None, "none"):
        return None
    if s.now.present and s.now.enhancement in (None, "none"):
        return None  # RANO measures only the enhancing part
    if not rule.is_measurable(Diameters(sizes[0], sizes[0])):
        return None
    if not s.now.present:
        return COMPLETE
    if 0 in sizes and not rule.is_measurable(Diameters(sizes[-1], sizes[-1])):
        return None  # a lesion that returns is new, and counts only once it is measurable
    category = rule.category([[[[Diameters(size, size)]] for size in sizes]])
    stated = {seen.change for seen in s.seen[1:]}
    needs = {PROGRESSIVE: {INCREASED, "new", None}, PARTIAL: {DECREASED, None}}
    return category if stated & needs.get(str(category), stated) else None


def _is_plain_at_both(s: Subject) -> bool:
    """Return whether the shown slice has enough of a lesion at both visits to call it the same."""
    shown = [
        seen.place.shown_mm for seen in s.seen if seen.place and seen.place.shown_mm is not None
    ]
    return not shown or min(shown) >= CRITERIA.min_remaining_share * max(shown)


def is_new(s: Subject) -> str | None:
    before, after = s.seen
    unclear = before.present and (after.change == "new" or not _is_plain_at_both(s))
    return None if unclear or not after.present else yes_or_no(not before.present)


def has_gone(s: Subject) -> str | None:
    before, after = s.seen
    unclear = after.present and (after.change == "resolved" or not _is_plain_at_both(s))
    return None if unclear or not before.present else yes_or_no(not after.present)


def yes_or_no(holds: bool) -> str:
    return "yes" if holds else "no"
