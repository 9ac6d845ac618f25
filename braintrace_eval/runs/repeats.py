"""This module loads a run, pools its repeats into one run, and filters its questions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from braintrace_eval.analysis.results import Summary
from braintrace_eval.analysis.summary import changes_between_repeats
from braintrace_eval.core.errors import InputError
from braintrace_eval.items import Reference
from braintrace_eval.items.filters import QuestionFilter
from braintrace_eval.runs import comparable
from braintrace_eval.runs.folder import SUMMARY, Run, RunFolder, labelled_summary
from braintrace_eval.runs.info import DECIDES_VERDICTS, RunInfo
from braintrace_eval.runs.subgroups import as_dimensions
from braintrace_eval.scoring import Record
from braintrace_eval.storage.files import write_json


def folders_for(whole: RunFolder, repeats: int) -> list[RunFolder]:
    """Return the run folder for each repeat, or the output folder itself for a single run.

    Raise if the output folder already holds more repeats, or holds a single run where repeats are
    requested.
    """
    held = len(whole.repeats())
    if repeats < held:
        raise InputError(f"{whole.path} holds {held} repeats. Ask for as many, or use a new --out.")
    if repeats == 1 and not held:
        return [whole]
    if whole.exists():
        raise InputError(
            f"{whole.path} holds a single run. Give the repeats a new folder; this one can be "
            "moved into that as repeat-1."
        )
    return [whole.repeat(number) for number in range(1, repeats + 1)]


def _without_seed(info: RunInfo) -> RunInfo:
    decoding = info.decoding and info.decoding.model_copy(update={"sampling_seed": None})
    return info.model_copy(update={"decoding": decoding})


def _check_can_be_pooled(first: Run, other: Run) -> None:
    """Raise if two repeats differ in their instances, model, input or judge.

    The sampling seed may differ, as may settings that cannot change a reply's content.
    """
    a, b = _without_seed(first.info), _without_seed(other.info)
    differences = [*comparable.changes(a, b), *a.differences(b, DECIDES_VERDICTS)]
    if {record.id for record in first.records} != {record.id for record in other.records}:
        differences.append("their instances")
    if differences:
        raise InputError(
            f"{first.path} and {other.path} cannot be pooled: they differ in "
            f"{', '.join(differences)}."
        )


def _merge_repeats(path: Path, repeats: Sequence[Run], summary: Summary) -> Run:
    """Return one run with all these repeats' records, and with the given path and summary.

    Each record is given the number of its repeat. Raise if the repeats cannot be pooled.
    """
    first, records = repeats[0], list[Record]()
    for number, each in enumerate(repeats, 1):
        _check_can_be_pooled(first, each)
        for record in each.records:
            record.repeat = number
        records += each.records
    names = {  # from all the repeats, so that a change of model between repeats is visible
        field: tuple(dict.fromkeys(name for each in repeats for name in getattr(each.info, field)))
        for field in ("answered_by", "judge_answered_by")
    }
    info = _without_seed(first.info).model_copy(update=names)
    outstanding = next(filter(None, (each.outstanding for each in repeats)), None)
    return Run(path, info, records, summary, first.subgroups, outstanding, repeats)


def _of_repeats(summary: Summary, records: Sequence[Record], repeats: int) -> Summary:
    changes = changes_between_repeats(records, summary.judge)
    return summary.model_copy(update={"repeats": repeats, "changes": changes})


def pool(path: Path, repeats: Sequence[Run], whole_list: Sequence[Reference]) -> Run:
    """Merge repeats into one run, write their joint summary, and return the merged run."""
    run = _merge_repeats(path, repeats, repeats[0].summary)
    summary = labelled_summary(run.info, run.records, as_dimensions(run.subgroups), whole_list)
    summary = _of_repeats(summary, run.records, len(repeats))
    write_json(path / SUMMARY, summary.as_json())
    return replace(run, summary=summary)


def load_run(path: Path | str, lighten: Callable[[Record], Record] = lambda record: record) -> Run:
    """Load a scored run from a run folder or from a folder of repeats.

    `lighten` is applied to each record as it is read, and can drop fields to save memory.
    """
    folder = RunFolder(path)
    if folder.exists() or not (repeats := folder.repeats()):
        return folder.load(lighten)
    summary = folder.summary() if folder.is_scored() else None
    if not summary or summary.repeats != len(repeats):
        raise InputError(
            f"The repeats in {folder.path} are not pooled yet. Resume it, or run "
            f"`braintrace score {folder.path}`."
        )
    return _merge_repeats(folder.path, [each.load(lighten) for each in repeats], summary)


def filtered(run: Run, wanted: QuestionFilter) -> Run:
    """Return a run with only the questions that a filter keeps, scored and labelled as such."""
    records = [record for record in run.records if wanted.keeps(record.reference)]
    if not records:
        raise InputError(f"{run.path} has none of the selected questions.")
    # A question passes both filters, so the templates that remain describe the two together.
    has_own = run.info.question_filter.label and run.info.question_filter != wanted
    both = QuestionFilter((), tuple(sorted({r.reference.template for r in records})))
    info = run.info.model_copy(update=(both if has_own else wanted)._asdict())
    whole = [record.reference for record in run.first.records]
    summary = labelled_summary(info, records, as_dimensions(run.subgroups), whole)
    summary = _of_repeats(summary, records, len(run.repeats)) if run.repeats else summary
    repeats = [filtered(each, wanted) for each in run.repeats]
    return replace(run, info=info, records=records, summary=summary, repeats=repeats)
