"""The interface that each provider implements: requests in, replies out."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict, Field

from braintrace_eval.errors import explain
from braintrace_eval.models.budget import Usage


class ToolCall(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    arguments: str  # JSON, or whatever the model wrote in its place
    signature: Any = None  # that its provider wants back with it, as Gemini does


class Message(NamedTuple):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    images: tuple[str, ...] = ()  # PNG files, which go before the text. Read them only to send.
    calls: tuple[ToolCall, ...] = ()  # an assistant's; or the one that a tool's message answers
    thinking: tuple[dict[str, Any], ...] = ()  # that Anthropic wants back with the calls


class Request(NamedTuple):
    key: str  # the caller's name for it, which the model must not see
    messages: tuple[Message, ...]
    max_tokens: int
    schema: dict[str, Any] | None = None  # that the reply should follow
    volume: str | None = None  # an .npy file
    shares_images: bool = False  # with a request just before or after it
    tool: dict[str, Any] | None = None  # its name, description and parameters
    must_answer: bool = False  # the tool may no longer be called
    provider: str | None = None  # the host to which a router must send it


class Identity(NamedTuple):
    """What gave a reply, as far as its server says."""

    model: str | None
    provider: str | None = None  # the host that a router, such as OpenRouter, chose

    def __str__(self) -> str:
        return " on ".join(filter(None, self))


class Reply(BaseModel):
    text: str
    finish_reason: str | None = None
    model_version: str | None = None
    provider: str | None = Field(default=None, exclude_if=lambda value: value is None)
    parameters: dict[str, Any] = {}  # as sent, without the messages
    usage: Usage | None = None
    calls: tuple[ToolCall, ...] = ()  # only ever in reply to a request with a tool
    thinking: tuple[dict[str, Any], ...] = ()

    @property
    def identity(self) -> Identity:
        return Identity(self.model_version, self.provider)


class Failure(NamedTuple):
    """No reply. Only a `rejected` request counts against a model; the others stay pending.

    A `limit` is one that the user can raise, so its reason has the remedy. One that is `deferred`
    is in a batch job, or is left for a later run to put in one.
    """

    reason: str
    kind: Literal["this_request", "outage", "limit", "deferred", "rejected"] = "this_request"
    stop: Exception | None = None  # set if no further request should be sent
    status: int | None = None  # HTTP
    usage: Usage | None = None

    @classmethod
    def stopping(cls, error: Exception) -> "Failure":
        """An `IncompleteError` leaves the rest pending; any other is raised."""
        return cls(explain(error), stop=error)


Response = tuple[Request, Reply | Failure]


class Model(Protocol):
    """Budgets, further attempts and saving are the caller's, so a provider only sends."""

    concurrency: int  # the most requests that it takes before it yields a response

    def cannot_take(self, images: int) -> str | None:
        """The cause and remedy, if it would drop or refuse this many images in one request."""

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        """A response for each request that it takes, in any order.

        `requests` is lazy, and may wait for rendering or for the budget. Take one only when
        there is room for it: a killed run repeats all that were taken and not yet yielded.
        """

    def close(self) -> None:
        """Lets go of what it holds, such as a GPU's memory. It is not asked again."""


class KeepsOwnAccounts:
    """Marks a model that pays for whole jobs, so that its caller leaves the budget to it."""
