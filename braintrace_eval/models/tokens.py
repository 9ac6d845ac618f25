"""How many tokens a request will be, before any server has counted it."""

import re

from braintrace_eval.models.model import Request

CHARACTERS_PER_TOKEN = 4
USUAL_IMAGE_TOKENS = 350  # at one token per 750 pixels

# For a 512 × 512 image, the largest that is sent. The first family that fits decides.
_IMAGE_TOKENS = {
    r"gpt-4o-mini": 8500,
    r"gpt-4o": 255,
    r"gpt-(5\.([4-9]|\d\d)|[6-9])": 308,
    r"claude": 361,
    r"gemini-3": 1120,
}


def family_image_tokens(model: str) -> int | None:
    """The tokens of an image for this model's family, if we know that."""
    found = (n for family, n in _IMAGE_TOKENS.items() if re.search(family, model, re.IGNORECASE))
    return next(found, None)


def input_tokens(request: Request, model: str) -> int:
    per_image = family_image_tokens(model) or USUAL_IMAGE_TOKENS
    return sum(
        len(message.text) // CHARACTERS_PER_TOKEN + len(message.images) * per_image
        for message in request.messages
    )
