"""This module executes the jobs that ask a model, from the settings to a scored run folder."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

from braintrace_eval.config.choices import FUNCTION_BACKEND
from braintrace_eval.config.settings import RunConfig
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import each_warning_once, log
from braintrace_eval.evidence import Selection
from braintrace_eval.evidence.damage import DamagedStudiesError, warn_of_exclusion
from braintrace_eval.items import Instance, ItemList
from braintrace_eval.models import Model, Request, open_model
from braintrace_eval.models.budget import Limit
from braintrace_eval.models.function import FunctionModel, ModelFunction
from braintrace_eval.models.model import Response
from braintrace_eval.runner.answers import Answers
from braintrace_eval.runner.batching import Batching
from braintrace_eval.runner.modes import Mode, by_item, open_mode
from braintrace_eval.runner.pipeline import Pipeline
from braintrace_eval.runner.resuming import EarlierReplies
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import Run, comparable
from braintrace_eval.runs.ledger import limit_over
from braintrace_eval.runs.repeats import pool
from braintrace_eval.runs.subgroups import subgroups
from braintrace_eval.scoring.judge.backends import served_judge
from braintrace_eval.scoring.scorer import to_records
from braintrace_eval.sources.source import Damage
from braintrace_eval.workflows.baselines import BASELINES
from braintrace_eval.workflows.plan import Job, Stage
from braintrace_eval.workflows.report import write_report_of_new_run


@dataclass(frozen=True)
class JobContext:
    """This holds what a command's jobs share apart from their settings, such as a cost limit."""

    function: ModelFunction | None = None  # if the model is a function of the caller's
    function_sha256: str | None = None
    items: ItemList | None = None  # if the item list is loaded already
    limit: Limit | None = None  # if the cost limit covers several run folders
    writes_report: bool = False
    about: Mapping[str, Any] = field(default_factory=dict)  # more fields of run.json
    # The models of a study file share servers. `turn` waits until a job may use its server, and
    # `rival_of` returns the other model, if any, that a served model name belongs to.
    turn: Callable[[Job], AbstractContextManager[object]] = nullcontext
    rival_of: Callable[[str], str | None] = lambda _: None

    def covering(self, stage: Stage) -> "JobContext":
        """Return a copy of this context with one item list and cost limit for a stage's jobs.

        An item list or a limit that the context already has is kept.
        """
        config, folders = stage.jobs[0].config, [job.folder.path for job in stage.jobs]
        return replace(
            self,
            items=self.items or open_items(config),
            limit=self.limit or limit_over(folders, config.max_cost),
        )


def execute(stage: Stage, context: JobContext) -> Run:
    """Execute a run's stage, pool its repeats if there are several, and return the scored run.

    The run is returned even if instances are pending. Call `require_finished` to raise in that
    case.
    """
    if len(stage.jobs) == 1:
        return execute_job(stage.jobs[0], context)
    context = context.covering(stage)
    assert context.items
    for job in stage.jobs:  # so that a resumed command knows how many repeats there are
        job.folder.path.mkdir(parents=True, exist_ok=True)
    with each_warning_once():
        runs = [execute_job(job, context) for job in stage.jobs]
    return pool(runs[0].path.parent, runs, context.items.references)


def set_replies_aside(stage: Stage, context: JobContext) -> None:
    """Move a stage's saved replies to a subfolder, so that every question is asked again.

    A folder that holds a run with other settings is refused, as usual.
    """
    for job in stage.jobs:
        if job.folder.has_begun():
            selection = job.selection(context.items).obtainable()
            work = Work.asking(selection, job.config, function_sha256=context.function_sha256)
            with Session.open(job.folder, work):
                aside = job.folder.set_replies_aside()
            log.warning("The earlier replies are now in %s. resume=True would reuse them.", aside)


def execute_job(job: Job, context: JobContext) -> Run:
    """Ask one job's model, judge its answers, score its run folder, and return the scored run.

    Saved replies are reused. The run is returned even if instances are pending.
    """
    config, folder = job.config, job.folder
    selection = job.selection(context.items).obtainable()
    evidence, questions = selection.evidence, selection.questions
    references = {reference.id: reference for _, reference, _ in selection.instances}
    groups = subgroups(config.metadata, list(references.values())) if config.metadata else {}
    work = Work.asking(selection, config, function_sha256=context.function_sha256, **context.about)
    followed = job.follows.info() if job.follows else None

    with Session.open(folder, replace(work, limit=context.limit)) as session:
        mode = open_mode(evidence, config)
        held_to = followed.identities if followed else ()
        answers = EarlierReplies(session, held_to, context.rival_of).resume(selection, mode)
        asks = bool(answers.unanswered(questions))
        judges = _needs_verdicts(session, selection, answers)
        has_unfinished_jobs = bool(folder.jobs.unfinished())

        # Every check comes before anything is paid for, and the judge is checked before the model.
        if asks:
            session.check_servers(with_judge=judges)
        needs_trial = asks and judges and not has_unfinished_jobs
        if needs_trial and config.judge_is_in_process:
            session.try_judge()  # before the model is loaded, since one GPU may not hold both
        uses_batches = config.batch and (
            asks or has_unfinished_jobs or (judges and served_judge(session.config))
        )
        model: Model = _PlaceholderModel()  # a real model may take minutes to load, or need a key
        if asks or uses_batches:
            model = _open_model(config, context, selection, mode)
            session.check_loaded_weights()
        if followed and (changes := comparable.model_changes(followed, session.info)):
            raise InputError(f"This is no longer the model of that run: {', '.join(changes)}.")
        batching = Batching(session)
        if uses_batches:
            model = batching.start(model, with_judge=judges or has_unfinished_jobs)
            if not (batching.is_in_use or followed):  # an ablation's run may batch only its judge
                raise InputError("Neither the model nor the judge has a batch API. Use --no-batch.")
        model = session.after_collected_results(model)
        if needs_trial:
            session.try_judge()

        with context.turn(job):
            session.begin(list(references))
            render = partial(evidence.render_valid, in_parallel=False)
            pipeline = Pipeline(session, model, mode, answers, render)
            audits = pipeline.run(questions, references)

        scope = _final_scope(session, selection, pipeline.damaged)
        given = {question.id: pipeline.answer_to(question) for question, _, _ in scope}
        outstanding = batching.outstanding()
        settle = config.settle_pending and not outstanding  # a running job has not failed
        in_scope = [instance.reference for instance in scope]
        records = to_records(in_scope, given, audits, session.judge.name, settle=settle)
        result = session.finish(records, answers.identities, groups)
        for name in result.info.substitutes:
            log.warning("The run asked for %s, and was answered by %s.", config.model, name)

        if context.writes_report:
            resumed = answers.replies.keys() - pipeline.presented.keys()
            resumed_inputs = evidence.render_valid([q for q in questions if q.id in resumed])
            write_report_of_new_run(result, evidence, pipeline.presented | resumed_inputs.presented)
        return replace(result, outstanding=outstanding)


def _needs_verdicts(session: Session, selection: Selection, answers: Answers) -> bool:
    """Return whether any selected open-ended instance still lacks a verdict."""
    judged = {record.id for record in session.saved.records if record.correct is not None}
    done = judged & answers.replies.keys()
    return any(r.rubric and r.id not in done for _, r, _ in selection.instances)


def _max_images_per_request(selection: Selection, mode: Mode) -> int:
    """Return the largest number of images that any request of this run will contain."""
    questions = selection.questions
    items = by_item(questions, selection.evidence.present_unrendered(questions))
    sizes = (size for steps in items for size in mode.request_sizes(steps, at_most=True))
    return max((size.images for size in sizes), default=0)


class _PlaceholderModel(Model):
    """This placeholder replaces the model when every instance already has a reply."""

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        raise AssertionError("every instance has its reply")


def function_of(config: RunConfig, context: JobContext) -> ModelFunction | None:
    """Return the Python function that a run uses as its model, or None for any other backend.

    The function is the caller's, from `context`, or one of the baselines. Raise `InputError`
    if it is neither.
    """
    if config.backend != FUNCTION_BACKEND:
        return None
    if function := context.function or BASELINES.get(config.model):
        return function
    raise InputError(
        f"The only functions that can be named are {', '.join(BASELINES)}. Pass your own to "
        "brainTRACE.run."
    )


def _open_model(config: RunConfig, context: JobContext, selection: Selection, mode: Mode) -> Model:
    """Return a run's model, ready to ask, or raise if a request has too many images for it."""
    if function := function_of(config, context):
        return FunctionModel(function, config.concurrency, config.batch_size)
    model = open_model(config, config)
    if model.remote_destination:
        selection.require_defaced(model.remote_destination)
    # Counting the images opens every MRI study, so do it only if the model's limit may be too low.
    may_exceed = model.cannot_take(sys.maxsize if mode.takes_turns else config.image_cap)
    if may_exceed and (fault := model.cannot_take(_max_images_per_request(selection, mode))):
        raise InputError(fault)
    return model


def _final_scope(
    session: Session, selection: Selection, damaged: Mapping[str, list[Damage]]
) -> list[Instance]:
    """Return the selected instances to score, excluding damaged items if --allow-missing is set.

    Damage is found only as files are read, so the scope cannot be narrowed before the run. Raise if
    every item is damaged.
    """
    everything = selection.instances
    if not damaged:
        return everything
    error = DamagedStudiesError(chain(*damaged.values()))
    sound = [instance for instance in everything if instance.question.item_id not in damaged]
    if not sound:
        raise error
    if not session.config.allow_missing:
        log.warning("%s", error)
        return everything
    warn_of_exclusion(len(everything) - len(sound), len(everything), error)
    session.begin([instance.question.id for instance in sound])
    return sound
