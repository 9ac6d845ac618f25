"""`braintrace report`: a run's page, with the evidence that can still be found."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.errors import BrainTraceError, InputError
from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.feedback import log
from braintrace_eval.files import sha256
from braintrace_eval.report.run_page import write_run_page
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.folder import REPORT, SHAREABLE_REPORT


def _evidence(
    run: Run, flags: Mapping[str, Any], *, shareable: bool
) -> tuple[dict[str, Presentation], list[str]]:
    """Never shows, as the model's input, something that the run records as different."""
    info, ids = run.info, {record.id for record in run.records}
    settings = info.settings(**flags, allow_missing=True)
    try:
        questions = [i.question for i in info.item_list(settings).instances if i.question.id in ids]
        evidence = Evidence(settings, questions)
        shown = evidence.present_unrendered(questions) if shareable else evidence.prepare(questions)
    except BrainTraceError as error:
        log.warning("The report has no images or prompts. %s", error)
        return {}, []
    sent = {reply.id: reply for reply in RunFolder(run.path).replies.read()}

    def is_as_sent(id_: str, each: Presentation) -> bool:
        if id_ not in sent:
            return True
        return sent[id_].has_words_of(each) if shareable else sent[id_].is_reply_to(each)

    same = {id_: each for id_, each in shown.items() if is_as_sent(id_, each)}
    notes = []
    if len(same) < len(shown):
        notes.append(
            f"The input of {len(shown) - len(same):,} instances has changed since the run, "
            "and is not shown."
        )
    observed = "unknown" not in (info.protocol, info.ablation, info.image_cap)
    if not observed or info.system_prompt_sha256 != sha256(evidence.system_prompt):
        notes.append(
            "Not all of this run's input was recorded. The prompts and images here are those of "
            f"protocol {settings.protocol}, and may not be what the model saw."
        )
    return same, notes


def write_reports(
    runs: Sequence[Run], out: Path | None, flags: Mapping[str, Any], *, shareable: bool
) -> list[Path]:
    """A page for each run, which sets the other runs' headlines beside its own."""
    if len({run.info.items_sha256 for run in runs}) > 1:
        raise InputError("These runs have different item lists. Report them one at a time.")
    pages = []
    for number, run in enumerate(runs, 1):
        page = out or run.path
        if page.suffix != ".html":
            page /= SHAREABLE_REPORT if shareable else REPORT
        if out and number > 1:
            page = page.with_stem(f"{page.stem}-{number}")
        shown, notes = _evidence(run, flags, shareable=shareable)
        others = [other for other in runs if other is not run]
        write_run_page(page, run, shown, shareable=shareable, beside=others, notes=notes)
        pages.append(page)
    return pages
