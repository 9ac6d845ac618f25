"""Send requests to models and judges, and track the cost.

The table of providers is in `endpoint.py`.
"""

from braintrace_eval.config.settings import ModelOptions, Settings
from braintrace_eval.models.budget import Budget, Prices, Usage
from braintrace_eval.models.decoding import Decoding
from braintrace_eval.models.endpoint import Endpoint, Role
from braintrace_eval.models.model import Failure, Identity, Message, Model, Reply, Request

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
    """Create the client for the model that `options` describe.

    A backend that is not in the table of providers is assumed to be an lm-eval backend.
    """
    if endpoint := Endpoint.of(options, role):
        from braintrace_eval.models.hosted import open_chat

        return open_chat(options, endpoint, settings)
    from braintrace_eval.models.lm_eval_backend import LmEvalBackend

    return LmEvalBackend(options, local_only=settings.local_only)
