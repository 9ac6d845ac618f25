"""The `braintrace build` command makes a new item list."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag
from braintrace_eval.cli.flags import RETRYING, takes


@takes("scans", "cache", "workers", "seed", "base_url", "concurrency", *RETRYING, "local_only")
def build(
    context: Context,
    out: Annotated[
        Path,
        Option(help="Write the build to this folder. You can then give the folder to --items."),
    ],
    metadata: Annotated[
        Path | None,
        Option(
            help="Choose the cohort from MR-RATE's metadata: the folder that has metadata/ and "
            "reports/, or a metadata file. Default: none, as for your own scans."
        ),
    ] = None,
    reports: Annotated[
        Path | None,
        Option(
            help="Read MR-RATE's radiology reports from this path. Default: the --metadata path."
        ),
    ] = None,
    split: Annotated[
        str | None,
        Option(help="Use only the patients in this split of MR-RATE. Default: all patients."),
    ] = None,
    splits: Annotated[
        Path | None,
        Option(help="Read MR-RATE's splits.csv from this path. Default: the --metadata path."),
    ] = None,
    exclude_items: Annotated[
        str | None,
        Option(
            help="Exclude the patients of this item list. Default: none, but --train-share on "
            "MR-RATE excludes the benchmark's patients."
        ),
    ] = None,
    cohort: Annotated[
        Path | None,
        Option(
            help="Use this table of patients and MRI studies as the cohort. Default: the cohort "
            "is chosen from --metadata or --scans."
        ),
    ] = None,
    masks: flag.Masks = None,
    mask_labels: flag.MaskLabels = None,
    mask_threshold: flag.MaskThreshold = None,
    model: Annotated[
        str | None,
        Option(help="Extract findings from the reports with this language model. Default: none."),
    ] = None,
    findings: Annotated[
        Path | None,
        Option(
            help="Read the findings from this JSON Lines file instead of extracting them from "
            "reports. Default: none."
        ),
    ] = None,
    segmentations: Annotated[
        Path | None,
        Option(
            help="Measure brain structures in this copy of MR-RATE-nvseg-ctmr. This needs "
            "--labels. Default: none."
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            help="Name the labels of the segmentations with this table, which has the columns "
            "label and structure. Default: none."
        ),
    ] = None,
    measurements: Annotated[
        Path | None,
        Option(
            help="Read the volumes of brain structures from this table instead of measuring them. "
            "Default: none."
        ),
    ] = None,
    review: Annotated[
        list[Path] | None,
        Option(
            help="Apply the decisions in this review sheet, as well as those in the build folder. "
            "Repeat the flag for each reviewer. Default: none."
        ),
    ] = None,
    accepted_only: Annotated[
        bool, Option("--accepted-only", help="Keep only the items that a reviewer has accepted.")
    ] = False,
    per_template: Annotated[
        int | None,
        Option(help="Make at most this many items for each template in each track. Default: 300."),
    ] = None,
    train_share: Annotated[
        float | None,
        Option(
            help="Put this fraction of the patients, between 0 and 1, in a train split. Default: "
            "no train split."
        ),
    ] = None,
    validation_share: Annotated[
        float | None,
        Option(
            help="Put this fraction of the patients in a validation split, on which to choose a "
            "checkpoint. Default: no validation split."
        ),
    ] = None,
    scheduler: flag.Scheduler = None,
) -> None:
    """Build a new item list from your own data or from MR-RATE.

    The items come from your own scans and lesion masks, or from MR-RATE's scans and reports.
    """
    from braintrace_eval.cli.build_output import show_built
    from braintrace_eval.config.settings import Settings
    from braintrace_eval.construct import build as building
    from braintrace_eval.construct.options import BuildOptions

    options = flag.options_of(context, BuildOptions)
    settings = Settings.resolve(**flag.setting_flags(context) | {"split": None})  # it is MR-RATE's
    show_built(building.build(out, options, settings), out, settings)
