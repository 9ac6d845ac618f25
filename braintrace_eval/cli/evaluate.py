"""Commands that make a run folder: demo, run, study, score."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import JUDGING, PATIENCE, PLACES, SCOPE, takes
from braintrace_eval.config.settings import RESULTS, offered_by, settings_in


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


@takes(
    *offered_by("command"),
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
    from braintrace_eval.core.errors import InputError
    from braintrace_eval.runs import RunFolder
    from braintrace_eval.runs.config import resolve
    from braintrace_eval.workflows.estimate import NO_FOLDER, estimate
    from braintrace_eval.workflows.plan import plan_run
    from braintrace_eval.workflows.run import JobContext, execute

    flags = flag.given(context, without=("out", "dry_run", "report"))
    folder = RunFolder(out) if out else NO_FOLDER
    stage = plan_run(resolve(flags, folder, resumes=True), folder)
    if dry_run:
        cost_output.show_estimate(estimate(stage.jobs))
        return
    if out is None:
        raise InputError("Name the run folder with --out.")
    result = execute(stage, JobContext(writes_report=report))
    show_run(result)
    cost_output.show_usage(folder)
    show_next_step(result)
    result.require_finished()


def study(
    file: Annotated[Path, Argument(help="The study, in YAML. Its keys are `run`'s flags.")],
    max_cost: Annotated[
        float | None,
        Option(
            help="A limit in dollars on the whole study, in place of the file's. "
            "The study keeps it, and inf removes it."
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the study and price it. Send nothing.")
    ] = False,
) -> None:
    """Run every model of a study file, and compare them. Run it again to resume."""
    from braintrace_eval.cli.cost_output import in_dollars, show_study_estimate
    from braintrace_eval.cli.printing import say, show_result
    from braintrace_eval.workflows import study as studies
    from braintrace_eval.workflows.compare import PAGE
    from braintrace_eval.workflows.results import ComparisonResult
    from braintrace_eval.workflows.study_file import read_study

    planned = studies.with_limit(read_study(file), max_cost)
    if dry_run:
        lines = studies.estimate_study(planned)
        show_study_estimate(lines, studies.spent_on(planned), planned.max_cost)
        return
    result = studies.run_study(planned)
    if result.comparison:
        show_result(ComparisonResult(result.comparison))
        say(f"\nWrote the tables and figures. Open {planned.out / studies.COMPARISON / PAGE}")
    if (spent := studies.spent_on(planned)).cost:
        say(f"The study has cost {in_dollars(spent.cost, is_a_bound=spent.is_a_bound)} so far.")
    result.require_finished()


@takes(*PLACES, *SCOPE, "judge", *JUDGING, "max_cost", *PATIENCE, *settings_in(RESULTS))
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
