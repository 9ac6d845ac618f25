"""A user's Python function as the model."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from braintrace_eval.errors import InputError, explain
from braintrace_eval.evidence import ModelInput
from braintrace_eval.evidence.cached_images import open_png
from braintrace_eval.feedback import log
from braintrace_eval.files import well_formed
from braintrace_eval.models.concurrency import concurrently
from braintrace_eval.models.model import Failure, Reply, Request, Response

ModelFunction = Callable[[ModelInput], str]


class FunctionModel:
    def __init__(self, function: ModelFunction, concurrency: int | None) -> None:
        self._function, self.concurrency = function, concurrency or 1
        self._has_raised = False

    def cannot_take(self, images: int) -> str | None:
        return None

    def close(self) -> None:
        pass

    def _call(self, request: Request) -> Reply | Failure:
        system, user = request.messages
        volume = np.load(request.volume) if request.volume else None
        given = ModelInput(system.text, user.text, list(map(open_png, user.images)), volume)
        try:
            text = self._function(given)
        except Exception as error:  # the user's code: its failure is pending, never an answer
            log.warning("The model raised for %s.", request.key, exc_info=not self._has_raised)
            self._has_raised = True
            return Failure(f"{type(error).__name__}: {explain(error)}")
        if not isinstance(text, str):
            raise InputError(f"The model's function must return text, not {type(text).__name__}.")
        return Reply(text=well_formed(text))

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        return concurrently(self._call, requests, self.concurrency)
