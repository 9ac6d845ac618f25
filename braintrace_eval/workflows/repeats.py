"""`braintrace run --repeats`: the same run several times, each with its own seed."""

from pathlib import Path

from braintrace_eval.items import load_items
from braintrace_eval.progress import each_warning_once
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.ledger import limit_over
from braintrace_eval.runs.repeats import folders_for, pool
from braintrace_eval.workflows.run import RunSpec, run


def each_repeat(spec: RunSpec, out: Path | str) -> list[tuple[RunSpec, RunFolder]]:
    """Later repeats go on with the judge, the name and the prices that the first recorded."""
    folders = folders_for(RunFolder(out), spec.repeats)
    if spec.repeats == 1:
        return [(spec, folders[0])]
    first = folders[0]
    spec = spec._replace(settings=first.with_its_judge(spec.settings))
    options = first.with_its_options(spec.options)
    if first.exists():
        options = first.info().with_its_prices(options, spec.settings.judge)
    return [
        (spec._replace(options=options.model_copy(update={"sampling_seed": number})), folder)
        for number, folder in enumerate(folders, 1)
    ]


def run_with_repeats(spec: RunSpec, out: Path | str, *, report: bool = True) -> Run:
    """As `run`. The repeats share one --max-cost, and are held to one model."""
    repeats, path = each_repeat(spec, out), RunFolder(out).path
    if len(repeats) == 1:
        return run(spec, repeats[0][1].path, report=report)
    items = spec.items or load_items(spec.settings.items, spec.settings.show_columns)
    limit = spec.limit or limit_over([path], spec.options.max_cost)
    for _, folder in repeats:  # so that a resumed command knows how many there are
        folder.path.mkdir(parents=True, exist_ok=True)
    runs: list[Run] = []
    with each_warning_once():
        for own, folder in repeats:
            held_to = runs[0].info.identities if runs else ()
            own = own._replace(limit=limit, items=items, held_to=held_to)
            runs.append(run(own, folder.path, report=report))
    return pool(path, runs, items.references)
