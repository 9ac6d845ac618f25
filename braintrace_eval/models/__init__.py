"""Request in, reply out. A new provider is a `Model`, named in `open_model`."""

from braintrace_eval.models.budget import Budget, Prices, Usage
from braintrace_eval.models.endpoint import Endpoint, Role
from braintrace_eval.models.model import Failure, Message, Model, Reply, Request
from braintrace_eval.models.options import OWN_BACKEND, Decoding, ModelOptions
from braintrace_eval.settings import Settings

__all__ = [
    "Budget",
    "Decoding",
    "Endpoint",
    "Failure",
    "Message",
    "Model",
    "ModelOptions",
    "Prices",
    "Reply",
    "Request",
    "Usage",
    "open_model",
]


def open_model(options: ModelOptions, settings: Settings, role: Role = "model") -> Model:
    """Imports only the provider that is asked for."""
    if options.backend == OWN_BACKEND:
        from braintrace_eval.models.openai_chat import OpenAIChat

        return OpenAIChat(options, settings, role)
    from braintrace_eval.models.lm_eval_backend import LmEvalBackend

    return LmEvalBackend(options)
