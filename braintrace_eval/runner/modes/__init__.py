"""A mode decides how an item becomes requests to the model.

To add a mode, write a class in this folder, and add it to `MODES` and to `ModeName`.
"""

from braintrace_eval.config.choices import FUNCTION_BACKEND, ModeName
from braintrace_eval.config.settings import RunConfig
from braintrace_eval.core.errors import InputError
from braintrace_eval.evidence import Evidence
from braintrace_eval.models import Endpoint
from braintrace_eval.runner.modes.conversation import Conversation
from braintrace_eval.runner.modes.single import Mode, RequestSize, Steps, Transcript, Turn, by_item
from braintrace_eval.runner.modes.viewer import ViewerMode

__all__ = ["MODES", "Mode", "RequestSize", "Steps", "Transcript", "Turn", "by_item", "open_mode"]

MODES: dict[ModeName, type[Mode]] = {
    "single": Mode,
    "conversation": Conversation,
    "viewer": ViewerMode,
}


def open_mode(evidence: Evidence, config: RunConfig) -> Mode:
    """Create the mode that the settings name, or raise if the model cannot be asked that way."""
    name = evidence.settings.mode
    mode = MODES[name](evidence)
    if mode.takes_turns and config.batch:
        raise InputError(
            f"--mode {name} cannot use --batch: each turn would wait up to a day for the one "
            "before it. Use --no-batch."
        )
    if mode.takes_turns and not Endpoint.of(config) and config.backend != FUNCTION_BACKEND:
        raise InputError(
            f"--mode {name} needs a server or a function, since lm-eval's backends take single "
            "requests. Serve the model, as `vllm serve` does, and give --base-url."
        )
    return mode
