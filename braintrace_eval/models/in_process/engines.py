"""What transformers and vLLM have in common here."""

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
_LONGEST_STRING = 500  # characters


def engine_arguments(text: str) -> dict[str, Any]:
    def typed(value: str) -> Any:
        try:
            return json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            return value

    return {name: typed(value) for name, value in arguments_in(text).items()}


def keep_engines_quiet() -> None:
    """vLLM reports on its use unless it is told not to."""
    os.environ["VLLM_NO_USAGE_STATS"] = "1"


def free_the_gpu() -> None:
    """Returns a model's memory, once the last reference to it has gone."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def with_short_strings(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "string" and "enum" not in schema:
        return schema | {"maxLength": _LONGEST_STRING}
    return {key: with_short_strings(value) for key, value in schema.items()}


def as_chat(request: Request) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.text} for message in request.messages]


def reply_to(request: Request, text: str, tokens: tuple[int, int], *, has_ended: bool) -> Reply:
    """`tokens` are the prompt's and the reply's."""
    return Reply(
        text=well_formed(text),
        finish_reason=FINISHED if has_ended else CUT_OFF,
        parameters={"max_tokens": request.max_tokens, "temperature": 0},
        usage=Usage(role="judge", input_tokens=tokens[0], output_tokens=tokens[1]),
    )


class Engine(Model):
    """It is given a batch at a time, and each batch's replies are saved before the next."""

    @abstractmethod
    def _complete(self, batch: Sequence[Request]) -> list[Reply | Failure]:
        """A result for each request, in the batch's order."""

    def worst_case(self, request: Request, budget: Budget) -> Usage:
        return worst_case(request, "judge", image_tokens=0)

    def _results(self, batch: Sequence[Request]) -> list[Reply | Failure]:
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
