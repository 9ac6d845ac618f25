"""This module presents the results on twins, for pages and for the terminal."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from braintrace_eval.analysis.pairs import Looking, Pair, TwinFigures, change_the_answer, looking
from braintrace_eval.core.errors import count, that_apply
from braintrace_eval.evidence.ablations import TWIN_NAMES
from braintrace_eval.report.formats import Cell, Table, with_interval
from braintrace_eval.report.inputs import Gallery, Inputs
from braintrace_eval.runs.twins import TwinRun

PAIR_OUTCOMES = {"all": "every pair", "both_right": "both correct", "unmoved": "answer unchanged"}
TWIN_MEANING = (
    "A reversed or mirrored twin has a different correct answer from its item. A model that uses "
    "the images answers both correctly more often than by guessing. The guessing rate is what "
    "the model's two answers would score if they were assigned to the item and the twin at "
    "random. Such a model also changes its answer more often than in the control, where the same "
    "images are sent again. A twin with another patient's scans keeps the item's answer, so a "
    "correct answer to that twin did not depend on this patient's scans."
)


_TWIN_PHRASES = {
    "reversed": "when the order of the visits is reversed",
    "mirrored": "when left and right are mirrored",
    "other_patient": "on another patient's scans",
}
_MIN_PATIENTS = 7  # for a test to reach 5% once it is corrected over three twins


def twins_conclusion(found: Looking) -> tuple[str, str]:
    """Put the results of the tests on twins into words, as `(conclusion, evidence)`.

    The conclusion says whether the model uses the images.
    """
    pairs = found.pairs
    moved = [not pair.is_unmoved for name in _TWIN_PHRASES for pair in pairs.get(name, ())]
    tally = (
        f"Its answer changed in {sum(moved):,} of {count(len(moved), 'pair')} with different "
        "images."
    )
    others = [n for n, own in pairs.items() if n not in found.follows and change_the_answer(own)]
    followed, not_followed = (
        [_TWIN_PHRASES[name] for name in names] for names in (found.follows, others)
    )
    if followed or found.needs_the_patient:
        grounds = [
            followed and f"Its answers follow the images {' and '.join(followed)}.",
            found.needs_the_patient and "It does worse on another patient's scans.",
            not_followed and f"It is not clearly better than guessing {' or '.join(not_followed)}.",
        ]
        return "Yes, the model uses the images.", " ".join(that_apply(grounds))
    no_better = "it is not significantly better than guessing."
    if found.moves:
        return (
            "The images change its answers, but there is no sign that it reads them correctly.",
            f"{tally} That is more often than in the control, but {no_better}",
        )
    if found.patients < _MIN_PATIENTS:
        return "There are too few patients to tell.", (
            f"{tally} The pairs come from {count(found.patients, 'patient')}."
        )
    return (
        "There is no sign that the model uses the images.",
        f"{tally} On those pairs, {no_better}",
    )


def twin_table(twins: Mapping[str, TwinFigures]) -> Table:
    header = [
        "twin",
        "pairs",
        "both correct (%)",
        "by guessing",
        "unchanged (%)",
        "in the control",
        "item correct (%)",
        "twin correct (%)",
    ]
    rows: list[list[Cell]] = [
        [
            name,
            each.pairs,
            with_interval(each.both_right),
            each.both_right_by_guessing,
            with_interval(each.unmoved),
            each.unmoved_by_guessing,
            each.original_right.value if each.original_right else None,
            each.twin_right.value if each.twin_right else None,
        ]
        for name, each in twins.items()
    ]
    title = "Items compared with their twins, with 95% intervals over patients"
    return Table("twins", title, header, rows)


@dataclass(frozen=True)
class PageTwins:
    """This holds a run's twins, and the inputs that they were shown with, for its report."""

    twins: Mapping[str, TwinRun] = field(default_factory=dict)  # by name
    inputs: Mapping[str, Inputs] = field(default_factory=dict)

    @property
    def conclusion(self) -> tuple[str, str]:
        return twins_conclusion(self.found)

    @cached_property
    def found(self) -> Looking:
        return looking({name: each.pairs for name, each in self.twins.items()})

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
                    "choice": pair.twin.parsed_choice,
                    "outcome": "passed" if pair.twin.correct else "failed",
                    "isUnmoved": pair.is_unmoved,
                    **{key: shown[key] for key in shown.keys() & {"images", "looks"}},
                }
            )
        return found
