"""`braintrace compare` turns run folders into a paper's tables and figures, and a web page."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.figures import one_for_each_item
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import BrainTraceError, InputError
from braintrace_eval.items import Reference
from braintrace_eval.items.filters import QuestionFilter
from braintrace_eval.report.comparison import Comparison, Labels
from braintrace_eval.report.comparison_page import (
    DIFFERING,
    MAX_RUNS_IN_FULL,
    one_answer_each,
    typical_failures,
    write_comparison_page,
    write_differing,
    write_failures_page,
)
from braintrace_eval.report.publication import controls, design, judges, pairs
from braintrace_eval.report.publication.breakdowns import breakdowns, detection_table
from braintrace_eval.report.publication.files import by_file, write_captions, write_tables
from braintrace_eval.report.publication.plots import PLOTS, write_plots
from braintrace_eval.report.publication.readers import readers_results
from braintrace_eval.report.publication.results import headline_results
from braintrace_eval.report.publication.tables import ResultsTable
from braintrace_eval.runs import comparable, load_run
from braintrace_eval.runs.config import resolve
from braintrace_eval.runs.grades import read_sheet
from braintrace_eval.runs.readers import FOR_REVIEW, write_for_review
from braintrace_eval.runs.repeats import filtered
from braintrace_eval.runs.subgroups import as_dimensions
from braintrace_eval.scoring import Audit, Record
from braintrace_eval.workflows.report import inputs_of

PAGE, _FAILURES = "index.html", "failures.html"
_TABLES, _FIGURES = "tables", "figures"
_UNUSED: dict[str, object] = {
    "subject": "",
    "messages": [],
    "raw_reply": None,
    "parameters": {},
    "usage": None,
}
_TABLE_SUFFIXES, _FIGURE_SUFFIXES = ("md", "csv", "tex"), ("pdf", "png")
_TOP_TABLES = ("results", "differences", "readers")
_FURTHER_TABLES = (
    "against-paper", "by-level", "by-demand", "open-buckets", "by-group", "by-subgroup",
    "difficulty", "attrition", "detection", "ranks", "ablations", "letters", "twins", "repeats",
    "judges", "reviewers", "design", "cohort",
)  # fmt: skip
# These are the files that an earlier comparison may have left, as (folder, names, suffixes).
# Earlier releases wrote all of them in the top folder.
_EARLIER_OUTPUT = (
    ("", ("differences", "detectable", "rank-agreement", "ranks"), _TABLE_SUFFIXES),
    ("", ("by-level", "by-demand", "open-buckets", "ablations"), _TABLE_SUFFIXES),
    ("", ("levels", "attrition", "ranks-across-axes"), _FIGURE_SUFFIXES),
    ("", ("failures",), ("html",)),
    ("", ("readers", FOR_REVIEW.removesuffix(".csv")), _TABLE_SUFFIXES),
    (_FIGURES, ("results", *PLOTS), _FIGURE_SUFFIXES),
    (_TABLES, _FURTHER_TABLES, _TABLE_SUFFIXES),
)


def _lightener(*, with_judges_words: bool) -> Callable[[Record], Record]:
    """Return a function that reduces the memory that each loaded record takes.

    Runs share their equal references and verdicts, and the messages to and from the judge are
    dropped. The text of the judge's findings is kept only if `with_judges_words` is true.
    """
    references: dict[str, Reference] = {}
    audits: dict[str, Audit] = {}

    fields = set(Record.model_fields)

    def lighten(record: Record) -> Record:
        # Pydantic gives every record its own set of field names, which is a third of its size.
        object.__setattr__(record, "__pydantic_fields_set__", fields)
        if references.setdefault(record.id, record.reference) == record.reference:
            record.reference = references[record.id]
        record.audit = record.audit and record.audit.model_copy(update=_UNUSED)
        if record.audit and not with_judges_words:  # without the text, most verdicts are equal
            marks = record.audit.redacted()
            record.audit = audits.setdefault(marks.model_dump_json(), marks)
        return record

    return lighten


def load_comparison(
    paths: Sequence[Path],
    baseline: Path | None,
    labels: Sequence[Labels] = (),
    wanted: QuestionFilter | None = None,
    *,
    shareable: bool,
) -> Comparison:
    """Load run folders and return their comparison.

    The caller ensures that `baseline`, if given, is one of `paths`.
    """
    lighten = _lightener(with_judges_words=len(paths) <= MAX_RUNS_IN_FULL)
    runs = [load_run(path, lighten) for path in paths]
    if wanted and wanted.label:
        wanted.check([record.reference for run in runs for record in run.records])
        runs = [filtered(run, wanted) for run in runs]
    against = runs[paths.index(baseline)] if baseline else None
    return Comparison(runs, against, labels, shareable=shareable)


def _remove_earlier(out: Path) -> None:
    """Delete an earlier comparison's output from a folder, so it is not taken for new results.

    Nothing happens if the folder holds no comparison.
    """
    if not (out / DIFFERING).exists():
        return
    for folder, names, suffixes in _EARLIER_OUTPUT:
        for name, suffix in product(names, suffixes):
            (out / folder / f"{name}.{suffix}").unlink(missing_ok=True)
    shutil.rmtree(out / "failures-images", ignore_errors=True)


def _description(comparison: Comparison) -> list[ResultsTable]:
    """Build the tables that describe the instances that any of the compared runs was asked."""
    runs = comparison.runs.values()
    references = {r.id: r.reference for run in runs for r in one_for_each_item(run.first.records)}
    subgroups = as_dimensions(max((run.subgroups for run in runs), key=len))
    notes = ["Of the instances in these runs."]
    info, questions = next(iter(runs)).info, []
    try:
        items = info.item_list(resolve({}, source=info))
        questions = [each.question for each in items.instances if each.question.id in references]
    except BrainTraceError:
        notes.append("The follow-up is not known, because the item list could not be read.")
    asked = list(references.values())
    return design.description(asked, questions, subgroups, comparison.origin, notes)


def _write_failures(page: Path, comparison: Comparison) -> bool:
    """Write a page of the compared models' typical failures, and return whether it was written.

    It covers only the models that were shown the same input as the first model. No page is written
    for a shareable comparison, or if there are no such failures.
    """
    if not comparison.models:
        return False
    first = comparison.runs[comparison.models[0]].first
    task = comparable.task_of(first.info)
    runs = {
        name: run
        for name, run in one_answer_each(comparison).items()
        if name in comparison.models and comparable.task_of(run.info) == task
    }
    if comparison.shareable or not (failures := typical_failures(runs)):
        return False
    examples = replace(first, records=[each.first for each in failures])
    inputs, notes = inputs_of(examples, {}, shareable=False, advises=False)
    write_failures_page(page, failures, runs.values(), inputs, [*notes, *comparison.notes])
    return True


def write_comparison(out: Path, comparison: Comparison, graded: Sequence[Path] = ()) -> None:
    """Write a comparison's tables, figures and pages. `graded` names clinicians' grading sheets."""
    sheets = {path.stem: read_sheet(path) for path in graded}
    if len(sheets) < len(graded):
        raise InputError(
            "Two grading sheets have the same name, which identifies a reviewer. Rename one."
        )
    drops = controls.drops_in(comparison)
    files = by_file(
        [
            *headline_results(comparison),
            pairs.differences(comparison),
            *readers_results(comparison),
            *breakdowns(comparison),
            detection_table(comparison),
            pairs.ranks(comparison),
            controls.drops_table(comparison, drops),
            controls.ablation_results(comparison, drops),
            controls.pull_of_letters(comparison, drops),
            controls.twins_table(comparison),
            controls.repeats_table(comparison),
            *judges.judges_by_models(comparison),
            *judges.judges_against_reviewers(comparison, sheets),
            *_description(comparison),
        ]
    )
    _remove_earlier(out)
    for name, tables in files.items():
        write_tables(out if name in _TOP_TABLES else out / _TABLES, tables)
    write_differing(out, comparison)
    if comparison.readers and not comparison.shareable:
        write_for_review(out / FOR_REVIEW, comparison.readers)
    if captions := write_plots(out / _FIGURES, comparison, files):
        write_captions(out / _FIGURES, captions)
    failures = _FAILURES if _write_failures(out / _FAILURES, comparison) else None
    further = [name for name in _FURTHER_TABLES if name in files]
    write_comparison_page(out / PAGE, comparison, files, further, captions, failures)


def _checkpoints_in(folder: Path) -> list[Path]:
    """Return the run folders that the training callback has left in a folder, in order of step."""
    runs = (path.parent for path in folder.glob("step-*/run.json"))
    return sorted(runs, key=lambda path: (len(path.name), path.name))


def compare(
    paths: Sequence[Path],
    baseline: Path | None,
    out: Path | None,
    graded: Sequence[Path],
    flags: Mapping[str, Any],
    *,
    shareable: bool,
) -> Comparison:
    """Return the comparison of two or more run folders, and write it to `out` if that is given.

    `baseline` is the run to test the others against. `graded` names clinicians' grading sheets.
    `flags` may name the `levels` and `templates` to compare on.
    """
    paths = [each for path in paths for each in _checkpoints_in(path) or [path]]
    if baseline:  # it goes first, whether or not it is also among the others
        paths = [baseline, *(path for path in paths if path.resolve() != baseline.resolve())]
    if len(paths) < 2:
        raise InputError("Give two or more run folders.")
    named = Settings.validated(
        {name: flags[name] for name in QuestionFilter._fields if flags.get(name)}
    )
    wanted = QuestionFilter(named.levels, named.templates)
    comparison = load_comparison(paths, baseline, wanted=wanted, shareable=shareable)
    if not comparison.tests:
        raise InputError("These runs have no finished instances in common for any score.")
    if out:
        write_comparison(out, comparison, graded)
    return comparison
