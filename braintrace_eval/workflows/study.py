"""`braintrace study`: every run of a study file, and their comparison."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from braintrace_eval.analysis.results import Summary
from braintrace_eval.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.items import ItemList, load_items
from braintrace_eval.models.budget import Limit
from braintrace_eval.progress import Overview, each_warning_once, filtering_warnings, log, overview
from braintrace_eval.report.comparison import Comparison, Labels
from braintrace_eval.report.publication.judges import JUDGES
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import RunFolder
from braintrace_eval.runs.folder import SUMMARY
from braintrace_eval.runs.grades import read_sheet
from braintrace_eval.runs.ledger import costs_under, limit_over
from braintrace_eval.scoring.judge.backends import served_judge
from braintrace_eval.settings import Settings
from braintrace_eval.threads import side_by_side
from braintrace_eval.workflows.compare import load_comparison, write_comparison
from braintrace_eval.workflows.repeats import each_repeat, run_with_repeats
from braintrace_eval.workflows.run import function_of
from braintrace_eval.workflows.score import score_files
from braintrace_eval.workflows.study_file import Entry, Study, in_a_studys_words
from braintrace_eval.workflows.twins import ablate_or_twins

COMPARISON = "comparison"

_IN_THIS_PROCESS = ""
_FOR_A_JUDGE = ("items", "cache", "retries", "timeout", "local_only", "settle_pending")
_FOR_ASKING_AGAIN = (
    *_FOR_A_JUDGE, "scans", "workers", "allow_missing", "system_prompt", "base_url", "concurrency",
    "price_in", "price_out", "image_tokens", "batch", "no_wait", "retry_rejected",
)  # fmt: skip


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


def _only(flags: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: flags[name] for name in names if name in flags}


def flags_of_judge(entry: Entry, judge: str) -> dict[str, Any]:
    return _only(entry.flags, _FOR_A_JUDGE) | dict(entry.judges[judge])


@contextmanager
def _naming(part: str) -> Iterator[None]:
    try:
        yield
    except BrainTraceError as error:
        kind = IncompleteError if isinstance(error, IncompleteError) else InputError
        raise kind(in_a_studys_words(f"{part}: {error}")) from None


def _check_runs(entry: Entry, selection: Selection) -> bool:
    """Raises what its runs would before they send. Says whether any has a price."""
    function_of(entry.spec)
    has_a_price = False
    has_open_items = any(instance.reference.rubric for instance in selection.instances)
    for spec, folder in each_repeat(entry.spec, entry.folder):
        work = Work.asking(selection, folder.with_its_options(spec.options))
        session = Session(folder, work)
        session.check_servers(with_judge=has_open_items)
        is_judged = has_open_items and session.judge.prompt_hash  # which reads its prompt
        judge = served_judge(session.settings) if is_judged else None
        if not folder.is_scored():
            for endpoint in filter(
                None, [spec.options.endpoint(), judge.endpoint if judge else None]
            ):
                endpoint.key()
        has_a_price |= bool(session.prices)
    for name in entry.judges:
        judge = served_judge(Settings.resolve(**Settings.separate(flags_of_judge(entry, name))[0]))
        if judge and entry.spec.settings.local_only:
            judge.endpoint.refuse_if_remote()
    return has_a_price or bool(entry.judges)


def _refuse_a_second_payment(entry: Entry, study: Study) -> None:
    """A new name may be a renamed model, or new weights under the old one. Only the user knows."""
    if entry.has_own_out or entry.folder.exists():
        return
    in_use = {each.folder.resolve() for each in study.entries}
    for path in sorted((study.out / "runs").glob("*/")):
        first = next(iter(RunFolder(path).repeats()), RunFolder(path))
        if path.resolve() in in_use or not first.has_begun():
            continue
        if first.info().model == entry.spec.options.model:
            raise InputError(
                f"{path} holds a run of {first.info().model} that the file no longer names. If you "
                f"renamed it, give this model that folder as `out`. If not, give it {entry.folder}."
            )


@contextmanager
def warnings_in_its_words() -> Iterator[None]:
    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = in_a_studys_words(record.getMessage()), ()
        return True

    with filtering_warnings(reword), each_warning_once():
        yield


def checked(study: Study) -> Study:
    """Raises for whatever can be known without a request. Its runs then share their item list."""
    lists: dict[object, ItemList] = {}
    selections: dict[object, Selection] = {}
    entries, has_a_price = [], False
    for entry in study.entries:
        settings = entry.spec.settings
        of_list, of_selection = (
            (settings.items, settings.show_columns),
            (settings, entry.spec.configs),
        )
        with _naming(entry.name):
            _refuse_a_second_payment(entry, study)
            if of_list not in lists:
                lists[of_list] = load_items(*of_list)
            if len({items.sha256 for items in lists.values()}) > 1:
                raise InputError(
                    "it has another item list than the others, so it cannot be compared."
                )
            entry = entry._replace(spec=entry.spec._replace(items=lists[of_list]))
            if of_selection not in selections:
                selections = {
                    of_selection: entry.spec.selection(RunFolder(entry.folder)).obtainable()
                }
            has_a_price |= _check_runs(entry, selections[of_selection])
        entries.append(entry)
    if study.max_cost and not has_a_price:
        raise InputError("No model or judge has a known price, so max_cost would cover nothing.")
    for sheet in study.graded:
        read_sheet(sheet)
    for folder in study.readers:
        if RunFolder(folder).info().items_sha256 not in {items.sha256 for items in lists.values()}:
            raise InputError(f"{folder} was scored on another item list. Score its file again.")
    return study._replace(entries=entries)


def _run_entry(entry: Entry, limit: Limit) -> None:
    run = run_with_repeats(entry.spec._replace(limit=limit), entry.folder, report=entry.report)
    run.require_finished()
    again = _only(entry.flags, _FOR_ASKING_AGAIN)
    for ablation in entry.ablations:  # each on every item that it fits
        with _naming(f"ablation {ablation}"):
            ablate_or_twins(run, again | {"ablation": ablation}, None, limit=limit)
    if entry.twins:
        with _naming("twins"):
            ablate_or_twins(run, again | {"twins": True}, None, limit=limit)
    for judge in entry.judges:
        first = run.first.path
        with _naming(f"judge {judge}"):
            flags = flags_of_judge(entry, judge)
            score_files([first], first / JUDGES / judge, flags, limit).require_finished()


def _run_in_turn(
    entries: Sequence[Entry], limit: Limit, shown: Overview, problems: dict[str, BrainTraceError]
) -> None:
    for entry in entries:
        with shown.part(entry.name):
            try:
                _run_entry(entry, limit)
            except BrainTraceError as error:
                problems[entry.name] = error
            except OSError as error:  # such as a full disk
                problems[entry.name] = IncompleteError(error)
            log.warning("Not finished." if entry.name in problems else "Finished.")


def _by_server(entries: Sequence[Entry]) -> list[list[Entry]]:
    """First come those that load a model here: they share a GPU, and may need the main thread."""
    lanes: dict[str, list[Entry]] = defaultdict(list, {_IN_THIS_PROCESS: []})
    for entry in entries:
        endpoint = entry.spec.options.endpoint()
        judges = [entry.flags, *entry.judges.values()]
        loads_a_judge = any(flags.get("judge_backend") in ("hf", "vllm") for flags in judges)
        lanes[endpoint.server if endpoint and not loads_a_judge else _IN_THIS_PROCESS].append(entry)
    return [lane for lane in lanes.values() if lane]


def _has_answers(folder: RunFolder) -> bool:
    counts = folder.stored(SUMMARY, Summary).counts if folder.is_scored() else None
    return bool(counts and counts.error + counts.no_evidence < counts.instances)


def _compare(study: Study) -> Comparison | None:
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


def _folders(study: Study) -> list[Path]:
    """A model that has left the file still counts, while its folder is there."""
    return [study.out / "runs", *(entry.folder for entry in study.entries)]


def spent_on(study: Study) -> float:
    return sum(costs_under(_folders(study)).values())


@warnings_in_its_words()
def run_study(study: Study) -> StudyResult:
    """Servers are asked side by side, and one server's models in turn."""
    study, found = checked(study), dict[str, BrainTraceError]()
    with RunFolder(study.out).locked():
        limit = limit_over(_folders(study), study.max_cost)
        with overview() as shown:
            lanes = _by_server(study.entries)
            side_by_side([partial(_run_in_turn, lane, limit, shown, found) for lane in lanes])
        problems = {entry.name: found[entry.name] for entry in study.entries if entry.name in found}
        return StudyResult(problems, _compare(study))
