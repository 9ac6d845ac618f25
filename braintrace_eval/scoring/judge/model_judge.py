"""A language model as the judge."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext

from braintrace_eval.errors import InputError
from braintrace_eval.files import digest
from braintrace_eval.items import Reference, Rubric
from braintrace_eval.models import (
    Budget,
    Model,
    Request,
)
from braintrace_eval.models.failures import UnknownModelError
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.structured import (
    Asked,
    CachedReply,
    StructuredChat,
    read_json_reply,
)
from braintrace_eval.progress import log
from braintrace_eval.scoring.judge.backends import PAPER_JUDGE_SHUTDOWN, JudgeModel, judge_model
from braintrace_eval.scoring.judge.base import Audits, OpenAnswer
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
from braintrace_eval.scoring.records import Audit
from braintrace_eval.settings import DEFAULT_JUDGE, PAPER_JUDGE, Settings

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


class ModelJudge:
    """Takes a verdict from `earlier` audits, else from the cache, else from the model."""

    def __init__(
        self,
        settings: Settings,
        tried_on: Sequence[Reference],
        earlier: Iterable[Audit],
        budget: Budget,
        save: Callable[[Audit], None],
        *,
        offered: Iterable[Audit] = (),
        model: JudgeModel | None = None,
        pin: Pin | None = None,
        uses_cache: bool = True,
        how_to_change: str = _ANOTHER_JUDGE,
    ) -> None:
        self._cache = settings.cache / "verdicts" if uses_cache else None
        self._how_to_change = how_to_change
        self.stop: str | None = None  # why it gave up asking: the budget, a quota or an outage
        self._budget, self._save = budget, save
        self._prompt = JudgePrompt(settings.judge_prompt)
        self.model = model or judge_model(settings)
        self.batched: Model | None = None  # if set, requests go through this
        self.name = self.model.name
        self.prompt_hash: str | None = self._prompt.sha256
        self._accepts_failure = accepts_failure(settings)
        self._trial_cases = [
            (name, OpenAnswer(*case))
            for name, own in trial_answers(tried_on).items()
            for case in own
        ]
        self.trial: JudgeTrial | None = None
        self._is_checked = self._was_tried = False
        self._checking = threading.Lock()

        own = self._its_own(earlier)
        self._known: dict[str, list[Audit]] = defaultdict(list)  # by subject
        for audit in (*own, *self._its_own(offered)):
            self._known[audit.subject].append(audit)
        # A judge that has given nothing but its trial can still be replaced.
        of_trial = {digest(material(*case)) for _, case in self._trial_cases}
        self._pin = pin or Pin("judge", self.name)
        for audit in own:
            if audit.subject not in of_trial:
                self._pin.admits(audit.identity)

    def _its_own(self, audits: Iterable[Audit]) -> list[Audit]:
        return [a for a in audits if (a.judge, a.prompt_hash) == (self.name, self.prompt_hash)]

    @property
    def waits_for_all_answers(self) -> bool:
        return self.batched is not None or self.model.endpoint is None

    @contextmanager
    def _naming_another_judge(self) -> Iterator[None]:
        try:
            yield
        except UnknownModelError as error:
            shutdown = f"OpenAI's shutdown date for it is {PAPER_JUDGE_SHUTDOWN}. "
            raise InputError(
                f"{error} {shutdown if self.name == PAPER_JUDGE else ''}{self._how_to_change}"
            ) from None

    def _saved(self, subject: str, reference: Reference, pin: Pin) -> Audit | None:
        audits = (redecided(audit, _rubric(reference)) for audit in self._known.get(subject, ()))
        return next((audit for audit in audits if audit and pin.admits(audit.identity)), None)

    def _as_audit(
        self, subject: str, rubric: Rubric, findings: Findings, cached: CachedReply
    ) -> Audit:
        reply = cached.completion
        return Audit(
            judge=self.name,
            judge_version=reply.model_version,
            provider=reply.provider,
            prompt_hash=self.prompt_hash,
            subject=subject,
            findings=findings,
            messages=cached.messages,
            raw_reply=reply.text,
            parameters=reply.parameters,
            usage=reply.usage,
            **vars(decide(findings, rubric)),
        )

    def _audit_each(
        self,
        answers: Iterable[OpenAnswer],
        connect: Callable[[], Model] | None,
        on_verdict: Callable[[], None] = lambda: None,
        *,
        keeps: bool = True,
    ) -> list[tuple[Reference, Audit | str]]:
        """In the answers' order. Without `connect`, only saved and cached verdicts are given.

        Unless it `keeps` them, it only looks: nothing is saved, and the judge is held to nothing.
        """
        pin = self._pin if keeps else self._pin.copy()
        taken: list[tuple[Reference, str, Audit | None]] = []
        rubrics: dict[str, Rubric] = {}  # by subject, for those that need a verdict
        given: dict[str, Audit] = {}  # likewise

        def requests() -> Iterator[Request]:
            for reference, text in answers:
                graded = material(reference, text)
                subject = digest(graded)
                taken.append((reference, subject, saved := self._saved(subject, reference, pin)))
                if saved or subject in rubrics:
                    on_verdict()
                    continue
                rubrics[subject] = _rubric(reference)
                messages, schema = self._prompt.messages(graded), verdict_schema(rubrics[subject])
                yield Request(subject, messages, self.model.max_tokens, schema)

        def read(subject: str, reply: str) -> Findings:
            return readable(read_json_reply(final_answer(reply), Findings), rubrics[subject])

        def keep(subject: str, findings: Findings, cached: CachedReply) -> None:
            given[subject] = audit = self._as_audit(subject, rubrics[subject], findings, cached)
            if keeps:
                self._save(audit)
                self._known[subject].append(audit)
            on_verdict()

        def outcome(reference: Reference, subject: str) -> Audit | str:
            """Two instances can share a subject, and differ in their thresholds."""
            audit = subject in given and redecided(given[subject], _rubric(reference))
            return audit or lacking[subject].reason

        asked = Asked("judge", self.name, self.model.server)
        chat = StructuredChat(asked, connect, self._budget, self._cache, read, pin)
        lacking = chat.ask(requests(), keep)
        self.stop = chat.stop or self.stop
        return [(r, saved or outcome(r, subject)) for r, subject, saved in taken]

    def _open_for_trial(self) -> Model:
        log.warning("Trying the judge on %d answers with known verdicts.", len(self._trial_cases))
        return self.model.open()

    def _hold_trial(self, *, asks: bool) -> None:
        """Raises if the judge fails it, unless the user accepts that."""
        cases = self._trial_cases
        audits = self._audit_each((c for _, c in cases), self._open_for_trial if asks else None)
        judged_rightly = defaultdict(list)
        for (name, _), (_, audit) in zip(cases, audits, strict=True):
            if isinstance(audit, Audit):
                judged_rightly[name].append(audit.passed == PROBES[name].should_pass)
        self._was_tried = bool(judged_rightly) or not cases
        if not judged_rightly:
            return
        earlier, self.trial = self.trial, JudgeTrial(judged_rightly=judged_rightly)
        if self.trial.failed and not self._accepts_failure:
            raise refusal(self.name, self.trial.failed)
        if self.trial.warning and self.trial != earlier:
            log.warning(self.trial.warning)

    def _check_and_try(self) -> None:
        with self._checking:
            if self._is_checked:
                return
            if self._cache:  # which may hold the verdicts of another model under this name
                self.model.check(self._pin)
            self._hold_trial(asks=True)
            self._is_checked = True

    def check(self) -> None:
        with self._naming_another_judge():
            self._check_and_try()
        self.model.release()

    def _connect(self) -> Model:
        self._check_and_try()
        return self.batched or self.model.open()

    def _lacks_a_verdict(self, answers: Sequence[OpenAnswer]) -> bool:
        at_hand = self._audit_each(answers, None, keeps=False)
        return any(isinstance(audit, str) for _, audit in at_hand)

    def audit(self, answers: Iterable[OpenAnswer], on_verdict: Callable[[], None]) -> Audits:
        with self._naming_another_judge(), closing(self.batched) if self.batched else nullcontext():
            is_unchecked = self._cache and not self._is_checked
            if is_unchecked and isinstance(answers, Sequence) and self._lacks_a_verdict(answers):
                self._check_and_try()  # the model that is served now decides what the cache offers
            audits = self._audit_each(answers, self._connect, on_verdict)
            # If nothing was paid for, an earlier trial still tells. If the judge was down for its
            # trial and has answered since, it is tried now.
            if not self._was_tried and any(isinstance(audit, Audit) for _, audit in audits):
                self._hold_trial(asks=self._is_checked)
        return {reference.id: audit for reference, audit in audits}

    def recall(self, answers: Iterable[OpenAnswer]) -> Audits:
        """As `audit`, but it sends nothing."""
        return {reference.id: audit for reference, audit in self._audit_each(answers, None)}
