"""What a mode is, and the paper's: each instance is one request."""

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
    """What is saved for an item's instances so far, by id."""

    replies: Mapping[str, SavedReply]
    calls: Mapping[str, Sequence[Reply]]  # the replies that called the viewer, in order


class Turn(NamedTuple):
    instance_id: str  # that its reply belongs to
    messages: tuple[Message, ...]
    tool: dict[str, Any] | None = None
    must_answer: bool = False
    is_last: bool = True  # then its reply is the answer, even if it calls the tool
    is_continued: bool = False  # a later request may begin with the same messages
    noted: Mapping[str, Any] = {}  # more fields of the saved answer


class RequestSize(NamedTuple):
    """One request, as a dry run counts it."""

    instance_id: str
    characters: int
    images: int
    earlier_replies: int = 0  # of the model's, which are sent back to it
    is_answer: bool = True


def by_item(questions: Iterable[Question], presented: Mapping[str, Presentation]) -> list[Steps]:
    """The items' steps. Items with the same images come together, for a prefix cache's sake."""
    items: dict[str, dict[str, Presentation]] = defaultdict(dict)
    for question in questions:
        if question.id in presented:
            items[question.item_id][question.id] = presented[question.id]
    alike = defaultdict(list)
    for steps in items.values():
        alike[tuple(next(iter(steps.values())).images)].append(steps)
    return [steps for group in alike.values() for steps in group]


def opening(shown: Presentation) -> tuple[Message, Message]:
    return Message("system", shown.system_prompt), Message(
        "user", shown.prompt, tuple(shown.images)
    )


class Mode:
    """How a model meets the evidence. The other modes extend this one."""

    takes_turns = False  # whether a request can depend on the reply to another
    calls_a_tool = False

    def __init__(self, evidence: Evidence) -> None:
        self.damaged: dict[str, list[Damage]] = {}  # by item id: scans that it could not draw

    def next(self, steps: Steps, transcript: Transcript) -> list[Turn]:
        """The turns that can be taken now; none once the item is done.

        The same transcript gives the same turns, so a saved one resumes.
        """
        # Steps that share images go one after another, for a prefix cache's sake.
        by_images = sorted(steps.items(), key=lambda step: step[1].images)
        return [
            Turn(id_, opening(shown)) for id_, shown in by_images if id_ not in transcript.replies
        ]

    def outdated(self, steps: Steps, replies: Mapping[str, SavedReply]) -> list[str]:
        """The ids of saved replies to ask for again, because a step before them has changed."""
        return []

    def request_sizes(self, steps: Steps, *, at_most: bool) -> Iterator[RequestSize]:
        """The requests that an item takes. With `at_most`, the largest that they can be."""
        for id_, shown in steps.items():
            yield RequestSize(id_, len(shown.system_prompt + shown.prompt), len(shown.images))
