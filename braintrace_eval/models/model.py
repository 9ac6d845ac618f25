"""The interface that each provider implements: requests in, replies out."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from braintrace_eval.core.errors import explain
from braintrace_eval.models.budget import Budget, Usage

# The note of an instance starts with these words if its request never reached the model.
NOT_ASKED = "not asked"


class ToolCall(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    arguments: str  # JSON, or whatever the model wrote in its place
    signature: Any = None  # that its provider wants back with it, as Gemini does


UNREADABLE_CALL = ToolCall(id="", name="", arguments="")  # one that its provider has discarded


class Message(NamedTuple):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    images: tuple[str, ...] = ()  # PNG files, which go before the text. Read them only to send.
    calls: tuple[ToolCall, ...] = ()  # an assistant's; or the one that a tool's message answers
    content: tuple[dict[str, Any], ...] = ()  # of the reply that made those calls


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
    # With calls: its reasoning, text and calls in the provider's own form, to be sent back so.
    content: tuple[dict[str, Any], ...] = ()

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
    is_free: bool = False  # it is known that nothing was billed
    reached_the_model: bool = True  # False after a rate limit, or if no connection was made
    is_transient: bool = False  # the same request may well succeed in a moment
    retry_after: float | None = None  # seconds, if the server says

    @classmethod
    def stopping(cls, error: Exception) -> "Failure":
        """A failure that ends the asking. After an `IncompleteError` the rest is only pending."""
        return cls(explain(error), stop=error)


Response = tuple[Request, Reply | Failure]


def charge_for(result: Reply | Failure, most: Usage) -> Usage | None:
    """What its server stated; else its worst case, unless it is known to be free."""
    is_free = isinstance(result, Failure) and result.is_free
    return result.usage or (None if is_free else most)


class Model(ABC):
    """It only sends. Budgets, retries and saving are the `Dispatcher`'s and its caller's."""

    concurrency = 1  # calls of `generate` that may be under way at once
    batch_size = 1  # the most requests in one call
    needs_callers_thread = False  # else it is called on a worker
    retries = 0  # of a transient failure
    images_are_unconfirmed = False  # a test could not show whether images reach it

    @abstractmethod
    def generate(self, batch: Sequence[Request]) -> list[Response]:
        """A response for each request, but for any that it keeps for `collect`."""

    def prepare(self, request: Request, budget: Budget) -> None:  # noqa: B027 (most need nothing)
        """Learn what `worst_case` needs to know. It is called on the loop's thread."""

    def worst_case(self, request: Request, budget: Budget) -> Usage | None:
        """What to reserve for it. None if it counts no tokens, or keeps to the budget itself."""
        return None

    def batch_of(self, request: Request) -> Hashable:
        """Requests go into one call only if this is the same for them."""
        return None

    def cannot_take(self, images: int) -> str | None:
        """The cause and remedy, if it would drop or refuse this many images in one request."""
        return None

    def checked(self, request: Request, reply: Reply, budget: Budget) -> Reply | Failure:
        """The reply, unless it proves unsound. Called on the loop's thread, before it is saved."""
        return reply

    def takes_more(self) -> bool:
        return True

    def has_requests_to_collect(self) -> bool:
        return False

    def collect(self) -> list[Response]:
        """Waits for some of the requests that it kept. Called once no others are coming."""
        return []

    def close(self) -> None:  # noqa: B027 (most models hold nothing)
        """Lets go of what it holds, such as a GPU's memory. It is not asked again."""
