"""Commands on finished runs: ablate, report, compare."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag


def ablate(
    context: Context,
    run: flag.RunPath,
    size: Annotated[
        int, Option(min=2, help="Items in the matched sample, half of them answered right.")
    ] = 120,
    every: Annotated[
        bool, Option("--all", help="Take every eligible item. This gives the unbiased drop.")
    ] = False,
    seed: flag.Seed = 0,
    items: flag.Items = None,
    mr_rate: flag.MrRate = None,
    cache: flag.Cache = None,
    system_prompt: flag.SystemPrompt = None,
    base_url: flag.BaseUrl = None,
    concurrency: flag.Concurrency = None,
    retries: flag.Retries = None,
    timeout: flag.Timeout = None,
    price_in: flag.Price = None,
    price_out: flag.Price = None,
    max_cost: Annotated[float | None, Option(help="A limit in dollars on each ablation.")] = None,
) -> None:
    """Ask a run's model again with evidence withheld, and print the paired drops."""
    from braintrace_eval.cli.printing import say, show_table
    from braintrace_eval.report.formats import Cell, Table, span
    from braintrace_eval.workflows import ablate as ablating

    flags = flag.given(context, without=("run", "size", "every", "seed"))
    result = ablating.ablate(flag.load_run(run), flags, size=None if every else size, seed=seed)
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
    title = f"Paired drops in exact match, from {result.eligible:,} eligible items"
    show_table(Table("ablations", title, header, rows, plain=["p (Holm)"]))
    if result.matched:
        say("Items picked by outcome inflate the drop. --all gives the unbiased one.")
    say(f"Runs and figures: {run / 'ablations'}")


def report(
    context: Context,
    runs: flag.RunPaths,
    shareable: Annotated[
        bool, Option("--shareable", help="Leave out pixels, report quotes and local paths.")
    ] = False,
    out: Annotated[
        Path | None, Option(help="An .html file, or a folder. Default: the run folder.")
    ] = None,
    items: flag.Items = None,
    mr_rate: flag.MrRate = None,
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
    out: Annotated[Path, Option(help="A folder for the Markdown, CSV and LaTeX tables.")] = Path(
        "comparison"
    ),
) -> None:
    """Paired differences between runs, and their ranks on each axis."""
    from braintrace_eval.cli.printing import say, show_table
    from braintrace_eval.report.formats import write_formats
    from braintrace_eval.workflows import compare as comparing

    tables, notes = comparing.compare([flag.load_run(path) for path in runs])
    for stale in comparing.TABLES:
        for suffix in (".md", ".csv", ".tex"):
            (out / stale).with_suffix(suffix).unlink(missing_ok=True)
    for table in tables:
        show_table(table)
        write_formats(out, table, notes)
    for note in [*notes, f"Wrote Markdown, CSV and LaTeX to {out}"]:
        say(note)
