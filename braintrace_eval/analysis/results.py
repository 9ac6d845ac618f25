"""The shapes of a figure and of `summary.json`."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from braintrace_eval.analysis.intervals import Interval


class Result(BaseModel):
    """The base of stored results. A field that was never given is absent from the JSON."""

    model_config = ConfigDict(frozen=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class MetricValue(Result):
    """A mean with its interval. While any instance is pending, it has bounds in their place."""

    value: float | None
    ci95: Interval | None
    n: int
    patients: int = 0
    stderr: float | None = None
    pending: int = 0
    bounds: Interval | None = None

    @classmethod
    def extending(cls, figure: "MetricValue", **more: Any) -> Self:
        return cls(**figure.model_dump(exclude_unset=True), **more)


class HeadlineValue(MetricValue):
    partial: bool
    judge: str | None = None


class GroupValue(MetricValue):
    """One group's figure in a breakdown. Only groups of closed items have baselines."""

    chance: float | None = None
    majority: float | None = None
    balanced: float | None = None  # the accuracy if a template's right answers were equally common
    calibrated: float | None = None
    calibrated_ci95: Interval | None = None


class ErrorValue(MetricValue):
    """The share of answers with one type of critical error."""

    count: int


class AuditSummary(Result):
    quality: MetricValue
    faithfulness: MetricValue
    gates: dict[str, MetricValue]
    critical_errors: dict[str, ErrorValue]


class ChainSummary(Result):
    steps: dict[str, MetricValue] = {}
    survival: dict[str, MetricValue] = {}  # by k: steps 1 to k all pass
    at_least: dict[str, MetricValue] = {}  # by k: k steps or more pass


class LetterValue(MetricValue):
    """A letter's pull: the share of replies that choose it, less the share in which it is right."""

    chosen: float
    right: float


class Counts(Result):
    instances: int
    scored: int
    missing: int
    no_evidence: int
    rejected: int
    error: int
    unjudged: int
    pending: int
    settled: int
    unparsed: int
    cut_off: int
    not_shown: int = 0  # only of a human reader


Breakdown = dict[str, dict[str, GroupValue]]  # by dimension, then by group


class Summary(Result):
    """`summary.json`. Its `headline`, `breakdowns` and `audit` are keyed by the figure's name."""

    format_version: Literal[1]
    headline: dict[str, HeadlineValue]
    judge: str
    partial: bool
    counts: Counts
    breakdowns: dict[str, Breakdown]
    audit: dict[str, AuditSummary]
    chains: ChainSummary
    # A run folder's summary repeats these from run.json, so that it cannot be quoted without them.
    origin: str | None = None
    protocol: str | None = None
    ablation: str | None = None
    warnings: list[str] = []
    answered_by: tuple[str, ...] = ()
    provider: str | None = None
    left_out: dict[str, int] = {}
    # Only in a mode other than the paper's.
    mode: str | None = None
    views: int | None = None
    carry_over: dict[str, MetricValue] = {}  # Step Pass "after_passed" and "after_failed"
    by_views: dict[str, dict[str, MetricValue]] = {}  # by figure, then by the number of views used
    # Only under the ablation `rotated`.
    each_order: dict[str, MetricValue] = {}  # by figure, with each order as an instance
    letters: dict[str, LetterValue] = {}
    # Only where repeats are pooled. Its `counts` are totals over them.
    repeats: int | None = None
    changes: dict[str, MetricValue] = {}  # by figure: the option, or the verdict, is not the same
