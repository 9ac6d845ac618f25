"""`braintrace score` turns prediction files, or a run folder, into a scored run folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from braintrace_eval.config.settings import (
    Options,
    RunConfig,
    Settings,
    from_environment,
    given_values,
)
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError, some
from braintrace_eval.core.progress import each_warning_once, log
from braintrace_eval.evidence import Condition, Evidence
from braintrace_eval.evidence.ablations import ablation_named
from braintrace_eval.evidence.prompts import system_prompt
from braintrace_eval.evidence.selection import askable, eligible, sampled
from braintrace_eval.exports import AUTHORS
from braintrace_eval.exports.folder import read_manifest
from braintrace_eval.items import Instance, ItemList, as_configs
from braintrace_eval.models.budget import Limit
from braintrace_eval.models.identity import Pin
from braintrace_eval.report.formats import run_name
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import Predictions, Run, RunFolder, RunInfo, SavedReply, read_predictions
from braintrace_eval.runs.config import resolve
from braintrace_eval.runs.inspect_logs import epochs_in
from braintrace_eval.runs.ledger import limit_over
from braintrace_eval.runs.readers import FOR_REVIEW, read_readers_files, write_for_review
from braintrace_eval.runs.repeats import folders_for, pool
from braintrace_eval.runs.replies import identities_in
from braintrace_eval.runs.subgroups import subgroups
from braintrace_eval.scoring import Answer, Record, score
from braintrace_eval.scoring.scorer import open_answer
from braintrace_eval.storage.files import sha256, write_lines
from braintrace_eval.workflows.plan import Job

NO_ABLATION, OUR_PROMPT = "none", "default"

# The fields of run.json that scoring again leaves as they are.
_ABOUT_THE_ANSWERS = (
    "model",
    "backend",
    "model_args",
    "decoding",
    "sample",
    "seed",
    "answered_only",
    "images_uncounted",
    "function_sha256",
    "weights_sha256",
    "left_out",
    "series",
    "step",
)


class ScoreOptions(Options):
    """These flags of `score` describe the answers, and are not settings of a run."""

    model: str | None = None
    prediction_field: str | None = None
    export: Path | None = None
    answered_only: bool = False


@dataclass(frozen=True)
class _Source:
    """This holds the answers to score, and what is known about how they were made."""

    config: RunConfig
    items: ItemList
    predictions: Predictions
    condition: Condition
    about: dict[str, Any]  # more fields of run.json
    scope: set[str] | None = None
    folder: RunFolder | None = None  # if the answers are a run's
    replies: Sequence[SavedReply] = ()  # of that run


def _declared(flags: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the protocol, ablation, image cap and system prompt's hash, if the flags state them.

    Defaults are omitted, because they would be guesses about someone else's run.
    """
    declared = {
        name: getattr(settings, name)
        for name in ("protocol", "ablation", "image_cap")
        if flags.get(name) is not None
    }
    if flags.get("system_prompt"):
        declared["system_prompt_sha256"] = sha256(system_prompt(settings.system_prompt))
    return declared


def _condition(
    known: Condition, flags: Mapping[str, Any], settings: Settings
) -> tuple[Condition, list[str]]:
    """Return a condition with its unknown fields set to declared values, and those fields' names.

    Raise if a declared value contradicts a known value.
    """
    declared = _declared(flags, settings)
    if flags.get("legend") and known.inline_labels and not isinstance(known, RunInfo):
        known = known.model_copy(update={"inline_labels": False})  # an export allows both forms
    for name, value in declared.items():
        if getattr(known, name) not in ("unknown", value):
            raise InputError(
                f"These answers were made with {name} {getattr(known, name)}, not {value}. "
                "Drop the flag."
            )
    added = {name: value for name, value in declared.items() if getattr(known, name) == "unknown"}
    form = {"inline_labels": settings.inline_labels} if "protocol" in added else {}
    form |= {"deep_stacks": settings.deep_stacks} if "image_cap" in added else {}
    return known.model_copy(update=added | form), list(added)


def _as_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags without `--ablation none` and `--system-prompt default`.

    These two only declare the defaults.
    """
    words = (("ablation", NO_ABLATION), ("system_prompt", OUR_PROMPT))
    return {name: value for name, value in flags.items() if (name, value) not in words}


def _as_exported(read: Predictions, export: Path) -> Predictions:
    """Return predictions completed with the scope and condition from their export's manifest.

    Instances that had no image get a `no_evidence` answer. Raise `InputError` for an answer to an
    instance that the export lacks.
    """
    manifest = read_manifest(export)
    if unknown_ids := read.answers.keys() - manifest.instances.keys():
        raise InputError(f"{export} has no instance {some(sorted(unknown_ids))}. Check --export.")
    condition = manifest.condition
    if manifest.format in (AUTHORS, "vlmevalkit"):  # neither format has a system prompt
        condition = condition.model_copy(update={"system_prompt_sha256": "unknown"})
    unsent = dict.fromkeys(manifest.no_evidence, Answer(None, "no_evidence"))
    return replace(
        read,
        answers=read.answers | unsent,
        conditions=read.conditions - {None} | {condition},
        scope=set(manifest.instances),
        about=read.about | {"declared": ["protocol", "ablation", "image_cap"]},
    )


def _from_files(
    paths: Sequence[Path], out: RunFolder, flags: Mapping[str, Any], asked: ScoreOptions, epoch: int
) -> _Source:
    """Read the answers in prediction files, and work out the settings that produced them."""
    settings = resolve(_as_settings(flags), out)
    items = open_items(settings)
    read = read_readers_files(paths, items) or read_predictions(
        paths, items.references, items.left_out, asked.prediction_field, epoch
    )
    read = _as_exported(read, asked.export) if asked.export else read
    named = from_environment() | given_values(flags)
    if read.judge and "judge" not in named:
        settings = resolve(_as_settings(flags) | {"judge": read.judge}, out)
    if read.judge == settings.judge and read.judge_trial:
        if read.judge_trial.failed:  # the user accepted that when the log was made
            settings = settings.replace(accept_judge=True)
        read.about["judge_trial"] = read.judge_trial
    if read.judge and read.audits and read.judge != settings.judge:
        log.warning(
            "The log's verdicts are from %s, so they are not used. To keep them, give neither "
            "--judge nor BRAINTRACE_JUDGE.",
            read.judge,
        )
    if len(read.conditions) > 1:
        raise InputError(
            "These files were logged under different conditions (item list, protocol, ablation, "
            "cap or prompt), or only some are a harness's logs. Score each condition on its own."
        )
    logged = read.conditions.pop()
    if logged and logged.items_sha256 != items.sha256:
        raise InputError(
            f"These answers were made on another item list than {items.path}. Check --items."
        )
    condition, declared = _condition(
        logged or Condition(items_sha256=items.sha256), flags if logged else named, settings
    )
    if condition.ablation != "unknown":
        settings = settings.replace(ablation=condition.ablation)
    if condition.image_cap != "unknown":
        settings = settings.replace(image_cap=condition.image_cap)
    about = read.about | {"declared": [*read.about.get("declared", ()), *declared]}
    about["images_uncounted"] = read.images_are_unconfirmed
    return _Source(settings, items, read, condition, about, read.scope)


def _from_run(folder: RunFolder, settings: RunConfig, flags: Mapping[str, Any]) -> _Source:
    """Read the answers in a run folder, and the settings that produced them."""
    info, saved = folder.info(), folder.contents()
    items = info.item_list(settings)
    answers = saved.answers
    condition, declared = _condition(info, flags, settings)
    about = {name: getattr(info, name) for name in _ABOUT_THE_ANSWERS} | {
        "declared": [*info.declared, *declared]
    }
    if ablation_named(info.ablation).uses_donors:
        settings = settings.replace(seed=info.seed)
    if flags.get("sample"):
        about |= settings.model_dump(include={"sample", "seed"})
    read = Predictions(
        answers, folder.audits(saved.records), identities=identities_in(saved.replies)
    )
    if not read.identities:  # a run scored from files records its models, but not per instance
        read.identities = dict(zip(answers, info.identities, strict=False))
    return _Source(settings, items, read, condition, about, set(answers), folder, saved.replies)


def _in_scope(source: _Source, answered_only: bool) -> tuple[list[Instance], dict[str, int]]:
    """Return the instances to score for a source of answers, and counts of those excluded by cause.

    `answered_only` also drops instances whose answer is missing or failed. Raise `InputError` if no
    answer is in scope.
    """
    config = source.config
    instances = sampled(eligible(source.items, as_configs(config.config), config), config)
    answers, left_out = source.predictions.answers, source.about.get("left_out", {})
    if source.scope is None:
        instances, left_out = askable(instances, config, answers)
    else:
        instances = [i for i in instances if i.question.id in source.scope]
    if answered_only:
        given = {
            id_ for id_, answer in answers.items() if answer.status not in ("missing", "error")
        }
        instances = [i for i in instances if i.question.id in given]
    answered = {i.reference.config for i in instances if i.question.id in answers}
    if not answered:
        raise InputError("None of these answers is in scope. Check --config and --sample.")
    if unanswered_tracks := sorted({i.reference.config for i in instances} - answered):
        log.warning(
            "%s has no answer at all, and scores 0. --config narrows the scope.",
            " and ".join(unanswered_tracks),
        )
    elif source.scope is None and any(i.question.id not in answers for i in instances):
        log.warning(
            "Instances that these files lack count as incorrect. If only some were asked, give "
            "--export, or --sample, or --answered-only."
        )
    return instances, left_out


def _without_evidence(source: _Source, instances: Sequence[Instance]) -> dict[str, Answer]:
    """Return a `no_evidence` answer, by id, for each of these instances that has no image.

    A plain prediction file does not say which instances had no image. The result is empty unless
    the scans are local, the protocol is declared and the source has no scope of its own.
    """
    settings = source.config
    local = settings.scans and os.path.exists(settings.scans)
    if not local or source.scope is not None or "protocol" not in source.about["declared"]:
        return {}
    questions = [instance.question for instance in instances]
    plans = Evidence(settings, questions).plan_available(questions)
    return {id_: Answer(None, "no_evidence") for id_, plan in plans.items() if plan.no_evidence}


def _keys(replies: Sequence[SavedReply]) -> set[tuple[str, str, str | None]]:
    return {(reply.id, reply.fingerprint, reply.text) for reply in replies}


def _copy_replies(
    replies: Sequence[SavedReply], old: RunFolder, scope: list[str], new: RunFolder
) -> None:
    """Copy the replies in scope, and the old folder's viewer turns, to a new run folder.

    `run` can then resume in the new folder.
    """
    in_scope = set(scope)
    if kept := [reply for reply in replies if reply.id in in_scope]:
        write_lines(new.replies.path, kept)
    if turns := old.turns.read():
        write_lines(new.turns.path, turns)


def _refuse_to_replace(earlier: Sequence[Record], answers: Mapping[str, Answer], out: Path) -> None:
    """Raise if these answers would change or drop any answer in a folder's earlier records."""
    held = {record.id: record.prediction for record in earlier if record.prediction is not None}
    if lost := [
        id_ for id_, text in held.items() if id_ not in answers or answers[id_].text != text
    ]:
        raise InputError(
            f"{out} holds other answers ({some(lost)}), which these would replace. "
            "Choose a new --out."
        )


def _answers_of_first_model(read: Predictions, pin: Pin) -> dict[str, Answer]:
    """Return the predictions' answers by id, marking as pending any from a second model."""
    answers = dict(read.answers)
    for id_, identity in read.identities.items():
        if not pin.admits(identity):
            answers[id_] = Answer(None, "error", note=pin.change_to(identity))
    return answers


def score_files(paths: Sequence[Path], out: Path | None, given: Mapping[str, Any]) -> Run:
    """Score prediction files, a harness's logs or a run folder, and return the scored run.

    `given` has the command's flags. If the input has several repeats or epochs, each is scored
    into its own run folder, and the results are pooled.
    """
    asked = ScoreOptions.resolve(**ScoreOptions.own(given))
    flags = {name: value for name, value in given.items() if name not in ScoreOptions.model_fields}
    first = RunFolder(paths[0].parent if paths[0].name == "records.jsonl" else paths[0])
    runs = (first.repeats() or [first] * first.exists()) if len(paths) == 1 else []
    if not_started := [each.path for each in runs if not each.exists()]:
        raise InputError(f"{not_started[0]} has not been run yet. Resume {paths[0]} first.")
    if out is None and not runs:
        raise InputError("Name the run folder to write, with --out.")
    whole = RunFolder(out) if out else first
    folders = folders_for(whole, len(runs) or epochs_in(paths))

    scored, limit = [], None
    with each_warning_once():
        for number, folder in enumerate(folders, 1):
            if runs:
                config = resolve(_as_settings(flags), folder, source=runs[number - 1].info())
                source = _from_run(runs[number - 1], config, flags)
            else:
                source = _from_files(paths, folder, flags, asked, epoch=number)
            if len(folders) > 1:
                limit = limit or limit_over([whole.path], source.config.max_cost)
            scored.append(_score(source, folder, asked, limit))
    return pool(whole.path, scored, source.items.references) if len(scored) > 1 else scored[0]


def judge_again(job: Job, limit: Limit | None) -> Run:
    """Execute a further judge's job on a run's answers, and return the newly scored run.

    The result is written to that judge's own run folder.
    """
    assert job.follows
    return _score(_from_run(job.follows, job.config, {}), job.folder, ScoreOptions(), limit)


def _score(source: _Source, folder: RunFolder, asked: ScoreOptions, limit: Limit | None) -> Run:
    """Judge and score a source's answers, write them to a run folder, and return the scored run."""
    config, answers = source.config, source.predictions.answers
    is_in_place = bool(source.folder and folder.path.resolve() == source.folder.path.resolve())
    instances, left_out = _in_scope(source, asked.answered_only)
    references = [instance.reference for instance in instances]
    scope = [reference.id for reference in references]
    groups = subgroups(config.metadata, references) if config.metadata else {}
    about: dict[str, Any] = source.about | {"left_out": left_out}
    about["answered_only"] = asked.answered_only or about.get("answered_only", False)
    if config.name:
        about["name"] = config.name
    if model := asked.model:
        about |= {"model": model, "declared": list(dict.fromkeys([*about["declared"], "model"]))}
    work = Work(
        source.items,
        source.condition,
        config,
        scope,
        to_judge=[r for r in references if r.id in answers and open_answer(r, answers[r.id])],
        about=about,
        source=source.folder.info() if source.folder else None,
        is_in_place=is_in_place,
        offered=() if is_in_place else source.predictions.audits,
        limit=limit,
    )
    held = _keys(folder.replies.read())
    if not held <= _keys(source.replies):
        raise InputError(f"{folder.path} holds another run's replies. Choose a new --out.")
    with Session.open(folder, work) as session:
        # A folder with replies is an earlier copy of the source, whose log still has them all.
        if not (is_in_place or held):
            _refuse_to_replace(session.saved.records, answers, folder.path)
        if config.max_cost and work.to_judge:
            session.check_servers(with_judge=True)
        pin = Pin("model", session.info.model)
        answers = _answers_of_first_model(source.predictions, pin) | _without_evidence(
            source, instances
        )
        records = score(
            references, answers, session.judge, settle=config.settle_pending, budget=session.budget
        )
        if source.folder and not is_in_place:
            _copy_replies(source.replies, source.folder, scope, folder)
        run = session.finish(records, pin.identities, groups)
        if run.info.is_human:
            write_for_review(run.path / FOR_REVIEW, {run_name(run): run})
        return run
