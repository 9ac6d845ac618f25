"""BrainTRACE for `datasets`, lm-eval and `evaluate`: the public Python names.

Importing this module also registers the dataset name, the lm-eval tasks and the backend.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from braintrace_eval import __version__
from braintrace_eval.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.evidence import ModelInput
from braintrace_eval.plugins import hook as _hook

if TYPE_CHECKING:
    from braintrace_eval.models.function import ModelFunction
    from braintrace_eval.plugins.builder import BrainTRACE

__all__ = [
    "METRIC",
    "TASKS",
    "BrainTRACE",
    "BrainTraceError",
    "IncompleteError",
    "InputError",
    "ModelInput",
    "__version__",
    "ablate",
    "reward",
    "run",
]

METRIC = os.path.join(_hook.shipped("metrics"), "brainTRACE")  # for `evaluate.load`
TASKS = _hook.shipped("tasks")  # for lm-eval's `--include_path`

_hook.install()


def __getattr__(name: str) -> Any:
    """Only the builder needs `datasets`, which takes seconds to import."""
    if name != "BrainTRACE":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from braintrace_eval.plugins.builder import BrainTRACE

    return BrainTRACE


def run(
    model: "ModelFunction | str",
    *,
    out: str | os.PathLike[str],
    name: str | None = None,
    config: str | Sequence[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Evaluates a function, or a served model by its name, as `braintrace run` does.

    `name` is what the run is called in the results, and a lambda needs one. The other keywords
    are that command's settings. Returns the content of `summary.json`. If any instance is pending
    it raises `IncompleteError`, once all else is saved in `out`; calling it again resumes.
    """
    from braintrace_eval.workflows.run import run_from_python

    return run_from_python(model, os.fspath(out), name, config, settings).as_json()


def ablate(
    run: str | os.PathLike[str],
    *,
    model: "ModelFunction | None" = None,
    size: int | None = 120,
    matched: bool = False,
    twins: bool = False,
    sample: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> dict[str, Any]:
    """As `braintrace ablate`; `model` is the run's function, if it had one.

    A `size` of None takes every eligible item. Returns the content of `ablations.json`.
    With `twins`, it takes every closed item or a `sample`, and returns that of `twins.json`.
    """
    from braintrace_eval.runs import RunFolder
    from braintrace_eval.workflows.ablate import ablate as ablate_run
    from braintrace_eval.workflows.twins import ablate_twins

    finished = RunFolder(os.fspath(run)).load()
    if twins:
        return ablate_twins(finished, settings, sample=sample, seed=seed, function=model).as_json()
    settings |= {"sample": sample} if sample else {}
    return ablate_run(
        finished, settings, size=size, matched=matched, seed=seed, function=model
    ).as_json()


def reward(completions: Sequence[Any], reference: Sequence[str], **_: Any) -> list[float | None]:
    """The parsed choice as a reward for TRL: 1 or 0, and None for an item that has no options.

    `reference` is the column of that name, which `braintrace export --split train` writes.
    """
    from braintrace_eval.plugins.reward import rewards

    return rewards(completions, reference)
