"""This module is the lm-eval backend `braintrace`, which asks any OpenAI-compatible server."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM

from braintrace_eval.config.settings import RunConfig, Settings
from braintrace_eval.core.errors import IncompleteError, InputError, count
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Selection
from braintrace_eval.evidence.collection import Rendered
from braintrace_eval.items import Question, Reference
from braintrace_eval.models import Decoding, Endpoint, open_model
from braintrace_eval.plugins.requests import TaskRequest
from braintrace_eval.runner.modes import Mode
from braintrace_eval.runner.pipeline import Pipeline
from braintrace_eval.runner.resuming import EarlierReplies
from braintrace_eval.runner.session import Session, Work
from braintrace_eval.runs import RunFolder, SavedReply
from braintrace_eval.runs.config import resolve

_IGNORED_ARGUMENTS = ("batch_size", "max_batch_size", "device", "max_images")
_OTHER_TASK_MESSAGE = "The braintrace backend runs the brainTRACE tasks only."


@cache
def process_folder(cache_folder: Path) -> Path:
    """Return the path of this lm-eval process's own folder under the cache folder.

    It is for replies that have no run folder.
    """
    return cache_folder / "lm-eval" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"


class ChatLM(LM):
    """This lm-eval backend answers requests through the same runner as `braintrace run`.

    The backend learns a task's settings only when that task's requests arrive.
    """

    MULTIMODAL = True
    tokenizer_name = "braintrace"

    def __init__(self, out: str | None = None, **arguments: Any) -> None:
        super().__init__()
        if "api_key" in arguments:
            raise InputError("lm-eval logs its arguments: put the key in BRAINTRACE_MODEL_KEY.")
        if "num_concurrent" in arguments:  # lm-eval's own backends use this name
            arguments["concurrency"] = arguments.pop("num_concurrent")
        self._out = out
        self._given = {k: v for k, v in arguments.items() if k not in _IGNORED_ARGUMENTS}
        if task_settings := Settings.own(self._given).keys() - {"retries", "timeout"}:
            raise InputError(
                f"{min(task_settings)} is a setting of the task. Give it with --metadata."
            )
        config = resolve(self._given)
        if not config.model:
            raise InputError("Name the model, as --model_args model=NAME.")
        Endpoint("model", config.model, config.base_url, api_key_env=config.api_key_env).key()

    def resolve(
        self, settings: Mapping[str, Any], decoding: Mapping[str, Any], folder: RunFolder
    ) -> RunConfig:
        """Build a run's configuration from the task's settings and the backend's arguments.

        `decoding` holds lm-eval's generation arguments. A run that has begun in `folder` supplies
        the settings that are not given.
        """
        asked = {k: v for k, v in decoding.items() if v not in (None, False, []) or v == 0}
        asked = {"max_tokens": asked.pop("max_gen_toks", None)} | asked
        asked.pop("do_sample", None)
        if unknown := asked.keys() - {"max_tokens", "temperature", "reasoning_effort"}:
            raise InputError(
                f"The braintrace backend cannot send the generation argument {min(unknown)}."
            )
        # The task's defaults also arrive as arguments. They must not override recorded settings.
        chosen = {
            name: value for name, value in asked.items() if value != getattr(Decoding(), name)
        }
        config = resolve({**settings, **chosen, **self._given}, folder, resumes=True)
        if config.batch:
            raise InputError(
                "Batch jobs need `braintrace run --batch`. To ask live, add batch=False."
            )
        return config

    def folder(self, settings: Settings) -> RunFolder:
        """Return the run folder that this backend's `out` argument names.

        Without `out`, return a folder for this process, under the cache folder in `settings`.
        """
        return RunFolder(str(self._out or process_folder(settings.cache) / "run"))

    def session(
        self, selection: Selection, decoding: Mapping[str, Any], to_judge: Sequence[Reference]
    ) -> AbstractContextManager[Session]:
        """Return a context that opens and locks the run folder for one lm-eval task's selection.

        Several tasks share the folder, so a task adds its instances to the folder's scope and does
        not replace that scope.
        """
        settings = selection.evidence.settings
        folder, given = self.folder(settings), Settings.own(settings.model_dump(exclude_unset=True))
        work = Work.asking(selection, self.resolve(given, decoding, folder))
        return Session.open(folder, replace(work, scope=None, to_judge=to_judge))

    def _ask(self, requests: list[TaskRequest]) -> Mapping[str, SavedReply]:
        """Get the model's reply to each request, reusing saved replies, and return them by id.

        The task has already rendered the images, and judges the replies later. If any request is
        left without a reply, this raises `IncompleteError`.
        """
        selection, decoding = requests[0].selection, requests[0].args[1]
        questions = [request.question for request in requests]
        presented = {request.question.id: request.presentation for request in requests}

        def render(batch: Sequence[Question]) -> Rendered:
            return Rendered({question.id: presented[question.id] for question in batch}, {})

        with self.session(selection, decoding, to_judge=()) as session:
            path, config = session.folder.path, session.config
            log.warning(
                "Replies go to %s. For a summary, give that folder to `braintrace score`.", path
            )
            model = session.after_collected_results(open_model(config, config))
            session.check_servers(with_judge=False)
            scope = list(dict.fromkeys([*session.saved.scope, *presented]))
            session.begin(scope)
            answers = EarlierReplies(session).reuse(presented)
            pipeline = Pipeline(session, model, Mode(selection.evidence), answers, render)
            pipeline.run(questions, references={})
            session.begin(scope, answers.identities)
        if unanswered := [question for question in questions if question.id not in answers.replies]:
            raise IncompleteError(
                f"There is no reply yet to {count(len(unanswered), 'request')} "
                f"({pipeline.answer_to(unanswered[0]).note}). "
                f"The others are saved: run this again with out={path}."
            )
        return answers.replies

    def generate_until(self, requests: list[TaskRequest], **_: Any) -> list[str]:
        if not all(isinstance(request, TaskRequest) for request in requests):
            raise InputError(_OTHER_TASK_MESSAGE)
        replies = self._ask(requests)
        for request in requests:
            reply = replies[request.question.id]
            request.doc["reply"] = reply.model_dump(
                include={"status", "finish_reason", "model_version", "provider"}
            )
        return [replies[request.question.id].text or "" for request in requests]

    def apply_chat_template(self, chat_history: list[dict[str, str]], **_: Any) -> str:
        return json.dumps(chat_history, ensure_ascii=False)

    def loglikelihood(self, requests: Sequence[object], **_: Any) -> Any:
        raise InputError(_OTHER_TASK_MESSAGE)

    loglikelihood_rolling = loglikelihood
