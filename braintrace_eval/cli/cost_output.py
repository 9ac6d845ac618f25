"""These functions print the tokens and the cost: estimates before a run, and usage after it."""

from collections.abc import Mapping, Sequence

from braintrace_eval.cli.printing import say, show_input, show_table
from braintrace_eval.core.errors import count, so_many_are
from braintrace_eval.models.budget import dollars
from braintrace_eval.report.formats import Cell, Table
from braintrace_eval.runs import RunFolder
from braintrace_eval.runs.ledger import Spent
from braintrace_eval.workflows.estimate import CostLine, Estimate

_HEADER = ["", "requests", "input tokens", "output tokens", "cost"]


def in_dollars(cost: float | None, *, is_a_bound: bool = False) -> str:
    """Format a cost in US dollars, or say that the price is unknown if the cost is None."""
    return "no known price" if cost is None else dollars(cost, is_a_bound=is_a_bound)


def show_estimate(estimate: Estimate) -> None:
    """Print the result of a dry run: one example request, and the estimated tokens and cost."""
    if estimate.example:
        say(f"One request, {estimate.example[0]}:\n")
        show_input(estimate.example[1])
    rows: list[list[Cell]] = []
    is_single = not estimate.mode.takes_turns
    usual = "model, if it takes every view, one a turn" if estimate.mode.calls_a_tool else "model"
    bound = "model, if every reply is the longest" if is_single else "model, at most (a bound)"
    for name, requests, usage in (
        (usual, estimate.requests, estimate.model),
        (bound, estimate.requests_at_most, estimate.model_at_most),
        ("judge", estimate.judge_requests, estimate.judge),
    ):
        costs = [in_dollars(estimate.cost(usage, requests, in_batches=b)) for b in (False, True)]
        costs[1] = costs[1] if is_single else "not in this mode"
        rows.append([name, requests, usage.input_tokens, usage.output_tokens, *costs])
    show_table(Table("estimate", "Estimate. Nothing was sent.", [*_HEADER, "with --batch"], rows))
    say(
        f"{count(estimate.requests, 'request')} with {count(estimate.images, 'image')}; "
        f"{so_many_are(estimate.already_answered, 'instance')} already answered, and "
        f"{estimate.no_evidence:,} {'has' if estimate.no_evidence == 1 else 'have'} no evidence."
    )
    if not is_single:
        say("Each turn sends all earlier turns again.")
    say("The estimate assumes no discount from the provider's prompt cache.")
    if is_single and (
        reserved_cost := estimate.cost(estimate.reserved, estimate.requests, in_batches=True)
    ):
        say(
            "With --batch, each request reserves a generous upper bound until it is collected: "
            f"about {dollars(reserved_cost)} here. "
            "With a lower --max-cost, the requests are submitted in several rounds."
        )
    if estimate.moved:
        say(
            f"{estimate.moved:,} of those requests have a saved reply from other copies of the "
            "scans. They are sent only if their pixels differ."
        )
    if estimate.images:
        basis = "a guess for this model" if estimate.image_tokens_are_guessed else "at 512 pixels"
        say(
            f"An image is counted as {estimate.tokens_per_image:,} tokens, {basis}. A run with "
            "--sample 5 measures the real usage, and --image-tokens sets the count."
        )
        say("The model's server will receive the scans' images, which your data agreement governs.")


def show_usage(folder: RunFolder, name: str = "this run folder") -> None:
    """Print the requests, tokens and cost so far of a run folder and of each of its repeats."""
    for each in folder.repeats():
        show_usage(each, each.path.name)
    if totals := folder.ledger.totals():
        rows: list[list[Cell]] = [
            [
                f"{role} ({t.estimated_requests:,} counted at their highest possible cost)"
                if t.estimated_requests
                else role,
                t.requests,
                t.input_tokens,
                t.output_tokens,
                in_dollars(t.cost, is_a_bound=bool(t.estimated_requests)),
            ]
            for role, t in totals.items()
        ]
        show_table(Table("usage", f"Usage of {name} so far", _HEADER, rows))


def show_study_estimate(
    lines: Mapping[str, Sequence[CostLine]], spent: Spent, limit: float | None
) -> None:
    """Print the estimated cost of the work that is left in a study file, model by model.

    Also print the amount spent so far, and a warning if the cost limit would be exceeded.
    """
    named = [(name, line) for name, model_lines in lines.items() for line in model_lines]
    total = CostLine(
        "of known price" if any(line.cost is None for _, line in named) else "",
        sum(line.requests for _, line in named),
        sum(line.cost or 0 for _, line in named),
        sum(line.cost_at_most or 0 for _, line in named),
    )
    rows: list[list[Cell]] = [
        [name, title, requests, in_dollars(cost), in_dollars(max_cost)]
        for name, (title, requests, cost, max_cost) in (*named, ("All", total))
    ]
    header = ["Model", "Part", "Requests", "Cost", "With the longest replies"]
    show_table(Table("estimate", "Estimate of what is left. Nothing was sent.", header, rows))
    of_limit = f", of a limit of {dollars(limit)}" if limit else ""
    say(f"Spent so far: {dollars(spent.cost, is_a_bound=spent.is_a_bound)}{of_limit}.")
    if limit and spent.cost + (total.cost or 0) > limit:
        say("That limit would stop the study before its end.")
    say("`braintrace run --dry-run` shows one model's request and tokens.")
