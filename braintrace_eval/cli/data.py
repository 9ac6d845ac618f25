"""Commands about the evidence: check, render, show, read, export."""

import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import DATA, IMAGES, PLACES, PROMPT, SCOPE, WHICH_ITEMS, takes


@takes(*DATA, *SCOPE, *IMAGES, "volumes")
def check(
    context: Context,
    masks: flag.Masks = None,
    mask_labels: flag.MaskLabels = None,
    mask_threshold: flag.MaskThreshold = None,
    deep: Annotated[
        bool, Option("--deep", help="Read every needed file, to find damaged ones.")
    ] = False,
    orientation: Annotated[
        bool,
        Option(
            "--orientation",
            help="Count, from headers, what protocol paper mirrors, cuts wrongly or squashes.",
        ),
    ] = False,
    list_zips: Annotated[
        Path | None, Option(help="Write the zips to download to this file, one a line.")
    ] = None,
    against: Annotated[
        str | None, Option(help="Another item list. Say which patients the two share, and stop.")
    ] = None,
    list_twins: Annotated[
        Path | None, Option(help="Write which items have each twin, or why not, to this CSV file.")
    ] = None,
) -> None:
    """Say what was found of the item list and the scans, and what to do next."""
    from braintrace_eval.cli import check_output
    from braintrace_eval.construct.options import MaskOptions
    from braintrace_eval.evidence import Selection
    from braintrace_eval.evidence.store import Store
    from braintrace_eval.items import as_configs, load_items
    from braintrace_eval.sources.own import open_cohort
    from braintrace_eval.sources.own.survey import survey
    from braintrace_eval.workflows import check as checking

    settings, configs = flag.settings_of(context), as_configs(context.params["config"])
    if against:
        return check_output.show_overlap(checking.shared_patients(settings.items, against), against)
    if list_twins:
        return check_output.list_twins(load_items(settings.items), configs, settings, list_twins)
    of_masks, cache = flag.options_of(context, MaskOptions), Store(settings.cache).root
    if own := open_cohort(settings.scans, cache, masks, of_masks.mask_meaning):
        # Once a list is built, its masks no longer matter.
        surveyed = survey(own) if settings.items else survey(own, of_masks.mask_meaning, deep=deep)
        check_output.show_own_scans(own, surveyed)
        if not settings.items:  # the released list is about other patients
            return check_output.conclude_without_items(own, surveyed, settings, of_masks)
    listed = load_items(settings.items)
    check_output.show_items(listed)
    checked = checking.check(
        Selection.of(settings, configs, listed), deep=deep, orientation=orientation
    )
    check_output.show_studies(checked, settings)
    return check_output.conclude(checked, list_zips, deep=deep)


@takes(*DATA, *WHICH_ITEMS, *IMAGES, "volumes")
def render(
    context: Context,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Render one of N parts. Count from 0 or from 1.")
    ] = None,
    scheduler: flag.Scheduler = None,
) -> None:
    """Fill the image cache ahead of a run."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.items import as_configs
    from braintrace_eval.workflows import render as rendering

    settings = flag.settings_of(context)
    part = rendering.Shard.parse(shard) if shard else None
    done = rendering.render(settings, as_configs(context.params["config"]), part, scheduler)
    say(
        f"Drew {done.images_drawn:,} images from {done.files_read:,} files of "
        f"{done.studies_read:,} studies into {settings.cache}."
    )
    if not part:
        say(
            f"{done.instances:,} instances are ready; "
            f"{done.no_evidence:,} of them have no evidence."
        )


@takes(*PLACES, *IMAGES, *PROMPT)
def show(
    context: Context,
    instance: Annotated[str, Argument(metavar="ID", help="An item's id, or item/step for a case.")],
    out: Annotated[
        Path | None,
        Option(help="The contact sheet, a PNG file. Default: named after the id, here."),
    ] = None,
) -> None:
    """Print one instance's prompts, and write its images as a contact sheet."""
    from braintrace_eval.cli.printing import say, show_input
    from braintrace_eval.workflows import inputs

    settings = flag.settings_of(context)
    name = re.sub(r"[^\w-]", "_", instance) + f"-{settings.protocol}.png"
    sheet = out if out and out.suffix and not out.is_dir() else (out or Path()) / name
    shown = inputs.show(settings, instance, sheet)
    show_input(shown)
    if shown.plan.no_evidence:
        say("\nIts studies have none of the series asked for, so it is not sent (no_evidence).")
    elif shown.images:
        say(f"\nContact sheet: {sheet}. Do not share one made from MR-RATE.")


@takes(
    *PLACES,
    *SCOPE,
    *PROMPT,
    "workers",
    "allow_missing",
    "protocol",
    "image_cap",
    on_top=("sample",),
)
def read(
    context: Context,
    out: Annotated[Path, Option(help="A new folder, to give to the reader.")] = Path("reading"),
) -> None:
    """Write a blind page on which a person answers what a model is asked."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.core.errors import count
    from braintrace_eval.items import as_configs
    from braintrace_eval.report.reading_page import PAGE
    from braintrace_eval.workflows.inputs import make_reading

    asked = make_reading(
        flag.settings_of(context), as_configs(context.params["config"] or None), out
    )
    closed, steps = (sum(bool(getattr(q, part)) for q in asked) for part in ("options", "step_id"))
    say(
        f"Wrote {count(len(asked), 'question')}: {closed:,} with options, "
        f"{len(asked) - closed - steps:,} to answer in writing, and {steps:,} steps of cases. "
        "A reader can stop at any point."
    )
    say(f"Give them all of {out}, which holds patients' images. They open {PAGE}.")
    say("Next: braintrace score THEIR_FILE.json --judge THE_MODELS_JUDGE --out runs/reader")


@takes(*DATA, *WHICH_ITEMS, *IMAGES, *PROMPT)
def export(
    context: Context,
    out: Annotated[Path, Option(help="A folder for the export alone.")],
    format_: Annotated[
        str | None,
        Option(
            "--format",
            help="datasets, vlmevalkit, chat, trl or authors. Default: datasets; trl for training.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        Option(help="test, or train for a list built with --train-share. Default: test."),
    ] = None,
    references: Annotated[
        bool, Option("--references", help="Also write the right answers.")
    ] = False,
) -> None:
    """Write prompts and images for another tool, or for training."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.exports import write_export
    from braintrace_eval.exports.folder import NOTICE
    from braintrace_eval.items import as_configs, release
    from braintrace_eval.workflows.inputs import open_export

    settings, configs = flag.settings_of(context), as_configs(context.params["config"])
    folder = open_export(settings, configs, out, format_, split, references=references)
    count = write_export(folder, folder.selection.prepare())
    listed = folder.selection.items
    answers = "with" if folder.has_references else "without"
    say(f"Exported {count:,} instances to {out}, as {folder.format}, {answers} the right answers.")
    if listed.split == "train" and not folder.has_references:
        say("To train on it, add --references.")
    say(NOTICE)
    path = shlex.quote(str(listed.path))
    if listed.split != "train":
        given = f"--items {path} " * bool(settings.items)
        say(f"Next: braintrace score PREDICTIONS --export {shlex.quote(str(out))} {given}--out RUN")
    elif listed.origin != "synthetic":
        say(
            "If the scans are MR-RATE's, look for the benchmark's patients among them: "
            f"braintrace check --items {path} --against {release.REPOSITORY}"
        )
