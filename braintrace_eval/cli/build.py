"""`braintrace build`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from braintrace_eval.cli import options as flag


def build(
    context: Context,
    out: Annotated[Path, Option(help="The build folder. It is then an item list, for --items.")],
    mr_rate: flag.MrRate = None,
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
    model: Annotated[
        str | None, Option(help="The language model that extracts findings from reports.")
    ] = None,
    base_url: flag.BaseUrl = None,
    local_only: flag.LocalOnly = False,
    concurrency: flag.Concurrency = None,
    findings: Annotated[Path | None, Option(help="Your own findings, in place of stage 2.")] = None,
    segmentations: Annotated[Path | None, Option(help="The folder of MR-RATE-nvseg-ctmr.")] = None,
    labels: Annotated[
        Path | None, Option(help="A table of label,structure for the segmentations.")
    ] = None,
    measurements: Annotated[
        Path | None, Option(help="Your own volumes, in place of stage 3.")
    ] = None,
    review: Annotated[
        Path | None, Option(help="A review sheet, beside the folder's own review.csv.")
    ] = None,
    accepted_only: Annotated[
        bool, Option("--accepted-only", help="Keep only items that the review accepts.")
    ] = False,
    per_template: Annotated[
        int | None, Option(help="Most items per template and track. Default: 300.")
    ] = None,
    seed: flag.Seed = 0,
    cache: flag.Cache = None,
    workers: flag.Workers = None,
    retries: flag.Retries = None,
    timeout: flag.Timeout = None,
) -> None:
    """Build a fresh item list from a longitudinal cohort."""
    from braintrace_eval.cli.printing import say
    from braintrace_eval.construct import build as building

    options = flag.options_of(context, building.BuildOptions)
    items, exclusions = building.build(out, options, flag.settings_of(context))
    references = [instance.reference for instance in items.instances]
    say(
        f"Built {len(references):,} instances of {len({r.template for r in references})} templates "
        f"from {len(items.patients):,} patients: {items.path} (SHA-256 {items.sha256[:12]})"
    )
    for (stage, reason), count in Counter((e.stage, e.reason) for e in exclusions).items():
        say(f"Excluded at {stage}, {count:,}: {reason}")
    say(f"No item has had a clinical review but yours: see {out / 'review.html'} and review.csv.")
