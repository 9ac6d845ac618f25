"""A study's YAML file, as the settings of its runs. An error names its line."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from braintrace_eval.errors import InputError, explain
from braintrace_eval.files import MIB, read_text
from braintrace_eval.models import ModelOptions
from braintrace_eval.models.options import Spending
from braintrace_eval.report.comparison import Labels
from braintrace_eval.report.formats import public_name
from braintrace_eval.settings import Options, Settings
from braintrace_eval.workflows.ablate import ablations_named
from braintrace_eval.workflows.run import RunSpec, spec_from


class _Extras(Options):
    """A model's keys that are no settings of its run."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    group: str | None = None
    series: str | None = None
    step: float | None = None
    ablations: tuple[str, ...] = ()
    twins: bool = False
    report: bool = True


_OF_A_RUN = {*Settings.model_fields, *ModelOptions.model_fields, "config", "metadata", "repeats"}
_OF_A_MODEL = {*_OF_A_RUN, *_Extras.model_fields, "settle_pending", "judges", "out"} - {
    "max_cost", "sampling_seed", "item_ids", "volumes",
}  # fmt: skip
_OF_THE_STUDY = {"out", "models", "max_cost", "baseline", "graded", "readers", "shareable"}
_AT_THE_TOP = _OF_THE_STUDY | _OF_A_MODEL - {"name", "step"}
_OF_A_JUDGE = {name for name in _OF_A_MODEL if "judge" in name} - {"judges"}
_SWITCHES = {"settle_pending", "shareable"} | {
    name
    for options in (Settings, ModelOptions, _Extras)
    for name, field in options.model_fields.items()
    if field.annotation is bool
}
_LISTS = ("config", "show_columns", "ablations", "graded", "readers")
_PATHS = (
    "out", "cache", "system_prompt", "judge_prompt", "metadata", "scans", "items", "graded",
    "readers",
)  # fmt: skip
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(@.+)?")


class Entry(NamedTuple):
    """One model of a study."""

    name: str
    folder: Path
    has_own_out: bool
    spec: RunSpec
    flags: Mapping[str, Any]  # as they were given
    labels: Labels
    ablations: list[str]
    twins: bool
    judges: Mapping[str, Mapping[str, Any]]  # further judges' flags, by their folders' names
    report: bool


class Study(NamedTuple):
    out: Path
    entries: list[Entry]
    max_cost: float | None
    baseline: str | None
    graded: list[Path]
    readers: list[Path]  # their run folders
    shareable: bool


def _nearest(word: str, known: Collection[str]) -> str:
    return get_close_matches(word.lower(), sorted(known), 1, cutoff=0)[0]


def in_a_studys_words(message: str) -> str:
    """A message that was written for `run`, with the file's keys in place of its flags."""

    def as_key(flag: re.Match[str]) -> str:
        key = flag[1].replace("-", "_")
        if key not in _AT_THE_TOP | _OF_A_MODEL:
            return flag[0]
        return f"`{key}: true`" if key in _SWITCHES else f"`{key}`"

    as_it_was = message.replace("Leave those out to resume it", "Change those back to resume it")
    return re.sub(r"(?<![\w`-])--([a-z][a-z-]*)", as_key, as_it_was)


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.+@-]+", "-", name).strip(".-")[:80] or "model"


class _Reader:
    """Values stay text until a setting reads them, so that a name such as 1.10 or no is kept."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, path.parent

    def error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self._path}, line {node.start_mark.line + 1}: {problem}")

    @contextmanager
    def blaming(self, nodes: Mapping[str, yaml.Node], whole: yaml.Node) -> Iterator[None]:
        """Gives an error the line of the first key that it names."""
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self._path}, line"):
                raise
            words = re.findall(r"[a-z_]+", str(error).replace("-", "_").replace("__", " "))
            node = next((nodes[word] for word in words if word in nodes), whole)
            raise self.error(node, str(error)) from None

    def keys(self, node: yaml.Node, known: Collection[str]) -> dict[str, yaml.Node]:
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
            elif name in _AT_THE_TOP | _OF_A_MODEL:
                place = "to the whole study" if name in _OF_THE_STUDY else "to a model"
                raise self.error(key, f"{name} belongs {place}, and not here.")
            else:
                nearest = _nearest(name, known)
                raise self.error(key, f"there is no key {name[:60]!r}. Did you mean {nearest}?")
        return merged | found

    def listed(self, node: yaml.Node) -> list[yaml.Node]:
        if node.tag.endswith(":null"):
            return []
        return node.value if isinstance(node, yaml.SequenceNode) else [node]

    def _text(self, name: str, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(node, f"{name} takes a plain value here.")
        text = str(node.value)
        if name not in _PATHS or "://" in text:
            return text
        path = self._folder / os.path.expanduser(text)
        is_on_the_hub = name == "items" and _HUB_ID.fullmatch(text) and not path.exists()
        return text if is_on_the_hub else os.path.normpath(path)

    def _value(self, name: str, node: yaml.Node) -> Any:
        if name in _LISTS:
            return tuple(self._text(name, each) for each in self.listed(node))
        if name == "request" and isinstance(node, yaml.MappingNode):
            return yaml.SafeLoader("").construct_document(node)
        if name == "model_args" and isinstance(node, yaml.MappingNode):
            return ",".join(f"{key.value}={self._text(name, value)}" for key, value in node.value)
        text, kind = self._text(name, node), bool if name in _SWITCHES else int
        try:
            return (
                TypeAdapter(kind).validate_python(text) if name in {*_SWITCHES, "repeats"} else text
            )
        except ValidationError as error:
            raise self.error(node, f"{name}: {explain(error)}.") from None

    def values(self, nodes: Mapping[str, yaml.Node]) -> dict[str, Any]:
        """An empty value is as good as none, and so lifts one that is given at the top."""
        given = {name: node for name, node in nodes.items() if not node.tag.endswith(":null")}
        values = {name: self._value(name, node) for name, node in given.items()}
        for name, backend in (("model", "backend"), ("judge", "judge_backend")):
            is_loaded_here = str(values.get(backend)).startswith(("hf", "vllm"))
            if is_loaded_here and name in values and (self._folder / values[name]).is_dir():
                values[name] = os.path.abspath(self._folder / values[name])
        return values

    def _further_judges(self, node: yaml.Node | None) -> dict[str, dict[str, Any]]:
        found = {}
        for each in self.listed(node) if node else ():
            is_a_name = isinstance(each, yaml.ScalarNode)
            nodes = {"judge": each} if is_a_name else self.keys(each, _OF_A_JUDGE)
            flags = self.values(nodes)
            if "judge" not in flags:
                raise self.error(each, "name this judge, with `judge: NAME`.")
            with self.blaming(nodes, each):
                spending, others = Spending.separate(flags)
                Spending.resolve(**spending)
                Settings.resolve(**others)
            if (name := _folder_name(public_name(flags["judge"]))) in found:
                raise self.error(each, f"the judge {name} is given twice.")
            found[name] = flags
        return found

    def entry(self, node: yaml.Node, at_the_top: Mapping[str, yaml.Node], out: Path) -> Entry:
        is_a_name = isinstance(node, yaml.ScalarNode)
        nodes = {**at_the_top, **({"model": node} if is_a_name else self.keys(node, _OF_A_MODEL))}
        judges = self._further_judges(nodes.pop("judges", None))
        of_entry, flags = _Extras.separate(self.values(nodes))
        if "model" not in flags:
            raise self.error(node, "name the model on its server, with `model: NAME`.")
        name = flags.setdefault("name", public_name(flags["model"])).strip()
        own_out = flags.pop("out", None)
        folder = Path(own_out or out / "runs" / _folder_name(name))
        with self.blaming(nodes, node):
            extras, spec = _Extras.resolve(**of_entry), spec_from(flags, None)
            ablations = ablations_named(extras.ablations) if extras.ablations else []
            if (extras.series is None) != (extras.step is None):
                raise InputError("a series and a step go together.")
            if spec.settings.ablation and (ablations or extras.twins):
                raise InputError("a run with an ablation can have no ablations or twins itself.")
            if ablations and spec.settings.mode == "viewer":
                raise InputError("the viewer takes no ablations. Give this model `ablations: []`.")
        labels = Labels(extras.group, extras.series, extras.step)
        return Entry(
            name,
            folder,
            bool(own_out),
            spec,
            flags,
            labels,
            ablations,
            extras.twins,
            judges,
            extras.report,
        )


def _clash(entry: Entry, other: Entry) -> str | None:
    if entry.name == other.name:
        return f"another model is called {entry.name}. Give each a `name`."
    if str(entry.folder.resolve()).casefold() == str(other.folder.resolve()).casefold():
        return f"{entry.name} and {other.name} would share {entry.folder}. Change a `name`."
    if entry.labels.series and entry.labels[1:] == other.labels[1:]:
        return f"{other.name} has that step of the series already."
    return None


def _document(path: Path) -> yaml.Node:
    try:
        node: yaml.Node | None = yaml.compose(read_text(path, MIB), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: this is not YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML ({explain(error)[:200]}).") from None
    if node is None:
        raise InputError(f"{path} is empty. A study needs `out` and `models`.")
    return node


def read_study(path: Path) -> Study:
    reader, document = _Reader(path), _document(path)
    nodes = reader.keys(document, _AT_THE_TOP)
    shared = {name: node for name, node in nodes.items() if name not in _OF_THE_STUDY}
    own = reader.values({n: nodes[n] for n in nodes.keys() & _OF_THE_STUDY - {"models"}})
    models = reader.listed(nodes["models"]) if "models" in nodes else []
    if not (models and "out" in own):
        raise InputError(f"{path} needs `out`, the study's folder, and a list of `models`.")
    entries: list[Entry] = []
    for node in models:
        entry = reader.entry(node, shared, Path(own["out"]))
        if clash := next(filter(None, (_clash(entry, other) for other in entries)), None):
            raise reader.error(node, clash)
        entries.append(entry)
    names, baseline = [entry.name for entry in entries], own.get("baseline")
    if baseline and baseline not in names:
        problem = f"no model is called {baseline}. Did you mean {_nearest(baseline, names)}?"
        raise reader.error(nodes["baseline"], problem)
    with reader.blaming(nodes, document):
        max_cost = Spending.resolve(max_cost=own.get("max_cost")).max_cost
    graded, readers = (list(map(Path, own.get(key, ()))) for key in ("graded", "readers"))
    return Study(
        Path(own["out"]), entries, max_cost, baseline, graded, readers, own.get("shareable", False)
    )
