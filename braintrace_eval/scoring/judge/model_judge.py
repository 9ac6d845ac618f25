"""Use a language model as the judge."""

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

# Inspect's samples and a study file's runs use many threads, which must share one trial.
_CHECKING = threading.Lock()
_ANOTHER_JUDGE = (
    f"Name another judge with --judge, such as {DEFAULT_JUDGE}. A run that has verdicts keeps its "
    "judge: `braintrace score RUN --judge NAME --out NEW` judges its answers again, and "
    "`run --out NEW` continues from there."
)


def recompute_verdict(audit: Audit, rubric: Rubric) -> Audit | None:
    """Return a copy of an audit with its verdict recomputed from its findings and this rubric.

    The current rules are used. Return None if the findings are not sufficient for a decision.
    """
    try:
        findings = readable(audit.findings, rubric)
    except ValueError:
        return None
    return audit.model_copy(update={"findings": findings, **vars(decide(findings, rubric))})


def _rubric(reference: Reference) -> Rubric:
    assert reference.rubric
    return reference.rubric


class _ModelGrading(Grading):
    """This grading gets each verdict from the saved audits, the cache, or else the judge's model.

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
        is_read_only: bool = False,
    ) -> None:
        super().__init__(judge, on_verdict)
        self._budget, self._is_read_only = budget, is_read_only
        self._pin = judge.pin.copy() if is_read_only else judge.pin
        self._opened = ExitStack()
        self.asking = Dispatcher(
            "judge", connect or self._connect, workers or Workers(), budget, self._pin
        )
        self.dispatcher = self.asking if workers else None
        scope = CacheScope(judge.name, judge.model.server)
        self._chat = StructuredChat(scope, self.asking, judge.cache, self._read, self._pin)
        self._added: list[tuple[Reference, str, Audit | None]] = []  # with subject and saved audit
        self._rubrics: dict[str, Rubric] = {}  # by subject, for answers with no saved audit
        self._given: dict[str, Audit] = {}  # by subject: the verdicts from the cache or the model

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
        audits = (recompute_verdict(audit, rubric) for audit in self._judge.known.get(subject, ()))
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
        """Build the audit for a subject (an answer's hash) from the judge's findings, and keep it.

        The audit is also saved, unless this grading is read-only.
        """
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
        if not self._is_read_only:
            self._judge.keep(audit)
        self._on_verdict()

    def results(self, answers: Iterable[OpenAnswer], *, asks: bool) -> list[Audit | str]:
        """Add these answers, and return each added answer's audit or the reason that it has none.

        If `asks` is False, no request is sent, and only saved and cached verdicts are used.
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
            # Instances that share a subject may have different thresholds.
            if not audit and subject in self._given:
                audit = recompute_verdict(self._given[subject], _rubric(reference))
            results.append(audit or self._chat.why_missing(subject))
        return results

    def finish(self) -> Audits:
        self._judge.check_if_needed_for(self._held, self._budget)
        results = self.results(self._held, asks=True)
        if any(isinstance(result, Audit) for result in results):
            self._judge.hold_trial_if_lacking(self._budget)
        ids = (reference.id for reference, _, _ in self._added)
        return dict(zip(ids, results, strict=True))


class ModelJudge(Judge):
    """This judge asks a language model, which takes a trial before it grades any real answer."""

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
        # If set, this opens a batch backend for all requests except the trial's.
        self.through_jobs: Callable[[], Model] | None = None
        self.why_stopped: str | None = None  # the budget, a quota or an outage
        self._is_checked = False
        self._save, self._how_to_change = save, how_to_change
        self._accepts_failure = accepts_failure(settings)
        self._trial_answers = trial_answers(tried_on)

        own = self._made_by_this_judge(earlier)
        self.known: dict[str, list[Audit]] = defaultdict(list)  # by subject
        for audit in (*own, *self._made_by_this_judge(offered)):
            self.known[audit.subject].append(audit)
        # The trial's verdicts do not pin the model, so a judge with no other verdicts can be
        # replaced.
        trial_subjects = {digest(material(*answer)) for _, answer in self._trial_answers}
        self.pin = pin or Pin("judge", self.name)
        for audit in own:
            if audit.subject not in trial_subjects:
                self.pin.admits(audit.identity)

    def _made_by_this_judge(self, audits: Iterable[Audit]) -> list[Audit]:
        """Select the audits that were made with this judge's name and prompt."""
        return [a for a in audits if (a.judge, a.prompt_hash) == (self.name, self.prompt_hash)]

    def with_remedy(self, error: UnknownModelError) -> InputError:
        """Extend an error about an unknown judge model with advice on choosing another judge."""
        shutdown = f"OpenAI's shutdown date for it is {PAPER_JUDGE_SHUTDOWN}. "
        return InputError(
            f"{error} {shutdown if self.name == PAPER_JUDGE else ''}{self._how_to_change}"
        )

    def grading(
        self, budget: Budget, on_verdict: Callable[[], None], workers: Workers | None = None
    ) -> Grading:
        # A judge waits for the model to finish if it needs the model's GPU, takes all answers in
        # one batch job, or has not had its trial.
        is_concurrent = self._is_checked and self.model.endpoint and not self.through_jobs
        return _ModelGrading(self, budget, on_verdict, workers if is_concurrent else None)

    def keep(self, audit: Audit) -> None:
        """Save a new verdict, and make it available for reuse."""
        self._save(audit)
        self.known[audit.subject].append(audit)

    def _open_for_trial(self) -> Model:
        log.warning("Trying the judge on %d answers with known verdicts.", len(self._trial_answers))
        return self.model.open()

    def _hold_trial(self, budget: Budget, *, asks: bool) -> None:
        """Test the judge on answers with known verdicts, and record the outcome in `trial`.

        If the judge fails, `InputError` is raised, unless the user has accepted that. If `asks` is
        False, only saved and cached verdicts are used. No outcome is recorded if the judge is down
        or out of budget before its first verdict.
        """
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
                if self.cache:  # the cache may hold the verdicts of another model under this name
                    self.model.check(self.pin, budget)
            except UnknownModelError as error:
                raise self.with_remedy(error) from None
            self._hold_trial(budget, asks=True)
            self._is_checked = True

    def check(self, budget: Budget) -> None:
        self._check(budget)
        self.model.release()

    def hold_trial_if_lacking(self, budget: Budget) -> None:
        """Hold the judge's trial if it has no outcome yet, for example because the judge was down.

        The trial is a test on answers with known verdicts, and a failure may raise `InputError`. If
        the judge has not been contacted in this command, only saved and cached verdicts are used.
        """
        if not self.trial:
            self._hold_trial(budget, asks=self._is_checked)

    def recall(self, answers: Sequence[OpenAnswer]) -> Audits:
        """Return these answers' saved or cached audits by instance id. Nothing is sent or saved.

        An answer without a verdict has the reason in place of its audit.
        """
        results = _ModelGrading(self, Budget(), is_read_only=True).results(answers, asks=False)
        return dict(zip((answer.reference.id for answer in answers), results, strict=True))

    def check_if_needed_for(self, answers: Sequence[OpenAnswer], budget: Budget) -> None:
        """Check the judge and hold its trial, unless all these answers already have a verdict.

        A judge that has been checked is not checked again. An unusable judge raises an error.
        """
        recalled = {} if self._is_checked else self.recall(answers)
        if not all(isinstance(audit, Audit) for audit in recalled.values()):
            self._check(budget)
