"""How a model meets the evidence."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from braintrace_eval.evidence import Presentation
from braintrace_eval.files import digest
from braintrace_eval.models import Message, Reply
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.runs import SavedReply
from braintrace_eval.scoring.reasoning import final_answer

Steps = Mapping[str, Presentation]  # one item's instances by id: one, or a case's steps in order

_NO_ANSWER = "(no answer)"  # providers refuse an empty message


class Transcript(NamedTuple):
    """What is saved for an item's instances so far, by id."""

    replies: Mapping[str, SavedReply]
    calls: Mapping[str, Sequence[Reply]]  # the replies that called the viewer, in order


class Turn(NamedTuple):
    instance_id: str  # that its reply belongs to
    messages: tuple[Message, ...]
    number: int = 0  # of the instance's turns before it
    tool: dict[str, Any] | None = None
    must_answer: bool = False
    is_last: bool = True  # then its reply is the answer, even if it calls the tool
    is_continued: bool = False  # a later request may begin with the same messages
    noted: Mapping[str, Any] = {}  # more fields of the saved answer


class Load(NamedTuple):
    """One request, as a dry run counts it."""

    instance_id: str
    characters: int
    images: int
    earlier_replies: int = 0  # of the model's, which are sent back to it
    is_answer: bool = True


def opening(shown: Presentation) -> tuple[Message, Message]:
    return Message("system", shown.system_prompt), Message(
        "user", shown.prompt, tuple(shown.images)
    )


class Mode:
    """The paper's setting, which the others extend: each instance is one request."""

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
        """Of the replies whose own input is the same, those that no longer stand."""
        return []

    def loads(self, steps: Steps, *, at_most: bool) -> Iterator[Load]:
        """The requests that an item takes. With `at_most`, the largest that they can be."""
        for id_, shown in steps.items():
            yield Load(id_, len(shown.system_prompt + shown.prompt), len(shown.images))


class Conversation(Mode):
    """A case is one chat. A step sees the model's earlier answers, less their reasoning."""

    def _turns(self, steps: Steps, replies: Mapping[str, SavedReply]) -> Iterator[Turn]:
        """Up to the first that has no reply."""
        messages, said = list[Message](), list[object]()
        for at, (id_, shown) in enumerate(steps.items(), 1):
            system, question = opening(shown)
            messages.append(question)
            noted = {"history": digest(said)[:32]} if said else {}
            yield Turn(id_, (system, *messages), is_continued=at < len(steps), noted=noted)
            if id_ not in replies:
                return
            answer = final_answer(replies[id_].text or "") or _NO_ANSWER
            messages.append(Message("assistant", answer))
            said += [replies[id_].content_hash, answer]

    def next(self, steps: Steps, transcript: Transcript) -> list[Turn]:
        replies = [transcript.replies[id_] for id_ in steps if id_ in transcript.replies]
        if any(r.finish_reason == CUT_OFF and not final_answer(r.text or "") for r in replies):
            return []  # that step is pending, and the later ones must see its answer
        turns = self._turns(steps, transcript.replies)
        return [turn for turn in turns if turn.instance_id not in transcript.replies]

    def outdated(self, steps: Steps, replies: Mapping[str, SavedReply]) -> list[str]:
        """Each from the first step that has no reply, or that followed other words."""
        sent = [id_ for id_ in steps if id_ in replies and replies[id_].status != "no_evidence"]
        for turn in self._turns(steps, replies):
            if turn.instance_id not in sent or replies[turn.instance_id].history != turn.noted.get(
                "history"
            ):
                break
            sent.remove(turn.instance_id)
        return sent

    def loads(self, steps: Steps, *, at_most: bool) -> Iterator[Load]:
        characters = images = 0
        for earlier, (id_, shown) in enumerate(steps.items()):
            characters, images = characters + len(shown.prompt), images + len(shown.images)
            yield Load(id_, len(shown.system_prompt) + characters, images, earlier)
