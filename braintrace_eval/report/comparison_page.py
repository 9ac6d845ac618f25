"""This module writes a comparison's pages, and the list of instances on which runs differ."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from braintrace_eval.analysis.comparison import MOSTLY
from braintrace_eval.analysis.figures import HEADLINE, axis_of
from braintrace_eval.core.errors import some, that_apply
from braintrace_eval.items import Reference, shuffled
from braintrace_eval.items.item_list import credit_for
from braintrace_eval.items.taxonomy import plain_name
from braintrace_eval.report.caveats import list_name
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.explorer import Explorer
from braintrace_eval.report.filters import in_address
from braintrace_eval.report.inputs import Gallery, Inputs
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.publication.files import FOR_A_PAPER
from braintrace_eval.report.publication.tables import ResultsTable
from braintrace_eval.report.sharing import LEFT_OUT, may_share_replies
from braintrace_eval.report.verdicts import REASON_NAMES, in_words, outcome_of, reasons
from braintrace_eval.runs import Run
from braintrace_eval.runs.folder import REPORT
from braintrace_eval.scoring import Record
from braintrace_eval.scoring.judge.findings import WITHHELD
from braintrace_eval.storage.files import write_atomically
from braintrace_eval.storage.tables import write_table

DIFFERING = "differing.csv"
MAX_RUNS_IN_FULL = 5  # with more, only the runs' own reports have the judge's words


def _by_majority_verdict(run: Run) -> Run:
    """Reduce a run with repeats to one record for each instance.

    The record that is kept is the first whose verdict agrees with the majority of the repeats. A
    tie counts as incorrect, and an instance is pending if any repeat is.
    """
    if not run.repeats:
        return run
    repeats = defaultdict(list)
    for record in run.records:
        repeats[record.id].append(record)
    records = []
    for own in repeats.values():
        verdicts = [record.correct for record in own]
        verdict = None if None in verdicts else verdicts.count(True) / len(own) > MOSTLY
        records.append(own[verdicts.index(verdict)])
    return replace(run, records=records)


def one_answer_each(comparison: Comparison) -> dict[str, Run]:
    """Return the compared runs, with any repeats reduced to one answer for each instance."""
    return {name: _by_majority_verdict(run) for name, run in comparison.runs.items()}


def _references(runs: Mapping[str, Run]) -> tuple[list[Reference], set[str]]:
    """Return the runs' distinct references, and the ids of the instances on which they differ.

    Runs differ on an instance if one answers it correctly and another incorrectly.
    """
    references, verdicts = {}, defaultdict(set)
    for run in runs.values():
        for record in run.records:
            references[record.id] = record.reference
            verdicts[record.id].add(record.correct)
    return list(references.values()), {id_ for id_, own in verdicts.items() if own >= {True, False}}


def write_differing(folder: Path, comparison: Comparison) -> None:
    """Write a CSV file of the instances that some runs answer correctly and others do not."""
    runs = one_answer_each(comparison)
    references, differing = _references(runs)
    rows = {
        r.id: [r.id, in_address(axis_of(r)), r.template, r.question, r.gt_value]
        for r in references
        if r.id in differing
    }
    header = ["id", "figure", "template", "question", "right option"]
    for name, run in runs.items():
        header += [f"outcome of {name}", f"answer of {name}"]
        records = {record.id: record for record in run.records}
        is_private = comparison.shareable and not may_share_replies(run.info)
        for id_, row in rows.items():
            if record := records.get(id_):
                answer = LEFT_OUT if is_private else record.prediction
                row += [outcome_of(record, run.info.judge), answer]
            else:
                row += [None, None]
    if remarks := comparison.remarks_on(*comparison.runs):
        header.append("remarks")
        for row in rows.values():
            row.append(remarks)
    write_table(folder / DIFFERING, header, rows.values())


def _report_addresses(page: Path, run: Run) -> list[str | None]:
    """Return the URL, relative to `page`, of the report of each repeat of a run that has one."""
    reports = [each.path.resolve() / REPORT for each in run.repeats or [run]]
    return [
        quote(Path(os.path.relpath(report, page.resolve().parent)).as_posix())
        if report.exists() and report.anchor == page.resolve().anchor
        else None
        for report in reports
    ]


def _in_short(comparison: Comparison, figure: str) -> list[str]:
    """Return sentences on one score: which compared model is highest, and what is significant."""
    places, best = comparison.places.get(figure, {}), comparison.best(figure)
    top = [name for name, place in places.items() if place.best == 1]
    tests = [
        test
        for test in comparison.tests
        if test.figure == figure and not comparison.why_not_comparable(figure, *test.lead)
    ]
    met = {name for test in tests if top and top[0] in test.lead for name in test.lead}
    untested = [name for name in places if name not in {*met, *top}]
    leads = [test.lead for test in tests if test.winner]
    others = [f"{a} is ahead of {b}" for a, b in leads if a != best or b in comparison.readers]
    return that_apply(
        [
            top and f"Highest among the models: {some(top)}.",
            best and "It is significantly ahead of every other model.",
            len(top) == 1 and untested and f"It is not tested against {some(untested)}.",
            others and f"Significant: {some(others, 4, '; ')}.",
            tests and not leads and "No tested difference is significant.",
        ]
    )


def write_comparison_page(
    page: Path,
    comparison: Comparison,
    tables: Mapping[str, Sequence[ResultsTable]],
    further: Sequence[str],
    plots: Mapping[str, str],
    failures: str | None,
) -> None:
    """Write a comparison's page. `further` names those files of `tables` that are in tables/."""
    runs = one_answer_each(comparison)
    references, differing = _references(runs)
    items = {reference.item_id for reference in references if reference.id in differing}
    # The page opens on its first two runs, which must be the A and B of its first test.
    first_pair = [name for test in comparison.tests[:1] for name in (test.first, test.second)]
    explorer = Explorer(
        comparison.shareable,
        runs={name: runs[name] for name in (*first_pair, *runs)},
        is_about_first=False,
        has_checks=len(comparison.runs) <= MAX_RUNS_IN_FULL,
        reports={
            n: _report_addresses(page, r) for n, r in runs.items() if not comparison.shareable
        },
    )
    html = fill_template(
        "comparison.html",
        comparison=comparison,
        origin=list_name(next(iter(comparison.runs.values())).info),
        credit=credit_for(comparison.origin),
        tables=tables,
        further=further,
        FOR_A_PAPER=FOR_A_PAPER,
        in_short={a.title: said for f, a in HEADLINE.items() if (said := _in_short(comparison, f))},
        plots=plots,
        failures=failures,
        explorer=explorer.of(reference for reference in references if reference.item_id in items),
    )
    write_atomically(page, html)


class TypicalFailure(NamedTuple):
    """This is one kind of failure, with an example instance."""

    kind: str
    answers: int  # how many answers fail in this way, over all runs
    records: Mapping[str, Record]  # the example's records, by run name

    @property
    def first(self) -> Record:
        return next(iter(self.records.values()))


def _kinds_of_failure(record: Record, judge: str) -> Iterator[str]:
    if record.reference.closed:
        level = plain_name("level", f"L{record.reference.level}")
        yield f"Incorrect option: {level}" if record.parsed_choice else REASON_NAMES["unparsed"]
    elif record.audit and (errors := record.audit.findings.critical_errors):
        yield from {f"Critical error: {in_words(error.type)}" for error in errors}
    elif kind := next((each.kind for each in reasons(record, judge) if each.kind), None):
        yield REASON_NAMES[kind]


def typical_failures(runs: Mapping[str, Run]) -> list[TypicalFailure]:
    """Return, for each kind of failure, the instance on which the most runs fail in that way.

    The most common kind comes first. A seeded random draw breaks ties between instances.
    """
    found: dict[str, dict[str, dict[str, Record]]] = defaultdict(lambda: defaultdict(dict))
    for name, run in runs.items():
        for record in run.records:
            if record.status == "scored" and record.correct is False:
                for kind in _kinds_of_failure(record, run.info.judge):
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
    page: Path,
    failures: Sequence[TypicalFailure],
    runs: Collection[Run],
    inputs: Inputs,
    notes: Sequence[str],
) -> None:
    gallery = Gallery(page)
    images = [inputs.for_page(each.first.id, gallery).get("images", []) for each in failures]
    values = {"failures": failures, "images": images, "runs": len(runs), "notes": notes}
    values["credit"] = credit_for(next(iter(runs)).info.origin)
    write_atomically(page, fill_template("failures.html", **values, WITHHELD=WITHHELD))
