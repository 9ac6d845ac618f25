"""This module defines the submission format. `docs/schemas/` publishes it as JSON Schema."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from braintrace_eval.config.settings import Options
from braintrace_eval.evidence import Condition
from braintrace_eval.items import open_ms
from braintrace_eval.models import Decoding
from braintrace_eval.report.formats import without_path
from braintrace_eval.runs.predictions import ANSWER_LIMIT
from braintrace_eval.scoring import Record, Status
from braintrace_eval.scoring.judge.findings import Findings
from braintrace_eval.scoring.judge.trial import JudgeTrial
from braintrace_eval.storage.files import MIB, digest, sha256

MANIFEST, ANSWERS, SUMMARY = "submission.json", "answers.jsonl.gz", "summary.json"
EVAL_RESULTS = ".eval_results/braintrace.yaml"
FILE_LIMITS = {MANIFEST: MIB, ANSWERS: 32 * MIB, SUMMARY: 4 * MIB, EVAL_RESULTS: MIB}
OPTIONAL_FILE_LIMITS = {open_ms.COPY: 16 * MIB}
INFLATED_LIMIT = 256 * MIB

Label = Annotated[str, StringConstraints(max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ModelDetails(Options):
    """These details describe the model. The submitter declares them, and they are not verified."""

    name: Annotated[Label, Field(min_length=1)]
    organisation: Label = ""
    revision: Label = ""
    access: Literal["open", "api", "undisclosed"] = "undisclosed"
    input: Literal["images", "native-volume", "undisclosed"] = "undisclosed"
    trained_on_mr_rate: Literal["yes", "no", "undisclosed"] = "undisclosed"


class RunSettings(Condition):
    model_config = ConfigDict(extra="forbid")

    items_sha256: Hash
    system_prompt_sha256: Hash | Literal["unknown"]
    ablation: None = None
    show_columns: tuple[Label, ...] = ()
    # These are omitted when false, so that the settings of format version 1 keep their hash.
    inline_labels: bool = Field(default=False, exclude_if=lambda value: not value)
    deep_stacks: bool = Field(default=False, exclude_if=lambda value: not value)
    backend: Label
    decoding: Decoding | None
    judge: Label
    judge_prompt_sha256: Hash | None
    declared: tuple[Label, ...] = Field(description="Settings that were stated, not observed.")


class SubmissionManifest(_Strict):
    """This is the content of submission.json."""

    format_version: Literal[1, 2]
    scorer_version: int = Field(ge=0)
    package_version: Label
    model: ModelDetails
    settings: RunSettings
    settings_sha256: Hash
    answers_sha256: Hash = Field(description="Of answers.jsonl.gz, once inflated.")
    judge_trial: JudgeTrial | None = Field(default=None, description="As the run recorded it.")
    images_uncounted: bool = False
    answered_by: tuple[Label, ...] = Field(
        default=(), description="What the server said had answered, if not the model asked for."
    )
    provider: Label | None = Field(default=None, description="The host that a router chose.")


class Verdict(_Strict):
    findings: Findings
    judge_version: Label | None
    subject: Hash = Field(description="Of the question, rubric and answer as the judge saw them.")
    seal: Hash = Field(description="Of the id, subject and findings together.")


class AnswerLine(_Strict):
    """This is one line of answers.jsonl.gz."""

    id: Label
    prediction: Annotated[str, Field(max_length=ANSWER_LIMIT)] | None
    prediction_sha256: Hash
    status: Status
    settled: bool
    finish_reason: Label | None
    exact_match: bool | None
    parsed_choice: str | None
    passed: bool | None
    verdict: Verdict | None


def file_name(name: str) -> str:
    """Reduce a name to lower-case letters, digits and hyphens, for use as a file name.

    The result has at most 60 characters. If nothing is left, it is "model".
    """
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60] or "model"


def slug(manifest: SubmissionManifest) -> str:
    """Return a file name that identifies a submission by the model and settings in its manifest."""
    identity = digest(manifest.model.model_dump(), manifest.settings.model_dump())
    return f"{file_name(manifest.model.name)}-{identity[:8]}"


def seal(id_: str, subject: str, findings: Findings) -> str:
    """Return a hash that ties a judge's findings to one instance and answer."""
    return digest(id_, subject, findings.model_dump())


def line_of(record: Record) -> AnswerLine:
    """Convert a record to a line of the submission's answers file."""
    audit = record.audit
    return AnswerLine(
        **record.model_dump(include=AnswerLine.model_fields.keys() & Record.model_fields.keys()),
        prediction_sha256=sha256(record.prediction or ""),
        verdict=audit
        and Verdict(
            findings=audit.findings,
            judge_version=audit.judge_version and without_path(audit.judge_version),
            subject=audit.subject,
            seal=seal(record.id, audit.subject, audit.findings),
        ),
    )


def schemas() -> dict[str, dict[str, Any]]:
    """Return the JSON Schemas of the submission format, keyed by file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        "submission-2.json": dialect | SubmissionManifest.model_json_schema(),
        "answer-1.json": dialect | AnswerLine.model_json_schema(),
    }
