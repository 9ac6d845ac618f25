"""Which model is asked, and how."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from braintrace_eval.models.budget import Prices
from braintrace_eval.models.endpoint import Endpoint, Role
from braintrace_eval.models.providers import OWN_BACKEND, PROVIDERS
from braintrace_eval.models.tokens import family_image_tokens
from braintrace_eval.settings import Options, arguments_in, refuse_secrets

FUNCTION_BACKEND = "function"
INSPECT_BACKEND = "inspect"  # of a run that was read from its log
MAX_TOKENS = 2048

RunName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

_IGNORES_TEMPERATURE = re.compile(r"gemini-(3\.([6-9]|\d\d)|[4-9])(?![\db])", re.I)
_OPENAI_REASONING_MODEL = re.compile(r"(?:^|/)(?:gpt-[5-9]|o\d)")
_OPENAI_MODEL = re.compile(r"(?:^|/|ft:)(?:(?:chat)?gpt-\d|o\d)")
_OPENAI_HOST = re.compile(r"//([\w-]+\.)*(openai\.com|openai\.azure\.com)(:\d+)?(/|$)")
# What a request must not be given twice, or at all, with the way to set it.
_NOT_BY_REQUEST = {
    "model": "use --model",
    "messages": "the benchmark sets them",
    "input": "the benchmark sets it",
    "instructions": "use --system-prompt",
    "max_output_tokens": "use --max-tokens",
    "system": "use --system-prompt",
    "max_tokens": "use --max-tokens",
    "max_completion_tokens": "use --max-tokens",
    "temperature": "use --temperature",
    "reasoning_effort": "use --reasoning-effort",
    "stream": "replies are read whole",
    "n": "one reply is scored",
}


def ignores_temperature(model: str) -> bool:
    """Gemini 3.6 and later take a temperature without a word, and sample all the same."""
    return bool(_IGNORES_TEMPERATURE.search(model))


class Decoding(BaseModel):
    """The decoding that was asked for. Each reply records what was really sent."""

    model_config = ConfigDict(frozen=True)

    max_tokens: int = MAX_TOKENS
    temperature: float | None = 0
    reasoning_effort: str | None = None
    # Absent when empty, since submissions hash these fields.
    request: dict[str, Any] = Field(default={}, exclude_if=lambda fields: not fields)
    sampling_seed: int | None = Field(default=None, exclude_if=lambda seed: seed is None)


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
    request: dict[str, Any] = {}  # more fields for each request
    sampling_seed: int | None = None  # a repeat's
    image_tokens: NonNegativeInt | None = None
    concurrency: PositiveInt | None = None
    batch: bool = False
    no_wait: bool = False
    retry_rejected: bool = False

    @field_validator("request", mode="before")
    @classmethod
    def _an_object_of_further_fields(cls, given: object) -> object:
        try:
            fields = json.loads(given) if isinstance(given, str) else given
            fields = json.loads(json.dumps(fields, allow_nan=False))  # as run.json returns it
        except (ValueError, TypeError):
            fields = None
        if not isinstance(fields, dict):
            raise ValueError("""it must be a JSON object, as in --request '{"top_p": 0.9}'""")
        for name in fields.keys() & _NOT_BY_REQUEST.keys():
            raise ValueError(f"it cannot set {name}: {_NOT_BY_REQUEST[name]}")
        refuse_secrets(fields, "--request")
        return fields

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        is_served = self.backend in PROVIDERS
        if is_served and self.model_args:
            raise ValueError("--model-args goes with one of lm-eval's backends; ours take flags")
        if not is_served and (self.base_url or self.reasoning_effort):
            raise ValueError("--base-url and --reasoning-effort need a server, not this backend")
        if self.backend == FUNCTION_BACKEND and self.request:
            raise ValueError("a function is sent no request, so it takes no request fields")
        if self.no_wait and not self.batch:
            raise ValueError("--no-wait goes with --batch")
        if not is_served and self.price_in is not None and self.max_cost:
            raise ValueError("this backend counts no tokens, so --max-cost cannot cover the model")
        refuse_secrets(arguments_in(self.model_args), "--model-args")
        return self

    def endpoint(self, role: Role = "model") -> Endpoint | None:
        """The model's server; None for a function or one of lm-eval's backends."""
        provider = PROVIDERS.get(self.backend)
        return Endpoint(role, self.model, self.base_url, provider) if provider else None

    @property
    def is_openais_reasoning_model(self) -> bool:
        return bool(_OPENAI_REASONING_MODEL.search(self.model))

    @property
    def is_openais_model(self) -> bool:
        return bool(_OPENAI_MODEL.search(self.model))

    @property
    def known_image_tokens(self) -> int | None:
        """What an image takes, as the user says, or else as the model's family is known to."""
        return family_image_tokens(self.model) if self.image_tokens is None else self.image_tokens

    @property
    def _is_at_openai(self) -> bool:
        return self.backend == OWN_BACKEND and not self.base_url

    @property
    def may_reach_openai(self) -> bool:
        """Whether requests may go to OpenAI, directly or through a gateway to its models."""
        is_their_host = self._is_at_openai or _OPENAI_HOST.search(self.base_url or "")
        return bool(is_their_host or self.is_openais_model)

    @property
    def takes_reasoning_form(self) -> bool:
        """OpenAI and Anthropic refuse a temperature with reasoning; other servers need one."""
        if not self.reasoning_effort:
            return False
        is_openais = self._is_at_openai or self.is_openais_reasoning_model
        return is_openais or PROVIDERS[self.backend].refuses_temperature_with_reasoning

    def going_on_from(self, recorded: Decoding | None) -> Self:
        """A run keeps its seed; and if it began without a temperature, it goes on without one."""
        if not recorded:
            return self
        kept: dict[str, object] = {"sampling_seed": recorded.sampling_seed}
        if recorded.temperature is None and self.reasoning_effort:
            kept["temperature"] = None
        return self.model_copy(update=kept)

    @property
    def decoding(self) -> Decoding:
        return Decoding(
            max_tokens=self.max_tokens,
            temperature=None if self.takes_reasoning_form else self.temperature,
            reasoning_effort=self.reasoning_effort,
            request=self.request,
            sampling_seed=self.sampling_seed,
        )
