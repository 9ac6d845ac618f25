"""One client for OpenAI-compatible servers, shared by the model and the judge."""

from braintrace_eval.chat.budget import Budget, Prices, Usage
from braintrace_eval.chat.client import ChatClient, Completion, Message
from braintrace_eval.chat.dispatch import dispatch
from braintrace_eval.chat.endpoint import Endpoint
from braintrace_eval.chat.failures import RejectedError, RequestFailedError, UnusableReplyError
from braintrace_eval.chat.structured import Exchange, StructuredChat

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
