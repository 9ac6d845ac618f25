"""Run a judge with vLLM, using structured outputs to constrain its replies to the schema."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

from braintrace_eval.models.in_process.engines import (
    Engine,
    as_chat,
    free_the_gpu,
    reply_to,
    with_short_strings,
)
from braintrace_eval.models.model import Failure, Reply, Request

_BATCH = 256


def _sampling(request: Request) -> Any:
    constraint = request.schema and StructuredOutputsParams(json=with_short_strings(request.schema))
    return SamplingParams(
        temperature=0, max_tokens=request.max_tokens, structured_outputs=constraint
    )


def _result(request: Request, output: Any) -> Reply | Failure:
    (made,) = output.outputs
    if made.finish_reason not in ("stop", "length"):
        return Failure(f"the reply ended for an unknown reason ({made.finish_reason!r})")
    tokens = len(output.prompt_token_ids), len(made.token_ids)
    return reply_to(request, made.text, tokens, has_ended=made.finish_reason == "stop")


class VllmEngine(Engine):
    def __init__(self, weights: Path, arguments: dict[str, Any]) -> None:
        self.batch_size = int(arguments.pop("batch_size", _BATCH))
        self._llm: Any = LLM(model=str(weights), **arguments)

    def _complete(self, batch: Sequence[Request]) -> list[Reply | Failure]:
        outputs = self._llm.chat(
            list(map(as_chat, batch)),
            list(map(_sampling, batch)),
            use_tqdm=False,
            chat_template_kwargs={"enable_thinking": False},  # the schema allows no reasoning
        )
        return list(map(_result, batch, outputs))

    def close(self) -> None:
        self._llm = None
        free_the_gpu()
