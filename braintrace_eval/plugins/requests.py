"""What our tasks hand to an lm-eval backend, and whether that backend can deliver it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lm_eval.api.instance import Instance
from PIL import Image

from braintrace_eval.core.errors import InputError
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.cached_images import open_png
from braintrace_eval.items import Question
from braintrace_eval.models import Reply
from braintrace_eval.models.lm_eval_backend import image_fault, too_few_images
from braintrace_eval.models.lm_eval_replies import lineage, whole_replies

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


def _generate_noting_endings(backend: Any, requests: Sequence[Any], **named: Any) -> list[str]:
    ours = [request for request in requests if isinstance(request, TaskRequest)]
    others = [request for request in requests if not isinstance(request, TaskRequest)]
    texts = []
    for request, result in zip(
        ours, whole_replies(backend, ours, **named) if ours else (), strict=True
    ):
        if isinstance(result, Reply):
            request.doc["reply"] = {"status": "scored", "finish_reason": result.finish_reason}
        texts.append(result.text if isinstance(result, Reply) else "")
    of_ours = iter(texts)
    of_others = iter(type(backend).generate_until(backend, others, **named) if others else ())
    return [next(of_ours if isinstance(r, TaskRequest) else of_others) for r in requests]


def note_endings(backend: Any) -> None:
    """Makes one of lm-eval's backends say why our replies ended, and never cut our prompts."""
    if lineage(backend) & {"HFLM", "VLLM", "TemplateAPI"}:
        backend.generate_until = partial(_generate_noting_endings, backend)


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
