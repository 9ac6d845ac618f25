"""This module follows lesions across registered visits, and checks each change in the images.

A track is one lesion over time. Arguments named `at`, `earlier` and `later` are indices into a
timeline's scans.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from braintrace_eval.construct.facts import Change, FindingLocation
from braintrace_eval.construct.masks.boxes import box_around
from braintrace_eval.construct.masks.doubts import NOT_ABSENT, NOT_COVERED
from braintrace_eval.construct.masks.scans import AXIAL, MaskedScan, is_large_enough, is_speck
from braintrace_eval.imaging.change import Outline, Size, classify_change
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import Box, Grid, Matrix, Point
from braintrace_eval.imaging.lesions import Lesion, as_one
from braintrace_eval.imaging.scan_pair import RegisteredScan, ScanPair


@dataclass(frozen=True, eq=False)
class Timeline:
    """A timeline holds a patient's scans of one kind, oldest first, registered to a common grid.

    The common grid is the voxel grid of the `reference` scan.
    """

    scans: Sequence[MaskedScan]
    reference: MaskedScan
    transforms: Sequence[Matrix]  # for each scan, maps a point (RAS mm) from the reference to it

    @property
    def grid(self) -> Grid:
        return self.reference.grid

    def grid_in(self, at: int) -> Grid:
        """Return this timeline's common grid, in the coordinates of its scan at index `at`."""
        return self.grid.moved(self.transforms[at])

    def in_scan(self, lesion: Lesion, at: int) -> Lesion:
        """Transform a lesion from this timeline's common grid into the coordinates of scan `at`."""
        return Lesion(lesion.voxels, self.grid_in(at))

    @cached_property
    def placed(self) -> list[dict[Lesion, Lesion]]:
        """Return, per scan of this timeline, a map from its lesions to copies on the common grid.

        The copies have their holes filled. Specks, and lesions that lie outside the common grid,
        are omitted.
        """
        return [
            {
                lesion: Lesion(moved.voxels, self.grid)
                for lesion in masked.lesions
                if not is_speck(lesion) and (moved := lesion.filled.on(self.grid_in(at)))
            }
            for at, masked in enumerate(self.scans)
        ]

    @property
    def holds_every_lesion(self) -> bool:
        """Return whether this timeline's common grid covers each lesion that a reader may see."""
        return all(
            lesion in placed or not masked.might_show(lesion)
            for masked, placed in zip(self.scans, self.placed, strict=True)
            for lesion in masked.lesions
        )

    def pair(self, earlier: int, later: int) -> tuple[RegisteredScan, RegisteredScan]:
        first, second = (
            RegisteredScan(self.scans[n].head, self.transforms[n]) for n in (earlier, later)
        )
        return first, second

    def unmarked_growth(self, at: int) -> list[Lesion]:
        """Return the unmarked bright spots at visit `at` that may be new or larger than before."""
        return self.growing(at, self.scans[at].spots)

    def growing(self, at: int, spots: Iterable[Lesion]) -> list[Lesion]:
        """Return those spots of scan `at` that may be new or larger than at the previous visit."""
        grid, pair = self.grid_in(at), self.pair(at - 1, at)
        return [
            spot
            for spot in spots
            if not (placed := spot.on(grid))
            or ScanPair.around(Lesion(placed.voxels, self.grid), pair).may_have_gained
        ]

    def place(self, at: int, point: Point, **more: object) -> FindingLocation:
        """Return a finding's location at visit `at`, for a point (RAS mm) in the reference scan."""
        return self.scans[at].place(point, frame=self.reference.series.name, **more)


@dataclass(frozen=True, eq=False)
class Track:
    """A track is one lesion, followed across the visits of a timeline.

    At each visit the lesion has no part, one part, or several parts that merge or split over time.
    """

    timeline: Timeline
    parts: Sequence[Mapping[Lesion, Lesion]]  # per visit: native grid -> common grid
    _changes: dict[tuple[int, int], Change | None] = field(default_factory=dict, init=False)
    _comparisons: dict[tuple[int, int], ScanPair] = field(default_factory=dict, init=False)

    def own(self, at: int) -> list[Lesion]:
        """Return the parts of this track's lesion at visit `at`, on that scan's native grid."""
        return list(self.parts[at])

    def placed(self, at: int) -> list[Lesion]:
        """Return the parts of this track's lesion at visit `at`, on the timeline's common grid."""
        return list(self.parts[at].values())

    @cached_property
    def whole(self) -> Lesion:
        """Return the union of this track's voxels over all visits, on the common grid."""
        together = as_one([part for parts in self.parts for part in parts.values()])
        return Lesion(np.unique(together.voxels, axis=0), together.grid)

    @cached_property
    def volumes(self) -> list[float]:
        """Return the volume of this track's lesion at each visit, in mL, or 0 if unmarked."""
        return [sum(part.volume_ml for part in parts) for parts in self.parts]

    @cached_property
    def level(self) -> int:
        """Return the index of the common grid's axial slice that best shows this track's lesion.

        The slice cuts the lesion at as many visits as possible. Among such slices, it maximises the
        lesion's area at the worst visit, relative to the largest section at that visit.
        """
        areas = np.array([as_one([*parts.values()]).areas(AXIAL) for parts in self.parts if parts])
        shares = areas / areas.max(1, keepdims=True)
        return int(np.lexsort((shares.sum(0), shares.min(0), (shares > 0).sum(0)))[-1])

    @cached_property
    def corners(self) -> Box:
        """Return the box that marks this track's lesion in its best slice."""
        sections = (as_one([*p.values()]).section(AXIAL, self.level) for p in self.parts if p)
        return box_around(list(filter(None, sections)))

    def is_dark(self, at: int) -> bool:
        """Return whether this track's lesion is darker than its surroundings at visit `at`."""
        masked = self.timeline.scans[at]
        contrasts = (masked.contrasts[part].difference for part in self.own(at)[:1])
        return masked.lesions_may_be_dark and any(each < 0 for each in contrasts)

    def is_shown(self, at: int) -> bool:
        """Return whether this track's lesion is clearly visible at visit `at`.

        Its largest part must be large enough, and must stand out from the surrounding tissue.
        """
        largest = self.own(at)[:1]
        return any(is_large_enough(e) and self.timeline.scans[at].shows(e) for e in largest)

    @property
    def is_ever_shown(self) -> bool:
        return any(map(self.is_shown, range(len(self.parts))))

    def might_be_seen(self, at: int) -> bool:
        """Return whether this track's lesion is at least faintly visible at visit `at`."""
        return any(map(self.timeline.scans[at].might_show, self.parts[at]))

    def has_a_speck(self, at: int) -> bool:
        """Return whether the mask of visit `at` has a speck or a fragment at this track's location.

        The lesion may then be present but tiny.
        """
        grid = self.timeline.grid_in(at)
        tree = KDTree(grid.positions(self.whole.voxels))
        masked = self.timeline.scans[at]
        specks = [*filter(is_speck, masked.lesions), *masked.fragments]
        return any(tree.query(each.positions)[0].min() < grid.spacing.max() for each in specks)

    def comparison(self, earlier: int, later: int) -> ScanPair:
        """Return the image patches around this track's lesion at two visits, for comparison.

        The patches of a dark lesion are inverted, so that a lesion is always bright.
        """
        others = [
            placed
            for at in (earlier, later)
            for own, placed in self.timeline.placed[at].items()
            if own not in self.parts[at]
        ]
        place = as_one(self.placed(earlier) + self.placed(later))
        seen = ScanPair.around(place, self.timeline.pair(earlier, later), others)
        return seen.inverted() if self.is_dark(later if self.parts[later] else earlier) else seen

    def _outline(self, at: int) -> Outline:
        own = self.own(at)
        diameter = own[0].diameter_mm if len(own) == 1 else None
        return Outline(self.placed(at), Size(diameter, self.volumes[at]))

    def change_in(self, earlier: int, later: int, levels: Sequence[int]) -> Change | None:
        """Return how this track's lesion changed between two visits, as some axial slices show it.

        Return None unless the masks and the images agree.
        """
        marked = [at for at in (earlier, later) if self.parts[at]]
        is_a_speck = any(self.has_a_speck(at) for at in (earlier, later) if at not in marked)
        if is_a_speck or not (marked and all(map(self.is_shown, marked))):
            return None
        if (earlier, later) not in self._comparisons:
            self._comparisons[earlier, later] = self.comparison(earlier, later)
        outlines = self._outline(earlier), self._outline(later)
        return classify_change(self._comparisons[earlier, later], *outlines, levels)

    def change(self, earlier: int, later: int) -> Change | None:
        """Return how this track's lesion changed between two visits, as its best slice shows it."""
        if (earlier, later) not in self._changes:
            self._changes[earlier, later] = self.change_in(earlier, later, [self.level])
        return self._changes[earlier, later]

    def is_absent(self, at: int) -> bool:
        """Return whether the images confirm that this track's lesion is absent at visit `at`.

        The visit is compared with the nearest earlier and later visits that clearly show the
        lesion.
        """
        shown = [other for other in range(len(self.parts)) if self.is_shown(other)]
        before, after = [n for n in shown if n < at][-1:], [n for n in shown if n > at][:1]
        return (
            bool(shown and not self.parts[at])
            and all(self.change(other, at) == "resolved" for other in before)
            and all(self.change(at, other) == "new" for other in after)
        )

    def why_not_absent(self, at: int) -> str | None:
        """Return why the absence of this track's lesion at visit `at` is in doubt, or else None."""
        if self.is_absent(at):
            return None
        marked = next(other for other, parts in enumerate(self.parts) if parts)
        return NOT_ABSENT if self.comparison(marked, at).is_covered else NOT_COVERED

    def may_have_moved(self, tracks: Sequence["Track"]) -> set[int]:
        """Return the indices of the visits at which one of `tracks` may be this track's lesion.

        Such a track lies within a few mm, and is never marked at the same visit as this track.
        """
        tree, studies = KDTree(self.whole.positions), set[int]()
        for other in tracks:
            are_apart = not any(map(all, zip(self.parts, other.parts, strict=True)))
            if (
                are_apart
                and tree.query(other.whole.positions)[0].min().round(1) <= CRITERIA.max_shift_mm
            ):
                studies.update(at for at in range(len(self.parts)) if other.might_be_seen(at))
        return studies


def _numbered_voxels(
    lesions: Sequence[Lesion], grid: Grid
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return two arrays over the voxels of `lesions`: flat `grid` indices, and lesion indices."""
    voxels = np.concatenate([np.empty((0, 3), np.intp), *(each.voxels for each in lesions)])
    owners = np.repeat(np.arange(len(lesions)), [len(each.voxels) for each in lesions])
    return np.asarray(np.ravel_multi_index(tuple(voxels.T), grid.shape)), owners


def tracks_in(timeline: Timeline) -> list[Track]:
    """Match lesions across a timeline's visits, and return one track per lesion, largest first.

    Lesions at different visits are the same lesion if they share a voxel on the common grid.
    """
    lesions = [list(placed.items()) for placed in timeline.placed]
    joined = DisjointSet((at, n) for at, own in enumerate(lesions) for n in range(len(own)))
    numbered = [_numbered_voxels([*placed.values()], timeline.grid) for placed in timeline.placed]
    for a, b in combinations(range(len(lesions)), 2):
        (voxels_a, owners_a), (voxels_b, owners_b) = numbered[a], numbered[b]
        _, in_a, in_b = np.intersect1d(voxels_a, voxels_b, return_indices=True)
        overlapping = zip(owners_a[in_a].tolist(), owners_b[in_b].tolist(), strict=True)
        for first, second in set(overlapping):
            joined.merge((a, first), (b, second))
    tracks = [
        Track(
            timeline,
            [dict(own[n] for where, n in members if where == at) for at, own in enumerate(lesions)],
        )
        for members in sorted(map(sorted, joined.subsets()))
    ]
    return sorted(tracks, key=lambda track: -max(track.volumes))
