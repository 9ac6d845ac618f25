"""A built item's windows and registrations, applied to the views of its scans."""

from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.resampling import Frame
from braintrace_eval.items.view_spec import Display, ViewSpec
from braintrace_eval.sources.source import Series


def display_named(view_spec: ViewSpec, name: str) -> Display | None:
    return next((each for each in view_spec.displays if each.series == name), None)


def display_of(view_spec: ViewSpec | None, series: Series) -> Display | None:
    """By content, where the list has that. Two studies may hold one file, so the name decides."""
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
