"""Define the findings that a judge reports, and compute the verdict from them.

This code, not the judge, decides whether an answer passes.
"""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict

from braintrace_eval.items import Rubric

ErrorType = Literal[
    "wrong_anatomy",
    "wrong_laterality",
    "wrong_direction",
    "wrong_timepoint",
    "wrong_modality_reading",
    "wrong_temporal_phase",
    "wrong_severity",
    "wrong_diagnosis",
    "hallucinated_landmark",
    "other",
]
ERROR_TYPES: tuple[ErrorType, ...] = get_args(ErrorType)


_NOTHING = re.compile(
    r"\W*(?:n/?a|nil|null|no|nothing|not applicable|-+"
    r"|(?:none|(?:there (?:are|is|were) )?no (?:\w+ ){0,2}"
    r"(?:errors?|issues?|claims?|contradictions?))"
    r"(?: (?:are|is|was|were))?(?: (?:found|identified|noted|detected|present|made))?"
    r"(?: in the answer)?)\W*",
    re.IGNORECASE,
)


def says_nothing(text: str) -> bool:
    """Tell whether a text is a placeholder, such as "None", that a judge puts in an empty list."""
    return bool(_NOTHING.fullmatch(text.replace("_", " ")))


def _is_placeholder(entry: object) -> bool:
    return entry is None or (isinstance(entry, dict) and says_nothing(str(entry.get("type") or "")))


def _known_type(value: object) -> object:
    name = str(value).strip().lower().replace(" ", "_")
    return name if name in ERROR_TYPES else "other"


def _entries(text_field: str | None = None) -> BeforeValidator:
    """Build a lenient validator for a list in the judge's findings.

    The validator reads null as an empty list. With `text_field`, it also reads a plain string as an
    entry with that field, and drops entries that are null or have a type such as "None".
    """

    def read(value: Any) -> Any:
        if isinstance(value, list) and text_field:
            return [
                {text_field: entry} if isinstance(entry, str) else entry
                for entry in value
                if not _is_placeholder(entry)
            ]
        return [] if value is None else value

    return BeforeValidator(read)


Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else str(value))]


class _Part(BaseModel):
    # pydantic reads "false" as false, and refuses a word that is neither true nor false.
    model_config = ConfigDict(frozen=True)


class FactResult(_Part):
    fact: Text = ""
    met: bool
    evidence: Text = ""
    issue: Text = ""


class SlotResult(_Part):
    slot_name: Text
    criterion_met: bool
    evidence: Text = ""
    issue: Text = ""


class CriticalError(_Part):
    type: Annotated[ErrorType, BeforeValidator(_known_type)] = "other"
    description: Text = ""


class UnsupportedClaim(_Part):
    claim: Text = ""
    rationale: Text = ""
    material: Annotated[bool, BeforeValidator(lambda value: value or False)] = False


class Findings(_Part):
    # The lists are required: reading an absent one as empty would silently change verdicts.
    required_fact_results: Annotated[list[FactResult], _entries()]
    slot_results: Annotated[list[SlotResult], _entries()]
    critical_errors: Annotated[list[CriticalError], _entries("description")]
    unsupported_claims: Annotated[list[UnsupportedClaim], _entries("claim")]
    clinically_acceptable: bool
    reasoning: Text = ""


WITHHELD = "withheld"


def without_wording(findings: Findings) -> Findings:
    """Return a copy of the findings that keeps what decides the verdict, without any free text.

    The judge's text is removed because it restates the reference answer.
    """
    return Findings(
        required_fact_results=[
            FactResult(fact=WITHHELD, met=fact.met) for fact in findings.required_fact_results
        ],
        slot_results=[
            SlotResult(slot_name=slot.slot_name, criterion_met=slot.criterion_met)
            for slot in findings.slot_results
        ],
        critical_errors=[
            CriticalError(type=error.type, description=WITHHELD)
            for error in findings.critical_errors
        ],
        unsupported_claims=[
            UnsupportedClaim(claim=WITHHELD, material=claim.material)
            for claim in findings.unsupported_claims
        ],
        clinically_acceptable=findings.clinically_acceptable,
    )


class Decision(_Part):
    """A decision says whether an answer passes, with the terms of the paper's P = F·S·E·U.

    F: all required facts are met. S: the rubric's slots are met. E: there is no critical error. U:
    there is no material unsupported claim. The `keywords` judge determines only S, and leaves the
    other terms null.
    """

    passed: bool
    slot_rate: float
    S: bool
    F: bool | None = None
    E: bool | None = None
    U: bool | None = None
    quality: int | None = None
    faithfulness: float | None = None


def decide_slots(results: list[SlotResult], rubric: Rubric) -> Decision:
    """Decide from the slot results whether an answer meets a rubric's critical and required slots.

    Return a decision that passes if all critical slots and the required share of slots are met. A
    slot that is not in the rubric is ignored. A slot without a result counts as unmet, which can
    happen only in an old submission.
    """
    met = {result.slot_name.strip() for result in results if result.criterion_met}
    met -= {result.slot_name.strip() for result in results if not result.criterion_met}
    slots = [slot.slot_name.strip() for slot in rubric.rubric_slots]
    met.intersection_update(slots)
    rate = sum(slot in met for slot in slots) / len(slots) if slots else 0.0
    critical_met = all(slot.strip() in met for slot in rubric.critical_slots)
    holds = critical_met and rate + 1e-9 >= rubric.required_slot_rate
    return Decision(passed=holds, slot_rate=rate, S=holds)


def _quality(findings: Findings, slot_rate: float) -> int:
    """Rate an answer from 1 to 5, given the judge's findings and the share of rubric slots met.

    1 means a critical error, and 5 means acceptable, complete and fully supported.
    """
    if findings.critical_errors:
        return 1
    if findings.clinically_acceptable and slot_rate == 1 and not findings.unsupported_claims:
        return 5
    if findings.clinically_acceptable and slot_rate < 1:
        return 4
    return 2 if slot_rate <= 0.5 else 3


def decide(findings: Findings, rubric: Rubric) -> Decision:
    """Return a decision, pass or fail with secondary scores, from findings and a rubric."""
    slots = decide_slots(findings.slot_results, rubric)
    facts_met = all(result.met for result in findings.required_fact_results)
    errors, unsupported = len(findings.critical_errors), len(findings.unsupported_claims)
    supported = not any(claim.material for claim in findings.unsupported_claims)
    return Decision(
        passed=findings.clinically_acceptable
        and facts_met
        and slots.S
        and not errors
        and supported,
        slot_rate=slots.slot_rate,
        F=facts_met,
        S=slots.S,
        E=not errors,
        U=supported,
        quality=_quality(findings, slots.slot_rate),
        faithfulness=slots.slot_rate
        * (1 - 0.3 * min(1, unsupported / 3))
        * (1 - min(1, errors / 3)),
    )
