"""This module writes the HTML report of one run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.figures import EXACT_MATCH, HEADLINE
from braintrace_eval.analysis.results import GroupValue, Summary
from braintrace_eval.analysis.summary import carry_over
from braintrace_eval.items.item_list import credit_for
from braintrace_eval.report.caveats import caveats, list_name, who_answered
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.explorer import Explorer
from braintrace_eval.report.filters import in_address, tags_of_run
from braintrace_eval.report.formats import run_name, short_name
from braintrace_eval.report.headline import tables_of_detection, tables_of_orders
from braintrace_eval.report.inputs import Gallery, Inputs
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.paper import paper_results
from braintrace_eval.report.sharing import shareable_info, shareable_summary
from braintrace_eval.report.twins import PageTwins
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.storage.files import write_atomically

_WEAKEST_SHOWN = 3
_MIN_INSTANCES = 10  # in a question type, for it to be named as weak


def weakest_types(summary: Summary) -> dict[str, list[tuple[str, GroupValue]]]:
    """Return up to three weakest question types for each headline score in a run's summary.

    Each comes with its score. Only types with ten or more instances count, and only the weaker half
    of them can be named. Multiple-choice types are ordered by calibrated score, because chance
    differs between them.
    """

    def strength(named: tuple[str, GroupValue]) -> float:
        figure = named[1]
        return (figure.value or 0) if figure.calibrated is None else figure.calibrated

    found = {}
    for name, tables in summary.breakdowns.items():
        types = tables.get("template", {}).items() if name in HEADLINE else ()
        known = [(t, f) for t, f in types if f.value is not None and f.n >= _MIN_INSTANCES]
        if weaker_half := sorted(known, key=strength)[: len(known) // 2]:
            found[name] = weaker_half[:_WEAKEST_SHOWN]
    return found


def breakdown_tabs(summary: Summary) -> dict[str, str]:
    """Return, for each score in a run's summary, the name of its breakdown tab in the page's URL.

    Exact match has a tab only where it differs from the parsed choice.
    """
    tables = summary.breakdowns
    tabs = {name: in_address(name) for name in HEADLINE if name in tables}
    for parsed, exact in EXACT_MATCH.items():
        if tables.get(exact) != tables.get(parsed):
            tabs[exact] = f"{exact}_exact"
    return tabs


def _as_a_repeat(run: Run) -> Iterator[str]:
    """Yield a note if a run is one of the repeats in the folder above it."""
    for number, each in enumerate(RunFolder(run.path.resolve().parent).repeats(), 1):
        if each.path == run.path.resolve():
            yield f"This is repeat {number} of a run. Other repeats may have other verdicts."


def run_page_values(
    run: Run,
    inputs: Inputs,
    gallery: Gallery | None,
    *,
    comparison: Comparison | None = None,
    notes: Sequence[str] = (),
    twins: PageTwins | None = None,
) -> dict[str, Any]:
    """Return the values with which the template `report.html` shows a run's report.

    Without a gallery, the page is shareable.
    """
    info, shareable = run.info, gallery is None
    name = comparison.name_of(run) if comparison else run_name(run, shareable=shareable)
    runs = {name: run} | (comparison.runs if comparison else {})
    shown = shareable_info(info) if shareable else info
    summary = shareable_summary(run.summary) if shareable else run.summary
    explorer = Explorer(
        shareable,
        inputs,
        gallery,
        runs,
        tags=tags_of_run(run, shareable=shareable),
        twins=twins or PageTwins(),
    )
    return {
        "name": name,
        "info": shown,
        "judge": short_name(shown.judge),
        "judge_failed": info.judge_failed,
        "origin": list_name(info),
        "credit": credit_for(info.origin),
        "summary": summary,
        "tabs": breakdown_tabs(summary),
        "weakest": weakest_types(run.summary),
        "caveats": [*_as_a_repeat(run), *caveats(info, run.summary), *notes],
        "answered_by": who_answered(info),
        "comparison": comparison,
        "twins": {name: each.figures for name, each in explorer.twins.twins.items()},
        "further_tables": [*tables_of_detection(run.summary), *tables_of_orders(run.summary)],
        "carry_over": carry_over(run.records),
        "paper": paper_results() if info.matches_paper_setup else [],
        "explorer": explorer.of(record.reference for record in run.records),
    }


def write_run_page(page: Path, values: Mapping[str, Any]) -> None:
    write_atomically(page, fill_template("report.html", **values))
