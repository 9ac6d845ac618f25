"""What the Python functions return: a dict as the command's JSON is, with typed attributes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import Table, run_name
from braintrace_eval.report.headline import notes_on_run, tables_of_run
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.pair_tables import UNLIKE_THE_BOARD, for_terminal
from braintrace_eval.runs import Run
from braintrace_eval.scoring import Record

if TYPE_CHECKING:
    import pandas


def _row(run: str, record: Record) -> dict[str, Any]:
    reference = record.reference
    return {
        "run": run,
        "id": record.id,
        "track": reference.config,
        "template": reference.template,
        "level": reference.level,
        "step": reference.step_id,
        "patient": reference.patient_id,
        "status": record.status,
        "answer": record.prediction,
        "parsed_choice": record.parsed_choice,
        "right_option": reference.gt_value,
        "verdict": record.correct,
        "exact_match": record.exact_match,
    }


class InstanceResults(dict[str, Any]):
    """Figures, with the records behind them by run. A notebook shows its tables and notes."""

    def __init__(
        self,
        content: Mapping[str, Any],
        records: Mapping[str, Sequence[Record]],
        tables: Sequence[Table],
        notes: Sequence[str],
    ) -> None:
        super().__init__(content)
        self._records, self.tables, self.notes = records, tables, notes

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each instance of each run. A `verdict` that is pending, or unjudged, is NA."""
        import pandas

        rows = [_row(run, record) for run, own in self._records.items() for record in own]
        return pandas.DataFrame(rows).astype({"verdict": "boolean", "exact_match": "boolean"})

    def _repr_html_(self) -> str:
        return "".join(fill_template("notebook.html", tables=self.tables, notes=self.notes))


class RunResult(InstanceResults):
    """The content of `summary.json`. It also serves wherever its folder's path does."""

    def __init__(self, run: Run) -> None:
        records = {run_name(run): run.records}
        super().__init__(run.summary.as_json(), records, tables_of_run(run), notes_on_run(run))
        self.path, self.summary, self.headline = run.path, run.summary, run.summary.headline

    def __fspath__(self) -> str:
        return str(self.path)


class ComparisonResult(InstanceResults):
    """The paired tests as `differences`, and the order by score on each figure as `ranks`."""

    def __init__(self, comparison: Comparison) -> None:
        self.differences, self.ranks = comparison.tests, comparison.ranks
        differences = [
            {"figure": figure, "A": a, "B": b, **result._asdict(), "p_holm": p_holm}
            for figure, a, b, result, p_holm in comparison.tests
        ]
        super().__init__(
            {"differences": differences, "ranks": self.ranks, "notes": comparison.notes},
            {name: run.records for name, run in comparison.runs.items()},
            for_terminal(comparison),
            [comparison.method, UNLIKE_THE_BOARD, *comparison.notes],
        )
