"""Estimate the number of tokens in a request before a server has counted them."""

import json
import re

from braintrace_eval.config.settings import ModelOptions
from braintrace_eval.models.budget import Usage
from braintrace_eval.models.endpoint import Role
from braintrace_eval.models.model import Message, Request

CHARACTERS_PER_TOKEN = 4
USUAL_IMAGE_TOKENS = 350  # at one token per 750 pixels
MAX_IMAGE_TOKENS = 1600  # for an unknown family: more than any below except gpt-4o-mini

SERVER_OVERHEAD_TOKENS = 1000  # tokens, at most: its chat template, and its instructions for tools

LARGEST_IMAGE = 512  # pixels on a side

# Tokens for an image of the largest size, by model family. The first matching pattern applies.
_IMAGE_TOKENS = {
    r"gpt-4o-mini": 8500,
    r"gpt-4o": 255,
    r"gpt-(5\.([4-9]|\d\d)|[6-9])": 308,
    r"claude": 361,
    r"gemini-(3|2\.5-pro)": 1120,  # Gemini 3.8 answers for 2.5 Pro
}


def known_image_tokens(options: ModelOptions) -> int | None:
    """Return a model's tokens per image, given its options, or None if the number is unknown.

    The user's setting overrides the known number for the model's family.
    """
    if options.image_tokens is not None:
        return options.image_tokens
    found = (n for family, n in _IMAGE_TOKENS.items() if re.search(family, options.model, re.I))
    return next(found, None)


def _images(request: Request) -> int:
    return sum(len(message.images) for message in request.messages)


def _words(message: Message) -> str:
    return "\n".join(part.value for part in message.parts if part.kind == "text")


def usual_input_tokens(request: Request, image_tokens: int) -> int:
    """Estimate a request's typical input tokens, given `image_tokens` tokens per image."""
    characters = sum(len(_words(message)) for message in request.messages)
    return characters // CHARACTERS_PER_TOKEN + _images(request) * image_tokens


def worst_case(request: Request, role: Role, image_tokens: int) -> Usage:
    """Return an upper bound on a request's token usage, given `image_tokens` tokens per image.

    The bound assumes one token per byte of text, that all input is written to the provider's cache,
    and that the reply reaches its token limit.
    """
    turns = [
        (m.role, _words(m), m.content or [call.model_dump() for call in m.calls])
        for m in request.messages
    ]
    text = json.dumps([turns, request.tool, request.schema], ensure_ascii=False)
    given = len(text.encode(errors="replace")) + _images(request) * image_tokens
    given += SERVER_OVERHEAD_TOKENS
    return Usage(
        role=role,
        input_tokens=given,
        cache_write_tokens=given,
        output_tokens=request.max_tokens,
        estimated=True,
        image_tokens=image_tokens if _images(request) else 0,
    )


def with_image_tokens(stated: Usage, request: Request) -> Usage:
    """Return a request's reported usage with an added estimate of the tokens per image.

    The input tokens that the text and any resent reasoning do not explain are divided among the
    images. The usage of a request without images is unchanged.
    """
    if not (images := _images(request)):
        return stated
    sent_back = sum(len(json.dumps(m.content)) for m in request.messages if m.content)
    words = usual_input_tokens(request, 0) + sent_back // CHARACTERS_PER_TOKEN
    of_images = max(0, stated.input_tokens - words)
    return stated.model_copy(update={"image_tokens": -(-of_images // images)})
