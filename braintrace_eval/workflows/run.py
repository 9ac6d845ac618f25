"""`braintrace run`: choose the instances and the model, hand them to the runner, and report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.results import Summary
from braintrace_eval.evidence import Selection
from braintrace_eval.items import Config, as_configs
from braintrace_eval.models import ModelOptions, open_model
from braintrace_eval.models.function import FunctionModel, ModelFunction
from braintrace_eval.models.options import FUNCTION_BACKEND
from braintrace_eval.runner import Runner
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.subgroups import subgroups
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.report import ReportUnderWay


def run(
    settings: Settings,
    options: ModelOptions,
    configs: Sequence[Config],
    out: Path | str,
    *,
    function: ModelFunction | None = None,
    settle_pending: bool = False,
    metadata: Path | None = None,
    report: bool = True,
) -> Run:
    """Returns the run even if instances are pending; `require_finished` raises for those."""
    folder, selection = RunFolder(out), Selection.of(settings, configs).obtainable()
    groups = subgroups(metadata, [i.reference for i in selection.instances]) if metadata else {}
    with Runner.open(folder, selection, options) as runner:
        model = (
            FunctionModel(function, options.concurrency)
            if function
            else open_model(runner.options, settings)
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
    own, given = ModelOptions.separate(keywords)
    switches = {name: given.pop(name) for name in ("settle_pending", "report") if name in given}
    metadata = given.pop("metadata", None)
    if isinstance(model, str):
        own |= {"model": model, "name": name}
    else:
        called = name or getattr(model, "__qualname__", type(model).__name__)
        own |= {"model": called, "backend": FUNCTION_BACKEND}
    result = run(
        Settings.resolve(**given),
        ModelOptions.resolve(**own),
        as_configs(config),
        out,
        function=None if isinstance(model, str) else model,
        metadata=Path(metadata) if metadata else None,
        **switches,
    )
    result.require_finished()
    return result.summary
