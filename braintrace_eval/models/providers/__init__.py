"""The providers whose APIs we speak. A new one is a file in this folder, and a row below."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from braintrace_eval.errors import InputError, require_extra

if TYPE_CHECKING:
    from braintrace_eval.models.batch.service import BatchService
    from braintrace_eval.models.hosted import HostedChat


class Provider(NamedTuple):
    """Its classes are named as module:Class, so that only the SDK in use is imported."""

    name: str  # in lower case: its id in `genai-prices`, and its name for --judge-backend
    chat: str
    url: str
    key_variable: str
    url_variable: str
    batch_service: str | None = None
    extra: str | None = None  # of ours, which installs the SDK of the same name
    added_paths: tuple[str, ...] = ()  # that its client appends, so a URL must not end in them
    refuses_temperature_with_reasoning: bool = False  # on any server
    caches_on_request: bool = False  # else all input may be written to its cache, unasked

    def chat_class(self) -> "type[HostedChat]":
        if self.extra:
            require_extra(self.extra, self.extra)
        found: type[HostedChat] = resolve_name(self.chat)
        return found

    def batches_of(self, chat: "HostedChat") -> "BatchService | None":
        return resolve_name(self.batch_service)(chat) if self.batch_service else None


OWN_BACKEND = "braintrace"  # as lm-eval and run folders call our client of OpenAI's API

# By the name that --backend takes.
PROVIDERS = {
    OWN_BACKEND: Provider(
        name="OpenAI",
        chat=f"{__name__}.openai_api:OpenAIChat",
        url="https://api.openai.com/v1",
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        batch_service=f"{__name__}.openai_api:OpenAIBatches",
    ),
    "anthropic": Provider(
        name="Anthropic",
        chat=f"{__name__}.anthropic_api:AnthropicChat",
        url="https://api.anthropic.com",
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        batch_service=f"{__name__}.anthropic_api:AnthropicBatches",
        extra="anthropic",
        added_paths=("/messages", "/v1"),
        refuses_temperature_with_reasoning=True,
        caches_on_request=True,
    ),
}
OPENAI = PROVIDERS[OWN_BACKEND]


def backend_of_judge(name: str) -> str:
    """The row that a --judge-backend names."""
    backends = {provider.name.lower(): backend for backend, provider in PROVIDERS.items()}
    if name not in backends:
        raise InputError(
            f"Unknown --judge-backend {name!r}. Choose {', '.join(backends)}, hf or vllm."
        )
    return backends[name]
