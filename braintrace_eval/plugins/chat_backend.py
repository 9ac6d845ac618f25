"""`--model braintrace`: any OpenAI-compatible server."""

from collections import Counter
from typing import Any

from braintrace_eval.errors import InputError
from braintrace_eval.evidence.presentation import read_png
from braintrace_eval.feedback import log
from braintrace_eval.models import Budget, ChatClient, Endpoint, RejectedError, dispatch
from braintrace_eval.models.openai_chat import with_images
from braintrace_eval.plugins.backend import ResumableLM, process_folder
from braintrace_eval.plugins.requests import Request
from braintrace_eval.runs import ModelOptions, RunFolder, RunInfo
from braintrace_eval.scoring import make_judge
from braintrace_eval.settings import Settings

CONCURRENCY = 8

_REFUSALS_OF_ALL = 16
_WARN_AT = (1, 10, 100, 1000)
_FROM_LM_EVAL = ("batch_size", "max_batch_size", "device", "max_images")


class ServerLM(ResumableLM):
    def __init__(
        self, options: ModelOptions, settings: Settings, folder: RunFolder, budget: Budget
    ) -> None:
        super().__init__()
        self._options, self.folder = options, folder
        self._endings: Counter[str] = Counter()
        self._has_replied = False
        self._early_refusals: list[tuple[Request, str]] = []
        self._client = ChatClient(
            Endpoint("model", options.model, options.base_url),
            retries=settings.retries,
            timeout=settings.timeout,
            temperature=options.temperature,
            reasoning_effort=options.reasoning_effort,
            budget=budget,
        )

    def _warn(self, what: str) -> None:
        self._endings[what] += 1
        if self._endings[what] in _WARN_AT:
            log.warning("%d of %d replies so far %s", self._endings[what], len(self.replies), what)

    def _note_refusal(self, request: Request, why: str) -> None:
        """Refusals wait for a first reply: if none comes, the fault is a setting's."""
        if self._has_replied:
            self.save(request, status="rejected", note=why)
            self._warn("were refused by the server, and count as wrong. replies.jsonl says why.")
            return
        self._early_refusals.append((request, why))
        if len(self._early_refusals) >= _REFUSALS_OF_ALL:
            raise InputError(f"The server refuses every request ({why}). Check its limits.")

    def _send(self, request: Request) -> None:
        shown, limit = request.presentation, self._options.max_tokens
        messages = with_images(shown.system_prompt, shown.prompt, [*map(read_png, shown.images)])
        try:
            completion = self._client.complete(messages, limit)
        except RejectedError as refusal:
            self._note_refusal(request, str(refusal))
            return
        self._has_replied = True
        self.save(request, **vars(completion))
        if completion.finish_reason == "length":
            self._warn(f"were cut off at --max-tokens {limit}. Reasoning models need more.")

    def ask(self, requests: dict[str, Request]) -> dict[str, str]:
        concurrency = self._options.concurrency or CONCURRENCY
        self._has_replied = any(reply.text is not None for reply in self.replies.values())
        undone = dispatch(
            list(requests), lambda id_: self._send(requests[id_]), concurrency, "Asking"
        )
        self._has_replied = True
        for request, why in self._early_refusals:
            self._note_refusal(request, why)
        return undone


class ChatLM(ResumableLM):
    """The face that plain `lm_eval` makes. The task's settings only arrive with its requests."""

    def __init__(self, out: str | None = None, **arguments: Any) -> None:
        super().__init__()
        if "api_key" in arguments:
            raise InputError("lm-eval logs its arguments: put the key in BRAINTRACE_MODEL_KEY.")
        if "num_concurrent" in arguments:  # its name in lm-eval's own backends
            arguments["concurrency"] = arguments.pop("num_concurrent")
        self._out = out
        self._network = {k: arguments.pop(k) for k in ("retries", "timeout") if k in arguments}
        self._given = {k: v for k, v in arguments.items() if k not in _FROM_LM_EVAL}
        options = ModelOptions.resolve(**self._given)
        Endpoint("model", options.model, options.base_url).key()

    def _options(self, requests: list[Request]) -> ModelOptions:
        if not all(isinstance(request, Request) for request in requests):
            raise InputError("The braintrace backend runs the brainTRACE tasks only.")
        asked = {
            k: v for k, v in requests[0].args[1].items() if v not in (None, False, []) or v == 0
        }
        asked = {"max_tokens": asked.pop("max_gen_toks", None)} | asked
        asked.pop("do_sample", None)
        if unknown := asked.keys() - {"max_tokens", "temperature", "reasoning_effort"}:
            raise InputError(
                f"The braintrace backend cannot send the generation argument {min(unknown)}."
            )
        return ModelOptions.resolve(**asked | self._given)

    def generate_until(self, requests: list[Request], **_: Any) -> list[str]:
        options, selection = self._options(requests), requests[0].selection
        settings = Settings.resolve(**dict(selection.evidence.settings) | self._network)
        folder = RunFolder(str(self._out or process_folder(settings.cache) / "run"))
        log.warning("Replies go to %s. `braintrace score` on it writes the summary.", folder.path)
        info = RunInfo.of(
            selection.condition, selection.items, settings, make_judge(settings), options
        )
        with folder.locked():
            folder.admit(info, None, folder.records())
            ids = [request.doc["id"] for request in requests]
            folder.begin(info, list(dict.fromkeys([*folder.scope(), *ids])))
            budget = Budget(
                options.prices, options.max_cost, folder.usage.read(), folder.usage.append
            )
            return ServerLM(options, settings, folder, budget).generate_until(requests)
