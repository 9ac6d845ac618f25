"""This module keeps images out of Inspect's log.

Inspect logs each message as it receives it, and a task cannot set `--no-log-images`. Our messages
therefore hold a text placeholder for each image. The placeholder is replaced by the image just
before the message goes to the provider.
"""

from typing import Any

from inspect_ai.model import ChatMessage, Content, ContentImage, ContentText, ModelAPI

from braintrace_eval.evidence.cached_images import as_data_uri, pixel_hash
from braintrace_eval.models import Message

_PATH_BY_PLACEHOLDER: dict[str, str] = {}
_PATH_BY_URI_HASH: dict[int, str] = {}


def image(path: str) -> Content:
    """Return a message part that holds an image file's pixels, which Inspect will log."""
    uri = as_data_uri(path)
    _PATH_BY_URI_HASH[hash(uri)] = path
    return ContentImage(image=uri)


def placeholder(path: str) -> Content:
    """Return a text part that stands for an image file in a message, and in Inspect's log.

    The text has a hash of the pixels, because Inspect's cache is keyed by the messages.
    """
    text = f"[image {pixel_hash(path)}: sent to the model, and left out of this log]"
    _PATH_BY_PLACEHOLDER[text] = path
    return ContentText(text=text)


def content_of(message: Message, *, log_images: bool) -> list[Content]:
    """Convert one of our messages to Inspect's parts, with its images or their placeholders."""
    picture = image if log_images else placeholder
    return [
        ContentText(text=part.value) if part.kind == "text" else picture(part.value)
        for part in message.parts
    ]


def files_in(message: ChatMessage) -> tuple[str, ...]:
    """Return the file paths of the BrainTRACE images in a message, including placeholders."""
    parts = message.content_list
    found = [_PATH_BY_PLACEHOLDER.get(part.text) for part in parts if part.type == "text"]
    found += [_PATH_BY_URI_HASH.get(hash(part.image)) for part in parts if part.type == "image"]
    return tuple(filter(None, found))


def text_of(message: ChatMessage) -> str:
    """Return a message's text without its image placeholders."""
    texts = (part.text for part in message.content_list if part.type == "text")
    return "".join(text for text in texts if text not in _PATH_BY_PLACEHOLDER)


def _with_images(message: ChatMessage) -> ChatMessage:
    if isinstance(message.content, str):
        return message
    parts = [
        image(_PATH_BY_PLACEHOLDER[part.text])
        if part.type == "text" and part.text in _PATH_BY_PLACEHOLDER
        else part
        for part in message.content
    ]
    return message.model_copy(update={"content": parts})


class _GenerateWithImages:
    def __init__(self, generate: Any) -> None:
        self._generate = generate

    async def __call__(self, input: list[ChatMessage], *others: Any, **named: Any) -> Any:
        return await self._generate(list(map(_with_images, input)), *others, **named)


def fill_placeholders_in(provider: ModelAPI) -> None:
    """Patch an Inspect provider to replace each placeholder with its image before sending."""
    if not isinstance(provider.generate, _GenerateWithImages):
        provider.generate = _GenerateWithImages(provider.generate)  # type: ignore[method-assign]
