"""Catching a server that drops images and replies 200, from the prompt tokens that it reports.

Models count images so differently that a low count proves nothing. It only prompts a test: the
same images under neutral words, with and without the first. An honest count must then fall.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from braintrace_eval.errors import InputError
from braintrace_eval.evidence.cached_images import png_size
from braintrace_eval.feedback import log
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.failures import CONTEXT_REMEDY
from braintrace_eval.models.model import Message, Request
from braintrace_eval.models.tokens import CHARACTERS_PER_TOKEN

NOT_COUNTED = (
    "The server's prompt tokens did not grow with the images sent, so the model may not have seen "
    "them. Check that it is a vision model, and that its context holds them all."
)

_SUSPECT_BELOW = 0.8  # of what smaller requests lead us to expect
_FEWEST_TOKENS_PER_IMAGE = 16
_ENOUGH_IMAGES = 4  # to stand out from the error in estimating the text's tokens
_NEAR_THE_LIMIT = 0.6  # of the count at which images were dropped

CountTokens = Callable[[tuple[Message, ...]], int | None]


class ImagesDroppedError(InputError):
    def __init__(self, message: str, keys: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.keys = set(keys)  # of replies already given that may have lost images too


def _tokens_beyond_text(usage: Usage, characters: int) -> int:
    return usage.input_tokens - characters // CHARACTERS_PER_TOKEN


class ImageCounts:
    """Whether a run's prompt tokens show any sign of its images."""

    def __init__(self) -> None:
        self._most_tokens: dict[int, int] = {}  # beyond the text, by number of images
        self._totals: set[int] = set()
        self._text_lengths: set[int] = set()

    def add(self, usage: Usage, characters: int, images: int) -> None:
        tokens = _tokens_beyond_text(usage, characters)
        self._most_tokens[images] = max(tokens, self._most_tokens.get(images, tokens))
        self._totals.add(usage.input_tokens)
        self._text_lengths.add(characters // CHARACTERS_PER_TOKEN)

    @property
    def are_constant(self) -> bool:
        """One count for texts of any length is made up, and says nothing."""
        return len(self._totals) == 1 and len(self._text_lengths) > 1

    @property
    def ignore_images(self) -> bool:
        by_count = dict(self._most_tokens)
        least, most = min(by_count, default=0), max(by_count, default=0)
        if most >= _ENOUGH_IMAGES and by_count[most] < most * _FEWEST_TOKENS_PER_IMAGE:
            return True
        spread = max(by_count.values(), default=0) - min(by_count.values(), default=0)
        return most - least >= _ENOUGH_IMAGES and spread < _ENOUGH_IMAGES * _FEWEST_TOKENS_PER_IMAGE


class _Counted(NamedTuple):
    request: Request
    images: Sequence[str]
    area: int
    tokens: int  # all of the prompt's
    image_tokens: int


def _is_low_beside(larger: _Counted, smaller: _Counted) -> bool:
    """Whether it is, both for a model that counts by the image and for one that counts by area."""
    if len(larger.images) <= len(smaller.images):
        return False
    scale = min(len(larger.images) / len(smaller.images), larger.area / smaller.area)
    return larger.image_tokens < _SUSPECT_BELOW * scale * smaller.image_tokens


class ImageWatch:
    def __init__(self, count_tokens: CountTokens) -> None:
        self._count_tokens = count_tokens
        self._lock = threading.Lock()
        self._tokens_of: dict[str, int] = {}
        self._largest: dict[int, _Counted] = {}  # by number of images
        self._cleared: list[_Counted] = []
        self._drop: tuple[int, str] | None = None  # the count at which it happens, and the message
        self._has_warned = False

    def _suspects(self, latest: _Counted, *, is_ollama: bool) -> list[_Counted]:
        if is_ollama:
            return [latest]
        counts_images = latest.image_tokens >= _FEWEST_TOKENS_PER_IMAGE * len(latest.images)
        if not counts_images or len(set(self._tokens_of.values())) == 1:
            return []  # its counts say nothing of images, which `ImageCounts` reports
        others = self._largest.values()
        low = [other for other in others if _is_low_beside(other, latest)]
        return low + [latest] * any(_is_low_beside(latest, other) for other in others)

    def _loses_an_image(self, suspect: _Counted, *, is_ollama: bool) -> bool:
        length = sum(len(message.text) for message in suspect.request.messages)
        filler = "Reply with the word OK." + " ok" * (length // CHARACTERS_PER_TOKEN)

        def count(images: Sequence[str]) -> int | None:
            return self._count_tokens((Message("user", filler, tuple(images)),))

        whole = count(suspect.images)
        if whole is None:
            log.warning(
                "Could not test whether the server keeps all of %d images.", len(suspect.images)
            )
        if whole is None or whole != count(suspect.images[1:]):
            return False
        return is_ollama or whole != count(())

    def _test(self, suspect: _Counted, *, is_ollama: bool) -> None:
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

    def check(self, request: Request, usage: Usage | None, *, is_ollama: bool) -> None:
        """Raises `ImagesDroppedError` if this request, or an earlier one, lost an image."""
        images = [path for message in request.messages for path in message.images]
        if images and not usage and is_ollama and not self._has_warned:
            self._has_warned = True
            log.warning("Ollama drops the images that its context cannot hold. %s.", CONTEXT_REMEDY)
        if not images or not usage:
            return
        area = sum(width * height for width, height in map(png_size, images))
        characters = sum(len(message.text) for message in request.messages)
        latest = _Counted(
            request, images, area, usage.input_tokens, _tokens_beyond_text(usage, characters)
        )
        with self._lock:  # other replies wait for a test, and so are not saved before its result
            self._tokens_of[request.key] = usage.input_tokens
            self._largest[len(images)] = max(
                self._largest.get(len(images), latest), latest, key=lambda each: each.area
            )
            for suspect in self._suspects(latest, is_ollama=is_ollama):
                if not self._drop:
                    self._test(suspect, is_ollama=is_ollama)
            if self._drop:
                limit, message = self._drop
                near = [key for key, n in self._tokens_of.items() if n >= _NEAR_THE_LIMIT * limit]
                raise ImagesDroppedError(message, near)
