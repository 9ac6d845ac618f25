"""How facts become answers. Each returns None where the evidence does not settle it."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from math import cbrt

from braintrace_eval.construct.facts import Observation
from braintrace_eval.construct.templates.subjects import Subject

INCREASED, DECREASED, STABLE = DIRECTIONS = ("increased", "decreased", "stable")
GROWING, SHRINKING, UNCHANGED, FLUCTUATING = COURSES = (
    "increasing", "decreasing", "unchanged", "fluctuating",
)  # fmt: skip
SIZES = ("under 10 mm", "10 to 19 mm", "20 to 29 mm", "30 mm or more")
MANY = 4  # foci
QUARTILES = ("lowest quarter", "second quarter", "third quarter", "highest quarter")
RESPONSES = (
    "complete response (CR)", "partial response (PR)", "stable disease (SD)",
    "progressive disease (PD)",
)  # fmt: skip

# A ratio between the two margins is too close to call, and makes no item.
_LESION_MARGINS = (1.1, 1.2)
_STRUCTURE_MARGINS = (1.05, 1.1)
_MASS_EFFECT = ("none", "mild", "marked")


def _direction(before: float, after: float, margins: tuple[float, float]) -> str | None:
    ratio = max(before, after) / min(before, after)
    if ratio <= margins[0]:
        return STABLE
    return None if ratio < margins[1] else INCREASED if after > before else DECREASED


def _masks_agree(before: Observation, after: Observation) -> bool:
    """Whether masks bear out the diameters: a change exceeds a voxel, and the volume agrees."""
    voxel_mm = after.place and after.place.voxel_mm
    if not (voxel_mm and before.size_mm and after.size_mm and before.volume_ml and after.volume_ml):
        return True
    by_diameter = _direction(before.size_mm, after.size_mm, _LESION_MARGINS)
    by_volume = _direction(cbrt(before.volume_ml), cbrt(after.volume_ml), _LESION_MARGINS)
    if by_diameter == STABLE:
        return by_volume in (None, STABLE)
    has_grown = after.volume_ml > before.volume_ml
    return abs(after.size_mm - before.size_mm) > voxel_mm and has_grown == (
        by_diameter == INCREASED
    )


def size_change(before: Observation, after: Observation) -> str | None:
    """The direction of change, by the two sizes or else the report's word. None if they differ."""
    if not (before.present and after.present):
        return None
    stated = after.change if after.change in DIRECTIONS else None
    if before.size_mm is None or after.size_mm is None:
        return stated
    measured = _direction(before.size_mm, after.size_mm, _LESION_MARGINS)
    return measured if stated in (None, measured) and _masks_agree(before, after) else None


def interval_change(before: Observation, after: Observation) -> str | None:
    if before.present and after.present:
        return size_change(before, after)
    return "new" if after.present else "resolved" if before.present else "absent"


def _course(directions: Sequence[str | None]) -> str | None:
    if None in directions:
        return None
    rises, falls = (
        bool({INCREASED, "new"} & {*directions}),
        bool({DECREASED, "resolved"} & {*directions}),
    )
    return (
        FLUCTUATING if rises and falls else GROWING if rises else SHRINKING if falls else UNCHANGED
    )


def _without_drift(course: str | None, overall: str | None) -> str | None:
    """The course, or None if steps too small to count add up to another overall change."""
    expected = {UNCHANGED: STABLE, GROWING: INCREASED, SHRINKING: DECREASED}
    return course if course is None or expected.get(course, overall) == overall else None


def lesion_course(s: Subject) -> str | None:
    course = _course([interval_change(*pair) for pair in pairwise(s.seen)])
    sizes = [seen.size_mm for seen in s.seen if seen.present and seen.size_mm]
    if len(sizes) < 2 or not (s.seen[0].present and s.now.present):
        return course
    return _without_drift(course, _direction(sizes[0], sizes[-1], _LESION_MARGINS))


def structure_change(s: Subject) -> str | None:
    return _direction(s.volumes()[0], s.volumes()[-1], _STRUCTURE_MARGINS)


def structure_course(s: Subject) -> str | None:
    steps = [_direction(a, b, _STRUCTURE_MARGINS) for a, b in pairwise(s.volumes())]
    return _without_drift(_course(steps), structure_change(s))


def asymmetry(s: Subject) -> str | None:
    (right,), (left,) = s.volumes(f"right {s.structure}"), s.volumes(f"left {s.structure}")
    named = {INCREASED: "left larger", DECREASED: "right larger", STABLE: "about equal", None: None}
    return named[_direction(right, left, _STRUCTURE_MARGINS)]


def quartile(s: Subject) -> str | None:
    cuts, (volume,) = s.patient.quartiles.get(s.structure), s.volumes()
    if not cuts or any(abs(volume - cut) < 0.01 * cut for cut in cuts):
        return None
    return QUARTILES[bisect_right(cuts, volume)]


def size_bucket(s: Subject) -> str | None:
    """The lesion's size range. None if a voxel more, as a mask's edge may be, would change it."""
    if not (size := s.now.size_mm):
        return None
    at_most = size + ((s.now.place and s.now.place.voxel_mm) or 0) * 0.99
    buckets = {SIZES[bisect_right((10, 20, 30), mm)] for mm in (size, at_most)}
    return buckets.pop() if len(buckets) == 1 else None


def count_bucket(s: Subject) -> str | None:
    return None if not s.now.count else str(s.now.count) if s.now.count < MANY else "4 or more"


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
    if (sizes := _sizes(s)) is None:
        return None
    runner_up, largest = sorted(sizes)[-2:]
    return f"TP{sizes.index(largest)}" if largest >= runner_up * _LESION_MARGINS[1] else None


def response(s: Subject) -> str | None:
    """The RANO category by squared diameter, for a lesion that enhanced at baseline."""
    sizes = _sizes(s)
    if sizes is None or not s.seen[0].present or s.seen[0].enhancement in (None, "none"):
        return None
    if s.now.present and s.now.enhancement in (None, "none"):
        return None  # what is measured is the enhancing part
    baseline, nadir, latest = sizes[0] ** 2, min(sizes[:-1]) ** 2, sizes[-1] ** 2
    if not latest:
        return RESPONSES[0]
    return RESPONSES[3 if latest >= 1.25 * nadir else 1 if latest <= 0.5 * baseline else 2]


def is_new(s: Subject) -> str | None:
    before, after = s.seen
    unclear = not after.present or (before.present and after.change == "new")
    return None if unclear else yes_or_no(not before.present)


def has_gone(s: Subject) -> str | None:
    before, after = s.seen
    unclear = not before.present or (after.present and after.change == "resolved")
    return None if unclear else yes_or_no(not after.present)


def yes_or_no(holds: bool) -> str:
    return "yes" if holds else "no"
