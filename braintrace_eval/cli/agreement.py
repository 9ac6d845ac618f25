"""`braintrace agreement`: how far a judge can be trusted."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import JUDGE_SERVER, SectionedCommand, takes

app = Typer(
    help="Check a judge against clinicians, other judges, or known answers.", no_args_is_help=True
)

Size = Annotated[int, Option(min=1, help="How many answers.")]
Steps = Annotated[bool, Option("--steps", help="Only the steps of cases.")]


@app.command()
def sheet(
    runs: flag.RunPaths,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    size: Size = 60,
    steps: Steps = False,
    seed: flag.Seed = 0,
) -> None:
    """Write a blinded sheet of open answers for a clinician to grade."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.runs.grades import write_sheet

    records = (record for path in runs for record in flag.load_run(path).records)
    count = write_sheet(out, [r for r in records if r.reference.step_id or not steps], size, seed)
    say(f"Wrote {count} answers to {out}. Fill in pass (yes or no) and quality (1 to 5).")


@app.command()
def between(
    tested: Annotated[
        list[Path], Argument(help="Run folders with one judge, for that judge; or graded sheets.")
    ],
    standard: Annotated[
        Path, Argument(help="Another, taken as the truth for sensitivity and specificity.")
    ],
    steps: Steps = False,
    out: flag.JsonOut = None,
) -> None:
    """Agreement between two judges or graders, on the answers that both graded."""
    from braintrace_eval.analysis.agreement import agreement
    from braintrace_eval.cli.printing import show_agreement
    from braintrace_eval.core.errors import InputError
    from braintrace_eval.runs.grades import grades_in
    from braintrace_eval.storage.files import write_json

    first, second = (grades_in(paths, steps_only=steps) for paths in (tested, [standard]))
    named = ", ".join(map(str, tested))
    result = agreement(first, second)
    if not result.n:
        raise InputError(
            f"No answer is graded in both: {named} has {len(first)} grades, "
            f"and {standard} has {len(second)}."
        )
    show_agreement(
        f"{named} ({len(first):,} grades) against {standard} ({len(second):,}): "
        f"{result.n:,} in common",
        result,
    )
    if out:
        write_json(out, result.as_json())


@app.command(cls=SectionedCommand)
@takes("items", "cache", "seed", "judge", *JUDGE_SERVER, "judge_concurrency")
def probe(
    context: Context,
    size: Annotated[int | None, Option(min=1, help="Answers of each kind. Default: 50.")] = None,
    out: flag.JsonOut = None,
) -> None:
    """Give a judge references, which it should pass, and spoilt copies, which it should fail."""
    from braintrace_eval.cli.printing import show_table
    from braintrace_eval.report.formats import Cell, Table, with_interval
    from braintrace_eval.storage.files import write_json
    from braintrace_eval.workflows import probe as probing

    result = probing.probe(flag.settings_of(context), size)
    rows: list[list[Cell]] = [
        [
            name,
            "pass" if each.should_pass else "fail",
            with_interval(each.judged_rightly),
            each.judged_rightly.n if each.judged_rightly else None,
        ]
        for name, each in result.probes.items()
    ]
    header = ["answer", "should", "did so, % (95% interval)", "n"]
    show_table(Table("probes", f"Judge {result.judge}", header, rows))
    if out:
        write_json(out, result.as_json())
