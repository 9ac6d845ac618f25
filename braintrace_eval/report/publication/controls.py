"""This module tabulates ablations, twins and repeats, in which the same model is asked again."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from pydantic import BaseModel

from braintrace_eval.analysis.comparison import Difference, holm, paired
from braintrace_eval.analysis.figures import HEADLINE, Outcome, one_for_each_item, outcome
from braintrace_eval.analysis.pairs import effect_of
from braintrace_eval.analysis.results import LetterValue, MetricValue
from braintrace_eval.evidence.ablations import NON_TWIN_ABLATIONS, ROTATED, TWIN_NAMES
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import ABSENT, UNIT, p_value, percent, span
from braintrace_eval.report.paper import PAPER_ABLATIONS, PAPER_CAVEAT
from braintrace_eval.report.publication.tables import (
    ResultsCell,
    ResultsRow,
    ResultsTable,
    table_of_scores,
)
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.comparable import is_variant_of
from braintrace_eval.runs.twins import twins_of_run

_DROPS = (
    "Accuracy in percent on multiple-choice items, and the paired drop in points with a 95% "
    "interval over patients. The p-values have Holm's correction over the ablations of one run "
    "and sample."
)
_LARGEST_DROPS = (
    "The paired drop in multiple-choice accuracy, in points, with a 95% interval over patients."
)
_FIRST_REPEAT = "For a run with repeats, this uses the first repeat."
_ROTATED = (
    "When the options are reordered, an item counts as correct only if it is answered correctly "
    "in every order."
)
_LETTER_BIAS = (
    "A letter's bias is the percentage of replies that choose the letter, minus the percentage "
    "in which it is the correct option, over every order of the options. With 95% intervals over "
    "patients. For a run with repeats, an ablation uses the first repeat."
)
_MATCHED = (
    "A matched sample is chosen by outcome, so that the model answers about half of it correctly "
    "with all the evidence. This inflates the drop."
)

_TWIN_EFFECTS = (
    "For reversed and mirrored twins, the effect is the percentage of pairs with both answers "
    "correct, minus the guessing rate. The guessing rate is what the model's two answers would "
    "score in random order. For the other twins, the effect is the drop in accuracy. The effect "
    "is above zero for a model that uses the images, except in the control. The 95% intervals "
    "come from the paired sign-flip test over patients, without correction."
)
_CHANGES = (
    "The percentage of instances whose chosen option or verdict differs between repeats, with "
    "95% intervals over patients."
)


class AblationRow(NamedTuple):
    name: str
    sample: str
    ablation: str
    test: Difference
    p_holm: float
    remarks: Sequence[str]
    letters: Mapping[str, LetterValue]


class _Sample(BaseModel):
    """This is the sample in ablations.json.

    Version 1 of that file has no ids, because its folders held only the sample.
    """

    ids: set[str] | None = None


def _closed(run: Run, ids: set[str] | None = None) -> list[Outcome]:
    """Return the outcomes of a run's multiple-choice items, optionally only for these ids."""
    items = one_for_each_item(run.records)
    chosen = (r for r in items if r.reference.closed and (ids is None or r.id in ids))
    return [outcome(record, record.correct) for record in chosen]


def _stored_ablations(run: Run) -> Iterator[tuple[str, Run, list[Outcome]]]:
    """Yield the ablations that `braintrace ablate` saved in a run's folder.

    Each is `(sample name, ablated run, outcomes of the full run)`. Twins are excluded, as is an
    ablation that is unscored or does not match the run's settings.
    """
    for finished in sorted(run.path.glob("ablations/*/ablations.json")):
        kind, _, seed = finished.parent.name.rpartition(".")[2].partition("-seed-")
        sample = f"{kind.partition('-')[0]}, seed {seed}" if seed else "all eligible"
        full = _closed(run, RunFolder(finished.parent).stored(finished.name, _Sample).ids)
        for folder in (RunFolder(finished.parent / name) for name in NON_TWIN_ABLATIONS):
            if folder.is_scored() and is_variant_of(run.info, folder.info(), but_for=["mode"]):
                yield sample, folder.load(), full


def _compared_ablations(
    run: Run, others: Sequence[Run]
) -> Iterator[tuple[str, Run, list[Outcome]]]:
    """Yield the runs among `others` that are ablations of a run, excluding twins.

    Each is `(sample name, ablated run, outcomes of the full run)`. Nothing is yielded unless the
    run is its model's only run with full evidence.
    """
    same_model = [
        other
        for other in others
        if run.info.model != "unknown" and is_variant_of(run.info, other.info)
    ]
    is_the_only_full_run = [other.info.ablation for other in same_model].count(None) == 1
    if run.info.ablation is None and is_the_only_full_run:  # two checkpoints may share a name
        for other in same_model:
            if other.info.ablation in NON_TWIN_ABLATIONS:
                yield "shared items", other, _closed(run)


def drops_in(comparison: Comparison) -> list[AblationRow]:
    """Return a row with the tested drop in multiple-choice accuracy for each ablation of a run.

    This covers all the runs in a comparison. Twins and pending ablations are excluded. Drops are
    recomputed from the records, so that an older release's ablation gets the current kind of
    interval.
    """
    found = []
    runs = list(comparison.runs.values())
    for name, run in comparison.runs.items():
        of_sample = defaultdict(list)
        for sample, ablated, full in chain(
            _stored_ablations(run.first), _compared_ablations(run, runs)
        ):
            if test := paired(full, _closed(ablated)):
                ablation = str(ablated.info.ablation)
                of_sample[sample].append((ablation, test, ablated.summary.letters))
        for sample, tests in of_sample.items():
            adjusted = holm({position: test.p for position, (_, test, _) in enumerate(tests)})
            is_of_first = run.repeats and sample != "shared items"
            remarks = comparison.remarks_on_first(name) if is_of_first else comparison.remarks[name]
            found += [
                AblationRow(name, sample, ablation, test, adjusted[position], remarks, letters)
                for position, (ablation, test, letters) in enumerate(tests)
            ]
    return found


def _row(drop: AblationRow) -> ResultsRow:
    test = drop.test
    before = [f"{test.n:,}", percent(test.first), percent(test.second)]
    paired_drop = ResultsCell(percent(test.difference), span(test.ci95))
    cells = [*map(ResultsCell, before), paired_drop, ResultsCell(p_value(drop.p_holm))]
    heading = f"{NON_TWIN_ABLATIONS[drop.ablation].title} ({drop.sample})"
    return ResultsRow(drop.name, cells, drop.remarks, heading)


def _record(drop: AblationRow) -> dict[str, object]:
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


def pull_of_letters(comparison: Comparison, drops: Sequence[AblationRow]) -> ResultsTable:
    """Build the table of each compared run's bias towards each option letter.

    The data comes from the run itself if its options were rotated, and otherwise from its largest
    sample under the ablation `rotated`.
    """
    pulls = {
        drop.name: drop.letters for drop in sorted(drops, key=lambda d: d.test.n) if drop.letters
    }
    letters = {
        name: run.summary.letters or pulls.get(name, {}) for name, run in comparison.runs.items()
    }
    columns = sorted({letter for own in letters.values() for letter in own})
    of_run = {name: list(map(own.get, columns)) for name, own in letters.items() if own}
    title = "Bias towards each option letter"
    return table_of_scores(comparison, "letters", title, [_LETTER_BIAS], columns, of_run)


def drops_table(comparison: Comparison, drops: Sequence[AblationRow]) -> ResultsTable:
    """Return a table of each run's drop under each ablation, from the largest sample.

    Matched samples are excluded, because they inflate the drop.
    """
    fair = sorted((d for d in drops if "matched" not in d.sample), key=lambda drop: drop.test.n)
    largest = {
        (d.name, d.ablation): MetricValue(value=d.test.difference, ci95=d.test.ci95, n=d.test.n)
        for d in fair
    }
    ablations = [name for name in NON_TWIN_ABLATIONS if any(drop.ablation == name for drop in fair)]
    of_run = {d.name: [largest.get((d.name, a)) for a in ablations] for d in drops if d in fair}
    notes = [_LARGEST_DROPS, *[_ROTATED] * (ROTATED in ablations)]
    notes += [_FIRST_REPEAT] * any(comparison.runs[name].repeats for name in of_run)
    columns = [NON_TWIN_ABLATIONS[name].title for name in ablations]
    table = table_of_scores(comparison, "ablations", "Ablations", notes, columns, of_run)
    return table._replace(records=())


def ablation_results(comparison: Comparison, drops: Sequence[AblationRow]) -> ResultsTable:
    notes = [_DROPS, *comparison.notes_on(dict.fromkeys(drop.name for drop in drops))]
    notes += [_ROTATED] if any(drop.ablation == ROTATED for drop in drops) else []
    records = list(map(_record, drops))
    matched = [drop for drop in drops if drop.sample.startswith("matched")]
    if matched:
        notes.append(_MATCHED)
    reported = []
    if any(comparison.runs[drop.name].info.matches_paper_setup for drop in matched):
        notes.append(f"{PAPER_CAVEAT} The paper's rows use exact match.")
        for row in PAPER_ABLATIONS:
            scores = map(percent, (row.full, row.ablated, row.full - row.ablated))
            cells = map(ResultsCell, [str(row.n), *scores, ABSENT])
            reported.append(
                ResultsRow(
                    row.name, list(cells), [NON_TWIN_ABLATIONS[row.ablation].title, "matched"]
                )
            )
            records.append(row._asdict() | {"source": "reported by the paper", "unit": UNIT})
    columns = ["Items", "Original", "Ablated", "Drop", "p (Holm)"]
    rows = list(map(_row, drops))
    table = ResultsTable("ablations", "Ablations, by sample", notes, columns, rows, (), reported)
    return table._replace(records=records).stated_once()


def twins_table(comparison: Comparison) -> ResultsTable:
    """Return a table with each compared run's effect size for each kind of twin.

    A run without twins is omitted.
    """
    of_run = {}
    for name, run in comparison.runs.items():
        twins = twins_of_run(run.first)
        effects = [effect_of(twins[kind].pairs) if kind in twins else None for kind in TWIN_NAMES]
        if any(effects):
            of_run[name] = [effect and effect.size for effect in effects]
    notes = [_TWIN_EFFECTS, *[_FIRST_REPEAT] * any(comparison.runs[n].repeats for n in of_run)]
    return table_of_scores(comparison, "twins", "Twins", notes, list(TWIN_NAMES.values()), of_run)


def repeats_table(comparison: Comparison) -> ResultsTable:
    """Return a table of how often each compared run's answers change between repeats, by score.

    A run without repeats is omitted.
    """
    changes = {name: run.summary.changes for name, run in comparison.runs.items() if run.repeats}
    figures = [name for name in HEADLINE if any(name in own for own in changes.values())]
    of_run = {name: list(map(own.get, figures)) for name, own in changes.items() if own}
    columns = [HEADLINE[name].title for name in figures]
    return table_of_scores(
        comparison, "repeats", "How often the answer changes", [_CHANGES], columns, of_run
    )
