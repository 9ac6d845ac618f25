"""`braintrace study` executes every run in a study file, and compares the runs."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from braintrace_eval.concurrency.threads import run_concurrently
from braintrace_eval.config.settings import RunConfig, Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import (
    BrainTraceError,
    IncompleteError,
    InputError,
    some,
    with_message,
)
from braintrace_eval.core.progress import (
    Overview,
    each_warning_once,
    filtering_warnings,
    log,
    overview,
)
from braintrace_eval.evidence import Selection
from braintrace_eval.items import ItemList
from braintrace_eval.report.comparison import Comparison, Labels
from braintrace_eval.runner.session import Session, Work, endpoints_of
from braintrace_eval.runs import RunFolder
from braintrace_eval.runs.grades import read_sheet
from braintrace_eval.runs.ledger import Spent, limit_over, spent_under
from braintrace_eval.storage.files import write_json
from braintrace_eval.workflows.ablate import ablate
from braintrace_eval.workflows.compare import load_comparison, write_comparison
from braintrace_eval.workflows.estimate import NO_FOLDER, CostLine, estimate_stages
from braintrace_eval.workflows.run import JobContext, execute, function_of
from braintrace_eval.workflows.score import judge_again
from braintrace_eval.workflows.study_file import StudyFile, StudyModel, reword_for_study_file
from braintrace_eval.workflows.study_keys import with_own_keys
from braintrace_eval.workflows.study_servers import ServerQueue, by_server
from braintrace_eval.workflows.twins import ask_twins

COMPARISON = "comparison"

_LIMIT_FILE = "limit.json"


class _RecordedLimit(BaseModel):
    """This is the content of `limit.json`, which remembers a cost limit from the command line.

    The limit applies until --max-cost is given again or the study file's limit changes.
    """

    format_version: Literal[1] = 1
    max_cost: float | None
    in_file: float | None  # the study file's limit at that time


class StudyResult(NamedTuple):
    """This holds the comparison of a study file's models, and each unfinished model's error."""

    problems: Mapping[str, BrainTraceError]  # by the model's name
    comparison: Comparison | None

    def require_finished(self) -> None:
        if self.problems:
            is_only_pending = all(isinstance(e, IncompleteError) for e in self.problems.values())
            lines = (
                reword_for_study_file(f"{name}: {problem}")
                for name, problem in self.problems.items()
            )
            raise (IncompleteError if is_only_pending else InputError)(
                "\n".join(["The study is not finished. All that was paid for is saved.", *lines])
            )


@contextmanager
def _errors_prefixed(part: str) -> Iterator[None]:
    """Prefix any `BrainTraceError` in the block with the given name of a model or stage.

    The message is also reworded to name the study file's keys instead of flags.
    """
    try:
        yield
    except BrainTraceError as error:
        raise with_message(error, reword_for_study_file(f"{part}: {error}")) from None


def _check_entry(entry: StudyModel, selection: Selection) -> bool:
    """Check the settings, servers and API keys of a study file's model, without sending a request.

    Return whether the model or any of its judges has a known price.
    """
    function_of(entry.config, JobContext())
    has_open_items = any(instance.reference.rubric for instance in selection.instances)
    has_a_price = False
    for stage in entry.stages:
        for job in stage.jobs if stage.kind in ("run", "judge") else ():
            work = Work.asking(selection, job.config)
            if job.folder.is_scored():  # it sends no more images
                work = replace(work, selection=None)
            session = Session(job.folder if stage.kind == "run" else NO_FOLDER, work)
            session.check_servers(with_judge=has_open_items)
            is_judged = has_open_items and session.judge.prompt_hash  # which reads its prompt
            for endpoint in () if job.folder.is_scored() else endpoints_of(job.config):
                is_asked = stage.kind == "run" if endpoint.role == "model" else is_judged
                if is_asked:
                    endpoint.key()
            has_a_price |= bool(session.prices)
    return has_a_price


def _check_not_renamed(entry: StudyModel, study: StudyFile) -> None:
    """Raise if a new entry's model already has a run in a folder that the study file dropped.

    The entry may be a renamed model, which should not be paid for again, or new weights under the
    old model name. Only the user knows which.
    """
    if entry.has_own_out or entry.folder.exists():
        return
    in_use = {each.folder.resolve() for each in study.entries}
    for path in sorted((study.out / "runs").glob("*/")):
        first = next(iter(RunFolder(path).repeats()), RunFolder(path))
        if path.resolve() in in_use or not first.has_begun():
            continue
        if first.info().model == entry.config.model:
            raise InputError(
                f"{path} holds a run of {first.info().model} that the file no longer names. If you "
                f"renamed it, give this model that folder as `out`. If it is a new model, set "
                f"`out` to {entry.folder}."
            )


@contextmanager
def _reworded_warnings() -> Iterator[None]:
    """Log each warning only once, with the study file's keys in place of command-line flags."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = reword_for_study_file(record.getMessage()), ()
        return True

    with filtering_warnings(reword), each_warning_once():
        yield


def _with_limit_and_keys(study: StudyFile) -> StudyFile:
    """Return the study with its cost limit set on every job, and each API key on its own server.

    If the study states no limit, a model that names an `out` folder keeps that folder's limit.
    """
    plans = with_own_keys([entry.stages for entry in study.entries])
    entries = []
    for entry, stages in zip(study.entries, plans, strict=True):
        # A run folder that the user has brought into a study with no limit keeps its own limit.
        keeps_own = entry.has_own_out and not study.states_a_limit
        limit = entry.config.max_cost if keeps_own else study.max_cost
        limited = [
            stage._replace(jobs=[job.replace(max_cost=limit) for job in stage.jobs])
            for stage in stages
        ]
        entries.append(entry._replace(stages=limited))
    return study._replace(entries=entries)


def _check(study: StudyFile) -> dict[str, ItemList]:
    """Check a study file without sending any request, and return each model's item list."""
    loaded: dict[object, ItemList] = {}
    selections: dict[object, Selection] = {}
    lists, has_a_price = dict[str, ItemList](), False
    for entry in study.entries:
        config = entry.config
        with _errors_prefixed(entry.name):
            _check_not_renamed(entry, study)
            named = config.items, config.show_columns, config.scans, config.allow_missing
            lists[entry.name] = items = loaded[named] = loaded.get(named) or open_items(config)
            if len({each.sha256 for each in lists.values()}) > 1:
                raise InputError("its item list differs from the others, so it cannot be compared.")
            scope = (config.config, config.inline_labels, *Settings.own(dict(config)).values())
            if scope not in selections:  # only the latest is kept, since each is large
                selections = {scope: entry.stages[0].jobs[0].selection(items).obtainable()}
            has_a_price |= _check_entry(entry, selections[scope])
    corrected = [each for each in study.entries if each.config.protocol == "corrected"]
    with_legend = [each.name for each in corrected if not each.config.inline_labels]
    if 0 < len(with_legend) < len(corrected):
        log.warning(
            "%s will not be ranked with the other models, which get a label before each image. To "
            "rank all models together, add `legend: true` before the others are asked.",
            some(with_legend),
        )
    if study.max_cost and not has_a_price:
        raise InputError("No model or judge has a known price, so max_cost would cover nothing.")
    for sheet in study.graded:
        read_sheet(sheet)
    for folder in study.readers:
        if RunFolder(folder).info().items_sha256 != items.sha256:
            raise InputError(f"{folder} was scored on another item list. Score its file again.")
    return lists


def _execute_entry(entry: StudyModel, context: JobContext) -> None:
    """Execute all of one model's stages: its run, then its ablations, twins and further judges."""
    run_stage, *later = entry.stages
    run = execute(run_stage, replace(context, writes_report=entry.report))
    run.require_finished()
    for stage in later:
        with _errors_prefixed(
            f"ablation {stage.title}" if stage.kind == "ablation" else stage.title
        ):
            if stage.kind == "judge":
                judge_again(stage.jobs[0], context.limit).require_finished()
            elif stage.kind == "twins":
                ask_twins(run.first, stage, context)
            else:
                ablate(run.first, stage, context)


def _execute_queue(
    queue: ServerQueue,
    contexts: Mapping[str, JobContext],
    shown: Overview,
    problems: dict[str, BrainTraceError],
) -> None:
    """Execute the models in a server's queue, and record each model's error in `problems`."""
    while entry := queue.take():
        with shown.part(entry.name), queue.serving(entry, contexts[entry.name]) as context:
            try:
                _execute_entry(entry, context)
            except BrainTraceError as error:
                problems[entry.name] = error
            except OSError as error:  # such as a full disk
                problems[entry.name] = IncompleteError(error)
            log.warning("Not finished." if entry.name in problems else "Finished.")


def _has_answers(folder: RunFolder) -> bool:
    counts = folder.summary().counts if folder.is_scored() else None
    return bool(counts and counts.error + counts.no_evidence < counts.instances)


def _compare(study: StudyFile) -> Comparison | None:
    """Write and return the comparison of a study file's models and human readers, baseline first.

    Models without answers are omitted. The result is None if no model has any.
    """
    scored = [entry for entry in study.entries if _has_answers(RunFolder(entry.folder))]
    scored.sort(key=lambda entry: entry.name != study.baseline)
    if not scored:
        return None
    baseline = scored[0].folder if scored[0].name == study.baseline else None
    comparison = load_comparison(
        [*(entry.folder for entry in scored), *study.readers],
        baseline,
        [*(entry.labels for entry in scored), *(Labels() for _ in study.readers)],
        shareable=study.shareable,
    )
    write_comparison(study.out / COMPARISON, comparison, study.graded)
    return comparison


def _folders(study: StudyFile) -> list[Path]:
    """Return the folders whose cost counts towards a study file's cost limit.

    A model that was removed from the file still counts while its folder is in `runs`.
    """
    return [study.out / "runs", *(entry.folder for entry in study.entries)]


def spent_on(study: StudyFile) -> Spent:
    return spent_under(_folders(study))


def with_limit(study: StudyFile, given: float | None) -> StudyFile:
    """Return a study file with its cost limit set from --max-cost, now or in an earlier command.

    An earlier flag applies only if the limit in the study file has not changed since.
    """
    if given is not None:
        return study._replace(
            max_cost=RunConfig.resolve(max_cost=given).max_cost, states_a_limit=True
        )
    if (study.out / _LIMIT_FILE).exists():
        recorded = RunFolder(study.out).stored(_LIMIT_FILE, _RecordedLimit)
        if recorded.in_file == study.max_cost_in_file:
            return study._replace(max_cost=recorded.max_cost, states_a_limit=True)
    return study


def _record_limit(study: StudyFile) -> None:
    if study.max_cost == study.max_cost_in_file:
        (study.out / _LIMIT_FILE).unlink(missing_ok=True)
    else:
        recorded = _RecordedLimit(max_cost=study.max_cost, in_file=study.max_cost_in_file)
        write_json(study.out / _LIMIT_FILE, recorded.model_dump())


@_reworded_warnings()
def estimate_study(study: StudyFile) -> dict[str, list[CostLine]]:
    """Check a study file, and estimate the remaining requests and cost of each model."""
    study = _with_limit_and_keys(study)
    lists = _check(study)
    return {
        entry.name: list(estimate_stages(entry.stages, lists[entry.name]))
        for entry in study.entries
    }


@_reworded_warnings()
def run_study(study: StudyFile) -> StudyResult:
    """Execute every model in a study file, and return the comparison and any model's error.

    Different servers are asked in parallel. The models on one server take turns.
    """
    study, found = _with_limit_and_keys(study), dict[str, BrainTraceError]()
    lists = _check(study)
    with RunFolder(study.out).locked():
        _record_limit(study)
        limit = limit_over(_folders(study), study.max_cost) if study.max_cost else None
        contexts = {name: JobContext(items=items, limit=limit) for name, items in lists.items()}
        with overview() as shown:
            queues = [each for each in by_server(study.entries) for _ in range(each.threads)]
            run_concurrently(
                [partial(_execute_queue, each, contexts, shown, found) for each in queues]
            )
        problems = {entry.name: found[entry.name] for entry in study.entries if entry.name in found}
        return StudyResult(problems, _compare(study))
