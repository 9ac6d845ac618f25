"""The table of ablations: the share right with all the evidence, and with some withheld."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from braintrace_eval.analysis.comparison import Difference, holm, paired
from braintrace_eval.analysis.figures import Outcome, outcome
from braintrace_eval.evidence.ablations import WITHHOLDING
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import ABSENT, UNIT, p_value, percent, span
from braintrace_eval.report.paper import PAPER_ABLATIONS, PAPER_CAVEAT
from braintrace_eval.report.publication.tables import (
    Publication,
    ResultsCell,
    ResultsRow,
    ResultsTable,
)
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.comparable import is_variant_of

_NOTES = (
    "Percent right on closed items, and its paired drop in points with a 95% interval "
    "over patients. Holm's method corrects over the ablations of one run and sample.",
)
_MATCHED = (
    "A matched sample is picked by outcome, with about half of it answered right with all the "
    "evidence. That inflates the drop."
)


class _Drop(NamedTuple):
    name: str
    sample: str
    ablation: str
    test: Difference
    p_holm: float
    remarks: Sequence[str]


class _Sample(BaseModel):
    """The sample in ablations.json. Version 1 has no ids: its folders held only the sample."""

    ids: set[str] | None = None


def _closed(run: Run, ids: set[str] | None = None) -> list[Outcome]:
    chosen = (r for r in run.records if r.reference.closed and (ids is None or r.id in ids))
    return [outcome(record, record.correct) for record in chosen]


def _samples(run: Run, others: Sequence[Run]) -> Iterator[tuple[str, list[Run], set[str] | None]]:
    """What `braintrace ablate` left in the run's folder, and its ablations among the others."""
    for finished in sorted(run.path.glob("ablations/*/ablations.json")):
        folders = [RunFolder(finished.parent / name) for name in WITHHOLDING]
        kind, _, seed = finished.parent.name.partition("-seed-")
        sample = f"{kind.partition('-')[0]}, seed {seed}" if seed else "all eligible"
        ablated = (folder.load() for folder in folders if folder.is_scored())
        ids = RunFolder(finished.parent).stored(finished.name, _Sample).ids
        yield (
            sample,
            [each for each in ablated if is_variant_of(run.info, each.info, but_for=["mode"])],
            ids,
        )
    same_model = [
        other
        for other in others
        if run.info.model != "unknown" and is_variant_of(run.info, other.info)
    ]
    is_the_only_full_run = [other.info.ablation for other in same_model].count(None) == 1
    if run.info.ablation is None and is_the_only_full_run:  # two checkpoints may share a name
        yield (
            "shared items",
            [other for other in same_model if other.info.ablation in WITHHOLDING],
            None,
        )


def _drops(comparison: Comparison) -> Iterator[_Drop]:
    """Each ablation's drop, from the records, so that an older release's gets today's interval."""
    for name, run in comparison.runs.items():
        for sample, ablated, ids in _samples(run, list(comparison.runs.values())):
            tried = [
                (each.info.ablation, paired(_closed(run, ids), _closed(each))) for each in ablated
            ]
            tests = [(str(ablation), test) for ablation, test in tried if test]
            adjusted = holm({position: test.p for position, (_, test) in enumerate(tests)})
            for position, (ablation, test) in enumerate(tests):
                yield _Drop(
                    name, sample, ablation, test, adjusted[position], comparison.remarks(name)
                )


def _row(drop: _Drop) -> ResultsRow:
    test = drop.test
    before = [
        WITHHOLDING[drop.ablation].title,
        f"{test.n:,}",
        percent(test.first),
        percent(test.second),
    ]
    paired_drop = ResultsCell(percent(test.difference), span(test.ci95))
    cells = [*map(ResultsCell, before), paired_drop, ResultsCell(p_value(drop.p_holm))]
    return ResultsRow(drop.name, cells, [drop.sample, *drop.remarks])


def _record(drop: _Drop) -> dict[str, object]:
    test = drop.test
    return {
        "name": drop.name,
        "source": "run",
        "sample": drop.sample,
        "ablation": drop.ablation,
        "n": test.n,
        "full": test.first,
        "ablated": test.second,
        "drop": test.difference,
        "low": test.ci95[0],
        "high": test.ci95[1],
        "p": test.p,
        "p_holm": drop.p_holm,
        "unit": UNIT,
        "remarks": "; ".join(drop.remarks),
    }


def ablation_results(comparison: Comparison) -> Publication:
    if not (drops := list(_drops(comparison))):
        return Publication("ablations", [], [])
    notes, records = [*_NOTES, *comparison.caveats], list(map(_record, drops))
    matched = [drop for drop in drops if drop.sample.startswith("matched")]
    if matched:
        notes.append(_MATCHED)
    reported = []
    if any(comparison.runs[drop.name].info.has_papers_setting for drop in matched):
        notes.append(f"{PAPER_CAVEAT} Its rows go by exact match.")
        for row in PAPER_ABLATIONS:
            scores = map(percent, (row.full, row.ablated, row.full - row.ablated))
            cells = map(ResultsCell, [WITHHOLDING[row.ablation].title, str(row.n), *scores, ABSENT])
            reported.append(ResultsRow(row.name, list(cells), ["matched"]))
            records.append(row._asdict() | {"source": "reported by the paper", "unit": UNIT})
    columns = ["Ablation", "Items", "Full evidence", "Ablated", "Drop", "p (Holm)"]
    table = ResultsTable(
        "ablations", "Ablations", notes, columns, list(map(_row, drops)), (), reported
    )
    return Publication("ablations", [table], records)
