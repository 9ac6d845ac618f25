"""`braintrace export`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import IMAGES, PROMPT, SECTIONS, takes


@takes(*SECTIONS["Data"], *SECTIONS["Which items"], *IMAGES, *PROMPT)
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
    from braintrace_eval.exports.folder import NOTICE
    from braintrace_eval.items import as_configs, release
    from braintrace_eval.workflows import export as exporting

    settings, configs = flag.settings_of(context), as_configs(context.params["config"])
    folder = exporting.open_export(settings, configs, out, format_, split, references=references)
    count, listed = exporting.export(folder), folder.selection.items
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
