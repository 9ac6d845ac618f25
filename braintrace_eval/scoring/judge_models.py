"""Which model a judge is, and how it is reached: on a server, or in this process."""

from datetime import date
from functools import cached_property
from typing import Protocol

from braintrace_eval.feedback import log
from braintrace_eval.models import (
    Endpoint,
    Failure,
    Message,
    Model,
    ModelOptions,
    Request,
    open_model,
)
from braintrace_eval.models.endpoint import OPENAI
from braintrace_eval.models.failures import UnknownModelError
from braintrace_eval.models.in_process import load_judge, require_engine
from braintrace_eval.models.in_process.weights import find_weights, judge_name
from braintrace_eval.models.options import ANTHROPIC_BACKEND, OWN_BACKEND
from braintrace_eval.scoring.judges import KEYWORDS, NONE
from braintrace_eval.settings import DEFAULT_JUDGE, PAPER_JUDGE, Settings

PAPER_JUDGE_SHUTDOWN = date(2027, 1, 14)

# Stated, so that a change of the provider's default cannot move the figures.
_REASONING_EFFORT = {DEFAULT_JUDGE: "low"}
_FIRST_TOKEN_LIMIT, _WITH_REASONING = 2048, 8192
_WORTH_WAITING_FOR = (408, 409, 429)  # of the HTTP statuses that blame the request


class JudgeModel(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def endpoint(self) -> Endpoint | None:
        """None unless we reach it over the network ourselves."""

    server: str  # with the name, it keys the cache of verdicts
    max_tokens: int

    def open(self) -> Model: ...

    def check(self) -> None:
        """Raises if no verdict can come."""


def decoding_of_judge(name: str) -> tuple[str | None, int]:
    """Its reasoning effort, and its first token limit."""
    effort = _REASONING_EFFORT.get(name)
    return effort, _WITH_REASONING if effort else _FIRST_TOKEN_LIMIT


class ServedJudge:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.name = settings, settings.judge
        effort, self.max_tokens = decoding_of_judge(self.name)
        self._options = ModelOptions(
            model=self.name,
            backend=ANTHROPIC_BACKEND if settings.judge_backend == "anthropic" else OWN_BACKEND,
            base_url=settings.judge_url,
            concurrency=settings.judge_concurrency,
            reasoning_effort=effort,
            max_tokens=self.max_tokens,
        )
        endpoint = self._options.endpoint("judge")
        assert endpoint
        self.endpoint: Endpoint = endpoint
        self.server = endpoint.server

    def open(self) -> Model:
        return open_model(self._options, self._settings, "judge")

    def _check_retirement(self) -> None:
        if self.name != PAPER_JUDGE or self.server != OPENAI:
            return
        if date.today() > PAPER_JUDGE_SHUTDOWN:
            raise UnknownModelError(f"The judge {self.name} is retired.")
        log.warning("OpenAI shuts the judge %s down on %s.", self.name, PAPER_JUDGE_SHUTDOWN)

    def check(self) -> None:
        """One tiny request: only the server can say whether the key and the name are right."""
        self._check_retirement()
        briefly = {"retries": 1, "timeout": min(60, self._settings.timeout)}
        model = open_model(self._options, self._settings.model_copy(update=briefly), "judge")
        hello = Request("", (Message("user", "Reply with the word OK."),), self.max_tokens)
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


class InProcessJudge:
    endpoint = None
    server = "this process"
    max_tokens = _FIRST_TOKEN_LIMIT

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loaded: Model | None = None

    @cached_property
    def name(self) -> str:
        """It takes fetching and reading the weights."""
        return judge_name(self._settings)

    def open(self) -> Model:
        if self._loaded is None:
            log.warning("Loading the judge %s.", self.name)
            self._loaded = load_judge(find_weights(self._settings), self._settings)
        return self._loaded

    def check(self) -> None:
        """Without loading it: the model may need all of the GPU first."""
        require_engine(self._settings)
        find_weights(self._settings)


def judge_model(settings: Settings) -> JudgeModel:
    return InProcessJudge(settings) if settings.judge_is_in_process else ServedJudge(settings)


def served_judge(settings: Settings) -> ServedJudge | None:
    is_served = settings.judge not in (KEYWORDS, NONE) and not settings.judge_is_in_process
    return ServedJudge(settings) if is_served else None
