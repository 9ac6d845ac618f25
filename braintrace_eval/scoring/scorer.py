"""Answers to records: the one scorer behind lm-eval, the metric and the command line."""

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

    A reply has committed if it answered after the end of its reasoning, or if it plainly began
    with its answer. Any other text may be reasoning, whose guesses the model could withdraw.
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
        **_closed_verdict(reference, None if pending else text, without_verdict)
        if reference.closed
        else {"passed": audit.passed if audit else without_verdict},
    )


def is_right_choice(choice: str | None, right_answer: str) -> bool:
    return choice is not None and normalise(choice) == normalise(right_answer)


def _closed_verdict(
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
    """A model's verdicts are taken from `earlier` where they fit, and new ones go to `save`.

    Before the first new one, the model is tried on a few probes made from `tried_on`. It is held
    to the model that gave `earlier`. Those `offered` are taken too, if the same one gave them.
    """
    if settings.judge == NONE:
        return Judge()
    if settings.judge == KEYWORDS:
        return KeywordsJudge()
    return ModelJudge(settings, tried_on, earlier, save, offered=offered)


def open_answer(reference: Reference, answer: Answer) -> OpenAnswer | None:
    """What a judge must see, if anything: an empty answer fails without it."""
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
    """Make each reference's record. `settle` counts what was asked and is pending as wrong."""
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
    """A record for every reference, once the open answers are judged."""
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
    """With no judge, an answer that lacks a verdict is not waiting for one."""
    return [
        record
        for record in records
        if record.correct is None and (record.status == "error" or judge != NONE)
    ]


def require_complete(records: Sequence[Record], judge: str, remedy: str) -> None:
    if waiting := pending(records, judge):
        first = waiting[0]
        pending_ones = (
            f"{len(waiting):,} of {len(records):,} instances are pending, and none of them is "
            "counted as wrong"
        )
        if limited := next((r.note for r in waiting if r.note and OF_THE_LIMIT in r.note), None):
            raise IncompleteError(f"{pending_ones}. {limited.removeprefix(f'{NOT_ASKED}: ')}")
        if cut_off := sum(record.was_cut_off_unanswered for record in waiting):
            remedy = (
                f"The token limit cut off {cut_off:,} before any answer: for those, raise it "
                f"(--max-tokens). {remedy}"
            )
        raise IncompleteError(
            f"{pending_ones} ({first.id} is {first.status}: {first.note}). {remedy}"
        )
