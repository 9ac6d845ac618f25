"""One client for OpenAI-compatible servers, shared by the model and the judge."""

from braintrace_eval.models.budget import Budget, Prices, Usage
from braintrace_eval.models.dispatch import dispatch
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.models.failures import RejectedError, RequestFailedError, UnusableReplyError
from braintrace_eval.models.openai_chat import ChatClient, Completion, Message
from braintrace_eval.models.structured import Exchange, StructuredChat

__all__ = [
    "Budget",
    "ChatClient",
    "Completion",
    "Endpoint",
    "Exchange",
    "Message",
    "Prices",
    "RejectedError",
    "RequestFailedError",
    "StructuredChat",
    "UnusableReplyError",
    "Usage",
    "dispatch",
]
