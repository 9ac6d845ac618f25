"""This module compares judges on the same answers, with each other and with human reviewers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, product

from braintrace_eval.analysis.agreement import Grade, overall_agreement
from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.core.errors import InputError
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import short_name
from braintrace_eval.report.publication.tables import (
    IN_PERCENT,
    ResultsCell,
    ResultsRow,
    ResultsTable,
    fields_of,
    table_of_scores,
)
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.folder import JUDGES
from braintrace_eval.runs.grades import judge_grades
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.storage.files import digest

Grades = Mapping[str, Grade]

_MEASURES = {
    "agreement": "Agreement (%)",
    "kappa": "Kappa",
    "quality_kappa_quadratic": "Quality kappa, quadratic",
    "quality_kappa_linear": "Quality kappa, linear",
    "sensitivity": "Sensitivity (%)",
    "specificity": "Specificity (%)",
}
_AGREEMENT = (
    "Measured on the answers that both graders graded, from all runs, with 95% intervals over "
    "patients. The second grader is the reference for sensitivity and specificity. Quality is on "
    "a scale of 1 to 5."
)


def _answers(run: Run) -> str:
    """Return a hash of a run's open-ended answers."""
    return digest(sorted((r.id, r.prediction or "") for r in run.records if r.reference.rubric))


def _judge_of(run: Run) -> str:
    return short_name(run.info.judge) + " (failed its trial)" * run.info.judge_failed


def _judgings(run: Run) -> Iterator[Run]:
    """Yield a run, and then each regrading of its current answers that is saved in its folder."""
    folders = map(RunFolder, sorted(run.path.glob(f"{JUDGES}/*")))
    others = (folder.load() for folder in folders if folder.is_scored())
    yield run
    yield from (other for other in others if _answers(other) == _answers(run))


def judges_by_models(comparison: Comparison) -> Iterator[ResultsTable]:
    """Build tables of each compared model's scores under each judge that graded its answers.

    A model with only one judge is omitted. Runs of one model with identical open-ended answers
    share one row, named after the first of them.
    """
    first_with: dict[tuple[str, str], str] = {}
    headlines: dict[str, dict[str, Mapping[str, MetricValue]]] = defaultdict(dict)
    for name, run in comparison.runs.items():
        row = first_with.setdefault((run.info.model, _answers(run.first)), name)
        for each in _judgings(run.first):
            if each.info.judge != NONE:
                headlines[row][_judge_of(each)] = each.summary.headline
    several = {name: own for name, own in headlines.items() if len(own) > 1}
    judges = list(dict.fromkeys(judge for own in several.values() for judge in own))
    notes = [
        IN_PERCENT,
        "Each judge grades the same answers. For a run with repeats, these are the first repeat's.",
    ]
    for figure, axis in HEADLINE.items():
        rows = {
            n: [own.get(judge, {}).get(figure) for judge in judges] for n, own in several.items()
        }
        if axis.judged:
            of_run = {name: own for name, own in rows.items() if any(own)}
            title = f"{axis.title}, by judge"
            yield table_of_scores(comparison, "judges", title, notes, judges, of_run)


def _of_steps(grades: Grades) -> Grades:
    return {code: grade for code, grade in grades.items() if grade.step}


def judges_against_reviewers(
    comparison: Comparison, sheets: Mapping[str, Grades]
) -> Iterator[ResultsTable]:
    """Build tables of agreement between judges and reviewers' sheets, and between sheets.

    The judges are those of the compared runs. Raise `InputError` if a sheet grades no answer that
    has a judge's verdict.
    """
    if not sheets:
        return
    judges: dict[str, dict[str, Grade]] = defaultdict(dict)
    for run in comparison.runs.values():
        for each in (*_judgings(run.first), *run.repeats[1:]):
            judges[_judge_of(each)] |= judge_grades(each.records)
    for name, sheet in sheets.items():
        if not any(sheet.keys() & own.keys() for own in judges.values()):
            raise InputError(
                f"The sheet {name} grades no answer that these runs have a verdict on. Check that "
                "the sheet was made from these runs."
            )
    pairs = [*product(judges.items(), sheets.items()), *combinations(sheets.items(), 2)]
    for key, answers in (("all", "all open-ended answers"), ("steps", "case steps only")):
        rows, records = [], list[dict[str, object]]()
        for (first, tested), (second, standard) in pairs:
            found = overall_agreement(tested, _of_steps(standard) if key == "steps" else standard)
            if not (found and found.agreement):
                continue
            cells = [ResultsCell.of(getattr(found, measure), measure) for measure in _MEASURES]
            n = ResultsCell(f"{found.agreement.n:,}")
            rows.append(ResultsRow(f"{first} against {second}", [n, *cells]))
            about = {"answers": key, "tested": first, "standard": second}
            records += [{**about, "measure": name, **fields_of(each)} for name, each in found]
        title, columns = f"Judges against reviewers, on {answers}", ["n", *_MEASURES.values()]
        yield ResultsTable(
            "reviewers", title, [_AGREEMENT], columns, rows, (), (), "Graders", records
        )
