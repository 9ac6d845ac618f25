"""These classes hold the settings of `braintrace build`."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from braintrace_eval.config.settings import Options
from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.items.item_list import TRAIN, VALIDATION


class MaskOptions(Options):
    """These options say where the lesion masks are, and which of their values mark a lesion."""

    masks: Path | None = None
    mask_labels: str | None = None
    mask_threshold: PositiveFloat | None = None

    @property
    def mask_meaning(self) -> MaskMeaning:
        labels = (label.strip() for label in re.split("[,;]", self.mask_labels or ""))
        return MaskMeaning(tuple(filter(None, labels)), self.mask_threshold)

    @property
    def as_flags(self) -> list[str]:
        """Return the mask options that are set, as command-line arguments."""
        given = {name: getattr(self, name) for name in MaskOptions.model_fields}
        flags = ((f"--{name.replace('_', '-')}", str(v)) for name, v in given.items() if v)
        return [word for flag in flags for word in flag]

    @model_validator(mode="after")
    def _has_one_meaning(self) -> Self:
        if self.mask_labels and self.mask_threshold:
            raise ValueError(
                "give --mask-labels for labels, or --mask-threshold for a map, not both"
            )
        return self


class BuildOptions(MaskOptions):
    metadata: Path | None = None
    reports: Path | None = None
    splits: Path | None = None
    split: str | None = None
    exclude_items: str | None = None
    cohort: Path | None = None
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
    validation_share: float | None = Field(default=None, gt=0, lt=1)
    scheduler: str | None = None
    seed: int = 0

    @property
    def shares(self) -> dict[str, float]:
        """Return the fraction of patients for each requested split other than the test split."""
        given = {TRAIN: self.train_share, VALIDATION: self.validation_share}
        return {split: share for split, share in given.items() if share}

    @model_validator(mode="after")
    def _leaves_a_test_split(self) -> Self:
        if round(sum(self.shares.values()), 9) >= 1:
            raise ValueError("--train-share and --validation-share must add up to less than 1")
        return self
