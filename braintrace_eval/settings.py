"""The settings that the loader, lm-eval, the metric and the command line share."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from braintrace_eval.choices import (
    DEFAULT_JUDGE,
    IMAGE_CAP,
    IN_ENVIRONMENT,
    PAPER_JUDGE,
    AblationName,
    ModeName,
    ProtocolName,
)
from braintrace_eval.errors import InputError, explain

_MOST_VIEWS = 100  # providers take no more images in a request
_SECRET_ARGUMENTS = {"api_key", "auth_token", "token", "hf_token", "use_auth_token", "header"}


def judge_called(name: str) -> str:
    return PAPER_JUDGE if name == "paper" else name


def arguments_in(text: str) -> dict[str, str]:
    """The arguments in a text of the form name=value,name=value."""
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    return {name.strip(): value.strip() for name, _, value in pairs}


def refuse_secrets(names: Iterable[str], flag: str) -> None:
    if _SECRET_ARGUMENTS.intersection(names):
        raise ValueError(f"{flag} is recorded, so put keys in the environment instead")


def _default_cache() -> Path:
    from huggingface_hub.constants import HF_HOME

    return Path(HF_HOME, "braintrace")


class Options(BaseModel):
    """Values that a user gives by name. `None` stands for "not given"."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            raise InputError(
                f"Unknown setting {unknown[0]!r}. The settings are: {', '.join(cls.model_fields)}."
            )
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise InputError(f"Wrong setting. {explain(error)}.") from None

    @classmethod
    def separate(cls, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values that are this class's, and the others."""
        own = {name: value for name, value in given.items() if name in cls.model_fields}
        return own, {name: value for name, value in given.items() if name not in own}


class Settings(Options):
    items: str | None = None
    scans: str | None = None
    cache: Path = Field(default_factory=_default_cache)
    protocol: ProtocolName = "corrected"
    ablation: AblationName | None = None
    image_cap: PositiveInt = IMAGE_CAP
    mode: ModeName = "single"
    views: int | None = Field(default=None, ge=1, le=_MOST_VIEWS)
    system_prompt: Path | None = None
    show_columns: tuple[str, ...] = ()
    volumes: bool = False
    sample: PositiveInt | None = None
    seed: int = 0
    item_ids: tuple[str, ...] | None = None
    allow_missing: bool = False
    workers: PositiveInt | None = None
    judge: str = Field(default=DEFAULT_JUDGE, min_length=1)
    judge_url: str | None = None
    judge_backend: str = "openai"
    judge_args: str = ""
    judge_prompt: Path | None = None
    judge_concurrency: PositiveInt = 8
    accept_judge: bool = False  # even if it fails its trial
    retries: int = Field(default=4, ge=0)
    timeout: float = Field(default=600, gt=0)
    local_only: bool = False

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """A given value, else the environment's, else the default."""
        for name in IN_ENVIRONMENT:
            # A switch can only be turned on: the environment may be a site's rule.
            if given.get(name) in (None, False):
                given[name] = os.environ.get(f"BRAINTRACE_{name.upper()}") or None
        return super().resolve(**given)

    @property
    def judge_is_in_process(self) -> bool:
        return self.judge_backend in ("hf", "vllm")

    @property
    def view_limit(self) -> int | None:
        return (self.views or IMAGE_CAP) if self.mode == "viewer" else None

    def require_single_mode(self, door: str) -> None:
        if self.mode != "single":
            raise InputError(f"{door} has one request an instance. Use `braintrace run --mode`.")

    @model_validator(mode="after")
    def _mode_fits(self) -> Self:
        if self.views and self.mode != "viewer":
            raise ValueError("--views goes with --mode viewer")
        if (self.mode, self.ablation) == ("viewer", "no_image"):
            raise ValueError("--ablation no_image leaves nothing for --mode viewer to show")
        if (self.mode, self.ablation) == ("conversation", "latest_only"):
            raise ValueError("--ablation latest_only would leave steps out of a conversation")
        return self

    @model_validator(mode="after")
    def _judge_flags_fit(self) -> Self:
        refuse_secrets(arguments_in(self.judge_args), "--judge-args")
        if self.judge_args and not self.judge_is_in_process:
            raise ValueError("--judge-args goes with --judge-backend hf or vllm")
        return self

    @field_validator("items", "scans", mode="before")
    @classmethod
    def _path_or_address(cls, value: object) -> object:
        return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value

    @field_validator("judge")
    @classmethod
    def _by_its_own_name(cls, name: str) -> str:
        return judge_called(name)

    @field_validator("cache", "system_prompt", "judge_prompt")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and Path(os.path.abspath(path.expanduser()))
