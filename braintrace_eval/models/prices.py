"""What tokens cost: as the user says, else as the data that comes with `genai-prices` does."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from braintrace_eval.errors import InputError
from braintrace_eval.models.budget import Pricing, Usage
from braintrace_eval.models.endpoint import Endpoint, Role
from braintrace_eval.models.options import Spending
from braintrace_eval.progress import log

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

    def of(self, usage: Usage) -> float:
        import genai_prices

        read = min(usage.cache_read_tokens, usage.input_tokens)
        counted = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - read),
        )
        price = genai_prices.calc_price(
            counted,
            self.model,
            provider_id=self.provider_id,
            price_context={"processing": "batch"} if usage.batch else None,
        )
        return float(price.total_price)


def list_prices(endpoint: Endpoint) -> ListPrices | None:
    """The prices that the server's provider lists. A model that you serve yourself has none."""
    generator = next((id_ for name, id_ in _MAKERS.items() if re.match(name, endpoint.model)), None)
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


def prices_for(spending: Spending, endpoints: Iterable[Endpoint]) -> dict[Role, Pricing]:
    given: dict[Role, Pricing] = {**spending.prices}
    listed = {each.role: list_prices(each) for each in endpoints if each.role not in given}
    return given | {role: prices for role, prices in listed.items() if prices}


def name_the_unpriced(
    asked: Mapping[Role, str], priced: Collection[Role], limit: float | None
) -> None:
    """`asked` has each role's model. A limit that would cover none of them is refused."""
    unpriced = [role for role in asked if role not in priced]
    warnings = [
        f"No price is known for the {role} {asked[role]}, so --max-cost does not cover it: that "
        f"needs {_PRICE_FLAGS[role]}."
        for role in unpriced
    ]
    if limit and unpriced and len(unpriced) == len(asked):
        raise InputError(" ".join(warnings))
    for warning in warnings:
        log.warning("%s", warning)
