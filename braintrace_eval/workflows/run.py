"""`braintrace run`: from the settings to a scored run folder, step by step."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.evidence.damage import DamagedStudiesError, warn_of_leaving_out
from braintrace_eval.items import Config, Instance, ItemList, as_configs
from braintrace_eval.models import Identity, Model, ModelOptions, Request, open_model
from braintrace_eval.models.budget import Limit
from braintrace_eval.models.function import FunctionModel, ModelFunction
from braintrace_eval.models.model import Response
from braintrace_eval.models.options import FUNCTION_BACKEND
from braintrace_eval.progress import log
from braintrace_eval.runner.answers import Answers
from braintrace_eval.runner.batching import Batching
from braintrace_eval.runner.modes import Mode, by_item, open_mode
from braintrace_eval.runner.pipeline import Pipeline
from braintrace_eval.runner.resuming import EarlierReplies
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.subgroups import subgroups
from braintrace_eval.scoring.judge.backends import served_judge
from braintrace_eval.scoring.scorer import to_records
from braintrace_eval.settings import Settings, arguments_in
from braintrace_eval.sources.source import Damage
from braintrace_eval.workflows.baselines import BASELINES
from braintrace_eval.workflows.report import write_report_of_new_run

_MOST_REPEATS = 100


class RunSpec(NamedTuple):
    """What to run."""

    settings: Settings
    options: ModelOptions
    configs: Sequence[Config]
    scope: set[str] | None = None  # if given, only these instances
    metadata: Path | str | None = None  # MR-RATE's, for subgroups
    settle_pending: bool = False
    function: ModelFunction | None = None  # if that is the model
    function_sha256: str | None = None
    held_to: Sequence[Identity] = ()  # the model that must answer, if another run has settled that
    limit: Limit | None = None  # if the command's --max-cost covers other folders too
    repeats: int = 1
    items: ItemList | None = None  # if it is loaded already

    def selection(self, folder: RunFolder) -> Selection:
        answered = folder.contents().answered
        selection = Selection.of(self.settings, self.configs, self.items, answered)
        return selection.only(self.scope) if self.scope else selection


def spec_from(flags: Mapping[str, Any], folder: RunFolder | None) -> RunSpec:
    """What these flags ask for. Those that are left out are the folder's own.

    A command that names the model states its own scope, so that a sample can grow into a whole
    run. One that does not goes on with the folder's.
    """
    flags = dict(flags)
    config, metadata = flags.pop("config", None), flags.pop("metadata", None)
    settle_pending = bool(flags.pop("settle_pending", False))
    held = folder.repeats() if folder else []
    repeats = flags.pop("repeats", len(held) or 1)
    if not isinstance(repeats, int) or not 1 <= repeats <= _MOST_REPEATS:
        raise InputError(f"--repeats must be a whole number from 1 to {_MOST_REPEATS}.")
    folder = held[0] if held else folder
    given, scope = folder.with_its_flags(flags) if folder else flags, None
    if not given.get("model"):
        raise InputError("Name the model with --model.")
    if folder and folder.exists() and not (flags.get("model") or flags.get("sample") or config):
        given["sample"], scope = folder.info().sample, set(folder.scope())
    of_model, others = ModelOptions.separate(given)
    settings, options = Settings.resolve(**others), ModelOptions.resolve(**of_model)
    if repeats > 1 and "seed" in {*options.request, *arguments_in(options.model_args)}:
        raise InputError("Each repeat gets a seed of its own, so give the model none.")
    configs = as_configs(config)
    return RunSpec(settings, options, configs, scope, metadata, settle_pending, repeats=repeats)


def run(spec: RunSpec, out: Path | str, *, report: bool = True) -> Run:
    """Returns the run even if instances are pending; `require_finished` raises for those."""
    folder = RunFolder(out)
    selection = spec.selection(folder).obtainable()  # the item list's instances that are in scope
    evidence, questions = selection.evidence, selection.questions
    references = {reference.id: reference for _, reference, _ in selection.instances}
    groups = subgroups(Path(spec.metadata), list(references.values())) if spec.metadata else {}
    options = folder.with_its_options(spec.options)
    work = Work.asking(selection, options, function_sha256=spec.function_sha256)
    work = replace(work, limit=spec.limit)

    with Session.open(folder, work) as session:
        mode = open_mode(evidence, options)
        answers = EarlierReplies(session, options, spec.held_to).resume(selection, mode)
        asks = bool(answers.unanswered(questions))
        judges = _needs_verdicts(session, selection, answers)
        has_jobs_out = bool(folder.jobs.unfinished())

        # Whatever can refuse does so before anything is paid for, and the judge before the model.
        if asks:
            session.check_servers(with_judge=judges)
        needs_trial = asks and judges and not has_jobs_out
        if needs_trial and session.settings.judge_is_in_process:
            session.try_judge()  # before the model is loaded, since one GPU may not hold both
        needs_model = asks or options.batch  # one may take minutes to load, or a key
        model = _open_model(spec, options, selection, mode) if needs_model else _Unasked()
        batching = Batching(session, waits=not options.no_wait)
        if options.batch and (asks or has_jobs_out or (judges and served_judge(session.settings))):
            model = batching.start(model, with_judge=judges or has_jobs_out)
        model = session.after_collected_results(model)
        if needs_trial:
            session.try_judge()

        session.begin(list(references))
        render = partial(evidence.render_valid, in_parallel=False)
        pipeline = Pipeline(session, model, mode, answers, render)
        audits = pipeline.run(questions, references)

        scope = _final_scope(session, selection, pipeline.damaged)
        given = {question.id: pipeline.answer_to(question) for question, _, _ in scope}
        # A damaged scan, or a job that is still running, is never settled as the model's failure.
        is_damaged = any(question.item_id in pipeline.damaged for question, _, _ in scope)
        outstanding = batching.outstanding()
        settle = spec.settle_pending and not is_damaged and not outstanding
        in_scope = [instance.reference for instance in scope]
        records = to_records(in_scope, given, audits, session.judge.name, settle=settle)
        result = session.finish(records, answers.identities, groups, settled=settle)

        if report:
            resumed = answers.replies.keys() - pipeline.presented.keys()
            of_resumed = evidence.render_valid([q for q in questions if q.id in resumed])
            write_report_of_new_run(result, evidence, pipeline.presented | of_resumed.presented)
        return replace(result, outstanding=outstanding)


def _needs_verdicts(session: Session, selection: Selection, answers: Answers) -> bool:
    judged = {record.id for record in session.saved.records if record.correct is not None}
    done = judged & answers.replies.keys()
    return any(r.rubric and r.id not in done for _, r, _ in selection.instances)


def _most_images(selection: Selection, mode: Mode) -> int:
    """In any one request."""
    questions = selection.questions
    items = by_item(questions, selection.evidence.present_unrendered(questions))
    sizes = (size for steps in items for size in mode.request_sizes(steps, at_most=True))
    return max((size.images for size in sizes), default=0)


class _Unasked(Model):
    def generate(self, batch: Sequence[Request]) -> list[Response]:
        raise AssertionError("every instance has its reply")


def function_of(spec: RunSpec) -> ModelFunction | None:
    """The model, if it is the caller's function or one of the demo's."""
    if spec.options.backend != FUNCTION_BACKEND:
        return None
    if function := spec.function or BASELINES.get(spec.options.model):
        return function
    raise InputError(
        f"The only functions that can be named are {' and '.join(BASELINES)}. Pass your own to "
        "brainTRACE.run."
    )


def _open_model(spec: RunSpec, options: ModelOptions, selection: Selection, mode: Mode) -> Model:
    """Raises if the model cannot take all of a request's images."""
    if function := function_of(spec):
        return FunctionModel(function, options.concurrency)
    model = open_model(options, spec.settings)
    # Only if it may not is it worth opening every study.
    may_not = model.cannot_take(sys.maxsize if mode.takes_turns else spec.settings.image_cap)
    if may_not and (fault := model.cannot_take(_most_images(selection, mode))):
        raise InputError(fault)
    return model


def _final_scope(
    session: Session, selection: Selection, damaged: Mapping[str, list[Damage]]
) -> list[Instance]:
    """Damage shows only as files are read, so --allow-missing narrows the scope late."""
    everything = selection.instances
    if not damaged:
        return everything
    error = DamagedStudiesError(chain(*damaged.values()))
    sound = [instance for instance in everything if instance.question.item_id not in damaged]
    if not sound:
        raise error
    if not session.settings.allow_missing:
        log.warning("%s", error)
        return everything
    warn_of_leaving_out(len(everything) - len(sound), len(everything), error)
    session.begin([instance.question.id for instance in sound])
    return sound
