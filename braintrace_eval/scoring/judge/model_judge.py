"""A language model as the judge."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing

from braintrace_eval.choices import DEFAULT_JUDGE, PAPER_JUDGE
from braintrace_eval.errors import InputError
from braintrace_eval.files import digest
from braintrace_eval.items import Reference, Rubric
from braintrace_eval.models import Budget, Model, Request
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.models.failures import UnknownModelError
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.model import Response
from braintrace_eval.models.structured import (
    CachedReply,
    CacheScope,
    StructuredChat,
    read_json_reply,
)
from braintrace_eval.progress import log
from braintrace_eval.scoring.judge.backends import PAPER_JUDGE_SHUTDOWN, JudgeModel, judge_model
from braintrace_eval.scoring.judge.base import Audits, Judge
from braintrace_eval.scoring.judge.findings import Findings, decide
from braintrace_eval.scoring.judge.parsing import readable, verdict_schema
from braintrace_eval.scoring.judge.prompt import JudgePrompt, material
from braintrace_eval.scoring.judge.trial import (
    PROBES,
    JudgeTrial,
    accepts_failure,
    refusal,
    trial_answers,
)
from braintrace_eval.scoring.reasoning import final_answer
from braintrace_eval.scoring.records import Audit, OpenAnswer
from braintrace_eval.settings import Settings
from braintrace_eval.threads import Workers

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


class Grading:
    """Answers on their way to verdicts: a saved one, else the cache's, else the model's.

    A loop drives its `dispatcher`, and saves each new verdict that `add` or `accept` returns.
    A *subject* is the hash of a question, its rubric and an answer.
    """

    def __init__(
        self,
        judge: "ModelJudge",
        dispatcher: Dispatcher,
        pin: Pin,
        on_verdict: Callable[[], None] = lambda: None,
    ) -> None:
        self._judge, self.dispatcher, self._pin = judge, dispatcher, pin
        self._on_verdict = on_verdict
        scope = CacheScope(judge.name, judge.model.server)
        self._chat = StructuredChat(scope, dispatcher, judge.cache, self._read, pin)
        self._added: list[tuple[Reference, str, Audit | None]] = []  # its subject, its saved audit
        self._rubrics: dict[str, Rubric] = {}  # by subject, for those with no saved audit
        self._given: dict[str, Audit] = {}  # likewise

    def add(self, reference: Reference, text: str) -> Audit | None:
        """Queues a request for the answer's verdict, unless the run or the cache has one."""
        graded = material(reference, text)
        subject, rubric = digest(graded), _rubric(reference)
        audits = (redecided(audit, rubric) for audit in self._judge.known.get(subject, ()))
        saved = next(
            (audit for audit in audits if audit and self._pin.admits(audit.identity)), None
        )
        self._added.append((reference, subject, saved))
        if saved or subject in self._rubrics:
            self._on_verdict()
            return None
        self._rubrics[subject] = rubric
        messages, max_tokens = self._judge.prompt.messages(graded), self._judge.model.max_tokens
        request = Request(subject, messages, max_tokens, verdict_schema(rubric))
        if cached := self._chat.from_cache(request):
            return self._verdict(subject, *cached)
        self._chat.queue(request)
        return None

    def accept(self, responses: list[Response]) -> Iterator[Audit]:
        """The verdicts in the judge's replies. An unreadable reply is asked for again."""
        for subject, findings, cached in self._chat.accept(responses):
            yield self._verdict(subject, findings, cached)
        if isinstance(self.dispatcher.stop, UnknownModelError):
            self.dispatcher.stop = self._judge.with_remedy(self.dispatcher.stop)

    def _read(self, subject: str, reply: str) -> Findings:
        return readable(read_json_reply(final_answer(reply), Findings), self._rubrics[subject])

    def _verdict(self, subject: str, findings: Findings, cached: CachedReply) -> Audit:
        """The judge's findings, with whether the answer passes, which our code decides."""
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
        self._on_verdict()
        return audit

    def results(self) -> Iterator[tuple[str, Audit | str]]:
        """For each answer in turn: its id, and its audit or why there is none."""
        for reference, subject, audit in self._added:
            if not audit and subject in self._given:  # instances can share one, but not thresholds
                audit = redecided(self._given[subject], _rubric(reference))
            yield reference.id, audit or self._chat.why_lacking(subject)

    def finish(self, budget: Budget) -> Audits:
        """The audits, once the loop has ended. None counts unless the judge has had its trial."""
        audits = dict(self.results())
        if any(isinstance(audit, Audit) for audit in audits.values()):
            self._judge.hold_trial_if_lacking(budget)
        return audits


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
        self._pin = pin or Pin("judge", self.name)
        for audit in own:
            if audit.subject not in of_trial:
                self._pin.admits(audit.identity)

    @property
    def can_work_beside_the_model(self) -> bool:
        """False if it needs the model's GPU, takes answers in one job, or is not yet tried."""
        return self._is_checked and self.model.endpoint is not None and not self.through_jobs

    def _its_own(self, audits: Iterable[Audit]) -> list[Audit]:
        return [a for a in audits if (a.judge, a.prompt_hash) == (self.name, self.prompt_hash)]

    def with_remedy(self, error: UnknownModelError) -> InputError:
        shutdown = f"OpenAI's shutdown date for it is {PAPER_JUDGE_SHUTDOWN}. "
        return InputError(
            f"{error} {shutdown if self.name == PAPER_JUDGE else ''}{self._how_to_change}"
        )

    def grading(
        self,
        workers: Workers,
        budget: Budget,
        on_verdict: Callable[[], None] = lambda: None,
        connect: Callable[[], Model] | None = None,
    ) -> Grading:
        dispatcher = Dispatcher("judge", connect or self.model.open, workers, budget, self._pin)
        return Grading(self, dispatcher, self._pin, on_verdict)

    def _grade(self, grading: Grading, answers: Iterable[OpenAnswer], *, asks: bool) -> None:
        """Finds the answers' saved or cached verdicts. If it `asks`, it gets the rest too."""

        def keep(audits: Iterable[Audit | None]) -> None:
            for audit in filter(None, audits):
                self._save(audit)
                self.known[audit.subject].append(audit)

        keep(grading.add(*answer) for answer in answers)
        if asks:
            grading.dispatcher.run(lambda responses: keep(grading.accept(responses)))
        if grading.dispatcher.stop:
            self.why_stopped = str(grading.dispatcher.stop)

    def _open_for_trial(self) -> Model:
        log.warning("Trying the judge on %d answers with known verdicts.", len(self._trial_answers))
        return self.model.open()

    def _hold_trial(self, budget: Budget, *, asks: bool) -> None:
        """Raises if the judge fails it, unless the user accepts that."""
        grading = self.grading(Workers(), budget, connect=self._open_for_trial)
        self._grade(grading, (answer for _, answer in self._trial_answers), asks=asks)
        judged_rightly = defaultdict(list)
        for (probe, _), (_, audit) in zip(self._trial_answers, grading.results(), strict=True):
            if isinstance(audit, Audit):
                judged_rightly[probe].append(audit.passed == PROBES[probe].should_pass)
        if not judged_rightly:
            return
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
                    self.model.check(self._pin, budget)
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

    def recall(self, answers: Iterable[OpenAnswer]) -> Audits:
        """The verdicts at hand. It sends and saves nothing, and holds the judge to no model."""
        dispatcher = Dispatcher("judge", self.model.open, Workers(), Budget())
        grading = Grading(self, dispatcher, self._pin.copy())
        for answer in answers:
            grading.add(*answer)
        return dict(grading.results())

    def audit(
        self, answers: Sequence[OpenAnswer], budget: Budget, on_verdict: Callable[[], None]
    ) -> Audits:
        at_hand = {} if self._is_checked else self.recall(answers)
        if not all(isinstance(audit, Audit) for audit in at_hand.values()):
            self._check(budget)
        with ExitStack() as opened:
            jobs = self.through_jobs
            connect = (lambda: opened.enter_context(closing(jobs()))) if jobs else None
            grading = self.grading(Workers(), budget, on_verdict, connect)
            self._grade(grading, answers, asks=True)
        return grading.finish(budget)
