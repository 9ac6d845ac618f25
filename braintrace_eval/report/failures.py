"""Typical failures: for each kind, the instance on which the most runs fail in that way."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.files import write_atomically
from braintrace_eval.items import shuffled
from braintrace_eval.items.taxonomy import plain_name
from braintrace_eval.report.inputs import Gallery, Inputs
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.verdicts import REASON_NAMES, in_words, reasons
from braintrace_eval.runs import Run
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.judge.findings import WITHHELD


class TypicalFailure(NamedTuple):
    kind: str
    answers: int  # of all runs, that fail in this way
    records: Mapping[str, Record]  # of the example, by the run's name

    @property
    def first(self) -> Record:
        return next(iter(self.records.values()))


def _kinds(record: Record, judge: str) -> Iterator[str]:
    if record.reference.closed:
        level = plain_name("level", f"L{record.reference.level}")
        yield f"Wrong option: {level}" if record.parsed_choice else REASON_NAMES["unparsed"]
    elif record.audit and (errors := record.audit.findings.critical_errors):
        yield from {f"Critical error: {in_words(error.type)}" for error in errors}
    elif kind := next((each.kind for each in reasons(record, judge) if each.kind), None):
        yield REASON_NAMES[kind]


def typical_failures(runs: Mapping[str, Run]) -> list[TypicalFailure]:
    """The commonest kind first. A seeded draw decides between equal instances."""
    found: dict[str, dict[str, dict[str, Record]]] = defaultdict(lambda: defaultdict(dict))
    for name, run in runs.items():
        for record in run.records:
            if record.status == "scored" and record.correct is False:
                for kind in _kinds(record, run.info.judge):
                    found[kind][record.id][name] = record
    failures = [
        TypicalFailure(
            kind,
            sum(map(len, by_id.values())),
            max((by_id[id_] for id_ in shuffled(by_id, kind)), key=len),
        )
        for kind, by_id in found.items()
    ]
    return sorted(failures, key=lambda each: (-each.answers, each.kind))


def write_failures_page(
    page: Path, failures: Sequence[TypicalFailure], runs: int, inputs: Inputs, notes: Sequence[str]
) -> None:
    gallery = Gallery(page)
    images = [inputs.for_page(each.first.id, gallery).get("images", []) for each in failures]
    values = {"failures": failures, "images": images, "runs": runs, "notes": notes}
    write_atomically(page, fill_template("failures.html", **values, WITHHELD=WITHHELD))
