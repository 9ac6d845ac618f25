"""Turn answers into scored records. lm-eval, the metric and the command all use this scorer."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import IncompleteError, InputError, some
from braintrace_eval.core.progress import progress
from braintrace_eval.items import Reference
from braintrace_eval.models import Budget
from braintrace_eval.models.budget import OF_THE_LIMIT
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.models.model import NOT_ASKED
from braintrace_eval.models.reasoning import ends_in_reasoning, final_answer, has_ended_reasoning
from braintrace_eval.scoring.exact_match import exact_match, normalise
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE, Audits, Judge, KeywordsJudge
from braintrace_eval.scoring.judge.model_judge import ModelJudge
from braintrace_eval.scoring.parsed_choice import opens_with, parsed_choice
from braintrace_eval.scoring.records import Answer, Audit, OpenAnswer, Record

_MISSING, _NO_EVIDENCE = Answer(None, "missing"), Answer(None, "no_evidence")
_CUT_OFF_NOTE = "the token limit cut the reply off before any answer"


def is_cut_off_unanswered(reference: Reference, answer: Answer) -> bool:
    """Tell whether the token limit cut a reply off before the model had committed to an answer.

    A reply that is still reasoning has not committed. Any other open-ended reply has. A
    multiple-choice reply has committed only if it chose an option after the end of its reasoning,
    or plainly began with its choice. Other text may be a guess that the model could withdraw.
    """
    if answer.finish_reason != CUT_OFF or answer.text is None:
        return False
    if ends_in_reasoning(answer.text):
        return True
    if not reference.options:
        return False
    if (choice := parsed_choice(answer.text, reference.options)) is None:
        return True
    return not (
        has_ended_reasoning(answer.text) or opens_with(answer.text, choice, reference.options)
    )


def _record(
    reference: Reference, answer: Answer, audit: Audit | str | None, settle: bool
) -> Record:
    text, status, finish_reason, note, views_used, seconds = answer
    if isinstance(audit, str):
        status, note, audit = "unjudged", audit, None
    pending = status in ("error", "unjudged")
    settle = settle and not (note or "").startswith(NOT_ASKED)
    without_verdict = None if pending and not settle else False
    return Record(
        id=reference.id,
        prediction=text,
        status=status,
        settled=pending and settle,
        finish_reason=finish_reason,
        note=note,
        views_used=views_used,
        seconds=seconds,
        audit=audit,
        reference=reference,
        **_multiple_choice_verdict(reference, None if pending else text, without_verdict)
        if reference.closed
        else {"passed": audit.passed if audit else without_verdict},
    )


def is_right_choice(choice: str | None, correct_answer: str) -> bool:
    """Tell whether a parsed choice equals the correct answer, after normalising both."""
    return choice is not None and normalise(choice) == normalise(correct_answer)


def _multiple_choice_verdict(
    reference: Reference, text: str | None, otherwise: bool | None
) -> dict[str, Any]:
    if text is None:
        return {"exact_match": otherwise, "parsed_match": otherwise}
    assert reference.gt_value is not None
    choice = parsed_choice(text, reference.options)
    return {
        "exact_match": exact_match(text, reference.options, reference.gt_value),
        "parsed_choice": choice,
        "parsed_match": is_right_choice(choice, reference.gt_value),
    }


def make_judge(
    settings: Settings,
    tried_on: Sequence[Reference] = (),
    earlier: Iterable[Audit] = (),
    save: Callable[[Audit], None] = lambda _: None,
    offered: Iterable[Audit] = (),
) -> Judge:
    """Create the judge that the settings name: none, keyword matching, or a language model.

    The other arguments apply only to a language model:

    - `tried_on` has the references for the judge's trial, which is a test on answers with known
      verdicts. The trial is held before the first new verdict.
    - `earlier` has the run's own saved verdicts, which are reused. They fix which served model may
      give further verdicts.
    - `save` is called with each new verdict.
    - `offered` has verdicts from elsewhere. They are reused only if that served model gave them.
    """
    if settings.judge == NONE:
        return Judge()
    if settings.judge == KEYWORDS:
        return KeywordsJudge()
    return ModelJudge(settings, tried_on, earlier, save, offered=offered)


def open_answer(reference: Reference, answer: Answer) -> OpenAnswer | None:
    """Pair an answer's text with its reference for a judge, or return None if it needs no judge.

    Multiple-choice answers need no judge. An empty answer fails without a judge, and a reply that
    was cut off before its answer stays pending.
    """
    if reference.closed or not answer.text or not final_answer(answer.text):
        return None
    if is_cut_off_unanswered(reference, answer):
        return None
    return OpenAnswer(reference, answer.text)


def to_records(
    references: Sequence[Reference],
    answers: Mapping[str, Answer],
    audits: Audits,
    judge: str,
    *,
    settle: bool,
) -> list[Record]:
    """Build the scored record for each reference from its answer and its audit.

    `answers` and `audits` are keyed by instance id, and `judge` is the judge's name. With `settle`,
    a pending instance is counted as incorrect, unless its request never reached the model.
    """
    records = []
    for reference in references:
        answer = answers[reference.id]
        if is_cut_off_unanswered(reference, answer):
            answer = answer._replace(status="error", note=_CUT_OFF_NOTE)
        can_be_pending = answer.status == "error" or judge != NONE
        records.append(
            _record(reference, answer, audits.get(reference.id), settle and can_be_pending)
        )
    return records


def score(
    references: Sequence[Reference],
    answers: Mapping[str, Answer],
    judge: Judge,
    *,
    settle: bool = False,
    budget: Budget | None = None,
) -> list[Record]:
    """Score answers, given by instance id, and return a record for each reference, in order.

    The judge grades the open-ended answers, within the `budget`. A reference without an answer
    counts as incorrect, and a repeated reference raises `InputError`. With `settle`, a pending
    instance also counts as incorrect, unless its request never reached the model.
    """
    if repeated := [id_ for id_, n in Counter(r.id for r in references).items() if n > 1]:
        raise InputError(f"Each instance can be scored once, but {some(repeated)} is repeated.")
    given = {
        r.id: _NO_EVIDENCE if r.no_evidence else answers.get(r.id, _MISSING) for r in references
    }
    to_judge = [answer for r in references if (answer := open_answer(r, given[r.id]))]
    with progress({"Judged": len(to_judge) if judge.prompt_hash else 0}) as shown:
        audits = judge.audit(to_judge, budget or Budget(), lambda: shown.advance("Judged"))
    return to_records(references, given, audits, judge.name, settle=settle)


def pending(records: Sequence[Record], judge: str) -> list[Record]:
    """Return those of the given records that still wait for a reply or for a verdict.

    If the judge's name is "none", an answer without a verdict is not pending.
    """
    return [
        record
        for record in records
        if record.correct is None and (record.status == "error" or judge != NONE)
    ]


def require_complete(records: Sequence[Record], judge: str, remedy: str) -> None:
    """Raise `IncompleteError` if any of these records still waits for a reply or a verdict.

    The message has the cause and a remedy, normally the given one. If the judge's name is "none",
    an answer without a verdict does not count.
    """
    if waiting := pending(records, judge):
        first = waiting[0]
        summary = (
            f"{len(waiting):,} of {len(records):,} instances are pending, and none of them is "
            "counted as incorrect"
        )
        if limited := next((r.note for r in waiting if r.note and OF_THE_LIMIT in r.note), None):
            raise IncompleteError(f"{summary}. {limited.removeprefix(f'{NOT_ASKED}: ')}")
        if cut_off := sum(record.was_cut_off_unanswered for record in waiting):
            remedy = (
                f"The token limit cut off {cut_off:,} before any answer: for those, raise it "
                f"(--max-tokens). {remedy}"
            )
        raise IncompleteError(f"{summary} ({first.id} is {first.status}: {first.note}). {remedy}")
