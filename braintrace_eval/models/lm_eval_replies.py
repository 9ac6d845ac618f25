"""Get replies, with their finish reasons, from lm-eval's backends.

The backends return only text, and silently truncate long prompts. Their methods are therefore
wrapped during each call, to see why each reply ended and to prevent truncation.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from braintrace_eval.models.completions import CUT_OFF, FINISHED, ending_of
from braintrace_eval.models.lm_eval_prompts import (
    PromptTooLongError,
    as_too_long,
    encode_whole,
    encode_with_one_bos,
    generate_as_in_a_chat,
    never_truncate,
)
from braintrace_eval.models.model import Failure, Reply
from braintrace_eval.storage.files import well_formed

_VLLM_MODULE = "lm_eval.models.vllm_causallms"


def lineage(backend: Any) -> set[str]:
    """Return the names of a backend's class and of all its base classes.

    Names are compared instead of classes, because importing a backend's module needs that backend's
    packages.
    """
    return {
        cls.__name__ for cls in (backend if isinstance(backend, type) else type(backend)).__mro__
    }


class _Endings:
    """These wrappers for a backend's methods record the finish reason of each reply.

    The reasons are keyed by the reply's text, because backends reorder their requests.
    """

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._of_batch: deque[str | None] = deque()  # in the order that the texts are decoded
        self.by_text: dict[str, str | None] = {}

    def _end_tokens(self) -> set[int]:
        configured = self._backend.model.generation_config.eos_token_id
        own = configured if isinstance(configured, list) else [configured]
        return {*own, self._backend.eot_token_id, self._backend.tokenizer.pad_token_id}

    def of_transformers(self, generate: Callable[..., Any], *given: Any, **named: Any) -> Any:
        made, ends = generate(*given, **named), self._end_tokens()
        is_full = made.shape[1] >= named["max_length"]
        self._of_batch += (
            CUT_OFF if is_full and last not in ends else FINISHED for last in made[:, -1].tolist()
        )
        return made

    def of_vllm(self, generate: Callable[..., Any], *given: Any, **named: Any) -> Any:
        try:
            made = generate(*given, **named)
        except Exception as error:  # vLLM's own, whose class differs by version
            raise as_too_long(error) or error from None
        self._of_batch += (ending_of(each.outputs[0].finish_reason) for each in made)
        return made

    def of_decoded(self, cache: Callable[..., None], kind: str, request: Any, text: str) -> None:
        if self._of_batch:
            self.by_text[text] = self._of_batch.popleft()
        cache(kind, request, text)

    def of_server(self, parse: Callable[..., Any], outputs: Any, **named: Any) -> Any:
        texts = parse(outputs=outputs, **named)
        choices = outputs.get("choices") if isinstance(outputs, dict) else None
        for text, choice in zip(texts, choices or (), strict=False):
            self.by_text[text] = ending_of(choice.get("finish_reason"))
        return texts


@contextmanager
def _watched(backend: Any) -> Iterator[_Endings]:
    """Patch a backend inside a `with` block, to record finish reasons and prevent truncation.

    The block receives an object that maps each reply's text to its finish reason, in `by_text`.
    """
    endings, kinds = _Endings(backend), lineage(backend)
    wrappers: dict[str, Callable[..., Any]] = {}
    if "HFLM" in kinds:
        wrappers = {
            "tok_batch_encode": encode_whole,
            "tok_batch_multimodal_encode": partial(encode_with_one_bos, backend.tokenizer),
            "_model_generate": endings.of_transformers,
            "_model_multimodal_generate": endings.of_transformers,
        }
    elif "VLLM" in kinds:
        wrappers = dict.fromkeys(("_model_generate", "_multimodal_model_generate"), endings.of_vllm)
    elif "TemplateAPI" in kinds:
        wrappers = {"parse_generations": endings.of_server}
    wrapped = [(backend, name, wrapper) for name, wrapper in wrappers.items()]
    if "VLLM" in kinds:
        wrapped += [(sys.modules.get(_VLLM_MODULE), "maybe_truncate", never_truncate)]
        if getattr(backend, "chat_applied", False):
            wrapped += [(getattr(backend, "model", None), "generate", generate_as_in_a_chat)]
    with ExitStack() as stack:
        for owner, name, wrapper in [
            *wrapped,
            (backend.cache_hook, "add_partial", endings.of_decoded),
        ]:
            if own := getattr(owner, name, None):
                stack.enter_context(patch.object(owner, name, partial(wrapper, own)))
        yield endings


def replies_to(backend: Any, instances: Sequence[Any], **named: Any) -> list[Reply | Failure]:
    """Run lm-eval instances through a backend, and return a reply or a failure for each, in order.

    A prompt that is too long fails without the others: the batch is split in halves until each such
    prompt is isolated.
    """
    try:
        return whole_replies(backend, instances, **named)
    except PromptTooLongError as error:
        if len(instances) == 1:
            return [Failure(str(error), "limit")]
        halves = instances[: len(instances) // 2], instances[len(instances) // 2 :]
        return [each for half in halves for each in replies_to(backend, half, **named)]


def whole_replies(backend: Any, instances: Sequence[Any], **named: Any) -> list[Reply | Failure]:
    """Run lm-eval instances through a backend in one call, and return each reply or failure.

    Raise `PromptTooLongError` where the backend would truncate a prompt.
    """
    with _watched(backend) as endings:
        texts = type(backend).generate_until(backend, list(instances), **named)
    is_api = "TemplateAPI" in lineage(backend)  # these give no text for a garbled reply
    return [
        Failure("the backend gave no text")
        if is_api and not text
        else Reply(text=well_formed(text), finish_reason=endings.by_text.get(text))
        for text in texts
    ]
