"""One of lm-eval's own backends as the model, such as hf-multimodal or vllm-vlm."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lm_eval.utils import simple_parse_args_string

from braintrace_eval.errors import BrainTraceError, InputError, explain
from braintrace_eval.evidence.cached_images import open_png
from braintrace_eval.feedback import log
from braintrace_eval.files import well_formed
from braintrace_eval.models.endpoint import without_keys
from braintrace_eval.models.model import Failure, Reply, Request, Response
from braintrace_eval.models.options import ModelOptions

PLACEHOLDER = "<image>"

_AUTOMATIC_BATCH = 64


def lineage(backend: Any) -> set[str]:
    """Names, not classes: importing a backend's module needs its packages."""
    return {cls.__name__ for cls in type(backend).__mro__}


def needs_placeholders(chat_template: Callable[[list[dict[str, str]]], Any]) -> bool:
    """Local backends need a placeholder per image; API backends would send it as text."""
    return isinstance(chat_template([{"role": "user", "content": "?"}]), str)


def too_few_images(limit: int, needed: int) -> str:
    return (
        f"The backend would send {limit} of an instance's {needed} images. "
        f"Add max_images={needed} to its model arguments"
    )


def image_fault(backend: Any, images: int) -> str | None:
    """Why the backend would not deliver this many images whole."""
    if images and "AnthropicChat" in lineage(backend):
        return "anthropic-chat sends images in a form that Anthropic refuses. Drop it"
    limit = getattr(backend, "max_images", None)
    return too_few_images(limit, images) if limit is not None and limit < images else None


def _start(options: ModelOptions, arguments: dict[str, Any]) -> Any:
    backend = get_model(options.backend)
    is_api = any(cls.__name__ == "TemplateAPI" for cls in backend.__mro__)
    defaults = {"model" if is_api else "pretrained": options.model}
    if options.backend.startswith("hf"):
        defaults["device"] = ""  # unnamed: a GPU if there is one
    return backend(**defaults | arguments)


class LmEvalBackend:
    """Fed one batch at a time, so that a crash loses one at most."""

    def __init__(self, options: ModelOptions) -> None:
        self._options = options
        try:
            arguments = simple_parse_args_string(options.model_args)
            self._backend = _start(options, arguments)
            self._placeholders = needs_placeholders(self._backend.apply_chat_template)
        except Exception as error:  # any backend's own errors, a missing package among them
            raise InputError(
                f"Cannot start the backend {options.backend}: {explain(error)[:300]} "
                "(hf and hf-multimodal need the extra [hf])."
            ) from error
        batch = str(arguments.get("batch_size", 1))
        self.concurrency = max(
            int(batch) if batch.isdigit() else _AUTOMATIC_BATCH, arguments.get("num_concurrent", 1)
        )
        self._has_raised = False

    def cannot_take(self, images: int) -> str | None:
        if images and not getattr(self._backend, "MULTIMODAL", False):
            return f"{self._options.backend} takes no images. Use --ablation no_image."
        fault = image_fault(self._backend, images)
        return fault and f"{fault}, or use --base-url in place of --backend."

    def _decoding(self, request: Request) -> dict[str, Any]:
        temperature = float(self._options.temperature or 0)
        return {
            "until": [],
            "do_sample": temperature > 0,
            "temperature": temperature,
            "max_gen_toks": request.max_tokens,
        }

    def _as_instance(self, request: Request) -> Instance:
        chat = [
            {"role": role, "content": PLACEHOLDER * len(images) * self._placeholders + text}
            for role, text, images in request.messages
        ]
        images = [open_png(path) for message in request.messages for path in message.images]
        visual = [{"visual": images}] if images else []
        arguments = (self._backend.apply_chat_template(chat), self._decoding(request), *visual)
        return Instance("generate_until", {}, arguments, 0)

    def _ask(self, batch: Sequence[Request]) -> Iterator[Response]:
        try:
            instances = list(map(self._as_instance, batch))
            texts = self._backend.generate_until(instances, disable_tqdm=True)
        except BrainTraceError as error:
            yield from ((request, Failure.stopping(error)) for request in batch)
            return
        except Exception as error:  # any backend's own errors
            log.warning("The backend failed on %s.", batch[0].key, exc_info=not self._has_raised)
            self._has_raised = True
            reason = without_keys(f"{type(error).__name__}: {explain(error)[:300]}")
            yield from ((request, Failure(reason, "outage")) for request in batch)
            return
        for request, text in zip(batch, texts, strict=True):
            if not text and "TemplateAPI" in lineage(self._backend):  # their sign for a garbled one
                yield request, Failure("the backend gave no text")
            else:
                yield request, Reply(text=well_formed(text), parameters=self._decoding(request))

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        waiting = iter(requests)
        while batch := list(islice(waiting, self.concurrency)):
            yield from self._ask(batch)
