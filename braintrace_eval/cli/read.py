"""`braintrace read`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import PLACES, PROMPT, SCOPE, takes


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
    from braintrace_eval.errors import count
    from braintrace_eval.items import as_configs
    from braintrace_eval.report.reading_page import PAGE
    from braintrace_eval.workflows.read import make_reading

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
