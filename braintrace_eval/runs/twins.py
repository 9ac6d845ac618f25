"""The twins' runs, which `ablate --twins` keeps in a run's folder."""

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
    """twins.json"""

    format_version: Literal[1, 2]  # 1 went by exact match, and had no control
    seed: int
    twins: dict[str, TwinFigures]


class TwinRun(NamedTuple):
    run: Run | None  # None where no item had this twin
    pairs: list[Pair]
    figures: TwinFigures


def folder_of(run: Path, name: str, seed: int) -> RunFolder:
    return RunFolder(
        run / TWINS / (f"{name}-seed-{seed}" if ablation_named(name).uses_donors else name)
    )


def twins_of_run(run: Run) -> dict[str, TwinRun]:
    """Paired anew, since the run may have been resumed or scored again."""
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
    """`twins` has, by name, those that were taken and the reason for each that was not."""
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
