"""This module makes findings from a change mask, which marks where two visits differ.

The mask gives only the location. The direction of change comes from the image intensities.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from braintrace_eval.construct.facts import Change, Finding, Observation
from braintrace_eval.construct.masks.activity import activity_finding
from braintrace_eval.construct.masks.courses import MAX_PER_CRITERION, corners_around, is_crowded
from braintrace_eval.construct.masks.scans import AXIAL, in_words, is_large_enough, is_speck
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.imaging.change import ScanPair
from braintrace_eval.imaging.contrast import MIN_CONTRAST, Surroundings, widened
from braintrace_eval.imaging.lesions import Lesion, lesions_in

_SEARCH_MARGIN_MM = 12  # how far around a region to search for the rest of its lesion
_MIN_REGION_MM = 5


@dataclass(frozen=True, eq=False)
class ChangedRegion:
    """A changed region is one connected part of a change mask.

    Its timeline has two scans, on the grid of the later scan.
    """

    region: Lesion
    timeline: Timeline

    @cached_property
    def seen(self) -> ScanPair:
        """Return the image patches around this changed region at the earlier and the later visit.

        On a T1 without contrast they are inverted, so that a lesion is always bright.
        """
        seen = ScanPair.around(self.region, self.timeline.pair(0, 1), margin_mm=_SEARCH_MARGIN_MM)
        is_dark = self.timeline.reference.series.kind == "t1w"
        return seen.inverted() if is_dark else seen

    @cached_property
    def level(self) -> int:
        """Return the index of the axial slice in which this changed region is largest."""
        return int(self.region.areas(AXIAL).argmax())

    @cached_property
    def direction(self) -> Change | None:
        """Return "increased" or "decreased" for this changed region's lesion, or None if unclear.

        Fluid that has only moved counts as neither.
        """
        ways: dict[Change, ScanPair] = {"increased": self.seen, "decreased": self.seen.reversed()}
        for direction, seen in ways.items():
            in_slice = seen.place & seen.in_slice(self.level)
            if (
                seen.is_covered
                and np.nanmedian(seen.after[in_slice]) >= MIN_CONTRAST
                and seen.has_brightened()
                and seen.has_brightened(self.level)
            ):
                return direction
        return None

    def _lesions(self, at: int) -> list[Lesion]:
        """Return the bright lesions at this changed region, on scan 0 (earlier) or 1 (later).

        Specks are omitted. Return an empty list if the bright area reaches the edge of the patch,
        as when it runs into the cortex.
        """
        seen = self.seen
        values = seen.after if at else seen.before
        brighter = seen.after if self.direction == "increased" else seen.before
        is_bright = values > np.nanmedian(brighter[seen.place]) / 2
        whole = ndimage.binary_propagation(is_bright & widened(seen.place), mask=is_bright)
        if whole.sum() > whole[1:-1, 1:-1, 1:-1].sum():
            return []
        parts = (
            Lesion(part.voxels + seen.low, self.region.grid)
            for part in lesions_in(whole, seen.patch)
        )
        return [part for part in parts if not is_speck(part)]

    def _track(self, outlines: Sequence[list[Lesion]], change: Change) -> Track | None:
        """Build a lesion's track from its outlines at the two visits.

        Return None unless the image intensities confirm `change`, and the track's best slice cuts
        this changed region.
        """
        scans = []
        for at, masked in enumerate(self.timeline.scans):
            in_scan = self.region.grid.moved(self.timeline.transforms[at])
            scans.append(replace(masked, lesions=[Lesion(e.voxels, in_scan) for e in outlines[at]]))
        timeline = replace(self.timeline, scans=scans)
        track = Track(timeline, timeline.placed)
        is_confirmed = any(timeline.placed) and track.change(0, 1) == change
        return track if is_confirmed and self.region.section(AXIAL, track.level) else None

    @cached_property
    def track(self) -> Track | None:
        """Return the track of the lesion in this region, or None if its change is uncertain.

        The lesion must clearly appear, resolve, grow or shrink.
        """
        if self.direction is None:
            return None
        if self.direction == "increased":
            whole = self._track([[], [self.region]], "new")
        else:
            whole = self._track([[self.region], []], "resolved")
        if whole:
            return whole
        before, after = self._lesions(0), self._lesions(1)
        return self._track([before, after], self.direction) if before and after else None


def _signal_finding(changed: ChangedRegion, others: list[ChangedRegion]) -> Finding | None:
    """Return the finding that abnormal signal increased or decreased in a changed region.

    Return None if the direction is unclear, the region is too small, or its box is crowded by
    regions that did not change in the same direction.
    """
    timeline, region = changed.timeline, changed.region
    section = region.section(AXIAL, changed.level)
    assert section
    corners = corners_around(section, changed.level)
    rivals = [other.region for other in others if other.direction != changed.direction]
    has_rivals = is_crowded(corners, rivals, len(section.voxels))
    if not changed.direction or section.diameter_mm < _MIN_REGION_MM or has_rivals:
        return None
    observations = []
    for at, masked in enumerate(timeline.scans):
        in_scan = Lesion(region.voxels, region.grid.moved(timeline.transforms[at]))
        brightness = Surroundings.of(in_scan, masked.head).contrast.inside
        marked = f"The change mask's region is {in_words(region)}. " * at
        observations.append(
            Observation(
                study_uid=masked.study.study_uid,
                present=True,
                quote=f"{marked}The scan is {brightness:.2f} times the brain's median there.",
                change=changed.direction if at else None,
                place=timeline.place(
                    at, region.grid.middle_of_slice(changed.level, AXIAL), corners=corners
                ),
            )
        )
    return timeline.reference.finding("signal", "abnormal signal", observations)


@dataclass(frozen=True, eq=False)
class ChangeMask:
    """This class derives findings from a change mask and the two scans that it compares."""

    timeline: Timeline

    @cached_property
    def regions(self) -> list[ChangedRegion]:
        marked = self.timeline.reference.lesions
        return [ChangedRegion(each, self.timeline) for each in marked if not is_speck(each)]

    @property
    def _regions_to_ask_about(self) -> list[ChangedRegion]:
        return [each for each in self.regions if each.direction][: 2 * MAX_PER_CRITERION]

    def signal_findings(self) -> Iterator[Finding]:
        """Return findings of more or less abnormal signal for this change mask's largest regions.

        At most eight regions with a clear direction are considered. Small or crowded ones are
        skipped.
        """
        found = (_signal_finding(each, self.regions) for each in self._regions_to_ask_about)
        return filter(None, found)

    def tracks(self) -> Iterator[Track]:
        """Yield the tracks of the clearly changed lesions in this change mask's largest regions.

        A track is skipped if other changed regions crowd its box.
        """
        for track in filter(None, (each.track for each in self._regions_to_ask_about)):
            corners = corners_around(track.whole, track.level)
            rivals = [each.region for each in self.regions if each.track is not track]
            if not is_crowded(corners, rivals, track.whole.areas(AXIAL)[track.level]):
                yield track

    def activity(self) -> Finding:
        """Return the finding that counts the new or enlarging lesions in this change mask.

        Raise `CannotTellError` if an uncertain region could change the answer.
        """
        active: list[Track] = []
        in_doubt = []
        if not any(
            each.direction for each in self.regions
        ):  # the images confirm none of the regions
            return activity_finding(self.timeline, 1, [], [each.region for each in self.regions])
        for each in self.regions:
            if each.direction == "decreased" or each.seen.is_no_larger:
                continue
            track = each.track if is_large_enough(each.region) else None
            # Two regions may be the two ends of one lesion.
            patches = (other.comparison(0, 1).patch for other in active)
            if track and not any(track.whole.mask_on(patch).any() for patch in patches):
                active.append(track)
            else:
                in_doubt.append(each.region)
        return activity_finding(self.timeline, 1, active, in_doubt)
