"""`braintrace build`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import PATIENCE, takes


@takes("scans", "cache", "workers", "seed", "base_url", "concurrency", *PATIENCE, "local_only")
def build(
    context: Context,
    out: Annotated[Path, Option(help="The build folder. It is then an item list, for --items.")],
    metadata: Annotated[
        Path | None,
        Option(help="MR-RATE's folder with metadata/ and reports/, or a metadata file."),
    ] = None,
    reports: Annotated[Path | None, Option(help="The reports, if they lie elsewhere.")] = None,
    split: Annotated[str | None, Option(help="Keep only this split's patients.")] = None,
    splits: Annotated[Path | None, Option(help="splits.csv, if it lies elsewhere.")] = None,
    exclude_items: Annotated[
        str | None, Option(help="Leave out the patients of this item list.")
    ] = None,
    cohort: Annotated[
        Path | None, Option(help="Your own cohort table, in place of stage 1.")
    ] = None,
    masks: flag.Masks = None,
    mask_labels: flag.MaskLabels = None,
    mask_threshold: flag.MaskThreshold = None,
    model: Annotated[
        str | None, Option(help="The language model that extracts findings from reports.")
    ] = None,
    findings: Annotated[Path | None, Option(help="Your own findings, in place of stage 2.")] = None,
    segmentations: Annotated[Path | None, Option(help="The folder of MR-RATE-nvseg-ctmr.")] = None,
    labels: Annotated[
        Path | None, Option(help="A table of label,structure for the segmentations.")
    ] = None,
    measurements: Annotated[
        Path | None, Option(help="Your own volumes, in place of stage 3.")
    ] = None,
    review: Annotated[
        list[Path] | None,
        Option(help="A sheet of decisions, beside the folder's own. Repeat it for each reviewer."),
    ] = None,
    accepted_only: Annotated[
        bool, Option("--accepted-only", help="Keep only items that the review accepts.")
    ] = False,
    per_template: Annotated[
        int | None, Option(help="Most items per template and track. Default: 300.")
    ] = None,
    train_share: Annotated[
        float | None, Option(help="The share of patients, from 0 to 1, that go in a train split.")
    ] = None,
    scheduler: flag.Scheduler = None,
) -> None:
    """Build a fresh item list from your own scans and masks, or from MR-RATE and its reports."""
    from braintrace_eval.cli.build_output import show_built
    from braintrace_eval.construct import build as building
    from braintrace_eval.construct.options import BuildOptions

    options, settings = flag.options_of(context, BuildOptions), flag.settings_of(context)
    show_built(building.build(out, options, settings), out, settings)
