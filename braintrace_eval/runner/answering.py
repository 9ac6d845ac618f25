"""The middle stage: asking the model, with each reply saved as it arrives."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from braintrace_eval.errors import InputError
from braintrace_eval.evidence import Presentation
from braintrace_eval.models import Budget, Failure, Model, Reply, Request
from braintrace_eval.models.dispatch import Dispatcher, Unanswered
from braintrace_eval.models.dropped_images import ImagesDroppedError
from braintrace_eval.models.identity import Pin
from braintrace_eval.progress import log
from braintrace_eval.runner.modes import Mode, Steps, Transcript, Turn
from braintrace_eval.runs import RunFolder, SavedReply
from braintrace_eval.runs.replies import SavedTurn, turns_in

_REFUSALS_OF_ALL = 16
_HISTORY_CHANGED = "an earlier step of the conversation has changed"
_NEVER_ANSWERED = "it went on calling the viewer after it was told to answer"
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
        self._last_turn: dict[str, Turn] = {}  # likewise, without its messages
        self._calls = turns_in(folder.turns.read())
        self._on_saved: Callable[[SavedReply], None] = lambda _: None
        self._has_replied = False
        self._early_refusals: list[tuple[str, str]] = []
        self._warnings: Counter[str] = Counter()

    def _keep(self, reply: SavedReply) -> None:
        self.replies[reply.id] = reply
        self._has_replied |= reply.text is not None

    def _save(self, id_: str, shown: Presentation, **outcome: Any) -> None:
        reply = SavedReply.to(id_, shown, **outcome)
        self._folder.replies.append(reply)
        self._keep(reply)
        self._on_saved(reply)

    def resume(self, standing: Mapping[str, SavedReply], items: Iterable[Steps]) -> None:
        outdated = {
            id_: steps[id_] for steps in items for id_ in self._mode.outdated(steps, standing)
        }
        for id_, shown in outdated.items():
            self._folder.replies.append(
                SavedReply.to(id_, shown, status="error", note=_HISTORY_CHANGED)
            )
        if outdated:
            log.warning("Asking again about %d saved replies: %s.", len(outdated), _HISTORY_CHANGED)
        for reply in (reply for reply in standing.values() if reply.id not in outdated):
            self._keep(reply)

    def _calls_of(self, id_: str, shown: Presentation) -> list[Reply]:
        return self._calls[id_, shown.fingerprint] if shown.plan.viewable else []

    def _next_requests(self, steps: Steps) -> list[Request]:
        calls = {id_: self._calls_of(id_, shown) for id_, shown in steps.items()}
        requests = []
        for turn in self._mode.next(steps, Transcript(self.replies, calls)):
            id_, shown = turn.instance_id, steps[turn.instance_id]
            if id_ in self._last_turn and self._last_turn[id_].number == turn.number:
                continue
            self._steps_of[id_], self._last_turn[id_] = steps, turn._replace(messages=())
            requests.append(
                Request(
                    id_,
                    turn.messages,
                    self._max_tokens,
                    volume=shown.volume,
                    shares_images=turn.is_continued or tuple(shown.images) in self._shared,
                    tool=turn.tool,
                    must_answer=turn.must_answer,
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
            self._save(
                id_,
                self._steps_of[id_][id_],
                status="rejected",
                note=why,
                **self._last_turn[id_].noted,
            )
            self._warn("met a content filter, and count as wrong. --retry-rejected asks again.")
            return
        self._early_refusals.append((id_, why))
        if len(self._early_refusals) >= _REFUSALS_OF_ALL:
            raise InputError(f"The server refuses every request ({why}). Check its filter.")

    def _save_calls(self, id_: str, shown: Presentation, reply: Reply) -> None:
        earlier = self._calls_of(id_, shown)
        turn = SavedTurn(id=id_, fingerprint=shown.fingerprint, number=len(earlier), reply=reply)
        self._folder.turns.append(turn)
        earlier.append(reply)
        self._has_replied = True

    def _note_reply(self, request: Request, reply: Reply) -> None:
        id_, turn = request.key, self._last_turn[request.key]
        if reply.calls and not turn.is_last:
            self._save_calls(id_, self._steps_of[id_][id_], reply)
        else:
            note = _NEVER_ANSWERED if reply.calls else None
            self._save(id_, self._steps_of[id_][id_], **vars(reply), **turn.noted, note=note)
        if reply.finish_reason == "length":
            limit = request.max_tokens
            self._warn(f"were cut off at --max-tokens {limit}. A higher one asks for them again.")

    def _receive(self, request: Request, result: Reply | Failure) -> list[Request]:
        steps = self._steps_of[request.key]
        if isinstance(result, Failure):
            self._note_refusal(request.key, result.reason)
        else:
            self._note_reply(request, result)
        return self._next_requests(steps)

    def _withdraw(self, ids: Iterable[str]) -> None:
        for id_ in self._steps_of.keys() & ids:
            shown, note = self._steps_of[id_][id_], "the server may have dropped some of its images"
            if id_ in self.replies:
                self._folder.replies.append(SavedReply.to(id_, shown, status="error", note=note))
            if self._calls_of(id_, shown):
                self._folder.turns.append(
                    SavedTurn(id=id_, fingerprint=shown.fingerprint, number=0, reply=None)
                )

    def ask(
        self,
        model: Model,
        pin: Pin,
        budget: Budget,
        items: Iterable[Steps],
        on_saved: Callable[[SavedReply], None],
    ) -> Unanswered:
        self._on_saved = on_saved
        dispatcher = Dispatcher(
            model, "model", budget, self._receive, has_replied=self._has_replied, pin=pin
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
