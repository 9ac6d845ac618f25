"""Use a Python function that the user provides as the model."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL.Image import Image

from braintrace_eval.core.errors import InputError, count, explain, some
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import ModelInput
from braintrace_eval.evidence.cached_images import open_png
from braintrace_eval.evidence.presentation import Exchange
from braintrace_eval.models.model import Failure, Message, Model, Reply, Request, Response, ToolCall
from braintrace_eval.storage.files import digest, well_formed

Arguments = Mapping[str, Any]  # of one call to the viewer tool
Returned = str | Arguments | Sequence[Arguments]
BatchFunction = Callable[[list[ModelInput]], Sequence[Returned | Reply]]
ModelFunction = Callable[[ModelInput], Returned] | BatchFunction


def name_of(function: ModelFunction) -> str:
    """Return the name under which a run folder records a model function.

    A lambda or a `partial` raises `InputError`, because it could be mistaken for another function.
    """
    name: str = getattr(function, "__qualname__", type(function).__name__)
    if name.endswith("<lambda>") or isinstance(function, partial):
        raise InputError('The model function has no name. Give it one with name="my-model".')
    return name


def code_hash(function: ModelFunction) -> str | None:
    """Hash a function's source and the strings and paths in its closure.

    The hash distinguishes two functions with the same name. It is None if the source is
    unavailable. Other values in the closure are excluded, because a counter or a loaded model may
    change during a run.
    """
    if not inspect.isroutine(function):
        function = function.__call__  # type: ignore[operator]
    try:
        source, enclosed = inspect.getsource(function), inspect.getclosurevars(function).nonlocals
    except (OSError, TypeError, ValueError):  # for example, the function was typed at a prompt
        return None
    texts = {name: str(v) for name, v in enclosed.items() if isinstance(v, str | PurePath)}
    return digest(source, texts)


def _merge_messages(messages: Sequence[Message]) -> tuple[str, list[Image]]:
    images = [open_png(path) for message in messages for path in message.images]
    return "\n".join(message.text for message in messages), images


def _as_input(request: Request) -> ModelInput:
    """Convert a request to the argument that the user's function receives."""
    system, *messages = request.messages
    history, unanswered = [], list[Message]()
    for message in messages:
        if message.role == "assistant":
            calls = [json.loads(call.arguments) for call in message.calls]
            history.append(Exchange(*_merge_messages(unanswered), calls or message.text))
            unanswered = []
        else:
            unanswered.append(message)
    volume = np.load(request.volume) if request.volume else None
    return ModelInput(
        system.text,
        *_merge_messages(unanswered),
        volume,
        list(request.options),
        [label for message in unanswered for label in message.labels],
        tuple(history),
        can_view=bool(request.tool) and not request.must_answer,
    )


def _as_reply(returned: object, request: Request) -> Reply:
    """Convert the text or the viewer arguments that the user's function returned to a reply."""
    if isinstance(returned, Reply):  # from our own training callback, with its finish reason
        return returned
    if isinstance(returned, str):
        return Reply(text=well_formed(returned))
    several: Sequence[Any] = returned if isinstance(returned, list | tuple) else [returned]
    if not (request.tool and several and all(isinstance(each, Mapping) for each in several)):
        wanted = "text, or the arguments of a view as a dict" if request.tool else "text"
        raise InputError(
            f"The model's function must return {wanted}, not {type(returned).__name__}."
        )
    calls = (
        ToolCall(
            id=str(n), name=request.tool["name"], arguments=json.dumps(dict(each), default=str)
        )
        for n, each in enumerate(several)
    )
    return Reply(text="", calls=tuple(calls))


class FunctionModel(Model):
    """This backend calls a user's Python function for each request, or for each batch of them."""

    def __init__(
        self, function: ModelFunction, concurrency: int | None, batch_size: int | None = None
    ) -> None:
        self._function: Callable[[Any], Any] = function
        self._takes_lists, self.batch_size = batch_size is not None, batch_size or 1
        self.concurrency = concurrency or 1
        self.needs_callers_thread = self.concurrency == 1  # a user's GPU code may need this
        self._has_raised = False

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        given = list(map(_as_input, batch))
        try:
            returned = self._function(given) if self._takes_lists else [self._function(given[0])]
        except Exception as error:  # an error in the user's code leaves the requests pending
            log.warning(
                "The model function raised an exception for %s.",
                some(request.key for request in batch),
                exc_info=not self._has_raised,
            )
            self._has_raised = True
            failure = Failure(f"{type(error).__name__}: {explain(error)}")
            return [(request, failure) for request in batch]
        if not isinstance(returned, list | tuple) or len(returned) != len(batch):
            raise InputError(
                "With batch_size, the model's function must return a list with one reply for each "
                f"input. It was given {count(len(batch), 'input')}."
            )
        return [(r, _as_reply(each, r)) for r, each in zip(batch, returned, strict=True)]
