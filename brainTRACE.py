"""This module is the public Python interface of BrainTRACE.

`run` evaluates a model, and `score` scores answers that you already have. `load_run`, `compare` and
`ablate` analyse finished runs. `reward` and `ValidationCallback` are for training.

Importing the module also registers the dataset `brainTRACE` with `datasets`, the metric with
`evaluate`, and the tasks and the backend `braintrace` with lm-eval.
"""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from braintrace_eval import __version__
from braintrace_eval.config.choices import (
    FUNCTION_BACKEND,
    AblationName,
    ModeName,
    ProtocolName,
    SplitName,
)
from braintrace_eval.core.errors import BrainTraceError, IncompleteError, InputError
from braintrace_eval.evidence import ModelInput
from braintrace_eval.evidence.labels import ImageLabel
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
    from braintrace_eval.workflows.validation import ValidationCallback as ValidationCallback

__all__ = [
    "METRIC",
    "TASKS",
    "AblationResult",
    "BrainTRACE",
    "BrainTraceError",
    "ComparisonResult",
    "ImageLabel",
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
Tracks = str | Sequence[str]  # one or more of "broad", "3D" and "case"
Names = str | Sequence[str]  # one or more levels, or one or more templates

METRIC = os.path.join(_hook.shipped("metrics"), "brainTRACE")
"""This is the path of the metric, to pass to `evaluate.load` if the hook is off."""

TASKS = _hook.shipped("tasks")
"""This is the folder of the lm-eval tasks, to pass to `--include_path` if the hook is off."""

_IMPORTED_LATE = {
    "BrainTRACE": "braintrace_eval.plugins.builder",
    "ValidationCallback": "braintrace_eval.workflows.validation",
}

_hook.install()


def __getattr__(name: str) -> Any:
    """Import `BrainTRACE` and `ValidationCallback` on first use.

    Only they need `datasets` and torch, which take seconds to import.
    """
    if name not in _IMPORTED_LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_IMPORTED_LATE[name]), name)


def _given(arguments: Mapping[str, Any], *, without: Sequence[str]) -> dict[str, Any]:
    """Return the keywords that are not None, except those named in `without`.

    Like an omitted flag, a keyword of None takes its value from the environment, the run folder or
    the default.
    """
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
    split: SplitName | None = None,
    config: Tracks | None = None,
    levels: Names | None = None,
    templates: Names | None = None,
    sample: int | None = None,
    seed: int | None = None,
    item_ids: Sequence[str] | None = None,
    allow_missing: bool = False,
    protocol: ProtocolName | None = None,
    ablation: AblationName | None = None,
    image_cap: int | None = None,
    legend: bool = False,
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
    batch_size: int | None = None,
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
    """Evaluate a model on BrainTRACE, and save its replies and scores in a run folder.

    This renders the images, asks the model, has a judge grade the open-ended answers, and computes
    the scores. It does what the command `braintrace run` does.

    Calling it again with the same `out` resumes a named model's run, and reuses the saved replies.
    A function is asked everything again, because its weights may have changed, and its earlier
    replies move to `out/replaced`. Pass `resume=True` to reuse a function's saved replies instead.

    A keyword that is None counts as not given. For a resumed run, the settings that the run folder
    has recorded replace most of the defaults below. API keys are read from the environment:
    `OPENAI_API_KEY` or `ANTHROPIC_API_KEY` for those providers, and `BRAINTRACE_MODEL_KEY` and
    `BRAINTRACE_JUDGE_KEY` for other servers.

    Args:
        model: The model to evaluate. A string is the model's name on its server, or a checkpoint
            for an lm-eval backend. A function takes a `ModelInput` and returns the reply as text.
            In viewer mode it may instead return the arguments of a view as a dict, or a list of
            such dicts. If the function raises an exception, that instance is pending.
        out: The run folder. It is created if it does not exist.
        name: The run's name in tables and pages. For a function, it also identifies the model in
            the run folder, and a lambda or a `functools.partial` must have one. Default: the name
            of the model or function.
        resume: Whether to reuse a function's saved replies. A named model's run is always resumed.
            Default: False.
        items: The item list: `"open-ms"`, a folder, a parquet file, or a Hub id with an optional
            `@revision`. Default: `BRAINTRACE_ITEMS`, or else the released list.
        scans: The scans: a copy of MR-RATE-coreg (a folder or an `hf://` URL), a BIDS or DICOM
            folder, or a table of files. They are not needed if the cache has every image.
            Default: `BRAINTRACE_SCANS`.
        cache: The folder for rendered images and the judge's verdicts. Default: `BRAINTRACE_CACHE`,
            or else `$HF_HOME/braintrace`.
        workers: The number of threads that read MRI volumes. Default: one per CPU core.
        split: The split of a built item list: `"test"`, `"validation"` or `"train"`. Default:
            `"test"`.
        config: The track to evaluate, or a list of tracks: `"broad"`, `"3D"` or `"case"`.
            Default: all three.
        levels: The levels of the questions to use, such as `["L3", "L4"]`. Default: all levels.
        templates: The templates of the questions to use, such as `["L3.1"]`. Default: all
            templates.
        sample: The number of items to draw at random from each track. Default: all items.
        seed: The seed of the random choices, such as the sample and the order of patients.
            Default: 0.
        item_ids: The ids of the only items to evaluate. Default: all items.
        allow_missing: Whether to exclude items whose MRI studies are missing or damaged.
            Default: False.
        protocol: How scans become images: `"corrected"`, or `"paper"` to reproduce the authors'
            images with their faults. Default: `BRAINTRACE_PROTOCOL`, or else `"corrected"`.
        ablation: A change to the model's input. `"latest_only"`, `"t2_only"` and `"no_image"`
            withhold images, and `"rotated"` reorders the options. `"reversed"`, `"mirrored"`,
            `"other_patient"` and `"unchanged"` are the twins that `ablate` describes. Instances
            that the change does not fit are excluded. Default: the full input.
        image_cap: The largest number of images per instance, or per chat in a conversation.
            Default: 16.
        legend: Whether to send all images first, and then a legend of their labels.
            Default: False, so protocol `"corrected"` puts each label directly before its image.
        mode: How the model is asked. `"single"` sends one request per instance, as in the paper.
            `"conversation"` asks each case as one chat. `"viewer"` lets the model request slices
            with a tool. Default: `"single"`.
        views: The largest number of slices that the model may request per instance, from 1 to 100.
            This needs `mode="viewer"`. Default: 16.
        volumes: Whether a function also gets `ModelInput.volume` in the 3D and case tracks. It is a
            float16 array of shape (sequence, study, 128, 128, 64), in RAS orientation.
            Default: False.
        system_prompt: A file with the model's system prompt. Default: the built-in prompt.
        show_columns: Further columns of the item list to add to the prompt. Default: none.
        base_url: The URL of the model's server, such as `"http://localhost:8000/v1"`. Default: the
            provider's API.
        backend: How a named model is reached: `"anthropic"`, or an lm-eval backend such as
            `"hf-multimodal"` or `"vllm-vlm"`. Default: `"braintrace"`, which is for OpenAI and
            compatible servers.
        model_args: The arguments of an lm-eval backend, as `"name=value,name=value"`.
            Default: none.
        api_key_env: The name of the environment variable that holds the model's API key.
            Default: `BRAINTRACE_MODEL_KEY`, or the provider's own variable.
        max_tokens: The longest reply in tokens, including reasoning. Default: 2048.
        temperature: The sampling temperature. Default: 0.
        reasoning_effort: The effort to ask of a reasoning model, such as `"low"`, `"medium"` or
            `"high"`. Default: the model's own.
        request: Further fields for each request to a server, as a mapping or as JSON text, such as
            `{"top_p": 0.9}`. Default: none.
        repeats: The number of times to repeat the run, from 1 to 100. Each repeat has its own seed,
            and the results are pooled. Default: 1.
        batch_size: The largest number of inputs in one call of a function. With it, the function
            takes a list of inputs, and returns a list of replies in the same order. Default: the
            function takes one input.
        concurrency: The largest number of requests to the model at once. Default: 8 for a server,
            and 1 for a function, which is then called on your own thread.
        retry_rejected: Whether to resend the requests that a content filter refused.
            Default: False.
        batch: Whether to use the provider's batch API, which costs half as much and can take a day.
            Default: False.
        no_wait: Whether to submit or collect batch jobs without waiting for them. `IncompleteError`
            is raised while jobs remain. This needs `batch`. Default: False.
        price_in: The model's price in US dollars per million input tokens. Give it together with
            `price_out`. Default: the provider's listed price.
        price_out: The model's price in US dollars per million output tokens. Default: the
            provider's listed price.
        image_tokens: The number of tokens that one image counts as in the cost limit. Default: the
            known count for the model's family.
        judge: The judge of the open-ended answers: a model's name, `"paper"` for the paper's judge,
            `"keywords"` for offline keyword matching, or `"none"` to leave them unjudged.
            Default: `BRAINTRACE_JUDGE`, or else the run folder's judge, or else
            `"gpt-5.4-mini-2026-03-17"` for the released list. For any other list, you must name a
            judge.
        judge_url: The URL of the judge's server. Default: `BRAINTRACE_JUDGE_URL`, or else the
            provider's API.
        judge_backend: How the judge is reached: `"openai"` or `"anthropic"` for a server, and
            `"hf"` or `"vllm"` to load it in this process. Default: `"openai"`.
        judge_args: The arguments of an `"hf"` or `"vllm"` judge, as `"name=value,name=value"`.
            Default: none.
        judge_api_key_env: The name of the environment variable that holds the judge's API key.
            Default: `BRAINTRACE_JUDGE_KEY`, or the provider's own variable.
        judge_prompt: A file with the judge's prompt. Default: the built-in prompt.
        judge_concurrency: The largest number of requests to the judge at once. Default: 8.
        accept_judge: Whether to continue if the judge fails its trial, a short test on answers with
            known verdicts. That judge's scores are labelled, and never ranked. Default: False,
            unless `BRAINTRACE_ACCEPT_JUDGE` turns it on.
        judge_price_in: The judge's price in US dollars per million input tokens. Give it together
            with `judge_price_out`. Default: the provider's listed price.
        judge_price_out: The judge's price in US dollars per million output tokens. Default: the
            provider's listed price.
        max_cost: The limit on the run folder's total cost over all calls, in US dollars. A request
            that could exceed the limit is not sent. The folder records the limit, and `math.inf`
            removes it. Default: no limit.
        retries: The number of times to retry a request after a rate limit, time-out or outage.
            Default: 4.
        timeout: The time to wait for each reply, in seconds. Default: 600.
        local_only: Whether to refuse to send images or text to another machine. False does not
            override `BRAINTRACE_LOCAL_ONLY`. Default: False.
        settle_pending: Whether an instance counts as incorrect if its request was sent and kept
            failing. An instance that was never asked stays pending. Default: False.
        metadata: MR-RATE's metadata, as a folder or a file. It adds results by scanner vendor,
            field strength, age and sex. Default: none.
        report: Whether to write `report.html` in the run folder. Default: True.

    Returns:
        The scored run. It is a dict with the content of `summary.json`. Its `headline` has the main
        scores, as fractions from 0 to 1, and `to_pandas()` gives a row for each instance. You can
        pass the result wherever a run folder's path is expected.

    Raises:
        InputError: A setting or an input is wrong, the judge failed its trial, or `out` holds a run
            with settings that cannot change.
        IncompleteError: Some instances are pending, for example after failed requests or at the
            cost limit. All finished work is saved in `out`. Call `run` again to continue, with
            `resume=True` for a function.

    Example:
        ```python
        import brainTRACE

        def answer(given: brainTRACE.ModelInput) -> str:
            # Call your model with given.system_prompt, given.images and given.prompt.
            return "A"

        result = brainTRACE.run(answer, out="runs/a", config="3D", sample=5, judge="none")
        print(result.headline["closed_3d_parsed"].value)
        ```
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
    """Load the scores and records of a run from its run folder.

    Nothing is asked or scored again. A score that has a pending instance has the value None.

    Args:
        folder: A run folder that has been scored, or the folder of a run with repeats.

    Returns:
        The run as it was last scored. It is a dict with the content of `summary.json`. Its
        `headline` has the main scores, as fractions from 0 to 1, and `to_pandas()` gives a row for
        each instance. You can pass the result wherever a run folder's path is expected.

    Raises:
        InputError: The folder is not a scored run folder, or its repeats are not pooled yet.

    Example:
        ```python
        import brainTRACE

        rows = brainTRACE.load_run("runs/a").to_pandas()
        print(rows.groupby("level")["verdict"].mean())
        ```
    """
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
    split: SplitName | None = None,
    config: Tracks | None = None,
    levels: Names | None = None,
    templates: Names | None = None,
    sample: int | None = None,
    seed: int | None = None,
    allow_missing: bool = False,
    protocol: ProtocolName | None = None,
    ablation: AblationName | Literal["none"] | None = None,
    image_cap: int | None = None,
    legend: bool = False,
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
    """Score answers that you already have, and save the result in a run folder.

    This does what the command `braintrace score` does. Only the judge is sent requests. An instance
    that has no answer counts as incorrect, unless `config`, `sample`, `export` or `answered_only`
    excludes it.

    `model`, `protocol`, `ablation`, `image_cap` and `system_prompt` only declare how the answers
    were made. A keyword that is None counts as not given. When you score a run folder, the settings
    that it has recorded replace most of the defaults below.

    Args:
        predictions: The path of the answers, or a list of paths. These can be prediction files
            (such as JSON Lines or CSV), folders of them, logs of a harness such as Inspect or
            lm-eval, or one run folder.
        out: The run folder to write. Default: a run folder is scored in place, and any other input
            needs `out`.
        name: The run's name in tables and pages. Default: the model's name.
        model: The name of the model that answered. Default: the name in the input, if any.
        prediction_field: The field or column that has the model's replies. Default: it is detected.
        export: The folder from `braintrace export` that the model answered. It supplies the
            instances and the settings. Default: none.
        answered_only: Whether to score only the instances that have an answer, which gives a
            partial result. Default: False.
        items: The item list: `"open-ms"`, a folder, a parquet file, or a Hub id with an optional
            `@revision`. Default: `BRAINTRACE_ITEMS`, or else the released list.
        scans: The scans, which are optional here. With local scans and a declared `protocol`,
            instances that have no images are marked `no_evidence`. Default: `BRAINTRACE_SCANS`.
        cache: The folder for rendered images and the judge's verdicts. Default: `BRAINTRACE_CACHE`,
            or else `$HF_HOME/braintrace`.
        split: The split of a built item list: `"test"`, `"validation"` or `"train"`. Default:
            `"test"`.
        config: The track to score, or a list of tracks: `"broad"`, `"3D"` or `"case"`. Default: all
            three.
        levels: The levels of the questions to use, such as `["L3", "L4"]`. Default: all levels.
        templates: The templates of the questions to use, such as `["L3.1"]`. Default: all
            templates.
        sample: The number of items to draw at random from each track. Default: all items.
        seed: The seed of the sample. Default: 0.
        allow_missing: Whether the list `"open-ms"` may lack patients. Default: False.
        protocol: The protocol of the model's images: `"corrected"` or `"paper"`. Default: what a
            log, an export or a run folder records, or else `BRAINTRACE_PROTOCOL`, or else unknown.
        ablation: The ablation of the model's input, as in `run`, or `"none"` for the full input.
            Default: what a log, an export or a run folder records, or else unknown.
        image_cap: The largest number of images that was allowed per instance. Default: what a log,
            an export or a run folder records, or else unknown.
        legend: Whether the model got all images first and then a legend of their labels, under
            protocol `"corrected"`. Default: False, unless a log or an export records that it did.
        system_prompt: A file with the model's system prompt, or `"default"` for the built-in
            prompt. Default: what a log, an export or a run folder records, or else unknown.
        judge: The judge of the open-ended answers: a model's name, `"paper"` for the paper's judge,
            `"keywords"` for offline keyword matching, or `"none"` to leave them unjudged.
            Default: `BRAINTRACE_JUDGE`, or else the run folder's judge, or else
            `"gpt-5.4-mini-2026-03-17"` for the released list. For any other list, you must name a
            judge.
        judge_url: The URL of the judge's server. Default: `BRAINTRACE_JUDGE_URL`, or else the
            provider's API.
        judge_backend: How the judge is reached: `"openai"` or `"anthropic"` for a server, and
            `"hf"` or `"vllm"` to load it in this process. Default: `"openai"`.
        judge_args: The arguments of an `"hf"` or `"vllm"` judge, as `"name=value,name=value"`.
            Default: none.
        judge_api_key_env: The name of the environment variable that holds the judge's API key.
            Default: `BRAINTRACE_JUDGE_KEY`, or the provider's own variable.
        judge_prompt: A file with the judge's prompt. Default: the built-in prompt.
        judge_concurrency: The largest number of requests to the judge at once. Default: 8.
        accept_judge: Whether to continue if the judge fails its trial, a short test on answers with
            known verdicts. That judge's scores are labelled, and never ranked. Default: False,
            unless `BRAINTRACE_ACCEPT_JUDGE` turns it on.
        judge_price_in: The judge's price in US dollars per million input tokens. Give it together
            with `judge_price_out`. Default: the provider's listed price.
        judge_price_out: The judge's price in US dollars per million output tokens. Default: the
            provider's listed price.
        max_cost: The limit on the run folder's total cost over all calls, in US dollars. A request
            that could exceed the limit is not sent. The folder records the limit, and `math.inf`
            removes it. Default: no limit.
        retries: The number of times to retry a request after a rate limit, time-out or outage.
            Default: 4.
        timeout: The time to wait for each reply, in seconds. Default: 600.
        local_only: Whether to refuse to send images or text to another machine. False does not
            override `BRAINTRACE_LOCAL_ONLY`. Default: False.
        settle_pending: Whether an instance counts as incorrect if its request was sent and kept
            failing. An instance that was never asked stays pending. Default: False.
        metadata: MR-RATE's metadata, as a folder or a file. It adds results by scanner vendor,
            field strength, age and sex. Default: none.

    Returns:
        The scored run. It is a dict with the content of `summary.json`. Its `headline` has the main
        scores, as fractions from 0 to 1, and `to_pandas()` gives a row for each instance. You can
        pass the result wherever a run folder's path is expected.

    Raises:
        InputError: A setting is wrong, the answers cannot be read or do not match the item list,
            the judge failed its trial, or `out` holds other answers.
        IncompleteError: Some instances are pending, because the judge gave no verdict or the input
            has an error in place of a reply. The other results are saved.

    Example:
        ```python
        import brainTRACE

        result = brainTRACE.score("runs/a", out="runs/a-judged", judge="keywords")
        print(result["counts"])
        ```
    """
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
    levels: Names | None = None,
    templates: Names | None = None,
    shareable: bool = False,
) -> ComparisonResult:
    """Compare runs on the instances that they share, with paired statistical tests.

    This does what the command `braintrace compare` does. The runs must use the same item list. Each
    test is a sign-flip test over patients, with Holm's correction among the tests of one score.

    Args:
        *runs: The run folders or results to compare, as separate arguments or as lists. There must
            be at least two, counting `baseline`. The folder of a `ValidationCallback` stands for
            all of its run folders.
        baseline: A run folder or result to test each other run against. Default: every pair of runs
            is tested.
        out: The folder for the comparison's page, tables and figures. Default: nothing is written.
        graded: Sheets from `braintrace agreement sheet` that reviewers have graded, one per
            reviewer. With `out`, a table compares the judges with those reviewers. Default: none.
        levels: The levels of the questions to use, such as `["L3", "L4"]`. Default: all levels.
        templates: The templates of the questions to use, such as `["L3.1"]`. Default: all
            templates.
        shareable: Whether to omit images, all text from radiology reports and local paths, so that
            the output can be shared. Default: False.

    Returns:
        The comparison, which is a dict with the keys `differences`, `ranks` and `notes`. Its
        attribute `differences` has the paired tests, and `ranks` has each run's rank on each score.
        `to_pandas()` gives a row for each instance of each run.

    Raises:
        InputError: There are fewer than two runs, a folder is not a scored run, the runs use
            different item lists, or they have no finished instances in common.

    Example:
        ```python
        import brainTRACE

        other = brainTRACE.run(
            lambda _: "B", name="always-b", out="runs/b", config="3D", sample=5, judge="none"
        )
        comparison = brainTRACE.compare("runs/a", other)
        print(comparison.differences[0].p_holm)
        ```
    """
    from braintrace_eval.workflows.compare import compare as compare_runs  # imports matplotlib

    listed = ([each] if isinstance(each, str | os.PathLike) else each for each in runs)
    paths = [Path(path) for each in listed for path in each]
    against, folder = Path(baseline) if baseline else None, Path(out) if out else None
    sheets = list(map(Path, graded))
    wanted = {"levels": levels, "templates": templates}
    return ComparisonResult(
        compare_runs(paths, against, folder, sheets, wanted, shareable=shareable)
    )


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
    batch_size: int | None = None,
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
    """Test whether a model's answers depend on the images, by asking again with changed input.

    This does what the command `braintrace ablate` does, on the multiple-choice items of a finished
    run. The new replies and the results are saved in that run's folder. Of a run with repeats, only
    the first repeat is used.

    An ablation withholds images or reorders the options, and measures the drop in accuracy. A twin
    is the same question with images that are changed in a way whose effect on the correct answer is
    known. The four twins reverse the order of the visits, mirror left and right, show another
    patient's scans, and change nothing, as a control.

    Args:
        run: The run folder, or the result, of a finished run that had the full input.
        model: The function that answered the run. It is required if the run's model was a function,
            and not allowed otherwise. Default: the run's named model.
        ablation: The ablation to run, or a list of them: `"latest_only"` (only the latest visit),
            `"t2_only"` (only T2), `"no_image"`, or `"rotated"` (each rotation of the options).
            Default: the first three.
        size: The number of eligible items to draw at random for the ablations. None uses every
            eligible item. Default: 120.
        matched: Whether to sample as the paper did, so that the model had half of the items
            correct. This inflates the drop in accuracy. Default: False.
        twins: Whether to ask the twins instead of the ablations. This cannot be combined with
            `ablation` or `matched`, and ignores `size`. Default: False.
        sample: With `twins`, the number of items to draw at random from each track. Default: every
            multiple-choice item that the run answered.
        seed: The seed of the sample, and of the choice of the other patient. Default: 0.
        items: The item list: `"open-ms"`, a folder, a parquet file, or a Hub id with an optional
            `@revision`. Default: as in the run.
        scans: The scans: a copy of MR-RATE-coreg (a folder or an `hf://` URL), a BIDS or DICOM
            folder, or a table of files. They are not needed if the cache has every image.
            Default: as in the run.
        cache: The folder for rendered images and the judge's verdicts. Default: as in the run.
        workers: The number of threads that read MRI volumes. Default: one per CPU core.
        allow_missing: Whether to exclude items whose MRI studies are missing or damaged.
            Default: False.
        system_prompt: The file with the run's system prompt, if that file has moved. Default: as in
            the run.
        base_url: The URL of the model's server, such as `"http://localhost:8000/v1"`. Default: as
            in the run.
        model_args: The arguments of an lm-eval backend, as `"name=value,name=value"`. Default: as
            in the run.
        api_key_env: The name of the environment variable that holds the model's API key.
            Default: `BRAINTRACE_MODEL_KEY`, or the provider's own variable.
        batch_size: The largest number of inputs in one call of a function. With it, the function
            takes a list of inputs, and returns a list of replies in the same order. Default: the
            function takes one input.
        concurrency: The largest number of requests to the model at once. Default: 8 for a server,
            and 1 for a function, which is then called on your own thread.
        batch: Whether to use the provider's batch API, which costs half as much and can take a day.
            Default: as in the run.
        price_in: The model's price in US dollars per million input tokens. Give it together with
            `price_out`. Default: as in the run.
        price_out: The model's price in US dollars per million output tokens. Default: as in the
            run.
        image_tokens: The number of tokens that one image counts as in the cost limit. Default: as
            in the run.
        max_cost: The limit on the total cost of all the ablations or twins, in US dollars.
            Default: the run's cost limit.
        retries: The number of times to retry a request after a rate limit, time-out or outage.
            Default: 4.
        timeout: The time to wait for each reply, in seconds. Default: 600.
        local_only: Whether to refuse to send images or text to another machine. False does not
            override the run's setting or `BRAINTRACE_LOCAL_ONLY`. Default: False.
        settle_pending: Whether an instance counts as incorrect if its request was sent and kept
            failing. An instance that was never asked stays pending. Default: False.

    Returns:
        A dict with the content of `ablations.json`, or of `twins.json` for twins. Its attribute
        `drops` has each ablation's drop in accuracy, as a fraction, and `twins` has each twin's
        scores. `to_pandas()` gives a row for each answer.

    Raises:
        InputError: A setting is wrong, `model` is not the run's function, or the run cannot be
            ablated. That is so if it has pending multiple-choice instances or no eligible item, was
            scored from files, or is itself an ablation.
        IncompleteError: Some of the new requests are pending. The other replies are saved, so call
            `ablate` again to continue.

    Example:
        ```python
        import brainTRACE

        def answer(given: brainTRACE.ModelInput) -> str:
            return "A"

        result = brainTRACE.run(answer, out="runs/ablated", judge="none")
        print(brainTRACE.ablate(result, model=answer, size=20).drops["no_image"].drop)
        ```
    """
    given = _given(locals(), without=("run", "model", "size"))
    return ablate_or_twins(_load_run(os.fspath(run)), given, size, model)


def reward(completions: Sequence[Any], reference: Sequence[str], **_: Any) -> list[float | None]:
    """Reward each completion that chooses the correct option, as a reward function for TRL.

    The chosen option is parsed from the completion in the same way as in a run. No judge is asked.

    Args:
        completions: The model's completions. Each is a text, or a list of chat messages whose last
            message is the reply.
        reference: The `reference` column of the same rows, as JSON texts. `braintrace export
            --split train` writes this column, and TRL passes it by name.
        **_: The other keywords that TRL passes. They are ignored.

    Returns:
        One value for each completion: 1.0 if it chooses the correct option, 0.0 if it chooses
        another option or none, and None if the item is open-ended.

    Raises:
        ValueError: The two sequences differ in length, or a reference is not valid.

    Example:
        ```python
        import brainTRACE
        from datasets import load_dataset

        rows = load_dataset("brainTRACE", "3D", split="test", sample=2)
        print(brainTRACE.reward(["A"] * len(rows), rows["reference"]))
        # To train with it: trl.GRPOTrainer(model, reward_funcs=brainTRACE.reward, ...)
        ```
    """
    return rewards(completions, reference)
