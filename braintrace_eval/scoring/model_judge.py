"""A language model as the judge."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date

from braintrace_eval.errors import InputError
from braintrace_eval.feedback import log
from braintrace_eval.files import digest
from braintrace_eval.items import Reference
from braintrace_eval.models import (
    Budget,
    Endpoint,
    Failure,
    Message,
    ModelOptions,
    Request,
    open_model,
)
from braintrace_eval.models.endpoint import OPENAI
from braintrace_eval.models.failures import UnknownModelError
from braintrace_eval.models.structured import (
    Exchange,
    StructuredChat,
    read_json_reply,
    strict_schema,
)
from braintrace_eval.scoring.findings import Findings, decide
from braintrace_eval.scoring.judge_prompt import JudgePrompt, material
from braintrace_eval.scoring.judges import Audits, OpenAnswer
from braintrace_eval.scoring.records import Audit
from braintrace_eval.settings import DEFAULT_JUDGE, PAPER_JUDGE, Settings

PAPER_JUDGE_SHUTDOWN = date(2027, 1, 14)

# Stated, so that a change of the provider's default cannot move the figures.
_REASONING_EFFORT = {DEFAULT_JUDGE: "low"}
_FIRST_TOKEN_LIMIT, _WITH_REASONING = 2048, 8192
_WORTH_WAITING_FOR = (408, 409, 429)  # of the HTTP statuses that blame the request
_ANOTHER_JUDGE = (
    f"Name another with --judge, such as {DEFAULT_JUDGE}. A run that has verdicts keeps its "
    "judge: `braintrace score RUN --judge NAME --out NEW` judges its answers again, and "
    "`run --out NEW` goes on from there."
)


def _redecided(audit: Audit, reference: Reference) -> Audit:
    """Thresholds and critical slots are hidden from the judge, so they are applied afresh."""
    assert reference.rubric
    return audit.model_copy(update=vars(decide(audit.findings, reference.rubric)))


class ModelJudge:
    """Takes a verdict from `earlier` audits, else from the cache, else from the model."""

    def __init__(
        self,
        settings: Settings,
        earlier: Iterable[Audit],
        budget: Budget,
        save: Callable[[Audit], None],
    ) -> None:
        self._settings, self._budget, self._save = settings, budget, save
        self._prompt = JudgePrompt(settings.judge_prompt)
        self._endpoint = Endpoint("judge", settings.judge, settings.judge_url)
        effort = _REASONING_EFFORT.get(settings.judge)
        self._options = ModelOptions(
            model=settings.judge,
            base_url=settings.judge_url,
            concurrency=settings.judge_concurrency,
            reasoning_effort=effort,
            max_tokens=_WITH_REASONING if effort else _FIRST_TOKEN_LIMIT,
        )
        self.name = settings.judge
        self.prompt_hash: str | None = self._prompt.sha256
        self._known = {
            audit.subject: audit
            for audit in earlier
            if (audit.judge, audit.prompt_hash) == (self.name, self.prompt_hash)
        }

    @contextmanager
    def _naming_another_judge(self) -> Iterator[None]:
        try:
            yield
        except UnknownModelError as error:
            shutdown = f"OpenAI's shutdown date for it is {PAPER_JUDGE_SHUTDOWN}. "
            raise InputError(
                f"{error} {shutdown if self.name == PAPER_JUDGE else ''}{_ANOTHER_JUDGE}"
            ) from None

    def _check_retirement(self) -> None:
        if self.name != PAPER_JUDGE or self._endpoint.server != OPENAI:
            return
        if date.today() > PAPER_JUDGE_SHUTDOWN:
            raise UnknownModelError(f"The judge {self.name} is retired.")
        log.warning("OpenAI shuts the judge %s down on %s.", self.name, PAPER_JUDGE_SHUTDOWN)

    def check(self) -> None:
        """One tiny request: only the server can say whether the key and the name are right."""
        briefly = {"retries": 1, "timeout": min(60, self._settings.timeout)}
        hello = Request("", (Message("user", "Reply with the word OK."),), self._options.max_tokens)
        with self._naming_another_judge():
            self._check_retirement()
            model = open_model(self._options, self._settings.model_copy(update=briefly), "judge")
            ((_, result),) = model.generate([hello])
            if not isinstance(result, Failure):
                return
            if result.stop:
                raise result.stop
            if result.status in range(400, 500) and result.status not in _WORTH_WAITING_FOR:
                raise UnknownModelError(
                    f"The judge {self.name} refuses even a trivial request ({result.reason})."
                )
        log.warning(
            "The judge does not answer (%s). Replies are saved all the same.", result.reason
        )

    def _audit_of(
        self, reference: Reference, subject: str, findings: Findings, exchange: Exchange
    ) -> Audit:
        assert reference.rubric
        reply = exchange.completion
        return Audit(
            judge=self.name,
            judge_version=reply.model_version,
            prompt_hash=self.prompt_hash,
            subject=subject,
            findings=findings,
            messages=exchange.messages,
            raw_reply=reply.text,
            parameters=reply.parameters,
            usage=reply.usage,
            **vars(decide(findings, reference.rubric)),
        )

    def audit(self, answers: Iterable[OpenAnswer], on_verdict: Callable[[], None]) -> Audits:
        references: dict[str, list[Reference]] = defaultdict(list)  # by subject
        schema = strict_schema(Findings)

        def requests() -> Iterator[Request]:
            for reference, text in answers:
                graded = material(reference, text)
                subject = digest(graded)
                references[subject].append(reference)
                if subject in self._known or len(references[subject]) > 1:
                    on_verdict()
                else:
                    messages = self._prompt.messages(graded)
                    yield Request(subject, messages, self._options.max_tokens, schema)

        def keep(subject: str, findings: Findings, exchange: Exchange) -> None:
            self._known[subject] = self._audit_of(
                references[subject][0], subject, findings, exchange
            )
            self._save(self._known[subject])
            on_verdict()

        chat = StructuredChat(
            self._endpoint,
            lambda: open_model(self._options, self._settings, "judge"),
            self._budget,
            self._settings.cache / "verdicts",
            lambda _, reply: read_json_reply(reply, Findings),
        )
        with self._naming_another_judge():
            lacking = chat.ask(requests(), keep)
        return {
            reference.id: lacking[subject].reason
            if subject in lacking
            else _redecided(self._known[subject], reference)
            for subject, alike in references.items()
            for reference in alike
        }
