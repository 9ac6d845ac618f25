"""`run.json`: all that determines a run's result, and never a key."""

import os
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from braintrace_eval import __version__
from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Condition
from braintrace_eval.items import ItemList, load_items
from braintrace_eval.items.item_list import Origin
from braintrace_eval.models import Prices
from braintrace_eval.models.endpoint import Role
from braintrace_eval.scoring import SCORER_VERSION, Judge
from braintrace_eval.settings import Options, Settings

OWN_BACKEND, FUNCTION_BACKEND = "braintrace", "function"
MAX_TOKENS = 2048

_SECRET_ARGUMENTS = {"api_key", "auth_token", "token", "hf_token", "use_auth_token", "header"}


class Decoding(BaseModel):
    """As asked for. Each reply records what was really sent."""

    model_config = ConfigDict(frozen=True)

    max_tokens: int = MAX_TOKENS
    temperature: float | None = 0
    reasoning_effort: str | None = None


class ModelOptions(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: str
    backend: str = OWN_BACKEND
    base_url: str | None = None
    model_args: str = ""
    max_tokens: PositiveInt = MAX_TOKENS
    temperature: NonNegativeFloat = 0
    reasoning_effort: str | None = None
    concurrency: PositiveInt | None = None
    price_in: NonNegativeFloat | None = None
    price_out: NonNegativeFloat | None = None
    judge_price_in: NonNegativeFloat | None = None
    judge_price_out: NonNegativeFloat | None = None
    max_cost: PositiveFloat | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        pairs = [(self.price_in, self.price_out), (self.judge_price_in, self.judge_price_out)]
        if any((given is None) != (written is None) for given, written in pairs):
            raise ValueError("give prices in pairs, such as --price-in with --price-out")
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
    def decoding(self) -> Decoding:
        return Decoding(
            max_tokens=self.max_tokens,
            temperature=None if self.reasoning_effort else self.temperature,
            reasoning_effort=self.reasoning_effort,
        )

    @property
    def prices(self) -> dict[Role, Prices]:
        pairs: dict[Role, tuple[float | None, float | None]] = {
            "model": (self.price_in, self.price_out),
            "judge": (self.judge_price_in, self.judge_price_out),
        }
        return {r: Prices(i, o) for r, (i, o) in pairs.items() if i is not None and o is not None}


class RunInfo(Condition):
    format_version: Literal[1] = 1
    scorer_version: int = SCORER_VERSION
    package_version: str = __version__
    origin: Origin
    model: str = "unknown"
    backend: str = "unknown"
    model_args: str = ""
    decoding: Decoding | None = None
    volumes: bool = False
    judge: str
    judge_prompt_sha256: str | None = None
    sample: int | None = None
    seed: int = 0
    answered_only: bool = False
    settle_pending: bool = False
    declared: tuple[str, ...] = ()  # fields that the user stated and nothing here observed
    places: dict[str, str] = {}  # where things were, for later commands; never shared

    @classmethod
    def of(
        cls,
        condition: Condition,
        items: ItemList,
        settings: Settings,
        judge: Judge,
        options: ModelOptions | None = None,
        **more: Any,
    ) -> Self:
        names = ("items", "mr_rate", "cache", "system_prompt", "judge_prompt", "judge_url")
        places = {name: str(value) for name in names if (value := getattr(settings, name))}
        for name in places.keys() & {"items", "mr_rate"}:
            places[name] = (
                os.path.abspath(places[name]) if os.path.exists(places[name]) else places[name]
            )
        fields: dict[str, Any] = settings.model_dump(include={"sample", "seed", "volumes"})
        if options:
            places |= {"base_url": options.base_url} if options.base_url else {}
            fields |= options.model_dump(include={"model", "backend", "model_args"})
            fields["decoding"] = options.decoding
        return cls(
            **condition.model_dump(include=set(Condition.model_fields)),
            origin=items.origin,
            judge=judge.name,
            judge_prompt_sha256=judge.prompt_hash,
            places=places,
            **fields | more,
        )

    def settings(self, **given: Any) -> Settings:
        """The run's settings, with any that the user gives now in their place."""
        known = {
            name: value
            for name in ("protocol", "ablation", "image_cap", "show_columns", "volumes", "judge")
            if (value := getattr(self, name)) != "unknown"
        }
        # A run folder may have come from another machine, where its paths meant something.
        known |= {
            name: place
            for name, place in self.places.items()
            if name != "base_url" and (not os.path.isabs(place) or os.path.exists(place))
        }
        if given.get("judge") not in (None, self.judge):
            known.pop("judge_url", None)
        return Settings.resolve(**known | {k: v for k, v in given.items() if v is not None})

    def item_list(self, settings: Settings) -> ItemList:
        items = load_items(settings.items, settings.show_columns)
        if items.sha256 != self.items_sha256:
            raise InputError(
                f"This run was made on another item list than {items.path}. Check --items."
            )
        return items

    def differences(self, other: "RunInfo", names: tuple[str, ...]) -> list[str]:
        def short(value: object) -> str:
            return str(value)[:12] if isinstance(value, str) and len(value) == 64 else str(value)

        return [
            f"{name} ({short(getattr(self, name))} against {short(getattr(other, name))})"
            for name in names
            if getattr(self, name) != getattr(other, name)
        ]


DECIDES_REPLIES = (*Condition.model_fields, "model", "backend", "model_args", "decoding", "volumes")
DECIDES_VERDICTS = ("judge", "judge_prompt_sha256")
