"""The middle stage: asking the model, with each reply saved as it arrives."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Presentation
from braintrace_eval.feedback import log
from braintrace_eval.models import Budget, Failure, Model, Reply, Request
from braintrace_eval.models.dispatch import Dispatcher, Unanswered
from braintrace_eval.runner.modes import Mode, Steps
from braintrace_eval.runs import RunFolder, SavedReply

_REFUSALS_OF_ALL = 16
_WARN_AT = (1, 10, 100, 1000)


class Answering:
    def __init__(self, folder: RunFolder, mode: Mode, max_tokens: int) -> None:
        self._folder, self._mode, self._max_tokens = folder, mode, max_tokens
        latest = {reply.id: reply for reply in folder.replies.read()}
        self.earlier = {id_: reply for id_, reply in latest.items() if reply.status != "error"}
        self.replies: dict[str, SavedReply] = {}  # those that are known to be current
        self._steps_of: dict[str, Steps] = {}  # by the id of each instance that has been sent
        self._on_saved: Callable[[SavedReply], None] = lambda _: None
        self._has_replied = False
        self._early_refusals: list[tuple[str, str]] = []
        self._warnings: Counter[str] = Counter()

    def _write(self, id_: str, shown: Presentation, **outcome: Any) -> SavedReply:
        reply = SavedReply(
            id=id_,
            fingerprint=shown.fingerprint,
            system_prompt=shown.system_prompt,
            prompt=shown.prompt,
            image_names=shown.image_names,
            **outcome,
        )
        self._folder.replies.append(reply)
        return reply

    def _save(self, id_: str, shown: Presentation, **outcome: Any) -> None:
        self.replies[id_] = self._write(id_, shown, **outcome)
        self._on_saved(self.replies[id_])

    def resume(self, presented: Mapping[str, Presentation]) -> None:
        """Takes up each earlier reply whose input is still the one in `presented`."""
        changed = 0
        for id_ in presented.keys() & self.earlier.keys():
            if self.earlier[id_].fingerprint == presented[id_].fingerprint:
                self.replies[id_] = self.earlier[id_]
            else:  # marked, so that `score` cannot take the old one
                self._write(id_, presented[id_], status="error", note="its input has changed")
                changed += self.earlier[id_].text is not None
        if changed:
            log.warning("The input of %d saved replies has changed: asking again.", changed)
        self._has_replied = any(reply.text is not None for reply in self.replies.values())

    def _next_requests(self, steps: Steps) -> list[Request]:
        transcript = {id_: self.replies[id_] for id_ in steps if id_ in self.replies}
        requests = []
        for id_, messages in self._mode.next(steps, transcript):
            if id_ not in self._steps_of:
                self._steps_of[id_] = steps
                requests.append(Request(id_, messages, self._max_tokens, volume=steps[id_].volume))
        return requests

    def _first_requests(self, items: Iterable[Steps]) -> Iterator[Request]:
        for steps in items:
            for id_, shown in steps.items():
                if shown.plan.no_evidence and id_ not in self.replies:
                    self._save(id_, shown, status="no_evidence")
            yield from self._next_requests(steps)

    def _warn(self, what: str) -> None:
        self._warnings[what] += 1
        if self._warnings[what] in _WARN_AT:
            log.warning("%d of %d replies so far %s", self._warnings[what], len(self.replies), what)

    def _note_refusal(self, id_: str, why: str) -> None:
        """Refusals wait for a first reply: if none comes, the fault is a setting's."""
        if self._has_replied:
            self._save(id_, self._steps_of[id_][id_], status="rejected", note=why)
            self._warn("were refused by the server, and count as wrong. replies.jsonl says why.")
            return
        self._early_refusals.append((id_, why))
        if len(self._early_refusals) >= _REFUSALS_OF_ALL:
            raise InputError(f"The server refuses every request ({why}). Check its limits.")

    def _receive(self, request: Request, result: Reply | Failure) -> list[Request]:
        steps = self._steps_of[request.key]
        if isinstance(result, Failure):
            self._note_refusal(request.key, result.reason)
        else:
            self._has_replied = True
            self._save(request.key, steps[request.key], **vars(result))
            if result.finish_reason == "length":
                limit = request.max_tokens
                self._warn(f"were cut off at --max-tokens {limit}. Reasoning models need more.")
        return self._next_requests(steps)

    def ask(
        self,
        model: Model,
        budget: Budget,
        items: Iterable[Steps],
        on_saved: Callable[[SavedReply], None],
    ) -> Unanswered:
        self._on_saved = on_saved
        dispatcher = Dispatcher(
            model, "model", budget, self._receive, has_replied=self._has_replied
        )
        unanswered = dispatcher.ask(self._first_requests(items))
        self._has_replied = True
        for id_, why in self._early_refusals:
            self._note_refusal(id_, why)
        return unanswered
