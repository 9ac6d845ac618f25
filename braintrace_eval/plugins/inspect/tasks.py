"""This module defines the Inspect tasks brainTRACE_broad, brainTRACE_3D and brainTRACE_case.

Run one with `inspect eval braintrace_eval/brainTRACE_broad`, and give settings with `-T`.
"""

from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import GenerateConfig

from braintrace_eval import __version__
from braintrace_eval.config.choices import MAX_TOKENS
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.items import Config, Reference
from braintrace_eval.plugins.inspect.scoring import braintrace
from braintrace_eval.plugins.inspect.solvers import checked_generate, evidence
from braintrace_eval.runs.inspect_logs import OUR_KEY
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE


def _sample(reference: Reference) -> Sample:
    """Make an instance's Inspect sample. The solver `evidence` adds its prompts and images."""
    return Sample(
        id=reference.id,
        input=reference.question,
        target=reference.answer_text,
        metadata=reference.model_dump(include={"patient_id", "template", "level", "step_id"}),
    )


def _task(config: Config, given: dict[str, Any], *, log_images: bool) -> Task:
    settings = Settings.resolve(**given)
    settings.require_single_mode("An Inspect task")
    if settings.local_only:
        raise InputError(
            "BRAINTRACE_LOCAL_ONLY is set, but it cannot check where Inspect sends requests. "
            "Use `braintrace run`."
        )
    if settings.judge_is_in_process:
        raise InputError("In Inspect, give a local judge as --model-role grader=hf/NAME.")
    selection = Selection.of(settings, [config], open_items(settings)).obtainable()
    ours = {
        "condition": selection.condition.model_dump(mode="json"),
        "seed": settings.seed,
        "judge": settings.judge if settings.judge in (KEYWORDS, NONE) else None,
    }
    return Task(
        dataset=MemoryDataset([_sample(each.reference) for each in selection.instances], config),
        setup=evidence(config, given, log_images=log_images),
        solver=checked_generate(),
        scorer=braintrace(config, given),
        config=GenerateConfig(temperature=0, max_tokens=MAX_TOKENS),
        # With these, a failed sample counts as pending instead of being dropped from the scores.
        continue_on_fail=True,
        score_on_error=True,
        version=__version__,
        metadata={OUR_KEY: ours},
    )


@task(name="brainTRACE_broad")
def broad(log_images: bool = False, **settings: Any) -> Task:
    """Create the Inspect task for the broad track: questions on slices from brain MRI studies."""
    return _task("broad", settings, log_images=log_images)


@task(name="brainTRACE_3D")
def volumetric(log_images: bool = False, **settings: Any) -> Task:
    """Create the Inspect task for the 3D track: questions on stacks of slices."""
    return _task("3D", settings, log_images=log_images)


@task(name="brainTRACE_case")
def case(log_images: bool = False, **settings: Any) -> Task:
    """Create the Inspect task for the case track: six open-ended questions on each patient."""
    return _task("case", settings, log_images=log_images)
