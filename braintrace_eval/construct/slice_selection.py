"""This module chooses the slices that an item shows, so that they suffice to answer it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, cast

from braintrace_eval.config.choices import IMAGE_CAP
from braintrace_eval.construct.alignment import NOT_ALIGNED, StudyScan
from braintrace_eval.construct.displays import DisplayedSeries, Displays
from braintrace_eval.construct.facts import CohortStudy, Observation, Plane
from braintrace_eval.construct.stacks import Stacks
from braintrace_eval.construct.templates.definition import Template
from braintrace_eval.construct.templates.subjects import Subject
from braintrace_eval.evidence.built_views import choose_series
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import RAS_AXIS, Point, as_point, transformed
from braintrace_eval.items import Config
from braintrace_eval.items.taxonomy import ASKS_PLANE
from braintrace_eval.items.view_spec import Display, PlannedSlice, ViewSpec
from braintrace_eval.sources.source import ANY_PLANE, Series

NO_IMAGES = "its images are unavailable"
NO_CONTRAST = "it asks about enhancement, and the T1 is not known to be after contrast"
TOO_MANY_SLICES = f"its evidence needs more than {IMAGE_CAP} images"
IN_THE_FACE = "its finding lies in the face or outside the skull, which no image shows"
NOT_IN_ONE_SLICE = "the slices that could be shown do not settle its answer"

_MAIN_SEQUENCES = ("flair", "t1w", "t2w")


class CannotShowError(Exception):
    """No choice of slices would make the item answerable. The message is the reason."""


class SliceChoice(NamedTuple):
    """A slice choice lists the sequences, planes and slices that an item shows to the model."""

    view_spec: ViewSpec | None  # None lets the protocol choose the slices
    sequences: Sequence[str]
    planes: Sequence[str]
    is_checked: bool  # the images are known to contain the evidence for the answer


class _Slice(NamedTuple):
    study: int
    drawn: DisplayedSeries
    plane: str
    position: int
    priority: int
    is_before_contrast: bool = False


def _with_displayed_size(seen: Observation, template: Template) -> Observation:
    """Return the observation with the size that a reader would measure in the displayed slice.

    A template that needs a scale displays the widest slice. If the lesion is absent or has no
    displayed size, the observation is unchanged. Raise `CannotShowError` if the lesion is too small
    to see in that slice.
    """
    place = seen.place
    if not (seen.present and place and place.shown_mm is not None):
        return seen
    size = place.shown_mm
    if template.needs == "scale":
        size = place.widest.diameter_mm if place.widest else 0
    if size < min(CRITERIA.min_lesion_mm, seen.size_mm or CRITERIA.min_lesion_mm):
        raise CannotShowError(NOT_IN_ONE_SLICE)
    return seen.model_copy(update={"size_mm": seen.size_mm and size})


def _require_same_answer_as_shown(template: Template, subject: Subject, config: Config) -> None:
    """Raise `CannotShowError` unless the displayed slices give the same answer as the 3D mask.

    The answer is that of the template for the subject. Also raise it if a 3D item asks for a
    measurement, and the lesion is not known to be the only one.
    """
    seen = tuple(_with_displayed_size(each, template) for each in subject.seen)
    as_shown = replace(subject, finding=subject.lesion.model_copy(update={"observations": seen}))
    if config == "3D" and template.needs == "scale" and subject.now.count != 1:
        raise CannotShowError("other lesions in a stack could be taken for the one to measure")
    if template.answer(as_shown) != template.answer(subject):
        raise CannotShowError(NOT_IN_ONE_SLICE)


def _series(s: Subject, study: CohortStudy, sequence: str) -> Series | None:
    """Return the MRI series that shows a subject at one visit in a sequence, or None if none does.

    A finding that names a series is always shown in that series, whatever `sequence` is.
    """
    files = s.patient.files[study.study_uid]
    if s.finding and (seen := s.finding.at(study)) and seen.place and seen.place.series:
        return next((each for each in files.series if each.name == seen.place.series), None)
    if s.plane:
        return files.in_plane(sequence, [s.plane])
    after_contrast = s.patient.t1_after_contrast(study) if sequence == "t1w" else None
    return after_contrast or choose_series(files, sequence, ["axial"])


def _scan(s: Subject, study: CohortStudy, sequence: str) -> StudyScan | None:
    series = _series(s, study, sequence)
    return series and StudyScan(study, series)


def _reference_visit(s: Subject) -> int:
    """Return the index of the subject's visit that sets the slice level for all its visits.

    This is the last visit at which the finding is present, or else the last visit.
    """
    present = [at for at, seen in enumerate(s.seen) if seen.present] if s.finding else []
    return present[-1] if present else len(s.studies) - 1


def _anchor(s: Subject, sequence: str) -> StudyScan | None:
    """Return the scan on whose voxel grid a sequence is drawn at all a subject's visits, or None.

    This is the scan that the finding's location refers to, if it names one. Otherwise it is the
    sequence's scan at the last visit that has the finding, or else at the last visit.
    """
    if not (frame := s.place and s.place.frame):
        return _scan(s, s.studies[_reference_visit(s)], sequence)
    listed = (study for study in s.patient.studies if study.study_uid in s.patient.files)
    scans = (StudyScan(st, e) for st in listed for e in s.patient.files[st.study_uid].series)
    return next((scan for scan in scans if scan.series.name == frame), None)


def _points(template: Template, s: Subject) -> list[list[Point]] | None:
    """Return, for each visit of a subject, the points (RAS mm) that a template's slices must cut.

    A template that needs a scale asks about one visit. Return None if any point is unknown.
    """
    if s.structure:
        of_studies = [s.patient.volumes[name] for name in s.structures]
        known = [[of[study.study_uid].point for of in of_studies] for study in s.studies]
        return cast(list[list[Point]], known) if all(map(all, known)) else None
    places = [seen.place for seen in s.seen if seen.place]
    if len(places) < len(s.studies):
        return None
    if template.shows_every_focus and (places[0].foci or s.now.count != 1):
        return [list(places[0].foci)] * len(places) if places[0].foci else None
    if template.needs == "scale" and places[0].widest:
        return [[places[0].widest.point]]
    return [[place.point] for place in places]


def _sequences_and_planes(template: Template, s: Subject) -> SliceChoice:
    """Return the sequences and planes that show a subject for a template, with no slices yet.

    Raise `CannotShowError` if the finding names an MRI series that is missing.
    """
    if s.sequence:
        return SliceChoice(None, [s.sequence], [s.plane], is_checked=True)
    if not (s.place and s.place.series):
        return SliceChoice(None, template.sequences, template.planes, is_checked=False)
    if not (series := _series(s, s.studies[-1], "")):
        raise CannotShowError(NO_IMAGES)
    widest = s.place.widest if template.needs == "scale" else None
    return SliceChoice(None, [str(series.sequence)], [widest.plane if widest else "axial"], False)


def _as_view_spec(slices: Sequence[_Slice], s: Subject, template: Template) -> ViewSpec:
    """Convert the chosen slices to the `ViewSpec` that is stored with an item."""
    stacks = defaultdict(list)
    for each in sorted(slices, key=lambda each: each.study):
        stacks[each.study, each.drawn.series, each.plane].append(each)
    planned = []
    for (study, series, plane), stack in stacks.items():
        axis, first = RAS_AXIS[plane], min(each.position for each in stack)
        for each in sorted(stack, key=lambda each: each.position):
            level = round((each.position - first) * float(each.drawn.grid.spacing[axis]))
            planned.append(
                PlannedSlice(
                    study=study,
                    sequence=str(series.sequence),
                    series=series.name,
                    plane=cast(Plane, plane),
                    through=each.drawn.grid.middle_of_slice(each.position, axis),
                    level=level if len(stack) > 1 else None,
                    priority=each.priority,
                    fingerprint=each.drawn.display.fingerprint,
                    is_before_contrast=each.is_before_contrast,
                )
            )
    corners = s.place.corners if s.place else None
    displays = tuple(dict.fromkeys(each.drawn.display for each in slices))
    return ViewSpec(tuple(planned), template.has_ruler, corners, displays)


@dataclass(frozen=True)
class SliceSelector:
    """A selector chooses the slices for the items of one patient."""

    displays: Displays

    @property
    def _has_own_scans(self) -> bool:
        """Return whether the scans are the user's own cohort rather than MR-RATE.

        The paper's protocol does not apply to such scans, and their visits are registered.
        """
        return self.displays.aligner is not None

    def _drawn(self, s: Subject, study: CohortStudy, sequence: str) -> DisplayedSeries | None:
        scan = _scan(s, study, sequence)
        anchor = _anchor(s, sequence) if self._has_own_scans else scan
        return self.displays.of(scan, anchor) if scan and anchor else None

    def _require_every_study(self, s: Subject, sequence: str) -> None:
        """Raise `CannotShowError` unless a sequence can be drawn at every visit of a subject."""
        for study in s.studies:
            if not self._drawn(s, study, sequence):
                scans = (_scan(s, each, sequence) for each in s.studies)
                are_readable = all(
                    scan and self.displays.scans.header(scan.study.study_uid, scan.series)
                    for scan in scans
                )
                raise CannotShowError(NOT_ALIGNED if are_readable else NO_IMAGES)

    def _in_anchor(self, s: Subject, sequence: str, points: list[Point]) -> list[Point]:
        """Transform user-supplied points (RAS mm) into a subject's reference scan for a sequence.

        The user gives points in the visit's main scan. Return an empty list if the two scans cannot
        be registered. The points are returned unchanged if they come from masks, if the question is
        about an MRI series, or if there is no registered reference scan.
        """
        aligner, anchor = self.displays.aligner, _anchor(s, sequence)
        if s.is_from_masks or s.sequence or not (aligner and anchor):
            return points
        scans = filter(None, (_scan(s, anchor.study, name) for name in _MAIN_SEQUENCES))
        main = next(scans, anchor)
        header = self.displays.scans.header(main.study.study_uid, main.series)
        if not header or (transform := aligner.transform(main, anchor)) is None:
            return []
        return [as_point(transformed(point, transform @ header.unstretching)) for point in points]

    def _volume_centre(self, s: Subject) -> list[list[Point]]:
        """Return the centre (RAS mm) of the MRI series that a subject is about, as `[[point]]`."""
        drawn = self._drawn(s, s.studies[0], s.sequence)
        assert drawn
        return [[as_point(drawn.grid.positions([length // 2 for length in drawn.grid.shape]))]]

    def _slices_through(
        self, s: Subject, sequence: str, planes: Sequence[str], points: list[list[Point]]
    ) -> Iterator[_Slice]:
        """Yield the slices of a subject's sequence through `points`, for each visit and plane.

        `points` holds a list per visit. With the user's own scans, the reference visit's points are
        used at every visit. A visit that cannot be drawn is skipped.
        """
        if self._has_own_scans:
            points = [self._in_anchor(s, sequence, points[_reference_visit(s)])] * len(points)
        for at, study in enumerate(s.studies):
            if not (drawn := self._drawn(s, study, sequence)):
                continue
            if not (s.is_from_masks or all(map(drawn.shows, points[at]))):
                raise CannotShowError(IN_THE_FACE)
            for plane in planes:
                cut = (drawn.grid.slice_through(point, RAS_AXIS[plane]) for point in points[at])
                for position in dict.fromkeys(cut):
                    if position is not None:
                        yield _Slice(at, drawn, plane, position, 0)

    def _key_slices(
        self, s: Subject, shown: SliceChoice, points: list[list[Point]], config: Config
    ) -> list[_Slice]:
        """Return a subject's slices through `points` in each sequence of `shown`, with priorities.

        Priority 0 means that the answer needs the slice. Raise `CannotShowError` if such slices are
        missing, or exceed the image cap.
        """
        # FLAIR shows where a lesion is, and the question is about the first sequence.
        by_importance = shown.sequences[::-1] if config == "case" else shown.sequences
        slices = []
        for rank, sequence in enumerate(by_importance):
            own = list(self._slices_through(s, sequence, shown.planes, points))
            is_everywhere = len({each.study for each in own}) == len(s.studies)
            if sequence == shown.sequences[0] and not is_everywhere:
                raise CannotShowError(NO_IMAGES)
            is_needed = not rank or (sequence == "flair" and is_everywhere)
            slices += [each._replace(priority=0 if is_needed else rank) for each in own]
        if sum(not each.priority for each in slices) > IMAGE_CAP:
            raise CannotShowError(TOO_MANY_SLICES)
        return slices

    def _by_release_rule(self, template: Template, s: Subject, shown: SliceChoice) -> SliceChoice:
        """Return the slice choice `shown`, adapted for a subject whose location is unknown.

        The release's slice rule picks the slices. With the user's own scans, or with a ruler, a
        sequence is kept only if all its scans can be drawn for comparison.
        """
        if not (self._has_own_scans or template.has_ruler):
            return shown
        displays, sequences = list[Display | None](), []
        for sequence in shown.sequences:
            listed = [study for study in s.studies if _series(s, study, sequence)]
            if len(s.studies) == 1:  # each plane may come from another series
                files = s.patient.files[s.studies[0].study_uid]
                chosen = filter(None, (choose_series(files, sequence, [p]) for p in ANY_PLANE))
                scans = (StudyScan(s.studies[0], series) for series in chosen)
                drawn = [self.displays.of(scan, scan) for scan in scans]
            else:
                drawn = [self._drawn(s, study, sequence) for study in listed]
            if all(drawn):
                sequences.append(sequence)
                displays += [each and each.display for each in drawn]
        kept = tuple(dict.fromkeys(filter(None, displays)))
        return shown._replace(
            view_spec=ViewSpec(ruler=template.has_ruler, displays=kept), sequences=sequences
        )

    def _plain_t1s(self, s: Subject, slices: Sequence[_Slice]) -> dict[int, DisplayedSeries]:
        """Return the plain T1 of each of a subject's visits, if its mask is on a T1 after contrast.

        The plain T1 tells enhancement from blood. The result is empty unless every visit has one.
        """
        anchor = _anchor(s, "t1w")
        if not (s.is_from_masks and anchor and slices[0].drawn.series.kind == "t1w-ce"):
            return {}
        found = {}
        for at, study in enumerate(s.studies):
            plain = [each for each in s.patient.files[study.study_uid].series if each.kind == "t1w"]
            series = min(plain, key=lambda each: each.contrast is None, default=None)
            if not (drawn := series and self.displays.of(StudyScan(study, series), anchor)):
                return {}
            found[at] = drawn
        return found

    def _spare_displays(self, s: Subject, view_spec: ViewSpec) -> Iterator[Display]:
        """Yield a display for each other scan of a subject's visits, each on its own grid."""
        named = {display.series for display in view_spec.displays}
        for study in s.studies:
            scans = (StudyScan(study, each) for each in s.patient.files[study.study_uid].series)
            drawn = (
                self.displays.of(each, each) for each in scans if each.series.name not in named
            )
            yield from (each.display for each in drawn if each)

    def shown(self, template: Template, s: Subject, config: Config) -> SliceChoice:
        """Return the sequences, planes and slices to show for a template's item about a subject.

        Raise `CannotShowError` if no choice of slices would make the item answerable.
        """
        shown = self._chosen(template, s, config)
        if not self._has_own_scans:
            return shown
        assert shown.view_spec and shown.view_spec.is_defaced
        spare = tuple(self._spare_displays(s, shown.view_spec))
        return shown._replace(view_spec=replace(shown.view_spec, spare_displays=spare))

    def _chosen(self, template: Template, s: Subject, config: Config) -> SliceChoice:
        if any(study.study_uid not in s.patient.files for study in s.studies):
            raise CannotShowError(NO_IMAGES)
        if template.needs == "contrast" and not all(map(s.patient.t1_after_contrast, s.studies)):
            raise CannotShowError(NO_CONTRAST)
        if s.is_from_masks:
            _require_same_answer_as_shown(template, s, config)
        shown = _sequences_and_planes(template, s)
        if s.sequence and not (self._has_own_scans or template.id == ASKS_PLANE):
            return shown
        if self._has_own_scans or s.sequence:
            self._require_every_study(s, shown.sequences[0])
        points = self._volume_centre(s) if s.sequence else _points(template, s)
        if points is None:
            return self._by_release_rule(template, s, shown)
        if config == "3D" and len(shown.planes) > 1:
            shown = shown._replace(planes=["axial"])
        slices = self._key_slices(s, shown, points, config)
        plain = self._plain_t1s(s, slices)
        if template.shows_every_focus:
            if plain and (half := _even_stack(slices, halved=True)):
                slices = _with_plain_t1s(half, plain)
            else:
                slices = _even_stack(slices, halved=False) or slices
        else:
            slices = _with_plain_t1s(slices, plain) if 2 * len(slices) <= IMAGE_CAP else slices
            slices += _neighbours(slices) if config == "3D" else []
        return shown._replace(view_spec=_as_view_spec(slices, s, template), is_checked=True)


def _even_stack(needed: Sequence[_Slice], *, halved: bool) -> list[_Slice] | None:
    """Return an evenly spaced stack for each visit that holds the `needed` slices.

    Otherwise the number or the spacing of the slices would reveal the answer. With `halved`, half
    of the image cap is left free, and the result is None if the needed slices do not fit.
    """
    first, of_study = needed[0], {each.study: each for each in needed}
    positions = [each.position for each in needed if each.study == first.study]
    stacks = Stacks.of(first.drawn.grid, len(of_study))
    if halved:
        stacks = stacks._replace(depth=min(stacks.depth, IMAGE_CAP // len(of_study) // 2))
    if not (stack := stacks.depth and stacks.holding(positions)):
        if halved:
            return None
        # A user's own foci may lie anywhere. Each then replaces the nearest slice of a stack.
        stack = next(stacks.each())
    others = [at for at in stack if at not in positions]
    for position in (each for each in positions if each not in stack and others):
        others.remove(min(others, key=lambda other: abs(other - position)))
    fillers = enumerate(sorted(others, key=lambda at: abs(at - fmean(positions))), 1)
    return [
        *needed,
        *(
            e._replace(position=at, priority=rank)
            for rank, at in fillers
            for e in of_study.values()
        ),
    ]


def _with_plain_t1s(slices: Sequence[_Slice], plain: Mapping[int, DisplayedSeries]) -> list[_Slice]:
    """Return the slices, and the same slices of each visit's plain T1, if there is one."""
    beside = [
        _Slice(e.study, drawn, e.plane, e.position, e.priority + 1, drawn.series.contrast is False)
        for e in slices
        if (drawn := plain.get(e.study))
    ]
    return [*slices, *beside]


def _neighbours(keys: Sequence[_Slice]) -> list[_Slice]:
    """Return the slices next to the key slices, to turn each key slice into a stack.

    The stacks grow together until the image cap is reached. A side of a stack stops earlier if it
    reaches the edge of the volume.
    """
    added: list[_Slice] = []
    taken = {(each.study, each.drawn.series, each.position) for each in keys}
    after_keys = max(each.priority for each in keys) + 1
    for priority, offset in enumerate(offsets_from_middle(IMAGE_CAP)[1:], after_keys):
        layer = []
        for key in keys:
            axis = RAS_AXIS[key.plane]
            position = key.position + offset * key.drawn.grid.slice_stride(axis)
            slot = key.study, key.drawn.series, position
            if 0 <= position < key.drawn.grid.shape[axis] and slot not in taken:
                taken.add(slot)
                layer.append(key._replace(position=position, priority=priority))
        if len(keys) + len(added) + len(layer) > IMAGE_CAP:
            break
        added += layer
    return added


def offsets_from_middle(count: int) -> list[int]:
    """Return the first `count` offsets from a middle slice: 0, 1, -1, 2, -2 and so on."""
    return [(n + 1) // 2 * (1 if n % 2 else -1) for n in range(count)]
