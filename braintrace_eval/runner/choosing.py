"""Which mode a run is in, and what that mode cannot be combined with."""

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Evidence
from braintrace_eval.evidence.viewer.volumes import ViewerVolumes
from braintrace_eval.models import ModelOptions
from braintrace_eval.models.options import FUNCTION_BACKEND
from braintrace_eval.runner.modes import Conversation, Mode
from braintrace_eval.runner.viewer_mode import ViewerMode
from braintrace_eval.sources.source import Damage


def open_mode(evidence: Evidence, options: ModelOptions, damaged: dict[str, list[Damage]]) -> Mode:
    name = evidence.settings.mode
    if name == "single":
        return Mode()
    if options.batch:
        raise InputError(
            f"--mode {name} cannot use --batch: each turn would wait up to a day for the one "
            "before it. Leave out --batch."
        )
    if not options.endpoint() and options.backend != FUNCTION_BACKEND:
        raise InputError(
            f"--mode {name} needs a server or a function, since lm-eval's backends take single "
            "requests. Serve the model, as `vllm serve` does, and give --base-url."
        )
    return (
        Conversation() if name == "conversation" else ViewerMode(ViewerVolumes(evidence), damaged)
    )
