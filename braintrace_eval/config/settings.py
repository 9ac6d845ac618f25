"""This module declares every setting, with its default, its help and its rules.

The command-line flags and the keys of a study file are generated from these declarations.
`runs/config.py` follows the rules when it combines a command's values with the values that a run
folder has recorded.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from braintrace_eval.config.choices import (
    DEFAULT_JUDGE,
    FUNCTION_BACKEND,
    IMAGE_CAP,
    INTERLEAVING_BACKENDS,
    MAX_TOKENS,
    OWN_BACKEND,
    PAPER_JUDGE,
    AblationName,
    ModeName,
    ProtocolName,
    SplitName,
)
from braintrace_eval.core.errors import InputError, explain

# The sections of a command's help, in their order.
DATA, SCOPE, INPUT, MODEL = "Data", "Which items", "What the model is shown", "Model"
JUDGE, COST, REQUESTS, RESULTS = "Judge", "Cost", "Requests", "Results"
SECTIONS = (DATA, SCOPE, INPUT, MODEL, JUDGE, COST, REQUESTS, RESULTS)

Interface = Literal["command", "python", "study"]
RunName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
ViewCount = Annotated[int, Field(ge=1, le=100)]  # providers accept at most 100 images per request
RepeatCount = Annotated[int, Field(ge=1, le=100)]

_SECRET_ARGUMENTS = {"api_key", "auth_token", "token", "hf_token", "use_auth_token", "header"}
# The fields that --request must not set, each with the reason or with the flag to use instead.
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
    "stream": "replies are not streamed",
    "n": "only one reply is scored",
}


@dataclass(frozen=True)
class Rules:
    """The rules say where a setting can be given, and what a run folder does with it.

    Attributes:
        section: The setting's section in a command's help.
        recorded: The run folder stores the setting, and a later command that omits it reuses it.
        fixed_by: The field of run.json that must not change when a run is resumed. If it is None,
            the setting may change.
        shareable: A shareable page may show the setting's value.
        trusted: The recorded value is safe to use even if someone else wrote the folder.
        belongs_to: The recorded value is reused only while these other settings stay the same.
        environment: The variable BRAINTRACE_<NAME> can give the setting.
        path: The setting can be a local path, which may not exist on another machine.
        interfaces: Where `run` offers the setting: the command, Python or a study file.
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
    """Declare a setting as a pydantic field, from its default, its help text and its rules.

    A default that is a function is called when needed.
    """
    initial: dict[str, Any] = {"default_factory" if callable(default) else "default": default}
    field = Field(**initial, description=description)
    field.metadata.append(rules)
    return field


def _data_rules(fixed_by: str | None = None) -> Rules:
    return Rules(DATA, recorded=True, fixed_by=fixed_by, environment=True, path=True)


def _input_rules(fixed_by: str, **overrides: Any) -> Rules:
    return Rules(INPUT, recorded=True, fixed_by=fixed_by, shareable=True, **overrides)


def _model_rules(section: str, **overrides: Any) -> Rules:
    """Return the rules for a setting in a given help section that belongs to the model.

    The setting is recorded, and reused while the model and backend are unchanged. Keyword arguments
    set further rules.
    """
    return Rules(section, recorded=True, belongs_to=("model", "backend"), **overrides)


def _judge_rules(section: str, **overrides: Any) -> Rules:
    """Return the rules for a setting in a given help section that belongs to the judge.

    The setting is recorded, and reused while the judge is unchanged. Keyword arguments set further
    rules.
    """
    return Rules(section, recorded=True, belongs_to=("judge",), **overrides)


def judge_called(name: str) -> str:
    """Return the model name for a value of --judge.

    `paper` becomes the model that the paper used as its judge. Any other value is unchanged.
    """
    return PAPER_JUDGE if name == "paper" else name


def arguments_in(text: str) -> dict[str, str]:
    """Parse a text of the form name=value,name=value into a dict of strings."""
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _refuse_secrets(names: Iterable[str], flag: str) -> None:
    if _SECRET_ARGUMENTS.intersection(names):
        raise ValueError(f"{flag} is recorded, so put keys in the environment instead")


def _checked_variable_name(name: str) -> str:
    if not re.fullmatch(r"([A-Za-z_]\w*)?", name, re.ASCII):
        raise ValueError(
            "give the name of an environment variable, such as LAB_KEY, and not the key"
        )
    return name


VariableName = Annotated[str, AfterValidator(_checked_variable_name)]


def _default_cache() -> Path:
    from huggingface_hub.constants import HF_HOME

    return Path(HF_HOME, "braintrace")


class Options(BaseModel):
    """This base class holds and validates values that a user gives by name.

    `None` stands for a value that the user has not given.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def validated(cls, values: Mapping[str, Any]) -> Self:
        """Build the options from a mapping, or raise `InputError` for a bad name or value."""
        if unknown := sorted(values.keys() - cls.model_fields.keys()):
            raise InputError(
                f"Unknown setting {unknown[0]!r}. The settings are: {', '.join(cls.model_fields)}."
            )
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(f"Wrong setting: {explain(error)}.") from None

    @classmethod
    def resolve(cls, **given: Any) -> Self:
        """Build the options from keyword arguments, with the default for any value that is None."""
        return cls.validated({name: value for name, value in given.items() if value is not None})

    @classmethod
    def own(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return only the entries of a mapping whose keys are fields of this class."""
        return {name: value for name, value in given.items() if name in cls.model_fields}

    def replace(self, **changes: Any) -> Self:
        """Return a copy of these options with the given values changed, without validating them."""
        return self.model_copy(update=changes)


class Settings(Options):
    """These settings are shared by the loader, lm-eval, Inspect, the metric and the commands."""

    items: str | None = setting(
        None,
        "Read the item list from this folder, parquet file or Hugging Face Hub id. open-ms names "
        "a public list that needs no data agreement. Default: the released list.",
        _data_rules(fixed_by="items_sha256"),
    )
    scans: str | None = setting(
        None,
        "Read the scans from a copy of MR-RATE-coreg (a folder or an hf:// URL), a BIDS or DICOM "
        "folder, a table of files, or a copy of the scans of open-ms. Default: download the scans "
        "of open-ms. Other images must then be in the cache.",
        _data_rules(),
    )
    cache: Path = setting(
        _default_cache,
        "Keep rendered images and the judge's verdicts in this folder. Default: "
        "$HF_HOME/braintrace.",
        _data_rules(),
    )
    split: SplitName | None = setting(
        None,
        "Use this split of a built item list: test, validation or train. Default: test.",
        Rules(DATA, recorded=True, fixed_by="items_sha256", shareable=True),
    )
    workers: PositiveInt | None = setting(
        None, "Read MRI volumes on this many threads. Default: one per CPU core.", Rules(DATA)
    )

    levels: tuple[str, ...] = setting(
        (),
        "Use only the questions of this level, such as L3. Repeat the flag for several levels. "
        "Default: all levels.",
        Rules(SCOPE, recorded=True, shareable=True),
    )
    templates: tuple[str, ...] = setting(
        (),
        "Use only the questions of this template, such as L3.1. Repeat the flag for several "
        "templates. Default: all templates.",
        Rules(SCOPE, recorded=True, shareable=True),
    )
    sample: PositiveInt | None = setting(
        None,
        "Use a random sample of this many items from each track. Default: all items.",
        Rules(SCOPE, recorded=True, shareable=True),
    )
    seed: int = setting(
        0,
        "Seed the random choices, such as the sample, with this number. Default: 0.",
        Rules(SCOPE, recorded=True, shareable=True),
    )
    allow_missing: bool = setting(
        False,
        "Exclude items whose MRI studies are missing or damaged.",
        Rules(SCOPE, recorded=True),
    )
    item_ids: tuple[str, ...] | None = setting(
        None,
        "Use only the items with these ids. Default: all items.",
        Rules(SCOPE, interfaces=("python",)),
    )

    protocol: ProtocolName = setting(
        "corrected",
        "Choose how scans become images: corrected, or paper to reproduce the authors' images "
        "with their faults. Default: corrected.",
        _input_rules("protocol", environment=True),
    )
    ablation: AblationName | None = setting(
        None,
        "Withhold or change part of the model's input: "
        f"{', '.join(get_args(AblationName))}. Default: the full input.",
        _input_rules("ablation"),
    )
    image_cap: PositiveInt = setting(
        IMAGE_CAP,
        "Send at most this many images per instance. Under protocol corrected, a higher cap gives "
        f"deeper stacks. Default: {IMAGE_CAP}.",
        _input_rules("image_cap"),
    )
    shallow_stacks: bool = setting(
        False,
        "A stack has at most 16 slices whatever the image cap, as in a run of an earlier release.",
        Rules(INPUT, recorded=True, fixed_by="deep_stacks", interfaces=()),
    )
    legend: bool = setting(
        False,
        "Under protocol corrected, send all images first and then a legend of their labels. "
        "Default: a label before each image, if the backend allows that.",
        Rules(INPUT, recorded=True, fixed_by="inline_labels"),
    )
    mode: ModeName = setting(
        "single",
        "Choose how the model is asked: single (one request per instance, as in the paper), "
        "conversation (each case is one chat) or viewer (the model requests slices with a tool). "
        "Default: single.",
        _input_rules("mode"),
    )
    views: ViewCount | None = setting(
        None,
        "With --mode viewer, let the model request at most this many slices per instance. "
        f"Default: {IMAGE_CAP}.",
        _input_rules("views", belongs_to=("mode",)),
    )
    volumes: bool = setting(
        False,
        "Also make native volumes (3D arrays) for the 3D and case tracks.",
        _input_rules("volumes", interfaces=("python",)),  # only a function takes native volumes
    )
    system_prompt: Path | None = setting(
        None,
        "Read the model's system prompt from this file. Default: the built-in prompt.",
        Rules(INPUT, recorded=True, fixed_by="system_prompt_sha256", path=True),
    )
    show_columns: tuple[str, ...] = setting(
        (),
        "Add this column of the item list to the prompt. Repeat the flag for several columns. "
        "Default: no extra column.",
        _input_rules("show_columns"),
    )

    judge: Annotated[str, Field(min_length=1)] = setting(
        DEFAULT_JUDGE,
        "Grade open-ended answers with this judge: a model's name, paper (the paper's judge), "
        "keywords (offline keyword matching) or none. Default: the run folder's judge, or else "
        f"{DEFAULT_JUDGE} for the released item list.",
        Rules(JUDGE, recorded=True, fixed_by="judge", environment=True),
    )
    judge_url: str | None = setting(
        None,
        "Reach the judge at this server URL. Default: the provider's API.",
        _judge_rules(JUDGE, environment=True),
    )
    judge_backend: str = setting(
        "openai",
        "Reach the judge through this backend: openai or anthropic for a server, and hf or vllm "
        "to load the judge in this process. Default: openai.",
        _judge_rules(JUDGE),
    )
    judge_args: str = setting(
        "",
        "Pass these arguments to an hf or vllm judge, as name=value,name=value. Default: none.",
        _judge_rules(JUDGE, trusted=False),
    )
    judge_prompt: Path | None = setting(
        None,
        "Read the judge's prompt from this file. Default: the built-in prompt.",
        Rules(JUDGE, recorded=True, fixed_by="judge_prompt_sha256", path=True),
    )
    accept_judge: bool = setting(
        False,
        "Continue even if the judge fails its trial, a short test on answers with known "
        "verdicts. That judge's scores are never ranked.",
        _judge_rules(JUDGE, environment=True),
    )
    judge_api_key_env: VariableName | None = setting(
        None,
        "Read the judge's API key from the environment variable with this name. "
        "Default: BRAINTRACE_JUDGE_KEY, or the provider's own variable.",
        Rules(JUDGE, recorded=True, trusted=False, belongs_to=("judge_url", "judge_backend")),
    )

    judge_concurrency: PositiveInt = setting(
        8, "Send up to this many requests to the judge at once. Default: 8.", Rules(REQUESTS)
    )
    retries: NonNegativeInt = setting(
        4,
        "Retry a request this many times after a rate limit, time-out or outage. Default: 4.",
        Rules(REQUESTS),
    )
    timeout: PositiveFloat = setting(
        600, "Wait this many seconds for each reply. Default: 600.", Rules(REQUESTS)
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
        """Build the settings from keyword arguments, then the environment, then the defaults.

        An argument that is None or a switch that is off counts as not given, except `batch=False`.
        """
        return cls.validated(from_environment() | given_values(given))

    @property
    def judge_is_in_process(self) -> bool:
        return self.judge_backend in ("hf", "vllm")

    @property
    def inline_labels(self) -> bool:
        """Return whether each image is sent with its label directly before it."""
        return self.protocol == "corrected" and not self.legend

    @property
    def deep_stacks(self) -> bool:
        """Return whether stacks get more slices than under the default image cap."""
        is_raised = self.image_cap > IMAGE_CAP and not self.shallow_stacks
        return is_raised and self.protocol == "corrected"

    @property
    def view_limit(self) -> int | None:
        """Return how many slices a model may request from the viewer, or None in other modes."""
        return (self.views or IMAGE_CAP) if self.mode == "viewer" else None

    def require_single_mode(self, interface: str) -> None:
        """Raise `InputError` unless the mode of these settings is `single`.

        `interface` names the caller that supports no other mode, for the message.
        """
        if self.mode != "single":
            raise InputError(
                f"{interface} sends one request per instance, so it has no other mode. "
                "Use `braintrace run --mode`."
            )

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.views and self.mode != "viewer":
            raise ValueError("--views goes with --mode viewer")
        if (self.mode, self.ablation) == ("viewer", "no_image"):
            raise ValueError("--ablation no_image leaves nothing for --mode viewer to show")
        if (self.mode, self.ablation) == ("conversation", "latest_only"):
            raise ValueError("--ablation latest_only would leave steps out of a conversation")
        return self

    @model_validator(mode="after")
    def _check_judge_flags(self) -> Self:
        _refuse_secrets(arguments_in(self.judge_args), "--judge-args")
        if self.judge_args and not self.judge_is_in_process:
            raise ValueError("--judge-args goes with --judge-backend hf or vllm")
        return self

    @field_validator("items", "scans", mode="before")
    @classmethod
    def _expand_home_folder(cls, value: object) -> object:
        return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value

    @field_validator("levels", "templates", mode="before")
    @classmethod
    def _spell_names_alike(cls, given: object, info: ValidationInfo) -> tuple[str, ...]:
        values = given if isinstance(given, list | tuple | set) else [given]
        names = re.findall(r"[^\s,]+", ",".join(map(str, values)).upper())
        is_level = info.field_name == "levels"
        for name in names:
            if not re.fullmatch(r"L?\d" if is_level else r"L?\d\.\d+", name):
                raise ValueError(f"{name} does not read like {'L3' if is_level else 'L3.1'}")
        return tuple(sorted({f"L{name.removeprefix('L')}" for name in names}))

    @field_validator("judge")
    @classmethod
    def _resolve_judge_alias(cls, name: str) -> str:
        return judge_called(name)

    @field_validator("cache", "system_prompt", "judge_prompt")
    @classmethod
    def _make_absolute(cls, path: Path | None) -> Path | None:
        return path and Path(os.path.abspath(path.expanduser()))


class ModelOptions(Options):
    """These settings say which model is asked, and how.

    The judge's client uses a separate instance of this class.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: str = setting(
        "",
        "Evaluate this model: its name on the server, or a checkpoint for an lm-eval backend. "
        "Default: the model that the run folder has recorded.",
        _model_rules(MODEL, fixed_by="model"),
    )
    base_url: str | None = setting(
        None,
        "Reach the model at this server URL, such as http://localhost:8000/v1. Default: the "
        "provider's API.",
        _model_rules(MODEL),
    )
    backend: str = setting(
        OWN_BACKEND,
        "Reach the model through this backend: anthropic, or an lm-eval backend such as "
        f"hf-multimodal or vllm-vlm. Default: {OWN_BACKEND}, which is for OpenAI and compatible "
        "servers.",
        _model_rules(MODEL, fixed_by="backend", shareable=True),
    )
    model_args: str = setting(
        "",
        "Pass these arguments to an lm-eval backend, as name=value,name=value. Default: none.",
        _model_rules(MODEL, fixed_by="model_args", trusted=False),
    )
    max_tokens: PositiveInt = setting(
        MAX_TOKENS,
        f"Limit each reply to this many tokens, including reasoning. Default: {MAX_TOKENS}.",
        _model_rules(MODEL),
    )
    temperature: NonNegativeFloat | None = setting(
        0,
        "Sample replies at this temperature. Default: 0.",
        _model_rules(MODEL, fixed_by="decoding"),
    )
    reasoning_effort: str | None = setting(
        None,
        "Ask a reasoning model for this effort, such as low, medium or high. Default: the "
        "model's own.",
        _model_rules(MODEL, fixed_by="decoding"),
    )
    request: dict[str, Any] = setting(
        {},
        'Add the fields of this JSON object to each request, such as {"top_p": 0.9}. Default: '
        "none.",
        _model_rules(MODEL, fixed_by="decoding", trusted=False),
    )
    sampling_seed: int | None = setting(
        None,
        "The model samples with this seed in one repeat of a run.",
        _model_rules(MODEL, fixed_by="decoding", interfaces=()),
    )
    api_key_env: VariableName | None = setting(
        None,
        "Read the model's API key from the environment variable with this name. "
        "Default: BRAINTRACE_MODEL_KEY, or the provider's own variable.",
        Rules(MODEL, recorded=True, trusted=False, belongs_to=("base_url", "backend")),
    )
    image_tokens: NonNegativeInt | None = setting(
        None,
        "Count each image as this many tokens in cost estimates and limits. Default: the known "
        "count for the model's family.",
        _model_rules(COST),
    )
    batch_size: PositiveInt | None = setting(
        None,
        "A model function takes a list of up to this many inputs, and returns a list of replies.",
        Rules(REQUESTS, interfaces=("python",)),
    )
    concurrency: PositiveInt | None = setting(
        None, "Send up to this many requests to the model at once. Default: 8.", Rules(REQUESTS)
    )

    @field_validator("request", mode="before")
    @classmethod
    def _parse_request_fields(cls, given: object) -> object:
        try:
            fields = json.loads(given) if isinstance(given, str) else given
            fields = json.loads(json.dumps(fields, allow_nan=False))  # as if read from run.json
        except (ValueError, TypeError):
            fields = None
        if not isinstance(fields, dict):
            raise ValueError("""it must be a JSON object, as in --request '{"top_p": 0.9}'""")
        for name in fields.keys() & _RESERVED_REQUEST_FIELDS.keys():
            raise ValueError(f"it cannot set {name}: {_RESERVED_REQUEST_FIELDS[name]}")
        _refuse_secrets(fields, "--request")
        return fields

    @model_validator(mode="after")
    def _check_model_flags(self) -> Self:
        if self.backend == FUNCTION_BACKEND and self.request:
            raise ValueError("a function is sent no request, so it takes no request fields")
        if self.batch_size and self.backend != FUNCTION_BACKEND:
            raise ValueError("batch_size is for a function. A server takes concurrency")
        _refuse_secrets(arguments_in(self.model_args), "--model-args")
        return self


class RunConfig(Settings, ModelOptions):
    """A run's configuration holds every setting. `runs.config.resolve` builds it."""

    config: tuple[str, ...] = setting(
        (),
        "Use only this track: broad, 3D or case. Repeat the flag for several tracks. Default: "
        "all three.",
        Rules(SCOPE),
    )
    instance_ids: frozenset[str] | None = setting(
        None, "Use only the instances with these ids.", Rules(SCOPE, interfaces=())
    )
    repeats: RepeatCount = setting(
        1,
        "Repeat the run this many times, each with its own seed, and pool the results. Default: 1.",
        Rules(MODEL),
    )

    max_cost: PositiveFloat | None = setting(
        None,
        "Limit the run folder's total cost to this many US dollars. A request that could exceed "
        "the limit is not sent. The folder records the limit, and inf removes it. Default: no "
        "limit.",
        Rules(COST, recorded=True),
    )
    max_cost_is_given: bool = setting(
        False,
        "The cost limit comes from this command, and not from the run folder.",
        Rules(COST, interfaces=()),
    )
    batch: bool = setting(
        False,
        "Use the provider's batch API, which costs half as much and can take a day. The run "
        "folder records this choice. Default: --no-batch.",
        _model_rules(COST),
    )
    no_wait: bool = setting(
        False,
        "With --batch, submit or collect jobs without waiting. The exit code is 3 if jobs remain.",
        Rules(COST),
    )
    price_in: NonNegativeFloat | None = setting(
        None,
        "Price the model's input at this many US dollars per million tokens. Default: the "
        "provider's listed price.",
        _model_rules(COST),
    )
    price_out: NonNegativeFloat | None = setting(
        None,
        "Price the model's output at this many US dollars per million tokens. Default: the "
        "provider's listed price.",
        _model_rules(COST),
    )
    judge_price_in: NonNegativeFloat | None = setting(
        None,
        "Price the judge's input at this many US dollars per million tokens. Default: the "
        "provider's listed price.",
        _judge_rules(COST),
    )
    judge_price_out: NonNegativeFloat | None = setting(
        None,
        "Price the judge's output at this many US dollars per million tokens. Default: the "
        "provider's listed price.",
        _judge_rules(COST),
    )

    retry_rejected: bool = setting(
        False, "Resend the requests that a content filter refused.", Rules(REQUESTS)
    )
    name: RunName | None = setting(
        None,
        "Give the run this name in tables and pages. Default: the model's name.",
        _model_rules(RESULTS, shareable=True),
    )
    settle_pending: bool = setting(
        False,
        "Count an instance as incorrect if its request was sent and kept failing, instead of "
        "leaving it pending.",
        Rules(RESULTS, shareable=True),
    )
    metadata: Path | None = setting(
        None,
        "Read MR-RATE's metadata from this folder or file, to group results by scanner vendor, "
        "field strength, age and sex. Default: no such groups.",
        Rules(RESULTS, recorded=True, path=True),
    )

    @property
    def inline_labels(self) -> bool:
        """Return whether each image is sent with its label, which some lm-eval backends forbid."""
        interleaves = arguments_in(self.model_args).get("interleave", "true").lower() == "true"
        return super().inline_labels and self.backend in INTERLEAVING_BACKENDS and interleaves

    @field_validator("config", mode="before")
    @classmethod
    def _accept_single_track(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("max_cost", mode="before")
    @classmethod
    def _infinity_is_no_limit(cls, value: object) -> object:
        return None if value in (math.inf, "inf") else value

    @model_validator(mode="after")
    def _check_run_flags(self) -> Self:
        pairs = [(self.price_in, self.price_out), (self.judge_price_in, self.judge_price_out)]
        if any((price_in is None) != (price_out is None) for price_in, price_out in pairs):
            raise ValueError("give prices in pairs, such as --price-in with --price-out")
        if self.no_wait and not self.batch:
            raise ValueError("--no-wait goes with --batch")
        if self.repeats > 1 and "seed" in {*self.request, *arguments_in(self.model_args)}:
            raise ValueError("each repeat gets its own seed, so remove the model's seed argument")
        return self


RULES: dict[str, Rules] = {
    name: next(each for each in field.metadata if isinstance(each, Rules))
    for name, field in RunConfig.model_fields.items()
}


def settings_in(*sections: str) -> list[str]:
    """Return the names of the settings in these sections of the help."""
    return [name for name, rules in RULES.items() if rules.section in sections]


def offered_by(interface: Interface) -> list[str]:
    """Return the names of the run settings that an interface offers: command, python or study."""
    return [name for name, rules in RULES.items() if interface in rules.interfaces]


def given_values(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a mapping of flags, without those that are None or False.

    A switch that is off counts as not given, because an administrator may have turned it on through
    an environment variable. The exception is `batch`, which is kept when it is False.
    """
    return {
        name: value
        for name, value in flags.items()
        if value is not None and (value is not False or name == "batch")
    }


def from_environment() -> dict[str, str]:
    """Return the settings that are given by BRAINTRACE_* environment variables."""
    names = (name for name, rules in RULES.items() if rules.environment)
    values = {name: os.environ.get(f"BRAINTRACE_{name.upper()}") for name in names}
    return {name: value for name, value in values.items() if value}
