"""This module defines the base mode, which is the paper's: each instance is one request."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.items import Question
from braintrace_eval.models import Message, Reply
from braintrace_eval.runs import SavedReply
from braintrace_eval.sources.source import Damage

Steps = Mapping[str, Presentation]  # one item's instances by id: one, or a case's steps in order


class Transcript(NamedTuple):
    """This holds the replies and viewer calls saved so far for an item, by instance id."""

    replies: Mapping[str, SavedReply]
    calls: Mapping[str, Sequence[Reply]]  # the replies that called the viewer, in order


class Turn(NamedTuple):
    """A turn is one request to the model, with the rules for handling its reply."""

    instance_id: str  # the instance that the reply belongs to
    messages: tuple[Message, ...]
    tool: dict[str, Any] | None = None
    must_answer: bool = False
    is_last: bool = True  # if true, the reply is the answer even if it calls the tool
    is_continued: bool = False  # a later request may begin with the same messages
    noted: Mapping[str, Any] = {}  # more fields of the saved answer


class RequestSize(NamedTuple):
    """This is the size of one request, which a dry run uses to estimate the cost."""

    instance_id: str
    characters: int
    images: int
    earlier_replies: int = 0  # how many of the model's replies the request sends back
    is_answer: bool = True


def by_item(questions: Iterable[Question], presented: Mapping[str, Presentation]) -> list[Steps]:
    """Group the presented instances by item, keeping the steps of a case in order.

    Items with the same images are placed together, so that a server's prefix cache can be reused.
    """
    items: dict[str, dict[str, Presentation]] = defaultdict(dict)
    for question in questions:
        if question.id in presented:
            items[question.item_id][question.id] = presented[question.id]
    alike = defaultdict(list)
    for steps in items.values():
        alike[tuple(next(iter(steps.values())).images)].append(steps)
    return [steps for group in alike.values() for steps in group]


def opening(shown: Presentation) -> tuple[Message, Message]:
    """Return the system message and the user message, with images, for an instance's input."""
    user = Message(
        "user",
        shown.prompt,
        tuple(shown.images),
        labels=shown.image_labels,
        is_inline=shown.is_inline,
    )
    return Message("system", shown.system_prompt), user


class Mode:
    """This mode sends each instance to the model as one request. The other modes extend it."""

    takes_turns = False  # whether a request can depend on the reply to another
    calls_a_tool = False

    def __init__(self, evidence: Evidence) -> None:
        self.damaged: dict[str, list[Damage]] = {}  # scans that failed to render, by item id

    def next(self, steps: Steps, transcript: Transcript) -> list[Turn]:
        """Return the requests that can be sent now for an item, or none once the item is done.

        The same transcript always gives the same turns, so a run can resume from a saved
        transcript.
        """
        # Case steps that share images are sent together, so that a prefix cache can be reused.
        by_images = sorted(steps.items(), key=lambda step: step[1].images)
        return [
            Turn(id_, opening(shown)) for id_, shown in by_images if id_ not in transcript.replies
        ]

    def outdated(self, steps: Steps, replies: Mapping[str, SavedReply]) -> list[str]:
        """Return the ids of replies to ask for again because an earlier case step has changed.

        The list is always empty in this mode, because its case steps are independent.
        """
        return []

    def request_sizes(self, steps: Steps, *, at_most: bool) -> Iterator[RequestSize]:
        """Yield the expected size of each request for an item, or its maximum with `at_most`."""
        for id_, shown in steps.items():
            yield RequestSize(id_, len(shown.system_prompt + shown.prompt), len(shown.images))
