"""The two solvers: one gives a sample its prompts and images, and one asks the model."""

import threading
from collections import defaultdict
from functools import partial
from typing import Any

from anyio import from_thread, to_thread
from inspect_ai.log import transcript
from inspect_ai.model import (
    ChatMessageSystem,
    ChatMessageUser,
    ContentText,
    GenerateConfig,
    ModelOutput,
    get_model,
)
from inspect_ai.solver import Generate, Solver, TaskState, solver

from braintrace_eval.concurrency.threads import usable_cores
from braintrace_eval.config.choices import MAX_TOKENS
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import BrainTraceError, InputError, explain
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.damage import DamagedStudiesError
from braintrace_eval.items import Config
from braintrace_eval.models import Failure, Message, Reply, Request
from braintrace_eval.models.completions import is_cut_off_unstated
from braintrace_eval.models.dropped_images import ImagesDroppedError, ImageWatch
from braintrace_eval.models.endpoint import without_keys
from braintrace_eval.models.identity import Pin, without_inspect_prefix
from braintrace_eval.plugins.inspect import images
from braintrace_eval.plugins.inspect.grader import Judges
from braintrace_eval.runs.inspect_logs import NO_EVIDENCE, UNCONFIRMED, WITHDRAWN, read_output


@solver
def evidence(config: Config, settings: dict[str, Any], *, log_images: bool) -> Solver:
    """Give a sample its prompts and images, which are rendered only when the sample runs."""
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


def _ask_for_a_test(request: Request) -> Reply | Failure:
    """Send a test of the server through Inspect. It is called on a worker thread."""
    (message,) = request.messages
    parts = [*map(images.placeholder, message.images), ContentText(text=message.text)]
    config = GenerateConfig(max_tokens=request.max_tokens)
    try:
        ask = partial(get_model().generate, [ChatMessageUser(content=parts)], config=config)
        return read_output(from_thread.run(ask))
    except Exception as error:  # any provider's own, once Inspect's retries are spent
        return Failure(without_keys(explain(error))[:300])


def _mark_if_cut_off(output: ModelOutput) -> None:
    """Correct the ending of a reply that used up its tokens while reasoning, and says `stop`."""
    limits = [event.config.max_tokens for event in transcript().events if event.event == "model"]
    if not (limits and output.choices and output.usage and output.stop_reason == "stop"):
        return
    if is_cut_off_unstated(output.completion, output.usage.output_tokens, limits[-1]):
        output.choices[0].stop_reason = "max_tokens"


class _ServerChecks:
    """These are the checks of `braintrace run`: one model answers, and it gets every image."""

    def __init__(self) -> None:
        self.stop: str | None = None  # why the model is asked no more
        self._pin: Pin | None = None
        self._watch, self._lock = ImageWatch(), threading.Lock()

    def _raise_unless_sound(self, state: TaskState, reply: Reply) -> None:
        self._pin = self._pin or Pin("model", without_inspect_prefix(str(state.model)))
        if not self._pin.admits(reply.identity):
            raise InputError(f"Stopped: {self._pin.change_to(reply.identity)}.")
        system, user = state.messages[:2]
        messages = (Message("user", system.text + images.text_of(user), images.files_in(user)),)
        request = Request(str(state.sample_id), messages, MAX_TOKENS)
        self._watch.check(request, reply.usage, _ask_for_a_test)

    def check(self, state: TaskState) -> None:
        """Raise if a sample's reply must not count, and remove that reply from the sample."""
        if not isinstance(reply := read_output(state.output), Reply):
            return
        with self._lock:
            try:
                self._raise_unless_sound(state, reply)
            except BrainTraceError as error:
                state.output = ModelOutput(model=state.output.model, error=str(error))
                if isinstance(error, ImagesDroppedError):
                    state.store.set(WITHDRAWN, sorted(error.keys))
                if isinstance(error, InputError):
                    self.stop = str(error)
                raise
            if self._watch.is_unconfirmed:
                state.store.set(UNCONFIRMED, True)


@solver
def checked_generate() -> Solver:
    """Ask the model. Once another model answers or images are lost, no later sample is sent."""
    of_model: dict[str, _ServerChecks] = defaultdict(_ServerChecks)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        checks = of_model[str(state.model)]
        if checks.stop:
            raise InputError(checks.stop)
        state = await generate(state)
        _mark_if_cut_off(state.output)
        await to_thread.run_sync(checks.check, state)
        return state

    return solve
