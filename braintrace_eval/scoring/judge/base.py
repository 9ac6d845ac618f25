"""Define the interface of a judge, and the two judges that need no model: keywords and none."""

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
    "do not report or rank its scores."
)


Audits = Mapping[str, Audit | str]  # by instance id: its audit, or why there is none yet


class Grading:
    """A grading collects open-ended answers and gets their verdicts from a judge.

    Call `add` for each answer, and then `finish`. If the grading has a `dispatcher`, the caller's
    event loop drives the dispatcher and passes its results to `accept`. Answers are then judged
    while the model is still answering other questions.
    """

    dispatcher: Dispatcher | None = None

    def __init__(self, judge: "Judge", on_verdict: Callable[[], None]) -> None:
        self._judge, self._on_verdict = judge, on_verdict
        self._held: list[OpenAnswer] = []

    def add(self, answer: OpenAnswer) -> None:
        self._held.append(answer)

    def accept(self, responses: list[Response]) -> None:
        """Process the judge's responses to the dispatcher's requests.

        The base class sends no requests, and does nothing here.
        """

    def finish(self) -> Audits:
        """Judge the remaining answers, and return each added answer's audit by instance id.

        An answer without a verdict has the reason in place of its audit.
        """
        audits = {}
        for reference, text in self._held:
            audits[reference.id] = self._judge.verdict(reference, text)
            self._on_verdict()
        return audits


class Judge:
    """This base class for judges gives no verdicts, which is the behaviour of `--judge none`."""

    name = NONE
    prompt_hash: str | None = None
    trial: JudgeTrial | None = None

    def check(self, budget: Budget) -> None:
        """Raise an error if the judge cannot give verdicts or fails its trial.

        Call this before paying for any of the model's answers.
        """

    def verdict(self, reference: Reference, reply: str) -> Audit | str:
        """Grade a reply against its reference without sending a request, and return the audit.

        If there is no verdict, return the reason as text.
        """
        return "no judge was chosen"

    def grading(
        self, budget: Budget, on_verdict: Callable[[], None], workers: Workers | None = None
    ) -> Grading:
        """Create and return a `Grading`, which collects answers for this judge to grade.

        Its requests are charged to `budget`, and `on_verdict` is called after each verdict. A
        caller that runs an event loop passes that loop's `workers`.
        """
        return Grading(self, on_verdict)

    def audit(
        self,
        answers: Iterable[OpenAnswer],
        budget: Budget,
        on_verdict: Callable[[], None] = lambda: None,
    ) -> Audits:
        """Grade open-ended answers, and return by instance id each audit or why it is missing.

        `on_verdict` is called after each verdict.
        """
        grading = self.grading(budget, on_verdict)
        for answer in answers:
            grading.add(answer)
        return grading.finish()


class KeywordsJudge(Judge):
    """This judge marks a rubric slot as met if the answer matches one of its keyword patterns."""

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
