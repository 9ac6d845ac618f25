"""The views of a built item that says how it is to be shown. They are upright in both protocols."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from braintrace_eval.evidence.displays import display_named, display_of, displayed
from braintrace_eval.evidence.protocols import choose_corrected_series, plan_corrected
from braintrace_eval.evidence.views import Finder, View, thin
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.items import Question
from braintrace_eval.items.view_spec import PlannedSlice
from braintrace_eval.sources.source import Series, Study


def _wanted(question: Question) -> list[PlannedSlice]:
    """The planned slices that a case's step shows, or that an ablation leaves."""
    positions = {timepoint.position for timepoint in question.timepoints}
    slices = question.view_spec.slices if question.view_spec else ()
    return [s for s in slices if s.study in positions and s.sequence in question.sequences]


def _series(planned: PlannedSlice, study: Study) -> Series | None:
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


def choose_series(study: Study, sequence: str, planes: Sequence[str]) -> Series | None:
    """As `corrected` does, but a series after contrast goes before one in the right plane."""
    after_contrast = (s for s in study.series if s.sequence == sequence and s.contrast)
    return next(after_contrast, None) or choose_corrected_series(study, sequence, planes)


def needed_images(question: Question) -> int:
    return sum(not planned.priority for planned in _wanted(question))


def scans_of(
    question: Question, studies: Mapping[str, Study]
) -> list[tuple[Study, PlannedSlice, Series | None]]:
    """What each slice is drawn from. None where its study no longer has that series."""
    if not question.view_spec:
        return []
    uids = {timepoint.position: timepoint.study_uid for timepoint in question.timepoints}
    planned = ((studies.get(uids[each.study]), each) for each in _wanted(question))
    return [(study, each, _series(each, study)) for study, each in planned if study]


def plan(question: Question, studies: Mapping[str, Study], find: Finder, cap: int) -> list[View]:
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
        views.append(displayed(view, display_named(view_spec, planned.series)))
    return views
