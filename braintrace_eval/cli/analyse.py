"""These commands analyse results: ablate, report, compare and describe."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import FILTERS, LOCATIONS, RETRYING, takes


@takes(
    *LOCATIONS,
    "system_prompt",
    "base_url",
    "model_args",
    "api_key_env",
    "batch",
    "price_in",
    "price_out",
    "image_tokens",
    "concurrency",
    *RETRYING,
    "local_only",
    "settle_pending",
)
def ablate(
    context: Context,
    run: flag.RunPath,
    ablation: Annotated[
        list[str] | None,
        Option(
            help="Run this ablation: latest_only (only the latest visit), t2_only (only T2), "
            "no_image, or rotated (each rotation of the options). Repeat the flag for several. "
            "Default: the first three."
        ),
    ] = None,
    size: Annotated[
        int, Option(min=2, help="Use a random sample of this many eligible items.")
    ] = 120,
    every: Annotated[
        bool, Option("--all", help="Use every eligible item instead of a sample.")
    ] = False,
    matched: Annotated[
        bool,
        Option(
            "--matched",
            help="Sample as the paper did, so that the model had half of the items correct. This "
            "inflates the drop in accuracy.",
        ),
    ] = False,
    twins: Annotated[
        bool,
        Option(
            "--twins",
            help="Ask each multiple-choice item again with the visits reversed, with the images "
            "mirrored, with another patient's scans, and unchanged.",
        ),
    ] = False,
    sample: Annotated[
        int | None,
        Option(
            min=1,
            help="With --twins, use only this many items from each track. Default: all items.",
        ),
    ] = None,
    seed: flag.Seed = 0,
    max_cost: Annotated[
        float | None,
        Option(
            help="Limit the total cost of all the ablations or twins to this many US dollars. "
            "Default: the run's cost limit."
        ),
    ] = None,
) -> None:
    """Test whether a model's answers depend on the images.

    This asks a finished run's model again with some input withheld or changed, and compares the
    answers item by item. The model's settings default to those of the run.
    """
    from braintrace_eval.cli.printing import show_result
    from braintrace_eval.workflows.twins import ablate_or_twins

    flags = flag.given(context, without=("run", "every", "size"))
    show_result(ablate_or_twins(flag.load_run(run), flags, size=None if every else size))


@takes(*LOCATIONS)
def report(
    context: Context,
    runs: flag.RunPaths,
    shareable: flag.Shareable = False,
    out: Annotated[
        Path | None,
        Option(help="Write the report to this .html file or folder. Default: the run folder."),
    ] = None,
) -> None:
    """Write an HTML report of a run's scores and answers.

    The report shows every instance, and opens from disk with no server.
    """
    from braintrace_eval.cli.printing import say
    from braintrace_eval.items.item_list import credit_for
    from braintrace_eval.workflows.report import write_reports

    loaded = [each for run in map(flag.load_run, runs) for each in run.repeats or [run]]
    may_share = shareable or credit_for(loaded[0].info.origin)
    for page in write_reports(loaded, out, flag.setting_flags(context), shareable=shareable):
        say(f"Wrote {page}" + ("" if may_share else ". It must not be shared; see --shareable."))


@takes(*FILTERS)
def compare(
    context: Context,
    runs: flag.RunPaths,
    out: Annotated[Path, Option(help="Write the page, tables and figures to this folder.")] = Path(
        "comparison"
    ),
    baseline: Annotated[
        Path | None,
        Option(
            metavar="RUN",
            help="Test each run against this run. The last checkpoint of a checkpoint series is "
            "also tested against the other models. Default: test every pair of runs.",
        ),
    ] = None,
    graded: Annotated[
        list[Path] | None,
        Option(
            metavar="SHEET",
            help="Compare the judges with this sheet of a reviewer's grades. Repeat the flag for "
            "each reviewer. Default: none.",
        ),
    ] = None,
    shareable: flag.Shareable = False,
) -> None:
    """Compare runs, and write tables and figures for a paper.

    This also writes a page that shows the instances on which the runs differ.
    """
    from braintrace_eval.cli.printing import say, show_result
    from braintrace_eval.workflows import compare as comparing
    from braintrace_eval.workflows.results import ComparisonResult

    comparison = comparing.compare(
        runs, baseline, out, graded or (), flag.given(context), shareable=shareable
    )
    show_result(ComparisonResult(comparison))
    say(f"Wrote results.tex and the other tables and figures. Open {out / comparing.PAGE}")


@takes(*LOCATIONS, "split", "allow_missing", "metadata")
def describe(
    context: Context,
    out: Annotated[Path, Option(help="Write the tables to this folder.")] = Path("description"),
) -> None:
    """Write tables that describe an item list and its patients.

    The tables are the design matrix and the cohort, in LaTeX, Markdown and CSV.
    """
    from braintrace_eval.cli.printing import say
    from braintrace_eval.workflows.describe import describe_items

    describe_items(flag.settings_of(context), context.params["metadata"], out)
    say(f"Wrote the design and cohort tables to {out}, as LaTeX, Markdown and CSV.")
