"""Tokens and dollars, before and after a run."""

from braintrace_eval.cli.printing import say, show_input, show_table
from braintrace_eval.models import ModelOptions
from braintrace_eval.models.budget import dollars, usage_totals
from braintrace_eval.report.formats import Cell, Table
from braintrace_eval.runs import RunFolder
from braintrace_eval.workflows.estimate import Estimate

_HEADER = ["", "requests", "input tokens", "output tokens", "cost"]


def _dollars(cost: float | None) -> str:
    return "no price given" if cost is None else dollars(cost)


def show_estimate(estimate: Estimate, options: ModelOptions) -> None:
    if estimate.example:
        say(f"One request, {estimate.example[0]}:\n")
        show_input(estimate.example[1])
    rows: list[list[Cell]] = []
    for name, requests, usage in (
        ("model", estimate.requests, estimate.model),
        ("model, if every reply is the longest", estimate.requests, estimate.model_at_most),
        ("judge", estimate.judge_requests, estimate.judge),
    ):
        prices = options.prices.get(usage.role)
        rows.append(
            [
                name,
                requests,
                usage.input_tokens,
                usage.output_tokens,
                _dollars(prices.of(usage) if prices else None),
            ]
        )
    show_table(Table("estimate", "Estimate. Nothing was sent.", _HEADER, rows))
    say(
        f"{estimate.requests:,} requests with {estimate.images:,} images; "
        f"{estimate.already_answered:,} "
        f"instances are already answered, and {estimate.no_evidence:,} have no evidence."
    )
    if estimate.moved:
        say(
            f"{estimate.moved:,} of those requests have a saved reply from other copies of the "
            "scans. They are sent only if their pixels differ."
        )
    say("Models count image tokens very differently: a run with --sample 5 gives real figures.")
    if estimate.images:
        say("The model's server will receive MR-RATE images, which your data agreement governs.")


def show_usage(folder: RunFolder, options: ModelOptions) -> None:
    if totals := usage_totals(folder.usage.read(), options.prices):
        rows: list[list[Cell]] = [
            [
                role + (" (partly estimated)" if t.estimated_requests else ""),
                t.requests,
                t.input_tokens,
                t.output_tokens,
                _dollars(t.cost),
            ]
            for role, t in totals.items()
        ]
        show_table(Table("usage", "Usage of this run folder so far", _HEADER, rows))
