"""This module has Inspect's scorer and metric, which use the same code as `braintrace score`."""

import math
from typing import Any

from anyio import to_thread
from inspect_ai.scorer import (
    CORRECT,
    INCORRECT,
    Metric,
    SampleScore,
    Score,
    Scorer,
    Target,
    metric,
    scorer,
)
from inspect_ai.solver import TaskState

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.progress import without_progress
from braintrace_eval.evidence.selection import eligible
from braintrace_eval.items import Config, Reference, Rubric
from braintrace_eval.models import Failure
from braintrace_eval.models.identity import Pin, is_form_of, without_inspect_prefix
from braintrace_eval.plugins.inspect.grader import Judges
from braintrace_eval.plugins.task_scores import Scores
from braintrace_eval.runs.inspect_logs import (
    NO_EVIDENCE,
    OUR_KEY,
    UNCONFIRMED,
    WITHDRAWN,
    WITHDRAWN_NOTE,
    read_output,
)
from braintrace_eval.scoring import Answer, Judge, Record, score
from braintrace_eval.scoring.scorer import open_answer, pending

_PENDING = "pending"  # Inspect's "unscored" would drop a sample from the denominator


def _answer(state: TaskState, pin: Pin) -> Answer:
    if state.store.get(NO_EVIDENCE):
        return Answer(None, "no_evidence")
    result = read_output(state.output)
    if isinstance(result, Failure):
        return Answer(
            None, "rejected" if result.kind == "rejected" else "error", note=result.reason
        )
    if not pin.admits(result.identity):
        return Answer(None, "error", note=pin.change_to(result.identity))
    return Answer(result.text, "scored", result.finish_reason)


def _serialise_for_log(record: Record, epoch: int) -> dict[str, Any]:
    """Convert a record to JSON for Inspect's log, without any text from radiology reports.

    The epoch is added to the item's id, so that each epoch's case steps form a separate case.
    """
    reference = record.reference
    without_report_text = {"evidence_quote": None, "rubric": reference.rubric and Rubric()}
    kept = reference.model_copy(
        update=without_report_text | {"item_id": f"{reference.item_id}#{epoch}"}
    )
    return record.model_copy(update={"reference": kept}).model_dump(mode="json")


def _as_withdrawn(record: Record) -> Record:
    return Record(
        id=record.id,
        prediction=None,
        status="error",
        note=WITHDRAWN_NOTE,
        reference=record.reference,
    )


@metric(scores="unreduced")
def figures() -> Metric:
    """Create the Inspect metric that reports the benchmark's scores.

    Each score has a standard error over patients. A score that has a pending instance is NaN. Each
    warning about the scores is also reported as a metric, with the value 1.
    """

    def compute(scores: list[SampleScore]) -> dict[str, float]:
        logged = [each.score.metadata or {} for each in scores]
        withdrawn = {id_ for each in logged for id_ in each.get(WITHDRAWN, ())}
        records = [Record.model_validate(each[OUR_KEY]) for each in logged]
        records = [_as_withdrawn(each) if each.id in withdrawn else each for each in records]
        judge = logged[0]["judge"] if logged else ""
        values = Scores(records, judge).metrics() | {_PENDING: len(pending(records, judge))}
        values |= {label: 1 for each in logged for label in each.get("labels", ())}
        return {name: math.nan if value is None else value for name, value in values.items()}

    return compute


@without_progress()
def _record(reference: Reference, answer: Answer, judge: Judge) -> Record:
    return score([reference], {reference.id: answer}, judge)[0]


@scorer(metrics=[figures()])
def braintrace(config: Config, settings: dict[str, Any]) -> Scorer:
    """Create the Inspect scorer that marks each sample correct, incorrect or pending."""
    resolved = Settings.resolve(**settings)
    items = open_items(resolved)
    instances = eligible(items, [config], resolved, warn=False)
    judges, pins = Judges(resolved, items), dict[str, Pin]()
    references = {instance.reference.id: instance.reference for instance in instances}

    async def score_sample(state: TaskState, target: Target) -> Score:
        reference, judge, asked = (
            references[str(state.sample_id)],
            judges.current(),
            without_inspect_prefix(str(state.model)),
        )
        pin = pins.setdefault(str(state.model), Pin("model", asked))
        answer = _answer(state, pin)
        if open_answer(reference, answer):  # `inspect score` skips our solver's check
            judges.refuse_unless_named()
        record = await to_thread.run_sync(_record, reference, answer, judge)
        labels = [f"answered by {name}" for name in pin.models if not is_form_of(asked, name)]
        labels += ["judge failed its trial"] if judge.trial and judge.trial.failed else []
        labels += ["images unconfirmed"] if state.store.get(UNCONFIRMED) else []
        return Score(
            value=_PENDING if record.correct is None else CORRECT if record.correct else INCORRECT,
            answer=record.prediction,
            explanation=record.audit.findings.reasoning if record.audit else record.note,
            metadata={
                OUR_KEY: _serialise_for_log(record, state.epoch),
                "judge": judge.name,
                "judge_trial": judge.trial and judge.trial.model_dump(),
                "labels": labels,
                WITHDRAWN: state.store.get(WITHDRAWN, []),
            },
        )

    return score_sample
