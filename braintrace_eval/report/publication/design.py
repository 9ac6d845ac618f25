"""This module builds the tables that describe an item list: its design matrix and its cohort."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from braintrace_eval.analysis.figures import HEADLINE, axis_of
from braintrace_eval.analysis.summary import Dimension
from braintrace_eval.items import CONFIGS, Question, Reference
from braintrace_eval.items.follow_up import follow_up_days
from braintrace_eval.items.item_list import Origin
from braintrace_eval.items.taxonomy import (
    DEMAND_MEANINGS,
    DIMENSION_NAMES,
    GROUP_NAMES,
    in_usual_order,
    plain_name,
)
from braintrace_eval.report.caveats import ORIGIN_CAVEATS
from braintrace_eval.report.formats import ABSENT
from braintrace_eval.report.publication.tables import ResultsCell, ResultsRow, ResultsTable
from braintrace_eval.report.sharing import shareable_group

_ALL = "All"
_TRACKS = {"broad": "Broad", "3D": "3D", "case": "Cases"}


def _cell(value: int | str) -> ResultsCell:
    return ResultsCell(value if isinstance(value, str) else f"{value:,}" if value else ABSENT)


def _table_of_counts(
    title: str,
    notes: Sequence[str],
    dimension: str,
    counted: Iterable[tuple[str, Sequence[str]]],
    columns: Iterable[str],
) -> ResultsTable:
    """Return a table that counts instances, given each instance's row and its columns."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for group, own in counted:
        for row in (group, _ALL):
            counts[row].update([*own, _ALL])
    columns = [column for column in (*columns, _ALL) if counts[_ALL][column]]
    groups = [*in_usual_order(dimension, counts.keys() - {_ALL}), _ALL]
    *rows, total = (
        ResultsRow(plain_name(dimension, group), [_cell(counts[group][c]) for c in columns])
        for group in groups
    )
    records: list[dict[str, object]] = [
        {"table": title, "row": group, "column": column, "instances": counts[group][column]}
        for group in groups
        for column in columns
    ]
    first = DIMENSION_NAMES[dimension]
    return ResultsTable("design", title, notes, columns, rows, [total], (), first, records)


def _design(references: Sequence[Reference], notes: Sequence[str]) -> Iterator[ResultsTable]:
    demands, title = GROUP_NAMES["demand"], "Instances by level and evidence demand"
    by_level = ((f"L{r.level}", [demands[demand] for demand in r.demands]) for r in references)
    yield _table_of_counts(title, [DEMAND_MEANINGS, *notes], "level", by_level, demands.values())
    kinds = {name: axis.title for name, axis in HEADLINE.items()} | {"step_pass": "Steps of cases"}
    by_type = ((r.template, [kinds[axis_of(r)]]) for r in references)
    yield _table_of_counts("Instances by question type", notes, "template", by_type, kinds.values())


def _median_and_range(counts: Sequence[int]) -> str:
    return f"{median(counts):g} ({min(counts)}–{max(counts)})"


def _facts(references: Sequence[Reference], questions: Sequence[Question]) -> dict[str, int | str]:
    of_patient: dict[str, set[str]] = defaultdict(set)
    of_item: dict[str, set[str]] = defaultdict(set)
    for reference in references:
        of_patient[reference.patient_id].update(reference.study_uids)
        of_item[reference.item_id].update(reference.study_uids)
    days = follow_up_days(each for each in questions if each.item_id in of_item).values()
    return {
        "Patients": len(of_patient),
        "Studies": len({uid for own in of_patient.values() for uid in own}),
        "Items": len(of_item),
        "Instances": len(references),
        "Studies per patient": _median_and_range(list(map(len, of_patient.values()))),
        "Studies per item": _median_and_range(list(map(len, of_item.values()))),
        "Patients with a known follow-up": len(days),
        "Follow-up, in days": _median_and_range(list(map(round, days))) if days else ABSENT,
    }


def _cohort(
    references: Sequence[Reference],
    questions: Sequence[Question],
    subgroups: Mapping[str, Dimension],
    notes: Sequence[str],
) -> ResultsTable:
    tracks = {_TRACKS[c]: own for c in CONFIGS if (own := [r for r in references if r.config == c])}
    tracks[_ALL] = list(references)
    facts = [_facts(own, questions) for own in tracks.values()]
    lines: list[tuple[str | None, str, Sequence[int | str]]] = [
        (None, name, [own[name] for own in facts]) for name in facts[0]
    ]
    for dimension, groups_of in subgroups.items():
        counts = [
            Counter(shareable_group(dimension, g) for r in own for g in groups_of(r) if g)
            for own in tracks.values()
        ]
        heading = f"Instances by {DIMENSION_NAMES[dimension].lower()}"
        lines += [(heading, group, [own[group] for own in counts]) for group in sorted(counts[-1])]
    rows = [ResultsRow(name, list(map(_cell, own)), (), heading) for heading, name, own in lines]
    notes = [
        "Studies per patient, studies per item and follow-up are medians with ranges. "
        "Follow-up is the time from the first to the last visit that a patient's items show.",
        *notes,
    ]
    records: list[dict[str, object]] = [
        {"group": heading, "row": name, **dict(zip(tracks, own, strict=True))}
        for heading, name, own in lines
    ]
    return ResultsTable("cohort", "The cohort", notes, list(tracks), rows, (), (), "", records)


def description(
    references: Sequence[Reference],
    questions: Sequence[Question],
    subgroups: Mapping[str, Dimension],
    origin: Origin,
    notes: Sequence[str] = (),
) -> list[ResultsTable]:
    """Build the tables that describe an item list's references: the design matrix and the cohort.

    `questions` give the days of the visits. The notes include any caveat on the list's origin.
    """
    if origin in ORIGIN_CAVEATS:
        notes = [*notes, ORIGIN_CAVEATS[origin]]
    return [*_design(references, notes), _cohort(references, questions, subgroups, notes)]
