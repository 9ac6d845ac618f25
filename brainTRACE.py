"""BrainTRACE for `datasets`, lm-eval and `evaluate`: the public Python names.

Importing this module also registers the dataset name, the lm-eval tasks and the backend.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from braintrace_eval import __version__
from braintrace_eval.config.choices import FUNCTION_BACKEND, AblationName, ModeName, ProtocolName
from braintrace_eval.core.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.evidence import ModelInput
from braintrace_eval.models.function import ModelFunction, code_hash, name_of
from braintrace_eval.plugins import hook as _hook
from braintrace_eval.plugins.metric import rewards
from braintrace_eval.runs import RunFolder
from braintrace_eval.runs import load_run as _load_run
from braintrace_eval.runs.config import resolve
from braintrace_eval.workflows.ablate import AblationResult
from braintrace_eval.workflows.plan import plan_run
from braintrace_eval.workflows.results import ComparisonResult, RunResult
from braintrace_eval.workflows.run import JobContext, execute, set_replies_aside
from braintrace_eval.workflows.score import score_files
from braintrace_eval.workflows.twins import ablate_or_twins

if TYPE_CHECKING:
    from braintrace_eval.plugins.builder import BrainTRACE

__all__ = [
    "METRIC",
    "TASKS",
    "AblationResult",
    "BrainTRACE",
    "BrainTraceError",
    "ComparisonResult",
    "IncompleteError",
    "InputError",
    "ModelInput",
    "RunResult",
    "__version__",
    "ablate",
    "compare",
    "load_run",
    "reward",
    "run",
    "score",
]

AnyPath = str | os.PathLike[str]
Tracks = str | Sequence[str]  # of broad, 3D and case

METRIC = os.path.join(_hook.shipped("metrics"), "brainTRACE")  # for `evaluate.load`
TASKS = _hook.shipped("tasks")  # for lm-eval's `--include_path`

_hook.install()


def __getattr__(name: str) -> Any:
    """Only the builder needs `datasets`, which takes seconds to import."""
    if name != "BrainTRACE":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from braintrace_eval.plugins.builder import BrainTRACE

    return BrainTRACE


def _given(arguments: Mapping[str, Any], *, without: Sequence[str]) -> dict[str, Any]:
    """A keyword of None is left to the run folder, the environment or the default, as a flag is."""
    return {k: v for k, v in arguments.items() if v is not None and k not in without}


def run(
    model: ModelFunction | str,
    *,
    out: AnyPath,
    name: str | None = None,
    resume: bool = False,
    items: AnyPath | None = None,
    scans: AnyPath | None = None,
    cache: AnyPath | None = None,
    workers: int | None = None,
    config: Tracks | None = None,
    sample: int | None = None,
    seed: int | None = None,
    item_ids: Sequence[str] | None = None,
    allow_missing: bool = False,
    protocol: ProtocolName | None = None,
    ablation: AblationName | None = None,
    image_cap: int | None = None,
    mode: ModeName | None = None,
    views: int | None = None,
    volumes: bool | None = None,
    system_prompt: AnyPath | None = None,
    show_columns: Sequence[str] | None = None,
    base_url: str | None = None,
    backend: str | None = None,
    model_args: str | None = None,
    api_key_env: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    reasoning_effort: str | None = None,
    request: Mapping[str, Any] | str | None = None,
    repeats: int | None = None,
    concurrency: int | None = None,
    retry_rejected: bool = False,
    batch: bool | None = None,
    no_wait: bool = False,
    price_in: float | None = None,
    price_out: float | None = None,
    image_tokens: int | None = None,
    judge: str | None = None,
    judge_url: str | None = None,
    judge_backend: str | None = None,
    judge_args: str | None = None,
    judge_api_key_env: str | None = None,
    judge_prompt: AnyPath | None = None,
    judge_concurrency: int | None = None,
    accept_judge: bool = False,
    judge_price_in: float | None = None,
    judge_price_out: float | None = None,
    max_cost: float | None = None,
    retries: int | None = None,
    timeout: float | None = None,
    local_only: bool = False,
    settle_pending: bool = False,
    metadata: AnyPath | None = None,
    report: bool = True,
) -> RunResult:
    """Evaluates a function, or a served model by its name. The keywords are `braintrace run`'s.

    `name` is what the run is called in the results, and a lambda needs one. If any instance is
    pending it raises `IncompleteError`, once all else is saved in `out`.

    Calling it again resumes a served model's run. A function is asked everything again, since its
    weights may have changed, and its earlier replies move to `out/replaced`. With `resume=True`,
    the function's saved replies are reused instead.
    """
    given, function = _given(locals(), without=("out", "resume", "report")), None
    if not isinstance(model, str):
        if not callable(model):
            raise InputError("The model must be a served model's name, or a function that answers.")
        function = model
        given |= {"model": given.pop("name", None) or name_of(model), "backend": FUNCTION_BACKEND}
    folder = RunFolder(os.fspath(out))
    stage = plan_run(resolve(given, folder, resumes=True), folder)
    sha256 = code_hash(function) if function and not name else None
    context = JobContext(function, sha256, writes_report=report)
    if function and not resume:
        set_replies_aside(stage, context)
    finished = execute(stage, context)
    try:
        finished.require_finished()
    except IncompleteError as error:
        advice = " Pass resume=True to reuse the function's saved replies." if function else ""
        raise IncompleteError(f"{error}{advice}") from None
    return RunResult(finished)


def load_run(folder: AnyPath) -> RunResult:
    """The result in a run folder, as it was last scored. A figure that is pending has no value."""
    return RunResult(_load_run(os.fspath(folder)))


def score(
    predictions: AnyPath | Sequence[AnyPath],
    *,
    out: AnyPath | None = None,
    name: str | None = None,
    model: str | None = None,
    prediction_field: str | None = None,
    export: AnyPath | None = None,
    answered_only: bool = False,
    items: AnyPath | None = None,
    scans: AnyPath | None = None,
    cache: AnyPath | None = None,
    config: Tracks | None = None,
    sample: int | None = None,
    seed: int | None = None,
    protocol: ProtocolName | None = None,
    ablation: AblationName | Literal["none"] | None = None,
    image_cap: int | None = None,
    system_prompt: AnyPath | None = None,
    judge: str | None = None,
    judge_url: str | None = None,
    judge_backend: str | None = None,
    judge_args: str | None = None,
    judge_api_key_env: str | None = None,
    judge_prompt: AnyPath | None = None,
    judge_concurrency: int | None = None,
    accept_judge: bool = False,
    judge_price_in: float | None = None,
    judge_price_out: float | None = None,
    max_cost: float | None = None,
    retries: int | None = None,
    timeout: float | None = None,
    local_only: bool = False,
    settle_pending: bool = False,
    metadata: AnyPath | None = None,
) -> RunResult:
    """Scores prediction files, a harness's logs or a run folder, as `braintrace score` does."""
    given = _given(locals(), without=("predictions", "out"))
    paths = [predictions] if isinstance(predictions, str | os.PathLike) else predictions
    finished = score_files(list(map(Path, paths)), Path(out) if out else None, given)
    finished.require_finished()
    return RunResult(finished)


def compare(
    *runs: AnyPath | Sequence[AnyPath],
    baseline: AnyPath | None = None,
    out: AnyPath | None = None,
    graded: Sequence[AnyPath] = (),
    shareable: bool = False,
) -> ComparisonResult:
    """Paired tests between runs, or of each against a `baseline`, as `braintrace compare` makes.

    With `out`, it also writes that command's page, tables and figures.
    """
    from braintrace_eval.workflows.compare import compare as compare_runs  # imports matplotlib

    listed = ([each] if isinstance(each, str | os.PathLike) else each for each in runs)
    paths = [Path(path) for each in listed for path in each]
    against, folder = Path(baseline) if baseline else None, Path(out) if out else None
    sheets = list(map(Path, graded))
    return ComparisonResult(compare_runs(paths, against, folder, sheets, shareable=shareable))


def ablate(
    run: AnyPath,
    *,
    model: ModelFunction | None = None,
    ablation: str | Sequence[str] | None = None,
    size: int | None = 120,
    matched: bool = False,
    twins: bool = False,
    sample: int | None = None,
    seed: int = 0,
    items: AnyPath | None = None,
    scans: AnyPath | None = None,
    cache: AnyPath | None = None,
    workers: int | None = None,
    allow_missing: bool = False,
    system_prompt: AnyPath | None = None,
    base_url: str | None = None,
    model_args: str | None = None,
    api_key_env: str | None = None,
    concurrency: int | None = None,
    batch: bool | None = None,
    price_in: float | None = None,
    price_out: float | None = None,
    image_tokens: int | None = None,
    max_cost: float | None = None,
    retries: int | None = None,
    timeout: float | None = None,
    local_only: bool = False,
    settle_pending: bool = False,
) -> AblationResult:
    """Asks a run's model again, as `braintrace ablate` does. `model` is its function, if any.

    A `size` of None takes every eligible item. `twins` takes every closed item, or a `sample`.
    """
    given = _given(locals(), without=("run", "model", "size"))
    return ablate_or_twins(_load_run(os.fspath(run)), given, size, model)


def reward(completions: Sequence[Any], reference: Sequence[str], **_: Any) -> list[float | None]:
    """The parsed choice as a reward for TRL: 1 or 0, and None for an item that has no options.

    `reference` is the column of that name, which `braintrace export --split train` writes.
    """
    return rewards(completions, reference)
