"""This module plans, checks, renders and presents the evidence for a set of questions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError, some
from braintrace_eval.core.progress import counting
from braintrace_eval.evidence import prompts
from braintrace_eval.evidence.ablations import ablation_named
from braintrace_eval.evidence.built_views import (
    changed_scans,
    check_against_list,
    has_planned_scans,
)
from braintrace_eval.evidence.damage import DamagedStudiesError, warn_of_exclusion
from braintrace_eval.evidence.planning import Planner
from braintrace_eval.evidence.presentation import Plan, Presentation
from braintrace_eval.evidence.protocols import PROTOCOLS
from braintrace_eval.evidence.render import Executor, FileJob, StudyJob, render_study
from braintrace_eval.evidence.store import Store
from braintrace_eval.evidence.views import RULES
from braintrace_eval.items import Question
from braintrace_eval.sources import open_ms
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.source import Damage, Series


class Rendered(NamedTuple):
    presented: dict[str, Presentation]  # by instance id
    damaged: dict[str, list[Damage]]  # by item id


class Evidence:
    """This class finds the scans of questions, and renders their images and prompts.

    Create it once with all the questions that may be asked, then use it on any subset of them.
    """

    def __init__(self, settings: Settings, scope: Iterable[Question] | Catalogue) -> None:
        self.settings = settings
        self.system_prompt = prompts.system_prompt(settings.system_prompt)
        self.store = Store(settings.cache)
        self._protocol = PROTOCOLS[settings.protocol]
        self._planner = Planner(settings)
        if not isinstance(scope, Catalogue):
            patient_of = {uid: q.patient_id for q in scope for uid in self.studies_of(q)}
            scope = self._catalogue_of(patient_of)
        self.catalogue = scope

    def _catalogue_of(self, patient_of: Mapping[str, str]) -> Catalogue:
        settings, cache = self.settings, self.store.root
        if public := open_ms.patients_with(patient_of):
            source = open_ms.DataSet.at(settings.scans, settings.cache).source(public)
            return Catalogue.in_source(source, cache, patient_of)
        return Catalogue.open(settings.scans, cache, patient_of, settings.items)

    @property
    def ignores_geometry(self) -> bool:
        return self._protocol.ignores_geometry

    def studies_of(self, question: Question) -> list[str]:
        return self._planner.studies_of(question)

    def plan_available(self, questions: Sequence[Question]) -> dict[str, Plan]:
        """Return a plan of views, by instance id, for each given question with available scans.

        A question with an unknown slice rule is skipped too.
        """
        needs = [(q, self.studies_of(q)) for q in questions if self._has_known_rule(q)]
        self.catalogue.list({uid for _, uids in needs for uid in uids})
        listed = self.catalogue.studies
        return {
            q.id: self._planner.plan(q, listed)
            for q, uids in needs
            if all(uid in listed for uid in uids)
            and has_planned_scans(self._planner.narrow(q), listed)
        }

    def _has_known_rule(self, question: Question) -> bool:
        return question.rule in RULES or not ablation_named(self.settings.ablation).shows_images

    def _absence_error(self, questions: Sequence[Question], absent: set[str]) -> Exception:
        needs = [set(self.studies_of(question)) for question in questions]
        return self.catalogue.absence(
            absent,
            f"{len(absent):,} of the {len(set().union(*needs)):,} studies needed "
            f"({some(sorted(absent))}), for {sum(bool(uids & absent) for uids in needs):,} "
            f"of {len(questions):,} instances",
        )

    def _without(
        self, questions: Sequence[Question], lost: Callable[[Question], bool], error: Exception
    ) -> list[Question]:
        """Return the questions without any item that has a question for which `lost` is true.

        Logs a warning. Raises `error` instead if the user did not allow missing items, or if the
        source is unreachable.
        """
        items = {question.item_id for question in questions if lost(question)}
        kept = [question for question in questions if question.item_id not in items]
        if not self.settings.allow_missing or self.catalogue.outage:
            raise error
        warn_of_exclusion(len(questions) - len(kept), len(questions), error)
        return kept

    def _without_studies(self, questions: Sequence[Question], absent: set[str]) -> list[Question]:
        if not absent:
            return list(questions)
        error = self._absence_error(questions, absent)
        return self._without(questions, lambda q: not absent.isdisjoint(self.studies_of(q)), error)

    def present_in_source(self, questions: Sequence[Question]) -> list[Question]:
        """Return the given questions whose slice rule is known and whose MRI studies can be found.

        Any other question raises an error, unless the user allows missing items. Finding none of
        the MRI studies is always an error. No study is opened.
        """
        if unknown := [q for q in questions if not self._has_known_rule(q)]:
            error = InputError(
                f"Unknown slice_selection_rule {unknown[0].rule!r} in "
                f"{some(q.id for q in unknown)}. "
                "Correct the item list, or exclude such items with --allow-missing."
            )
            questions = self._without(questions, lambda q: not self._has_known_rule(q), error)
        needed = {uid for question in questions for uid in self.studies_of(question)}
        absent = {uid for uid in needed if not self.catalogue.has(uid)}
        if absent and absent == needed:
            raise self._absence_error(questions, absent)
        return self._without_studies(questions, absent)

    def jobs(self, plans: Iterable[Plan]) -> tuple[list[StudyJob], set[str]]:
        """Return the rendering jobs for the images and volumes of `plans` that the cache lacks.

        The second result is the ids of the MRI studies that must be read but are not in the source.
        """
        held, protocol = cache(self.store.held), self.settings.protocol
        wanted: dict[str, dict[Series, FileJob]] = {}

        def job(uid: str, series: Series) -> FileJob:
            files = wanted.setdefault(uid, {})
            if series not in files:
                geometry = self.store.geometry(uid, series) if self.ignores_geometry else None
                files[series] = FileJob(geometry=geometry)
            return files[series]

        viewable: set[str] = set()
        for plan in plans:
            if plan.viewable:
                viewable.update(uid for uid, _ in plan.viewable.files)
            for view in plan.views:
                if (path := self.store.image(view, protocol)) not in held(view.study_uid):
                    job(view.study_uid, view.series).images[view.cut] = path
            for part in (part for row in plan.volume for part in row if part):
                if (path := self.store.series_volume(part)) not in held(part.study_uid):
                    job(part.study_uid, part.series).volumes[part.frame] = path
        source, studies = self.catalogue.source, self.catalogue.studies
        jobs = [
            StudyJob(source, protocol, uid, location, files)
            for uid, files in wanted.items()
            if source and (location := studies[uid].location)
        ]
        # Start the largest jobs first, so that no worker is left alone with a large job at the end.
        jobs.sort(key=lambda study: -sum(series.size for series in study.files))
        cache_only = {uid for uid in viewable if not studies[uid].location}
        return jobs, cache_only | wanted.keys() - {study.uid for study in jobs}

    def render(self, jobs: Sequence[StudyJob], executor: Executor | None = None) -> list[Damage]:
        """Run rendering jobs in parallel, and return the damaged files that they found."""
        workers = self.settings.workers or usable_cores()
        if not jobs:
            return []
        results = executor(jobs) if executor else in_threads(render_study, jobs, workers)
        return list(chain(*counting(results, "Studies rendered", len(jobs))))

    def has_legend(self, question: Question) -> bool:
        return self._protocol.has_legend or bool(question.view_spec)

    def present(self, question: Question, plan: Plan, *, stack: bool = True) -> Presentation:
        """Return a question's prompts, and the cache paths of the images and volume in its plan.

        With `stack`, the volume's file is assembled from its series, which must already be
        rendered. Without `stack`, the volume's path is None.
        """
        store, protocol = self.store, self.settings.protocol
        parts = [[part and store.series_volume(part) for part in row] for row in plan.volume]
        return Presentation(
            self.system_prompt,
            prompts.user_prompt(question, plan, has_legend=self.has_legend(question)),
            plan,
            [store.image(view, protocol) for view in plan.views],
            store.stacked_volume(parts, mirrored=question.is_mirrored) if parts and stack else None,
            question.options,
            prompts.labels(question, plan) if self.has_legend(question) else (),
            self.settings.inline_labels,
        )

    def present_unrendered(self, questions: Sequence[Question]) -> dict[str, Presentation]:
        """Return the prompts and image paths of questions by instance id, drawing nothing.

        A question whose scans are unavailable is skipped.
        """
        plans = self.plan_available(questions)
        return {q.id: self.present(q, plans[q.id], stack=False) for q in questions if q.id in plans}

    def damage_by_item(
        self, questions: Sequence[Question], plans: Mapping[str, Plan], damage: Sequence[Damage]
    ) -> dict[str, list[Damage]]:
        """Return the damaged scans of the given questions, by item id, for the items that have any.

        They are the scans in `damage`, which rendering found, the MRI studies that could not be
        listed, and the scans that changed since the item list was built.
        """
        of_study = self.catalogue.damaged  # these could not even be listed
        of_file = {(each.study_uid, each.file): each for each in damage}
        found: dict[str, list[Damage]] = {}
        for question in questions if of_study or of_file else ():
            own = [of_study[uid] for uid in self.studies_of(question) if uid in of_study]
            for uid, series in plans[question.id].files if question.id in plans else ():
                if (uid, series.file_name) in of_file:
                    own.append(of_file[uid, series.file_name])
            if own:
                found.setdefault(question.item_id, []).extend(own)
        for question in questions:
            if changed := changed_scans(self._planner.narrow(question), self.catalogue.studies):
                found.setdefault(question.item_id, []).extend(sorted(changed))
        return found

    def without_damaged(
        self, questions: Sequence[Question], damaged: Mapping[str, list[Damage]]
    ) -> list[Question]:
        """Return the given questions without those whose item id is in `damaged`.

        If `damaged` is not empty, raises `DamagedStudiesError` unless the user allows missing
        items.
        """
        if not damaged:
            return list(questions)
        error = DamagedStudiesError(chain(*damaged.values()))
        return self._without(questions, lambda question: question.item_id in damaged, error)

    def _with_planned_scans(self, questions: list[Question]) -> list[Question]:
        """Return the given questions whose MRI studies still have the scans that their slices need.

        Any other question raises an error, unless the user allows missing items.
        """
        planned = [self._planner.narrow(q) for q in questions if q.view_spec]
        self.catalogue.list({t.study_uid for q in planned for t in q.timepoints})
        lost, error = check_against_list(planned, self.catalogue.studies)
        return self._without(questions, lambda q: q.id in lost, error) if lost else questions

    def obtainable(self, questions: Sequence[Question]) -> list[Question]:
        """Return the given questions whose images are all cached or can be drawn from the source.

        Any other question raises an error, unless the user allows missing items.
        """
        questions = self._with_planned_scans(self.present_in_source(questions))
        located = self.catalogue.found.locations
        from_cache = [q for q in questions if any(uid not in located for uid in self.studies_of(q))]
        _, unreadable = self.jobs(self.plan_available(from_cache).values())
        return self._without_studies(questions, unreadable)

    def render_valid(self, questions: Sequence[Question], *, in_parallel: bool = True) -> Rendered:
        """Draw the questions' uncached images, and return their presentations and any damage.

        Presentations are keyed by instance id, and damage by item id. An instance is presented with
        all of its images, or is excluded.
        """
        plans = self.plan_available(questions)
        jobs, unreadable = self.jobs(plans.values())
        damage = self.render(jobs) if in_parallel else list(chain(*map(render_study, jobs)))
        damaged = self.damage_by_item(questions, plans, damage)
        presented = {
            question.id: self.present(question, plans[question.id])
            for question in questions
            if question.id in plans
            and question.item_id not in damaged
            and unreadable.isdisjoint(self.studies_of(question))
        }
        return Rendered(presented, damaged)
