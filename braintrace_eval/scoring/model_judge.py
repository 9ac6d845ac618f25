"""A language model as the judge."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from braintrace_eval.errors import InputError
from braintrace_eval.feedback import log
from braintrace_eval.files import digest
from braintrace_eval.items import Reference, Rubric
from braintrace_eval.models import (
    Budget,
    Model,
    Request,
)
from braintrace_eval.models.failures import UnknownModelError
from braintrace_eval.models.structured import (
    Asked,
    Exchange,
    StructuredChat,
    read_json_reply,
)
from braintrace_eval.scoring.findings import Findings, decide
from braintrace_eval.scoring.judge_models import PAPER_JUDGE_SHUTDOWN, JudgeModel, judge_model
from braintrace_eval.scoring.judge_prompt import JudgePrompt, material
from braintrace_eval.scoring.judges import Audits, OpenAnswer
from braintrace_eval.scoring.probes import PROBES, JudgeTrial, trial_answers
from braintrace_eval.scoring.reading_verdicts import readable, verdict_schema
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
        model: JudgeModel | None = None,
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
        self._known: dict[str, list[Audit]] = defaultdict(list)  # by subject
        for audit in earlier:
            if (audit.judge, audit.prompt_hash) == (self.name, self.prompt_hash):
                self._known[audit.subject].append(audit)
        self._tried_on = tried_on
        self.trial: JudgeTrial | None = None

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

    def check(self) -> None:
        with self._naming_another_judge():
            self.model.check()

    def _saved(self, subject: str, reference: Reference) -> Audit | None:
        audits = (redecided(audit, _rubric(reference)) for audit in self._known.get(subject, ()))
        return next(filter(None, audits), None)

    def _keep(self, subject: str, rubric: Rubric, findings: Findings, exchange: Exchange) -> None:
        reply = exchange.completion
        audit = Audit(
            judge=self.name,
            judge_version=reply.model_version,
            prompt_hash=self.prompt_hash,
            subject=subject,
            findings=findings,
            messages=exchange.messages,
            raw_reply=reply.text,
            parameters=reply.parameters,
            usage=reply.usage,
            **vars(decide(findings, rubric)),
        )
        self._save(audit)
        self._known[subject].append(audit)

    def _audit_each(
        self,
        answers: Iterable[tuple[Reference, str]],
        connect: Callable[[], Model] | None,
        on_verdict: Callable[[], None] = lambda: None,
    ) -> list[tuple[Reference, Audit | str]]:
        """In the answers' order. Without `connect`, only saved and cached verdicts are given."""
        taken: list[tuple[Reference, str, Audit | None]] = []
        rubrics: dict[str, Rubric] = {}  # by subject, for those that need a verdict

        def requests() -> Iterator[Request]:
            for reference, text in answers:
                graded = material(reference, text)
                subject = digest(graded)
                taken.append((reference, subject, saved := self._saved(subject, reference)))
                if saved or subject in rubrics:
                    on_verdict()
                    continue
                rubrics[subject] = _rubric(reference)
                messages, schema = self._prompt.messages(graded), verdict_schema(rubrics[subject])
                yield Request(subject, messages, self.model.max_tokens, schema)

        def read(subject: str, reply: str) -> Findings:
            return readable(read_json_reply(final_answer(reply), Findings), rubrics[subject])

        def keep(subject: str, findings: Findings, exchange: Exchange) -> None:
            self._keep(subject, rubrics[subject], findings, exchange)
            on_verdict()

        chat = StructuredChat(
            Asked("judge", self.name, self.model.server), connect, self._budget, self._cache, read
        )
        lacking = chat.ask(requests(), keep)
        self.stop = chat.stop or self.stop
        return [
            (reference, saved or self._saved(subject, reference) or lacking[subject].reason)
            for reference, subject, saved in taken
        ]

    def _trial_cases(self) -> list[tuple[str, tuple[Reference, str]]]:
        """Each with its probe's name."""
        return [(name, case) for name, own in trial_answers(self._tried_on).items() for case in own]

    def _hold_trial(self, connect: Callable[[], Model] | None) -> None:
        cases = self._trial_cases()
        if cases and connect:
            log.warning("Trying the judge first on %d answers with known verdicts.", len(cases))
        audits = self._audit_each((case for _, case in cases), connect)
        judged_rightly = defaultdict(list)
        for (name, _), (_, audit) in zip(cases, audits, strict=True):
            if isinstance(audit, Audit):
                judged_rightly[name].append(audit.passed == PROBES[name].should_pass)
        if judged_rightly:
            self.trial = JudgeTrial(judged_rightly=judged_rightly)
        if self.trial and self.trial.warning:
            log.warning(self.trial.warning)

    def _connect_and_try(self) -> Model:
        model = self.model.open()
        if not self.trial:
            self._hold_trial(lambda: model)
        return model

    def _audit_in_jobs(
        self, model: Model, answers: Sequence[OpenAnswer], on_verdict: Callable[[], None]
    ) -> list[tuple[Reference, Audit | str]]:
        """The trial goes in the answers' job, since one of its own could take a day."""
        known = self._audit_each(answers, None, on_verdict)
        lacking = [
            a for a, (_, audit) in zip(answers, known, strict=True) if isinstance(audit, str)
        ]
        trial = [case for _, case in self._trial_cases()] if lacking else []
        asked = self._audit_each([*trial, *lacking], lambda: model)[len(trial) :]
        for _ in (audit for _, audit in asked if isinstance(audit, Audit)):
            on_verdict()
        return known + asked

    def audit(self, answers: Iterable[OpenAnswer], on_verdict: Callable[[], None]) -> Audits:
        with self._naming_another_judge():
            if self.batched:
                with closing(self.batched):
                    audits = self._audit_in_jobs(self.batched, list(answers), on_verdict)
            else:
                audits = self._audit_each(answers, self._connect_and_try, on_verdict)
        if audits and not self.trial:  # nothing was paid for, but an earlier trial still tells
            self._hold_trial(None)
        return {reference.id: audit for reference, audit in audits}

    def recall(self, answers: Iterable[OpenAnswer]) -> Audits:
        """As `audit`, but it sends nothing."""
        return {reference.id: audit for reference, audit in self._audit_each(answers, None)}
