"""Define an instance's answer, audit and scored record, which is a line of `records.jsonl`."""

from typing import Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, Field

from braintrace_eval.items import Reference
from braintrace_eval.models import Identity, Usage
from braintrace_eval.scoring.judge.findings import Decision, Findings, without_wording

# Increase this whenever the same answers and findings can give a different verdict or score.
SCORER_VERSION = 4

Status = Literal["scored", "missing", "no_evidence", "rejected", "error", "unjudged"]
STATUSES: tuple[Status, ...] = get_args(Status)
# The finish reason when a human reader says that the images do not show the answer.
NOT_SHOWN = "not_shown"


class Answer(NamedTuple):
    """An answer is an instance's outcome before scoring. It has text only if it is `scored`."""

    text: str | None
    status: Status = "scored"
    finish_reason: str | None = None
    note: str | None = None
    views_used: int | None = None
    seconds: float | None = None  # that a human reader took


class OpenAnswer(NamedTuple):
    """This pairs an answer to an open-ended question with its reference, for a judge to grade."""

    reference: Reference
    text: str


class Audit(Decision):
    """An audit is a judge's verdict on one answer, with the findings and the request behind it."""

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

    def redacted(self) -> "Audit":
        """Return a copy of this audit whose findings omit the judge's free text.

        That text reveals the reference. The messages and the raw reply are not removed.
        """
        return self.model_copy(update={"findings": without_wording(self.findings)})


class Record(BaseModel):
    """A record holds one instance's answer, reference and scores."""

    id: str
    prediction: str | None
    status: Status
    exact_match: bool | None = None
    parsed_choice: str | None = None
    parsed_match: bool | None = None
    passed: bool | None = None
    settled: bool = False  # pending, but counted as incorrect at the user's request
    finish_reason: str | None = None
    note: str | None = None
    views_used: int | None = Field(default=None, exclude_if=lambda value: value is None)
    seconds: float | None = Field(default=None, exclude_if=lambda value: value is None)
    audit: Audit | None = None
    reference: Reference
    repeat: int = Field(default=0, exclude=True)  # the repeat's number, when repeats are pooled

    @property
    def correct(self) -> bool | None:
        """Tell whether the answer is correct, by parsed choice or audit, or None while pending."""
        return self.parsed_match if self.reference.rubric is None else self.passed

    @property
    def was_cut_off_unanswered(self) -> bool:
        """Tell whether the token limit cut the reply off before the model gave an answer."""
        return self.status == "error" and self.prediction is not None

    @property
    def is_not_shown(self) -> bool:
        """Tell whether a human reader said that the images do not show the answer."""
        return self.finish_reason == NOT_SHOWN

    @property
    def answer(self) -> Answer:
        """Recover the answer that this record was made from, so that it can be scored again."""
        effort = self.views_used, self.seconds
        if self.prediction is not None:
            return Answer(self.prediction, "scored", self.finish_reason, None, *effort)
        return Answer(None, self.status, self.finish_reason, self.note, *effort)
