"""Scores in the shape that lm-eval aggregates: a value per document, a function per metric."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from braintrace_eval.analysis.figures import AXES, by_axis, figure, outcomes, outcomes_on
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.items import Reference
from braintrace_eval.scoring import Answer, Judge, Record, score


class DocumentScore(dict[str, Any]):
    """A document's value for every metric. It is filled in, for the logs, once all are scored."""

    reference: Reference
    answer: Answer


@dataclass
class Scores:
    records: list[Record]
    judge: str

    @classmethod
    def unanswered(cls, references: Sequence[Reference], judge: str) -> "Scores":
        """Shows which metrics these documents will have, before any is judged."""
        return cls(score(references, {}, Judge()), judge)

    def figures(self) -> dict[str, MetricValue]:
        observed = outcomes(self.records, self.judge)
        for name, group in by_axis(self.records, self.judge).items():
            levels = sorted({record.reference.level for record in group})
            for level in levels if AXES[name].config != "case" else ():
                of_level = (r for r in group if r.reference.level == level)
                observed[f"{name}_L{level}"] = outcomes_on(name, of_level)
        return {name: figure(each) for name, each in observed.items()}

    def metrics(self) -> dict[str, float | None]:
        """A custom metric gets no standard error, unless a later metric takes that name."""
        values = {}
        for name, result in self.figures().items():
            values[name] = result.value
            if result.patients > 1:
                values[f"{name}_stderr"] = result.stderr
        return values

    def fill(self, verdicts: Iterable[DocumentScore]) -> None:
        for verdict, record in zip(verdicts, self.records, strict=True):
            own = {"exact_match", "parsed_choice"} if record.reference.closed else {"passed"}
            verdict.update(record.model_dump(include={"status", *own}))
