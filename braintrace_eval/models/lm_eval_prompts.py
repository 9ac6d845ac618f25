"""Making lm-eval's backends give a model its prompt whole, and as its chat template wrote it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.models.failures import Consequence, rule_for


class PromptTooLongError(InputError):
    def __init__(self, cause: str, argument: str) -> None:
        super().__init__(
            f"{cause} If the model can take more, add {argument}=N to its arguments. Otherwise "
            "lower the image cap or the token limit, in a new run."
        )


def _too_long(length: int, room: int, argument: str) -> PromptTooLongError:
    has = f"A prompt has {length:,} tokens, and the model's context has room for"
    return PromptTooLongError(f"{has} {max(room, 0):,} beside the reply.", argument)


def pass_on_thinking(backend: Any) -> None:
    """lm-eval's backends for images take `enable_thinking`, and then leave it out."""
    wanted = getattr(backend, "enable_thinking", None)
    if wanted is None or not (processor := getattr(backend, "processor", None)):
        return
    render = processor.apply_chat_template
    chat = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
    off, on = (render(chat, add_generation_prompt=True, enable_thinking=b) for b in (False, True))
    if off == on:
        raise InputError("This model's chat template has no enable_thinking. Leave that out.")
    processor.apply_chat_template = partial(render, enable_thinking=wanted)


def encode_whole(encode: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """For transformers. It raises where the backend would cut a prompt from the left."""
    room = named.pop("left_truncate_len", None)
    encoded = encode(*given, **named | {"truncation": False})
    length = (encoded[0] if isinstance(encoded, tuple) else encoded["input_ids"]).shape[1]
    if room is not None and length > room:
        raise _too_long(length, room, "max_length")
    return encoded


def encode_with_one_bos(
    tokenizer: Any, encode: Callable[..., Any], prompts: Sequence[str], *given: Any, **named: Any
) -> Any:
    """As `encode_whole`. Gemma's processor adds a BOS token to that of its chat template."""
    encoded = encode_whole(encode, prompts, *given, **named)
    tokens, attended = encoded["input_ids"][0], encoded["attention_mask"][0]
    if tokens[attended == 1][:2].tolist() != [tokenizer.bos_token_id] * 2:
        return encoded
    without = [prompt.removeprefix(tokenizer.bos_token) for prompt in prompts]
    return encode_whole(encode, without, *given, **named)


def never_truncate(
    _: Callable[..., Any], tokens: list[int], max_gen_toks: int, max_model_len: int, **__: Any
) -> tuple[list[int], int]:
    """In place of the function with which lm-eval cuts a prompt for vLLM, if it has no image."""
    if len(tokens) > (room := max_model_len - max_gen_toks):
        raise _too_long(len(tokens), room, "max_model_len")
    return tokens, max_gen_toks


def generate_as_in_a_chat(generate: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """vLLM's `chat` leaves the BOS token to the template, but its `generate` adds another."""
    return generate(*given, **named, tokenization_kwargs={"add_special_tokens": False})


def as_too_long(error: Exception) -> PromptTooLongError | None:
    """vLLM refuses a whole call for one such prompt, before it works on any."""
    if rule_for(400, said := explain(error)).consequence is not Consequence.LIMIT:
        return None
    return PromptTooLongError(f"{said.partition('. ')[0]}.", "max_model_len")
