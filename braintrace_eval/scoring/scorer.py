"""Answers to records: the one scorer behind lm-eval, the metric and the command line."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from braintrace_eval.bulk import cycle_collector
from braintrace_eval.errors import IncompleteError, InputError, some
from braintrace_eval.feedback import progress
from braintrace_eval.items import Reference
from braintrace_eval.models import Budget
from braintrace_eval.scoring.exact_match import exact_match, normalise
from braintrace_eval.scoring.judges import (
    KEYWORDS,
    NONE,
    Audits,
    Judge,
    KeywordsJudge,
    NoJudge,
    OpenAnswer,
)
from braintrace_eval.scoring.model_judge import ModelJudge
from braintrace_eval.scoring.parsed_choice import parsed_choice
from braintrace_eval.scoring.reasoning import final_answer
from braintrace_eval.scoring.records import Answer, Audit, Record
from braintrace_eval.settings import Settings

_MISSING, _NO_EVIDENCE = Answer(None, "missing"), Answer(None, "no_evidence")


def _record(
    reference: Reference, answer: Answer, audit: Audit | str | None, settle: bool
) -> Record:
    text, status, finish_reason, note, views_used = answer
    if isinstance(audit, str):
        status, note, audit = "unjudged", audit, None
    pending = status in ("error", "unjudged")
    without_verdict = None if pending and not settle else False
    return Record(
        id=reference.id,
        prediction=text,
        status=status,
        settled=pending and settle,
        finish_reason=finish_reason,
        note=note,
        views_used=views_used,
        audit=audit,
        reference=reference,
        **_closed_verdict(reference, text, without_verdict)
        if reference.closed
        else {"passed": audit.passed if audit else without_verdict},
    )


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
        "parsed_match": choice is not None and normalise(choice) == normalise(reference.gt_value),
    }


def make_judge(
    settings: Settings,
    tried_on: Sequence[Reference] = (),
    earlier: Iterable[Audit] = (),
    budget: Budget | None = None,
    save: Callable[[Audit], None] = lambda _: None,
) -> Judge:
    """A model's verdicts are taken from `earlier` where they fit, and new ones go to `save`.

    Before the first new one, the model is tried on a few probes made from `tried_on`.
    """
    if settings.judge == NONE:
        return NoJudge()
    if settings.judge == KEYWORDS:
        return KeywordsJudge()
    return ModelJudge(settings, tried_on, earlier, budget or Budget(), save)


def open_answer(reference: Reference, answer: Answer) -> OpenAnswer | None:
    """What a judge must see, if anything: an empty answer fails without it."""
    if reference.closed or not answer.text or not final_answer(answer.text):
        return None
    return OpenAnswer(reference, answer.text)


@cycle_collector(on=False)
def to_records(
    references: Sequence[Reference],
    answers: Mapping[str, Answer],
    audits: Audits,
    judge: str,
    *,
    settle: bool,
) -> list[Record]:
    """`settle` counts whatever is pending as wrong."""
    records = []
    for reference in references:
        answer = answers[reference.id]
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
) -> list[Record]:
    """A record for every reference, once the open answers are judged."""
    if repeated := [id_ for id_, n in Counter(r.id for r in references).items() if n > 1]:
        raise InputError(f"Each instance can be scored once, but {some(repeated)} is repeated.")
    given = {
        r.id: _NO_EVIDENCE if r.no_evidence else answers.get(r.id, _MISSING) for r in references
    }
    to_judge = [answer for r in references if (answer := open_answer(r, given[r.id]))]
    with progress({"Judged": len(to_judge) if judge.prompt_hash else 0}) as shown:
        audits = judge.audit(to_judge, lambda: shown.advance("Judged"))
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
        raise IncompleteError(
            f"{len(waiting):,} of {len(records):,} instances are pending, and none of them is "
            f"counted as wrong ({first.id} is {first.status}: {first.note}). {remedy}"
        )
