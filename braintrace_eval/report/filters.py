"""This module defines the filters on a page's instances.

An instance's groups are tags of the form KEY=VALUE. The same text in the page's URL selects them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from braintrace_eval.analysis.figures import EXACT_MATCH, HEADLINE, Case, axis_of, whole_cases
from braintrace_eval.analysis.summary import DIMENSIONS, band_of_views, steps_by_predecessor
from braintrace_eval.evidence.ablations import TWIN_NAMES
from braintrace_eval.items import Reference
from braintrace_eval.items.taxonomy import DIMENSION_NAMES, in_usual_order, plain_name
from braintrace_eval.report.inputs import IMAGE_FAULTS
from braintrace_eval.report.twins import PAIR_OUTCOMES
from braintrace_eval.report.verdicts import REASON_NAMES, in_words, reasons
from braintrace_eval.runs import Run
from braintrace_eval.scoring.judge.findings import ERROR_TYPES

Tag = tuple[str, str]


def in_address(figure: str) -> str:
    """Convert a score's name to the name that it has in a page's URL.

    The parsed-choice and exact-match forms of a score have the same name there.
    """
    return EXACT_MATCH.get(figure, figure)


FILTER_TITLES = {
    "figure": "Score",
    "problem": "Problem",
    **DIMENSION_NAMES,
    "first_failure": "First failure in a case",
    "survived": "Cases that pass up to",
    "error": "Critical error",
    "images": "Fault in the images",
    "twin": "Twin",
    "views": "Views used",
    "after": "Previous case step",
}
_OPTIONS: dict[str, dict[str, str]] = {
    "figure": {in_address(name): axis.title for name, axis in HEADLINE.items()},
    "problem": REASON_NAMES,
    "error": {kind: in_words(kind).capitalize() for kind in ERROR_TYPES},
    "images": {fault: name for fault, (name, _) in IMAGE_FAULTS.items()},
    "twin": {
        f"{name}.{outcome}": f"{title}: {words}"
        for name, title in TWIN_NAMES.items()
        for outcome, words in PAIR_OUTCOMES.items()
    },
    "after": {"after_passed": "Passed", "after_failed": "Failed"},
}
_ALWAYS_VISIBLE = ("figure", "problem", "template", "track", "twin", "views")


class Filter(NamedTuple):
    key: str
    title: str
    options: dict[str, str]  # each value's plain name

    @property
    def is_in_sight(self) -> bool:
        """Return whether the page shows this filter without "More filters" being opened."""
        return self.key in _ALWAYS_VISIBLE


def tags_of_reference(reference: Reference) -> Iterator[Tag]:
    """Yield the filter tags that depend only on the instance, and not on any run."""
    yield "figure", in_address(axis_of(reference))
    for dimension, groups_of in DIMENSIONS.items():
        yield from ((dimension, group) for group in groups_of(reference) if group)
    if reference.step_id:
        yield "step", reference.step_id


def _tags_of_case(steps: Case) -> Iterator[Tag]:
    for number, step in enumerate(steps, 1):
        if not step.passed:
            if step.passed is False:
                yield "first_failure", str(step.reference.step_id)
            return
        yield "survived", str(number)


def tags_of_run(run: Run, *, shareable: bool) -> dict[str, list[Tag]]:
    """Return the filter tags that depend on a run's answers or subgroups, by instance id."""
    tags: dict[str, list[Tag]] = defaultdict(list)
    for record in run.records:
        tags[record.id] += [("problem", r.kind) for r in reasons(record, run.info.judge) if r.kind]
        if record.views_used is not None:
            tags[record.id].append(("views", band_of_views(record.views_used)))
        if record.audit:
            tags[record.id] += [("error", e.type) for e in record.audit.findings.critical_errors]
    for steps in whole_cases(run.records):
        for step in steps:
            tags[step.id] += _tags_of_case(steps)
    for after, steps in steps_by_predecessor(run.records).items():
        for step in steps:
            tags[step.id].append(("after", after))
    # A patient's age, sex and scanner come from the data set, and are shared only as totals.
    for dimension, groups in () if shareable else run.subgroups.items():
        for instance_id, group in groups.items():
            tags[instance_id].append((dimension, group))
    return tags


def _options(key: str, values: set[str]) -> dict[str, str]:
    if key in _OPTIONS:
        return {value: name for value, name in _OPTIONS[key].items() if value in values}
    if key == "views":
        return {band: band for band in sorted(values, key=lambda band: int(band.partition("–")[0]))}
    if key == "survived":
        return {value: f"Step {value}" for value in sorted(values, key=int)}
    dimension = "step" if key == "first_failure" else key
    return {value: plain_name(dimension, value) for value in in_usual_order(dimension, values)}


def filters_for(tags: Iterable[Tag]) -> list[Filter]:
    """Return the filters to offer for these tags, each with only the values that occur."""
    values = defaultdict(set)
    for key, value in tags:
        values[key].add(value)
    return [
        Filter(key, title, _options(key, values[key]))
        for key, title in FILTER_TITLES.items()
        if values[key]
    ]
