"""This module lists the allowed values and the defaults of settings.

It imports no large library, so that `--help` starts quickly.
"""

from typing import Literal

ProtocolName = Literal["paper", "corrected"]
TwinName = Literal["reversed", "mirrored", "other_patient", "unchanged"]
AblationName = Literal["latest_only", "t2_only", "no_image", "rotated", TwinName]
ModeName = Literal["single", "conversation", "viewer"]

IMAGE_CAP = 16
DEFAULT_JUDGE = "gpt-5.4-mini-2026-03-17"
PAPER_JUDGE = "gpt-4o-mini-2024-07-18"
MAX_TOKENS = 2048

OWN_BACKEND = "braintrace"  # the name of our OpenAI API client in lm-eval and in run folders
FUNCTION_BACKEND = "function"
INSPECT_BACKEND = "inspect"  # the backend of a run that was read from an Inspect log
# These backends can put text between images. lm-eval's other backends send all images first.
INTERLEAVING_BACKENDS = (
    OWN_BACKEND, FUNCTION_BACKEND, "anthropic", "hf", "hf-multimodal", "vllm", "vllm-vlm",
)  # fmt: skip
SplitName = Literal["train", "validation", "test"]
