"""Select the judge's model and connect to it, either on a server or in this process."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import date
from typing import TypeVar

from braintrace_eval.config.choices import DEFAULT_JUDGE, PAPER_JUDGE
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import log
from braintrace_eval.items import Reference
from braintrace_eval.models import Budget, Endpoint, Failure, Message, Model, ModelOptions, Request
from braintrace_eval.models.endpoint import OPENAI, backend_of_judge
from braintrace_eval.models.failures import BUSY, UnknownModelError
from braintrace_eval.models.hosted import HostedChat, open_chat
from braintrace_eval.models.identity import Pin
from braintrace_eval.models.in_process import load_judge, require_engine
from braintrace_eval.models.in_process.weights import find_weights, judge_name
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE

AnySettings = TypeVar("AnySettings", bound=Settings)

PAPER_JUDGE_SHUTDOWN = date(2027, 1, 14)

# The effort is explicit, so that a change of the provider's default cannot change the scores.
_REASONING_EFFORT = {DEFAULT_JUDGE: "low"}
_FIRST_TOKEN_LIMIT, _REASONING_TOKEN_LIMIT = 2048, 8192


class JudgeModel(ABC):
    """A judge model names the language model behind a judge, and opens it when it is needed."""

    name: str
    server: str  # part of the key of the verdict cache, together with the name
    endpoint: Endpoint | None = None  # if we reach it over the network ourselves
    max_tokens = _FIRST_TOKEN_LIMIT

    @abstractmethod
    def open(self) -> Model: ...

    def check(self, pin: Pin, budget: Budget) -> None:  # noqa: B027
        """Raise an error if the judge is unusable, or if it is not the model that `pin` records."""

    def release(self) -> None:  # noqa: B027
        """Free the judge's GPU memory until the judge is opened again."""


def decoding_of_judge(name: str) -> tuple[str | None, int]:
    """Return the named judge's reasoning effort or None, and its first attempt's token limit."""
    effort = _REASONING_EFFORT.get(name)
    return effort, _REASONING_TOKEN_LIMIT if effort else _FIRST_TOKEN_LIMIT


class ServedJudge(JudgeModel):
    """This judge model runs on a server, either a provider's or the user's."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.name = settings, settings.judge
        effort, self.max_tokens = decoding_of_judge(self.name)
        self._options = ModelOptions(
            model=self.name,
            backend=backend_of_judge(settings.judge_backend),
            base_url=settings.judge_url,
            concurrency=settings.judge_concurrency,
            reasoning_effort=effort,
            max_tokens=self.max_tokens,
            api_key_env=settings.judge_api_key_env,
        )
        endpoint = Endpoint.of(self._options, "judge")
        assert endpoint
        self.endpoint: Endpoint = endpoint
        self.server = endpoint.server

    def open(self, **changes: object) -> HostedChat:
        return open_chat(self._options, self.endpoint, self._settings.replace(**changes))

    def _check_retirement(self) -> None:
        if self.name != PAPER_JUDGE or self.server != OPENAI.name:
            return
        if date.today() > PAPER_JUDGE_SHUTDOWN:
            raise UnknownModelError(f"The judge {self.name} is retired.")
        log.warning("OpenAI shuts the judge %s down on %s.", self.name, PAPER_JUDGE_SHUTDOWN)

    def _warn_about_data_sent(self) -> None:
        if not self.endpoint.url:
            log.warning(
                "The judge is %s. The questions, rubrics and the model's answers will go to %s "
                "(%s), but no image. Use --judge to choose another judge, or none.",
                self.name,
                self.endpoint.provider.name,
                self.endpoint.host,
            )

    def check(self, pin: Pin, budget: Budget) -> None:
        """Send the judge one tiny request, and raise an error if its key or its model is wrong.

        The model must match `pin`, and the request is charged to `budget`. A temporary fault only
        gives a warning.
        """
        self._check_retirement()
        model = self.open(retries=1, timeout=min(60, self._settings.timeout))
        self._warn_about_data_sent()
        messages = (Message("user", "Reply with the word OK."),)
        hello = Request("", messages, self.max_tokens, provider=pin.provider)
        result = model.send_test_request(hello, budget)
        if not isinstance(result, Failure):
            result = pin.checked(hello, result)
        if not isinstance(result, Failure) or result.kind == "deferred":  # at the cost limit
            return
        if result.stop:
            raise result.stop
        if result.status in range(400, 500) and result.status not in BUSY:
            raise UnknownModelError(
                f"The judge {self.name} refuses even a trivial request ({result.reason})."
            )
        log.warning(
            "The judge does not answer (%s). The model's replies are still saved.", result.reason
        )


class InProcessJudge(JudgeModel):
    """This judge model is loaded into this process, with transformers or vLLM."""

    server = "this process"

    def __init__(self, settings: Settings) -> None:
        self._settings, self.name = settings, judge_name(settings)
        self._loaded: Model | None = None

    def open(self) -> Model:
        if self._loaded is None:
            log.warning("Loading the judge %s.", self.name)
            self._loaded = load_judge(find_weights(self._settings), self._settings)
        return self._loaded

    def release(self) -> None:
        if self._loaded:
            self._loaded.close()
        self._loaded = None

    def check(self, pin: Pin, budget: Budget) -> None:
        require_engine(self._settings)
        find_weights(self._settings)


class UnnamedJudgeError(InputError):
    """The item list has no default judge, and the user named none."""


def is_default_judge(settings: Settings) -> bool:
    """Tell whether the settings use the default judge: the user named no judge and no URL."""
    return not settings.model_fields_set & {"judge", "judge_url"}


def with_allowed_judge(
    settings: AnySettings, references: Iterable[Reference], *, is_released: bool
) -> AnySettings:
    """Return settings that do not send a private item list to the default, hosted judge.

    The settings are unchanged if the user named a judge, or if the item list is the released one,
    which is public. Otherwise `UnnamedJudgeError` is raised if any of the `references` is
    open-ended. If none is, the judge is set to none.
    """
    if is_released or not is_default_judge(settings):
        return settings
    if any(reference.rubric for reference in references):
        raise UnnamedJudgeError(
            "This is not the released item list, so no judge gets its rubrics and answers unless "
            f"you name one (BRAINTRACE_JUDGE): --judge {DEFAULT_JUDGE} for OpenAI's, --judge NAME "
            "--judge-url URL for your own, or --judge none to leave open-ended answers ungraded."
        )
    return settings.replace(judge=NONE)


def judge_model(settings: Settings) -> JudgeModel:
    return InProcessJudge(settings) if settings.judge_is_in_process else ServedJudge(settings)


def served_judge(settings: Settings) -> ServedJudge | None:
    """Return the judge model that the settings name if it runs on a server, and otherwise None."""
    is_served = settings.judge not in (KEYWORDS, NONE) and not settings.judge_is_in_process
    return ServedJudge(settings) if is_served else None
