"""Use an lm-eval backend, such as hf-multimodal or vllm-vlm, as the model."""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lm_eval.utils import simple_parse_args_string
from PIL.Image import Image

from braintrace_eval.config.settings import ModelOptions
from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.core.progress import log
from braintrace_eval.evidence.cached_images import open_png
from braintrace_eval.models.endpoint import is_local_url, without_keys
from braintrace_eval.models.in_process.engines import disable_telemetry, free_the_gpu
from braintrace_eval.models.lm_eval_prompts import pass_on_thinking
from braintrace_eval.models.lm_eval_replies import lineage, replies_to
from braintrace_eval.models.model import Failure, Message, Model, Reply, Request, Response

PLACEHOLDER = "<image>"

_AUTOMATIC_BATCH = 64
_VLLM_BATCH = 256  # large, because vLLM slows near a batch's end; replies are saved per batch
_IN_PROCESS = {"HFLM", "VLLM"}  # lm-eval's classes that are known to send nothing anywhere


def refuse_unless_in_process(backend: Any) -> None:
    """Enforce `--local-only`: raise `InputError` unless the backend runs in this process."""
    if not lineage(backend) & _IN_PROCESS:
        raise InputError(
            "--local-only (BRAINTRACE_LOCAL_ONLY) allows only lm-eval's hf and vllm backends, "
            "because other backends could send data anywhere. For a server on this machine, use "
            "braintrace's own backend."
        )


def remote_destination(backend: Any) -> str | None:
    """Return the name of an lm-eval backend if its API is on another machine, or else None."""
    url = getattr(backend, "base_url", None)
    is_remote = not is_local_url(str(url)) if url else "TemplateAPI" in lineage(backend)
    return f"the server of the backend {type(backend).__name__}" if is_remote else None


def needs_placeholders(chat_template: Callable[[list[dict[str, str]]], Any]) -> bool:
    """Tell from a backend's chat template whether the prompt needs a placeholder for each image.

    A local backend's template returns text, and needs placeholders. An API backend would send
    them to the model as words.
    """
    return isinstance(chat_template([{"role": "user", "content": "?"}]), str)


def with_placeholders(message: Message) -> str:
    """Return a message as one text, with lm-eval's placeholder where each image goes."""
    return "".join(part.value if part.kind == "text" else PLACEHOLDER for part in message.parts)


def too_few_images(limit: int, needed: int) -> str:
    """Return the message that a backend's `limit` on images is below the `needed` number."""
    return (
        f"The backend would send {limit} of an instance's {needed} images. "
        f"Add max_images={needed} to its model arguments"
    )


def image_fault(backend: Any, images: int) -> str | None:
    """Return why an lm-eval backend would not deliver this many images, or None if it would."""
    if images and "AnthropicChat" in lineage(backend):
        return "anthropic-chat sends images in a form that Anthropic refuses. Drop it"
    limit = getattr(backend, "max_images", None)
    return too_few_images(limit, images) if limit is not None and limit < images else None


def _start(options: ModelOptions, arguments: dict[str, Any], *, local_only: bool) -> Any:
    backend = get_model(options.backend)
    if local_only:
        refuse_unless_in_process(backend)
        disable_telemetry()
    is_api = "TemplateAPI" in lineage(backend)
    defaults: dict[str, Any] = {"model" if is_api else "pretrained": options.model}
    if (seed := options.sampling_seed) is not None:
        if is_api or "VLLM" in lineage(backend):  # their default seed would make all repeats alike
            defaults["seed"] = seed
        elif torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
    if options.backend.startswith("hf"):
        defaults["device"] = ""  # an empty name selects a GPU if there is one
    return backend(**defaults | arguments)


def _batch_size(arguments: dict[str, Any], *, is_vllm: bool) -> int:
    given = str(arguments.get("batch_size", 1))
    automatic = _VLLM_BATCH if is_vllm else _AUTOMATIC_BATCH
    size = int(given) if given.isdigit() else automatic
    return max(size, int(arguments.get("num_concurrent", 1)))


def _images_in(request: Request) -> list[str]:
    return [path for message in request.messages for path in message.images]


def decoded(batch: Sequence[Request]) -> list[list[Image]]:
    """Load the images of a batch of requests, and return one list of images for each request."""
    return [list(map(open_png, _images_in(request))) for request in batch]


class LmEvalBackend(Model):
    """This adapter sends requests to an lm-eval backend.

    It runs one batch at a time, so that a crash loses at most one batch.
    """

    concurrency = 2  # the next batch's images are decoded meanwhile

    def __init__(self, options: ModelOptions, *, local_only: bool = False) -> None:
        self._options = options
        try:
            arguments = simple_parse_args_string(options.model_args)
            if options.backend.startswith("vllm"):  # lm-eval's default, 1, would idle the GPU
                arguments.setdefault("batch_size", "auto")
            self._backend = _start(options, arguments, local_only=local_only)
            pass_on_thinking(self._backend)
            self._placeholders = needs_placeholders(self._backend.apply_chat_template)
        except InputError:
            raise
        except Exception as error:  # any backend's own errors, a missing package among them
            raise InputError(
                f"Cannot start the backend {options.backend}: {explain(error)[:300]} "
                "(hf and hf-multimodal need the extra [hf], and vllm-vlm the extra [vllm])."
            ) from error
        self.remote_destination = remote_destination(self._backend)
        self._is_vllm = "VLLM" in lineage(self._backend)
        self.batch_size = _batch_size(arguments, is_vllm=self._is_vllm)
        if arguments.get("data_parallel_size", 1) > 1:
            log.warning(
                "With data_parallel_size, lm-eval loads the model anew for every batch, and "
                "Gemma's prompts get a second BOS token. Prefer "
                "`vllm serve --data-parallel-size N` and --base-url."
            )
        self._gpu = threading.Lock()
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
            **self._options.request,
        }

    def _as_instance(self, request: Request, images: list[Image]) -> Instance:
        chat = [
            {"role": m.role, "content": with_placeholders(m) if self._placeholders else m.text}
            for m in request.messages
        ]
        visual = [{"visual": images}] if images else []
        arguments = (self._backend.apply_chat_template(chat), self._decoding(request), *visual)
        return Instance("generate_until", {}, arguments, 0)

    def ask(self, batch: Sequence[Request], images: list[list[Image]]) -> list[Response]:
        """Run a batch of requests with their loaded images, and return each with its result.

        If the backend raises an exception, each request gets a failure.
        """
        try:
            instances = list(map(self._as_instance, batch, images))
            results = replies_to(self._backend, instances, disable_tqdm=True)
        except Exception as error:  # any backend's own errors
            log.warning("The backend failed on %s.", batch[0].key, exc_info=not self._has_raised)
            self._has_raised = True
            reason = without_keys(f"{type(error).__name__}: {explain(error)[:300]}")
            return [(request, Failure(reason, "outage")) for request in batch]
        responses = []
        for request, result in zip(batch, results, strict=True):
            if isinstance(result, Reply):
                result = result.model_copy(update={"parameters": self._decoding(request)})
            responses.append((request, result))
        return responses

    def batch_of(self, request: Request) -> int:
        """Return a request's key for grouping into batches, which is its number of images.

        A batch is padded to its longest prompt, so similar requests go together. vLLM needs no
        padding, so its key only says whether a request has images. No batch may mix requests with
        and without images, because lm-eval checks only the first request.
        """
        count = len(_images_in(request))
        return bool(count) if self._is_vllm else count

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        images = decoded(batch)
        with self._gpu:
            return self.ask(batch, images)

    def close(self) -> None:
        self._backend = None
        free_the_gpu()
