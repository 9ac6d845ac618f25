"""Detect a server that silently drops images, from the prompt token counts that it reports.

Models count image tokens so differently that a low count proves nothing. A low count only triggers
a test, which sends the same images with neutral text, with and without the first image. If the
server keeps every image, the count must fall. If the counts ignore images altogether, the model is
asked what it sees.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple

from PIL import Image

from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.core.progress import log
from braintrace_eval.evidence.cached_images import png_size
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.failures import CONTEXT_REMEDY
from braintrace_eval.models.model import Failure, Message, Reply, Request
from braintrace_eval.models.tokens import CHARACTERS_PER_TOKEN

_SUSPECT_BELOW = 0.8  # of the image tokens that smaller requests predict
_MIN_TOKENS_PER_IMAGE = 16
_ERROR_IN_TEXT = 0.35  # the share by which a text may have more tokens than we estimate
_ENOUGH_IMAGES = 4  # for image tokens to be distinguishable from that error
_ENOUGH_TEXTS = 4  # this many text lengths with one token count show that the count is fake
_WITHDRAW_ABOVE = 0.6  # replies above this share of the count that lost images are withdrawn
TEST_MAX_TOKENS = 16  # the lowest reply limit that every provider accepts
_SEES_NOTHING = (
    "The server drops images: its prompt tokens show no sign of them, and the model cannot tell a "
    "red image from a blue one. Serve a vision model with its image encoder, or measure a text "
    "model with --ablation no_image. No reply that lost an image is kept."
)


class ImagesDroppedError(InputError):
    """The server has dropped some or all of a request's images."""

    def __init__(self, message: str, keys: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.keys = set(keys)  # of replies already given that may have lost images too


Ask = Callable[[Request], Reply | Failure]

_COLOURS = ("red", "blue")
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
    """This is the outcome of the test of whether a model sees images."""

    SEES = auto()
    BLIND = auto()  # the model says that there is no image, or guesses a colour
    UNCLEAR = auto()  # the replies mention neither a colour nor a missing image


@contextmanager
def plain_image(colour: str, side: int) -> Iterator[str]:
    """Yield the path of a temporary square PNG of one colour. `side` is in pixels."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, f"{colour}.png")
        Image.new("RGB", (side, side), colour).save(path)
        yield path


def _replies(ask: Ask, like: Request) -> list[str]:
    """Ask the model for the colours of a red and a blue image, and return the two replies.

    The replies are in lower case, without reasoning. `ask` sends each request, with the token limit
    and the host of the request `like`. A failed request raises an error.
    """
    replies = []
    for colour in _COLOURS:
        with plain_image(colour, _SIDE) as path:
            messages = (Message("user", _QUESTION, (path,)),)
            result = ask(Request("", messages, like.max_tokens, provider=like.provider))
        if isinstance(result, Failure):
            raise result.stop or IncompleteError(
                f"The test of whether images reach the model has no reply ({result.reason})."
            )
        replies.append(result.text.rpartition("</think>")[2].lower())
    return replies


def sight_of(ask: Ask, like: Request) -> Sight:
    """Test whether a model sees images, by asking for the colours of a red and a blue image.

    Return `SEES`, `BLIND` or `UNCLEAR`. `ask` sends the test requests, which use the token limit
    and the host of the request `like`.
    """
    replies = _replies(ask, like)
    named = [set(_ANY_COLOUR.findall(reply)) for reply in replies]
    if all(own & set(_COLOURS) == {name} for name, own in zip(_COLOURS, named, strict=True)):
        return Sight.SEES
    # A model that names colours wrongly still sees if its replies differ by image, repeatably.
    if len(set(replies)) > 1 and replies == _replies(ask, like):
        return Sight.SEES
    is_blind = any(named) or any(map(_SEES_NO_IMAGE.search, replies))
    return Sight.BLIND if is_blind else Sight.UNCLEAR


class _Counted(NamedTuple):
    """This pairs a request with the prompt tokens that the server counted for it."""

    request: Request
    images: Sequence[str]
    area: int  # of all images together, in pixels
    tokens: int  # of the whole prompt
    text_tokens: int  # as we estimate them

    @property
    def image_tokens(self) -> int:
        return self.tokens - self.text_tokens

    @property
    def counts_images(self) -> bool:
        """Tell whether this request's prompt token count is too high for its text alone."""
        least = _MIN_TOKENS_PER_IMAGE * len(self.images) + _ERROR_IN_TEXT * self.text_tokens
        return self.image_tokens >= least


def _has_too_few_tokens(larger: _Counted, smaller: _Counted) -> bool:
    """Tell whether a request has suspiciously few image tokens, compared with a smaller request.

    Return False unless the larger request has more images. The count must be low whether the model
    counts tokens per image or by image area.
    """
    if len(larger.images) <= len(smaller.images):
        return False
    scale = min(len(larger.images) / len(smaller.images), larger.area / smaller.area)
    return larger.image_tokens < _SUSPECT_BELOW * scale * smaller.image_tokens


class ImageWatch:
    """This monitor follows one server's token counts, and tests it when images may be lost."""

    _ask: Ask  # sends the test requests of the current check

    def __init__(self) -> None:
        self._tokens_of: dict[str, int] = {}  # by key; 0 where the server gave no count
        self._totals: set[int] = set()
        self._text_lengths: set[int] = set()
        self._largest: dict[int, _Counted] = {}  # by number of images
        self._cleared: list[_Counted] = []
        self._is_sight_settled = False
        # The token count that loses images, and the error.
        self._drop: tuple[int, str] | None = None
        self._has_warned = False
        self.is_unconfirmed = False  # neither the counts nor the test show whether images arrive

    def _count(self, like: _Counted, images: Sequence[str]) -> int | None:
        """Send these images with filler text, and return the server's count of prompt tokens.

        The filler is as long as the text of the request `like`. Return None if there is no count.
        """
        filler = "Reply with the word OK." + " ok" * like.text_tokens
        messages = (Message("user", filler, tuple(images)),)
        result = self._ask(Request("", messages, TEST_MAX_TOKENS, provider=like.request.provider))
        if isinstance(result, Failure) and result.kind == "deferred" and result.stop:
            raise result.stop
        return result.usage.input_tokens if result.usage else None

    def _suspects(self, latest: _Counted, *, is_ollama: bool) -> list[_Counted]:
        if is_ollama:
            return [latest]
        if not latest.counts_images or len(self._totals) == 1:
            return []  # the server's counts say nothing about images
        others = self._largest.values()
        low = [other for other in others if _has_too_few_tokens(other, latest)]
        return low + [latest] * any(_has_too_few_tokens(latest, other) for other in others)

    def _loses_an_image(self, suspect: _Counted, *, is_ollama: bool) -> bool:
        whole = self._count(suspect, suspect.images)
        if whole is None:
            raise IncompleteError(
                f"The test of whether the server keeps all of {len(suspect.images)} images "
                "has no reply."
            )
        if whole != self._count(suspect, suspect.images[1:]):
            return False
        return is_ollama or whole != self._count(suspect, ())

    def _test_for_some_lost(self, suspect: _Counted, *, is_ollama: bool) -> None:
        number = len(suspect.images)
        if any(number <= len(c.images) and suspect.area <= c.area for c in self._cleared):
            return
        if not self._loses_an_image(suspect, is_ollama=is_ollama):
            self._cleared.append(suspect)
            return
        self._drop = (
            suspect.tokens,
            f"The server drops images: it counts as many prompt tokens for {number - 1} as for "
            f"{number}. {CONTEXT_REMEDY}, and run this again. No reply that lost an image is kept.",
        )

    def _counts_follow_only_the_text(self) -> bool:
        if len(self._totals) < 2:
            return False
        counted = self._largest.values()
        tokens = [each.image_tokens for each in counted]
        is_flat = max(tokens) - min(tokens) < _ENOUGH_IMAGES * _MIN_TOKENS_PER_IMAGE
        spans_enough = max(self._largest) - min(self._largest) >= _ENOUGH_IMAGES
        return (is_flat and spans_enough) or not self._largest[max(self._largest)].counts_images

    def _test_for_all_lost(self, latest: _Counted, *, by_counts_alone: bool) -> None:
        """Test whether the server drops every image, if its token counts show no sign of images.

        The outcome is recorded, not returned. If the counts depend only on the text, the model must
        prove that it sees. If the counts are absent or fake, only a model that is clearly blind
        fails, and `by_counts_alone` skips the test.
        """
        is_fake = len(self._totals) == 1 and len(self._text_lengths) >= _ENOUGH_TEXTS
        if self._counts_follow_only_the_text():
            with_images, without = self._count(latest, latest.images), self._count(latest, ())
            is_counted = with_images and without and with_images > without
            is_blind = not is_counted and sight_of(self._ask, latest.request) is not Sight.SEES
        elif (is_fake or not latest.tokens) and not by_counts_alone:
            sight = sight_of(self._ask, latest.request)
            is_blind, self.is_unconfirmed = sight is Sight.BLIND, sight is Sight.UNCLEAR
        else:
            return
        self._is_sight_settled = True
        if is_blind:
            self._drop = (0, _SEES_NOTHING)

    def _record(self, latest: _Counted) -> None:
        self._tokens_of[latest.request.key] = latest.tokens
        if latest.tokens:
            self._totals.add(latest.tokens)
            self._text_lengths.add(latest.text_tokens)
            same_number = self._largest.get(len(latest.images), latest)
            self._largest[len(latest.images)] = max(same_number, latest, key=lambda c: c.area)

    def check(
        self,
        request: Request,
        usage: Usage | None,
        ask: Ask,
        *,
        is_ollama: bool = False,
        by_counts_alone: bool = False,
    ) -> None:
        """Record a request's reported usage, and raise `ImagesDroppedError` if images are lost.

        If the token counts are suspicious, test requests are sent with `ask`. A request without
        images is ignored. With `by_counts_alone`, a server whose counts are absent or fake is not
        tested.
        """
        images = [path for message in request.messages for path in message.images]
        if not images:
            return
        self._ask = ask
        if not usage and is_ollama and not self._has_warned:
            self._has_warned = True
            log.warning("Ollama drops the images that its context cannot hold. %s.", CONTEXT_REMEDY)
        area = sum(width * height for width, height in map(png_size, images))
        text = sum(len(message.text) for message in request.messages) // CHARACTERS_PER_TOKEN
        latest = _Counted(request, images, area, usage.input_tokens if usage else 0, text)
        self._record(latest)
        for suspect in self._suspects(latest, is_ollama=is_ollama) if usage else ():
            if not self._drop:
                self._test_for_some_lost(suspect, is_ollama=is_ollama)
        if not (self._drop or self._is_sight_settled):
            self._test_for_all_lost(latest, by_counts_alone=by_counts_alone)
        if self._drop:
            limit, message = self._drop
            near = [key for key, n in self._tokens_of.items() if n >= _WITHDRAW_ABOVE * limit]
            raise ImagesDroppedError(message, near)
