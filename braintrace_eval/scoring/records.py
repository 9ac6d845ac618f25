"""The scored form of an instance: a line of `records.jsonl`."""

from typing import Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, Field

from braintrace_eval.items import Reference
from braintrace_eval.models import Identity, Usage
from braintrace_eval.scoring.judge.findings import Decision, Findings, without_wording

# Raise it when the same answers and findings can give another verdict or figure.
SCORER_VERSION = 4

Status = Literal["scored", "missing", "no_evidence", "rejected", "error", "unjudged"]
STATUSES: tuple[Status, ...] = get_args(Status)
NOT_SHOWN = "not_shown"  # how a human reader's empty answer ends: the images do not show it


class Answer(NamedTuple):
    """What is known of an instance before scoring. Only a `scored` one has text."""

    text: str | None
    status: Status = "scored"
    finish_reason: str | None = None
    note: str | None = None
    views_used: int | None = None
    seconds: float | None = None  # that a human reader took


class OpenAnswer(NamedTuple):
    """A written answer for a judge to grade."""

    reference: Reference
    text: str


class Audit(Decision):
    judge: str
    judge_version: str | None = None
    provider: str | None = Field(default=None, exclude_if=lambda value: value is None)
    prompt_hash: str | None = None
    subject: str  # hash of the question, rubric and answer as the judge saw them
    findings: Findings
    messages: list[dict[str, Any]] = []
    raw_reply: str | None = None
    parameters: dict[str, Any] = {}
    usage: Usage | None = None

    @property
    def identity(self) -> Identity:
        return Identity(self.judge_version, self.provider)

    def without_judges_words(self) -> "Audit":
        return self.model_copy(update={"findings": without_wording(self.findings)})


class Record(BaseModel):
    id: str
    prediction: str | None
    status: Status
    exact_match: bool | None = None
    parsed_choice: str | None = None
    parsed_match: bool | None = None
    passed: bool | None = None
    settled: bool = False  # pending, and counted as wrong because the user said so
    finish_reason: str | None = None
    note: str | None = None
    views_used: int | None = Field(default=None, exclude_if=lambda value: value is None)
    seconds: float | None = Field(default=None, exclude_if=lambda value: value is None)
    audit: Audit | None = None
    reference: Reference
    repeat: int = Field(default=0, exclude=True)  # its number, once several repeats are pooled

    @property
    def correct(self) -> bool | None:
        """Whether it is right, by the parsed choice or the audit. None while pending."""
        return self.parsed_match if self.reference.rubric is None else self.passed

    @property
    def was_cut_off_unanswered(self) -> bool:
        return self.status == "error" and self.prediction is not None

    @property
    def is_not_shown(self) -> bool:
        return self.finish_reason == NOT_SHOWN

    @property
    def answer(self) -> Answer:
        effort = self.views_used, self.seconds
        if self.prediction is not None:
            return Answer(self.prediction, "scored", self.finish_reason, None, *effort)
        return Answer(None, self.status, self.finish_reason, self.note, *effort)
