"""Stop lm-eval's backends from truncating a prompt or changing what the chat template wrote."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.models.failures import Consequence, rule_for


class PromptTooLongError(InputError):
    """A prompt does not fit in the model's context."""

    def __init__(self, cause: str, argument: str) -> None:
        super().__init__(
            f"{cause} If the model can take more, add {argument}=N to its arguments. Otherwise "
            "lower the image cap or the token limit, in a new run."
        )


def _too_long(length: int, max_length: int, argument: str) -> PromptTooLongError:
    has = f"A prompt has {length:,} tokens, and the model's context has room for"
    return PromptTooLongError(f"{has} {max(max_length, 0):,} beside the reply.", argument)


def pass_on_thinking(backend: Any) -> None:
    """Make an lm-eval image backend pass `enable_thinking` to the model's chat template.

    These backends accept the argument but ignore it. `InputError` is raised if the argument has no
    effect on the template. A backend without that argument or without an image processor is
    unchanged.
    """
    wanted = getattr(backend, "enable_thinking", None)
    if wanted is None or not (processor := getattr(backend, "processor", None)):
        return
    render = processor.apply_chat_template
    chat = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
    off, on = (render(chat, add_generation_prompt=True, enable_thinking=b) for b in (False, True))
    if off == on:
        raise InputError("This model's chat template has no enable_thinking. Omit that argument.")
    processor.apply_chat_template = partial(render, enable_thinking=wanted)


def encode_whole(encode: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """Call a transformers backend's `encode` function without truncation, and return its result.

    A prompt longer than the argument `left_truncate_len` raises `PromptTooLongError`. The backend
    would otherwise cut off the start of that prompt.
    """
    max_length = named.pop("left_truncate_len", None)
    encoded = encode(*given, **named | {"truncation": False})
    length = (encoded[0] if isinstance(encoded, tuple) else encoded["input_ids"]).shape[1]
    if max_length is not None and length > max_length:
        raise _too_long(length, max_length, "max_length")
    return encoded


def encode_with_one_bos(
    tokenizer: Any, encode: Callable[..., Any], prompts: Sequence[str], *given: Any, **named: Any
) -> Any:
    """Tokenise prompts with `encode`, without truncation or a doubled BOS token at the start.

    Gemma's processor adds a BOS token although its chat template has already written one. A prompt
    that is too long raises `PromptTooLongError`.
    """
    encoded = encode_whole(encode, prompts, *given, **named)
    tokens, attended = encoded["input_ids"][0], encoded["attention_mask"][0]
    if tokens[attended == 1][:2].tolist() != [tokenizer.bos_token_id] * 2:
        return encoded
    without = [prompt.removeprefix(tokenizer.bos_token) for prompt in prompts]
    return encode_whole(encode, without, *given, **named)


def never_truncate(
    _: Callable[..., Any], tokens: list[int], max_gen_toks: int, max_model_len: int, **__: Any
) -> tuple[list[int], int]:
    """Return a prompt's tokens and reply limit unchanged, or raise if they exceed the context.

    This replaces the function with which lm-eval truncates a text-only prompt for vLLM.
    """
    if len(tokens) > (max_length := max_model_len - max_gen_toks):
        raise _too_long(len(tokens), max_length, "max_model_len")
    return tokens, max_gen_toks


def generate_as_in_a_chat(generate: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """Call the given vLLM `generate` without adding special tokens, and return its result.

    vLLM's `chat` leaves the BOS token to the chat template, but its `generate` adds a second one.
    """
    return generate(*given, **named, tokenization_kwargs={"add_special_tokens": False})


def as_too_long(error: Exception) -> PromptTooLongError | None:
    """Convert a vLLM error about prompt length to `PromptTooLongError`, or else return None.

    vLLM refuses a whole batch if one prompt is too long, before it processes any prompt.
    """
    if rule_for(400, said := explain(error)).consequence is not Consequence.LIMIT:
        return None
    return PromptTooLongError(f"{said.partition('. ')[0]}.", "max_model_len")
