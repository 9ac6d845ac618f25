"""This module has two Inspect solvers: one prepares a sample's input, and one asks the model."""

import threading
from collections import defaultdict
from functools import partial
from typing import Any

from anyio import from_thread, to_thread
from inspect_ai.log import transcript
from inspect_ai.model import (
    ChatMessageSystem,
    ChatMessageUser,
    GenerateConfig,
    Model,
    ModelName,
    ModelOutput,
    get_model,
)
from inspect_ai.solver import Generate, Solver, TaskState, solver

from braintrace_eval.concurrency.threads import usable_cores
from braintrace_eval.config.choices import MAX_TOKENS
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import BrainTraceError, InputError, explain
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.damage import DamagedStudiesError
from braintrace_eval.items import Config
from braintrace_eval.models import Failure, Message, Reply, Request
from braintrace_eval.models.completions import is_cut_off_unstated
from braintrace_eval.models.dropped_images import ImagesDroppedError, ImageWatch
from braintrace_eval.models.endpoint import is_local_url, without_keys
from braintrace_eval.models.identity import Pin, without_inspect_prefix
from braintrace_eval.plugins.inspect import images
from braintrace_eval.plugins.inspect.grader import Judges
from braintrace_eval.runner.modes.single import opening
from braintrace_eval.runs.inspect_logs import NO_EVIDENCE, UNCONFIRMED, WITHDRAWN, read_output

# These providers of Inspect load or serve a model on this machine, unless they are given a URL.
_LOCAL_PROVIDERS = ("hf", "vllm", "sglang", "mockllm")


def _is_on_this_machine(model: Model) -> bool:
    url = model.api.base_url
    return is_local_url(url) if url else ModelName(model).api in _LOCAL_PROVIDERS


@solver
def evidence(config: Config, settings: dict[str, Any], *, log_images: bool) -> Solver:
    """Create the Inspect solver that gives each sample its prompts and images.

    A sample's images are rendered only when that sample runs.
    """
    resolved = Settings.resolve(**settings)
    selection = Selection.of(resolved, [config], open_items(resolved))
    questions = {question.id: question for question in selection.questions}
    is_judged = any(instance.reference.rubric for instance in selection.instances)
    judges = Judges(resolved, selection.items)
    # Inspect runs many samples at once, and each rendering thread holds a volume in memory.
    workers = threading.Semaphore(resolved.workers or usable_cores())
    patient_locks = {question.patient_id: threading.Lock() for question in questions.values()}

    def render(id_: str) -> Presentation:
        # The patient's lock ensures that an image which samples share is rendered once.
        with patient_locks[questions[id_].patient_id], workers:
            presented, damaged = selection.evidence.render_valid(
                [questions[id_]], in_parallel=False
            )
        for damage in damaged.values():
            raise DamagedStudiesError(damage)
        return presented[id_]

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if not _is_on_this_machine(get_model()):
            selection.require_defaced(str(get_model()))
        if is_judged:  # check the judge before paying for any of the model's replies
            judges.refuse_unless_named()
            await to_thread.run_sync(judges.check, judges.current())
        shown = await to_thread.run_sync(render, str(state.sample_id))
        if shown.plan.no_evidence:
            state.store.set(NO_EVIDENCE, True)
            state.completed = True
            return state
        images.fill_placeholders_in(get_model().api)
        # Text-only servers may refuse a list of parts.
        parts = images.content_of(opening(shown)[1], log_images=log_images)
        content = parts if shown.images else shown.prompt
        state.messages = [
            ChatMessageSystem(content=shown.system_prompt),
            ChatMessageUser(content=content),
        ]
        return state

    return solve


def _send_test_request(request: Request) -> Reply | Failure:
    """Send a request that tests whether the server receives images, and return the reply.

    Return a `Failure` if the provider raises an error. The request goes through Inspect, so call
    this on a worker thread.
    """
    (message,) = request.messages
    parts = images.content_of(message, log_images=False)
    config = GenerateConfig(max_tokens=request.max_tokens)
    try:
        ask = partial(get_model().generate, [ChatMessageUser(content=parts)], config=config)
        return read_output(from_thread.run(ask))
    except Exception as error:  # any provider's error, after Inspect's own retries
        return Failure(without_keys(explain(error))[:300])


def _mark_if_cut_off(output: ModelOutput) -> None:
    """Set a reply's stop reason to `max_tokens` if it ran out of tokens while reasoning.

    Some servers report `stop` for such a reply.
    """
    limits = [event.config.max_tokens for event in transcript().events if event.event == "model"]
    if not (limits and output.choices and output.usage and output.stop_reason == "stop"):
        return
    if is_cut_off_unstated(output.completion, output.usage.output_tokens, limits[-1]):
        output.choices[0].stop_reason = "max_tokens"


class _ServerChecks:
    """This class checks that one model gives all replies, and that it receives every image.

    `braintrace run` makes the same checks.
    """

    def __init__(self) -> None:
        self.stop: str | None = None  # the reason why no more requests are sent
        self._pin: Pin | None = None
        self._watch, self._lock = ImageWatch(), threading.Lock()

    def _check_reply(self, state: TaskState, reply: Reply) -> None:
        self._pin = self._pin or Pin("model", without_inspect_prefix(str(state.model)))
        if not self._pin.admits(reply.identity):
            raise InputError(f"Stopped: {self._pin.change_to(reply.identity)}.")
        system, user = state.messages[:2]
        messages = (Message("user", system.text + images.text_of(user), images.files_in(user)),)
        request = Request(str(state.sample_id), messages, MAX_TOKENS)
        self._watch.check(request, reply.usage, _send_test_request)

    def check(self, state: TaskState) -> None:
        """Check a sample's reply. If another model answered or images were lost, raise.

        A reply that fails the check is removed from the sample, so that it is not scored.
        """
        if not isinstance(reply := read_output(state.output), Reply):
            return
        with self._lock:
            try:
                self._check_reply(state, reply)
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
    """Create the Inspect solver that asks the model and checks each reply.

    Once another model answers or the server drops images, no later sample is sent.
    """
    checks_by_model: dict[str, _ServerChecks] = defaultdict(_ServerChecks)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        checks = checks_by_model[str(state.model)]
        if checks.stop:
            raise InputError(checks.stop)
        state = await generate(state)
        _mark_if_cut_off(state.output)
        await to_thread.run_sync(checks.check, state)
        return state

    return solve
