"""The judges: a language model, keyword patterns, or none."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from braintrace_eval.feedback import log
from braintrace_eval.files import digest
from braintrace_eval.items import Reference
from braintrace_eval.models import (
    Budget,
    ChatClient,
    Endpoint,
    RejectedError,
    RequestFailedError,
    StructuredChat,
    dispatch,
)
from braintrace_eval.scoring.findings import Findings, SlotResult, decide, decide_slots
from braintrace_eval.scoring.judge_prompt import JudgePrompt, material
from braintrace_eval.scoring.keywords import matcher
from braintrace_eval.scoring.records import Audit
from braintrace_eval.settings import Settings

KEYWORDS, NONE = "keywords", "none"
KEYWORDS_CAVEAT = (
    "The keywords judge only matches words and cannot see contradictions: "
    "do not report or rank its figures."
)

Replies = Mapping[str, tuple[Reference, str]]  # by id

_FIRST_TOKEN_LIMIT = 2048


class Judge(Protocol):
    name: str
    prompt_hash: str | None

    def check(self) -> None:
        """Raises for settings under which no verdict can come."""

    def audit(self, replies: Replies) -> Mapping[str, Audit | str]:
        """For each id, its audit or why there is none yet."""


class NoJudge:
    name = NONE
    prompt_hash: str | None = None

    def check(self) -> None:
        pass

    def audit(self, replies: Replies) -> Mapping[str, Audit | str]:
        return dict.fromkeys(replies, "no judge was chosen")


class KeywordsJudge:
    name = KEYWORDS
    prompt_hash: str | None = None

    def check(self) -> None:
        log.warning(KEYWORDS_CAVEAT)

    def audit(self, replies: Replies) -> Mapping[str, Audit | str]:
        return {id_: self._audit(*reply) for id_, reply in replies.items()}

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


class ModelJudge:
    """Takes a verdict from `earlier` audits, else from the cache, else from the server."""

    def __init__(self, settings: Settings, earlier: Iterable[Audit], budget: Budget | None) -> None:
        self._settings, self._budget = settings, budget
        self._prompt = JudgePrompt(settings.judge_prompt)
        self._endpoint = Endpoint("judge", settings.judge, settings.judge_url)
        self.name = settings.judge
        self.prompt_hash: str | None = self._prompt.sha256
        self._known = {
            audit.subject: audit
            for audit in earlier
            if (audit.judge, audit.prompt_hash) == (self.name, self.prompt_hash)
        }
        self._chat = StructuredChat(
            self._endpoint,
            lambda: self._connect(settings.retries),
            Findings,
            settings.cache / "verdicts",
            _FIRST_TOKEN_LIMIT,
        )

    def _connect(self, retries: int) -> ChatClient:
        timeout = self._settings.timeout
        return ChatClient(self._endpoint, retries=retries, timeout=timeout, budget=self._budget)

    def check(self) -> None:
        """One tiny request: only the server can say whether the key and the name are right."""
        client = ChatClient(self._endpoint, retries=1, timeout=min(60, self._settings.timeout))
        try:
            client.complete([{"role": "user", "content": "Reply with the word OK."}], 16)
        except (RequestFailedError, RejectedError) as error:
            log.warning("The judge does not answer (%s). Replies are saved all the same.", error)

    def audit(self, replies: Replies) -> Mapping[str, Audit | str]:
        graded = {id_: material(*reply) for id_, reply in replies.items()}
        subjects = {id_: digest(shown) for id_, shown in graded.items()}
        new = {subject: id_ for id_, subject in subjects.items() if subject not in self._known}

        def ask(subject: str) -> None:
            findings, exchange = self._chat.ask(self._prompt.messages(graded[new[subject]]))
            completion, rubric = exchange.completion, replies[new[subject]][0].rubric
            assert rubric
            self._known[subject] = Audit(
                judge=self.name,
                judge_version=completion.model_version,
                prompt_hash=self.prompt_hash,
                subject=subject,
                findings=findings,
                messages=exchange.messages,
                raw_reply=completion.text,
                parameters=completion.parameters,
                usage=completion.usage,
                **vars(decide(findings, rubric)),
            )

        # Cached verdicts first: an outage must not keep them from being read.
        for subject, id_ in new.items():
            if self._chat.recall(self._prompt.messages(graded[id_])):
                ask(subject)
        unasked = [subject for subject in new if subject not in self._known]
        undone = dispatch(unasked, ask, self._settings.judge_concurrency, "Judging")
        return {
            id_: undone.get(subject) or redecided(self._known[subject], replies[id_][0])
            for id_, subject in subjects.items()
        }


def redecided(audit: Audit, reference: Reference) -> Audit:
    """Thresholds and critical slots are hidden from the judge, so they are applied afresh."""
    assert reference.rubric
    return audit.model_copy(update=vars(decide(audit.findings, reference.rubric)))


def make_judge(
    settings: Settings, earlier: Iterable[Audit] = (), budget: Budget | None = None
) -> Judge:
    if settings.judge == NONE:
        return NoJudge()
    return KeywordsJudge() if settings.judge == KEYWORDS else ModelJudge(settings, earlier, budget)
