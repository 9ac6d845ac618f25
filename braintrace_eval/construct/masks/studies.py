"""This module makes the finding that summarises the lesions at one visit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.construct.facts import Finding, Observation, Plane, Section, Side
from braintrace_eval.construct.masks.doubts import (
    NOT_COVERED,
    OTHER_LABELS,
    TOO_FAINT,
    UNMARKED,
    CannotTellError,
)
from braintrace_eval.construct.masks.scans import (
    AXIAL,
    MaskedScan,
    in_words,
    is_large_enough,
)
from braintrace_eval.construct.stacks import Stacks, shown_shares
from braintrace_eval.construct.templates.answer_rules import MANY
from braintrace_eval.core.errors import count
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import RAS_AXIS, Point
from braintrace_eval.imaging.lesions import Lesion

_PLANES: tuple[Plane, ...] = ("axial", "coronal", "sagittal")


def _candidates_for_largest(lesions: Sequence[Lesion], axis: int, index: int) -> list[Lesion]:
    """Return the sections of `lesions` in one slice that a reader could take for the largest.

    The slice is number `index` along `axis`. `lesions[0]` is the largest lesion, and its section
    comes first in the result.
    """
    own, *others = (lesion.section(axis, index) for lesion in lesions)
    assert own
    return [own] + [
        other
        for other in filter(None, others)
        if len(other.voxels) * CRITERIA.clearly_larger > len(own.voxels)
        or other.diameter_mm > own.diameter_mm
    ]


def _widest(masked: MaskedScan, lesions: Sequence[Lesion]) -> Section | None:
    """Return the slice of a scan in which its largest lesion, `lesions[0]`, is widest.

    The result gives the plane, a point and the diameter. Only axial slices are tried if the slices
    are thick. Slices in which a reader could mistake another lesion for it are skipped. Return None
    if no slice is left.
    """
    sections = [
        (section, plane, index)
        for plane in _PLANES
        for index, section in lesions[0].sections(RAS_AXIS[plane]).items()
        if plane == "axial" or masked.grid.spacing.max() <= 2 * masked.grid.spacing.min()
    ]
    sections.sort(key=lambda each: (-each[0].diameter_mm, each[1] != "axial", -len(each[0].voxels)))
    by_pixels = masked.by_brightness(lesions[0])
    for section, plane, index in sections:
        shown = by_pixels.section(RAS_AXIS[plane], index)
        if shown and len(_candidates_for_largest(lesions, RAS_AXIS[plane], index)) == 1:
            return Section(
                plane=plane,
                point=section.inner_point,
                diameter_mm=section.diameter_mm,
                by_pixels_mm=shown.pieces[0].diameter_mm,
            )
    return None


def _slices_showing(lesion: Lesion) -> NDArray[np.float64]:
    """Return how well each axial slice shows a lesion. It must be long enough there to count."""
    shares = shown_shares(lesion.areas(AXIAL))
    for level, section in lesion.sections(AXIAL).items():
        shares[level] *= is_large_enough(section)
    return shares


def _summarise_lesions(
    masked: MaskedScan, unmarked: Sequence[Lesion]
) -> tuple[Side | None, Observation]:
    """Return the side of a scan's largest lesion, and an observation with its size and the count.

    The side, the size or the lesion count is None if the images leave it uncertain. `unmarked`
    holds possible lesions that the mask may have missed.
    """
    largest = masked.lesions[0]
    seen = [*filter(masked.might_show, masked.lesions), *unmarked]
    counted = [each for each in masked.lesions if masked.shows(each) and is_large_enough(each)]
    own, *rivals = _candidates_for_largest(seen, AXIAL, int(largest.areas(AXIAL).argmax()))
    is_largest = all(
        each.volume_ml * CRITERIA.clearly_larger < largest.volume_ml for each in unmarked
    )
    sides = {masked.side_of(each) for each in (largest, own, *rivals)}
    foci = Stacks.of(masked.grid, 1).levels_cutting(list(map(_slices_showing, counted)), MANY)
    total_ml = sum(lesion.volume_ml for lesion in (*masked.lesions, *masked.fragments))
    fragments = f", and {count(len(masked.fragments), 'fragment')}" if masked.fragments else ""
    observation = Observation(
        study_uid=masked.study.study_uid,
        present=True,
        quote=f"Lesions in the mask: {len(masked.lesions)}{fragments}, of {total_ml:.2f} mL. "
        f"Those that count and stand out: {len(counted)}. The largest is {in_words(largest)}.",
        size_mm=largest.diameter_mm if is_largest else None,
        volume_ml=round(largest.volume_ml, 4),
        count=len(counted) if len(counted) >= min(len(seen), MANY) and foci else None,
        place=masked.place(
            own.inner_point,
            foci=[masked.grid.middle_of_slice(index, AXIAL) for index in foci or ()],
            shown_mm=own.diameter_mm,
            widest=_widest(masked, seen),
        ),
    )
    return sides.pop() if len(sides) == 1 and is_largest else None, observation


def _finding(masked: MaskedScan, side: Side | None, seen: Observation) -> Finding:
    what = f"largest {masked.noun} by volume" if len(masked.lesions) > 1 else masked.noun
    return masked.finding("study", what, [seen], side)


def study_finding(masked: MaskedScan, unmarked: Sequence[Lesion]) -> Finding:
    """Return the finding that describes a scan's largest lesion and the number of lesions.

    `unmarked` holds possible lesions that the mask may have missed. Raise `CannotTellError` if the
    largest lesion is too small or too faint.
    """
    largest = masked.lesions[0]
    if not (masked.shows(largest) and is_large_enough(largest)):
        raise CannotTellError(TOO_FAINT, f"It is {in_words(largest)}.")
    return _finding(masked, *_summarise_lesions(masked, unmarked))


def absence_finding(masked: MaskedScan, point: Point) -> Finding:
    """Return the finding that a scan has no lesion, shown in the axial slice through `point`.

    Raise `CannotTellError` if the scan does not cover the point or seems to show an unmarked
    lesion, or if the mask has other labels and does not mark enhancement.
    """
    if masked.has_other_labels and not masked.is_enhancement:
        raise CannotTellError(OTHER_LABELS)
    if (level := masked.grid.slice_through(point, AXIAL)) is None:
        raise CannotTellError(NOT_COVERED)
    for spot in masked.unmarked_spots:
        if spot.volume_ml >= CRITERIA.large_spot_ml or spot.section(AXIAL, level):
            raise CannotTellError(UNMARKED, f"It is {in_words(spot)}.")
    uid, place = masked.study.study_uid, masked.place(point)
    seen = Observation(study_uid=uid, present=False, quote="The mask is empty.", place=place)
    return _finding(masked, None, seen)
