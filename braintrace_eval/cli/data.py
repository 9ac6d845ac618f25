"""These commands work on what a model is shown: check, render, show, read and export."""

import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import DATA, IMAGES, LOCATIONS, PROMPT, SCOPE, WHICH_ITEMS, takes

_NOT_TO_SHARE = "Do not share it if the scans are MR-RATE's."


@takes(*DATA, *WHICH_ITEMS, *IMAGES, "volumes")
def check(
    context: Context,
    masks: flag.Masks = None,
    mask_labels: flag.MaskLabels = None,
    mask_threshold: flag.MaskThreshold = None,
    deep: Annotated[
        bool, Option("--deep", help="Read every file that is needed, to find damaged files.")
    ] = False,
    orientation: Annotated[
        bool,
        Option(
            "--orientation",
            help="Count the instances whose images are mirrored, in the wrong plane or squashed "
            "under --protocol paper. This reads only the files' headers.",
        ),
    ] = False,
    list_zips: Annotated[
        Path | None,
        Option(
            help="Write the names of the zip files to download to this file, one per line. "
            "Default: no file."
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(help="Only report which patients are also in this other item list. Default: none."),
    ] = None,
    list_twins: Annotated[
        Path | None,
        Option(
            help="Only write a CSV file that says which items have each twin, and why the others "
            "do not. Default: no file."
        ),
    ] = None,
) -> None:
    """Check the item list and the scans, and say what to do next."""
    from braintrace_eval.cli import check_output
    from braintrace_eval.construct.item_lists import open_items
    from braintrace_eval.construct.options import MaskOptions
    from braintrace_eval.construct.overlap import shared_patients
    from braintrace_eval.evidence import Selection
    from braintrace_eval.evidence.store import Store
    from braintrace_eval.items import as_configs
    from braintrace_eval.sources.own import open_cohort
    from braintrace_eval.sources.own.survey import require_chosen_labels, survey
    from braintrace_eval.workflows import check as checking

    settings, configs = flag.settings_of(context), as_configs(context.params["config"])
    if against:
        return check_output.show_overlap(shared_patients(settings.items, against), against)
    if list_twins:
        return check_output.list_twins(open_items(settings), configs, settings, list_twins)
    mask_options, cache = flag.options_of(context, MaskOptions), Store(settings.cache).root
    if own := open_cohort(settings.scans, cache, masks, mask_options.mask_meaning):
        require_chosen_labels(own, mask_options.mask_meaning)
        # Masks are needed only to build an item list, so they are not checked once there is one.
        surveyed = (
            survey(own) if settings.items else survey(own, mask_options.mask_meaning, deep=deep)
        )
        check_output.show_own_scans(own, surveyed)
        if not settings.items:  # the released list does not apply to the user's own patients
            return check_output.conclude_without_items(own, surveyed, settings, mask_options)
    listed = open_items(settings)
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
        str | None,
        Option(
            metavar="I/N",
            help="Split the work into N parts, for several machines, and render only the part "
            "with the number I. Parts can be numbered from 0 or from 1. Default: render "
            "everything.",
        ),
    ] = None,
    scheduler: flag.Scheduler = None,
) -> None:
    """Render the images into the cache before a run.

    This step is optional, because a run renders any image that it lacks.
    """
    from braintrace_eval.cli.printing import count_studies, say
    from braintrace_eval.core.errors import count, so_many_are
    from braintrace_eval.items import as_configs
    from braintrace_eval.workflows import render as rendering

    settings = flag.settings_of(context)
    part = rendering.Shard.parse(shard) if shard else None
    done = rendering.render(settings, as_configs(context.params["config"]), part, scheduler)
    say(
        f"Drew {count(done.images_drawn, 'image')} from {count(done.files_read, 'file')} of "
        f"{count_studies(done.studies_read)} into {settings.cache}."
    )
    if not part:
        say(
            f"{so_many_are(done.instances, 'instance')} ready; "
            f"{done.no_evidence:,} of them "
            f"{'has' if done.no_evidence == 1 else 'have'} no evidence."
        )


@takes(*LOCATIONS, "split", "allow_missing", *IMAGES, "legend", *PROMPT)
def show(
    context: Context,
    instance: Annotated[
        str,
        Argument(
            metavar="ID",
            help="Show the instance with this id: an item's id, or ITEM/STEP for a case step.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(
            help="Write the contact sheet to this PNG file or folder. Default: ID-PROTOCOL.png in "
            "the current folder."
        ),
    ] = None,
) -> None:
    """Show the prompts and images of one instance.

    The prompts are printed, and the images are written to one PNG file as a contact sheet.
    """
    from braintrace_eval.cli.printing import say, show_input
    from braintrace_eval.workflows import inputs

    settings = flag.settings_of(context)
    name = re.sub(r"[^\w-]", "_", instance) + f"-{settings.protocol}.png"
    sheet = out if out and out.suffix and not out.is_dir() else (out or Path()) / name
    shown, credit = inputs.show(settings, instance, sheet)
    show_input(shown)
    if shown.plan.no_evidence:
        say("\nThis instance is not sent: all the MRI series it needs are absent (no_evidence).")
    elif shown.images:
        say(f"\nContact sheet: {sheet}. {credit or _NOT_TO_SHARE}")


@takes(
    *LOCATIONS,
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
    out: Annotated[
        Path,
        Option(
            help="Write the page and its images to this new folder, which you give to the reader."
        ),
    ] = Path("reading"),
) -> None:
    """Write a page on which a human reader answers the questions.

    The reader sees the same questions and images as a model, and not the correct answers.
    """
    from braintrace_eval.cli.printing import say
    from braintrace_eval.core.errors import count
    from braintrace_eval.items import as_configs
    from braintrace_eval.report.reading_page import PAGE
    from braintrace_eval.workflows.inputs import make_reading

    asked = make_reading(
        flag.settings_of(context), as_configs(context.params["config"] or None), out
    )
    multiple_choice, steps = (
        sum(bool(getattr(q, part)) for q in asked) for part in ("options", "step_id")
    )
    say(
        f"Wrote {count(len(asked), 'question')}: {multiple_choice:,} multiple-choice, "
        f"{len(asked) - multiple_choice - steps:,} open-ended, and {count(steps, 'case step')}. "
        "A reader can stop at any point."
    )
    say(f"Give the reader the folder {out}, which holds patients' images. The reader opens {PAGE}.")
    say("Next: braintrace score THEIR_FILE.json --judge THE_MODELS_JUDGE --out runs/reader")


@takes(*DATA, *WHICH_ITEMS, *IMAGES, "legend", *PROMPT)
def export(
    context: Context,
    out: Annotated[
        Path, Option(help="Write the export to this folder, which must hold nothing else.")
    ],
    format_: Annotated[
        str | None,
        Option(
            "--format",
            help="Write this format: datasets, vlmevalkit, chat, trl or authors. Default: "
            "datasets, or trl with --split train.",
        ),
    ] = None,
    references: Annotated[
        bool, Option("--references", help="Also write the correct answers.")
    ] = False,
) -> None:
    """Export prompts and images for another tool, or for training."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.core.errors import count
    from braintrace_eval.exports import write_export
    from braintrace_eval.items import as_configs, release
    from braintrace_eval.workflows.inputs import open_export

    settings, configs = flag.settings_of(context), as_configs(context.params["config"])
    folder = open_export(settings, configs, out, format_, references=references)
    exported = write_export(folder, folder.selection.prepare())
    listed = folder.selection.items
    answers = "with" if folder.has_references else "without"
    say(
        f"Exported {count(exported, 'instance')} to {out}, as {folder.format}, "
        f"{answers} the correct answers."
    )
    if listed.split == "train" and not folder.has_references:
        say("To train on it, add --references.")
    say(folder.notice)
    path = shlex.quote(str(listed.path))
    if listed.split != "train":
        given = f"--items {path} " * bool(settings.items)
        say(f"Next: braintrace score PREDICTIONS --export {shlex.quote(str(out))} {given}--out RUN")
    elif listed.origin != "synthetic":
        say(
            "If the scans are MR-RATE's, look for the benchmark's patients among them: "
            f"braintrace check --items {path} --against {release.REPOSITORY}"
        )
