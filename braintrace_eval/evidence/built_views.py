"""The views that a built item plans, and whether the scans at hand are the planned ones.

The views are upright in both protocols.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

from braintrace_eval.core.errors import InputError, some
from braintrace_eval.evidence.protocols import choose_corrected_series, plan_corrected
from braintrace_eval.evidence.views import Finder, View, thin
from braintrace_eval.imaging.resampling import Frame
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.items import Question
from braintrace_eval.items.view_spec import Display, PlannedSlice, ViewSpec
from braintrace_eval.sources.source import Damage, MriStudy, Series

_CHANGED = "it is not the file that the item list was built from, so build the list again"


def _display_named(view_spec: ViewSpec, name: str) -> Display | None:
    return next((each for each in view_spec.displays if each.series == name), None)


def display_of(view_spec: ViewSpec | None, series: Series) -> Display | None:
    """Find a series' display by its content. If two studies hold one file, the name decides."""
    displays = view_spec.displays if view_spec else ()
    same_file = [each for each in displays if each.fingerprint == series.fingerprint]
    candidates = same_file or [each for each in displays if each.fingerprint is None]
    named = (each for each in candidates if each.series == series.name)
    return next(named, same_file[0] if same_file else None)


def frame_of(display: Display | None) -> Frame | None:
    stored = display and display.reslicing
    return Frame(stored.shape, stored.affine, stored.transform) if stored else None


def displayed(view: View, display: Display | None) -> View:
    if display is None:
        return view
    return view._replace(cut=view.cut._replace(white=display.white, frame=frame_of(display)))


def _wanted(question: Question) -> list[PlannedSlice]:
    """The planned slices that a case's step shows, or that an ablation leaves."""
    positions = {timepoint.position for timepoint in question.timepoints}
    slices = question.view_spec.slices if question.view_spec else ()
    return [s for s in slices if s.study in positions and s.sequence in question.sequences]


def _series(planned: PlannedSlice, study: MriStudy) -> Series | None:
    """By content, since a scan that is added can change the others' names."""
    by_content = (s for s in study.series if s.fingerprint == planned.fingerprint)
    by_name = (s for s in study.series if s.name == planned.series)
    return next(by_content, None) or next(by_name, None)


def _within(cap: int, slices: list[PlannedSlice]) -> list[PlannedSlice]:
    """Whole priorities, so that every study keeps the same levels."""
    kept: list[PlannedSlice] = []
    for _, alike in groupby(sorted(slices, key=lambda s: s.priority), lambda s: s.priority):
        layer = list(alike)
        if len(kept) + len(layer) > cap:
            kept = kept or thin(layer, cap)
            break
        kept += layer
    return [planned for planned in slices if planned in kept]


def choose_series(study: MriStudy, sequence: str, planes: Sequence[str]) -> Series | None:
    """As `corrected` does, but a series after contrast goes before one in the right plane."""
    after_contrast = (s for s in study.series if s.sequence == sequence and s.contrast)
    return next(after_contrast, None) or choose_corrected_series(study, sequence, planes)


def needed_images(question: Question) -> int:
    return sum(not planned.priority for planned in _wanted(question))


def _scans_of(
    question: Question, studies: Mapping[str, MriStudy]
) -> list[tuple[MriStudy, PlannedSlice, Series | None]]:
    """What each slice is drawn from. None where its study no longer has that series."""
    if not question.view_spec:
        return []
    uids = {timepoint.position: timepoint.study_uid for timepoint in question.timepoints}
    planned = ((studies.get(uids[each.study]), each) for each in _wanted(question))
    return [(study, each, _series(each, study)) for study, each in planned if study]


def plan(question: Question, studies: Mapping[str, MriStudy], find: Finder, cap: int) -> list[View]:
    view_spec = question.view_spec
    assert view_spec
    if not view_spec.slices:
        upright = (
            view._replace(cut=view.cut._replace(upright=True, ruler=view_spec.ruler))
            for view in plan_corrected(question, find, cap)
        )
        return [displayed(view, display_of(view_spec, view.series)) for view in upright]
    timepoints = {timepoint.position: timepoint for timepoint in question.timepoints}
    style = Cut("", upright=True, ruler=view_spec.ruler, corners=view_spec.corners)
    views = []
    for planned in _within(cap, _wanted(question)):
        timepoint = timepoints[planned.study]
        series = _series(planned, studies[timepoint.study_uid])
        assert series
        cut = style._replace(plane=planned.plane, through=planned.through)
        number = view_spec.slices.index(planned)
        name = f"TP{planned.study}_{number:02}_{planned.sequence}_{planned.plane}.png"
        view = View(timepoint, planned.sequence, series, cut, name, planned.level)
        views.append(displayed(view, _display_named(view_spec, planned.series)))
    return views


def _differs(planned: PlannedSlice, series: Series) -> bool:
    return planned.fingerprint not in (None, series.fingerprint)


def _is_lost(study: MriStudy, planned: PlannedSlice, series: Series | None) -> bool:
    """Return whether a planned scan is missing.

    Many cohorts have a sub-01, so a scan that only the cache remembers must be the same file.
    """
    return series is None or (study.location is None and _differs(planned, series))


def has_planned_scans(question: Question, studies: Mapping[str, MriStudy]) -> bool:
    return not any(_is_lost(*scan) for scan in _scans_of(question, studies))


def changed_scans(question: Question, studies: Mapping[str, MriStudy]) -> set[Damage]:
    """Return the files that have the name of a planned scan, but other content."""
    return {
        Damage(study.uid, series.file_name, _CHANGED)
        for study, planned, series in _scans_of(question, studies)
        if series and _differs(planned, series)
    }


def check_against_list(
    questions: Sequence[Question], studies: Mapping[str, MriStudy]
) -> tuple[set[str], InputError]:
    """Return the ids of the instances that lack a planned scan, and the error to raise for them."""
    lost, absent = set(), set()
    for question in questions:
        for study, planned, series in _scans_of(question, studies):
            if _is_lost(study, planned, series):
                lost.add(question.id)
                absent.add(planned.series)
    return lost, InputError(
        f"The item list was built from scans that are not at hand: {some(sorted(absent))}. Give "
        "them with --scans, build it again, or leave their items out with --allow-missing."
    )
