"""Find token prices, from the user's settings or else from the `genai-prices` package."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from braintrace_eval.config.settings import RunConfig
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import log
from braintrace_eval.models.budget import Prices, Pricing, Usage, surcharge
from braintrace_eval.models.endpoint import Endpoint, Role

# Only their makers can serve these models, so an unknown server must be forwarding to the maker.
_MAKERS = {r"(ft:)?(gpt-\d|o\d)": "openai", r"claude": "anthropic", r"gemini": "google"}
_PRICE_FLAGS = {
    "model": "--price-in and --price-out",
    "judge": "--judge-price-in and --judge-price-out",
}


@dataclass(frozen=True)
class ListPrices:
    """These are a provider's published prices for one model, as `genai-prices` has them."""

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
    """Return the id of the only provider that can serve the named proprietary model.

    Only OpenAI's, Anthropic's and Google's models are recognised. Any other name gives None.
    """
    return next((id_ for name, id_ in _MAKERS.items() if re.match(name, model)), None)


def list_prices(endpoint: Endpoint) -> ListPrices | None:
    """Return the published prices of an endpoint's model, or None if there are none.

    A model that the user hosts has no published prices.
    """
    maker = maker_of(endpoint.model)
    if endpoint.is_on_this_machine and not maker:
        return None  # without loading the price list, which is slow
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    at_url = (p.id for p in snapshot.providers if re.match(p.api_pattern, endpoint.server))
    own = endpoint.provider.name.lower() if endpoint.server == endpoint.provider.name else None
    if not (provider_id := own or next(at_url, maker)):
        return None
    try:
        snapshot.find_provider_model(endpoint.model, None, provider_id, None)
    except LookupError:
        return None
    return ListPrices(provider_id, endpoint.model)


def prices_for(config: RunConfig, endpoints: Iterable[Endpoint]) -> dict[Role, Pricing]:
    """Return the prices by role (model or judge), from a run's configuration or its endpoints.

    The user's prices override the published prices. A role with neither is omitted.
    """
    prices: dict[Role, Pricing] = {}
    if config.price_in is not None and config.price_out is not None:
        prices["model"] = Prices(config.price_in, config.price_out)
    if config.judge_price_in is not None and config.judge_price_out is not None:
        prices["judge"] = Prices(config.judge_price_in, config.judge_price_out)
    for endpoint in endpoints:
        if endpoint.role not in prices and (listed := list_prices(endpoint)):
            prices[endpoint.role] = listed
    return prices


def warn_about_unpriced(
    asked: Mapping[Role, str], priced: Collection[Role], config: RunConfig
) -> None:
    """If a run has a cost limit, warn about each model that the limit misses for lack of a price.

    `asked` maps each role to its model's name, and `priced` has the roles with a price. If the user
    gave the cost limit in this command and it would cover none of the models, `InputError` is
    raised instead.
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
