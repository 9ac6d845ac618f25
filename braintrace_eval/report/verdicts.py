"""This module explains in words why an answer passed or failed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from braintrace_eval.items import Rubric
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.models.reasoning import final_answer
from braintrace_eval.scoring import Audit, Record
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE

_MAX_ANSWER_SHOWN = 30_000  # characters of an answer; the judge reads fewer
_EXACT_MATCH_LETTERS = 5

REASON_NAMES = {
    "wrong_option": "Chose an incorrect option",
    "form_refused": "Correct option, in a form that exact match rejects",
    "form_accepted": "Passed exact match without choosing the correct option",
    "unparsed": "No readable choice",
    "critical_error": "Critical error",
    "fact_missing": "Required fact missing",
    "criteria_unmet": "Rubric criteria unmet",
    "unsupported": "Material unsupported claim",
    "not_acceptable": "Not clinically acceptable",
    "not_shown": "The images do not show it",
    "empty": "Empty answer",
    "cut_off": "Cut off",
    "missing": "Missing from the predictions",
    "no_evidence": "No evidence to show",
    "rejected": "Rejected by a content filter",
    "error": "Not answered yet",
    "unjudged": "Not judged",
    "settled": "Settled as incorrect",
}
_OF_STATUS = {
    "missing": "The prediction file has no answer for this instance, so it counts as incorrect.",
    "no_evidence": "The scans include none of the requested MRI series, so the model was not "
    "asked. That counts as incorrect.",
    "rejected": "The provider's content filter refused the request, which counts as incorrect.",
    "error": "The model has not answered this yet.",
    "unjudged": "The judge has given no verdict on this yet.",
}


class Reason(NamedTuple):
    kind: str | None  # a key of REASON_NAMES; None for a plain pass
    text: str


def in_words(name: str) -> str:
    return name.replace("_", " ")


def _closed_reason(record: Record) -> Reason:
    """Return the reason for the verdict in a multiple-choice record, as a kind and a sentence."""
    choice, options = record.parsed_choice, record.reference.options
    if record.exact_match and record.parsed_match:
        return Reason(None, "The reply chooses the correct option.")
    if record.exact_match:
        meant = f"chooses “{choice}”" if choice else "chooses no option"
        return Reason(
            "form_accepted",
            f"The reply {meant}, but exact match reads the start of the reply as the correct "
            "option.",
        )
    if choice is None:
        return Reason("unparsed", "The reply does not choose a single option.")
    if not record.parsed_match:
        return Reason(
            "wrong_option", f"The reply chooses “{choice}”, which is not the correct option."
        )
    wanted = "to start with the bare letter, or to be the option's text alone"
    if (position := options.index(choice)) >= _EXACT_MATCH_LETTERS:
        wanted = (
            "to be the option's text, because exact match does not accept the letter "
            f"{OPTION_LETTERS[position]}"
        )
    return Reason(
        "form_refused",
        "The reply chooses the correct option, but exact match rejects its form. Exact match "
        f"needs the reply {wanted}.",
    )


def _is_met(audit: Audit, slot_name: str) -> bool:
    marks = [r for r in audit.findings.slot_results if r.slot_name.strip() == slot_name.strip()]
    return bool(marks) and all(result.criterion_met for result in marks)


def _criteria_unmet(audit: Audit, rubric: Rubric) -> str:
    if not rubric.rubric_slots:
        return "The rubric has no criterion, so no answer can meet it."
    if not all(_is_met(audit, name) for name in rubric.critical_slots):
        return "A critical criterion of the rubric is not met."
    return (
        f"It meets {audit.slot_rate:.0%} of the rubric's criteria, and needs "
        f"{rubric.required_slot_rate:.0%}."
    )


def _judged_reasons(audit: Audit, rubric: Rubric) -> Iterator[Reason]:
    """Yield a reason for each failed condition of an audit, or one that says the answer passed."""
    findings, by_keywords = audit.findings, audit.judge == KEYWORDS
    if audit.passed:
        rule = "It has enough of the rubric's keywords." if by_keywords else None
        yield Reason(None, rule or "It meets every condition of the audit.")
    if audit.E is False:
        kinds = dict.fromkeys(in_words(error.type) for error in findings.critical_errors)
        yield Reason("critical_error", f"The judge found a critical error: {', '.join(kinds)}.")
    if audit.F is False:
        facts = findings.required_fact_results
        lacking = sum(not fact.met for fact in facts)
        yield Reason("fact_missing", f"Required facts missing: {lacking} of {len(facts)}.")
    if not audit.S:
        yield Reason("criteria_unmet", _criteria_unmet(audit, rubric))
    if audit.U is False:
        yield Reason(
            "unsupported", "It makes a material claim that the reference does not support."
        )
    if not findings.clinically_acceptable and not by_keywords:
        yield Reason("not_acceptable", "The judge did not find it clinically acceptable.")


def reasons(record: Record, judge: str) -> list[Reason]:
    """Return the reasons why a record's answer passed, failed or is still pending."""
    rubric = record.reference.rubric
    if record.is_not_shown:
        return [Reason("not_shown", "The reader says that the images do not show it.")]
    if record.status == "unjudged" and judge == NONE:
        found = [Reason("unjudged", "This run has no judge.")]
    elif record.was_cut_off_unanswered:
        found = [Reason("error", "The reply holds no answer yet.")]
    elif record.status != "scored":
        found = [Reason(record.status, _OF_STATUS[record.status])]
    elif rubric is None:
        found = [_closed_reason(record)]
    else:
        found = list(_judged_reasons(record.audit, rubric)) if record.audit else []
    if (
        record.status == "scored"
        and not record.correct
        and not final_answer(record.prediction or "")
    ):
        found.append(Reason("empty", "The answer is empty, once any reasoning is removed."))
    if record.finish_reason == "length":
        found.append(Reason("cut_off", "The reply was cut off at the token limit."))
    if record.settled:
        found.append(Reason("settled", "It counts as incorrect because of --settle-pending."))
    return found


def outcome_of(record: Record, judge: str) -> str:
    """Return a record's outcome: "passed", "failed", "pending" or "unjudged"."""
    if record.correct is None:
        return "unjudged" if record.status == "unjudged" and judge == NONE else "pending"
    return "passed" if record.correct else "failed"


class _Check(NamedTuple):
    """This is one line of an audit on a page. Only its first two fields are safe to share."""

    holds: bool
    title: str
    subject: str = ""
    evidence: str = ""
    issue: str = ""


def _checks(audit: Audit, rubric: Rubric) -> Iterator[_Check]:
    findings = audit.findings
    if audit.judge != KEYWORDS:
        is_acceptable = findings.clinically_acceptable
        title = "Clinically acceptable" if is_acceptable else "Not clinically acceptable"
        yield _Check(is_acceptable, title, findings.reasoning)
    for error in findings.critical_errors:
        yield _Check(False, f"Critical error, {in_words(error.type)}", error.description)
    for number, fact in enumerate(findings.required_fact_results, 1):
        yield _Check(fact.met, f"Required fact {number}", fact.fact, fact.evidence, fact.issue)
    said = {
        result.slot_name.strip(): (result.evidence, result.issue)
        for result in findings.slot_results
    }
    for number, slot in enumerate(rubric.rubric_slots, 1):
        name = slot.slot_name
        title = f"Criterion {number}{', critical' if name in rubric.critical_slots else ''}"
        subject = ": ".join(filter(None, [name, slot.criterion_text]))
        yield _Check(_is_met(audit, name), title, subject, *said.get(name.strip(), ()))
    for claim in findings.unsupported_claims:
        title = f"Unsupported claim, {'material' if claim.material else 'not material'}"
        yield _Check(not claim.material, title, claim.claim, issue=claim.rationale)


def reasons_in_words(record: Record, judge: str) -> str:
    """Return why a record has its verdict, with the judge's own words on whatever failed."""
    audit, rubric = record.audit, record.reference.rubric
    texts = [reason.text for reason in reasons(record, judge)]
    if audit and rubric:
        failed = (check for check in _checks(audit, rubric) if not check.holds)
        texts += (": ".join(filter(None, check[1:])) for check in failed)
        texts += [audit.findings.reasoning] if audit.findings.clinically_acceptable else []
    return "\n".join(filter(None, texts))


def verdict_for_page(record: Record, judge: str, *, shareable: bool) -> dict[str, Any]:
    """Return a record's answer, outcome and reasons for display on a page.

    With `shareable`, omit the judge's words and the record's note, which can leak private text.
    Only the last 30,000 characters of a long answer are kept.
    """
    answer, audit, rubric = record.prediction, record.audit, record.reference.rubric
    if answer and len(answer) > _MAX_ANSWER_SHOWN:
        answer = f"[the start is omitted here]\n{answer[-_MAX_ANSWER_SHOWN:]}"
    verdict: dict[str, Any] = {
        "outcome": outcome_of(record, judge),
        "reason": " ".join(reason.text for reason in reasons(record, judge)),
        "answer": answer,
    }
    if record.parsed_choice:
        verdict["choice"] = record.parsed_choice
    if record.note and not shareable and verdict["outcome"] != "unjudged":
        verdict["note"] = record.note
    if audit and rubric:
        checks = _checks(audit, rubric)
        verdict["checks"] = [(c.holds, c.title) if shareable else c for c in checks]
        verdict["quality"] = audit.quality
    return verdict
