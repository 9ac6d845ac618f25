"""`braintrace ablate`: does the model use the images?"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from braintrace_eval.analysis.comparison import holm, paired
from braintrace_eval.analysis.figures import one_for_each_item, outcome
from braintrace_eval.analysis.intervals import Interval
from braintrace_eval.analysis.pairs import TwinFigures
from braintrace_eval.analysis.results import Result
from braintrace_eval.errors import InputError, that_apply
from braintrace_eval.evidence.ablations import ROTATED, WITH_A_DROP, WITHHOLDING, ablated
from braintrace_eval.evidence.prompts import system_prompt
from braintrace_eval.files import sha256, write_json
from braintrace_eval.items import CONFIGS, ItemList, shuffled
from braintrace_eval.items.orders import original_id
from braintrace_eval.models import ModelOptions
from braintrace_eval.models.budget import Limit
from braintrace_eval.models.function import ModelFunction, code_hash
from braintrace_eval.models.options import FUNCTION_BACKEND, INSPECT_BACKEND
from braintrace_eval.models.tokens import MOST_IMAGE_TOKENS
from braintrace_eval.report.formats import Cell, Table, span
from braintrace_eval.report.headline import naming_who_answered, tables_of_orders
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.ledger import limit_over
from braintrace_eval.scoring import Record, require_complete
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.settings import Settings
from braintrace_eval.workflows import run as running
from braintrace_eval.workflows.baselines import BASELINES
from braintrace_eval.workflows.results import InstanceResults

EVERY_ITEM = "all"
_MATCHED = "Items picked by outcome inflate the drop. Leave out --matched for the unbiased one."


class Drop(Result):
    """The share right with full evidence, less that under one ablation."""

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

    format_version: Literal[2]  # 1 went by exact match
    matched: bool
    ids: list[str]
    eligible: int
    drops: dict[str, Drop]


class AblationResult(InstanceResults):
    """The content of `ablations.json`, typed as `drops`; or of `twins.json`, typed as `twins`."""

    drops: Mapping[str, Drop] = {}
    twins: Mapping[str, TwinFigures] = {}


def _table(result: Ablations) -> Table:
    title = f"Paired drops in the share right, from {result.eligible:,} eligible items"
    figures = ["full (%)", "ablated (%)", "drop", "95% interval", "p (Holm)"]
    rows: list[list[Cell]] = [
        [name, d.n, d.full, d.ablated, d.drop, span(d.ci95), d.p_holm, d.no_evidence]
        for name, d in result.drops.items()
    ]
    return Table("ablations", title, ["ablation", "n", *figures, "no evidence"], rows, ["p (Holm)"])


def _eligible(run: Run, items: ItemList, names: Sequence[str]) -> list[Record]:
    unfit = {id_ for name in names for id_ in ablated(items.instances, name, (), 0).left_out}
    closed = [r for r in run.records if r.reference.closed and r.id not in unfit]
    if any(record.correct is None for record in closed):
        raise InputError(f"{run.path} has pending instances. Finish it first.")
    return [record for record in closed if record.status == "scored"]


def _matched(eligible: Sequence[Record], size: int, seed: int) -> list[str]:
    """As many that were right as were wrong, as the paper chose its items."""
    right, wrong = (
        shuffled((record.id for record in eligible if record.correct is verdict), seed)
        for verdict in (True, False)
    )
    half = min(size // 2, len(right), len(wrong))
    if not half:
        raise InputError(
            "--matched needs eligible items that were right, and some that were wrong."
        )
    return [*right[:half], *wrong[:half]]


def _sample(
    eligible: Sequence[Record], size: int | None, seed: int, *, matched: bool
) -> tuple[list[str], str]:
    """The ids, and the name of their folder."""
    if matched:
        ids = _matched(eligible, size or len(eligible), seed)
        return ids, f"matched-{len(ids)}-seed-{seed}"
    ids = shuffled((record.id for record in eligible), seed)[:size]
    return ids, f"sample-{size}-seed-{seed}" if size else EVERY_ITEM


def _model_options(
    run: Run, flags: Mapping[str, Any], function: ModelFunction | None
) -> ModelOptions:
    info = run.info
    if info.is_human:
        raise InputError(f"{run.path} is a human reader's run, and only a model can be ablated.")
    if info.decoding is None or info.backend == INSPECT_BACKEND:
        raise InputError(
            f"{run.path} was scored from files, so its model cannot be asked again. "
            "Use `braintrace run`."
        )
    if (info.backend == FUNCTION_BACKEND) != bool(function):
        if function:
            raise InputError(f"The model of {run.path} is no function. Leave out model=.")
        raise InputError(
            f"This run's model is a function. Pass it, as brainTRACE.ablate({str(run.path)!r}, "
            "model=...)."
        )
    if function and info.function_sha256 not in (None, code_hash(function)):
        raise InputError(f"{run.path} was answered by another function. Pass its {info.model}.")
    own = info.model_dump(include={"model", "backend", "model_args"}) | info.decoding.model_dump()
    return ModelOptions.resolve(
        **dict(flags) | own | {"base_url": flags.get("base_url") or info.places.get("base_url")}
    ).going_on_from(info.decoding)


class Rerun(NamedTuple):
    """What it takes to ask a run's model once more."""

    run: Run
    settings: Settings
    options: ModelOptions
    function: ModelFunction | None
    settle_pending: bool
    limit: Limit | None  # a study's

    def ask(
        self, settings: Settings, ids: Collection[str], folders: Mapping[str, RunFolder]
    ) -> Run:
        """Asks about these closed items. What their folder was asked before stays in it.

        `folders` has each of the command's, by its ablation. They share one --max-cost.
        """
        folder = folders[str(settings.ablation)]
        answered = folder.contents().answered
        scope = {*ids, *(map(original_id, answered) if settings.ablation == ROTATED else answered)}
        paths = [each.path for each in folders.values()]
        spec = running.RunSpec(
            settings.model_copy(update={"item_ids": tuple(sorted(scope))}),
            self.options,
            CONFIGS,
            settle_pending=self.settle_pending,
            function=self.function,
            held_to=self.run.info.identities,
            limit=self.limit or limit_over(paths, self.options.max_cost),
        )
        asked = running.run(spec, folder.path, report=False)
        remedy = (
            "Run the same command again; or add --settle-pending to go on without them. "
            f"The token limit is that of {self.run.path}."
        )
        require_complete(asked.records, NONE, remedy)
        wanted = set(ids)
        return replace(asked, records=[r for r in asked.records if r.reference.item_id in wanted])


def _with_measured_images(options: ModelOptions, run: Run) -> ModelOptions:
    """So that the first request of a new folder reserves what the run has shown."""
    usage = RunFolder(run.path).all_usage()
    measured = max((each.image_tokens for each in usage), default=0)
    if measured <= (options.known_image_tokens or MOST_IMAGE_TOKENS):
        return options
    return options.model_copy(update={"image_tokens": measured})


def rerun_of(
    run: Run, flags: Mapping[str, Any], function: ModelFunction | None, limit: Limit | None
) -> Rerun:
    if run.info.ablation is not None and run.info.decoding:
        raise InputError(f"{run.path} is itself an ablation. Give a run with full evidence.")
    if run.info.has_mixed_replies:
        raise InputError(f"Several models answered in {run.path}. Run it again first.")
    settle_pending = bool(flags.get("settle_pending"))
    flags = {name: value for name, value in flags.items() if name != "settle_pending"}
    of_model, others = ModelOptions.separate(flags)
    if run.info.backend == FUNCTION_BACKEND:
        function = function or BASELINES.get(run.info.model)
    options = run.info.with_its_prices(_model_options(run, of_model, function))
    options = _with_measured_images(options, run)
    settings = run.info.settings(**others | {"judge": NONE})
    if sha256(system_prompt(settings.system_prompt)) != run.info.system_prompt_sha256:
        raise InputError("The run had another system prompt. Give its file with --system-prompt.")
    return Rerun(run, settings, options, function, settle_pending, limit)


def ablations_named(given: str | Sequence[str] | None) -> list[str]:
    names = [given] if isinstance(given, str) else given or WITHHOLDING
    for name in names:
        if name not in WITH_A_DROP:
            raise InputError(
                f"{name!r} is not among the ablations {', '.join(WITH_A_DROP)}. Twins are asked "
                "for together."
            )
    return [name for name in WITH_A_DROP if name in names]


def folder_of_sample(run: Path, names: Sequence[str], sample: str = EVERY_ITEM) -> Path:
    """Other ablations have other eligible items, so their samples lie apart."""
    return (
        run
        / "ablations"
        / (sample if tuple(names) == WITHHOLDING else f"{'+'.join(names)}.{sample}")
    )


def ablate(
    rerun: Rerun, names: Sequence[str], size: int | None, seed: int, *, matched: bool
) -> AblationResult:
    """A `size` of None takes every eligible item. Each ablation is a run folder of its own."""
    run, settings = rerun.run, rerun.settings
    if settings.mode == "viewer":
        raise InputError("A run in mode viewer chose its own evidence. It takes only --twins.")
    eligible = _eligible(run, run.info.item_list(settings), names)
    if not eligible:
        raise InputError(
            f"{run.path} has no eligible item: closed, and fit for {', '.join(names)}."
        )
    ids, sample_name = _sample(eligible, size, seed, matched=matched)
    folder = folder_of_sample(run.path, names, sample_name)
    folders: dict[str, RunFolder] = {name: RunFolder(folder / name) for name in names}
    drawn = set(ids)
    records = {"full": [record for record in eligible if record.id in drawn]}
    full, tests = [outcome(record, record.correct) for record in eligible], {}
    tables = []
    for name in names:
        # A closed item is asked alike in a conversation.
        withheld = settings.model_copy(update={"ablation": name, "mode": "single"})
        asked = rerun.ask(withheld, ids, folders)
        records[name] = asked.records
        tables += tables_of_orders(asked.summary)
        test = paired(full, [outcome(r, r.correct) for r in one_for_each_item(asked.records)])
        assert test
        tests[name] = test
    adjusted = holm({name: test.p for name, test in tests.items()})
    drops = {
        name: Drop(
            full=test.first,
            ablated=test.second,
            drop=test.difference,
            ci95=test.ci95,
            p=test.p,
            n=test.n,
            no_evidence=sum(record.status == "no_evidence" for record in records[name]),
            p_holm=adjusted[name],
        )
        for name, test in tests.items()
    }
    stored = Ablations(
        format_version=2, matched=matched, ids=sorted(ids), eligible=len(eligible), drops=drops
    )
    write_json(folder / "ablations.json", stored.as_json())
    table = naming_who_answered(run, _table(stored))
    notes = that_apply([matched and _MATCHED, f"Runs and figures: {folder}"])
    result = AblationResult(stored.as_json(), records, [table, *tables], notes)
    result.drops = drops
    return result
