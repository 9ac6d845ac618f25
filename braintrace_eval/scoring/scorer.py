"""Answers to records: the one scorer behind lm-eval, the metric and the command line."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from braintrace_eval.bulk import cycle_collector
from braintrace_eval.errors import IncompleteError, InputError, some
from braintrace_eval.items import Reference
from braintrace_eval.scoring.exact_match import exact_match, normalise, without_reasoning
from braintrace_eval.scoring.judges import NONE, Judge
from braintrace_eval.scoring.parsed_choice import parsed_choice
from braintrace_eval.scoring.records import Answer, Audit, Record

_MISSING, _NO_EVIDENCE = Answer(None, "missing"), Answer(None, "no_evidence")


def _record(
    reference: Reference, answer: Answer, audit: Audit | str | None, settle: bool
) -> Record:
    text, status, finish_reason, note = answer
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


def _can_be_pending(answer: Answer, judge: Judge) -> bool:
    return answer.status == "error" or judge.name != NONE


def score(
    references: Sequence[Reference],
    answers: Mapping[str, Answer],
    judge: Judge,
    *,
    settle: bool = False,
) -> list[Record]:
    """A record for every reference. `settle` counts whatever stays pending as wrong."""
    if repeated := [id_ for id_, n in Counter(r.id for r in references).items() if n > 1]:
        raise InputError(f"Each instance can be scored once, but {some(repeated)} is repeated.")
    given = [
        (reference, _NO_EVIDENCE if reference.no_evidence else answers.get(reference.id, _MISSING))
        for reference in references
    ]
    audits = judge.audit(
        {
            reference.id: (reference, answer.text)
            for reference, answer in given
            if not reference.closed and answer.text and without_reasoning(answer.text)
        }
    )
    with cycle_collector(on=False):
        return [
            _record(
                reference,
                answer,
                audits.get(reference.id),
                settle and _can_be_pending(answer, judge),
            )
            for reference, answer in given
        ]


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
