"""Keeping pixels out of Inspect's log.

Inspect logs each message as it was handed over, and a task cannot set `--no-log-images`. So our
messages hold a placeholder for each image, which becomes the image on its way into the provider.
"""

from typing import Any

from inspect_ai.model import ChatMessage, Content, ContentImage, ContentText, ModelAPI

from braintrace_eval.evidence.cached_images import as_data_uri, pixel_hash

_FILE_OF: dict[str, str] = {}  # by placeholder
_FILE_OF_IMAGE: dict[int, str] = {}  # by the hash of its data URI


def image(path: str) -> Content:
    uri = as_data_uri(path)
    _FILE_OF_IMAGE[hash(uri)] = path
    return ContentImage(image=uri)


def placeholder(path: str) -> Content:
    """It names the pixels, since Inspect's cache goes by the messages."""
    text = f"[image {pixel_hash(path)}: sent to the model, and left out of this log]"
    _FILE_OF[text] = path
    return ContentText(text=text)


def files_in(message: ChatMessage) -> tuple[str, ...]:
    """Return the files of our images in a message, whether they are placeholders or pixels."""
    parts = message.content_list
    found = [_FILE_OF.get(part.text) for part in parts if part.type == "text"]
    found += [_FILE_OF_IMAGE.get(hash(part.image)) for part in parts if part.type == "image"]
    return tuple(filter(None, found))


def text_of(message: ChatMessage) -> str:
    """Return a message's text without the placeholders."""
    texts = (part.text for part in message.content_list if part.type == "text")
    return "".join(text for text in texts if text not in _FILE_OF)


def _with_images(message: ChatMessage) -> ChatMessage:
    if isinstance(message.content, str):
        return message
    parts = [
        image(_FILE_OF[part.text]) if part.type == "text" and part.text in _FILE_OF else part
        for part in message.content
    ]
    return message.model_copy(update={"content": parts})


class _SendingImages:
    def __init__(self, generate: Any) -> None:
        self._generate = generate

    async def __call__(self, input: list[ChatMessage], *others: Any, **named: Any) -> Any:
        return await self._generate(list(map(_with_images, input)), *others, **named)


def fill_placeholders_in(provider: ModelAPI) -> None:
    if not isinstance(provider.generate, _SendingImages):
        provider.generate = _SendingImages(provider.generate)  # type: ignore[method-assign]
