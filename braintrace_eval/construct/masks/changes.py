"""This module finds the places that a change mask can ask about: changed ones, and controls.

The mask gives only the location. The direction of change comes from the image intensities. One
region can hold several changes, such as a new lesion beside one that has faded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from braintrace_eval.construct.masks.boxes import area_in_box, box_around, is_crowded
from braintrace_eval.construct.masks.doubts import (
    MIXED,
    NO_DIRECTION,
    NOT_COVERED,
    SPECK,
    TOO_NARROW,
    CannotTellError,
)
from braintrace_eval.construct.masks.scans import AXIAL, is_speck
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.imaging.change import Change
from braintrace_eval.imaging.contrast import Region, Surroundings, widened
from braintrace_eval.imaging.criteria import CRITERIA, Direction
from braintrace_eval.imaging.grid import Box
from braintrace_eval.imaging.lesions import Lesion, lesions_in
from braintrace_eval.imaging.scan_pair import ScanPair
from braintrace_eval.imaging.spots import bright_spots, without_thin_parts

_WITHIN_SLICE = np.ones((2, 2, 1), bool)


def _area(region: Region, pair: ScanPair) -> float:
    """Return the area in mm² of a mask in one slice of a pair's patch, without single voxels."""
    solid = ndimage.binary_opening(region, _WITHIN_SLICE)
    return float(solid.sum() * pair.patch.spacing[:AXIAL].prod())


def _pieces(region: Region, pair: ScanPair, timeline: Timeline) -> list[Lesion]:
    """Split a mask on a pair's patch into lesions on a timeline's grid, without specks."""
    found = (Lesion(e.voxels + pair.low, timeline.grid) for e in lesions_in(region, pair.patch))
    return [each for each in found if not is_speck(each)]


@dataclass(frozen=True, eq=False)
class Place:
    """A place is a box in one slice, in which signal plainly increased, decreased or stayed.

    Its timeline has two scans, on the grid of the later scan.
    """

    timeline: Timeline
    seen: ScanPair  # inverted where lesions are dark
    part: Lesion  # the tissue that changed, or the bright spot that did not
    direction: Direction
    level: int
    corners: Box
    regions: list[Lesion] = field(default_factory=list)  # of the change mask, or the control itself

    def _outlines(self, at: int) -> list[Lesion]:
        """Return the bright lesions at this place, on scan 0 (earlier) or 1 (later).

        Return an empty list if the bright area reaches the edge of the patch, as when it runs into
        the cortex.
        """
        seen, part = self.seen, self.part.mask_on(self.seen.patch)
        brighter = seen.before if self.direction == "decreased" else seen.after
        is_bright = (seen.after if at else seen.before) > seen.contrast_in(brighter, part) / 2
        whole = ndimage.binary_propagation(is_bright & widened(part), mask=is_bright)
        return (
            []
            if whole.sum() > whole[1:-1, 1:-1, 1:-1].sum()
            else _pieces(whole, seen, self.timeline)
        )

    def _track(self, outlines: Sequence[list[Lesion]], change: Change) -> Track | None:
        """Build a track from a lesion's outlines at both visits, if the images confirm `change`."""
        scans = [
            replace(masked, lesions=[self.timeline.in_scan(each, at) for each in outlines[at]])
            for at, masked in enumerate(self.timeline.scans)
        ]
        timeline = replace(self.timeline, scans=scans)
        track = Track(timeline, timeline.placed)
        is_confirmed = any(timeline.placed) and track.change(0, 1) == change
        return track if is_confirmed and self.part.section(AXIAL, track.level) else None

    @cached_property
    def track(self) -> Track | None:
        """Return the track of the lesion at this place, or None if its change is uncertain."""
        if self.direction == "stable":
            return self._track([[self.part], [self.part]], "stable")
        if self.direction == "increased":
            whole = self._track([[], [self.part]], "new")
        else:
            whole = self._track([[self.part], []], "resolved")
        if whole:
            return whole
        before, after = self._outlines(0), self._outlines(1)
        is_one_lesion = len(before) == len(after) == 1
        return self._track([before, after], self.direction) if is_one_lesion else None

    @property
    def stands_alone(self) -> bool:
        """Return whether this place's lesion is the only obvious bright spot in its box.

        A change mask does not mark unchanged lesions, so only the images can show a neighbour.
        """
        assert self.track
        seen, corners = self.seen, self.track.corners
        own = self.track.whole.mask_on(seen.patch)
        strength = max(seen.contrast_in(each, own) for each in (seen.before, seen.after))
        floor = max(CRITERIA.min_spot_contrast, CRITERIA.trace_contrast_share * strength)
        elsewhere = seen.in_box(corners) & ~widened(own)
        others = max(_area(elsewhere & (each > floor), seen) for each in (seen.before, seen.after))
        return not is_crowded(area_in_box(corners, [self.track.whole]), others)


def _has_plainly_gained(pair: ScanPair, part: Region, box: Region) -> bool:
    """Return whether a part of a slice gained so much signal that its whole lesion plainly did.

    Another protocol can make all lesions brighter, and so widen their edges.
    """
    is_bright = box & (pair.after > np.nanmedian(pair.after[part]) / 2)
    lesion = ndimage.binary_propagation(part & is_bright, mask=is_bright)
    before, after = (np.nansum(each[lesion]) for each in (pair.before, pair.after))
    return bool(
        np.median(pair.brightening[part]) >= CRITERIA.min_spot_contrast
        and pair.clearly_brightened[part].mean() >= CRITERIA.min_changed_share
        and after >= CRITERIA.min_signal_ratio * before
    )


def _is_mixed(pair: ScanPair, part: Region, box: Region) -> bool:
    """Return whether a box lost so much signal elsewhere that a part's gain does not decide."""
    lost = _area(box & pair.reversed().clearly_brightened, pair)
    before, after = (v[box & (v > CRITERIA.min_contrast)].sum() for v in (pair.before, pair.after))
    return bool(
        lost > CRITERIA.max_opposite_share * _area(box & part, pair)
        or after < CRITERIA.volume_margins[1] * before
    )


def _changed_place(timeline: Timeline, seen: ScanPair, part: Lesion, direction: Direction) -> Place:
    """Return the place that shows a changed part best, or raise `CannotTellError`."""
    gaining = seen if direction == "increased" else seen.reversed()
    own, reasons = part.mask_on(seen.patch), []
    sections = part.sections(AXIAL)
    gains = {at: gaining.brightening[own & seen.in_slices([at])] for at in sections}
    solid = without_thin_parts(own, seen.patch)
    for level in sorted(sections, key=lambda at: -round(float(gains[at].sum()), 3)):
        section = sections[level].pieces[0]
        corners, inside = box_around([section]), section.mask_on(seen.patch)
        box = seen.in_box(corners)
        if section.diameter_mm < CRITERIA.min_signal_mm or not (solid & inside).any():
            reasons.append(TOO_NARROW)
        elif not _has_plainly_gained(gaining, inside, box):
            reasons.append(NO_DIRECTION)
        elif _is_mixed(gaining, own, box):
            reasons.append(MIXED)
        else:
            return Place(timeline, seen, part, direction, level, corners)
    raise CannotTellError(reasons[0])


@dataclass(frozen=True, eq=False)
class ChangeMask:
    """This class finds the places of a change mask, in the two scans that it compares."""

    timeline: Timeline
    unclear: dict[Lesion, str] = field(default_factory=dict)  # why a region gives no place

    @property
    def regions(self) -> list[Lesion]:
        return self.timeline.reference.lesions

    def seen(self, site: Lesion) -> ScanPair:
        """Return both scans around a site and its box. Lesions are bright, even on a plain T1."""
        others = [each for each in self.regions if each is not site]
        seen = ScanPair.around(site, self.timeline.pair(0, 1), others, CRITERIA.box_mm * 0.6)
        return seen.inverted() if self.timeline.reference.has_dark_lesions else seen

    def _places_in(self, region: Lesion) -> list[Place]:
        """Return the changed places in one region of the mask, or raise `CannotTellError`."""
        if is_speck(region):
            raise CannotTellError(SPECK)
        if not (seen := self.seen(region)).is_covered:
            raise CannotTellError(NOT_COVERED)
        ways: dict[Direction, ScanPair] = {"increased": seen, "decreased": seen.reversed()}
        parts = [
            (part, direction)
            for direction, way in ways.items()
            for part in _pieces((way.brightening > 0) & seen.place, seen, self.timeline)
        ]
        places, reasons = [], []
        for part, direction in sorted(parts, key=lambda each: -len(each[0].voxels)):
            try:
                places.append(_changed_place(self.timeline, seen, part, direction))
            except CannotTellError as doubt:
                reasons.append(doubt.reason)
        if not places:
            raise CannotTellError(next(iter(reasons), NO_DIRECTION))
        return places

    @cached_property
    def changed(self) -> list[Place]:
        """Return the changed places. Regions that share a box and a direction share one place."""
        found: list[Place] = []
        for region in self.regions:
            try:
                places = self._places_in(region)
            except CannotTellError as doubt:
                self.unclear[region] = doubt.reason
                continue
            for place in places:
                alike = (each for each in found if each.direction == place.direction)
                same = next((e for e in alike if area_in_box(e.corners, [place.part])), None)
                found += [] if same else [place]
                (same or place).regions.append(region)
        return found

    def _control(self, spot: Lesion) -> Place | None:
        level = int(spot.areas(AXIAL).argmax())
        section = spot.section(AXIAL, level)
        assert section
        corners = box_around([section])
        own_mm2 = area_in_box(corners, [section])
        if section.diameter_mm < CRITERIA.min_lesion_mm or is_crowded(
            own_mm2, area_in_box(corners, self.regions)
        ):
            return None
        seen = self.seen(spot)
        is_marked = (widened(widened(seen.place)) & seen.elsewhere).any()
        changed = seen.clearly_brightened | seen.reversed().clearly_brightened
        if is_marked or is_crowded(own_mm2, _area(seen.in_box(corners) & changed, seen)):
            return None
        earlier = Surroundings.of(self.timeline.in_scan(spot, 0), self.timeline.scans[0].head)
        if earlier.contrast.difference < CRITERIA.min_spot_contrast:  # it would look new
            return None
        place = Place(self.timeline, seen, spot, "stable", level, corners, [spot])
        return place if place.track else None

    def controls(self) -> Iterator[Place]:
        """Yield the bright spots that the mask leaves unmarked, and the images show unchanged.

        Without them, every question would have a change, and false alarms could not be measured.
        Only FLAIR is searched, because fluid and vessels are bright on other sequences.
        """
        later, boxes = self.timeline.reference, list[Box]()
        # If the images confirm none of a mask's regions, it cannot be trusted to be complete.
        if later.series.kind != "flair" or (self.regions and not self.changed):
            return
        spots = bright_spots(
            later.head, later.brain, self.regions, may_be_rings=False, leniently=True
        )
        for spot in sorted(spots, key=lambda each: -len(each.voxels)):
            if not any(area_in_box(box, [spot]) for box in boxes) and (
                place := self._control(spot)
            ):
                boxes.append(place.corners)
                yield place
