"""This module keeps the model's replies during a run, and saves each reply as it arrives."""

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

_MAX_INITIAL_REFUSALS = 16
_NEVER_ANSWERED = "it went on calling the viewer after it was told to answer"
_TIME_FORMAT = "%Y-%m-%d %H:%M"
_WARN_AT = (1, 10, 100, 1000)


def saved_replies(number: int) -> str:
    """Format a number of saved replies for a message, in the singular or the plural."""
    return "1 saved reply" if number == 1 else f"{number:,} saved replies"


class Answers:
    """This holds a run's valid replies by instance id, and appends new replies to replies.jsonl."""

    def __init__(
        self,
        folder: RunFolder,
        replies: dict[str, SavedReply],
        calls: dict[tuple[str, str], list[Reply]],
        pin: Pin,
        max_tokens: int,
    ) -> None:
        """Start from the earlier replies that are still valid, and the saved viewer calls."""
        self._folder, self.replies, self._calls = folder, replies, calls
        self.pin, self.max_tokens = pin, max_tokens
        self.has_replied = any(reply.text is not None for reply in replies.values())
        self._unsaved_refusals: list[SavedReply] = []
        self._warnings = Counter[str]()

    @property
    def identities(self) -> list[Identity]:
        return [reply.identity for reply in self.replies.values()]

    def announce_reuse(self) -> None:
        """Log how many saved replies this run reuses, if any, and when they were received."""
        reused = [reply for reply in self.replies.values() if reply.status != "no_evidence"]
        if not reused:
            return
        times = sorted(reply.received for reply in reused if reply.received)
        if len(times) < len(reused):
            written = datetime.fromtimestamp(self._folder.replies.path.stat().st_mtime)
            when = f"by {written:{_TIME_FORMAT}}"
        else:
            first, last = (f"{time.astimezone():{_TIME_FORMAT}}" for time in (times[0], times[-1]))
            when = f"on {first}" if first == last else f"from {first} to {last}"
        replies = saved_replies(len(reused))
        log.warning("Reusing %s in %s, received %s.", replies, self._folder.path, when)

    def unanswered(self, questions: Sequence[Question]) -> list[Question]:
        """Return those of the given questions whose item still has a question without a reply.

        All the steps of a case are returned, even if only one step lacks a reply.
        """
        items = {question.item_id for question in questions if question.id not in self.replies}
        return [question for question in questions if question.item_id in items]

    def _calls_of(self, id_: str, shown: Presentation) -> list[Reply]:
        return self._calls.setdefault((id_, shown.fingerprint), []) if shown.plan.viewable else []

    def transcript_of(self, steps: Steps) -> Transcript:
        """Return the replies and viewer calls that are saved for one item's instances."""
        return Transcript(self.replies, {id_: self._calls_of(id_, steps[id_]) for id_ in steps})

    def _keep(self, reply: SavedReply) -> SavedReply:
        self._folder.replies.append(reply)
        self.replies[reply.id] = reply
        return reply

    def _warn(self, what: str) -> None:
        """Count one occurrence of the described problem, and warn at 1, 10, 100 and 1,000."""
        self._warnings[what] += 1
        if self._warnings[what] in _WARN_AT:
            log.warning("%d of %d replies so far %s", self._warnings[what], len(self.replies), what)

    def save_no_evidence(self, steps: Steps) -> list[SavedReply]:
        """Save a `no_evidence` entry for each of an item's instances that has no image to show.

        Instances that already have an entry are skipped. Return the new entries.
        """
        return [
            self._keep(SavedReply.to(id_, shown, status="no_evidence"))
            for id_, shown in steps.items()
            if shown.plan.no_evidence and id_ not in self.replies
        ]

    def save(self, turn: Turn, shown: Presentation, result: Reply | Failure) -> SavedReply | None:
        """Save the result of a request, and return the instance's answer if there is one yet.

        The result is None if the model only called the viewer.
        """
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
            self._warn(f"were cut off at --max-tokens {limit}. Raise it to ask for them again.")
        return answer

    def _note_refusal(self, refusal: SavedReply) -> SavedReply:
        """Record a content filter's refusal of a request, and return the refusal.

        The refusal is not saved until the model has replied to something, because a wrong setting
        may be the cause. The conversation continues in the meantime. Raise `InputError` if 16
        requests are refused before any reply.
        """
        self.replies[refusal.id] = refusal
        self._unsaved_refusals.append(refusal)
        if self.has_replied:
            self.save_refusals()
        elif len(self._unsaved_refusals) == _MAX_INITIAL_REFUSALS:
            raise InputError(
                f"The server refuses every request ({refusal.note}). Check its filter."
            )
        return refusal

    def save_refusals(self) -> None:
        """Save the content filter's refusals that were held back.

        Call this once the model has replied to something, or the run has ended with few refusals.
        """
        while self._unsaved_refusals:
            self._keep(self._unsaved_refusals.pop(0))
            self._warn("met a content filter, and count as incorrect. --retry-rejected asks again.")

    def withdraw(self, ids: Iterable[str], presented: Mapping[str, Presentation]) -> None:
        """Withdraw the saved replies and viewer calls of these instances, so they are asked again.

        Call this when a server may have dropped their images. Ids not in `presented` are ignored.
        """
        note = "the server may have dropped some of its images"
        for id_ in presented.keys() & ids:
            shown = presented[id_]
            if id_ in self.replies:
                self._folder.replies.append(SavedReply.to(id_, shown, status="error", note=note))
            if self._calls_of(id_, shown):
                self._folder.turns.append(
                    SavedTurn(id=id_, fingerprint=shown.fingerprint, number=0, reply=None)
                )
