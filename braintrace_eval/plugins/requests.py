"""What our tasks hand to an lm-eval backend, and whether that backend can deliver it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lm_eval.api.instance import Instance
from PIL import Image

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.cached_images import open_png
from braintrace_eval.items import Question
from braintrace_eval.models.lm_eval_backend import image_fault, lineage, too_few_images

_OUR_BACKEND = "--model braintrace --model_args model=NAME,base_url=URL"


@dataclass(kw_only=True)
class TaskRequest(Instance):
    """lm-eval's request, with what our own backends read beside the stock arguments."""

    question: Question
    presentation: Presentation
    selection: Selection


class LazyImages(list[Any]):
    """Paths that open as images when read. A real list, since lm-eval tests for one."""

    def __iter__(self) -> Iterator[Image.Image]:
        return map(open_png, super().__iter__())

    def __getitem__(self, index: Any) -> Any:
        chosen = super().__getitem__(index)
        if not isinstance(index, slice):
            return open_png(chosen)
        if len(chosen) < len(self):  # how a backend applies `max_images`
            raise InputError(f"{too_few_images(len(chosen), len(self))}, or use {_OUR_BACKEND}.")
        return LazyImages(chosen)

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return LazyImages, (list(super().__iter__()),)


def innermost(model: Any) -> Any:
    """The backend within lm-eval's cache."""
    return innermost(model.lm) if "lm" in getattr(model, "__dict__", ()) else model


def check_backend(model: Any, most_images: int, *, chat_template: bool) -> None:
    backend = innermost(model)
    kinds = lineage(backend)
    needs_template = "TemplateAPI" in kinds and (most_images or "LocalChatCompletion" in kinds)
    if needs_template and not chat_template:
        raise InputError(
            f"This backend needs --apply_chat_template. Add it, or use {_OUR_BACKEND}."
        )
    if fault := image_fault(backend, most_images):
        raise InputError(f"{fault}, or use {_OUR_BACKEND}.")
