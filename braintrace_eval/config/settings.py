"""The declaration of every setting.

The command line and the study file are generated from it, and `runs/config.py` follows its rules
when it combines a command's values with those of a run folder.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from braintrace_eval.config.choices import (
    DEFAULT_JUDGE,
    FUNCTION_BACKEND,
    IMAGE_CAP,
    MAX_TOKENS,
    OWN_BACKEND,
    PAPER_JUDGE,
    AblationName,
    ModeName,
    ProtocolName,
)
from braintrace_eval.core.errors import InputError, explain

# The sections of a command's help, in their order.
DATA, SCOPE, INPUT, MODEL = "Data", "Which items", "What the model is shown", "Model"
JUDGE, COST, REQUESTS, RESULTS = "Judge", "Cost", "Requests", "Results"
SECTIONS = (DATA, SCOPE, INPUT, MODEL, JUDGE, COST, REQUESTS, RESULTS)

Interface = Literal["command", "python", "study"]
RunName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
VariableName = Annotated[str, StringConstraints(pattern=r"^([A-Za-z_]\w*)?$")]
ViewCount = Annotated[int, Field(ge=1, le=100)]  # providers take no more images in a request
RepeatCount = Annotated[int, Field(ge=1, le=100)]

_SECRET_ARGUMENTS = {"api_key", "auth_token", "token", "hf_token", "use_auth_token", "header"}
# The fields that --request must not set, each with the reason or the flag to use.
_RESERVED_REQUEST_FIELDS = {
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


@dataclass(frozen=True)
class Rules:
    """The rules say where a setting can be given, and what a run folder does with it.

    Attributes:
        section: The setting's section in a command's help.
        recorded: The run folder stores the setting, and a later command that omits it reuses it.
        fixed_by: The field of run.json that must not change when a run is resumed. If it is None,
            the setting may change.
        shareable: A shareable page may show the setting as it is.
        trusted: The recorded value is safe to use even if someone else wrote the folder.
        belongs_to: The recorded value is reused only while these other settings stay the same.
        environment: The variable BRAINTRACE_<NAME> can give the setting.
        path: The setting can be a local path, which may not exist on another machine.
        interfaces: The interfaces of `run` that offer the setting.
    """

    section: str
    recorded: bool = False
    fixed_by: str | None = None
    shareable: bool = False
    trusted: bool = True
    belongs_to: tuple[str, ...] = ()
    environment: bool = False
    path: bool = False
    interfaces: tuple[Interface, ...] = get_args(Interface)


def setting(default: Any, description: str, rules: Rules) -> Any:
    """Declare a setting as a pydantic field. A default that is a function is called when needed."""
    field = Field(default_factory=default) if callable(default) else Field(default)
    field.description = description
    field.metadata.append(rules)
    return field


def _data(fixed_by: str | None = None) -> Rules:
    return Rules(DATA, recorded=True, fixed_by=fixed_by, environment=True, path=True)


def _input(fixed_by: str, **more: Any) -> Rules:
    return Rules(INPUT, recorded=True, fixed_by=fixed_by, shareable=True, **more)


def _of_model(section: str, **more: Any) -> Rules:
    return Rules(section, recorded=True, belongs_to=("model", "backend"), **more)


def _of_judge(section: str, **more: Any) -> Rules:
    return Rules(section, recorded=True, belongs_to=("judge",), **more)


def judge_called(name: str) -> str:
    """Return the model name that a value of --judge stands for."""
    return PAPER_JUDGE if name == "paper" else name


def arguments_in(text: str) -> dict[str, str]:
    """Parse a text of the form name=value,name=value."""
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _refuse_secrets(names: Iterable[str], flag: str) -> None:
    if _SECRET_ARGUMENTS.intersection(names):
        raise ValueError(f"{flag} is recorded, so put keys in the environment instead")


def _default_cache() -> Path:
    from huggingface_hub.constants import HF_HOME

    return Path(HF_HOME, "braintrace")


class Options(BaseModel):
    """Options are values that a user gives by name. `None` stands for a value that is not given."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def validated(cls, values: Mapping[str, Any]) -> Self:
        """Return the options with these values, or raise an `InputError` that names a wrong one."""
        if unknown := sorted(values.keys() - cls.model_fields.keys()):
            raise InputError(
                f"Unknown setting {unknown[0]!r}. The settings are: {', '.join(cls.model_fields)}."
            )
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(f"Wrong setting. {explain(error)}.") from None

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """Return the options with the given values, and the default for each of the others."""
        return cls.validated({name: value for name, value in given.items() if value is not None})

    @classmethod
    def own(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Select the values that this class has a field for."""
        return {name: value for name, value in given.items() if name in cls.model_fields}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these values, which are not validated."""
        return self.model_copy(update=changes)


class Settings(Options):
    """These settings are shared by the loader, lm-eval, Inspect, the metric and the commands."""

    items: str | None = setting(
        None,
        "Item list: folder, parquet file or Hub id. Default: the release.",
        _data(fixed_by="items_sha256"),
    )
    scans: str | None = setting(
        None, "MR-RATE-coreg (folder or hf:// URL), a BIDS folder, or a table.", _data()
    )
    cache: Path = setting(
        _default_cache, "Images and verdicts. Default: under the Hugging Face cache.", _data()
    )
    workers: PositiveInt | None = setting(
        None, "Threads that read volumes. Default: all cores.", Rules(DATA)
    )

    sample: PositiveInt | None = setting(
        None,
        "A seeded draw of this many items from each track.",
        Rules(SCOPE, recorded=True, shareable=True),
    )
    seed: int = setting(
        0, "Seed of the draw. Default: 0.", Rules(SCOPE, recorded=True, shareable=True)
    )
    allow_missing: bool = setting(
        False, "Leave out items whose studies are absent or damaged.", Rules(SCOPE, recorded=True)
    )
    item_ids: tuple[str, ...] | None = setting(
        None, "Only these items.", Rules(SCOPE, interfaces=("python",))
    )

    protocol: ProtocolName = setting(
        "corrected",
        "corrected, or paper for the authors' images. Default: corrected.",
        _input("protocol", environment=True),
    )
    ablation: AblationName | None = setting(
        None, f"Change the input: {', '.join(get_args(AblationName))}.", _input("ablation")
    )
    image_cap: PositiveInt = setting(
        IMAGE_CAP, "Most images per instance. Default: 16.", _input("image_cap")
    )
    mode: ModeName = setting(
        "single",
        "single, as in the paper; conversation, a case as one chat; or viewer.",
        _input("mode"),
    )
    views: ViewCount | None = setting(
        None,
        "The most slices that the viewer shows. Default: 16.",
        _input("views", belongs_to=("mode",)),
    )
    volumes: bool = setting(
        False,
        "Also make the native volumes of the 3D and case tracks.",
        _input("volumes", interfaces=("python",)),  # only a function takes native volumes
    )
    system_prompt: Path | None = setting(
        None,
        "A file with the model's system prompt.",
        Rules(INPUT, recorded=True, fixed_by="system_prompt_sha256", path=True),
    )
    show_columns: tuple[str, ...] = setting(
        (), "Another column of the item list.", _input("show_columns")
    )

    judge: Annotated[str, Field(min_length=1)] = setting(
        DEFAULT_JUDGE,
        "A model's name, paper, keywords or none. Default: the run folder's own, else for the "
        f"released list {DEFAULT_JUDGE}.",
        Rules(JUDGE, recorded=True, fixed_by="judge", environment=True),
    )
    judge_url: str | None = setting(
        None, "The judge's server. Default: OpenAI.", _of_judge(JUDGE, environment=True)
    )
    judge_backend: str = setting(
        "openai", "anthropic; or hf or vllm, in this process. Default: openai.", _of_judge(JUDGE)
    )
    judge_args: str = setting(
        "",
        "Arguments of a judge in this process, as name=value,name=value.",
        _of_judge(JUDGE, trusted=False),
    )
    judge_prompt: Path | None = setting(
        None,
        "A file with the judge's prompt.",
        Rules(JUDGE, recorded=True, fixed_by="judge_prompt_sha256", path=True),
    )
    accept_judge: bool = setting(
        False,
        "Go on with a judge that fails its trial. It is never ranked.",
        _of_judge(JUDGE, environment=True),
    )
    judge_api_key_env: VariableName | None = setting(
        None,
        "The environment variable that holds the judge's key. Default: BRAINTRACE_JUDGE_KEY.",
        Rules(JUDGE, recorded=True, trusted=False, belongs_to=("judge_url", "judge_backend")),
    )

    judge_concurrency: PositiveInt = setting(
        8, "Judge requests in flight. Default: 8.", Rules(REQUESTS)
    )
    retries: NonNegativeInt = setting(
        4, "Retries after a rate limit, time-out or outage. Default: 4.", Rules(REQUESTS)
    )
    timeout: PositiveFloat = setting(
        600, "Seconds to wait for a reply. Default: 600.", Rules(REQUESTS)
    )
    local_only: bool = setting(
        False,
        "Refuse to send images or text to another machine.",
        Rules(
            REQUESTS, recorded=True, belongs_to=("base_url", "judge", "judge_url"), environment=True
        ),
    )

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """Return the settings with the given values, else the environment's, else the defaults."""
        return cls.validated(from_environment() | given_values(given))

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
        _refuse_secrets(arguments_in(self.judge_args), "--judge-args")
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


class ModelOptions(Options):
    """These settings say which model is asked, and how. A judge's client has its own set."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: str = setting(
        "",
        "The model's name on its server, or its checkpoint.",
        _of_model(MODEL, fixed_by="model"),
    )
    base_url: str | None = setting(
        None, "The model's server, such as http://localhost:8000/v1.", _of_model(MODEL)
    )
    backend: str = setting(
        OWN_BACKEND,
        "anthropic, or an lm-eval backend such as hf-multimodal or vllm-vlm.",
        _of_model(MODEL, fixed_by="backend", shareable=True),
    )
    model_args: str = setting(
        "",
        "An lm-eval backend's arguments, as name=value,name=value.",
        _of_model(MODEL, fixed_by="model_args", trusted=False),
    )
    max_tokens: PositiveInt = setting(
        MAX_TOKENS, "The longest reply, reasoning included. Default: 2048.", _of_model(MODEL)
    )
    temperature: NonNegativeFloat | None = setting(
        0, "Default: 0.", _of_model(MODEL, fixed_by="decoding")
    )
    reasoning_effort: str | None = setting(
        None,
        "For reasoning models, such as low, medium or high.",
        _of_model(MODEL, fixed_by="decoding"),
    )
    request: dict[str, Any] = setting(
        {},
        "More fields for each request, such as top_p.",
        _of_model(MODEL, fixed_by="decoding", trusted=False),
    )
    sampling_seed: int | None = setting(
        None, "The seed of one repeat.", _of_model(MODEL, fixed_by="decoding", interfaces=())
    )
    api_key_env: VariableName | None = setting(
        None,
        "The environment variable that holds the model's key. Default: BRAINTRACE_MODEL_KEY.",
        Rules(MODEL, recorded=True, trusted=False, belongs_to=("base_url", "backend")),
    )
    image_tokens: NonNegativeInt | None = setting(
        None, "Tokens that an image takes. Default: its model family's.", _of_model(COST)
    )
    concurrency: PositiveInt | None = setting(
        None, "Model requests in flight. Default: 8.", Rules(REQUESTS)
    )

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
        for name in fields.keys() & _RESERVED_REQUEST_FIELDS.keys():
            raise ValueError(f"it cannot set {name}: {_RESERVED_REQUEST_FIELDS[name]}")
        _refuse_secrets(fields, "--request")
        return fields

    @model_validator(mode="after")
    def _model_flags_fit(self) -> Self:
        if self.backend == FUNCTION_BACKEND and self.request:
            raise ValueError("a function is sent no request, so it takes no request fields")
        _refuse_secrets(arguments_in(self.model_args), "--model-args")
        return self


class RunConfig(Settings, ModelOptions):
    """A run's configuration holds every setting. `runs.config.resolve` makes it."""

    config: tuple[str, ...] = setting(
        (), "The track: broad, 3D or case. Repeat it for several. Default: all.", Rules(SCOPE)
    )
    instance_ids: frozenset[str] | None = setting(
        None, "Only these instances.", Rules(SCOPE, interfaces=())
    )
    repeats: RepeatCount = setting(
        1, "Run it so many times, each with its own seed, and pool the results.", Rules(MODEL)
    )

    max_cost: PositiveFloat | None = setting(
        None,
        "Send nothing that could take the folder's cost past so many dollars. The folder keeps "
        "the limit, and inf removes it.",
        Rules(COST, recorded=True),
    )
    max_cost_is_given: bool = setting(
        False, "This command gave the limit, and did not reuse it.", Rules(COST, interfaces=())
    )
    batch: bool = setting(
        False,
        "Use the provider's batch API: half the price, within a day. The folder keeps the choice.",
        _of_model(COST),
    )
    no_wait: bool = setting(
        False, "With --batch: submit or collect, and exit 3 if jobs remain.", Rules(COST)
    )
    price_in: NonNegativeFloat | None = setting(
        None, "Dollars per million input tokens. Default: the listed price.", _of_model(COST)
    )
    price_out: NonNegativeFloat | None = setting(
        None, "Dollars per million output tokens.", _of_model(COST)
    )
    judge_price_in: NonNegativeFloat | None = setting(
        None, "Dollars per million of the judge's input tokens.", _of_judge(COST)
    )
    judge_price_out: NonNegativeFloat | None = setting(
        None, "Dollars per million of its output tokens.", _of_judge(COST)
    )

    retry_rejected: bool = setting(
        False, "Ask again where a content filter refused.", Rules(REQUESTS)
    )
    name: RunName | None = setting(
        None,
        "What the run is called in tables and pages. Default: its model.",
        _of_model(RESULTS, shareable=True),
    )
    settle_pending: bool = setting(
        False, "Count what was asked and stays pending as wrong.", Rules(RESULTS, shareable=True)
    )
    metadata: Path | None = setting(
        None,
        "MR-RATE's metadata, for vendor, field strength, age and sex.",
        Rules(RESULTS, recorded=True, path=True),
    )

    @field_validator("config", mode="before")
    @classmethod
    def _one_track_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("max_cost", mode="before")
    @classmethod
    def _infinity_is_no_limit(cls, value: object) -> object:
        return None if value in (math.inf, "inf") else value

    @model_validator(mode="after")
    def _run_flags_fit(self) -> Self:
        pairs = [(self.price_in, self.price_out), (self.judge_price_in, self.judge_price_out)]
        if any((given is None) != (written is None) for given, written in pairs):
            raise ValueError("give prices in pairs, such as --price-in with --price-out")
        if self.no_wait and not self.batch:
            raise ValueError("--no-wait goes with --batch")
        if self.repeats > 1 and "seed" in {*self.request, *arguments_in(self.model_args)}:
            raise ValueError("Each repeat gets a seed of its own, so give the model none")
        return self


RULES: dict[str, Rules] = {
    name: next(each for each in field.metadata if isinstance(each, Rules))
    for name, field in RunConfig.model_fields.items()
}


def settings_in(*sections: str) -> list[str]:
    """Return the names of the settings in these sections of the help."""
    return [name for name, rules in RULES.items() if rules.section in sections]


def offered_by(interface: Interface) -> list[str]:
    """Return the names of the settings that one interface of `run` offers."""
    return [name for name, rules in RULES.items() if interface in rules.interfaces]


def given_values(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Select the values that a user has really given.

    A switch that is off counts as not given, because the environment may hold a site's rule. Only
    `batch` can be turned off.
    """
    return {
        name: value
        for name, value in flags.items()
        if value is not None and (value is not False or name == "batch")
    }


def from_environment() -> dict[str, str]:
    """Return the settings that BRAINTRACE_ variables give."""
    names = (name for name, rules in RULES.items() if rules.environment)
    values = {name: os.environ.get(f"BRAINTRACE_{name.upper()}") for name in names}
    return {name: value for name, value in values.items() if value}
