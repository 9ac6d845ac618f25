"""This module measures enhancing tumour in axial slices, and classifies its response by size.

The rules are RANO's for glioma (Wen et al., 2010; kept in RANO 2.0, 2023), and RANO-BM's for
metastases (Lin et al., 2015).
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from braintrace_eval.construct.facts import Finding, Observation, Section
from braintrace_eval.construct.masks.doubts import (
    LOST_TRACK,
    NO_TARGET,
    NOT_COVERED,
    TOO_CLOSE,
    CannotTellError,
)
from braintrace_eval.construct.masks.scans import AXIAL, CLEARLY_LARGER, MaskedScan, in_words
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.construct.templates.answer_rules import RANO, RANO_BM, RESPONSES
from braintrace_eval.imaging.contrast import refined_by_brightness
from braintrace_eval.imaging.lesions import Lesion, perpendicular_span, widest_span

COMPLETE, PARTIAL, STABLE, PROGRESSIVE = RESPONSES

_MEASURABLE_MM, _THICK_SLICE_MM = 10, 5
_MEASURABLE_ML = 0.5  # the volume of a sphere 10 mm across
_MIN_SOLID_SHARE = 0.3  # below this, it is a rim around a cyst or cavity, and not measurable
_READER_TOLERANCE = (
    1.04  # the factor by which a reader's diameters may differ from the computed ones
)


class Diameters(NamedTuple):
    """This tuple holds a lesion's longest and perpendicular diameters (mm) in one axial slice."""

    longest: float
    perpendicular: float
    solid: float = 1  # the fraction of the section's convex hull that enhances
    level: int = 0

    def times(self, factor: float) -> "Diameters":
        return self._replace(
            longest=self.longest * factor, perpendicular=self.perpendicular * factor
        )

    def plus(self, mm: float) -> "Diameters":
        return self._replace(longest=self.longest + mm, perpendicular=self.perpendicular + mm)

    @property
    def product(self) -> float:
        return self.longest * self.perpendicular


class Rule(NamedTuple):
    """A rule holds the thresholds of one set of response criteria, such as RANO."""

    size: Callable[[Diameters], float]
    min_perpendicular_mm: float  # the smallest perpendicular diameter of a measurable lesion
    max_targets: int
    partial: float  # partial response: at most this fraction of the baseline's sum
    progressive: float  # progression: at least this multiple of the smallest sum so far
    min_growth_mm: float


RULES = {
    RANO: Rule(lambda each: each.product, 10, 3, 0.5, 1.25, 0),
    RANO_BM: Rule(lambda each: each.longest, 5, 5, 0.7, 1.2, 5),
}
Sizes = Sequence[Sequence[Diameters]]  # by visit, then by target lesion


def _solid_share(section: Lesion) -> float:
    """Return the fraction of an axial section's convex hull that the mask fills."""
    corners = section.voxels[:, None, :AXIAL] + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    return float(len(section.voxels) / ConvexHull(corners.reshape(-1, 2)).volume)


def diameters_of(lesion: Lesion) -> Diameters:
    """Return a lesion's longest and perpendicular diameters in mm, between voxel centres.

    They are measured in the axial slice where their product is greatest. The result also gives that
    slice's index, and how solid the lesion is there.
    """
    voxel_mm = float(lesion.grid.spacing[:AXIAL].max())
    sections = lesion.sections(AXIAL)
    found = (
        Diameters(
            widest_span(each.positions), perpendicular_span(each.positions, voxel_mm), level=at
        )
        for at, each in sections.items()
    )
    widest = max(found, key=lambda each: (round(each.product, 1), len(sections[each.level].voxels)))
    return widest._replace(solid=_solid_share(sections[widest.level]))


def _is_measurable(lesion: Lesion, rule: Rule) -> bool | None:
    """Return whether a lesion is measurable under a response rule, or None if it is borderline.

    A lesion is borderline if one voxel would change the result. A large lesion is also borderline
    if it is only a rim, or lies in only one slice.
    """
    *in_plane, thickness = lesion.grid.spacing
    min_mm = 2 * thickness if thickness > _THICK_SLICE_MM else _MEASURABLE_MM
    inner = diameters_of(lesion)
    if inner.solid < _MIN_SOLID_SHARE or len(lesion.sections(AXIAL)) < 2:
        return None if inner.longest + max(in_plane) >= min_mm else False
    verdicts = {
        bool(
            each.longest >= min_mm
            and each.perpendicular >= rule.min_perpendicular_mm * min_mm / _MEASURABLE_MM
        )
        for each in (inner, inner.plus(max(in_plane)))
    }
    return verdicts.pop() if len(verdicts) == 1 else None


def _category_by_size(sizes: Sizes, rule: Rule) -> str:
    """Classify the last visit under a response rule as progression, partial response or stable.

    `sizes` holds the diameters of each target lesion at each visit.
    """
    sums = [sum(map(rule.size, targets)) for targets in sizes]
    nadir = int(np.argmin(sums[:-1]))
    growth = max(
        now.longest - then.longest for now, then in zip(sizes[-1], sizes[nadir], strict=True)
    )
    is_longer = growth >= rule.min_growth_mm or not rule.min_growth_mm
    if sums[-1] and sums[-1] >= rule.progressive * sums[nadir] and is_longer:
        return PROGRESSIVE
    return PARTIAL if sums[-1] <= rule.partial * sums[0] else STABLE


def _three_measurements(track: Track, at: int) -> tuple[Diameters, Diameters, Diameters]:
    """Return the diameters of a track's lesion at visit `at`, measured in three ways.

    The results are from the mask, from the image intensities, and from the mask without necrosis.
    They are zero if the lesion is not marked at that visit.
    """
    masked = track.timeline.scans[at]
    if not track.parts[at]:
        return Diameters(0, 0), Diameters(0, 0), Diameters(0, 0)
    (lesion,), half_voxel = track.own(at), float(masked.grid.spacing[:AXIAL].mean()) / 2
    by_mask = diameters_of(lesion).plus(half_voxel)
    by_pixels = diameters_of(refined_by_brightness(lesion, masked.head, masked.lesions))
    return by_mask, by_pixels.plus(half_voxel), by_mask.times(by_mask.solid**0.5)


def _certain_category(targets: Sequence[Track], last: int, rule: Rule) -> str | None:
    """Return the response category of the target lesions under a rule at visit `last`, or None.

    The result is None unless each target is in one piece, every way of measuring gives the same
    category, and the image intensities confirm it.
    """
    if any(len(track.parts[at]) > 1 for track in targets for at in range(last + 1)):
        return None
    ways = [[_three_measurements(track, at) for track in targets] for at in range(last + 1)]
    categories = set()
    for way, margin in product(range(3), (1 / _READER_TOLERANCE, _READER_TOLERANCE)):
        *earlier, latest = ([each[way] for each in study] for study in ways)
        categories.add(_category_by_size([*earlier, [each.times(margin) for each in latest]], rule))
    if len(categories) > 1:
        return None
    category = categories.pop()
    if category == PROGRESSIVE:
        has_grown = any(t.change(at, last) == "increased" for t in targets for at in range(last))
        return category if has_grown else None
    changes = {track.change(0, last) for track in targets}
    if category == PARTIAL:
        return category if changes & {"decreased", "resolved"} else None
    return None if None in changes else category


def _targets(tracks: Sequence[Track], rule: Rule) -> list[Track]:
    """Return the target lesions among `tracks`: those that are measurable at baseline under a rule.

    Return an empty list if a reader might choose different targets, because a lesion is borderline
    or there are too many.
    """
    at_baseline = {t: _is_measurable(t.own(0)[0], rule) for t in tracks if t.parts[0]}
    targets = [track for track, is_measurable in at_baseline.items() if is_measurable]
    return [] if None in at_baseline.values() or len(targets) > rule.max_targets else targets


def _response(tracks: Sequence[Track], last: int, rule: Rule) -> str | None:
    """Return the response category of a patient's lesion tracks under a rule at visit `last`.

    Return None if there is no target lesion, or if the category is uncertain.
    """
    if not (targets := _targets(tracks, rule)):
        return None
    present = [track for track in tracks if track.parts[last]]
    if any(not track.parts[at] for track in present for at in range(last)):
        return PROGRESSIVE  # a new lesion
    if not present:
        return COMPLETE
    others = (track for track in present if track not in targets)
    if any(track.change(0, last) not in ("stable", "decreased") for track in others):
        return None  # progression of a non-target lesion is a matter of clinical judgement
    return _certain_category(targets, last, rule)


def _sizes_in_words(tracks: Sequence[Track], at: int) -> str:
    sizes = [diameters_of(part) for track in tracks for part in track.own(at)]
    listed = "; ".join(f"{each.longest:.0f} × {each.perpendicular:.0f} mm" for each in sizes)
    return f"Enhancing: {listed or 'nothing'}."


def _require_every_lesion(timeline: Timeline, seen: Sequence[Track], last: int) -> None:
    """Raise `CannotTellError` unless a timeline's lesions are all accounted for up to visit `last`.

    Each track in `seen` has to be clearly visible or certainly absent at each visit. No unmarked
    spot may be growing, and the common grid has to cover every visible lesion.
    """
    for track, at in product(seen, range(last + 1)):
        if track.may_have_moved(seen) or not (track.is_shown(at) or track.is_absent(at)):
            raise CannotTellError(LOST_TRACK, f"It is at most {max(track.volumes):.3f} mL.")
    has_none = not any(track.parts[last] for track in seen)
    for spot in timeline.scans[last].unmarked_spots if has_none else ():
        if spot.volume_ml >= _MEASURABLE_ML:  # a smaller one that has not grown is likely a vein
            raise CannotTellError(LOST_TRACK, f"It is {in_words(spot)}.")
    for spot in (spot for at in range(1, last + 1) for spot in timeline.unmarked_growth(at)):
        raise CannotTellError(LOST_TRACK, f"It is {in_words(spot)}.")
    if not timeline.holds_every_lesion:
        raise CannotTellError(NOT_COVERED)


def response_finding(timeline: Timeline, tracks: Sequence[Track], last: int) -> Finding:
    """Return the finding with the RANO and RANO-BM response of the lesion `tracks` at visit `last`.

    The baseline is the timeline's first visit. Raise `CannotTellError` if neither rule gives a
    certain category.
    """
    studies = range(last + 1)
    seen = [track for track in tracks if any(map(track.might_be_seen, studies))]
    if not any(_targets(seen, rule) for rule in RULES.values()):
        raise CannotTellError(NO_TARGET)
    _require_every_lesion(timeline, seen, last)
    responses = {name: _response(seen, last, rule) for name, rule in RULES.items()}
    if not any(responses.values()):
        raise CannotTellError(TOO_CLOSE)
    levels = sorted(
        {diameters_of(part).level for t in seen for at in studies for part in t.placed(at)}
    )
    foci = [timeline.grid.middle_of_slice(level, AXIAL) for level in levels]
    observations = [
        Observation(
            study_uid=timeline.scans[at].study.study_uid,
            present=any(track.parts[at] for track in seen),
            quote=_sizes_in_words(seen, at),
            place=timeline.place(at, foci[0], foci=foci),
            responses={name: r for name, r in responses.items() if r} if at == last else None,
        )
        for at in studies
    ]
    return timeline.reference.finding("response", "enhancing lesion", observations)


def target_finding(masked: MaskedScan) -> Finding | None:
    """Return the finding with the two diameters of a scan's largest enhancing lesion.

    Return None if there is no such lesion, if it is faint or not measurable, or if its slice holds
    another of similar size.
    """
    if not (masked.lesions and masked.shows(largest := masked.lesions[0])):
        return None
    if not _is_measurable(largest, RULES[RANO]):
        return None
    sizes = diameters_of(largest)
    others = masked.lesions[1:] + masked.unmarked_spots
    rivals = filter(None, (other.section(AXIAL, sizes.level) for other in others))
    by_pixels = refined_by_brightness(largest, masked.head, masked.lesions).section(
        AXIAL, sizes.level
    )
    if not by_pixels or any(
        diameters_of(r).product * CLEARLY_LARGER > sizes.product for r in rivals
    ):
        return None
    point = masked.grid.middle_of_slice(sizes.level, AXIAL)
    section = Section(
        plane="axial",
        point=point,
        diameter_mm=round(sizes.longest, 1),
        perpendicular_mm=round(sizes.perpendicular, 1),
        by_pixels_mm=by_pixels.diameter_mm,
    )
    seen = Observation(
        study_uid=masked.study.study_uid,
        present=True,
        quote=f"It is {sizes.longest:.0f} × {sizes.perpendicular:.0f} mm in this slice.",
        place=masked.place(point, widest=section),
    )
    return masked.finding("target", "largest enhancing lesion", [seen])
