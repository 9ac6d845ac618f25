"""What a judge is, and the two that need no model: keyword patterns, and none."""

from collections.abc import Callable, Mapping, Sequence

from braintrace_eval.files import digest
from braintrace_eval.items import Reference
from braintrace_eval.models import Budget
from braintrace_eval.progress import log
from braintrace_eval.scoring.judge.findings import Findings, SlotResult, decide_slots
from braintrace_eval.scoring.judge.keywords import matcher
from braintrace_eval.scoring.judge.prompt import material
from braintrace_eval.scoring.judge.trial import JudgeTrial
from braintrace_eval.scoring.records import Audit, OpenAnswer

KEYWORDS, NONE = "keywords", "none"
KEYWORDS_CAVEAT = (
    "The keywords judge only matches words and cannot see contradictions: "
    "do not report or rank its figures."
)


Audits = Mapping[str, Audit | str]  # by instance id: its audit, or why there is none yet


class Judge:
    """This one gives no verdict, as with `--judge none`. The others extend it."""

    name = NONE
    prompt_hash: str | None = None
    trial: JudgeTrial | None = None

    def check(self, budget: Budget) -> None:
        """Raises if no verdict can come, or if the judge fails its trial. Call it before paying."""

    def audit(
        self, answers: Sequence[OpenAnswer], budget: Budget, on_verdict: Callable[[], None]
    ) -> Audits:
        """A verdict on each answer, or why there is none. `on_verdict` is called for each."""
        return {answer.reference.id: "no judge was chosen" for answer in answers}


class KeywordsJudge(Judge):
    name = KEYWORDS

    def check(self, budget: Budget) -> None:
        log.warning(KEYWORDS_CAVEAT)

    def audit(
        self, answers: Sequence[OpenAnswer], budget: Budget, on_verdict: Callable[[], None]
    ) -> Audits:
        audits = {}
        for reference, text in answers:
            audits[reference.id] = self._audit(reference, text)
            on_verdict()
        return audits

    def _audit(self, reference: Reference, reply: str) -> Audit:
        assert reference.rubric
        graded = material(reference, reply)
        slots = [
            SlotResult(
                slot_name=slot.slot_name,
                criterion_met=any(
                    matcher(p)(graded["answer"]) for p in slot.expected_keywords_regex
                ),
            )
            for slot in reference.rubric.rubric_slots
        ]
        decision = decide_slots(slots, reference.rubric)
        findings = Findings(
            required_fact_results=[],
            slot_results=slots,
            critical_errors=[],
            unsupported_claims=[],
            clinically_acceptable=decision.passed,
        )
        return Audit(judge=KEYWORDS, subject=digest(graded), findings=findings, **vars(decision))
