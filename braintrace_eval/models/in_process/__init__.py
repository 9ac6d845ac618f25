"""Run a judge model inside this process, with its replies constrained to a JSON schema."""

from pathlib import Path

from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError, explain, require_extra
from braintrace_eval.models.in_process.engines import disable_telemetry, engine_arguments
from braintrace_eval.models.model import Model

_PACKAGES = {"hf": ("torch", "transformers", "llguidance"), "vllm": ("vllm",)}


def require_engine(settings: Settings) -> None:
    """Raise `InputError` if the packages for the judge's inference engine are not installed."""
    require_extra(settings.judge_backend, *_PACKAGES[settings.judge_backend])


def load_judge(weights: Path, settings: Settings) -> Model:
    """Load a judge's weights with the settings' engine (hf or vllm), and return the model."""
    require_engine(settings)
    if settings.local_only:
        disable_telemetry()
    arguments = engine_arguments(settings.judge_args)
    arguments.pop("revision", None)  # already used to find the weights
    try:
        if settings.judge_backend == "vllm":
            from braintrace_eval.models.in_process.vllm_engine import VllmEngine

            return VllmEngine(weights, arguments)
        from braintrace_eval.models.in_process.transformers_engine import TransformersEngine

        return TransformersEngine(weights, arguments)
    except Exception as error:  # any engine's own errors
        raise InputError(
            f"Cannot load the judge {settings.judge}: {explain(error)[:300].rstrip('.')}. "
            "Check --judge-args. Any answers are saved."
        ) from error
