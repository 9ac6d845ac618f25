"""`braintrace ablate`: does the model use the images?"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from braintrace_eval.analysis.comparison import holm, paired
from braintrace_eval.analysis.figures import outcome
from braintrace_eval.analysis.intervals import Interval
from braintrace_eval.analysis.results import Result
from braintrace_eval.errors import InputError
from braintrace_eval.evidence.prompts import system_prompt
from braintrace_eval.evidence.protocols import WITHHOLDING
from braintrace_eval.feedback import each_warning_once, log
from braintrace_eval.files import sha256, write_json
from braintrace_eval.items import CONFIGS, ItemList, shuffled
from braintrace_eval.models import ModelOptions
from braintrace_eval.models.function import ModelFunction
from braintrace_eval.models.options import FUNCTION_BACKEND
from braintrace_eval.runs import Run, inspect_logs
from braintrace_eval.scoring import Record, require_complete
from braintrace_eval.scoring.judges import NONE
from braintrace_eval.settings import Settings
from braintrace_eval.workflows import run as running
from braintrace_eval.workflows.baselines import BASELINES

MATCHED_SIZE = 120


class Drop(Result):
    """Exact match with full evidence, less that under one ablation."""

    full: float
    ablated: float
    drop: float
    ci95: Interval
    p: float
    n: int
    no_evidence: int
    p_holm: float


class Ablations(Result):
    """ablations.json"""

    format_version: Literal[1]
    matched: bool
    eligible: int
    drops: dict[str, Drop]


def _eligible(run: Run, items: ItemList) -> list[Record]:
    fitting = {
        q.id for q, _, _ in items.instances if all(a.applies(q) for a in WITHHOLDING.values())
    }
    closed = [record for record in run.records if record.reference.closed and record.id in fitting]
    if any(record.correct is None for record in closed):
        raise InputError(f"{run.path} has pending instances. Finish it first.")
    return [record for record in closed if record.status == "scored"]


def _matched(eligible: Sequence[Record], size: int, seed: int) -> list[Record]:
    right, wrong = (
        shuffled((record.id for record in eligible if record.exact_match is verdict), seed)[:share]
        for verdict, share in ((True, size // 2), (False, size - size // 2))
    )
    if len(right) + len(wrong) < size:
        log.warning(
            "Too few eligible items for %d, half of them right: using %d right and %d wrong.",
            size,
            len(right),
            len(wrong),
        )
    chosen = {*right, *wrong}
    return [record for record in eligible if record.id in chosen]


def _model_options(
    run: Run, flags: Mapping[str, Any], function: ModelFunction | None
) -> ModelOptions:
    info = run.info
    if info.decoding is None or info.backend == inspect_logs.BACKEND:
        raise InputError(
            f"{run.path} was scored from files, so its model cannot be asked again. "
            "Use `braintrace run`."
        )
    if (info.backend == FUNCTION_BACKEND) != bool(function):
        raise InputError(
            f"A function, and only a function, goes in as brainTRACE.ablate({str(run.path)!r}, "
            "model=...)."
        )
    own = info.model_dump(include={"model", "backend", "model_args"}) | info.decoding.model_dump()
    return ModelOptions.resolve(
        **dict(flags) | own | {"base_url": flags.get("base_url") or info.places.get("base_url")}
    ).going_on_from(info.decoding)


class Again(NamedTuple):
    """What it takes to ask a run's model once more."""

    settings: Settings
    options: ModelOptions
    function: ModelFunction | None


def asking_again(run: Run, flags: Mapping[str, Any], function: ModelFunction | None) -> Again:
    if run.info.ablation is not None and run.info.decoding:
        raise InputError(f"{run.path} is itself an ablation. Give a run with full evidence.")
    of_model, others = ModelOptions.separate(flags)
    if run.info.backend == FUNCTION_BACKEND:
        function = function or BASELINES.get(run.info.model)
    options = _model_options(run, of_model, function)
    settings = run.info.settings(**others | {"judge": NONE})
    if sha256(system_prompt(settings.system_prompt)) != run.info.system_prompt_sha256:
        raise InputError("The run had another system prompt. Give its file with --system-prompt.")
    return Again(settings, options, function)


@each_warning_once()
def ablate(
    run: Run,
    flags: Mapping[str, Any],
    *,
    size: int | None = MATCHED_SIZE,
    seed: int = 0,
    function: ModelFunction | None = None,
) -> Ablations:
    """A `size` of None takes every eligible item. Each ablation is a run folder of its own."""
    settings, options, function = asking_again(run, flags, function)
    if settings.mode == "viewer":
        raise InputError("A run in mode viewer chose its own evidence. It takes only --twins.")
    eligible = _eligible(run, run.info.item_list(settings))
    if not eligible:
        raise InputError(
            f"{run.path} has no eligible item: closed, with two studies, T2 and another sequence."
        )
    chosen = _matched(eligible, size, seed) if size else eligible
    folder = run.path / "ablations" / (f"matched-{size}-seed-{seed}" if size else "all")
    full = [outcome(record, record.correct) for record in chosen]
    tests, no_evidence = {}, {}
    for name in WITHHOLDING:
        narrowed = settings.model_copy(
            # A closed item is asked alike in a conversation.
            update={"ablation": name, "item_ids": tuple(r.id for r in chosen), "mode": "single"}
        )
        ablated = running.run(
            narrowed, options, CONFIGS, folder / name, function=function, report=False
        )
        require_complete(ablated.records, NONE, "Run the same command again.")
        test = paired(full, [outcome(record, record.correct) for record in ablated.records])
        assert test
        tests[name], no_evidence[name] = test, ablated.summary.counts.no_evidence
    adjusted = holm({name: test.p for name, test in tests.items()})
    drops = {
        name: Drop(
            full=test.first,
            ablated=test.second,
            drop=test.difference,
            ci95=test.ci95,
            p=test.p,
            n=test.n,
            no_evidence=no_evidence[name],
            p_holm=adjusted[name],
        )
        for name, test in tests.items()
    }
    result = Ablations(format_version=1, matched=bool(size), eligible=len(eligible), drops=drops)
    write_json(folder / "ablations.json", result.as_json())
    return result
