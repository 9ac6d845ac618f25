"""`braintrace run`: choose the instances and the model, hand them to the runner, and report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from braintrace_eval.analysis.results import Summary
from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.items import Config, as_configs
from braintrace_eval.models import Identity, ModelOptions, open_model
from braintrace_eval.models.function import FunctionModel, ModelFunction, code_hash, name_of
from braintrace_eval.models.options import FUNCTION_BACKEND
from braintrace_eval.runner import Runner
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.subgroups import subgroups
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.report import ReportUnderWay


class Order(NamedTuple):
    """What to run."""

    settings: Settings
    options: ModelOptions
    configs: Sequence[Config]
    scope: set[str] | None = None  # if given, only these instances

    def selection(self, folder: RunFolder | None) -> Selection:
        answered = folder.answered(folder.records()) if folder else ()
        selection = Selection.of(self.settings, self.configs, answered=answered)
        return selection.only(self.scope) if self.scope else selection


def order_from(
    flags: Mapping[str, Any], config: str | Sequence[str] | None, folder: RunFolder | None
) -> Order:
    """Flags that are left out are the folder's own.

    A command that names the model states its own scope, so that a sample can grow into a whole
    run. One that does not goes on with the folder's.
    """
    given, scope = folder.with_its_flags(flags) if folder else dict(flags), None
    if not given.get("model"):
        raise InputError("Name the model with --model.")
    if folder and not (flags.get("model") or flags.get("sample") or config):
        given["sample"], scope = folder.info().sample, set(folder.scope())
    of_model, others = ModelOptions.separate(given)
    return Order(
        Settings.resolve(**others), ModelOptions.resolve(**of_model), as_configs(config), scope
    )


def run(
    order: Order,
    out: Path | str,
    *,
    function: ModelFunction | None = None,
    held_to: Sequence[Identity] = (),
    function_sha256: str | None = None,
    settle_pending: bool = False,
    metadata: Path | None = None,
    report: bool = True,
) -> Run:
    """Returns the run even if instances are pending; `require_finished` raises for those."""
    folder = RunFolder(out)
    selection = order.selection(folder).obtainable()
    groups = subgroups(metadata, [i.reference for i in selection.instances]) if metadata else {}
    with Runner.open(
        folder, selection, order.options, held_to=held_to, function_sha256=function_sha256
    ) as runner:
        runner.try_judge_in_process()
        model = (
            FunctionModel(function, order.options.concurrency)
            if function
            else open_model(runner.options, order.settings)
        )
        if not report:
            return runner.run(model, groups, settle_pending=settle_pending)
        page = ReportUnderWay(folder, selection.evidence, runner.presented)
        result = runner.run(model, groups, settle_pending=settle_pending, meanwhile=page.begin)
        page.write(result)
        return result


def run_from_python(
    model: ModelFunction | str,
    out: str,
    name: str | None,
    config: str | Sequence[str] | None,
    keywords: Mapping[str, Any],
) -> Summary:
    given = dict(keywords)
    switches: dict[str, Any] = {n: given.pop(n) for n in ("settle_pending", "report") if n in given}
    metadata = given.pop("metadata", None)
    if isinstance(model, str):
        given |= {"model": model, "name": name}
    else:
        given |= {"model": name or name_of(model), "backend": FUNCTION_BACKEND}
        switches |= {"function": model, "function_sha256": None if name else code_hash(model)}
    result = run(
        order_from(given, config, RunFolder(out)),
        out,
        metadata=Path(metadata) if metadata else None,
        **switches,
    )
    result.require_finished()
    return result.summary
