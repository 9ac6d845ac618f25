"""Twins on a page and in the terminal: their figures, and each pair."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from braintrace_eval.analysis.pairs import Pair, TwinFigures
from braintrace_eval.evidence.ablations import TWIN_NAMES
from braintrace_eval.report.formats import Cell, Table, with_interval
from braintrace_eval.report.inputs import Gallery, Inputs
from braintrace_eval.runs.twins import TwinRun

PAIR_OUTCOMES = {"all": "every pair", "both_right": "both right", "unmoved": "answer did not move"}
TWIN_MEANING = (
    "A reversed or mirrored twin has another right answer. A model that looks gets both right more "
    "often than by guessing, which is what its own two answers give in either order. Its answers "
    "also move more often than in the control, where the same images are sent again. Another "
    "patient's scans keep the answer: what the model still gets right with them needs no look at "
    "this patient."
)


def twin_table(twins: Mapping[str, TwinFigures]) -> Table:
    header = [
        "twin",
        "pairs",
        "both right (%)",
        "by guessing",
        "did not move (%)",
        "in the control",
    ]
    rows: list[list[Cell]] = [
        [
            name,
            each.pairs,
            with_interval(each.both_right),
            each.both_right_by_guessing,
            with_interval(each.unmoved),
            each.unmoved_by_guessing,
            *(
                figure.value if figure else None
                for figure in (each.original_right, each.twin_right)
            ),
        ]
        for name, each in twins.items()
    ]
    title = "Items beside their twins, with 95% intervals over patients"
    return Table("twins", title, [*header, "item right (%)", "twin right (%)"], rows)


@dataclass(frozen=True)
class PageTwins:
    twins: Mapping[str, TwinRun] = field(default_factory=dict)  # by name
    inputs: Mapping[str, Inputs] = field(default_factory=dict)

    @cached_property
    def _pairs(self) -> dict[str, dict[str, Pair]]:
        return {n: {pair.twin.id: pair for pair in each.pairs} for n, each in self.twins.items()}

    def _of(self, instance_id: str) -> dict[str, Pair]:
        return {name: own[instance_id] for name, own in self._pairs.items() if instance_id in own}

    def tags(self, instance_id: str) -> Iterator[tuple[str, str]]:
        for name, pair in self._of(instance_id).items():
            holds = {"all": True, "both_right": pair.both_right, "unmoved": pair.is_unmoved}
            yield from (("twin", f"{name}.{outcome}") for outcome in holds if holds[outcome])

    def for_page(self, instance_id: str, gallery: Gallery | None) -> list[dict[str, Any]]:
        found = []
        for name, pair in self._of(instance_id).items():
            shown = self.inputs[name].for_page(instance_id, gallery)
            found.append(
                {
                    "name": name,
                    "title": TWIN_NAMES[name],
                    "reference": pair.twin.reference.gt_value,
                    "answer": pair.twin.prediction,
                    "outcome": "passed" if pair.twin.correct else "failed",
                    "isUnmoved": pair.is_unmoved,
                    **{key: shown[key] for key in shown.keys() & {"images", "looks"}},
                }
            )
        return found
