"""Commands that analyse: ablate, report, compare, describe."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import PATIENCE, PLACES, takes


@takes(
    *PLACES,
    "system_prompt",
    "base_url",
    "model_args",
    "api_key_env",
    "batch",
    "price_in",
    "price_out",
    "image_tokens",
    "concurrency",
    *PATIENCE,
    "local_only",
    "settle_pending",
)
def ablate(
    context: Context,
    run: flag.RunPath,
    ablation: Annotated[
        list[str] | None,
        Option(
            help="latest_only, t2_only, no_image or rotated. Repeat it for several. Default: the "
            "first three."
        ),
    ] = None,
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
        int | None, Option(min=1, help="With --twins: only this many items from each track.")
    ] = None,
    seed: flag.Seed = 0,
    max_cost: Annotated[
        float | None,
        Option(
            help="A limit in dollars on all the ablations or twins together. "
            "Default: the run's limit."
        ),
    ] = None,
) -> None:
    """Ask a run's model again with evidence withheld or changed, and pair the answers."""
    from braintrace_eval.cli.printing import show_result
    from braintrace_eval.workflows.twins import ablate_or_twins

    flags = flag.given(context, without=("run", "every", "size"))
    show_result(ablate_or_twins(flag.load_run(run), flags, size=None if every else size))


@takes(*PLACES)
def report(
    context: Context,
    runs: flag.RunPaths,
    shareable: flag.Shareable = False,
    out: Annotated[
        Path | None, Option(help="An .html file, or a folder. Default: the run folder.")
    ] = None,
) -> None:
    """Write a page of figures and every instance, which opens from disk."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.workflows.report import write_reports

    loaded = [each for run in map(flag.load_run, runs) for each in run.repeats or [run]]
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
    graded: Annotated[
        list[Path] | None,
        Option(metavar="SHEET", help="A reviewer's graded sheet, to set the judges against."),
    ] = None,
    shareable: flag.Shareable = False,
) -> None:
    """Write a paper's results section, and a page of where the runs differ."""
    from braintrace_eval.cli.printing import say, show_result
    from braintrace_eval.workflows import compare as comparing
    from braintrace_eval.workflows.results import ComparisonResult

    comparison = comparing.compare(runs, baseline, out, graded or (), shareable=shareable)
    show_result(ComparisonResult(comparison))
    say(f"Wrote results.tex and the other tables and figures. Open {out / comparing.PAGE}")


@takes("items", "metadata")
def describe(
    context: Context,
    out: Annotated[Path, Option(help="A folder for the tables.")] = Path("description"),
) -> None:
    """Write the design matrix and the cohort of an item list, as tables for a paper."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.workflows.describe import describe_items

    describe_items(flag.settings_of(context), context.params["metadata"], out)
    say(f"Wrote design and cohort in {out}, as LaTeX, Markdown and CSV.")
