"""This import hook registers BrainTRACE with `datasets`, `evaluate` and lm-eval.

It makes the name brainTRACE work in each of those libraries with no other set-up, although none of
them has a plugin interface. A `.pth` file runs `install` when Python starts.
The hook then acts only when a module in `_PATCHES` is imported. At start-up it imports only modules
that Python has already loaded. If a library no longer has a name that a patch needs, that patch is
skipped.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

DATASET_NAME = "brainTRACE"

_EXTRAS = {"torch": "hf", "transformers": "hf", "accelerate": "hf", "vllm": "vllm", "ray": "vllm"}


def shipped(folder: str) -> str:
    """Return the path of a bundled folder, given its name: `tasks` or `metrics`.

    The folder is inside the package in an installed wheel, and beside the package in a clone.
    """
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    inside = os.path.join(package, folder)
    return inside if os.path.isdir(inside) else os.path.join(os.path.dirname(package), folder)


def _route_dataset(load: "Any") -> None:
    """Patch `datasets` so that the dataset name brainTRACE loads this package's builder."""
    from functools import wraps

    factory, module_type = load.dataset_module_factory, load.DatasetModule

    @wraps(factory)
    def dataset_module_factory(path: str, *args: "Any", **kwargs: "Any") -> "Any":
        if path == DATASET_NAME:
            return module_type("braintrace_eval.plugins.builder", DATASET_NAME, {})
        return factory(path, *args, **kwargs)

    load.dataset_module_factory = dataset_module_factory


def _include_tasks(manager: "Any") -> None:
    """Patch lm-eval's task manager to add the BrainTRACE tasks to the paths that it searches.

    Nothing is patched if the manager has no `include_path` argument.
    """
    from functools import wraps
    from inspect import signature

    initialise = manager.TaskManager.__init__
    if "include_path" not in signature(initialise).parameters:
        return

    @wraps(initialise)
    def with_our_tasks(*args: "Any", **kwargs: "Any") -> None:
        call = signature(initialise).bind(*args, **kwargs)
        given = call.arguments.get("include_path") or []
        # Our tasks come first, so that the user's own definitions override them.
        paths = given if isinstance(given, list | tuple) else [given]
        call.arguments["include_path"] = [shipped("tasks"), *paths]
        initialise(*call.args, **call.kwargs)

    manager.TaskManager.__init__ = with_our_tasks


def _register_backend(_: "Any") -> None:
    from lm_eval.api.registry import model_registry

    if "braintrace" not in model_registry:
        model_registry.register("braintrace", target="braintrace_eval.plugins.chat_backend:ChatLM")


def _explain_missing_extra(evaluator: "Any") -> None:
    """Patch lm-eval so that a backend's missing package gives an installation command.

    lm-eval's default backend needs torch, which the base installation does not include. Only
    evaluations of BrainTRACE tasks are affected.
    """
    from functools import wraps
    from inspect import signature

    evaluate = evaluator.simple_evaluate

    @wraps(evaluate)
    def simple_evaluate(*args: "Any", **kwargs: "Any") -> "Any":
        try:
            return evaluate(*args, **kwargs)
        except ModuleNotFoundError as error:
            given = signature(evaluate).bind(*args, **kwargs).arguments
            extra = _EXTRAS.get((error.name or "").partition(".")[0])
            if not (extra and DATASET_NAME in str(given.get("tasks"))):
                raise
            extra = "vllm" if str(given["model"]).startswith("vllm") else extra
            raise SystemExit(
                f"lm-eval's backend {given['model']} needs {error.name}. In braintrace-eval's "
                f'clone, run: pip install ".[{extra}]". Or ask a server, with --model braintrace '
                "--model_args model=NAME,base_url=URL."
            ) from None

    evaluator.simple_evaluate = simple_evaluate


def _route_metric(loading: "Any") -> None:
    """Patch `evaluate` so that the name brainTRACE loads this package's metric."""
    from functools import wraps

    factory = loading.evaluation_module_factory

    @wraps(factory)
    def evaluation_module_factory(path: str, *args: "Any", **kwargs: "Any") -> "Any":
        ours = os.path.join(shipped("metrics"), DATASET_NAME)
        return factory(ours if path == DATASET_NAME else path, *args, **kwargs)

    loading.evaluation_module_factory = evaluation_module_factory


_PATCHES = {
    "evaluate.loading": _route_metric,
    "datasets.load": _route_dataset,
    "lm_eval.tasks.manager": _include_tasks,
    "lm_eval.models": _register_backend,
    "lm_eval.evaluator": _explain_missing_extra,
}


def _patch(name: str, module: "Any") -> None:
    try:  # noqa: SIM105 (contextlib is not loaded yet)
        _PATCHES[name](module)
    except (AttributeError, ImportError, TypeError):
        pass  # the library has changed, and the hook must never break it for other uses


class _Finder:
    """This import finder makes Python patch a module in `_PATCHES` right after importing it.

    It locates no module itself: it wraps the loader that the other finders return.
    """

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _PATCHES:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """This loader runs a module through its original loader, and then patches the module."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(module.__name__, module)


def install() -> None:
    """Install the import hook once, and patch any target module that is already imported."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name in _PATCHES.keys() & sys.modules.keys():
        _patch(name, sys.modules[name])
