"""The settings of `braintrace build`."""

from pathlib import Path

from pydantic import Field, PositiveInt

from braintrace_eval.settings import Options


class BuildOptions(Options):
    metadata: Path | None = None
    reports: Path | None = None
    splits: Path | None = None
    split: str | None = None
    exclude_items: str | None = None
    cohort: Path | None = None
    masks: Path | None = None
    model: str | None = None
    base_url: str | None = None
    concurrency: PositiveInt = 8
    findings: Path | None = None
    segmentations: Path | None = None
    labels: Path | None = None
    measurements: Path | None = None
    review: tuple[Path, ...] = ()
    accepted_only: bool = False
    per_template: PositiveInt = 300
    train_share: float | None = Field(default=None, gt=0, lt=1)
    seed: int = 0
