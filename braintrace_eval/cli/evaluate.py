"""Commands that make a run folder: demo, run, score."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import FLAGS, JUDGING, PATIENCE, PLACES, SCOPE, SECTIONS, takes


@takes(on_top=("protocol", "ablation"))
def demo(
    context: Context,
    out: Annotated[Path, Option(help="A folder for the demo alone.")] = Path("braintrace-demo"),
) -> None:
    """Run everything on a synthetic cohort. Needs no data, key or download."""
    from braintrace_eval.cli.printing import say, show_run, show_table
    from braintrace_eval.report.twins import TWIN_MEANING, twin_table
    from braintrace_eval.workflows import demo as demonstration

    done = demonstration.demo(out, context.params["protocol"], context.params["ablation"])
    say("Loaded " + ", ".join(f"{config} ({rows} rows)" for config, rows in done.rows.items()))
    show_run(done.run)
    if done.twins:
        show_table(twin_table(done.twins))
        say(TWIN_MEANING)
    say(f"\nReport: {done.run.path / 'report.html'}")
    say(f"Comparison, from {out / demonstration.STUDY}: {out / 'comparison' / 'index.html'}")
    if done.leaderboard:
        say(f"Leaderboard: {done.leaderboard}")
    cohort = shlex.join(["--items", str(done.items), "--scans", str(done.scans)])
    say(f"Next: braintrace run --model NAME --base-url URL --judge keywords {cohort} --out RUN")


# Only a function takes native volumes.
@takes(
    *FLAGS.keys() - {"volumes"},
    on_top=("model", "base_url", "scans", "sample", "judge", "max_cost"),
)
def run(
    context: Context,
    out: Annotated[
        Path | None,
        Option(help="The run folder. Give it again to resume, with the settings that it recorded."),
    ] = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Show the requests, tokens, cost and one prompt. Send nothing."),
    ] = False,
    report: Annotated[bool, Option(help="Write report.html.", rich_help_panel="Results")] = True,
) -> None:
    """Render, ask a model, judge, and write the run folder."""
    from braintrace_eval.cli import cost_output
    from braintrace_eval.cli.printing import show_next_step, show_run
    from braintrace_eval.errors import InputError
    from braintrace_eval.runs import RunFolder
    from braintrace_eval.workflows import run as running
    from braintrace_eval.workflows.estimate import estimate_with_repeats
    from braintrace_eval.workflows.repeats import run_with_repeats

    given = flag.given(context, without=("out", "dry_run", "report"))
    spec = running.spec_from(given, RunFolder(out) if out else None)
    if dry_run:
        cost_output.show_estimate(estimate_with_repeats(spec, out))
        return
    if out is None:
        raise InputError("Name the run folder with --out.")
    result = run_with_repeats(spec, out, report=report)
    show_run(result)
    cost_output.show_usage(RunFolder(out))
    show_next_step(result)
    result.require_finished()


@takes(*PLACES, *SCOPE, "judge", *JUDGING, "max_cost", *PATIENCE, *SECTIONS["Results"])
def score(
    context: Context,
    predictions: Annotated[
        list[Path], Argument(help="Prediction files or folders, a harness's logs, or a run folder.")
    ],
    out: Annotated[
        Path | None, Option(help="The run folder to write. Default for a run folder: itself.")
    ] = None,
    prediction_field: Annotated[
        str | None, Option(help="The field or column with the model's replies, if that is unclear.")
    ] = None,
    export: Annotated[
        Path | None,
        Option(help="The export that these answers are to. It gives scope and settings."),
    ] = None,
    answered_only: Annotated[
        bool, Option("--answered-only", help="Score only what has an answer, for a partial result.")
    ] = False,
    model: Annotated[str | None, Option(help="Declare the model's name.")] = None,
    protocol: Annotated[
        str | None, Option(help="Declare the protocol: corrected or paper.")
    ] = None,
    ablation: Annotated[str | None, Option(help="Declare the ablation, or none.")] = None,
    image_cap: Annotated[int | None, Option(help="Declare the image cap.")] = None,
    system_prompt: Annotated[
        str | None, Option(help="Declare the system prompt: a file, or default for ours.")
    ] = None,
) -> None:
    """Score answers that you already have, and write the run folder."""
    from braintrace_eval.cli.cost_output import show_usage
    from braintrace_eval.cli.printing import show_next_step, show_run
    from braintrace_eval.runs import RunFolder
    from braintrace_eval.workflows.score import score_files

    result = score_files(predictions, out, flag.given(context, without=("predictions", "out")))
    show_run(result)
    show_usage(RunFolder(result.path))
    show_next_step(result)
    if result.summary.counts.error:
        result.require_finished("Ask the model again for those, in the tool that asked it")
    result.require_finished()
