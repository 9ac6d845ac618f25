"""This module defines the data models for a score and for `summary.json`."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from braintrace_eval.analysis.intervals import Interval


class Result(BaseModel):
    """This is the base class of stored results. A field that was never set is not in the JSON."""

    model_config = ConfigDict(frozen=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class MetricValue(Result):
    """This is a mean with its 95% interval.

    While any instance is pending, it has `bounds` instead of a value and an interval.
    """

    value: float | None
    ci95: Interval | None
    n: int
    patients: int = 0
    stderr: float | None = None
    pending: int = 0
    bounds: Interval | None = None

    @classmethod
    def extending(cls, figure: "MetricValue", **more: Any) -> Self:
        """Create an instance of this class from an existing score and some extra fields."""
        return cls(**figure.model_dump(exclude_unset=True), **more)


class HeadlineValue(MetricValue):
    partial: bool
    judge: str | None = None


class GroupValue(MetricValue):
    """This is one group's score in a breakdown. Only multiple-choice groups have baselines."""

    chance: float | None = None
    majority: float | None = None
    balanced: float | None = None  # accuracy if a template's correct answers were equally common
    calibrated: float | None = None
    calibrated_ci95: Interval | None = None


class ErrorValue(MetricValue):
    """This is the share and the number of answers that have one type of critical error."""

    count: int


class Detection(Result):
    """This says how often a change is reported. A rate is None if it has no instance."""

    sensitivity: MetricValue | None = None
    false_alarm_rate: MetricValue | None = None


class AuditSummary(Result):
    """This summarises a judge's audits: quality, faithfulness, pass conditions and errors."""

    quality: MetricValue
    faithfulness: MetricValue
    gates: dict[str, MetricValue]
    critical_errors: dict[str, ErrorValue]


class ChainSummary(Result):
    """This holds the pass rates for case steps, singly and in combination."""

    steps: dict[str, MetricValue] = {}
    survival: dict[str, MetricValue] = {}  # by k: steps 1 to k all pass
    at_least: dict[str, MetricValue] = {}  # by k: k steps or more pass


class LetterValue(MetricValue):
    """This is a model's bias towards one option letter.

    The bias is the share of replies that choose the letter, minus the share in which the letter is
    the correct option.
    """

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
    not_shown: int = 0  # only for a human reader


Breakdown = dict[str, dict[str, GroupValue]]  # by dimension, then by group


class Summary(Result):
    """This is the content of `summary.json`.

    `headline`, `breakdowns` and `audit` are keyed by the score's name.
    """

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
    split: str | None = None
    levels: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()
    warnings: list[str] = []
    answered_by: tuple[str, ...] = ()
    provider: str | None = None
    left_out: dict[str, int] = {}
    # Only on a built list with questions about change.
    change_detection: dict[str, Detection] = {}  # for "all", and by template
    # Only in a mode other than the paper's.
    mode: str | None = None
    views: int | None = None
    carry_over: dict[str, MetricValue] = {}  # Step Pass "after_passed" and "after_failed"
    by_views: dict[str, dict[str, MetricValue]] = {}  # by score, then by the number of views used
    # Only under the ablation `rotated`.
    each_order: dict[str, MetricValue] = {}  # by score, with each order as an instance
    letters: dict[str, LetterValue] = {}
    # Only where repeats are pooled. Its `counts` are totals over them.
    repeats: int | None = None
    changes: dict[str, MetricValue] = {}  # by score: the share of answers that differ by repeat
