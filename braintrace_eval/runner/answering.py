"""The middle stage: asking the model, with each reply saved as it arrives."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Presentation
from braintrace_eval.feedback import log
from braintrace_eval.models import Budget, Failure, Model, Reply, Request
from braintrace_eval.models.dispatch import Dispatcher, Unanswered
from braintrace_eval.models.dropped_images import (
    NOT_COUNTED,
    ImageCounts,
    ImagesDroppedError,
)
from braintrace_eval.runner.modes import Mode, Steps
from braintrace_eval.runs import RunFolder, SavedReply

_REFUSALS_OF_ALL = 16
_WARN_AT = (1, 10, 100, 1000)


class Answering:
    def __init__(
        self, folder: RunFolder, mode: Mode, max_tokens: int, shared: Container[tuple[str, ...]]
    ) -> None:
        """`shared` holds each set of images that two or more instances are shown."""
        self._shared = shared
        self._folder, self._mode, self._max_tokens = folder, mode, max_tokens
        self.replies: dict[str, SavedReply] = {}  # those that are known to stand
        self._steps_of: dict[str, Steps] = {}  # by the id of each instance that has been sent
        self._on_saved: Callable[[SavedReply], None] = lambda _: None
        self._has_replied = False
        self._early_refusals: list[tuple[str, str]] = []
        self._warnings: Counter[str] = Counter()
        self._image_counts = ImageCounts()
        self._has_warned_of_images = False

    @property
    def images_seem_uncounted(self) -> bool:
        return self._image_counts.ignore_images and not self._image_counts.are_constant

    def _keep(self, reply: SavedReply) -> None:
        self.replies[reply.id] = reply
        self._has_replied |= reply.text is not None
        if reply.usage and not reply.usage.estimated:
            characters = len(reply.system_prompt + reply.prompt)
            self._image_counts.add(reply.usage, characters, len(reply.image_names))

    def _save(self, id_: str, shown: Presentation, **outcome: Any) -> None:
        reply = SavedReply.to(id_, shown, **outcome)
        self._folder.replies.append(reply)
        self._keep(reply)
        self._on_saved(reply)

    def resume(self, standing: Mapping[str, SavedReply]) -> None:
        for reply in standing.values():
            self._keep(reply)

    def _next_requests(self, steps: Steps) -> list[Request]:
        transcript = {id_: self.replies[id_] for id_ in steps if id_ in self.replies}
        requests = []
        for id_, messages in self._mode.next(steps, transcript):
            if id_ not in self._steps_of:
                self._steps_of[id_] = steps
                shown = steps[id_]
                shares = tuple(shown.images) in self._shared
                requests.append(
                    Request(
                        id_, messages, self._max_tokens, volume=shown.volume, shares_images=shares
                    )
                )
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
            self._warn("met a content filter, and count as wrong. --retry-rejected asks again.")
            return
        self._early_refusals.append((id_, why))
        if len(self._early_refusals) >= _REFUSALS_OF_ALL:
            raise InputError(f"The server refuses every request ({why}). Check its filter.")

    def _receive(self, request: Request, result: Reply | Failure) -> list[Request]:
        steps = self._steps_of[request.key]
        if isinstance(result, Failure):
            self._note_refusal(request.key, result.reason)
        else:
            self._save(request.key, steps[request.key], **vars(result))
            if result.finish_reason == "length":
                limit = request.max_tokens
                self._warn(f"were cut off at --max-tokens {limit}. Reasoning models need more.")
        if not self._has_warned_of_images and self._image_counts.ignore_images:
            self._has_warned_of_images = True
            log.warning(NOT_COUNTED)
        return self._next_requests(steps)

    def _withdraw(self, ids: Iterable[str]) -> None:
        for id_ in self.replies.keys() & ids:
            note = "the server may have dropped some of its images"
            self._folder.replies.append(
                SavedReply.to(id_, self._steps_of[id_][id_], status="error", note=note)
            )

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
        try:
            unanswered = dispatcher.ask(self._first_requests(items))
        except ImagesDroppedError as error:
            self._withdraw(error.keys)
            raise
        self._has_replied = True
        for id_, why in self._early_refusals:
            self._note_refusal(id_, why)
        return unanswered
