"""Run a judge with transformers, using llguidance to constrain its replies to the schema."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
import torch
import transformers

from braintrace_eval.models.in_process.engines import (
    Engine,
    as_chat,
    free_the_gpu,
    reply_to,
    with_short_strings,
)
from braintrace_eval.models.model import Failure, Reply, Request

_BATCH_ON_A_GPU = 8
# White space is fixed, because a greedy model could otherwise repeat it for ever.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _SchemaLogitsProcessor:
    """This logits processor masks the tokens that would violate each batch row's JSON schema."""

    def __init__(self, vocabulary: Any, schemas: Sequence[dict[str, Any] | None]) -> None:
        grammars = (
            llguidance.LLMatcher.grammar_from_json_schema(with_short_strings(s or {}), _ONE_LINE)
            for s in schemas
        )
        self._matchers = [llguidance.LLMatcher(vocabulary, grammar) for grammar in grammars]
        self._has_begun = False

    def __call__(self, tokens: Any, scores: Any) -> Any:
        for row, matcher in enumerate(self._matchers):
            if self._has_begun and not matcher.is_stopped():
                matcher.consume_token(int(tokens[row, -1]))
            if matcher.is_error():
                raise ValueError(f"the schema cannot be kept: {matcher.get_error()}")
            bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
            allowed = np.unpackbits(bits, count=scores.shape[1], bitorder="little").astype(bool)
            scores[row].masked_fill_(torch.from_numpy(~allowed).to(scores.device), -torch.inf)
        self._has_begun = True
        return scores


class TransformersEngine(Engine):
    def __init__(self, weights: Path, arguments: dict[str, Any]) -> None:
        transformers.utils.logging.disable_progress_bar()
        has_gpu = torch.cuda.is_available()
        self.batch_size = int(arguments.pop("batch_size", _BATCH_ON_A_GPU if has_gpu else 1))
        device = arguments.pop("device", "auto" if has_gpu else "cpu")
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            weights,
            padding_side="left",
            trust_remote_code=arguments.get("trust_remote_code", False),
        )
        if not self._tokenizer.chat_template:
            raise ValueError("it has no chat template, so it is not a chat model")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            weights, **{"dtype": "auto", "device_map": device} | arguments
        )
        # A checkpoint's own settings may sample, or penalise the repetition that JSON needs.
        self._model.generation_config = transformers.GenerationConfig(
            do_sample=False,
            eos_token_id=self._tokenizer.eos_token_id,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer)

    def _complete(self, batch: Sequence[Request]) -> list[Reply | Failure]:
        given = self._tokenizer.apply_chat_template(
            list(map(as_chat, batch)),
            add_generation_prompt=True,
            enable_thinking=False,  # the schema allows no reasoning text
            padding=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self._model.device)
        longest, max_tokens = (
            given["input_ids"].shape[1],
            max(request.max_tokens for request in batch),
        )
        context = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        if context and longest >= context:
            raise ValueError(f"a prompt of {longest:,} tokens is over its context of {context:,}")
        made = self._model.generate(
            **given,
            max_new_tokens=min(max_tokens, context - longest) if context else max_tokens,
            logits_processor=[_SchemaLogitsProcessor(self._vocabulary, [r.schema for r in batch])],
        )
        prompt_lengths = given["attention_mask"].sum(1).tolist()
        return list(map(self._reply, batch, prompt_lengths, made[:, longest:].tolist()))

    def _reply(self, request: Request, prompt_length: int, tokens: list[int]) -> Reply:
        has_ended = self._tokenizer.eos_token_id in tokens
        own = tokens[: tokens.index(self._tokenizer.eos_token_id)] if has_ended else tokens
        text = self._tokenizer.decode(own, clean_up_tokenization_spaces=False)
        return reply_to(request, text, (prompt_length, len(own)), has_ended=has_ended)

    def close(self) -> None:
        self._model = None
        free_the_gpu()
