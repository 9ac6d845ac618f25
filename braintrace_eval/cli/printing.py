"""These functions print to the terminal. No text is read as markup or as a control sequence."""

import shlex
import sys

from braintrace_eval.analysis.agreement import Agreement
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.core.errors import count
from braintrace_eval.evidence import Presentation
from braintrace_eval.items.taxonomy import plain_name
from braintrace_eval.report.formats import (
    ABSENT,
    Cell,
    Table,
    as_text,
    percent,
    printable,
    with_interval,
)
from braintrace_eval.runs import Run
from braintrace_eval.runs.folder import REPORT
from braintrace_eval.runs.readers import FOR_REVIEW
from braintrace_eval.scoring.judge.base import KEYWORDS
from braintrace_eval.workflows.results import InstanceResults, RunResult


def say(text: str = "", *, error: bool = False) -> None:
    """Print a line to standard output, or to standard error if `error` is set.

    Control characters are escaped, and characters that the stream cannot encode are replaced.
    """
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def show_table(table: Table) -> None:
    say(as_text(table))


def show_result(result: InstanceResults) -> None:
    for table in result.tables:
        show_table(table)
    for note in result.notes:
        say(note)


def show_run(run: Run) -> None:
    show_result(RunResult(run))


def show_next_step(run: Run) -> None:
    """Print where a run's results are, and suggest the next command.

    If instances are pending, no command is suggested, because the error that follows gives one.
    """
    folder, page = shlex.quote(str(run.path)), run.first.path / REPORT
    say(f"Report: {page}" if page.exists() else f"Run folder: {run.path}")
    if run.summary.counts.pending:
        return
    summary = run.summary
    reasons_not_to_submit = (summary.partial, run.info.ablation, summary.mode, summary.repeats)
    if run.info.is_human:
        sheet = run.path / FOR_REVIEW
        say(f"The items that the reader could not answer are in {sheet}, for build --review.")
        say(f"Next: braintrace compare MODELS_RUN {folder}")
    elif not page.exists():
        say(f"Next: braintrace report {folder}")
    elif run.info.judge_failed:
        say(f"Next: braintrace score {folder} --judge ANOTHER --out NEW")
    elif any(reasons_not_to_submit) or run.info.judge == KEYWORDS:
        say(f"Next: open the report, or braintrace compare {folder} OTHER_RUN")
    else:
        say(f"Next: braintrace submit {folder} --name NAME --out SUBMISSION")


def show_agreement(title: str, result: Agreement) -> None:
    def cell(name: str, metric: MetricValue | None) -> str:
        return with_interval(metric, 1, 2) if "kappa" in name else with_interval(metric)

    rows = [[name, cell(name, metric), metric and metric.n] for name, metric in result.all]
    show_table(Table("agreement", title, ["statistic", "value (95% interval)", "n"], rows))
    if result.by_step:
        names = ["agreement", "kappa", "quality_kappa_quadratic", "sensitivity", "specificity"]
        steps: list[list[Cell]] = [
            [
                plain_name("step", step),
                step_result.agreement.n if step_result.agreement else None,
                *(cell(n, getattr(step_result, n)) for n in names),
            ]
            for step, step_result in result.by_step.items()
        ]
        show_table(Table("steps", "By step", ["step", "n", *names], steps))


def share(part: int, total: int) -> str:
    """Format a count with its percentage of a total, such as `5 (25.0%)`.

    If the total is 0, return a dash.
    """
    return f"{part:,} ({percent(part / total)}%)" if total else ABSENT


def count_studies(number: int) -> str:
    """Format a number of MRI studies with the singular or plural noun."""
    return f"{number:,} {'study' if number == 1 else 'studies'}"


def show_input(shown: Presentation) -> None:
    """Print the system prompt, the image names and the prompt that a model is sent."""
    say(f"System prompt:\n{shown.system_prompt}\n")
    sent_with = (
        "each after its label, without the name in brackets"
        if shown.labels
        else "without these names"
    )
    say(f"{count(len(shown.images), 'image')}, sent before the text, {sent_with}:")
    for number, name in enumerate(shown.image_names, 1):
        say(f"  {shown.labels[number - 1]}  [{name}]" if shown.labels else f"  {number:2}. {name}")
    say(f"\nPrompt:\n{shown.prompt_without_labels}")
