"""lm-eval backends that save each reply to a run folder as it arrives, and resume from it."""

import json
import os
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM

from braintrace_eval.errors import BrainTraceError, IncompleteError, InputError, explain
from braintrace_eval.evidence import ModelInput
from braintrace_eval.feedback import log, progress
from braintrace_eval.files import well_formed
from braintrace_eval.models import RequestFailedError, dispatch
from braintrace_eval.models.endpoint import without_keys
from braintrace_eval.plugins.requests import Request
from braintrace_eval.runs import ModelOptions, RunFolder, SavedReply

ModelFunction = Callable[[ModelInput], str]

_AUTOMATIC_BATCH = 64


@cache
def process_folder(cache_folder: Path) -> Path:
    """Where this `lm_eval` process keeps replies that have no other home."""
    return cache_folder / "lm-eval" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"


class ResumableLM(LM):
    """The caller holds the folder's lock, and has checked its settings."""

    MULTIMODAL = True
    tokenizer_name = "braintrace"
    folder: RunFolder

    def __init__(self) -> None:
        super().__init__()
        self.replies: dict[str, SavedReply] = {}
        self.failures: dict[str, str] = {}

    def ask(self, requests: dict[str, Request]) -> dict[str, str]:
        """Calls `save` for each reply. Returns why any request has none."""
        raise NotImplementedError

    def save(self, request: Request, **outcome: Any) -> None:
        shown = request.presentation
        reply = SavedReply(
            id=request.doc["id"],
            fingerprint=shown.fingerprint,
            system_prompt=shown.system_prompt,
            prompt=shown.prompt,
            image_names=shown.image_names,
            **outcome,
        )
        self.folder.replies.append(reply)
        self.replies[reply.id] = reply

    def generate_until(self, requests: list[Request], **_: Any) -> list[str]:
        saved = {reply.id: reply for reply in self.folder.replies.read()}
        unanswered, stale = {}, 0
        for request in requests:
            id_, shown = request.doc["id"], request.presentation
            reply = saved.get(id_)
            is_current = reply and reply.fingerprint == shown.fingerprint
            if reply and is_current and reply.status != "error":
                self.replies[id_] = reply
            elif shown.plan.no_evidence:
                self.save(request, status="no_evidence")
            else:
                if reply and not is_current:  # so that `score` cannot take the old one
                    stale += reply.text is not None
                    self.save(request, status="error", note="its input has changed")
                    del self.replies[id_]
                unanswered[id_] = request
        if stale:
            log.warning("The input of %d saved replies has changed: asking again.", stale)
        self.failures = self.ask(unanswered) if unanswered else {}
        if self.failures:
            raise IncompleteError(
                f"{len(self.failures):,} requests have no reply yet "
                f"({next(iter(self.failures.values()))}). The others are saved: "
                f"run this again with out={self.folder.path}."
            )
        for request in requests:
            reply = self.replies[request.doc["id"]]
            request.doc["reply"] = reply.model_dump(include={"status", "finish_reason"})
        return [self.replies[request.doc["id"]].text or "" for request in requests]

    def apply_chat_template(self, chat_history: list[dict[str, str]], **_: Any) -> Any:
        return json.dumps(chat_history, ensure_ascii=False)

    def loglikelihood(self, requests: Sequence[object], **_: Any) -> Any:
        raise InputError("The braintrace backend runs the brainTRACE tasks only.")

    loglikelihood_rolling = loglikelihood


class FunctionLM(ResumableLM):
    def __init__(self, function: ModelFunction, options: ModelOptions, folder: RunFolder) -> None:
        super().__init__()
        self._function, self._concurrency, self.folder = function, options.concurrency or 1, folder
        self._has_failed = False

    def _call(self, request: Request) -> None:
        model_input = request.presentation.load()
        try:
            text = self._function(model_input)
        except Exception as error:  # the user's code: its failure is pending, never an answer
            log.warning(
                "The model raised for %s.", request.doc["id"], exc_info=not self._has_failed
            )
            self._has_failed = True
            raise RequestFailedError(f"{type(error).__name__}: {explain(error)}") from error
        if not isinstance(text, str):
            raise InputError(f"The model's function must return text, not {type(text).__name__}.")
        self.save(request, text=well_formed(text))

    def ask(self, requests: dict[str, Request]) -> dict[str, str]:
        return dispatch(
            list(requests), lambda id_: self._call(requests[id_]), self._concurrency, "Asking"
        )


class WrappedLM(ResumableLM):
    """Any other lm-eval backend, fed one batch at a time so that a crash loses one at most."""

    def __init__(self, options: ModelOptions, folder: RunFolder) -> None:
        from lm_eval.api.registry import get_model
        from lm_eval.utils import simple_parse_args_string

        super().__init__()
        self.folder = folder
        try:
            backend = get_model(options.backend)
            arguments = simple_parse_args_string(options.model_args)
            self._is_api = any(cls.__name__ == "TemplateAPI" for cls in backend.__mro__)
            defaults: dict[str, Any] = {"model" if self._is_api else "pretrained": options.model}
            if options.backend.startswith("hf"):
                defaults["device"] = ""  # unnamed: a GPU if there is one
            self.lm = backend(**defaults | arguments)
        except Exception as error:  # any backend's own errors, a missing package among them
            raise InputError(
                f"Cannot start the backend {options.backend}: {explain(error)[:300]} "
                "(hf and hf-multimodal need the extra [hf])."
            ) from error
        self.MULTIMODAL = getattr(self.lm, "MULTIMODAL", False)
        batch = str(arguments.get("batch_size", 1))
        self._batch = max(
            int(batch) if batch.isdigit() else _AUTOMATIC_BATCH, arguments.get("num_concurrent", 1)
        )

    def apply_chat_template(self, chat_history: list[dict[str, str]], **how: Any) -> Any:
        return self.lm.apply_chat_template(chat_history, **how)

    def ask(self, requests: dict[str, Request]) -> dict[str, str]:
        waiting = list(requests.values())
        with progress("Asking", len(waiting), "request") as bar:
            for start in range(0, len(waiting), self._batch):
                batch = waiting[start : start + self._batch]
                try:
                    texts = self.lm.generate_until(batch, disable_tqdm=True)
                except BrainTraceError:
                    raise
                except Exception as error:  # any backend's own errors
                    log.warning("The backend failed on %s.", batch[0].doc["id"], exc_info=True)
                    reason = without_keys(f"{type(error).__name__}: {explain(error)[:300]}")
                    self.failures |= {request.doc["id"]: reason for request in batch}
                    if len(self.failures) >= max(3 * self._batch, start // 2):
                        return dict.fromkeys(requests.keys() - self.replies.keys(), reason)
                    continue
                for request, text in zip(batch, texts, strict=True):
                    if self._is_api and not text:  # how those backends report a garbled reply
                        self.failures[request.doc["id"]] = "the backend gave no text"
                    else:
                        self.save(request, text=well_formed(text), parameters=request.args[1])
                bar.update(len(batch))
        return self.failures
