"""Separate a judge's formatting mistakes from its findings.

A mistake is repaired if the meaning is unambiguous. Otherwise the findings are rejected.
"""

import re
from collections.abc import Sequence
from typing import Any

from braintrace_eval.items import Rubric
from braintrace_eval.models.structured import strict_schema
from braintrace_eval.scoring.judge.findings import Findings, SlotResult, says_nothing

# A small judge may repeat one entry until its tokens run out.
_MAX_ENTRIES = {"required_fact_results": 30, "critical_errors": 10, "unsupported_claims": 10}


def verdict_schema(rubric: Rubric) -> dict[str, Any]:
    """Build the JSON schema for a judge's findings on an answer with this rubric.

    If the server enforces the schema, the judge can neither misname a slot nor list too few slots.
    """
    schema = strict_schema(Findings)
    schema["properties"]["required_fact_results"]["minItems"] = 1
    for name, max_items in _MAX_ENTRIES.items():
        schema["properties"][name]["maxItems"] = max_items
    if names := list(dict.fromkeys(slot.slot_name for slot in rubric.rubric_slots)):
        schema["$defs"]["SlotResult"]["properties"]["slot_name"]["enum"] = names
        schema["properties"]["slot_results"] |= {
            "minItems": len(names),
            "maxItems": len(rubric.rubric_slots),
        }
    return schema


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _with_rubric_name(result: SlotResult, names: Sequence[str]) -> SlotResult:
    """Return a slot's result with its name corrected to the rubric's spelling in `names`.

    The result is unchanged unless exactly one name matches, ignoring case and punctuation.
    """
    alike = {name for name in names if _normalise_name(name) == _normalise_name(result.slot_name)}
    return result.model_copy(update={"slot_name": alike.pop()}) if len(alike) == 1 else result


def mended(findings: Findings, rubric: Rubric) -> Findings:
    """Return a copy of a judge's findings with the rubric's slot names, and no "None" entries.

    Other placeholder entries, such as "N/A" or "no errors", are also dropped.
    """
    names = [slot.slot_name for slot in rubric.rubric_slots]
    facts, errors = findings.required_fact_results, findings.critical_errors
    return findings.model_copy(
        update={
            "required_fact_results": [fact for fact in facts if not says_nothing(fact.fact)],
            "slot_results": [_with_rubric_name(slot, names) for slot in findings.slot_results],
            "critical_errors": [error for error in errors if not says_nothing(error.description)],
            "unsupported_claims": [
                c for c in findings.unsupported_claims if not says_nothing(c.claim)
            ],
        }
    )


def readable(findings: Findings, rubric: Rubric) -> Findings:
    """Repair a judge's findings against a rubric, and return them if they can decide a verdict.

    Otherwise raise `ValueError`, for example if they list no required fact or omit a slot.
    """
    findings = mended(findings, rubric)
    if not findings.required_fact_results:
        raise ValueError("it lists no required fact")
    names = [slot.slot_name.strip() for slot in rubric.rubric_slots]
    for name in names:
        marks = {r.criterion_met for r in findings.slot_results if r.slot_name.strip() == name}
        if not marks or len(marks) > names.count(name):
            raise ValueError(f"it must mark each of these slots once: {', '.join(names)}")
    blank = [e for e in findings.critical_errors if e.type == "other" and not e.description.strip()]
    if blank and findings.clinically_acceptable:
        raise ValueError("it lists a critical error without saying what that is")
    return findings
