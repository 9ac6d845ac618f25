"""What tokens cost: as the user says, else as the data that comes with `genai-prices` does."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from braintrace_eval.config.settings import RunConfig
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import log
from braintrace_eval.models.budget import Prices, Pricing, Usage, surcharge
from braintrace_eval.models.endpoint import Endpoint, Role

# Nobody else can serve these, so a server that we do not know passes the request on to its maker.
_MAKERS = {r"(ft:)?(gpt-\d|o\d)": "openai", r"claude": "anthropic", r"gemini": "google"}
_PRICE_FLAGS = {
    "model": "--price-in and --price-out",
    "judge": "--judge-price-in and --judge-price-out",
}


@dataclass(frozen=True)
class ListPrices:
    provider_id: str
    model: str

    def _listed(self, usage: Usage, context: Mapping[str, str]) -> float:
        import genai_prices

        read = min(usage.cache_read_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        counted = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(usage.cache_write_1h_tokens, written),
        )
        price = genai_prices.calc_price(
            counted, self.model, provider_id=self.provider_id, price_context=dict(context)
        )
        return float(price.total_price)

    def of(self, usage: Usage) -> float:
        processing = {"processing": "batch"} if usage.batch else {}
        cost = usual = self._listed(usage, processing)
        for name, value in usage.price_modifiers.items():
            listed = self._listed(usage, processing | {name: value})
            cost *= surcharge({name: value}) if listed == usual else listed / usual
        return cost


def maker_of(model: str) -> str | None:
    """Return the only provider that can serve a proprietary model, or None for any other model."""
    return next((id_ for name, id_ in _MAKERS.items() if re.match(name, model)), None)


def list_prices(endpoint: Endpoint) -> ListPrices | None:
    """The prices that the server's provider lists. A model that you serve yourself has none."""
    generator = maker_of(endpoint.model)
    if endpoint.is_on_this_machine and not generator:
        return None  # and the prices, which take a moment to load, are not needed
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    at_url = (p.id for p in snapshot.providers if re.match(p.api_pattern, endpoint.server))
    own = endpoint.provider.name.lower() if endpoint.server == endpoint.provider.name else None
    if not (provider_id := own or next(at_url, generator)):
        return None
    try:
        snapshot.find_provider_model(endpoint.model, None, provider_id, None)
    except LookupError:
        return None
    return ListPrices(provider_id, endpoint.model)


def prices_for(config: RunConfig, endpoints: Iterable[Endpoint]) -> dict[Role, Pricing]:
    """Return each role's prices: the user's own, else those that are listed for its endpoint."""
    prices: dict[Role, Pricing] = {}
    if config.price_in is not None and config.price_out is not None:
        prices["model"] = Prices(config.price_in, config.price_out)
    if config.judge_price_in is not None and config.judge_price_out is not None:
        prices["judge"] = Prices(config.judge_price_in, config.judge_price_out)
    for endpoint in endpoints:
        if endpoint.role not in prices and (listed := list_prices(endpoint)):
            prices[endpoint.role] = listed
    return prices


def name_the_unpriced(
    asked: Mapping[Role, str], priced: Collection[Role], config: RunConfig
) -> None:
    """Warn of each model that the cost limit cannot cover. `asked` has each role's model.

    If the user has just given a limit that would cover none of them, the limit is refused.
    """
    if config.max_cost is None:
        return
    unpriced = [role for role in asked if role not in priced]
    warnings = [
        f"No price is known for the {role} {asked[role]}, so --max-cost does not cover it: that "
        f"needs {_PRICE_FLAGS[role]}."
        for role in unpriced
    ]
    if config.max_cost_is_given and unpriced and len(unpriced) == len(asked):
        raise InputError(" ".join(warnings))
    for warning in warnings:
        log.warning("%s", warning)
