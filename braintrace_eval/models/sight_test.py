"""Whether images reach a model, where token counts cannot tell: it is asked for their colours."""

import re
import tempfile
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path

from PIL import Image

from braintrace_eval.errors import IncompleteError
from braintrace_eval.models.model import Failure, Message, Reply, Request

Ask = Callable[[Request], Reply | Failure]

_COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
_SIDE = 256  # pixels
_QUESTION = "What colour is this image? Reply with one word."
_ANY_COLOUR = re.compile(
    r"\b(red|blue|green|yellow|orange|purple|pink|brown|black|white|gr[ae]y)\b"
)
_SEES_NO_IMAGE = re.compile(
    r"\b(no|not|n.t|cannot|can.t|don.t|unable)\b[^.]{0,40}\b(image|picture)s?\b"
    r"|\b(provide|upload|share|attach)\b[^.]{0,20}\b(image|picture)"
)


class Sight(Enum):
    SEES = auto()
    BLIND = auto()  # it says that there is no image, or guesses at a colour
    UNCLEAR = auto()  # its replies are about neither


def _replies(ask: Ask, like: Request) -> list[str]:
    """The model's reply about an image of each colour."""
    replies = []
    with tempfile.TemporaryDirectory() as folder:
        for name, colour in _COLOURS.items():
            path = Path(folder, f"{name}.png")
            Image.new("RGB", (_SIDE, _SIDE), colour).save(path)
            messages = (Message("user", _QUESTION, (str(path),)),)
            result = ask(Request("", messages, like.max_tokens, provider=like.provider))
            if isinstance(result, Failure):
                raise result.stop or IncompleteError(
                    f"The test of whether images reach the model has no reply ({result.reason})."
                )
            replies.append(result.text.rpartition("</think>")[2].lower())
    return replies


def sight_of(ask: Ask, like: Request) -> Sight:
    """`like` is a request of the run's, whose token limit and host the test takes."""
    replies = _replies(ask, like)
    named = [set(_ANY_COLOUR.findall(reply)) for reply in replies]
    if all(own & _COLOURS.keys() == {name} for name, own in zip(_COLOURS, named, strict=True)):
        return Sight.SEES
    # A model that is poor at colours still sees if its reply follows the image, twice over.
    if len(set(replies)) > 1 and replies == _replies(ask, like):
        return Sight.SEES
    is_blind = any(named) or any(map(_SEES_NO_IMAGE.search, replies))
    return Sight.BLIND if is_blind else Sight.UNCLEAR
