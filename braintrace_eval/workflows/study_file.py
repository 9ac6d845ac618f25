"""This module reads a YAML study file into the settings of its runs. Errors name their line."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from braintrace_eval.config.settings import RULES, Options, RunConfig, offered_by
from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.items import open_ms, release
from braintrace_eval.models import Endpoint
from braintrace_eval.models.endpoint import KEY_SETTINGS
from braintrace_eval.report.comparison import Labels
from braintrace_eval.report.formats import public_name
from braintrace_eval.runner.session import endpoints_of
from braintrace_eval.runs import RunFolder
from braintrace_eval.runs.config import resolve
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.workflows.plan import JUDGE_SETTINGS, Stage, ablations_named, plan


class _Extras(Options):
    """These keys of a model's entry are not settings of its run."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    group: str | None = None
    series: str | None = None
    step: float | None = None
    ablations: tuple[str, ...] = ()
    twins: bool = False
    report: bool = True


_STUDY_KEYS = {"out", "models", "max_cost", "baseline", "graded", "readers", "shareable"}
_MODEL_KEYS = {*offered_by("study"), *_Extras.model_fields, "judges", "out"} - {"max_cost"}
_TOP_LEVEL_KEYS = _STUDY_KEYS | _MODEL_KEYS - {"name", "step"}
_FIELDS = RunConfig.model_fields | _Extras.model_fields
_SWITCHES = {"shareable", *(name for name, field in _FIELDS.items() if field.annotation is bool)}
_LISTS = ("config", "levels", "templates", "show_columns", "ablations", "graded", "readers")
_PATHS = ("out", "graded", "readers", *(name for name, rules in RULES.items() if rules.path))
# This maps each setting that names an API key's variable to the settings that choose its server.
_ADDRESS_OF_KEY = {
    "api_key_env": ("base_url", "backend"),
    "judge_api_key_env": ("judge_url", "judge_backend"),
}
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # which YAML 1.1 may read as text
_STANDARD_TAG = "tag:yaml.org,2002:"
# These phrases of other modules' messages are replaced when the message is about a study file.
_REWORDED = {
    "Omit those settings to resume it": "Change those back to resume it",
    "--no-batch": "`batch: false`",
}
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(@.+)?")


class StudyModel(NamedTuple):
    """This is one model of a study file, with its run folder and its planned stages."""

    name: str
    folder: Path
    has_own_out: bool
    stages: list[Stage]
    labels: Labels
    report: bool

    @property
    def config(self) -> RunConfig:
        return self.stages[0].jobs[0].config


class StudyFile(NamedTuple):
    """This is a parsed study file."""

    out: Path
    entries: list[StudyModel]
    max_cost: float | None
    max_cost_in_file: float | None  # which --max-cost may have overridden
    states_a_limit: bool  # which may be `inf`, for none
    baseline: str | None
    graded: list[Path]
    readers: list[Path]  # their run folders
    shareable: bool


def _nearest(word: str, known: Collection[str]) -> str:
    return get_close_matches(word.lower(), sorted(known), 1, cutoff=0)[0]


def reword_for_study_file(message: str) -> str:
    """Rewrite a message so that it names the study file's keys instead of command-line flags."""

    def as_key(flag: re.Match[str]) -> str:
        key = flag[1].replace("-", "_")
        if key not in _TOP_LEVEL_KEYS | _MODEL_KEYS:
            return flag[0]
        return f"`{key}: true`" if key in _SWITCHES else f"`{key}`"

    for phrase, replacement in _REWORDED.items():
        message = message.replace(phrase, replacement)
    return re.sub(r"(?<![\w`-])--([a-z][a-z-]*)", as_key, message)


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.+@-]+", "-", name).strip(".-")[:80] or "model"


def _overridden(
    inherited: Mapping[str, yaml.Node], own: Mapping[str, yaml.Node]
) -> dict[str, yaml.Node]:
    """Return a study file's inherited settings merged with the settings that override them.

    An API key's variable is not inherited if the overriding settings change the server's address.
    """
    merged = {**inherited, **own}
    for key, address in _ADDRESS_OF_KEY.items():
        has_address = any(name in inherited for name in address)
        before, after = (
            [getattr(at.get(n), "value", None) for n in address] for at in (inherited, merged)
        )
        if has_address and before != after and key not in own:
            merged.pop(key, None)
    return merged


class _Reader:
    """This reader converts a study file's YAML nodes to settings, with line numbers in errors.

    Values stay text until a setting parses them, so that a name such as `1.10` or `no` is kept.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, path.parent
        self._server_of_key: dict[yaml.Node, str] = {}

    def error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self._path}, line {node.start_mark.line + 1}: {problem}")

    @contextmanager
    def locating_errors(self, nodes: Mapping[str, yaml.Node], whole: yaml.Node) -> Iterator[None]:
        """Add a line number to any `InputError` in the block that lacks one.

        It is the line of the first key in `nodes` that the message names, or else that of `whole`.
        """
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self._path}, line"):
                raise
            words = re.findall(r"[a-z_]+", str(error).replace("-", "_").replace("__", " "))
            node = next((nodes[word] for word in words if word in nodes), whole)
            raise self.error(node, str(error)) from None

    def keys(self, node: yaml.Node, known: Collection[str]) -> dict[str, yaml.Node]:
        """Return a YAML mapping's value nodes by key, and raise for an unknown or repeated key."""
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, "this should be keys with values, such as `model: NAME`.")
        merged, found = dict[str, yaml.Node](), dict[str, yaml.Node]()
        for key, value in node.value:
            name = str(key.value).replace("-", "_")
            if name == "<<":
                for each in reversed(self.listed(value)):
                    merged |= self.keys(each, known)
            elif name in found:
                raise self.error(key, f"{name} is given twice.")
            elif name in known:
                found[name] = value
            elif name in _TOP_LEVEL_KEYS | _MODEL_KEYS:
                place = "to the whole study" if name in _STUDY_KEYS else "to a model"
                raise self.error(key, f"{name} belongs {place}, and not here.")
            else:
                nearest = _nearest(name, known)
                raise self.error(key, f"there is no key {name[:60]!r}. Did you mean {nearest}?")
        return _overridden(merged, found)

    def listed(self, node: yaml.Node) -> list[yaml.Node]:
        if node.tag.endswith(":null"):
            return []
        return node.value if isinstance(node, yaml.SequenceNode) else [node]

    def _expanded(self, path: str, node: yaml.Node) -> str:
        """Return a path with each $NAME or ${NAME} replaced by that environment variable.

        If a variable is unset or empty, raise an error at the line of `node`.
        """

        def value_of(variable: re.Match[str]) -> str:
            if not (value := os.environ.get(variable[1] or variable[2])):
                raise self.error(node, f"the variable {variable[0]} is not set.")
            return value

        return _VARIABLE.sub(value_of, path)

    def _json(self, node: yaml.Node) -> Any:
        """Convert a YAML node in the `request` setting to a JSON value.

        As in JSON, a date stays text and 9e-1 is a number.
        """
        if isinstance(node, yaml.MappingNode):
            yaml.SafeLoader("").flatten_mapping(node)
            return {str(key.value): self._json(value) for key, value in node.value}
        if isinstance(node, yaml.SequenceNode):
            return list(map(self._json, node.value))
        if not node.style and _EXPONENT.fullmatch(node.value):
            return float(node.value)
        if node.tag.endswith((":bool", ":int", ":float", ":null")):
            return yaml.SafeLoader("").construct_document(node)
        return node.value

    def _text(self, name: str, node: yaml.Node) -> str:
        """Return the text of the named setting's YAML scalar, or raise if it is not a scalar.

        A path is expanded and resolved from the study file's folder, unless it is a URL or a Hub
        id.
        """
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(node, f"{name} takes a plain value here.")
        text = str(node.value)
        if name not in _PATHS or "://" in text:
            return text
        text = self._expanded(text, node)
        path = self._folder / os.path.expanduser(text)
        is_on_the_hub = _HUB_ID.fullmatch(text) and not path.exists()
        is_public = text == open_ms.NAME and not (path / release.FILE).exists()
        return text if name == "items" and (is_on_the_hub or is_public) else os.path.normpath(path)

    def _value(self, name: str, node: yaml.Node) -> Any:
        if name in _LISTS:
            return tuple(self._text(name, each) for each in self.listed(node))
        if name == "request" and isinstance(node, yaml.MappingNode):
            try:
                return self._json(node)
            except (yaml.YAMLError, ValueError, LookupError, RecursionError):
                raise self.error(node, "request must hold only what JSON can.") from None
        if name == "model_args" and isinstance(node, yaml.MappingNode):
            return ",".join(f"{key.value}={self._text(name, value)}" for key, value in node.value)
        text = self._text(name, node)
        try:
            return TypeAdapter(bool).validate_python(text) if name in _SWITCHES else text
        except ValidationError as error:
            raise self.error(node, f"{name}: {explain(error)}.") from None

    def values(self, nodes: Mapping[str, yaml.Node]) -> dict[str, Any]:
        """Convert YAML nodes, by key, to a dict of settings' values.

        A null value is omitted, which turns a setting off.
        """
        given = {name: node for name, node in nodes.items() if not node.tag.endswith(":null")}
        values = {name: self._value(name, node) for name, node in given.items()}
        for name, backend in (("model", "backend"), ("judge", "judge_backend")):
            is_loaded_here = str(values.get(backend)).startswith(("hf", "vllm"))
            if is_loaded_here and name in values:
                folder = self._folder / self._expanded(values[name], given[name])
                values[name] = os.path.abspath(folder) if folder.is_dir() else values[name]
        return values

    def _further_judges(self, node: yaml.Node | None) -> dict[str, dict[str, Any]]:
        """Read the `judges` list, and return each judge's settings by the name of its folder."""
        found = {}
        for each in self.listed(node) if node else ():
            is_a_name = isinstance(each, yaml.ScalarNode)
            nodes = {"judge": each} if is_a_name else self.keys(each, JUDGE_SETTINGS)
            flags = dict.fromkeys(nodes) | self.values(nodes)  # a null is not inherited either
            if not flags.get("judge"):
                raise self.error(each, "name this judge, with `judge: NAME`.")
            with self.locating_errors(nodes, each):
                resolve(flags)
            if (name := _folder_name(public_name(str(flags["judge"])))) in found:
                raise self.error(each, f"the judge {name} is given twice.")
            found[name] = flags
        return found

    def entry(self, node: yaml.Node, top_level: Mapping[str, yaml.Node], out: Path) -> StudyModel:
        """Return the model for one entry of a study file's `models`, with its planned stages.

        The entry inherits the top-level settings.
        """
        is_a_name = isinstance(node, yaml.ScalarNode)
        own = {"model": node} if is_a_name else self.keys(node, _MODEL_KEYS)
        nodes = _overridden(top_level, own)
        judges = self._further_judges(nodes.pop("judges", None))
        flags = self.values(nodes)
        extra_values = {name: flags.pop(name) for name in _Extras.own(flags)}
        if "model" not in flags:
            raise self.error(node, "name the model on its server, with `model: NAME`.")
        name = flags.setdefault("name", public_name(flags["model"])).strip()
        own_out = flags.pop("out", None)
        folder = Path(own_out or out / "runs" / _folder_name(name))
        with self.locating_errors(nodes, node):
            extras = _Extras.resolve(**extra_values)
            # The study file decides on batch jobs, whatever a run folder recorded.
            config = resolve({"batch": False} | flags, RunFolder(folder))
            ablations = ablations_named(extras.ablations) if extras.ablations else []
            if (extras.series is None) != (extras.step is None):
                raise InputError("a series and a step go together.")
            if config.ablation and (ablations or extras.twins):
                raise InputError("a run with an ablation can have no ablations or twins itself.")
            if ablations and config.mode == "viewer":
                raise InputError("the viewer takes no ablations. Give this model `ablations: []`.")
            stages = plan(config, RunFolder(folder), ablations, judges, with_twins=extras.twins)
            for endpoint in endpoints_of(stages[0].jobs[0].config):
                self._check_one_server(nodes, endpoint)
        labels = Labels(extras.group, extras.series, extras.step)
        return StudyModel(name, folder, bool(own_out), stages, labels, extras.report)

    def _check_one_server(self, nodes: Mapping[str, yaml.Node], endpoint: Endpoint) -> None:
        """Raise if one line of the study file sends an API key to this server and another."""
        key = KEY_SETTINGS[endpoint.role]
        if endpoint.api_key_env:
            first = self._server_of_key.setdefault(nodes[key], endpoint.origin)
            if first != endpoint.origin:
                problem = f"this key would go to both {first} and {endpoint.origin}"
                raise self.error(nodes[key], f"{problem}. Give `{key}` in each model instead.")


def _clash(entry: StudyModel, other: StudyModel) -> str | None:
    """Describe a conflict in two models' names, folders or training steps, or return None."""
    if entry.name == other.name:
        return f"another model is called {entry.name}. Give each a `name`."
    if str(entry.folder.resolve()).casefold() == str(other.folder.resolve()).casefold():
        return f"{entry.name} and {other.name} would share {entry.folder}. Change a `name`."
    if entry.labels.series and entry.labels[1:] == other.labels[1:]:
        return f"{other.name} has that step of the series already."
    return None


def _document(path: Path) -> yaml.Node:
    try:
        text = read_text(path, MIB)
        for event in yaml.parse(text, yaml.SafeLoader):
            if (tag := getattr(event, "tag", None)) and not tag.startswith(_STANDARD_TAG):
                raise InputError(
                    f"{path}, line {event.start_mark.line + 1}: a study file cannot use the tag "
                    f"{tag[:60]}. Write $NAME in a path, and name a key's variable with "
                    "`api_key_env`."
                )
        node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: this is not YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML ({explain(error)[:200]}).") from None
    if node is None:
        raise InputError(f"{path} is empty. A study needs `out` and `models`.")
    return node


def read_study(path: Path) -> StudyFile:
    """Read and validate a study file, and plan the stages of each of its models."""
    reader, document = _Reader(path), _document(path)
    nodes = reader.keys(document, _TOP_LEVEL_KEYS)
    shared = {name: node for name, node in nodes.items() if name not in _STUDY_KEYS}
    own = reader.values({n: nodes[n] for n in nodes.keys() & _STUDY_KEYS - {"models"}})
    models = reader.listed(nodes["models"]) if "models" in nodes else []
    if not (models and "out" in own):
        raise InputError(f"{path} needs `out`, the study's folder, and a list of `models`.")
    entries: list[StudyModel] = []
    for node in models:
        entry = reader.entry(node, shared, Path(own["out"]))
        if clash := next(filter(None, (_clash(entry, other) for other in entries)), None):
            raise reader.error(node, clash)
        entries.append(entry)
    names, baseline = [entry.name for entry in entries], own.get("baseline")
    if baseline and baseline not in names:
        problem = f"no model is called {baseline}. Did you mean {_nearest(baseline, names)}?"
        raise reader.error(nodes["baseline"], problem)
    with reader.locating_errors(nodes, document):
        max_cost = RunConfig.resolve(max_cost=own.get("max_cost")).max_cost
    graded, readers = (list(map(Path, own.get(key, ()))) for key in ("graded", "readers"))
    out, shareable = Path(own["out"]), own.get("shareable", False)
    return StudyFile(
        out, entries, max_cost, max_cost, "max_cost" in own, baseline, graded, readers, shareable
    )
