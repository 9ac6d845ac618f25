"""This module reads and lists the twin runs that `ablate --twins` keeps in a run folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from braintrace_eval.analysis.pairs import Pair, TwinFigures, figures_of_twins, pairs_of
from braintrace_eval.analysis.results import Result
from braintrace_eval.evidence.ablations import ablation_named
from braintrace_eval.items import Instance
from braintrace_eval.runs.comparable import is_variant_of
from braintrace_eval.runs.folder import TWINS, Run, RunFolder
from braintrace_eval.storage.tables import write_table

FIGURES, LISTING = "twins.json", "twins.csv"


class TwinsFile(Result):
    """This is the content of `twins.json`: the scores for each kind of twin."""

    format_version: Literal[1, 2]  # version 1 scored by exact match, and had no control twin
    seed: int
    twins: dict[str, TwinFigures]


class TwinRun(NamedTuple):
    """This holds the run of one kind of twin, its pairs with the original run, and their scores."""

    run: Run | None  # None where no item had this twin
    pairs: list[Pair]
    figures: TwinFigures


def folder_of(run: Path, name: str, seed: int) -> RunFolder:
    """Return the run folder for one kind of twin, inside the original run's folder.

    The folder's name includes the seed only if that kind of twin uses donors.
    """
    return RunFolder(
        run / TWINS / (f"{name}-seed-{seed}" if ablation_named(name).uses_donors else name)
    )


def twins_of_run(run: Run) -> dict[str, TwinRun]:
    """Load a run's twin runs, pair their answers with the run's, and score the pairs.

    The pairs are computed again, because the run may have been resumed or scored again since. The
    result is keyed by kind of twin, and is empty if the run has no twins.
    """
    if not (run.path / TWINS / FIGURES).exists():
        return {}
    stored = RunFolder(run.path / TWINS).stored(FIGURES, TwinsFile)
    runs, pairs = {}, {}
    for name, earlier in stored.twins.items():
        folder = folder_of(run.path, name, stored.seed)
        runs[name] = twin = folder.load() if earlier.pairs and folder.is_scored() else None
        is_alike = twin and is_variant_of(run.info, twin.info)
        pairs[name] = pairs_of(run.records, twin.records) if twin and is_alike else []
    figures = figures_of_twins(pairs, {name: own.left_out for name, own in stored.twins.items()})
    return {name: TwinRun(runs[name], pairs[name], figures[name]) for name in stored.twins}


def write_listing(
    path: Path,
    originals: Iterable[Instance],
    twins: Mapping[str, tuple[Iterable[Instance], Mapping[str, str]]],
) -> None:
    """Write a table that says which items have each kind of twin, and why the others do not.

    `twins` maps each kind of twin to its instances and to the reason for each excluded item.
    """
    references = {instance.reference.id: instance.reference for instance in originals}
    rows = []
    for name, (taken, left_out) in twins.items():
        outcomes = {id_: ["no", why, None] for id_, why in left_out.items()}
        outcomes |= {twin.reference.id: ["yes", None, twin.reference.gt_value] for twin in taken}
        for id_, own in references.items():
            if id_ in outcomes:
                rows.append([name, id_, own.template, own.question, own.gt_value, *outcomes[id_]])
    header = ["twin", "id", "template", "question", "answer", "taken", "reason", "twin_answer"]
    write_table(path, header, rows)
