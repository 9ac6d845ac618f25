"""A language model as the judge."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing

from braintrace_eval.concurrency.threads import Workers
from braintrace_eval.config.choices import DEFAULT_JUDGE, PAPER_JUDGE
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import log
from braintrace_eval.items import Reference, Rubric
from braintrace_eval.models import Budget, Model, Request
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.models.failures import UnknownModelError
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.model import Response
from braintrace_eval.models.reasoning import final_answer
from braintrace_eval.models.structured import (
    CachedReply,
    CacheScope,
    StructuredChat,
    read_json_reply,
)
from braintrace_eval.scoring.judge.backends import PAPER_JUDGE_SHUTDOWN, JudgeModel, judge_model
from braintrace_eval.scoring.judge.base import Audits, Grading, Judge
from braintrace_eval.scoring.judge.findings import Findings, decide
from braintrace_eval.scoring.judge.parsing import readable, verdict_schema
from braintrace_eval.scoring.judge.prompt import JudgePrompt, material
from braintrace_eval.scoring.judge.trial import (
    PROBES,
    READABLE,
    JudgeTrial,
    accepts_failure,
    refusal,
    trial_answers,
)
from braintrace_eval.scoring.records import Audit, OpenAnswer
from braintrace_eval.storage.files import digest

# Inspect's samples and a study's runs come on many threads, and one trial serves them all.
_CHECKING = threading.Lock()
_ANOTHER_JUDGE = (
    f"Name another with --judge, such as {DEFAULT_JUDGE}. A run that has verdicts keeps its "
    "judge: `braintrace score RUN --judge NAME --out NEW` judges its answers again, and "
    "`run --out NEW` goes on from there."
)


def redecided(audit: Audit, rubric: Rubric) -> Audit | None:
    """A saved verdict under today's rules and the rubric's thresholds; None if it is unreadable."""
    try:
        findings = readable(audit.findings, rubric)
    except ValueError:
        return None
    return audit.model_copy(update={"findings": findings, **vars(decide(findings, rubric))})


def _rubric(reference: Reference) -> Rubric:
    assert reference.rubric
    return reference.rubric


class _ModelGrading(Grading):
    """An answer's verdict is a saved one, else the cache's, else a new one from the judge's model.

    A *subject* is the hash of a question, its rubric and an answer.
    """

    _judge: "ModelJudge"

    def __init__(
        self,
        judge: "ModelJudge",
        budget: Budget,
        on_verdict: Callable[[], None] = lambda: None,
        workers: Workers | None = None,
        connect: Callable[[], Model] | None = None,
        *,
        changes_nothing: bool = False,
    ) -> None:
        super().__init__(judge, on_verdict)
        self._budget, self._changes_nothing = budget, changes_nothing
        self._pin = judge.pin.copy() if changes_nothing else judge.pin
        self._opened = ExitStack()
        self.asking = Dispatcher(
            "judge", connect or self._connect, workers or Workers(), budget, self._pin
        )
        self.dispatcher = self.asking if workers else None
        scope = CacheScope(judge.name, judge.model.server)
        self._chat = StructuredChat(scope, self.asking, judge.cache, self._read, self._pin)
        self._added: list[tuple[Reference, str, Audit | None]] = []  # its subject, its saved audit
        self._rubrics: dict[str, Rubric] = {}  # by subject, for those with no saved audit
        self._given: dict[str, Audit] = {}  # likewise

    def _connect(self) -> Model:
        if jobs := self._judge.through_jobs:
            return self._opened.enter_context(closing(jobs()))
        return self._judge.model.open()

    def add(self, answer: OpenAnswer) -> None:
        if self.dispatcher:
            self._look_up_or_queue(*answer)
        else:
            super().add(answer)

    def _look_up_or_queue(self, reference: Reference, text: str) -> None:
        graded = material(reference, text)
        subject, rubric = digest(graded), _rubric(reference)
        audits = (redecided(audit, rubric) for audit in self._judge.known.get(subject, ()))
        saved = next(
            (audit for audit in audits if audit and self._pin.admits(audit.identity)), None
        )
        self._added.append((reference, subject, saved))
        if saved or subject in self._rubrics:
            self._on_verdict()
            return
        self._rubrics[subject] = rubric
        messages, max_tokens = self._judge.prompt.messages(graded), self._judge.model.max_tokens
        request = Request(subject, messages, max_tokens, verdict_schema(rubric))
        if cached := self._chat.from_cache(request):
            self._keep_verdict(subject, *cached)
        else:
            self._chat.queue(request)

    def accept(self, responses: list[Response]) -> None:
        for subject, findings, cached in self._chat.accept(responses):
            self._keep_verdict(subject, findings, cached)
        if isinstance(self.asking.stop, UnknownModelError):
            self.asking.stop = self._judge.with_remedy(self.asking.stop)

    def _read(self, subject: str, reply: str) -> Findings:
        return readable(read_json_reply(final_answer(reply), Findings), self._rubrics[subject])

    def _keep_verdict(self, subject: str, findings: Findings, cached: CachedReply) -> None:
        """Decide from the judge's findings whether the answer passes, and save that verdict."""
        reply = cached.completion
        self._given[subject] = audit = Audit(
            judge=self._judge.name,
            judge_version=reply.model_version,
            provider=reply.provider,
            prompt_hash=self._judge.prompt_hash,
            subject=subject,
            findings=findings,
            messages=cached.messages,
            raw_reply=reply.text,
            parameters=reply.parameters,
            usage=reply.usage,
            **vars(decide(findings, self._rubrics[subject])),
        )
        if not self._changes_nothing:
            self._judge.keep(audit)
        self._on_verdict()

    def results(self, answers: Iterable[OpenAnswer], *, asks: bool) -> list[Audit | str]:
        """Add these answers, and return for each answer so far its audit or why there is none.

        Unless it `asks`, only saved and cached verdicts are used.
        """
        for answer in answers:
            self._look_up_or_queue(*answer)
        if asks:
            with self._opened:
                self.asking.run(self.accept)
        if self.asking.stop:
            self._judge.why_stopped = str(self.asking.stop)
        results = []
        for reference, subject, audit in self._added:
            if not audit and subject in self._given:  # instances can share one, but not thresholds
                audit = redecided(self._given[subject], _rubric(reference))
            results.append(audit or self._chat.why_lacking(subject))
        return results

    def finish(self) -> Audits:
        self._judge.check_if_needed_for(self._held, self._budget)
        results = self.results(self._held, asks=True)
        if any(isinstance(result, Audit) for result in results):
            self._judge.hold_trial_if_lacking(self._budget)
        ids = (reference.id for reference, _, _ in self._added)
        return dict(zip(ids, results, strict=True))


class ModelJudge(Judge):
    """A language model as the judge. It has its trial before it gives any other verdict."""

    def __init__(
        self,
        settings: Settings,
        tried_on: Sequence[Reference] = (),
        earlier: Iterable[Audit] = (),
        save: Callable[[Audit], None] = lambda _: None,
        *,
        offered: Iterable[Audit] = (),
        model: JudgeModel | None = None,
        pin: Pin | None = None,
        uses_cache: bool = True,
        how_to_change: str = _ANOTHER_JUDGE,
    ) -> None:
        self.cache = settings.cache / "verdicts" if uses_cache else None
        self.prompt = JudgePrompt(settings.judge_prompt)
        self.model = model or judge_model(settings)
        self.name = self.model.name
        self.prompt_hash = self.prompt.sha256
        self.through_jobs: Callable[[], Model] | None = None  # if set, it gives all but the trial
        self.why_stopped: str | None = None  # the budget, a quota or an outage
        self._is_checked = False
        self._save, self._how_to_change = save, how_to_change
        self._accepts_failure = accepts_failure(settings)
        self._trial_answers = trial_answers(tried_on)

        own = self._its_own(earlier)
        self.known: dict[str, list[Audit]] = defaultdict(list)  # by subject
        for audit in (*own, *self._its_own(offered)):
            self.known[audit.subject].append(audit)
        # A judge that has given nothing but its trial can still be replaced.
        of_trial = {digest(material(*answer)) for _, answer in self._trial_answers}
        self.pin = pin or Pin("judge", self.name)
        for audit in own:
            if audit.subject not in of_trial:
                self.pin.admits(audit.identity)

    def _its_own(self, audits: Iterable[Audit]) -> list[Audit]:
        return [a for a in audits if (a.judge, a.prompt_hash) == (self.name, self.prompt_hash)]

    def with_remedy(self, error: UnknownModelError) -> InputError:
        shutdown = f"OpenAI's shutdown date for it is {PAPER_JUDGE_SHUTDOWN}. "
        return InputError(
            f"{error} {shutdown if self.name == PAPER_JUDGE else ''}{self._how_to_change}"
        )

    def grading(
        self, budget: Budget, on_verdict: Callable[[], None], workers: Workers | None = None
    ) -> Grading:
        # A judge waits for the model to finish if it needs the model's GPU, takes all answers in
        # one batch job, or has not had its trial.
        works_beside = self._is_checked and self.model.endpoint and not self.through_jobs
        return _ModelGrading(self, budget, on_verdict, workers if works_beside else None)

    def keep(self, audit: Audit) -> None:
        self._save(audit)
        self.known[audit.subject].append(audit)

    def _open_for_trial(self) -> Model:
        log.warning("Trying the judge on %d answers with known verdicts.", len(self._trial_answers))
        return self.model.open()

    def _hold_trial(self, budget: Budget, *, asks: bool) -> None:
        """Raises if the judge fails it, unless the user accepts that."""
        grading = _ModelGrading(self, budget, connect=self._open_for_trial)
        results = grading.results((answer for _, answer in self._trial_answers), asks=asks)
        judged_rightly = defaultdict(list)
        for (probe, _), audit in zip(self._trial_answers, results, strict=True):
            if isinstance(audit, Audit):
                judged_rightly[probe].append(audit.passed == PROBES[probe].should_pass)
        if not judged_rightly:
            if grading.asking.stop or not grading.asking.has_responded:
                return  # the judge is down or out of budget, and is tried once it gives a verdict
            log.warning("The judge gave no verdict: %s.", str(results[0]).rstrip("."))
            judged_rightly[READABLE] = [False]
        earlier, self.trial = self.trial, JudgeTrial(judged_rightly=judged_rightly)
        if self.trial.failed and not self._accepts_failure:
            raise refusal(self.name, self.trial.failed)
        if self.trial.warning and self.trial != earlier:
            log.warning(self.trial.warning)

    def _check(self, budget: Budget) -> None:
        with _CHECKING:
            if self._is_checked:
                return
            try:
                if self.cache:  # which may hold the verdicts of another model under this name
                    self.model.check(self.pin, budget)
            except UnknownModelError as error:
                raise self.with_remedy(error) from None
            self._hold_trial(budget, asks=True)
            self._is_checked = True

    def check(self, budget: Budget) -> None:
        self._check(budget)
        self.model.release()

    def hold_trial_if_lacking(self, budget: Budget) -> None:
        """Tries a judge that was down for its trial. If never asked, saved verdicts serve."""
        if not self.trial:
            self._hold_trial(budget, asks=self._is_checked)

    def recall(self, answers: Sequence[OpenAnswer]) -> Audits:
        """Return the saved and cached verdicts. Nothing is sent or saved."""
        results = _ModelGrading(self, Budget(), changes_nothing=True).results(answers, asks=False)
        return dict(zip((answer.reference.id for answer in answers), results, strict=True))

    def check_if_needed_for(self, answers: Sequence[OpenAnswer], budget: Budget) -> None:
        """Check the judge and hold its trial, unless every answer has its verdict already."""
        at_hand = {} if self._is_checked else self.recall(answers)
        if not all(isinstance(audit, Audit) for audit in at_hand.values()):
            self._check(budget)
