"""This module turns a built item's planned slices into views, and checks that its scans match.

These views are upright under both protocols.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

from braintrace_eval.core.errors import InputError, some
from braintrace_eval.evidence.deepening import deepened
from braintrace_eval.evidence.protocols import choose_corrected_series, plan_corrected
from braintrace_eval.evidence.views import Finder, View, thin
from braintrace_eval.imaging.face import Face
from braintrace_eval.imaging.resampling import Frame
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.items import Question
from braintrace_eval.items.view_spec import Display, PlannedSlice, ViewSpec
from braintrace_eval.sources.source import Damage, MriStudy, Series

Planned = PlannedSlice | Display  # either names a scan

_CHANGED = "it is not the file that the item list was built from, so build the list again"


def _display_named(view_spec: ViewSpec, name: str) -> Display | None:
    return next((each for each in view_spec.displays if each.series == name), None)


def display_of(view_spec: ViewSpec | None, series: Series) -> Display | None:
    """Return the display settings that an item's view spec stores for an MRI series, or None.

    The series is matched by its fingerprint. The name decides if several displays have that
    fingerprint, or if the displays have no fingerprint.
    """
    displays = view_spec.displays + view_spec.spare_displays if view_spec else ()
    same_file = [each for each in displays if each.fingerprint == series.fingerprint]
    candidates = same_file or [each for each in displays if each.fingerprint is None]
    named = (each for each in candidates if each.series == series.name)
    return next(named, same_file[0] if same_file else None)


def frame_of(display: Display | None) -> Frame | None:
    """Return the frame onto which a display reslices its scan, or None if it does not."""
    if not (stored := display and display.reslicing):
        return None
    face = Face(stored.face, stored.spared) if stored.face else None
    return Frame(stored.shape, stored.affine, stored.transform, face)


def displayed(view: View, display: Display | None) -> View:
    """Return a view with a display's window and reslicing applied, or unchanged for no display."""
    if display is None:
        return view
    return view._replace(cut=view.cut._replace(white=display.white, frame=frame_of(display)))


def _slices_in_use(question: Question) -> list[PlannedSlice]:
    """Return the planned slices that belong to a question's timepoints and sequences.

    A case step or an ablation may use only some of the item's slices.
    """
    positions = {timepoint.position for timepoint in question.timepoints}
    slices = question.view_spec.slices if question.view_spec else ()
    return [s for s in slices if s.study in positions and s.sequence in question.sequences]


def _series(planned: Planned, study: MriStudy) -> Series | None:
    """Return the series of an MRI study that a slice or display refers to, or None if absent.

    The fingerprint is matched before the name, because adding a scan can change the names of the
    other series.
    """
    by_content = (s for s in study.series if s.fingerprint == planned.fingerprint)
    by_name = (s for s in study.series if s.name == planned.series)
    return next(by_content, None) or next(by_name, None)


def _limit_to_cap(cap: int, slices: list[PlannedSlice]) -> list[PlannedSlice]:
    """Reduce planned slices to at most `cap`, dropping the least important first.

    Slices of equal priority are dropped together, so that every MRI study keeps the same levels. If
    even the most important slices exceed `cap`, an evenly spaced subset of them is kept.
    """
    kept: list[PlannedSlice] = []
    for _, alike in groupby(sorted(slices, key=lambda s: s.priority), lambda s: s.priority):
        layer = list(alike)
        if len(kept) + len(layer) > cap:
            kept = kept or thin(layer, cap)
            break
        kept += layer
    return [planned for planned in slices if planned in kept]


def choose_series(study: MriStudy, sequence: str, planes: Sequence[str]) -> Series | None:
    """Return an MRI study's best series of a sequence for a built item, or None if it has none.

    A series after contrast is preferred, whatever its plane. Next comes a series in one of
    `planes`, and then any series of the sequence.
    """
    after_contrast = (s for s in study.series if s.sequence == sequence and s.contrast)
    return next(after_contrast, None) or choose_corrected_series(study, sequence, planes)


def needed_images(question: Question) -> int:
    """Return the number of planned slices that are essential to answer a question."""
    return sum(not planned.priority for planned in _slices_in_use(question))


def _scans_of(
    question: Question, studies: Mapping[str, MriStudy]
) -> list[tuple[MriStudy, Planned, Series | None]]:
    """Return the MRI study, the planned slice and the source series of each scan of a question.

    An item without planned slices gives its displays instead. The series is None if the study no
    longer has it. An MRI study that is not in `studies` is skipped.
    """
    if not question.view_spec:
        return []
    uids = {timepoint.position: timepoint.study_uid for timepoint in question.timepoints}
    named: list[tuple[str, Planned]] = [(uids[s.study], s) for s in _slices_in_use(question)]
    if not question.view_spec.slices:
        displays = question.view_spec.displays
        named = [(uid, each) for uid in uids.values() for each in displays if each.study_uid == uid]
    planned = ((studies.get(uid), each) for uid, each in named)
    return [(study, each, _series(each, study)) for study, each in planned if study]


def showable(question: Question, studies: Mapping[str, MriStudy]) -> Mapping[str, MriStudy]:
    """Return a question's MRI studies, without any scan in which its item cannot blank the face.

    The build excluded such a scan, or it was added afterwards. A scan that has changed since the
    build stays, because `changed_scans` then withholds the whole item.
    """
    view_spec = question.view_spec
    if not (view_spec and view_spec.is_defaced):
        return studies
    planned = {series for _, _, series in _scans_of(question, studies)}

    def narrowed(study: MriStudy) -> MriStudy:
        kept = (each for each in study.series if each in planned or display_of(view_spec, each))
        return study._replace(series=tuple(kept))

    uids = (timepoint.study_uid for timepoint in question.timepoints)
    return {uid: narrowed(studies[uid]) for uid in uids if uid in studies}


def plan(
    question: Question, studies: Mapping[str, MriStudy], find: Finder, cap: int, *, is_deep: bool
) -> list[View]:
    """Return at most `cap` views for a built item's question, from its planned slices.

    An item without planned slices gets the views of protocol `corrected`. With `is_deep`, stacks
    are extended towards the cap.
    """
    view_spec = question.view_spec
    assert view_spec
    if not view_spec.slices:
        upright = (
            view._replace(cut=view.cut._replace(upright=True, ruler=view_spec.ruler))
            for view in plan_corrected(question, find, cap, is_deep=is_deep)
        )
        return [displayed(view, display_of(view_spec, view.series)) for view in upright]
    timepoints = {timepoint.position: timepoint for timepoint in question.timepoints}
    style = Cut("", upright=True, ruler=view_spec.ruler, corners=view_spec.corners)
    views = []
    slices = _limit_to_cap(cap, _slices_in_use(question))
    slices = deepened(slices, view_spec, cap) if is_deep else slices
    for planned in slices:
        timepoint = timepoints[planned.study]
        series = _series(planned, studies[timepoint.study_uid])
        assert series
        cut = style._replace(plane=planned.plane, through=planned.through)
        number = (slices if is_deep else view_spec.slices).index(planned)
        name = f"TP{planned.study}_{number:02}_{planned.sequence}_{planned.plane}.png"
        view = View(
            timepoint,
            planned.sequence,
            series,
            cut,
            name,
            planned.level,
            planned.is_before_contrast,
        )
        views.append(displayed(view, _display_named(view_spec, planned.series)))
    return views


def _differs(planned: Planned, series: Series) -> bool:
    return planned.fingerprint not in (None, series.fingerprint)


def _is_missing(study: MriStudy, planned: Planned, series: Series | None) -> bool:
    """Return whether a planned slice's scan is missing, given the series found in its MRI study.

    It is missing if `series` is None. Many cohorts have a sub-01, so a scan that is known only from
    the cache must also have the planned fingerprint.
    """
    return series is None or (study.location is None and _differs(planned, series))


def has_planned_scans(question: Question, studies: Mapping[str, MriStudy]) -> bool:
    return not any(_is_missing(*scan) for scan in _scans_of(question, studies))


def changed_scans(question: Question, studies: Mapping[str, MriStudy]) -> set[Damage]:
    """Return a damage record for each of a question's planned scans whose content has changed.

    Such a scan has the planned name in `studies`, but another fingerprint.
    """
    return {
        Damage(study.uid, series.file_name, _CHANGED)
        for study, planned, series in _scans_of(question, studies)
        if series and _differs(planned, series)
    }


def check_against_list(
    questions: Sequence[Question], studies: Mapping[str, MriStudy]
) -> tuple[set[str], InputError]:
    """Return the ids of the questions that lack a planned scan in `studies`, and an error for them.

    The error is returned, not raised, even if there are no such questions.
    """
    lost, absent = set(), set()
    for question in questions:
        for study, planned, series in _scans_of(question, studies):
            if _is_missing(study, planned, series):
                lost.add(question.id)
                absent.add(planned.series)
    return lost, InputError(
        f"The item list was built from scans that are missing: {some(sorted(absent))}. Give "
        "them with --scans, build the list again, or exclude their items with --allow-missing."
    )
