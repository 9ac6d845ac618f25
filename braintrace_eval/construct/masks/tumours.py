"""This module measures enhancing tumour in axial slices, and finds its response by size."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from braintrace_eval.construct.facts import Finding, Observation, Section
from braintrace_eval.construct.masks.doubts import (
    LOST_TRACK,
    NO_STACK,
    NO_TARGET,
    NOT_COVERED,
    TOO_CLOSE,
    CannotTellError,
)
from braintrace_eval.construct.masks.scans import AXIAL, MaskedScan, in_words
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.construct.response import (
    COMPLETE,
    PARTIAL,
    PROGRESSIVE,
    RANO,
    RULES,
    Diameters,
    Rule,
    Sizes,
)
from braintrace_eval.construct.stacks import Stacks
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.lesions import Lesion, as_one, perpendicular_span, widest_span


def _in_section(section: Lesion, level: int) -> Diameters:
    """Return the diameters of one axial section, and the share of its convex hull that it fills."""
    across = perpendicular_span(section.positions, float(section.grid.spacing[:AXIAL].max()))
    corners = section.voxels[:, None, :AXIAL] + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    solid = len(section.voxels) / ConvexHull(corners.reshape(-1, 2)).volume
    return Diameters(widest_span(section.positions), across, float(solid), level)


class _Ruler:
    """This class measures lesions' diameters in mm, between voxel centres, each lesion once."""

    def __init__(self) -> None:
        self.in_each_slice = cache(
            lambda lesion: [_in_section(each, at) for at, each in lesion.sections(AXIAL).items()]
        )

    def widest(self, lesion: Lesion, levels: Collection[int] | None = None) -> Diameters:
        """Return the diameters whose product is greatest, in any slice or in one of `levels`."""
        found = (d for d in self.in_each_slice(lesion) if levels is None or d.level in levels)
        return max(found, key=lambda d: (round(d.product, 1), d.solid), default=Diameters(0, 0))

    def is_measurable(self, lesion: Lesion, rule: Rule) -> bool | None:
        """Return whether a lesion is measurable under a rule, or None if it is borderline.

        A lesion is borderline if one voxel would change the result. A large lesion is also
        borderline if it is only a rim, or lies in only one slice.
        """
        *in_plane, thickness = lesion.grid.spacing
        inner = self.widest(lesion)
        if not rule.is_measurable(inner.plus(max(in_plane)), thickness):
            return False
        is_solid = inner.solid >= CRITERIA.min_solid_share and len(self.in_each_slice(lesion)) > 1
        return (is_solid and rule.is_measurable(inner, thickness)) or None


class _Response:
    """This class finds the response of a timeline's `tracks` at visit `last`, under any rule."""

    def __init__(self, timeline: Timeline, tracks: Sequence[Track], last: int) -> None:
        self._timeline, self._last, self._visits = timeline, last, range(last + 1)
        self.tracks = [each for each in tracks if any(map(each.might_be_seen, self._visits))]
        self.ruler = _Ruler()

    def _may_be_measurable(self, track: Track, at: int, rule: Rule) -> bool:
        return any(self.ruler.is_measurable(part, rule) is not False for part in track.own(at))

    def _is_followed(self, track: Track) -> bool:
        is_known = (track.is_shown(at) or track.is_absent(at) for at in self._visits)
        return all(is_known) and not track.may_have_moved(self.tracks)

    def _targets(self, rule: Rule) -> list[Track]:
        """Return the tracks that are measurable at baseline, or raise `CannotTellError`.

        A reader might choose other targets if a lesion is borderline, or if there are too many.
        """
        sizes = {t: self.ruler.is_measurable(t.own(0)[0], rule) for t in self.tracks if t.parts[0]}
        targets = [track for track, is_measurable in sizes.items() if is_measurable]
        if None in sizes.values() or not 0 < len(targets) <= rule.max_targets:
            raise CannotTellError(NO_TARGET)
        for track in (each for each in targets if not self._is_followed(each)):
            raise CannotTellError(LOST_TRACK, f"It is at most {max(track.volumes):.3f} mL.")
        return targets

    def _measurements(self, targets: Sequence[Track], levels: Collection[int]) -> Iterator[Sizes]:
        """Yield the targets' diameters at each visit, in each way that a reader might measure."""
        widest = self.ruler.widest

        def by_mask(_: MaskedScan, part: Lesion) -> Diameters:
            return widest(part)

        def by_pixels(masked: MaskedScan, part: Lesion) -> Diameters:
            return widest(masked.by_brightness(part))

        def without_necrosis(_: MaskedScan, part: Lesion) -> Diameters:
            return widest(part).times(widest(part).solid ** 0.5)

        def with_fragments(masked: MaskedScan, part: Lesion) -> Diameters:
            return widest(masked.with_fragments(part))

        scans = [(at, self._timeline.scans[at]) for at in self._visits]
        edge = float(self._timeline.grid.spacing[:AXIAL].mean()) / 2
        for way in (by_mask, by_pixels, without_necrosis, with_fragments):
            yield [[[way(m, p).plus(edge) for p in t.own(at)] for t in targets] for at, m in scans]
        yield [[[widest(p, levels) for p in t.placed(at)] for t in targets] for at, _ in scans]

    def _by_size(self, targets: Sequence[Track], rule: Rule, levels: Collection[int]) -> str | None:
        """Return the targets' category, if all measurements agree and the images confirm it."""
        category, last = rule.category(self._measurements(targets, levels)), self._last
        if category == PROGRESSIVE:
            grew = (
                t.change(at, last) in ("increased", "new") for t in targets for at in range(last)
            )
            return category if any(grew) else None
        changes = {track.change(0, last) for track in targets}
        return None if category == PARTIAL and not changes & {"decreased", "resolved"} else category

    def _is_new(self, track: Track) -> bool:
        return bool(track.parts[self._last]) and not all(track.parts[: self._last])

    def _require_no_other_progression(self, targets: Sequence[Track], rule: Rule) -> None:
        """Raise `CannotTellError` if a lesion that is not a target could mean progression."""
        last, timeline = self._last, self._timeline
        for track in (each for each in self.tracks if each.parts[last] and each not in targets):
            is_large = self._may_be_measurable(track, last, rule)
            if not self._is_followed(track):
                if is_large or rule.counts_any_new_lesion:
                    raise CannotTellError(LOST_TRACK, f"It is {in_words(track.own(last)[0])}.")
            elif self._is_new(track) or (
                (is_large or rule.counts_any_new_lesion)
                and track.volumes[last] > CRITERIA.volume_margins[0] * track.volumes[0]
            ):
                raise CannotTellError(TOO_CLOSE, f"It is {in_words(track.own(last)[0])}.")
        for spot in (spot for at in self._visits[1:] for spot in timeline.unmarked_growth(at)):
            if rule.counts_any_new_lesion or self.ruler.is_measurable(spot, rule) is not False:
                raise CannotTellError(LOST_TRACK, f"It is {in_words(spot)}.")
        if not timeline.holds_every_lesion:
            raise CannotTellError(NOT_COVERED)

    def category(self, rule: Rule, levels: Collection[int]) -> str:
        """Return the response under a rule, as the slices `levels` show it, or raise."""
        targets, last = self._targets(rule), self._last
        for track in filter(self._is_new, filter(self._is_followed, self.tracks)):
            counts = rule.counts_any_new_lesion or self.ruler.is_measurable(
                track.own(last)[0], rule
            )
            if counts and any(as_one(track.placed(last)).section(AXIAL, at) for at in levels):
                return PROGRESSIVE
        has_gone = not any(track.parts[last] for track in self.tracks)
        category = COMPLETE if has_gone else self._by_size(targets, rule, levels)
        if category is None:
            raise CannotTellError(TOO_CLOSE)
        if category != PROGRESSIVE:
            self._require_no_other_progression(targets, rule)
        for spot in self._timeline.scans[last].unmarked_spots if has_gone else ():
            if self.ruler.is_measurable(spot, RULES[RANO]) is not False:  # a smaller one is a vein
                raise CannotTellError(LOST_TRACK, f"It is {in_words(spot)}.")
        return category

    def levels(self) -> list[int]:
        """Return the slices, of one even stack, that best show each large or new lesion."""
        grid, scores = self._timeline.grid, list[NDArray[np.float64]]()
        for track in self.tracks:
            is_large = any(
                self._may_be_measurable(track, at, r) for at in self._visits for r in RULES.values()
            )
            if is_large or (self._is_new(track) and self._is_followed(track)):
                for at in (at for at in self._visits if track.parts[at]):
                    products = np.zeros(grid.shape[AXIAL])
                    for each in self.ruler.in_each_slice(track.placed(at)[0]):
                        products[each.level] = each.product
                    scores.append(products / max(products.max(), 1))
        if not scores:
            raise CannotTellError(NO_TARGET)
        if not (found := Stacks.of(grid, len(self._visits)).levels_cutting(scores, len(scores))):
            raise CannotTellError(NO_STACK)
        return found

    def sizes_in_words(self, at: int) -> str:
        sizes = [self.ruler.widest(part) for track in self.tracks for part in track.own(at)]
        listed = "; ".join(f"{each.longest:.0f} × {each.perpendicular:.0f} mm" for each in sizes)
        return f"Enhancing: {listed or 'nothing'}."


def response_finding(timeline: Timeline, tracks: Sequence[Track], last: int) -> Finding:
    """Return the finding with the RANO and RANO-BM response of the lesion `tracks` at visit `last`.

    The baseline is the timeline's first visit. Raise `CannotTellError` if neither rule gives a
    certain category.
    """
    response = _Response(timeline, tracks, last)
    levels, categories, doubts = response.levels(), {}, []
    for name, rule in RULES.items():
        try:
            categories[name] = response.category(rule, levels)
        except CannotTellError as doubt:
            doubts.append(doubt)
    if not categories:
        raise doubts[0]
    foci = [timeline.grid.middle_of_slice(level, AXIAL) for level in levels]
    observations = [
        Observation(
            study_uid=timeline.scans[at].study.study_uid,
            present=any(track.parts[at] for track in response.tracks),
            quote=response.sizes_in_words(at),
            place=timeline.place(at, foci[0], foci=foci),
            responses=categories if at == last else None,
        )
        for at in range(last + 1)
    ]
    return timeline.reference.finding("response", "enhancing lesion", observations)


def target_finding(masked: MaskedScan) -> Finding | None:
    """Return the finding with the two diameters of a scan's largest enhancing lesion.

    Return None if there is no such lesion, if it is faint or not measurable, or if its slice holds
    another of similar size.
    """
    if not (masked.lesions and masked.shows(largest := masked.lesions[0])):
        return None
    ruler = _Ruler()
    if not ruler.is_measurable(largest, RULES[RANO]):
        return None
    sizes = ruler.widest(largest)
    others = masked.lesions[1:] + masked.unmarked_spots
    rivals = (ruler.widest(other, [sizes.level]) for other in others)
    by_pixels = masked.by_brightness(largest).section(AXIAL, sizes.level)
    # In one slice, a lesion can have several pieces, which a reader might not measure as one.
    section = largest.section(AXIAL, sizes.level)
    assert section
    main_piece = ruler.widest(section.pieces[0])
    is_in_pieces = main_piece.product * CRITERIA.clearly_larger < sizes.product
    if (
        not by_pixels
        or is_in_pieces
        or any(e.product * CRITERIA.clearly_larger > sizes.product for e in rivals)
    ):
        return None
    point = masked.grid.middle_of_slice(sizes.level, AXIAL)
    widest = Section(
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
        place=masked.place(point, widest=widest),
    )
    return masked.finding("target", "largest enhancing lesion", [seen])
