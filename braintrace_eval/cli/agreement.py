"""The `braintrace agreement` commands measure how far a judge can be trusted."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import JUDGE_SERVER, SectionedCommand, SectionedGroup, takes

app = Typer(
    cls=SectionedGroup,
    help="Check a judge against known answers, clinicians or judges.",
    no_args_is_help=True,
)

Size = Annotated[int, Option(min=1, help="Put this many answers on the sheet.")]
Steps = Annotated[bool, Option("--steps", help="Use only the answers to case steps.")]


@app.command(cls=SectionedCommand, rich_help_panel="Test the judge alone")
@takes("items", "cache", "seed", "judge", *JUDGE_SERVER, "judge_concurrency")
def probe(
    context: Context,
    size: Annotated[
        int | None, Option(min=1, help="Test up to this many answers of each kind. Default: 50.")
    ] = None,
    out: flag.JsonOut = None,
) -> None:
    """Test a judge on answers whose correct verdict is known.

    The judge should pass the reference answers, and fail copies that were made incorrect.
    """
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
    header = ["answer", "expected verdict", "judged correctly, % (95% interval)", "n"]
    show_table(Table("probes", f"Judge {result.judge}", header, rows))
    if out:
        write_json(out, result.as_json())


@app.command(cls=SectionedCommand, rich_help_panel="Compare with another grader")
def sheet(
    runs: flag.RunPaths,
    out: Annotated[Path, Option(help="Write the sheet to this CSV file.")],
    size: Size = 60,
    steps: Steps = False,
    seed: flag.Seed = 0,
) -> None:
    """Write a blinded sheet of answers for a clinician to grade.

    The sheet has a random sample of the runs' open-ended answers.
    """
    from braintrace_eval.cli.printing import say
    from braintrace_eval.core.errors import count
    from braintrace_eval.runs.grades import write_sheet

    records = (record for path in runs for record in flag.load_run(path).records)
    written = write_sheet(out, [r for r in records if r.reference.step_id or not steps], size, seed)
    say(
        f"Wrote {count(written, 'answer')} to {out}. Fill in pass (yes or no) and quality (1 to 5)."
    )


@app.command(cls=SectionedCommand, rich_help_panel="Compare with another grader")
def between(
    tested: Annotated[
        list[Path],
        Argument(
            metavar="TESTED",
            help="Test these grades: run folders that share one judge, or graded sheets.",
        ),
    ],
    standard: Annotated[
        Path,
        Argument(
            metavar="STANDARD",
            help="Take this run folder or graded sheet as the truth for sensitivity and "
            "specificity.",
        ),
    ],
    steps: Steps = False,
    out: flag.JsonOut = None,
) -> None:
    """Measure the agreement between two judges or human graders.

    Only the answers that both have graded are compared.
    """
    from braintrace_eval.analysis.agreement import agreement
    from braintrace_eval.cli.printing import show_agreement
    from braintrace_eval.core.errors import InputError, count
    from braintrace_eval.runs.grades import grades_in
    from braintrace_eval.storage.files import write_json

    first, second = (grades_in(paths, steps_only=steps) for paths in (tested, [standard]))
    named = ", ".join(map(str, tested))
    result = agreement(first, second)
    if not result.n:
        raise InputError(
            f"No answer is graded in both: {named} has {count(len(first), 'grade')}, "
            f"and {standard} has {len(second)}."
        )
    show_agreement(
        f"{named} ({count(len(first), 'grade')}) against {standard} ({len(second):,}): "
        f"{result.n:,} in common",
        result,
    )
    if out:
        write_json(out, result.as_json())
