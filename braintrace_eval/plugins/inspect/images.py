"""Keeping pixels out of Inspect's log.

Inspect logs each message as it was handed over, and a task cannot set `--no-log-images`. So our
messages hold a placeholder for each image, which becomes the image on its way into the provider.
"""

from typing import Any

from inspect_ai.model import ChatMessage, Content, ContentImage, ContentText, ModelAPI

from braintrace_eval.evidence.cached_images import as_data_uri, pixel_hash

_FILE_OF: dict[str, str] = {}  # by placeholder


def image(path: str) -> Content:
    return ContentImage(image=as_data_uri(path))


def placeholder(path: str) -> Content:
    """It names the pixels, since Inspect's cache goes by the messages."""
    text = f"[image {pixel_hash(path)}: sent to the model, and left out of this log]"
    _FILE_OF[text] = path
    return ContentText(text=text)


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
