"""These commands write a run folder: demo, run, study and score."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import JUDGING, LOCATIONS, RETRYING, WHICH_ITEMS, takes
from braintrace_eval.config.settings import RESULTS, offered_by, settings_in


@takes(on_top=("protocol", "ablation"))
def demo(
    context: Context,
    out: Annotated[
        Path, Option(help="Write the demo to this folder, which must hold nothing else.")
    ] = Path("braintrace-demo"),
) -> None:
    """Try the whole benchmark on synthetic patients.

    The demo needs no data, API key or download.
    """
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
        Option(
            help="Write the run to this folder. Give the same folder again to resume with the "
            "settings that it has recorded. This flag is required, except with --dry-run."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Send nothing, and show the number of requests, the tokens, the cost and one "
            "prompt.",
        ),
    ] = False,
    report: Annotated[
        bool, Option(help="Write report.html in the run folder.", rich_help_panel="Results")
    ] = True,
) -> None:
    """Evaluate one model, and write its run folder.

    This renders the images, asks the model, has a judge grade the open-ended answers, and computes
    the scores. A resumed run uses its recorded settings in place of most defaults below.
    """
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
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="Read this study file, in YAML. Its keys are the flags of `braintrace run`.",
        ),
    ],
    max_cost: Annotated[
        float | None,
        Option(
            help="Limit the cost of all the study's runs to this many US dollars. The study's "
            "folder records the limit, and inf removes it. Default: the limit in the study "
            "file."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Send nothing, but check the study file and estimate the cost."),
    ] = False,
) -> None:
    """Evaluate and compare all the models in a study file.

    Run the same command again to resume.
    """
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


@takes(
    *LOCATIONS,
    *WHICH_ITEMS,
    "legend",
    "judge",
    *JUDGING,
    "max_cost",
    *RETRYING,
    *settings_in(RESULTS),
)
def score(
    context: Context,
    predictions: Annotated[
        list[Path],
        Argument(
            metavar="PREDICTIONS",
            help="Score these prediction files or folders, logs of Inspect or lm-eval, or one run "
            "folder.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(
            help="Write the scores to this run folder. Default: a run folder is scored in place, "
            "and other input needs this flag."
        ),
    ] = None,
    prediction_field: Annotated[
        str | None,
        Option(
            help="Read the model's replies from this field or column. Default: the field is "
            "detected."
        ),
    ] = None,
    export: Annotated[
        Path | None,
        Option(
            help="Take the instances and the settings from this folder of `braintrace export`, "
            "which the model answered. Default: none."
        ),
    ] = None,
    answered_only: Annotated[
        bool,
        Option(
            "--answered-only",
            help="Score only the instances that have an answer. The result is marked as partial.",
        ),
    ] = False,
    model: Annotated[
        str | None,
        Option(
            help="Record this as the name of the model that answered. Default: the name in the "
            "input, if any."
        ),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(
            help="Record the protocol of the model's images: corrected or paper. Default: "
            "unknown, unless a log or an export says."
        ),
    ] = None,
    ablation: Annotated[
        str | None,
        Option(
            help="Record the ablation of the model's input, or none. Default: unknown, unless a "
            "log or an export says."
        ),
    ] = None,
    image_cap: Annotated[
        int | None,
        Option(
            help="Record the largest number of images that was allowed per instance. Default: "
            "unknown, unless a log or an export says."
        ),
    ] = None,
    system_prompt: Annotated[
        str | None,
        Option(
            help="Record the model's system prompt: a file, or default for the built-in prompt. "
            "Default: unknown, unless a log or an export says."
        ),
    ] = None,
) -> None:
    """Score answers that you already have, and write a run folder."""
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
