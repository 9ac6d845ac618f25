"""How a model meets the evidence."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from braintrace_eval.evidence import Presentation
from braintrace_eval.models import Message
from braintrace_eval.runs import SavedReply

Steps = Mapping[str, Presentation]  # one item's instances by id: one, or a case's steps in order
Transcript = Mapping[str, SavedReply]  # what is saved for those ids so far


class Turn(NamedTuple):
    instance_id: str  # that its reply answers
    messages: tuple[Message, ...]


class Mode(Protocol):
    def next(self, steps: Steps, transcript: Transcript) -> list[Turn]:
        """The turns that can be taken now; none once the item is done.

        The same transcript gives the same turns, so a saved one resumes.
        """


class Single:
    """The paper's setting: each instance is one request, with no history."""

    def next(self, steps: Steps, transcript: Transcript) -> list[Turn]:
        turns = []
        # Steps that share images go one after another, for a prefix cache's sake.
        for id_, shown in sorted(steps.items(), key=lambda step: step[1].images):
            if id_ not in transcript:
                system = Message("system", shown.system_prompt)
                turns.append(
                    Turn(id_, (system, Message("user", shown.prompt, tuple(shown.images))))
                )
        return turns
