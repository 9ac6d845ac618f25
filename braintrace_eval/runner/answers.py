"""What the model has said in a run. Each reply is saved as it arrives."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Presentation
from braintrace_eval.items import Question
from braintrace_eval.models import Failure, Identity, Reply
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.models.identity import Pin
from braintrace_eval.runner.modes import Steps, Transcript, Turn
from braintrace_eval.runs import RunFolder, SavedReply
from braintrace_eval.runs.replies import SavedTurn

_REFUSALS_OF_ALL = 16
_NEVER_ANSWERED = "it went on calling the viewer after it was told to answer"
_MINUTE = "%Y-%m-%d %H:%M"
_WARN_AT = (1, 10, 100, 1000)


class Answers:
    """The replies that stand, by instance id. A new one is appended to replies.jsonl."""

    def __init__(
        self,
        folder: RunFolder,
        replies: dict[str, SavedReply],
        calls: dict[tuple[str, str], list[Reply]],
        pin: Pin,
        max_tokens: int,
    ) -> None:
        """It starts from the earlier `replies` that still stand, and the calls of the viewer."""
        self._folder, self.replies, self._calls = folder, replies, calls
        self.pin, self.max_tokens = pin, max_tokens
        self.has_replied = any(reply.text is not None for reply in replies.values())
        self._unsaved_refusals: list[SavedReply] = []
        self._warnings = Counter[str]()

    @property
    def identities(self) -> list[Identity]:
        return [reply.identity for reply in self.replies.values()]

    def announce_reuse(self) -> None:
        """Say how many saved replies are reused, and when they were received."""
        reused = [reply for reply in self.replies.values() if reply.status != "no_evidence"]
        if not reused:
            return
        times = sorted(reply.received for reply in reused if reply.received)
        if len(times) < len(reused):
            written = datetime.fromtimestamp(self._folder.replies.path.stat().st_mtime)
            when = f"by {written:{_MINUTE}}"
        else:
            first, last = (f"{time.astimezone():{_MINUTE}}" for time in (times[0], times[-1]))
            when = f"on {first}" if first == last else f"from {first} to {last}"
        replies = "1 saved reply" if len(reused) == 1 else f"{len(reused):,} saved replies"
        log.warning("Reusing %s in %s, received %s.", replies, self._folder.path, when)

    def unanswered(self, questions: Sequence[Question]) -> list[Question]:
        """The questions of each item that still lacks a reply."""
        items = {question.item_id for question in questions if question.id not in self.replies}
        return [question for question in questions if question.item_id in items]

    def _calls_of(self, id_: str, shown: Presentation) -> list[Reply]:
        return self._calls.setdefault((id_, shown.fingerprint), []) if shown.plan.viewable else []

    def transcript_of(self, steps: Steps) -> Transcript:
        return Transcript(self.replies, {id_: self._calls_of(id_, steps[id_]) for id_ in steps})

    def _keep(self, reply: SavedReply) -> SavedReply:
        self._folder.replies.append(reply)
        self.replies[reply.id] = reply
        return reply

    def _warn(self, what: str) -> None:
        self._warnings[what] += 1
        if self._warnings[what] in _WARN_AT:
            log.warning("%d of %d replies so far %s", self._warnings[what], len(self.replies), what)

    def save_those_without_evidence(self, steps: Steps) -> list[SavedReply]:
        return [
            self._keep(SavedReply.to(id_, shown, status="no_evidence"))
            for id_, shown in steps.items()
            if shown.plan.no_evidence and id_ not in self.replies
        ]

    def save(self, turn: Turn, shown: Presentation, result: Reply | Failure) -> SavedReply | None:
        """The instance's answer; or None if the model only called the viewer."""
        id_, answer = turn.instance_id, None
        if isinstance(result, Failure):
            noted = {"status": "rejected", "note": result.reason, **turn.noted}
            return self._note_refusal(SavedReply.to(id_, shown, **noted))
        self.has_replied = True
        self.save_refusals()
        if result.calls and not turn.is_last:
            earlier, fingerprint = self._calls_of(id_, shown), shown.fingerprint
            call = SavedTurn(id=id_, fingerprint=fingerprint, number=len(earlier), reply=result)
            self._folder.turns.append(call)
            earlier.append(result)
        else:
            note = _NEVER_ANSWERED if result.calls else None
            answer = self._keep(SavedReply.to(id_, shown, **vars(result), **turn.noted, note=note))
        if result.finish_reason == CUT_OFF:
            limit = self.max_tokens
            self._warn(f"were cut off at --max-tokens {limit}. A higher one asks for them again.")
        return answer

    def _note_refusal(self, refusal: SavedReply) -> SavedReply:
        """Its conversation goes on, but it is not saved while a setting may be to blame."""
        self.replies[refusal.id] = refusal
        self._unsaved_refusals.append(refusal)
        if self.has_replied:
            self.save_refusals()
        elif len(self._unsaved_refusals) == _REFUSALS_OF_ALL:
            raise InputError(
                f"The server refuses every request ({refusal.note}). Check its filter."
            )
        return refusal

    def save_refusals(self) -> None:
        """Once the model has replied to something, or the run has ended with only a few."""
        while self._unsaved_refusals:
            self._keep(self._unsaved_refusals.pop(0))
            self._warn("met a content filter, and count as wrong. --retry-rejected asks again.")

    def withdraw(self, ids: Iterable[str], presented: Mapping[str, Presentation]) -> None:
        """Marks the replies whose images a server may have dropped, to be asked for again."""
        note = "the server may have dropped some of its images"
        for id_ in presented.keys() & ids:
            shown = presented[id_]
            if id_ in self.replies:
                self._folder.replies.append(SavedReply.to(id_, shown, status="error", note=note))
            if self._calls_of(id_, shown):
                self._folder.turns.append(
                    SavedTurn(id=id_, fingerprint=shown.fingerprint, number=0, reply=None)
                )
