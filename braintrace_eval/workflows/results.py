"""This module defines the results that the Python functions return.

Each result is a dict with the same content as the command's JSON, plus typed attributes.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import (
    Cell,
    Table,
    as_text,
    p_value,
    points,
    printable,
    run_name,
    span,
)
from braintrace_eval.report.headline import notes_on_run, tables_of_run
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.publication.readers import readers_results
from braintrace_eval.report.publication.results import main_table
from braintrace_eval.report.publication.tables import ResultsCell, ResultsTable
from braintrace_eval.report.verdicts import reasons_in_words
from braintrace_eval.runs import Run
from braintrace_eval.scoring import Record
from braintrace_eval.workflows.instance_view import InstanceView

if TYPE_CHECKING:
    import pandas

_MAX_TESTS_SHOWN = 18


def _row(run: str, record: Record, judge: str) -> dict[str, Any]:
    reference = record.reference
    return {
        "run": run,
        **({"repeat": record.repeat} if record.repeat else {}),
        "id": record.id,
        "track": reference.config,
        "template": reference.template,
        "level": reference.level,
        "step": reference.step_id,
        "patient": reference.patient_id,
        "question": reference.question,
        "options": list(reference.options),
        "reference": reference.answer_text,
        "status": record.status,
        "answer": record.prediction,
        "parsed_choice": record.parsed_choice,
        "right_option": reference.gt_value,
        "verdict": record.correct,
        "exact_match": record.exact_match,
        "reasons": reasons_in_words(record, judge),
        **({} if record.seconds is None else {"seconds": record.seconds}),
    }


class InstanceResults(dict[str, Any]):
    """This is a dict of scores that also keeps each run's records.

    A notebook and `print` display it as tables and notes.
    """

    def __init__(
        self,
        content: Mapping[str, Any],
        runs: Mapping[str, Run],
        tables: Sequence[Table],
        notes: Sequence[str],
    ) -> None:
        super().__init__(content)
        self._runs, self.tables, self.notes = runs, tables, notes

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a DataFrame with one row for each instance of each run.

        `verdict` is NA for an instance that is pending or not judged.
        """
        import pandas

        rows = [
            _row(name, r, run.info.judge) for name, run in self._runs.items() for r in run.records
        ]
        return pandas.DataFrame(rows).astype({"verdict": "boolean", "exact_match": "boolean"})

    def show(self, id: str) -> InstanceView:
        """Return one instance with its images, its reference and each run's answer and verdict.

        A notebook displays the returned value. `id` is a value of the column `id` of `to_pandas()`.
        """
        return InstanceView(id, self._runs)

    def __repr__(self) -> str:
        return printable("\n".join([*map(as_text, self.tables), *self.notes]).lstrip("\n"))

    def _repr_html_(self) -> str:
        return "".join(fill_template("notebook.html", tables=self.tables, notes=self.notes))


class RunResult(InstanceResults):
    """This is the result of one run, with the content of its `summary.json`.

    You can pass it wherever the path of its run folder is expected.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(
            run.summary.as_json(), {run_name(run): run}, tables_of_run(run), notes_on_run(run)
        )
        self.path, self.summary, self.headline = run.path, run.summary, run.summary.headline

    def __fspath__(self) -> str:
        return str(self.path)


def _plain(table: ResultsTable) -> Table:
    """Convert a results table to a plain table for the terminal or a notebook."""

    def text(cell: ResultsCell) -> str:
        return f"{cell.text}{cell.mark}{'*' * cell.is_best}" + f" ({cell.interval})" * bool(
            cell.interval
        )

    rows = [
        [row.name, *map(text, row.cells), ", ".join(row.remarks)]
        for _, own in table.sections
        for row in own
    ]
    return Table(table.file, table.title, [table.first_column, *table.columns, ""], rows)


def _tables_and_notes(comparison: Comparison) -> tuple[list[Table], list[str]]:
    """Return a comparison's tables and notes for the terminal or a notebook.

    The table of paired tests is included only if it is short enough to read there.
    """
    results, tests = main_table(comparison), comparison.tests
    tables = list(map(_plain, [results, *readers_results(comparison)]))
    notes = [*(note.replace("Bold", "*") for note in results.notes), *comparison.notes]
    if len(tests) > _MAX_TESTS_SHOWN:
        significant = sum(bool(test.winner) for test in tests)
        notes.append(f"{significant:,} of {len(tests):,} paired differences are significant.")
    elif tests:
        rows: list[list[Cell]] = [
            [
                *(HEADLINE[figure].title, a, b, points(t.difference), span(t.ci95)),
                *(p_value(t.p), p_value(p_holm), t.detectable),
            ]
            for figure, a, b, t, p_holm in tests
        ]
        header = ["Score", "A", "B", "A minus B", "95% interval", "p", "Holm", "Detectable"]
        tables.append(Table("differences", "Paired differences, in points", header, rows))
    return tables, list(dict.fromkeys(notes))


class ComparisonResult(InstanceResults):
    """This is the result of comparing runs.

    `differences` holds the paired tests. `ranks` gives each model's rank on each score.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.differences = comparison.tests
        self.ranks = {
            figure: {name: place.rank for name, place in own.items()}
            for figure, own in comparison.places.items()
        }
        differences = [
            {"figure": figure, "A": a, "B": b, **result._asdict(), "p_holm": p_holm}
            for figure, a, b, result, p_holm in comparison.tests
        ]
        super().__init__(
            {"differences": differences, "ranks": self.ranks, "notes": comparison.notes},
            comparison.runs,
            *_tables_and_notes(comparison),
        )
