"""What a judge is, and the two that need no model: keyword patterns, and none."""

from collections.abc import Callable, Iterable, Mapping

from braintrace_eval.concurrency.threads import Workers
from braintrace_eval.core.progress import log
from braintrace_eval.items import Reference
from braintrace_eval.models import Budget
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.models.model import Response
from braintrace_eval.scoring.judge.findings import Findings, SlotResult, decide_slots
from braintrace_eval.scoring.judge.keywords import matcher
from braintrace_eval.scoring.judge.prompt import material
from braintrace_eval.scoring.judge.trial import JudgeTrial
from braintrace_eval.scoring.records import Audit, OpenAnswer
from braintrace_eval.storage.files import digest

KEYWORDS, NONE = "keywords", "none"
KEYWORDS_CAVEAT = (
    "The keywords judge only matches words and cannot see contradictions: "
    "do not report or rank its figures."
)


Audits = Mapping[str, Audit | str]  # by instance id: its audit, or why there is none yet


class Grading:
    """Every written answer reaches its verdict through a grading: `add` each one, then `finish`.

    If the grading has a `dispatcher`, the caller's loop drives it and hands its results to
    `accept`, so that answers are judged while the model is still being asked.
    """

    dispatcher: Dispatcher | None = None

    def __init__(self, judge: "Judge", on_verdict: Callable[[], None]) -> None:
        self._judge, self._on_verdict = judge, on_verdict
        self._held: list[OpenAnswer] = []

    def add(self, answer: OpenAnswer) -> None:
        self._held.append(answer)

    def accept(self, responses: list[Response]) -> None:
        """Take the responses to the dispatcher's requests."""

    def finish(self) -> Audits:
        """Judge whatever is left, and return the result for every answer that was added."""
        audits = {}
        for reference, text in self._held:
            audits[reference.id] = self._judge.verdict(reference, text)
            self._on_verdict()
        return audits


class Judge:
    """This judge gives no verdict, as with `--judge none`. The others extend it."""

    name = NONE
    prompt_hash: str | None = None
    trial: JudgeTrial | None = None

    def check(self, budget: Budget) -> None:
        """Raise if no verdict can come, or if the judge fails its trial. Call it before paying."""

    def verdict(self, reference: Reference, reply: str) -> Audit | str:
        """Return the verdict of a judge that needs no request, or why there is none."""
        return "no judge was chosen"

    def grading(
        self, budget: Budget, on_verdict: Callable[[], None], workers: Workers | None = None
    ) -> Grading:
        """Begin a grading. A caller that has a loop of its own passes that loop's `workers`."""
        return Grading(self, on_verdict)

    def audit(
        self,
        answers: Iterable[OpenAnswer],
        budget: Budget,
        on_verdict: Callable[[], None] = lambda: None,
    ) -> Audits:
        """Grade answers that are all at hand. `on_verdict` is called for each verdict."""
        grading = self.grading(budget, on_verdict)
        for answer in answers:
            grading.add(answer)
        return grading.finish()


class KeywordsJudge(Judge):
    name = KEYWORDS

    def check(self, budget: Budget) -> None:
        log.warning(KEYWORDS_CAVEAT)

    def verdict(self, reference: Reference, reply: str) -> Audit:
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
