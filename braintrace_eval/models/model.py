"""Define requests, replies, failures, and the interface that every model backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from braintrace_eval.core.errors import explain
from braintrace_eval.evidence.labels import ImageLabel, without_legend
from braintrace_eval.models.budget import Budget, Usage

# The note of an instance starts with these words if its request never reached the model.
NOT_ASKED = "not asked"


class ToolCall(BaseModel):
    """A tool call is a model's request to run a tool with the given arguments."""

    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    arguments: str  # JSON, or whatever the model wrote in its place
    signature: Any = None  # opaque data that must be sent back with the call, as for Gemini


UNREADABLE_CALL = ToolCall(id="", name="", arguments="")  # a call that the provider discarded


class Part(NamedTuple):
    """A part of a message is a piece of text, or the path of a PNG file."""

    kind: Literal["text", "image"]
    value: str


class Message(NamedTuple):
    """A message is one turn of a conversation, in a form that is the same for every provider."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    images: tuple[str, ...] = ()  # PNG files, which go before the text. Read them only to send.
    # The assistant's calls, or the call that a tool message answers.
    calls: tuple[ToolCall, ...] = ()
    content: tuple[dict[str, Any], ...] = ()  # `Reply.content` of the reply that made the calls
    labels: tuple[ImageLabel, ...] = ()  # one for each image, or none
    is_inline: bool = False  # otherwise only the text has the labels

    @property
    def parts(self) -> list[Part]:
        """Return this message's labels, images and text, in the order in which they are sent.

        An inline label goes directly before its image, and is then left out of the legend.
        """
        if not self.is_inline:
            return [*(Part("image", path) for path in self.images), Part("text", self.text)]
        parts = []
        for label, path in zip(self.labels, self.images, strict=True):
            parts += [Part("text", label.text), Part("image", path)]
        return [*parts, Part("text", without_legend(self.text, self.labels))]


class Request(NamedTuple):
    """A request holds everything that a model needs to produce one reply."""

    key: str  # the caller's id for the request, which the model must not see
    messages: tuple[Message, ...]
    max_tokens: int
    schema: dict[str, Any] | None = None  # the JSON schema that the reply should follow
    volume: str | None = None  # an .npy file
    shares_images: bool = False  # the previous or the next request has the same images
    tool: dict[str, Any] | None = None  # the tool's name, description and parameters
    must_answer: bool = False  # the tool may no longer be called
    provider: str | None = None  # the host to which a router must send the request
    options: tuple[str, ...] = ()  # of the question, for a model that is a function


class Identity(NamedTuple):
    """An identity names the model and the host that gave a reply, as the server reports them."""

    model: str | None
    provider: str | None = None  # the host that a router, such as OpenRouter, chose

    def __str__(self) -> str:
        return " on ".join(filter(None, self))


class Reply(BaseModel):
    """A reply holds a model's output, with the metadata that the server returned."""

    text: str
    finish_reason: str | None = None
    model_version: str | None = None
    provider: str | None = Field(default=None, exclude_if=lambda value: value is None)
    parameters: dict[str, Any] = {}  # as sent, without the messages
    usage: Usage | None = None
    calls: tuple[ToolCall, ...] = ()  # only ever in reply to a request with a tool
    # For a reply with calls: the reasoning, text and calls in the provider's format, which are sent
    # back unchanged in the next turn.
    content: tuple[dict[str, Any], ...] = ()

    @property
    def identity(self) -> Identity:
        return Identity(self.model_version, self.provider)


class Failure(NamedTuple):
    """A failure says why a request got no reply.

    Only a `rejected` request is scored as incorrect. Every other kind leaves the request pending:

    - `this_request`: the failure affects only this request.
    - `outage`: the server is down. Many outages in a row stop the run.
    - `limit`: the request exceeds a limit that the user can raise, and `reason` says how.
    - `deferred`: the request is in a batch job, or is left for a later run to send.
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
        """Create a failure that stops all further requests because of `error`.

        If the error is an `IncompleteError`, the remaining requests only stay pending.
        """
        return cls(explain(error), stop=error)


Response = tuple[Request, Reply | Failure]


def charge_for(result: Reply | Failure, worst_case: Usage) -> Usage | None:
    """Return the token usage to charge for a finished request, or None if it was free.

    This is the usage that the server reported. If the server reported none, the worst case is
    charged, unless the request is known to be free.
    """
    is_free = isinstance(result, Failure) and result.is_free
    return result.usage or (None if is_free else worst_case)


class Model(ABC):
    """A model backend sends requests and returns the responses.

    The `Dispatcher` and its caller handle the budget, retries and saving.
    """

    concurrency = 1  # calls of `generate` that may be under way at once
    batch_size = 1  # the most requests in one call
    needs_callers_thread = False  # if False, `generate` is called on a worker thread
    retries = 0  # how often a transient failure is retried
    remote_destination: str | None = None  # where a backend with no `Endpoint` sends requests
    images_are_unconfirmed = False  # a test could not show whether images reach the model

    @abstractmethod
    def generate(self, batch: Sequence[Request]) -> list[Response]:
        """Send a batch of requests, and return each request with its reply or failure.

        A backend may keep some requests, and return their responses later from `collect`.
        """

    def prepare(self, request: Request, budget: Budget) -> None:  # noqa: B027 (most need nothing)
        """Measure what is needed to bound a request's token usage, before that is reserved.

        This is called on the event loop's thread. By default it does nothing.
        """

    def worst_case(self, request: Request, budget: Budget) -> Usage | None:
        """Return the largest token usage that a request can have, for the budget to reserve.

        Return None if this backend counts no tokens, or manages the budget itself.
        """
        return None

    def batch_of(self, request: Request) -> Hashable:
        """Return a request's grouping key: only requests with equal keys share a batch."""
        return None

    def cannot_take(self, images: int) -> str | None:
        """Explain why this many images in one request would be dropped or refused, or return None.

        The explanation includes the remedy.
        """
        return None

    def checked(self, request: Request, reply: Reply, budget: Budget) -> Reply | Failure:
        """Validate a reply, and return either the reply or a failure if it cannot be trusted.

        This is called on the event loop's thread, before the reply is saved.
        """
        return reply

    def takes_more(self) -> bool:
        """Tell whether the backend accepts further requests in this run."""
        return True

    def has_requests_to_collect(self) -> bool:
        """Tell whether `generate` has kept any requests whose responses `collect` must fetch."""
        return False

    def collect(self) -> list[Response]:
        """Wait for some of the requests that `generate` kept, and return their responses.

        This is called only when no new requests are coming.
        """
        return []

    def close(self) -> None:  # noqa: B027 (most models hold nothing)
        """Release resources, such as GPU memory. The model gets no requests afterwards."""
