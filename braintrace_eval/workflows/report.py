"""`braintrace report` writes a run's web page, with whichever images can still be found."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from braintrace_eval.core.errors import BrainTraceError, InputError, count
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.prompts import SYSTEM_PROMPT
from braintrace_eval.evidence.selection import eligible
from braintrace_eval.evidence.viewer.volumes import UnviewableError, ViewerVolumes
from braintrace_eval.evidence.views import View
from braintrace_eval.items import CONFIGS
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.inputs import Gallery, Inputs, Seen
from braintrace_eval.report.run_page import run_page_values, write_run_page
from braintrace_eval.report.sharing import LEFT_OUT, shareable_question
from braintrace_eval.report.twins import PageTwins
from braintrace_eval.runner.modes.viewer import viewer_calls
from braintrace_eval.runs import Run, RunFolder, SavedReply
from braintrace_eval.runs.config import resolve
from braintrace_eval.runs.folder import REPORT, SHAREABLE_REPORT
from braintrace_eval.runs.replies import turns_in
from braintrace_eval.runs.twins import twins_of_run
from braintrace_eval.storage.files import sha256

_HOW_TO_ADD_IMAGES = "Give the scans with --scans, or the cache that holds them with --cache."


def _why_absent(evidence: Evidence) -> str:
    """Return a phrase that explains why this evidence lacks images.

    The phrase names no path, so that a shared page can show it.
    """
    catalogue = evidence.catalogue
    if catalogue.outage:
        return "MR-RATE cannot be reached"
    if not catalogue.found.locations:
        return "their scans were not found, and the image cache does not hold them"
    return "their scans are absent or damaged"


def _as_sent(
    run: Run, shown: Mapping[str, Presentation], *, has_pixels: bool
) -> dict[str, Presentation]:
    """Return those of the given inputs that do not conflict with what a run recorded as sent.

    A page must never show a different input as the model's. Without `has_pixels`, only the prompts
    are compared.
    """
    sent = {reply.id: reply for reply in RunFolder(run.path).replies.read()}
    is_same = SavedReply.is_reply_to if has_pixels else SavedReply.has_same_prompts
    return {id_: each for id_, each in shown.items() if id_ not in sent or is_same(sent[id_], each)}


def inputs_of(
    run: Run, flags: Mapping[str, Any], *, shareable: bool, advises: bool = True
) -> tuple[Inputs, list[str]]:
    """Rebuild the prompts and images that a run's model saw, with notes on any that are missing.

    With `shareable`, no image is rendered and the prompts are in their shareable form. With
    `advises`, missing images are also logged as a warning.
    """
    info, ids = run.info, {record.id for record in run.records}
    settings = resolve(flags, source=info)
    try:
        instances = eligible(info.item_list(settings), CONFIGS, settings, warn=False)
        questions = [instance.question for instance in instances if instance.question.id in ids]
        evidence = Evidence(settings, questions)
        if shareable:
            shown = evidence.present_unrendered(questions)
        else:
            shown = evidence.render_valid(questions).presented
    except BrainTraceError as error:
        if advises:
            log.warning("The report has no images or prompts. %s", error)
        cause = "The item list or the scans could not be read." if shareable else error
        return Inputs(), [f"This page has no images or prompts. {cause}"]

    same, notes = _as_sent(run, shown, has_pixels=not shareable), []
    if len(shown) < len(questions):
        lacking = f"{len(questions) - len(shown):,} of its {count(len(questions), 'instance')}"
        note = f"This page has no images or prompts for {lacking}: {_why_absent(evidence)}."
        if advises:
            log.warning("%s %s", note, _HOW_TO_ADD_IMAGES)
        notes.append(f"{note} {_HOW_TO_ADD_IMAGES}" if advises and not shareable else note)
    if len(same) < len(shown):
        notes.append(
            f"The input of {count(len(shown) - len(same), 'instance')} has changed since the run, "
            "and is not shown."
        )
    observed = "unknown" not in (info.protocol, info.ablation, info.image_cap)
    if same and (not observed or info.system_prompt_sha256 != sha256(evidence.system_prompt)):
        notes.append(
            "Not all of this run's input was recorded. The prompts and images here are those of "
            f"protocol {settings.protocol}, and may not be what the model saw."
        )
    inputs = _with_viewer_calls(RunFolder(run.path), evidence, same, has_pixels=not shareable)
    if shareable:
        questions = list(map(shareable_question, questions))
        words = SYSTEM_PROMPT if evidence.system_prompt == SYSTEM_PROMPT else LEFT_OUT
        public = {
            q.id: evidence.present(q, same[q.id].plan, stack=False)._replace(system_prompt=words)
            for q in questions
            if q.id in same
        }
        inputs = replace(inputs, shown=public)
    return inputs, notes


def _replayed(
    folder: RunFolder, evidence: Evidence, shown: Mapping[str, Presentation], *, has_pixels: bool
) -> dict[str, list[Seen]]:
    """Replay a run's saved viewer calls, and return each call's result and image by instance id.

    The image is None without `has_pixels`, or if it cannot be rendered.
    """
    turns, volumes = turns_in(folder.turns.read()), ViewerVolumes(evidence)

    def image(view: View | None) -> str | None:
        with suppress(BrainTraceError, UnviewableError):
            return volumes.image(view) if view and has_pixels else None
        return None

    return {
        id_: [
            Seen(
                viewer_call.call.arguments,
                viewer_call.result,
                viewer_call.view,
                image(viewer_call.view),
            )
            for turn in viewer_calls(each.plan.viewable, turns[id_, each.fingerprint])
            for viewer_call in turn
        ]
        for id_, each in shown.items()
        if each.plan.viewable
    }


def _with_viewer_calls(
    folder: RunFolder, evidence: Evidence, shown: Mapping[str, Presentation], *, has_pixels: bool
) -> Inputs:
    return Inputs.of(evidence, shown, _replayed(folder, evidence, shown, has_pixels=has_pixels))


def _twins_for_page(run: Run, flags: Mapping[str, Any], *, shareable: bool) -> PageTwins:
    twins = twins_of_run(run)
    runs = {name: each.run for name, each in twins.items() if each.run and each.pairs}
    return PageTwins(
        twins, {name: inputs_of(each, flags, shareable=shareable)[0] for name, each in runs.items()}
    )


def write_reports(
    runs: Sequence[Run], out: Path | None, flags: Mapping[str, Any], *, shareable: bool
) -> list[Path]:
    """Write a report page for each run, and return the pages' paths.

    If there are several runs, each page includes the statistical tests against the other runs.
    """
    if len({run.info.items_sha256 for run in runs}) > 1:
        raise InputError("These runs have different item lists. Report them one at a time.")
    comparison = Comparison(runs, shareable=shareable) if len(runs) > 1 else None
    pages = []
    for number, run in enumerate(runs, 1):
        page = out or run.path
        if page.suffix != ".html":
            page /= SHAREABLE_REPORT if shareable else REPORT
        if out and number > 1:
            page = page.with_stem(f"{page.stem}-{number}")
        inputs, notes = inputs_of(run, flags, shareable=shareable)
        twins = _twins_for_page(run, flags, shareable=shareable)
        gallery = None if shareable else Gallery(page)
        values = run_page_values(
            run, inputs, gallery, comparison=comparison, notes=notes, twins=twins
        )
        write_run_page(page, values)
        pages.append(page)
    return pages


def write_report_of_new_run(
    run: Run, evidence: Evidence, shown: Mapping[str, Presentation]
) -> None:
    """Write the report page of a run that has just finished, from the inputs already rendered."""
    page = run.path / REPORT
    inputs = _with_viewer_calls(RunFolder(run.path), evidence, shown, has_pixels=True)
    places = evidence.settings.model_dump(include={"items", "scans", "cache"})
    twins = _twins_for_page(run, places, shareable=False)
    write_run_page(page, run_page_values(run, inputs, Gallery(page), twins=twins))
