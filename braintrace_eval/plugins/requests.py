"""This module defines the requests that our lm-eval tasks give to a backend.

It also checks that the backend can deliver those requests to the model.
"""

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
    """This lm-eval request also carries the question and its input, which our backend reads."""

    question: Question
    presentation: Presentation
    selection: Selection


class LazyImages(list[Any]):
    """This list holds image paths, and opens each image only when it is accessed.

    It subclasses `list` because lm-eval checks for that type.
    """

    def __iter__(self) -> Iterator[Image.Image]:
        return map(open_png, super().__iter__())

    def __getitem__(self, index: Any) -> Any:
        chosen = super().__getitem__(index)
        if not isinstance(index, slice):
            return open_png(chosen)
        if len(chosen) < len(self):  # a backend applies `max_images` by slicing the list
            raise InputError(f"{too_few_images(len(chosen), len(self))}, or use {_OUR_BACKEND}.")
        return LazyImages(chosen)

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return LazyImages, (list(super().__iter__()),)


def unwrap_backend(model: Any) -> Any:
    """Return the lm-eval backend itself, without lm-eval's caching wrapper around it."""
    return unwrap_backend(model.lm) if "lm" in getattr(model, "__dict__", ()) else model


def _generate_with_finish_reasons(backend: Any, requests: Sequence[Any], **named: Any) -> list[str]:
    ours = [request for request in requests if isinstance(request, TaskRequest)]
    others = [request for request in requests if not isinstance(request, TaskRequest)]
    texts = []
    for request, result in zip(
        ours, whole_replies(backend, ours, **named) if ours else (), strict=True
    ):
        if isinstance(result, Reply):
            request.doc["reply"] = {"status": "scored", "finish_reason": result.finish_reason}
        texts.append(result.text if isinstance(result, Reply) else "")
    our_texts = iter(texts)
    other_texts = iter(type(backend).generate_until(backend, others, **named) if others else ())
    return [next(our_texts if isinstance(r, TaskRequest) else other_texts) for r in requests]


def record_finish_reasons(backend: Any) -> None:
    """Patch a built-in lm-eval backend to record why each BrainTRACE reply ended.

    The patched backend also raises an error instead of truncating a BrainTRACE prompt. Only Hugging
    Face, vLLM and API backends are patched.
    """
    if lineage(backend) & {"HFLM", "VLLM", "TemplateAPI"}:
        backend.generate_until = partial(_generate_with_finish_reasons, backend)


def check_backend(model: Any, max_images: int, *, chat_template: bool) -> None:
    """Raise an `InputError` if an lm-eval backend cannot deliver BrainTRACE's requests.

    That is so if it cannot send `max_images` images, or if it needs a chat template and
    `chat_template` is false.
    """
    backend = unwrap_backend(model)
    kinds = lineage(backend)
    needs_template = "TemplateAPI" in kinds and (max_images or "LocalChatCompletion" in kinds)
    if needs_template and not chat_template:
        raise InputError(
            f"This backend needs --apply_chat_template. Add it, or use {_OUR_BACKEND}."
        )
    if fault := image_fault(backend, max_images):
        raise InputError(f"{fault}, or use {_OUR_BACKEND}.")
