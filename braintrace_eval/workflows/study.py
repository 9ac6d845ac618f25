"""`braintrace study`: every run of a study file, and their comparison."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from braintrace_eval.concurrency.threads import side_by_side
from braintrace_eval.config.settings import RunConfig, Settings
from braintrace_eval.core.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.core.progress import (
    Overview,
    each_warning_once,
    filtering_warnings,
    log,
    overview,
)
from braintrace_eval.evidence import Selection
from braintrace_eval.items import ItemList, load_items
from braintrace_eval.report.comparison import Comparison, Labels
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import RunFolder
from braintrace_eval.runs.grades import read_sheet
from braintrace_eval.runs.ledger import Spent, limit_over, spent_under
from braintrace_eval.storage.files import write_json
from braintrace_eval.workflows.ablate import ablate
from braintrace_eval.workflows.compare import load_comparison, write_comparison
from braintrace_eval.workflows.estimate import NO_FOLDER, CostLine, estimate_stages
from braintrace_eval.workflows.run import JobContext, execute, function_of
from braintrace_eval.workflows.score import judge_again
from braintrace_eval.workflows.study_file import StudyFile, StudyModel, in_a_studys_words
from braintrace_eval.workflows.study_keys import endpoints_of, with_own_keys
from braintrace_eval.workflows.study_servers import ServerQueue, by_server
from braintrace_eval.workflows.twins import ask_twins

COMPARISON = "comparison"

_LIMIT_FILE = "limit.json"


class _RecordedLimit(BaseModel):
    """limit.json keeps a limit from the command line until the flag or the file changes it."""

    format_version: Literal[1] = 1
    max_cost: float | None
    in_file: float | None  # the study file's limit at that time


class StudyResult(NamedTuple):
    problems: Mapping[str, BrainTraceError]  # by the model's name
    comparison: Comparison | None

    def require_finished(self) -> None:
        if self.problems:
            is_only_pending = all(isinstance(e, IncompleteError) for e in self.problems.values())
            lines = (
                in_a_studys_words(f"{name}: {problem}") for name, problem in self.problems.items()
            )
            raise (IncompleteError if is_only_pending else InputError)(
                "\n".join(["The study is not finished. All that was paid for is saved.", *lines])
            )


@contextmanager
def _naming(part: str) -> Iterator[None]:
    try:
        yield
    except BrainTraceError as error:
        kind = IncompleteError if isinstance(error, IncompleteError) else InputError
        raise kind(in_a_studys_words(f"{part}: {error}")) from None


def _check_entry(entry: StudyModel, selection: Selection) -> bool:
    """Raise what a model's jobs would raise before they send. Tell whether any has a price."""
    function_of(entry.config, JobContext())
    has_open_items = any(instance.reference.rubric for instance in selection.instances)
    has_a_price = False
    for stage in entry.stages:
        for job in stage.jobs if stage.kind in ("run", "judge") else ():
            work = Work.asking(selection, job.config)
            session = Session(job.folder if stage.kind == "run" else NO_FOLDER, work)
            session.check_servers(with_judge=has_open_items)
            is_judged = has_open_items and session.judge.prompt_hash  # which reads its prompt
            for endpoint in () if job.folder.is_scored() else endpoints_of(job):
                is_asked = stage.kind == "run" if endpoint.role == "model" else is_judged
                if is_asked:
                    endpoint.key()
            has_a_price |= bool(session.prices)
    return has_a_price


def _refuse_a_second_payment(entry: StudyModel, study: StudyFile) -> None:
    """A new name may be a renamed model, or new weights under the old one. Only the user knows."""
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
                f"renamed it, give this model that folder as `out`. If not, give it {entry.folder}."
            )


@contextmanager
def _warnings_in_its_words() -> Iterator[None]:
    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = in_a_studys_words(record.getMessage()), ()
        return True

    with filtering_warnings(reword), each_warning_once():
        yield


def _completed(study: StudyFile) -> StudyFile:
    """Give every job the study's cost limit, and only the keys that are meant for its servers."""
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
    """Raise for whatever can be known without a request. Return each model's item list."""
    load = cache(load_items)
    selections: dict[object, Selection] = {}
    lists, has_a_price = dict[str, ItemList](), False
    for entry in study.entries:
        config = entry.config
        with _naming(entry.name):
            _refuse_a_second_payment(entry, study)
            lists[entry.name] = items = load(config.items, config.show_columns)
            if len({each.sha256 for each in lists.values()}) > 1:
                raise InputError(
                    "it has another item list than the others, so it cannot be compared."
                )
            scope = (config.config, *Settings.own(dict(config)).values())
            if scope not in selections:  # only the latest is kept, since each is large
                selections = {scope: entry.stages[0].jobs[0].selection(items).obtainable()}
            has_a_price |= _check_entry(entry, selections[scope])
    if study.max_cost and not has_a_price:
        raise InputError("No model or judge has a known price, so max_cost would cover nothing.")
    for sheet in study.graded:
        read_sheet(sheet)
    for folder in study.readers:
        if RunFolder(folder).info().items_sha256 != items.sha256:
            raise InputError(f"{folder} was scored on another item list. Score its file again.")
    return lists


def _execute_entry(entry: StudyModel, context: JobContext) -> None:
    of_run, *later = entry.stages
    run = execute(of_run, replace(context, writes_report=entry.report))
    run.require_finished()
    for stage in later:
        with _naming(f"ablation {stage.title}" if stage.kind == "ablation" else stage.title):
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
    """Of the models that have answered anything, with the baseline first."""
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
    """A model that has left the file still counts, while its folder is there."""
    return [study.out / "runs", *(entry.folder for entry in study.entries)]


def spent_on(study: StudyFile) -> Spent:
    return spent_under(_folders(study))


def with_limit(study: StudyFile, given: float | None) -> StudyFile:
    """Set the study's limit: the flag, else an earlier flag if the file's limit is unchanged."""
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


@_warnings_in_its_words()
def estimate_study(study: StudyFile) -> dict[str, list[CostLine]]:
    """Check a study, and estimate what is left of each model's plan."""
    study = _completed(study)
    lists = _check(study)
    return {
        entry.name: list(estimate_stages(entry.stages, lists[entry.name]))
        for entry in study.entries
    }


@_warnings_in_its_words()
def run_study(study: StudyFile) -> StudyResult:
    """Execute a study. Servers are asked side by side, and one server's models in turn."""
    study, found = _completed(study), dict[str, BrainTraceError]()
    lists = _check(study)
    with RunFolder(study.out).locked():
        _record_limit(study)
        limit = limit_over(_folders(study), study.max_cost) if study.max_cost else None
        contexts = {name: JobContext(items=items, limit=limit) for name, items in lists.items()}
        with overview() as shown:
            queues = [each for each in by_server(study.entries) for _ in range(each.threads)]
            side_by_side([partial(_execute_queue, each, contexts, shown, found) for each in queues])
        problems = {entry.name: found[entry.name] for entry in study.entries if entry.name in found}
        return StudyResult(problems, _compare(study))
