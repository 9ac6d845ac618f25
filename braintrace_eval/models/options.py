"""Which model is asked, and how."""

import re
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from braintrace_eval.models.budget import Prices
from braintrace_eval.models.endpoint import Role
from braintrace_eval.settings import Options

OWN_BACKEND, FUNCTION_BACKEND = "braintrace", "function"
MAX_TOKENS = 2048

RunName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

_OPENAI_REASONING_MODEL = re.compile(r"(?:^|/)(?:gpt-[5-9]|o\d)")
_SECRET_ARGUMENTS = {"api_key", "auth_token", "token", "hf_token", "use_auth_token", "header"}


class Decoding(BaseModel):
    """As asked for. Each reply records what was really sent."""

    model_config = ConfigDict(frozen=True)

    max_tokens: int = MAX_TOKENS
    temperature: float | None = 0
    reasoning_effort: str | None = None


class Spending(Options):
    """Prices are in dollars per million tokens."""

    price_in: NonNegativeFloat | None = None
    price_out: NonNegativeFloat | None = None
    judge_price_in: NonNegativeFloat | None = None
    judge_price_out: NonNegativeFloat | None = None
    max_cost: PositiveFloat | None = None

    @model_validator(mode="after")
    def _in_pairs(self) -> Self:
        pairs = [(self.price_in, self.price_out), (self.judge_price_in, self.judge_price_out)]
        if any((given is None) != (written is None) for given, written in pairs):
            raise ValueError("give prices in pairs, such as --price-in with --price-out")
        return self

    @property
    def prices(self) -> dict[Role, Prices]:
        pairs: dict[Role, tuple[float | None, float | None]] = {
            "model": (self.price_in, self.price_out),
            "judge": (self.judge_price_in, self.judge_price_out),
        }
        return {r: Prices(i, o) for r, (i, o) in pairs.items() if i is not None and o is not None}


class ModelOptions(Spending):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: str
    name: RunName | None = None
    backend: str = OWN_BACKEND
    base_url: str | None = None
    model_args: str = ""
    max_tokens: PositiveInt = MAX_TOKENS
    temperature: NonNegativeFloat | None = 0
    reasoning_effort: str | None = None
    concurrency: PositiveInt | None = None
    retry_rejected: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max_cost and self.price_in is None:
            raise ValueError("--max-cost needs --price-in and --price-out")
        if self.backend == OWN_BACKEND and self.model_args:
            raise ValueError("--model-args goes with --backend; our own backend takes flags")
        if self.backend != OWN_BACKEND and (
            self.base_url or self.reasoning_effort or self.max_cost
        ):
            raise ValueError("--base-url, --reasoning-effort and --max-cost need our own backend")
        if {
            pair.partition("=")[0].strip() for pair in self.model_args.split(",")
        } & _SECRET_ARGUMENTS:
            raise ValueError("--model-args is recorded, so put keys in the environment instead")
        return self

    @property
    def takes_reasoning_form(self) -> bool:
        """OpenAI's reasoning models refuse `max_tokens` and a temperature; others need both."""
        is_openais = not self.base_url or _OPENAI_REASONING_MODEL.search(self.model)
        return bool(self.reasoning_effort and is_openais)

    def going_on_from(self, recorded: Decoding | None) -> Self:
        """A run that began without a temperature goes on without one."""
        if recorded and recorded.temperature is None and self.reasoning_effort:
            return self.model_copy(update={"temperature": None})
        return self

    @property
    def decoding(self) -> Decoding:
        return Decoding(
            max_tokens=self.max_tokens,
            temperature=None if self.takes_reasoning_form else self.temperature,
            reasoning_effort=self.reasoning_effort,
        )
