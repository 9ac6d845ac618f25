"""Describe a run's decoding settings, and identify the models that take no temperature."""

import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from braintrace_eval.config.choices import MAX_TOKENS, OWN_BACKEND
from braintrace_eval.config.settings import ModelOptions
from braintrace_eval.models.endpoint import PROVIDERS

OPENAI_REASONING_MODEL = re.compile(r"(?:^|/)(?:gpt-[5-9]|o\d)")

_IGNORES_TEMPERATURE = re.compile(r"gemini-(3\.([6-9]|\d\d)|[4-9])(?![\db])", re.I)


def ignores_temperature(model: str) -> bool:
    """Tell from a model's name whether it ignores the temperature, as Gemini does from 3.6 on."""
    return bool(_IGNORES_TEMPERATURE.search(model))


def takes_reasoning_form(options: ModelOptions) -> bool:
    """Tell from a model's options whether its requests must omit the temperature for reasoning.

    This is so if a reasoning effort is set and the model is OpenAI's or Anthropic's, which refuse
    the two together. Other servers need a temperature to be greedy.
    """
    if not options.reasoning_effort:
        return False
    is_at_openai = options.backend == OWN_BACKEND and not options.base_url
    is_openais = is_at_openai or bool(OPENAI_REASONING_MODEL.search(options.model))
    return is_openais or PROVIDERS[options.backend].refuses_temperature_with_reasoning


class Decoding(BaseModel):
    """These are the decoding settings that were requested. Each reply records what was sent."""

    model_config = ConfigDict(frozen=True)

    max_tokens: int = MAX_TOKENS
    temperature: float | None = 0
    reasoning_effort: str | None = None
    # Absent when empty, since submissions hash these fields.
    request: dict[str, Any] = Field(default={}, exclude_if=lambda fields: not fields)
    sampling_seed: int | None = Field(default=None, exclude_if=lambda seed: seed is None)

    @classmethod
    def of(cls, options: ModelOptions) -> Self:
        """Extract the decoding settings from a model's options, omitting a refused temperature."""
        asked = {name: getattr(options, name) for name in cls.model_fields}
        if takes_reasoning_form(options):
            asked["temperature"] = None
        return cls(**asked)
