"""This module puts scores in lm-eval's form: one value per document, and one per metric."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from braintrace_eval.analysis.figures import AXES, by_axis, figure, outcomes, outcomes_on
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.items import Reference
from braintrace_eval.scoring import Answer, Judge, Record, score


class DocumentScore(dict[str, Any]):
    """This dict is one document's value for every lm-eval metric.

    It starts empty, and is filled in for lm-eval's logs once all documents are scored.
    """

    reference: Reference
    answer: Answer


@dataclass
class Scores:
    """This class computes the metrics that lm-eval and Inspect report, from scored records."""

    records: list[Record]
    judge: str

    @classmethod
    def unanswered(cls, references: Sequence[Reference], judge: str) -> "Scores":
        """Score the instances as if unanswered, to learn which metrics they will have."""
        return cls(score(references, {}, Judge()), judge)

    def metric_values(self) -> dict[str, MetricValue]:
        """Compute these records' headline scores and scores by level, keyed by metric name."""
        observed = outcomes(self.records, self.judge)
        for name, group in by_axis(self.records, self.judge).items():
            levels = sorted({record.reference.level for record in group})
            for level in levels if AXES[name].config != "case" else ():
                of_level = (r for r in group if r.reference.level == level)
                observed[f"{name}_L{level}"] = outcomes_on(name, of_level)
        return {name: figure(each) for name, each in observed.items()}

    def metrics(self) -> dict[str, float | None]:
        """Return these records' scores by metric name, each with its standard error as NAME_stderr.

        A pending score is None. lm-eval gives a custom metric no standard error, unless a later
        metric has that name. There is no standard error for a single patient.
        """
        values = {}
        for name, result in self.metric_values().items():
            values[name] = result.value
            if result.patients > 1:
                values[f"{name}_stderr"] = result.stderr
        return values

    def fill(self, verdicts: Iterable[DocumentScore]) -> None:
        """Update the given entries of lm-eval's logs with the status and verdict of each record.

        The caller ensures that there is one entry for each record, in the same order.
        """
        for verdict, record in zip(verdicts, self.records, strict=True):
            fields = {"exact_match", "parsed_choice"} if record.reference.closed else {"passed"}
            verdict.update(record.model_dump(include={"status", *fields}))
