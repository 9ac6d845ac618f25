"""This module builds the data for the explorer, which is a page's searchable list of items.

Each item has one entry, with a "part" for each of its instances.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from braintrace_eval.items import Reference
from braintrace_eval.items.taxonomy import OPTION_LETTERS, plain_name
from braintrace_eval.report.filters import (
    FILTER_TITLES,
    Filter,
    Tag,
    filters_for,
    tags_of_reference,
)
from braintrace_eval.report.inputs import IMAGE_FAULTS, Gallery, Inputs
from braintrace_eval.report.sharing import may_share_replies, shareable_part
from braintrace_eval.report.twins import PageTwins
from braintrace_eval.report.verdicts import outcome_of, verdict_for_page
from braintrace_eval.runs import Run

Part = dict[str, Any]


def _step_name(reference: Reference) -> str | None:
    """Return the label of an instance within its item: its case step or its option order.

    Return None if the instance has neither.
    """
    if reference.orders > 1:
        return f"Correct answer at {OPTION_LETTERS[reference.options.index(reference.answer_text)]}"
    return reference.step_id and plain_name("step", reference.step_id)


@dataclass
class Explorer:
    """This collects the items, verdicts and filters that a page's explorer shows.

    Without a `gallery`, it includes no images and no quotes. With `shareable`, it includes nothing
    that can repeat a radiology report.
    """

    shareable: bool
    inputs: Inputs = field(default_factory=Inputs)
    gallery: Gallery | None = None
    runs: Mapping[str, Run] = field(default_factory=dict)  # by name
    is_about_first: bool = True  # give every verdict of the first run in full
    has_checks: bool = True  # include each line of a judge's audit
    tags: Mapping[str, list[Tag]] = field(default_factory=dict)  # extra tags, by instance id
    reports: Mapping[str, Sequence[str | None]] = field(default_factory=dict)  # by run and repeat
    twins: PageTwins = field(default_factory=PageTwins)

    def __post_init__(self) -> None:
        self._judged = [
            (run.info.judge, {record.id: record for record in run.records})
            for run in self.runs.values()
        ]
        self._items: dict[str, Part] = {}
        self._tags: dict[Tag, str] = {}

    def _verdicts(self, instance_id: str) -> list[Part | None]:
        """Return each run's verdict on the instance with this id, or None for a run that lacks it.

        Where all the runs agree, only the outcome is included, except in the first run's own
        report.
        """
        found = [(judge, records.get(instance_id)) for judge, records in self._judged]
        differ = len({record.correct for _, record in found if record}) > 1
        verdicts: list[Part | None] = []
        for position, (judge, record) in enumerate(found):
            if record is None:
                verdicts.append(None)
                continue
            if differ or (self.is_about_first and not position):
                verdict = verdict_for_page(record, judge, shareable=self.shareable)
                if not self.has_checks:
                    verdict.pop("checks", None)
            else:
                verdict = {"outcome": outcome_of(record, judge)}
            verdicts.append(verdict | {"repeat": record.repeat} if record.repeat else verdict)
        return verdicts

    def _as_text(self, tags: Iterable[Tag]) -> list[str]:
        return [self._tags.setdefault(tag, "=".join(tag)) for tag in tags]

    def _part(self, reference: Reference) -> Part:
        faults = [("images", fault) for fault in self.inputs.image_faults(reference.id)]
        of_run, of_twins = self.tags.get(reference.id, ()), self.twins.tags(reference.id)
        part = {
            "id": reference.id,
            "tags": self._as_text([*tags_of_reference(reference), *of_run, *faults, *of_twins]),
            "step": _step_name(reference),
            "question": reference.question,
            "options": reference.options,
            "reference": reference.gt_value,
            "verdicts": self._verdicts(reference.id),
            **self.inputs.for_page(reference.id, self.gallery),
        }
        if twins := self.twins.for_page(reference.id, self.gallery):
            part["twins"] = twins
        if reference.rubric and not self.shareable:
            part["reference"] = reference.rubric.reference_answer
        if self.gallery:
            part["quote"] = reference.evidence_quote
        if not self.shareable:
            return part
        with_replies = all(may_share_replies(run.info) for run in self.runs.values())
        return shareable_part(part, with_replies=with_replies)

    def of(self, references: Iterable[Reference]) -> "Explorer":
        """Add these instances to the explorer, and return the explorer."""
        for reference in references:
            kind = plain_name("template", reference.template)
            item = self._items.setdefault(
                reference.item_id, {"id": reference.item_id, "kind": kind, "parts": []}
            )
            item["parts"].append(self._part(reference))
            if reference.orders > 1:
                item["partsAre"] = "order"
            if reference.case_steps and len(item["parts"]) == len(reference.case_steps):
                for part in item["parts"]:
                    part["tags"] += self._as_text([("figure", "case_success")])
                if self.is_about_first:  # a 0% bar needs a filter too, though it matches no case
                    self._as_text(("survived", str(n)) for n, _ in enumerate(item["parts"], 1))
        return self

    @property
    def items(self) -> Iterable[Part]:
        return self._items.values()

    @property
    def filters(self) -> list[Filter]:
        return filters_for(self._tags)

    @property
    def settings(self) -> Part:
        """Return the data that this explorer's script needs in addition to the items."""
        return {
            "runs": list(self.runs),
            "reports": [self.reports.get(name, ()) for name in self.runs],
            "isAboutFirst": self.is_about_first,
            "isRadiological": all(run.info.protocol == "corrected" for run in self.runs.values()),
            "notices": {f"images={fault}": text for fault, (_, text) in IMAGE_FAULTS.items()},
            "tagKeys": list(FILTER_TITLES),
            "names": {
                f"{each.key}={value}": name
                for each in self.filters
                for value, name in each.options.items()
            },
        }
