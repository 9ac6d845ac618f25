"""Which saved replies still stand: those whose words and pixels would be the same."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from braintrace_eval.evidence import Presentation
from braintrace_eval.models import Identity, ModelOptions
from braintrace_eval.models.identity import Pin
from braintrace_eval.progress import log
from braintrace_eval.runs import RunFolder, SavedReply
from braintrace_eval.runs.replies import identities_in, turns_in

_INPUT_CHANGED = "its input has changed"


class EarlierReplies:
    def __init__(
        self, folder: RunFolder, options: ModelOptions, held_to: Iterable[Identity] = ()
    ) -> None:
        """The run's model is `held_to`, or else the one that gave its first reply."""
        self._folder, self._options = folder, options
        saved = folder.replies.read()
        calls = (call for own in turns_in(folder.turns.read()).values() for call in own)
        earlier = [*held_to, *identities_in(saved).values(), *(call.identity for call in calls)]
        self.pin = Pin("model", options.model, earlier)
        self._latest: dict[str, SavedReply] = {}
        # A reply to another input is kept: the scan or the list may be put back.
        self._of: dict[str, list[SavedReply]] = defaultdict(list)
        for reply in saved:
            self._latest[reply.id] = reply
            if reply.status != "error":
                self._of[reply.id].insert(0, reply)
            elif reply.note != _INPUT_CHANGED:
                self._of.pop(reply.id, None)

    def __contains__(self, instance_id: str) -> bool:
        return instance_id in self._of

    def _objection(self, reply: SavedReply) -> str | None:
        if reply.answer.status == "error":
            return "a fault of the server was counted against the model"
        if reply.status == "rejected" and self._options.retry_rejected:
            return "--retry-rejected was given"
        if reply.was_cut_off_below(self._options.max_tokens):
            return "a lower --max-tokens cut them off"
        if not self.pin.admits(reply.identity):
            return f"{reply.identity} gave them, which is not the run's model"
        return None

    def need_pixels(self, instance_id: str, shown: Presentation) -> bool:
        """Whether the words are the same but the files are not, so that only drawing can tell."""
        alike = [reply for reply in self._of.get(instance_id, ()) if reply.has_words_of(shown)]
        return bool(alike) and all(reply.fingerprint != shown.fingerprint for reply in alike)

    def stand_unread(self, instance_id: str, shown: Presentation) -> bool:
        """Whether a reply is to the very same files, and will be kept."""
        same = (r for r in self._of.get(instance_id, ()) if r.fingerprint == shown.fingerprint)
        return (reply := next(same, None)) is not None and not self._objection(reply)

    def _to_input(self, instance_id: str, shown: Presentation) -> SavedReply | None:
        replies = self._of[instance_id]
        same_files = (reply for reply in replies if reply.fingerprint == shown.fingerprint)
        return next(same_files, None) or next((r for r in replies if r.is_reply_to(shown)), None)

    def take_up(self, presented: Mapping[str, Presentation]) -> dict[str, SavedReply]:
        """The replies that stand. Says how many others will be asked for again, and why."""
        standing, reasons = {}, Counter[str]()
        for id_ in presented.keys() & self._of.keys():
            shown, latest = presented[id_], self._latest[id_]
            reply = self._to_input(id_, shown)
            if reply is None:
                if latest.status != "error":  # marked, so that `score` cannot take it
                    self._folder.replies.append(
                        SavedReply.to(id_, shown, status="error", note=_INPUT_CHANGED)
                    )
                changed = "images have" if self._of[id_][0].has_words_of(shown) else "prompt has"
                reasons[f"the {changed} changed"] += self._of[id_][0].status != "no_evidence"
            elif objection := self._objection(reply):
                reasons[objection] += 1
            else:
                standing[id_] = reply
                if reply is not latest or reply.fingerprint != shown.fingerprint:
                    self._folder.replies.append(
                        reply.model_copy(update={"fingerprint": shown.fingerprint})
                    )
        if reasons.total():
            why = "; ".join(f"{count:,} because {reason}" for reason, count in (+reasons).items())
            log.warning("Asking again about %s saved replies: %s.", f"{reasons.total():,}", why)
        return standing
