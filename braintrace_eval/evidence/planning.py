"""This module plans which images a question shows under the settings. It opens no volume."""

from collections.abc import Mapping

from braintrace_eval.config.settings import Settings
from braintrace_eval.evidence import built_views
from braintrace_eval.evidence.ablations import Ablation, ablation_named
from braintrace_eval.evidence.conversation import share_of_step
from braintrace_eval.evidence.presentation import Plan
from braintrace_eval.evidence.protocols import PROTOCOLS, plan_corrected
from braintrace_eval.evidence.viewer.tool import suits_viewer, viewable
from braintrace_eval.evidence.views import STACK, Finder, View, VolumePart, drawn_timepoints
from braintrace_eval.items import Question, Timepoint
from braintrace_eval.sources.source import MriStudy

_NEEDS_FIXED_IMAGES = "the question is about its own images, so it cannot be put with the viewer"


def _with_known_contrast(view: View, question: Question) -> View:
    """Mark a view's T1 as after contrast if the item list says so, and the source does not know."""
    series = view.series
    is_known = series.sequence == "t1w" and view.study_uid in question.after_contrast
    return (
        view._replace(series=series._replace(contrast=True))
        if is_known and series.contrast is None
        else view
    )


class Planner:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._protocol = settings, PROTOCOLS[settings.protocol]

    @property
    def _ablation(self) -> Ablation:
        return ablation_named(self._settings.ablation)  # not stored: a stream pickles its planner

    def narrow(self, question: Question) -> Question:
        """Return the question with the timepoints and sequences for which images are planned.

        In a conversation these are the whole case's timepoints. The ablation is then applied.
        """
        whole = (
            question._replace(timepoints=question.chat.timepoints) if question.chat else question
        )
        return self._ablation.narrow(whole)

    def studies_of(self, question: Question) -> list[str]:
        """Return the ids of the MRI studies from which a question's images are drawn."""
        return [timepoint.study_uid for timepoint in drawn_timepoints(self.narrow(question))]

    def why_unaskable(self, question: Question) -> str | None:
        """Return why this planner's settings prevent a question from being asked fairly, or None.

        The image cap may drop an essential slice, or the question may not suit the viewer. The
        reason does not depend on the content of the scans.
        """
        settings = self._settings
        if settings.view_limit:
            return None if suits_viewer(question) else _NEEDS_FIXED_IMAGES
        if (
            question.view_spec
            and built_views.needed_images(self.narrow(question)) > settings.image_cap
        ):
            return f"image cap {settings.image_cap} would leave out a slice that the answer needs"
        return None

    def _views(
        self, narrowed: Question, studies: Mapping[str, MriStudy], find: Finder
    ) -> list[View]:
        cap = min(self._settings.image_cap, self._settings.view_limit or self._settings.image_cap)
        is_deep = self._settings.deep_stacks and narrowed.rule == STACK
        if narrowed.view_spec:
            views = built_views.plan(narrowed, studies, find, cap, is_deep=is_deep)
        elif is_deep:
            views = plan_corrected(narrowed, find, cap, is_deep=True)
        else:
            views = self._protocol.plan(narrowed, find, cap)
        views = [_with_known_contrast(view, narrowed) for view in views]
        if narrowed.is_mirrored:
            return [view._replace(cut=view.cut._replace(mirrored=True)) for view in views]
        return views

    def _volume(self, question: Question, find: Finder) -> list[list[VolumePart | None]]:
        if not (self._settings.volumes and (question.volume_relpath or question.step_id)):
            return []
        narrowed = self.narrow(question._replace(chat=None))
        plane = question.planes[:1] or ("axial",)

        def part(timepoint: Timepoint, sequence: str) -> VolumePart | None:
            series = find(timepoint, sequence, plane)
            display = series and built_views.display_of(question.view_spec, series)
            return series and VolumePart(timepoint.study_uid, series, built_views.frame_of(display))

        timepoints = drawn_timepoints(narrowed)
        return [[part(each, name) for each in timepoints] for name in narrowed.sequences]

    def plan(self, question: Question, studies: Mapping[str, MriStudy]) -> Plan:
        """Return a question's plan: its views and volume, or the scans that the viewer offers.

        The caller ensures that `studies` holds the question's MRI studies, by id.
        """
        settings, narrowed = self._settings, self.narrow(question)
        if not self._ablation.shows_images:
            return Plan(views=[])
        studies = built_views.showable(narrowed, studies)
        if settings.view_limit and suits_viewer(question):
            only = narrowed.sequences if self._ablation.limits_sequences else None
            offered = viewable(narrowed, studies, settings.view_limit, only)
            return Plan(views=[], no_evidence=not offered.studies, viewable=offered)
        choose = built_views.choose_series if question.view_spec else self._protocol.choose_series
        find = Finder(studies, choose)
        views = self._views(narrowed, studies, find)
        absent = tuple(find.absent)
        volume = self._volume(question, find) if views else []
        earlier, own = share_of_step(question, views) if question.chat else ([], views)
        return Plan(own, absent, volume, no_evidence=not views, earlier=earlier)
