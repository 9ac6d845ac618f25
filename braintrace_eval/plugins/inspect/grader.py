"""This module uses the model in Inspect's grader role as the BrainTRACE judge.

The judge's prompt, its retries and the parsing of its verdicts are the same as in a run.
"""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from anyio import from_thread
from inspect_ai import model as inspect
from inspect_ai.util import JSONSchema

from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.items import ItemList
from braintrace_eval.models import Budget, Failure, Model, Reply, Request
from braintrace_eval.models.endpoint import without_keys
from braintrace_eval.models.identity import without_inspect_prefix
from braintrace_eval.models.model import Response
from braintrace_eval.runs.inspect_logs import read_output
from braintrace_eval.scoring import Judge, make_judge
from braintrace_eval.scoring.judge.backends import (
    JudgeModel,
    decoding_of_judge,
    is_default_judge,
    served_judge,
)
from braintrace_eval.scoring.judge.model_judge import ModelJudge

ROLE = "grader"


def _inline_definitions(node: Any, definitions: dict[str, Any]) -> Any:
    """Return a JSON schema with $ref replaced by its definition, because Inspect drops $defs.

    Only nested objects are searched: a $ref inside a list is left as it is.
    """
    if not isinstance(node, dict):
        return node
    resolved = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    return {k: _inline_definitions(v, definitions) for k, v in resolved.items() if k != "$defs"}


class _Grader(JudgeModel, Model):
    """This adapter lets the judge send its requests to the model in Inspect's grader role.

    It must be called on a worker thread of Inspect's event loop.
    """

    needs_callers_thread = True

    def __init__(self, model: inspect.Model) -> None:
        self._model, self.name = model, without_inspect_prefix(str(model))
        self.server = f"Inspect {model} {model.api.base_url}"
        self._effort, self.max_tokens = decoding_of_judge(self.name)

    def open(self) -> Model:
        return self

    def _config(self, request: Request) -> inspect.GenerateConfig:
        """Build the generation settings for a judge's request.

        Any setting that the user has made on the grader role overrides ours.
        """
        schema = request.schema or {}
        whole = JSONSchema.model_validate(_inline_definitions(schema, schema.get("$defs", {})))
        ours = {
            "max_tokens": request.max_tokens,
            "response_schema": inspect.ResponseSchema(name="reply", json_schema=whole, strict=True),
            **({"reasoning_effort": self._effort} if self._effort else {"temperature": 0}),
        }
        return inspect.GenerateConfig.model_validate(ours).merge(self._model.config)

    def _ask(self, request: Request) -> Reply | Failure:
        kinds = {"system": inspect.ChatMessageSystem, "user": inspect.ChatMessageUser}
        messages = [kinds[message.role](content=message.text) for message in request.messages]
        try:
            output = from_thread.run(
                partial(self._model.generate, messages, config=self._config(request))
            )
        except Exception as error:  # any provider's error, after Inspect's own retries
            return Failure(without_keys(explain(error))[:300], "limit")
        return read_output(output)

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        return [(request, self._ask(request)) for request in batch]


class Judges:
    """This class provides the judge that all the samples of an Inspect task share.

    The judge is the grader role if there is one, and otherwise the judge that `braintrace run`
    would use. Sharing it means that its trial runs once, and that every verdict must come from the
    same model.
    """

    def __init__(self, settings: Settings, items: ItemList) -> None:
        self._settings, self._items = settings, items
        self._made: dict[str | None, Judge] = {}  # a task can be run again with another role
        self._tried: dict[Judge, InputError | None] = {}
        self._trying = threading.Lock()

    def _make(self, grader: _Grader | None) -> Judge:
        settings, references = self._settings, self._items.references
        if grader:
            return ModelJudge(settings, references, model=grader)
        return make_judge(settings, references)

    def current(self) -> Judge:
        """Return the judge for the current evaluation, and create it on first use."""
        grader = _Grader(inspect.get_model(role=ROLE)) if ROLE in inspect.model_roles() else None
        key = grader.server if grader else None
        if key not in self._made:
            self._made[key] = self._make(grader)
        return self._made[key]

    def refuse_unless_named(self) -> None:
        """Raise an `InputError` unless there is a usable judge for the open-ended answers.

        The default judge counts only for the released item list. A hosted judge needs its key.
        """
        if ROLE in inspect.model_roles():
            return
        served, is_released = served_judge(self._settings), self._items.origin == "released"
        is_unasked = is_default_judge(self._settings) and not is_released
        if is_unasked or (served and served.endpoint.missing_key_message):
            default = "set OPENAI_API_KEY for the default one" if is_released else "-T judge=NAME"
            raise InputError(
                "The open-ended answers need a judge. Give --model-role grader=PROVIDER/NAME, "
                f"{default}, or give -T judge=none."
            )

    def check(self, judge: Judge) -> None:
        """Run a judge's trial, or reuse its result, and raise `InputError` if it is refused.

        The trial runs once for each judge. Call this on a worker thread.
        """
        with self._trying:
            if judge not in self._tried:
                try:
                    judge.check(Budget())
                    self._tried[judge] = None
                except InputError as refusal:
                    self._tried[judge] = refusal
        if failure := self._tried[judge]:
            raise InputError(str(failure))
