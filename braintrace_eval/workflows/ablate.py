"""`braintrace ablate` measures whether a model uses the images, by altering its input."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from braintrace_eval.analysis.comparison import holm, paired
from braintrace_eval.analysis.figures import one_for_each_item, outcome
from braintrace_eval.analysis.intervals import Interval
from braintrace_eval.analysis.pairs import TwinFigures
from braintrace_eval.analysis.results import Result
from braintrace_eval.config.choices import FUNCTION_BACKEND, INSPECT_BACKEND
from braintrace_eval.config.settings import COST, settings_in
from braintrace_eval.core.errors import InputError, count, that_apply
from braintrace_eval.evidence.ablations import ROTATED, ablated
from braintrace_eval.evidence.prompts import system_prompt
from braintrace_eval.items import ItemList, shuffled
from braintrace_eval.items.orders import original_id
from braintrace_eval.models.function import ModelFunction, code_hash
from braintrace_eval.report.formats import Cell, Table, span
from braintrace_eval.report.headline import naming_who_answered, tables_of_orders
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.config import resolve
from braintrace_eval.scoring import Record, require_complete
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.storage.files import sha256, write_json
from braintrace_eval.workflows.baselines import BASELINES
from braintrace_eval.workflows.plan import EVERY_ITEM, Job, Stage
from braintrace_eval.workflows.results import InstanceResults
from braintrace_eval.workflows.run import JobContext, execute_job

_MATCHED = "Items picked by outcome inflate the drop. Omit --matched for an unbiased estimate."


class Drop(Result):
    """This is the accuracy with full evidence minus the accuracy under one ablation."""

    full: float
    ablated: float
    drop: float
    ci95: Interval
    p: float
    n: int
    no_evidence: int
    p_holm: float


class Ablations(Result):
    """This is the content of `ablations.json`: the sampled items and each ablation's drop."""

    format_version: Literal[2]  # version 1 scored by exact match
    matched: bool
    ids: list[str]
    eligible: int
    drops: dict[str, Drop]


class AblationResult(InstanceResults):
    """This holds the result of ablations or twins, as `ablations.json` or `twins.json` has it.

    `drops` has the typed results of ablations, and `twins` has those of twins.
    """

    drops: Mapping[str, Drop] = {}
    twins: Mapping[str, TwinFigures] = {}


def _table(result: Ablations) -> Table:
    title = f"Paired drops in accuracy, from {count(result.eligible, 'eligible item')}"
    columns = ["full (%)", "ablated (%)", "drop", "95% interval", "p (Holm)"]
    rows: list[list[Cell]] = [
        [name, d.n, d.full, d.ablated, d.drop, span(d.ci95), d.p_holm, d.no_evidence]
        for name, d in result.drops.items()
    ]
    return Table("ablations", title, ["ablation", "n", *columns, "no evidence"], rows, ["p (Holm)"])


def eligible_records(run: Run, items: ItemList, names: Sequence[str]) -> list[Record]:
    """Return the run's answered multiple-choice records to which all these ablations apply.

    Raise `InputError` if there are none, or if an instance that would be eligible is pending.
    """
    unfit = {id_ for name in names for id_ in ablated(items.instances, name, (), 0).left_out}
    closed = [r for r in run.records if r.reference.closed and r.id not in unfit]
    if any(record.correct is None for record in closed):
        raise InputError(f"{run.path} has pending instances. Finish it first.")
    if not (answered := [record for record in closed if record.status == "scored"]):
        raise InputError(
            f"{run.path} has no eligible item: no answered multiple-choice item fits "
            f"{', '.join(names)}."
        )
    return answered


def _matched(eligible: Sequence[Record], size: int, seed: int) -> list[str]:
    """Return the ids of up to `size` random records, half of them correct and half incorrect.

    The paper sampled in this way. Raise `InputError` if either half would be empty.
    """
    correct_ids, incorrect_ids = (
        shuffled((record.id for record in eligible if record.correct is verdict), seed)
        for verdict in (True, False)
    )
    half = min(size // 2, len(correct_ids), len(incorrect_ids))
    if not half:
        raise InputError("--matched needs both correctly and incorrectly answered eligible items.")
    return [*correct_ids[:half], *incorrect_ids[:half]]


def draw(
    eligible: Sequence[Record], size: int | None, seed: int, *, matched: bool
) -> tuple[list[str], str]:
    """Sample `size` of these records to ablate, and return their ids and the sample's folder name.

    A `size` of None takes as many as possible. With `matched`, half of the sample was answered
    correctly and half incorrectly.
    """
    if matched:
        ids = _matched(eligible, size or len(eligible), seed)
        return ids, f"matched-{len(ids)}-seed-{seed}"
    ids = shuffled((record.id for record in eligible), seed)[:size]
    return ids, f"sample-{size}-seed-{seed}" if size else EVERY_ITEM


def _check_can_be_asked_again(run: Run, function: ModelFunction | None) -> None:
    """Raise if a run's model cannot be asked again for an ablation or a twin.

    `function` is the model, if the user passed a Python function.
    """
    info = run.info
    if info.ablation is not None and info.decoding:
        raise InputError(f"{run.path} is itself an ablation. Give a run with full evidence.")
    if info.has_mixed_replies:
        raise InputError(f"Several models answered in {run.path}. Run it again first.")
    if info.is_human:
        raise InputError(f"{run.path} is a human reader's run, and only a model can be ablated.")
    if info.decoding is None or info.backend == INSPECT_BACKEND:
        raise InputError(
            f"{run.path} was scored from files, so its model cannot be asked again. "
            "Use `braintrace run`."
        )
    if function and info.backend != FUNCTION_BACKEND:
        raise InputError(f"The model of {run.path} is not a function. Omit model=.")
    if not function and info.backend == FUNCTION_BACKEND and info.model not in BASELINES:
        raise InputError(
            f"This run's model is a function. Pass it, as brainTRACE.ablate({str(run.path)!r}, "
            "model=...)."
        )
    if function and info.function_sha256 not in (None, code_hash(function)):
        raise InputError(f"{run.path} was answered by another function. Pass its {info.model}.")


def job_of(run: Run, flags: Mapping[str, Any], function: ModelFunction | None) -> Job:
    """Rebuild the job that made a run, with these flags applied, to plan its ablations or twins."""
    _check_can_be_asked_again(run, function)
    config = resolve(flags, source=run.info)
    if sha256(system_prompt(config.system_prompt)) != run.info.system_prompt_sha256:
        raise InputError("The run had another system prompt. Give its file with --system-prompt.")
    return Job(config, RunFolder(run.path))


def with_recorded_cost_settings(stage: Stage, run: Run, flags: Mapping[str, Any]) -> Stage:
    """Return a stage whose jobs have the cost settings that its own folders recorded, if any.

    These override the original run's cost settings, and the flags override both.
    """
    begun = next((job.folder for job in stage.jobs if job.folder.exists()), None)
    config = resolve(flags, begun, source=run.info)
    recorded = {name: getattr(config, name) for name in settings_in(COST)}
    return stage._replace(jobs=[job.replace(**recorded) for job in stage.jobs])


def ask_about(job: Job, ids: Collection[str], context: JobContext) -> Run:
    """Execute an ablation's or twin's job on these item ids, and return a run of their records.

    Items that were answered earlier in the job's folder stay in that folder. Raise
    `IncompleteError` if any instance is pending.
    """
    answered = job.folder.contents().answered
    scope = {*ids, *(map(original_id, answered) if job.config.ablation == ROTATED else answered)}
    asked = execute_job(job.replace(item_ids=tuple(sorted(scope))), context)
    if asked.outstanding:
        raise asked.outstanding
    remedy = (
        "Run the same command again; or add --settle-pending to continue without the instances "
        "that were asked and failed. The token limit is that of the original run."
    )
    require_complete(asked.records, NONE, remedy)
    wanted = set(ids)
    return replace(asked, records=[r for r in asked.records if r.reference.item_id in wanted])


def ablate(
    run: Run,
    stage: Stage,
    context: JobContext,
    ids: Sequence[str] | None = None,
    *,
    matched: bool = False,
) -> AblationResult:
    """Execute a stage of ablations on a run's items, and return each ablation's drop in accuracy.

    `ids` chooses the items; by default every eligible item is used. The result is also written to
    ablations.json.
    """
    jobs, context = {str(job.config.ablation): job for job in stage.jobs}, context.covering(stage)
    assert context.items
    eligible = eligible_records(run, context.items, list(jobs))
    ids = ids or [record.id for record in eligible]
    folder = stage.jobs[0].folder.path.parent
    drawn = set(ids)
    runs = {"full": replace(run, records=[record for record in eligible if record.id in drawn])}
    full, tests = [outcome(record, record.correct) for record in eligible], {}
    tables = []
    for name, job in jobs.items():
        asked = ask_about(job, ids, context)
        runs[name] = asked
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
            no_evidence=sum(record.status == "no_evidence" for record in runs[name].records),
            p_holm=adjusted[name],
        )
        for name, test in tests.items()
    }
    stored = Ablations(
        format_version=2, matched=matched, ids=sorted(ids), eligible=len(eligible), drops=drops
    )
    write_json(folder / "ablations.json", stored.as_json())
    table = naming_who_answered(run, _table(stored))
    notes = that_apply([matched and _MATCHED, f"Runs and scores: {folder}"])
    result = AblationResult(stored.as_json(), runs, [table, *tables], notes)
    result.drops = drops
    return result
