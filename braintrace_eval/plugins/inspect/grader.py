"""Inspect's grader role as our judge, so that the prompt, retries and reading are the same."""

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


def _without_references(node: Any, definitions: dict[str, Any]) -> Any:
    """Inspect drops a schema's $defs."""
    if not isinstance(node, dict):
        return node
    own = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    return {k: _without_references(v, definitions) for k, v in own.items() if k != "$defs"}


class _Grader(JudgeModel, Model):
    """The grader role, as a judge's model. It is called on a worker thread of Inspect's loop."""

    needs_callers_thread = True

    def __init__(self, model: inspect.Model) -> None:
        self._model, self.name = model, without_inspect_prefix(str(model))
        self.server = f"Inspect {model} {model.api.base_url}"
        self._effort, self.max_tokens = decoding_of_judge(self.name)

    def open(self) -> Model:
        return self

    def _config(self, request: Request) -> inspect.GenerateConfig:
        """What the user has set on the role wins."""
        schema = request.schema or {}
        whole = JSONSchema.model_validate(_without_references(schema, schema.get("$defs", {})))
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
        except Exception as error:  # any provider's own, once Inspect's retries are spent
            return Failure(without_keys(explain(error))[:300], "limit")
        return read_output(output)

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        return [(request, self._ask(request)) for request in batch]


class Judges:
    """The grader role if there is one; else the judge that `braintrace run` would take.

    Samples share one, so that it is tried once, and is held to one model.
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
        grader = _Grader(inspect.get_model(role=ROLE)) if ROLE in inspect.model_roles() else None
        key = grader.server if grader else None
        if key not in self._made:
            self._made[key] = self._make(grader)
        return self._made[key]

    def refuse_unless_named(self) -> None:
        """Raises if written answers have no judge that the user wants and can reach."""
        if ROLE in inspect.model_roles():
            return
        served, is_released = served_judge(self._settings), self._items.origin == "released"
        is_unasked = is_default_judge(self._settings) and not is_released
        if is_unasked or (served and served.endpoint.lack_of_key):
            default = "set OPENAI_API_KEY for the default one" if is_released else "-T judge=NAME"
            raise InputError(
                "The written answers need a judge. Give --model-role grader=PROVIDER/NAME, "
                f"{default}, or give -T judge=none."
            )

    def check(self, judge: Judge) -> None:
        """On a worker thread. Each sample meets the outcome of the one trial."""
        with self._trying:
            if judge not in self._tried:
                try:
                    judge.check(Budget())
                    self._tried[judge] = None
                except InputError as refusal:
                    self._tried[judge] = refusal
        if failure := self._tried[judge]:
            raise InputError(str(failure))
