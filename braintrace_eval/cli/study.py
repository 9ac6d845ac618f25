"""`braintrace study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from braintrace_eval.workflows.study_file import Study


def _show_estimate(study: "Study") -> None:
    from braintrace_eval.cli.cost_output import in_dollars
    from braintrace_eval.cli.printing import say, show_table
    from braintrace_eval.report.formats import Cell, Table
    from braintrace_eval.workflows.study import spent_on
    from braintrace_eval.workflows.study_estimate import Part, estimate_study

    parts = estimate_study(study)
    total = Part(
        "All",
        "of known price" if any(part.cost is None for part in parts) else "",
        sum(part.requests for part in parts),
        sum(part.cost or 0 for part in parts),
        sum(part.cost_at_most or 0 for part in parts),
    )
    rows: list[list[Cell]] = [
        [name, what, requests, in_dollars(cost), in_dollars(most)]
        for name, what, requests, cost, most in (*parts, total)
    ]
    header = ["Model", "Part", "Requests", "Cost", "With the longest replies"]
    show_table(Table("estimate", "Estimate of what is left. Nothing was sent.", header, rows))
    limit = f", of a limit of {in_dollars(study.max_cost)}" if study.max_cost else ""
    spent = spent_on(study)
    say(f"Spent so far: {in_dollars(spent)}{limit}.")
    if study.max_cost and spent + (total.cost or 0) > study.max_cost:
        say("That limit would stop the study before its end.")
    say("`braintrace run --dry-run` shows one model's request and tokens.")


def study(
    file: Annotated[Path, Argument(help="The study, in YAML. Its keys are `run`'s flags.")],
    max_cost: Annotated[
        float | None, Option(help="A limit in dollars on the whole study, in place of the file's.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the study and price it. Send nothing.")
    ] = False,
) -> None:
    """Run every model of a study file, and compare them. Run it again to resume."""
    from braintrace_eval.cli.cost_output import in_dollars
    from braintrace_eval.cli.printing import say, show_result
    from braintrace_eval.models.options import Spending
    from braintrace_eval.workflows.compare import PAGE
    from braintrace_eval.workflows.results import ComparisonResult
    from braintrace_eval.workflows.study import COMPARISON, run_study, spent_on
    from braintrace_eval.workflows.study_file import read_study

    planned = read_study(file)
    planned = planned._replace(
        max_cost=Spending.resolve(max_cost=max_cost).max_cost or planned.max_cost
    )
    if dry_run:
        _show_estimate(planned)
        return
    result = run_study(planned)
    if result.comparison:
        show_result(ComparisonResult(result.comparison))
        say(f"\nWrote the tables and figures. Open {planned.out / COMPARISON / PAGE}")
    if spent := spent_on(planned):
        say(f"The study has cost {in_dollars(spent)} so far.")
    result.require_finished()
