"""In viewer mode, the model calls a tool to choose the slices that it sees."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.prompts import caption, labels_of
from braintrace_eval.evidence.viewer.tool import TOOL, BadCallError, Viewable, view_asked_for
from braintrace_eval.evidence.viewer.volumes import UnviewableError, ViewerVolumes
from braintrace_eval.evidence.views import View
from braintrace_eval.models import Message, Reply
from braintrace_eval.models.model import UNREADABLE_CALL, ToolCall
from braintrace_eval.models.reasoning import final_answer
from braintrace_eval.runner.modes.single import Mode, RequestSize, Steps, Transcript, Turn, opening

_SPARE_TURNS = 2  # for calls that go wrong
_TURNS_TO_ANSWER = 2  # a server may let the model call once more, though told not to
_ANSWER_NOW = "You can see no more slices. Answer the question now."
_CHARACTERS_PER_VIEW = 240  # an upper bound on the text that we send with each view


class ViewerCall(NamedTuple):
    """This holds one call of the viewer tool, its text result, and the view if it was valid."""

    call: ToolCall
    result: str
    view: View | None


def viewer_calls(offered: Viewable, turns: Sequence[Reply]) -> list[list[ViewerCall]]:
    """Return the result of each viewer call in a model's replies, grouped by turn.

    Nothing is rendered, so a report can replay a run without the scans. A call that is invalid, or
    exceeds the offered limit, gives an error text and no view.
    """
    found, used = [], 0
    for number, turn in enumerate(turns):
        turn_calls = []
        for call in turn.calls:
            try:
                if used == offered.limit or number >= offered.limit + _SPARE_TURNS:
                    raise BadCallError("no views are left.")
                if call == UNREADABLE_CALL:
                    raise BadCallError("your call was malformed.")
                view = view_asked_for(offered, call.name, call.arguments)
                used += 1
                turn_calls.append(ViewerCall(call, f"Image {used} follows: {caption(view)}.", view))
            except BadCallError as error:
                turn_calls.append(ViewerCall(call, f"Error: {error}", None))
        found.append(turn_calls)
    return found


def _sendable(call: ToolCall) -> ToolCall:
    """Return a tool call with its arguments replaced by `{}` unless they are a JSON object.

    Servers refuse a history that has a call with any other arguments.
    """
    try:
        is_object = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    return call if is_object else call.model_copy(update={"arguments": "{}"})


class ViewerMode(Mode):
    """This mode lets the model request slices through a tool before it answers."""

    takes_turns = calls_a_tool = True

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._volumes = ViewerVolumes(evidence)

    def _turn(
        self, id_: str, shown: Presentation, offered: Viewable, earlier: Sequence[Reply]
    ) -> Turn:
        """Build an instance's next request from its earlier viewer calls and their images."""
        messages, used, must_answer, told = list(opening(shown)), 0, False, 0
        for number, (reply, turn_calls) in enumerate(
            zip(earlier, viewer_calls(offered, earlier), strict=True), 1
        ):
            is_unreadable = UNREADABLE_CALL in reply.calls  # so there is none to send back
            if not is_unreadable:
                calls = tuple(map(_sendable, reply.calls))
                said = final_answer(reply.text)
                messages.append(Message("assistant", said, (), calls, reply.content))
                messages += [
                    Message("tool", viewer_call.result, calls=(viewer_call.call,))
                    for viewer_call in turn_calls
                ]
            views = [viewer_call.view for viewer_call in turn_calls if viewer_call.view]
            images = tuple(map(self._volumes.image, views))
            labels = labels_of(views, used, None)
            used += len(images)
            must_answer = used == offered.limit or number >= offered.limit + _SPARE_TURNS
            told += must_answer
            words = _ANSWER_NOW if must_answer else f"Views left: {offered.limit - used}."
            if is_unreadable:
                words = f"{turn_calls[0].result} {words}"
            messages.append(
                Message("user", words, images, labels=labels, is_inline=shown.is_inline)
            )
        return Turn(
            id_,
            tuple(messages),
            tool=TOOL,
            must_answer=must_answer,
            is_last=told >= _TURNS_TO_ANSWER,
            is_continued=not must_answer,
            noted={"views_used": used},
        )

    def next(self, steps: Steps, transcript: Transcript) -> list[Turn]:
        turns = []
        for turn in super().next(steps, transcript):
            id_, shown = turn.instance_id, steps[turn.instance_id]
            if not (offered := shown.plan.viewable):
                turns.append(turn)
                continue
            try:
                turns.append(self._turn(id_, shown, offered, transcript.calls.get(id_, ())))
            except UnviewableError as error:
                self.damaged.setdefault(offered.item_id, []).append(error.damage)
        return turns

    def request_sizes(self, steps: Steps, *, at_most: bool) -> Iterator[RequestSize]:
        """Yield the size of each request for an item, if the model uses one view in each turn.

        The model is assumed to use all its views. With `at_most`, it also uses every spare turn,
        and each request after the first contains all the images.
        """
        for size in super().request_sizes(steps, at_most=at_most):
            if not (offered := steps[size.instance_id].plan.viewable):
                yield size
                continue
            turns = offered.limit + (_SPARE_TURNS + _TURNS_TO_ANSWER if at_most else 1)
            for earlier in range(turns):
                images = offered.limit if at_most and earlier else earlier
                words = len(json.dumps(TOOL)) + max(earlier, images) * _CHARACTERS_PER_VIEW
                yield RequestSize(
                    size.instance_id, size.characters + words, images, earlier, earlier == turns - 1
                )
