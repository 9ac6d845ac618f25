"""Makes `load_dataset("brainTRACE")` and `lm_eval --tasks brainTRACE` work as typed.

Neither library has a plugin interface. A `.pth` file runs `install` when Python starts, and this
module then acts only if one of the modules in `_PATCHES` is imported. It imports only what
Python has already loaded, and does nothing where a name that it needs has gone.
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
    """`tasks` or `metrics`: inside the package in a wheel, and beside it in a clone."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    inside = os.path.join(package, folder)
    return inside if os.path.isdir(inside) else os.path.join(os.path.dirname(package), folder)


def _route_dataset(load: "Any") -> None:
    from functools import wraps

    factory, module_type = load.dataset_module_factory, load.DatasetModule

    @wraps(factory)
    def dataset_module_factory(path: str, *args: "Any", **kwargs: "Any") -> "Any":
        if path == DATASET_NAME:
            return module_type("braintrace_eval.plugins.builder", DATASET_NAME, {})
        return factory(path, *args, **kwargs)

    load.dataset_module_factory = dataset_module_factory


def _include_tasks(manager: "Any") -> None:
    from functools import wraps
    from inspect import signature

    initialise = manager.TaskManager.__init__
    if "include_path" not in signature(initialise).parameters:
        return

    @wraps(initialise)
    def with_our_tasks(*args: "Any", **kwargs: "Any") -> None:
        call = signature(initialise).bind(*args, **kwargs)
        given = call.arguments.get("include_path") or []
        # Ours come first, so that the user's own definitions override them.
        paths = given if isinstance(given, list | tuple) else [given]
        call.arguments["include_path"] = [shipped("tasks"), *paths]
        initialise(*call.args, **call.kwargs)

    manager.TaskManager.__init__ = with_our_tasks


def _register_backend(_: "Any") -> None:
    from lm_eval.api.registry import model_registry

    if "braintrace" not in model_registry:
        model_registry.register("braintrace", target="braintrace_eval.plugins.chat_backend:ChatLM")


def _name_what_is_lacking(evaluator: "Any") -> None:
    """lm-eval's default backend needs torch, which our base install leaves out."""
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


_PATCHES = {
    "datasets.load": _route_dataset,
    "lm_eval.tasks.manager": _include_tasks,
    "lm_eval.models": _register_backend,
    "lm_eval.evaluator": _name_what_is_lacking,
}


def _patch(name: str, module: "Any") -> None:
    try:  # noqa: SIM105 (contextlib is not loaded yet)
        _PATCHES[name](module)
    except (AttributeError, ImportError, TypeError):
        pass  # the library has changed; its own users must not notice us


class _Finder:
    """Finds nothing itself: it adds our patch to the loader that the other finders give."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _PATCHES:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(module.__name__, module)


def install() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name in _PATCHES.keys() & sys.modules.keys():
        _patch(name, sys.modules[name])
