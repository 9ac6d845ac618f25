"""`braintrace run`: check, render, generate through lm-eval, score, and write the run folder."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from braintrace_eval.analysis.results import Summary
from braintrace_eval.errors import IncompleteError, InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.feedback import log
from braintrace_eval.files import write_json
from braintrace_eval.items import Config, as_configs
from braintrace_eval.models import Budget
from braintrace_eval.plugins.backend import FunctionLM, ModelFunction, ResumableLM, WrappedLM
from braintrace_eval.plugins.chat_backend import ServerLM
from braintrace_eval.plugins.task import BrainTraceTask
from braintrace_eval.report.run_page import write_run_page
from braintrace_eval.runs import ModelOptions, Run, RunFolder, RunInfo
from braintrace_eval.runs.folder import REPORT
from braintrace_eval.runs.info import FUNCTION_BACKEND, OWN_BACKEND
from braintrace_eval.runs.subgroups import subgroups
from braintrace_eval.scoring import Answer, make_judge, score
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.finishing import finish, require_finished, usage_totals


def _generate(model: ResumableLM, selection: Selection, options: ModelOptions) -> dict[str, Answer]:
    from lm_eval.evaluator import evaluate

    logging.getLogger("lm_eval").setLevel(logging.WARNING)
    configs = dict.fromkeys(instance.reference.config for instance in selection.instances)
    tasks = [BrainTraceTask.for_run(selection, config) for config in configs]
    decoding = {
        "max_gen_toks": options.max_tokens,
        "temperature": float(options.temperature),
        "do_sample": options.temperature > 0,
    }
    for task in tasks:
        task.set_config("generation_kwargs", decoding, update=True)
    with suppress(IncompleteError):  # what has no reply is scored as pending
        evaluate(
            lm=model,
            task_dict={"tasks": {task.task_name: task for task in tasks}},
            apply_chat_template=True,
            fewshot_as_multiturn=True,
            log_samples=False,
            bootstrap_iters=0,
        )
    return {
        id_: model.replies[id_].answer
        if id_ in model.replies
        else Answer(None, "error", note=model.failures.get(id_, "not asked"))
        for id_ in (question.id for question in selection.questions)
    }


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
    folder, selection = RunFolder(out), Selection.of(settings, configs)
    selection.evidence.present_in_source(selection.questions)
    groups = subgroups(metadata, [i.reference for i in selection.instances]) if metadata else {}
    with folder.locked():
        earlier = folder.records()
        budget = Budget(options.prices, options.max_cost, folder.usage.read(), folder.usage.append)
        judge = make_judge(settings, [record.audit for record in earlier if record.audit], budget)
        info = RunInfo.of(
            selection.condition,
            selection.items,
            settings,
            judge,
            options,
            settle_pending=settle_pending,
        )
        folder.admit(info, [question.id for question in selection.questions], earlier)
        if options.max_cost and judge.prompt_hash and "judge" not in options.prices:
            log.warning("--max-cost counts the judge only if its prices are given too.")
        model: ResumableLM
        if function:
            model = FunctionLM(function, options, folder)
        elif options.backend == OWN_BACKEND:
            model = ServerLM(options, settings, folder, budget)
        else:
            model = WrappedLM(options, folder)
        if not model.MULTIMODAL and settings.ablation != "no_image":
            raise InputError(f"{options.backend} takes no images. Use --ablation no_image.")
        answered = {reply.id for reply in folder.replies.read()}
        if any(r.rubric and r.id not in answered for _, r, _ in selection.instances):
            judge.check()

        # One pass over all tracks, so that a file that several use is read once.
        ready = selection.prepare()
        selection = replace(
            selection, instances=[i for i in selection.instances if i.question.id in ready]
        )
        folder.begin(info, list(ready))
        answers = _generate(model, selection, options)
        references = [instance.reference for instance in selection.instances]
        result = finish(
            folder, info, score(references, answers, judge, settle=settle_pending), groups
        )
        usage = usage_totals(folder.usage.read(), options.prices)
        write_json(folder.path / "usage.json", usage)
        if report:
            write_run_page(folder.path / REPORT, result, ready, shareable=False)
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
        own["model"] = model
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
    require_finished(result)
    return result.summary
