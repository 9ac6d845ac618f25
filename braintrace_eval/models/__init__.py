"""Request in, reply out. A new provider is a `Model`, named in `open_model`."""

from braintrace_eval.errors import require_extra
from braintrace_eval.models.budget import Budget, Prices, Usage
from braintrace_eval.models.endpoint import Endpoint, Role
from braintrace_eval.models.model import Failure, Identity, Message, Model, Reply, Request
from braintrace_eval.models.options import ANTHROPIC_BACKEND, OWN_BACKEND, Decoding, ModelOptions
from braintrace_eval.settings import Settings

__all__ = [
    "Budget",
    "Decoding",
    "Endpoint",
    "Failure",
    "Identity",
    "Message",
    "Model",
    "ModelOptions",
    "Prices",
    "Reply",
    "Request",
    "Role",
    "Usage",
    "open_model",
]


def open_model(options: ModelOptions, settings: Settings, role: Role = "model") -> Model:
    """Imports only the provider that is asked for."""
    if options.backend == OWN_BACKEND:
        from braintrace_eval.models.openai_chat import OpenAIChat

        return OpenAIChat(options, settings, role)
    if options.backend == ANTHROPIC_BACKEND:
        require_extra("anthropic", "anthropic")
        from braintrace_eval.models.anthropic_chat import AnthropicChat

        return AnthropicChat(options, settings, role)
    from braintrace_eval.models.lm_eval_backend import LmEvalBackend

    return LmEvalBackend(options, local_only=settings.local_only)
