"""The solver that gives a sample its prompts and images, rendering them only when it runs."""

import threading
from typing import Any

from anyio import to_thread
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, ContentText, get_model
from inspect_ai.solver import Generate, Solver, TaskState, solver

from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.damage import DamagedStudiesError
from braintrace_eval.items import Config
from braintrace_eval.plugins.inspect import images
from braintrace_eval.plugins.inspect.grader import Judges
from braintrace_eval.runs.inspect_logs import NO_EVIDENCE
from braintrace_eval.settings import Settings
from braintrace_eval.threads import usable_cores


@solver
def evidence(config: Config, settings: dict[str, Any], *, log_images: bool) -> Solver:
    resolved = Settings.resolve(**settings)
    selection = Selection.of(resolved, [config])
    questions = {question.id: question for question in selection.questions}
    is_judged = any(instance.reference.rubric for instance in selection.instances)
    judges = Judges(resolved, selection.items)
    # Inspect runs many samples at once, and each worker holds a volume.
    workers = threading.Semaphore(resolved.workers or usable_cores())
    of_patient = {question.patient_id: threading.Lock() for question in questions.values()}

    def render(id_: str) -> Presentation:
        with of_patient[questions[id_].patient_id], workers:  # so shared images are drawn once
            presented, damaged = selection.evidence.render_valid(
                [questions[id_]], in_parallel=False
            )
        for damage in damaged.values():
            raise DamagedStudiesError(damage)
        return presented[id_]

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if is_judged:  # before the model is paid for
            judges.refuse_unless_named()
            await to_thread.run_sync(judges.check, judges.current())
        shown = await to_thread.run_sync(render, str(state.sample_id))
        if shown.plan.no_evidence:
            state.store.set(NO_EVIDENCE, True)
            state.completed = True
            return state
        images.fill_placeholders_in(get_model().api)
        parts = list(map(images.image if log_images else images.placeholder, shown.images))
        # Text-only servers may refuse a list of parts.
        content = [*parts, ContentText(text=shown.prompt)] if parts else shown.prompt
        state.messages = [
            ChatMessageSystem(content=shown.system_prompt),
            ChatMessageUser(content=content),
        ]
        return state

    return solve
