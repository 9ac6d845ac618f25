"""A run's budget: its prices, what its folder has cost so far, and what its jobs may yet cost."""

from collections.abc import Collection, Mapping

from braintrace_eval.models import Budget, Endpoint, ModelOptions, Role
from braintrace_eval.models.budget import Pricing
from braintrace_eval.models.prices import name_the_unpriced, prices_for
from braintrace_eval.runs import RunFolder
from braintrace_eval.scoring.judge.backends import served_judge
from braintrace_eval.settings import Settings


def endpoints_of(options: ModelOptions, settings: Settings, *, judges: bool) -> list[Endpoint]:
    """The servers that a run asks."""
    judge = served_judge(settings) if judges else None
    return [each for each in (options.endpoint(), judge.endpoint if judge else None) if each]


def prices_of_run(options: ModelOptions, settings: Settings) -> dict[Role, Pricing]:
    return prices_for(options, endpoints_of(options, settings, judges=True))


def open_budget(folder: RunFolder, prices: Mapping[Role, Pricing], limit: float | None) -> Budget:
    budget = Budget(prices, limit, folder.all_usage(), folder.usage.append)
    for job in folder.jobs.unfinished():
        for line in job.lines:
            budget.hold(line.most, regardless=True)
    return budget


def before_asking(
    options: ModelOptions, settings: Settings, priced: Collection[Role], *, judges: bool
) -> None:
    """Refuses what --local-only forbids, and names what --max-cost cannot cover."""
    endpoints = endpoints_of(options, settings, judges=judges)
    for endpoint in endpoints if settings.local_only else ():
        endpoint.refuse_if_remote()
    asked = {endpoint.role: endpoint.model for endpoint in endpoints}
    if options.max_cost:  # even one in this process may be a client of a paid service
        asked["model"] = options.model
    name_the_unpriced(asked, priced, options.max_cost)
