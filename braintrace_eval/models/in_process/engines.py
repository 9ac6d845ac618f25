"""Provide the code that the transformers and vLLM engines share."""

import gc
import json
import os
import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from braintrace_eval.config.settings import arguments_in
from braintrace_eval.core.errors import explain
from braintrace_eval.core.progress import log
from braintrace_eval.models.budget import Budget, Usage
from braintrace_eval.models.completions import CUT_OFF, FINISHED
from braintrace_eval.models.model import Failure, Model, Reply, Request, Response
from braintrace_eval.models.tokens import worst_case
from braintrace_eval.storage.files import well_formed

# A greedy model can repeat itself within a string until its tokens run out.
_MAX_STRING_LENGTH = 500  # characters


def engine_arguments(text: str) -> dict[str, Any]:
    """Parse name=value,name=value into a dict, reading each value as JSON where possible."""

    def typed(value: str) -> Any:
        try:
            return json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            return value

    return {name: typed(value) for name, value in arguments_in(text).items()}


def disable_telemetry() -> None:
    """Turn off the usage statistics that vLLM would otherwise send over the network."""
    os.environ["VLLM_NO_USAGE_STATS"] = "1"


def free_the_gpu() -> None:
    """Release a model's GPU memory. Call this after dropping the last reference to the model."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def with_short_strings(schema: Any) -> Any:
    """Return a copy of a JSON schema in which the fields for free text have a maximum length.

    Alternatives in a list, such as `anyOf`, are not changed. The verdict's schema has none.
    """
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "string" and "enum" not in schema:
        return schema | {"maxLength": _MAX_STRING_LENGTH}
    return {key: with_short_strings(value) for key, value in schema.items()}


def as_chat(request: Request) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.text} for message in request.messages]


def reply_to(request: Request, text: str, tokens: tuple[int, int], *, has_ended: bool) -> Reply:
    """Build the reply to a judge's request from the text that an engine generated.

    `tokens` is (prompt tokens, reply tokens). Without `has_ended`, the reply is marked as cut off.
    """
    return Reply(
        text=well_formed(text),
        finish_reason=FINISHED if has_ended else CUT_OFF,
        parameters={"max_tokens": request.max_tokens, "temperature": 0},
        usage=Usage(role="judge", input_tokens=tokens[0], output_tokens=tokens[1]),
    )


class Engine(Model):
    """An engine runs a judge model in this process.

    It gets one batch at a time, and each batch's replies are saved before the next batch starts.
    """

    @abstractmethod
    def _complete(self, batch: Sequence[Request]) -> list[Reply | Failure]:
        """Run a batch through the model, and return a result for each request, in order."""

    def worst_case(self, request: Request, budget: Budget) -> Usage:
        return worst_case(request, "judge", image_tokens=0)

    def _results(self, batch: Sequence[Request]) -> list[Reply | Failure]:
        """Run a batch of requests, and return a reply or a failure for each, in order.

        If the engine raises an exception, each half is retried separately, down to single requests.
        """
        try:
            return self._complete(batch)
        except Exception as error:  # any engine's own errors
            reason = f"{type(error).__name__}: {explain(error)[:300]}"
        if len(batch) == 1:
            log.warning("The judge failed: %s", reason)
            return [Failure(reason, "outage", is_free=True)]
        # One request may be too long, or all of them together too much for the memory.
        middle = len(batch) // 2
        return self._results(batch[:middle]) + self._results(batch[middle:])

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        return list(zip(batch, self._results(batch), strict=True))
