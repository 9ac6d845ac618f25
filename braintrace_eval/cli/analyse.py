"""Commands on finished runs: ablate, report, compare."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from braintrace_eval.cli import options as flag


def _ablate_twins(run: Path, flags: dict[str, Any], sample: int | None, seed: int) -> None:
    from braintrace_eval.cli.printing import say, show_twins
    from braintrace_eval.runs.twins import FOLDER, LISTING
    from braintrace_eval.workflows.twins import ablate_twins

    loaded = flag.load_run(run)
    result = ablate_twins(loaded, flags, sample=sample, seed=seed)
    show_twins(loaded, result.twins)
    for name, figures in result.twins.items():
        for reason, count in figures.left_out.items():
            say(f"No {name} twin, {count:,}: {reason}")
    say(f"{run / FOLDER / LISTING} lists every item. The pairs are in {run / 'report.html'}.")


def ablate(
    context: Context,
    run: flag.RunPath,
    size: Annotated[int, Option(min=2, help="Items in the sample.")] = 120,
    every: Annotated[bool, Option("--all", help="Take every eligible item.")] = False,
    matched: Annotated[
        bool,
        Option("--matched", help="The paper's sample, half of it right. It inflates the drop."),
    ] = False,
    twins: Annotated[
        bool,
        Option(
            "--twins",
            help="Ask about each closed item reversed, mirrored, on another's scans and unchanged.",
        ),
    ] = False,
    sample: Annotated[
        int | None, Option(min=1, help="With --twins: only this many items from each config.")
    ] = None,
    seed: flag.Seed = 0,
    items: flag.Items = None,
    scans: flag.Scans = None,
    cache: flag.Cache = None,
    system_prompt: flag.SystemPrompt = None,
    base_url: flag.BaseUrl = None,
    local_only: flag.LocalOnly = False,
    concurrency: flag.Concurrency = None,
    retries: flag.Retries = None,
    timeout: flag.Timeout = None,
    price_in: flag.Price = None,
    price_out: flag.Price = None,
    max_cost: Annotated[float | None, Option(help="A limit in dollars on each ablation.")] = None,
    settle_pending: flag.SettlePending = False,
) -> None:
    """Ask a run's model again with evidence withheld or changed, and pair the answers."""
    from braintrace_eval.cli.printing import say, show_table_of
    from braintrace_eval.errors import InputError
    from braintrace_eval.report.formats import Cell, Table, span
    from braintrace_eval.workflows import ablate as ablating

    flags = flag.given(
        context, without=("run", "size", "every", "matched", "seed", "twins", "sample")
    )
    if twins and matched:
        raise InputError("--matched chooses the ablations' sample, so it does not go with --twins.")
    if twins:
        return _ablate_twins(run, flags, sample, seed)
    if sample:
        raise InputError("--sample goes with --twins. Without it, use --size.")
    loaded = flag.load_run(run)
    result = ablating.ablate(
        loaded, flags, size=None if every else size, matched=matched, seed=seed
    )
    header = [
        "ablation",
        "n",
        "full (%)",
        "ablated (%)",
        "drop",
        "95% interval",
        "p (Holm)",
        "no evidence",
    ]
    rows: list[list[Cell]] = [
        [
            name,
            d.n,
            d.full,
            d.ablated,
            d.drop,
            span(d.ci95),
            d.p_holm,
            d.no_evidence,
        ]
        for name, d in result.drops.items()
    ]
    title = f"Paired drops in the share right, from {result.eligible:,} eligible items"
    show_table_of(loaded, Table("ablations", title, header, rows, plain=["p (Holm)"]))
    if result.matched:
        say("Items picked by outcome inflate the drop. Leave out --matched for the unbiased one.")
    return say(f"Runs and figures: {run / 'ablations'}")


def report(
    context: Context,
    runs: flag.RunPaths,
    shareable: flag.Shareable = False,
    out: Annotated[
        Path | None, Option(help="An .html file, or a folder. Default: the run folder.")
    ] = None,
    items: flag.Items = None,
    scans: flag.Scans = None,
    cache: flag.Cache = None,
) -> None:
    """Write a page of figures and every instance, which opens from disk."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.workflows.report import write_reports

    loaded = [flag.load_run(path) for path in runs]
    for page in write_reports(loaded, out, flag.setting_flags(context), shareable=shareable):
        say(f"Wrote {page}" + ("" if shareable else ". It must not be shared; see --shareable."))


def compare(
    runs: flag.RunPaths,
    out: Annotated[Path, Option(help="A folder for the page, tables and figures.")] = Path(
        "comparison"
    ),
    baseline: Annotated[
        Path | None, Option(metavar="RUN", help="Test each run against this one, and no other.")
    ] = None,
    shareable: flag.Shareable = False,
) -> None:
    """Write a paper's results section, and a page of where the runs differ."""
    from braintrace_eval.cli.printing import say, show_table
    from braintrace_eval.report.pair_tables import UNLIKE_THE_BOARD, for_terminal
    from braintrace_eval.workflows import compare as comparing

    comparison = comparing.compare(runs, baseline, out, shareable=shareable)
    for table in for_terminal(comparison):
        show_table(table)
    for note in [comparison.method, UNLIKE_THE_BOARD, *comparison.notes]:
        say(note)
    say(f"Wrote results.tex and the other tables and figures. Open {out / comparing.PAGE}")
