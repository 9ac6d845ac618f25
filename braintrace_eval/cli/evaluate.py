"""Commands that make a run folder: demo, run, score."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag


def demo(
    out: Annotated[Path, Option(help="A folder for the demo alone.")] = Path("braintrace-demo"),
    protocol: flag.Protocol = None,
    ablation: flag.Ablation = None,
) -> None:
    """Run everything on a synthetic cohort. Needs no data, key or download."""
    from braintrace_eval.cli.printing import say, show_run, show_twins
    from braintrace_eval.workflows import demo as demonstration

    done = demonstration.demo(out, protocol, ablation)
    say("Loaded " + ", ".join(f"{config} ({rows} rows)" for config, rows in done.rows.items()))
    show_run(done.run)
    if done.twins:
        show_twins(done.run, done.twins.twins)
    say(f"\nReport: {done.run.path / 'report.html'}")
    if done.leaderboard:
        say(f"Leaderboard: {done.leaderboard}")
    cohort = shlex.join(["--items", str(done.items), "--scans", str(done.scans)])
    say(f"Next: braintrace run --model NAME --base-url URL --judge keywords {cohort} --out RUN")


def run(
    context: Context,
    model: Annotated[
        str | None, Option(help="The model's name on its server, or its checkpoint.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="The run folder. Give it again to resume, with the settings that it recorded."),
    ] = None,
    name: flag.RunName = None,
    base_url: flag.BaseUrl = None,
    backend: Annotated[
        str | None,
        Option(help="anthropic, or an lm-eval backend such as hf-multimodal or vllm-vlm."),
    ] = None,
    model_args: Annotated[
        str | None, Option(help="That backend's arguments, as name=value,name=value.")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(help="The longest reply, reasoning included. Default: 2048.")
    ] = None,
    temperature: Annotated[float | None, Option(help="Default: 0.")] = None,
    reasoning_effort: Annotated[
        str | None, Option(help="For reasoning models, such as low, medium or high.")
    ] = None,
    request: Annotated[
        str | None, Option(metavar="JSON", help="More fields for each request, such as top_p.")
    ] = None,
    batch: Annotated[
        bool, Option("--batch", help="Use the provider's batch API: half the price, within a day.")
    ] = False,
    no_wait: Annotated[
        bool,
        Option("--no-wait", help="With --batch: submit or collect, and exit 3 if jobs remain."),
    ] = False,
    local_only: flag.LocalOnly = False,
    concurrency: flag.Concurrency = None,
    retries: flag.Retries = None,
    timeout: flag.Timeout = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Show the requests, tokens, cost and one prompt. Send nothing."),
    ] = False,
    image_tokens: Annotated[
        int | None, Option(min=0, help="Tokens per image, for the estimate. Default: its family's.")
    ] = None,
    price_in: flag.Price = None,
    price_out: flag.Price = None,
    judge_price_in: flag.Price = None,
    judge_price_out: flag.Price = None,
    max_cost: flag.MaxCost = None,
    items: flag.Items = None,
    scans: flag.Scans = None,
    cache: flag.Cache = None,
    config: flag.Configs = None,
    sample: flag.Sample = None,
    seed: Annotated[int | None, Option(help="Seed of the draw. Default: 0.")] = None,
    protocol: flag.Protocol = None,
    ablation: flag.Ablation = None,
    mode: flag.Mode = None,
    views: flag.Views = None,
    image_cap: flag.ImageCap = None,
    system_prompt: flag.SystemPrompt = None,
    show_columns: flag.ShowColumns = None,
    allow_missing: flag.AllowMissing = False,
    workers: flag.Workers = None,
    judge: flag.Judge = None,
    judge_url: flag.JudgeUrl = None,
    judge_backend: flag.JudgeBackend = None,
    judge_args: flag.JudgeArgs = None,
    judge_prompt: flag.JudgePrompt = None,
    judge_concurrency: flag.JudgeConcurrency = None,
    accept_judge: flag.AcceptJudge = False,
    retry_rejected: Annotated[
        bool, Option("--retry-rejected", help="Ask again where a content filter refused.")
    ] = False,
    settle_pending: flag.SettlePending = False,
    metadata: flag.Metadata = None,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
) -> None:
    """Render, ask a model, judge, and write the run folder."""
    from braintrace_eval.cli import cost_output
    from braintrace_eval.cli.printing import show_next_step, show_run
    from braintrace_eval.errors import InputError
    from braintrace_eval.models import ModelOptions
    from braintrace_eval.runs import RunFolder
    from braintrace_eval.workflows import run as running
    from braintrace_eval.workflows.estimate import estimate

    flags = flag.setting_flags(context) | ModelOptions.separate(flag.given(context))[0]
    folder = RunFolder(out) if out else None
    order = running.order_from(flags, config, folder)
    if dry_run:
        cost_output.show_estimate(estimate(order, folder, image_tokens))
        return
    if out is None:
        raise InputError("Name the run folder with --out.")
    result = running.run(
        order, out, settle_pending=settle_pending, metadata=metadata, report=report
    )
    show_run(result)
    cost_output.show_usage(RunFolder(out))
    show_next_step(result)
    result.require_finished()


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
    config: flag.Configs = None,
    answered_only: Annotated[
        bool, Option("--answered-only", help="Score only what has an answer, for a partial result.")
    ] = False,
    sample: flag.Sample = None,
    seed: flag.Seed = 0,
    items: flag.Items = None,
    scans: flag.Scans = None,
    cache: flag.Cache = None,
    name: flag.RunName = None,
    model: Annotated[str | None, Option(help="Declare the model's name.")] = None,
    protocol: Annotated[
        str | None, Option(help="Declare the protocol: corrected or paper.")
    ] = None,
    ablation: Annotated[str | None, Option(help="Declare the ablation, or none.")] = None,
    image_cap: Annotated[int | None, Option(help="Declare the image cap.")] = None,
    system_prompt: Annotated[
        str | None, Option(help="Declare the system prompt: a file, or default for ours.")
    ] = None,
    judge: flag.Judge = None,
    judge_url: flag.JudgeUrl = None,
    judge_backend: flag.JudgeBackend = None,
    judge_args: flag.JudgeArgs = None,
    judge_prompt: flag.JudgePrompt = None,
    judge_concurrency: flag.JudgeConcurrency = None,
    accept_judge: flag.AcceptJudge = False,
    retries: flag.Retries = None,
    timeout: flag.Timeout = None,
    local_only: flag.LocalOnly = False,
    settle_pending: flag.SettlePending = False,
    metadata: flag.Metadata = None,
) -> None:
    """Score answers that you already have, and write the run folder."""
    from braintrace_eval.cli.printing import show_next_step, show_run
    from braintrace_eval.items import as_configs
    from braintrace_eval.workflows.score import score_files

    result = score_files(
        predictions,
        out,
        as_configs(config),
        flag.setting_flags(context),
        name=name,
        model=model,
        prediction_field=prediction_field,
        export=export,
        answered_only=answered_only,
        settle_pending=settle_pending,
        metadata=metadata,
    )
    show_run(result)
    show_next_step(result)
    if result.summary.counts.error:
        result.require_finished("Ask the model again for those, in the tool that asked it")
    result.require_finished()
