"""What our tasks hand to an lm-eval backend, and whether that backend can deliver it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lm_eval.api.instance import Instance
from PIL import Image

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.presentation import open_png

_OUR_BACKEND = "--model braintrace --model_args model=NAME,base_url=URL"


@dataclass(kw_only=True)
class Request(Instance):
    """lm-eval's request, with what our own backends read beside the stock arguments."""

    presentation: Presentation
    selection: Selection


def _too_few_images(limit: int, needed: int) -> InputError:
    return InputError(
        f"The backend would send {limit} of an instance's {needed} images. "
        f"Add max_images={needed} to its model arguments, or use {_OUR_BACKEND}."
    )


class LazyImages(list[Any]):
    """Paths that open as images when read. A real list, since lm-eval tests for one."""

    def __iter__(self) -> Iterator[Image.Image]:
        return map(open_png, super().__iter__())

    def __getitem__(self, index: Any) -> Any:
        chosen = super().__getitem__(index)
        if not isinstance(index, slice):
            return open_png(chosen)
        if len(chosen) < len(self):  # how a backend applies `max_images`
            raise _too_few_images(len(chosen), len(self))
        return LazyImages(chosen)

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return LazyImages, (list(super().__iter__()),)


def innermost(model: Any) -> Any:
    """The backend within lm-eval's cache, or within our wrapper."""
    return innermost(model.lm) if "lm" in getattr(model, "__dict__", ()) else model


def check_backend(model: Any, most_images: int, *, chat_template: bool) -> None:
    backend = innermost(model)
    lineage = {cls.__name__ for cls in type(backend).__mro__}
    if most_images and "AnthropicChat" in lineage:
        raise InputError(
            f"anthropic-chat sends images in a form that Anthropic refuses. Use {_OUR_BACKEND}."
        )
    if (
        "TemplateAPI" in lineage
        and not chat_template
        and (most_images or "LocalChatCompletion" in lineage)
    ):
        raise InputError(
            f"This backend needs --apply_chat_template. Add it, or use {_OUR_BACKEND}."
        )
    if (limit := getattr(backend, "max_images", None)) is not None and limit < most_images:
        raise _too_few_images(limit, most_images)
