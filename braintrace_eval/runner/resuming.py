"""Which saved replies still stand: those whose words and pixels would be the same."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.models import Identity
from braintrace_eval.models.identity import Pin
from braintrace_eval.runner.answers import Answers
from braintrace_eval.runner.modes import Mode, by_item
from braintrace_eval.runner.session import Session
from braintrace_eval.runs import SavedReply
from braintrace_eval.runs.replies import identities_in, turns_in

_INPUT_CHANGED = "its input has changed"
_HISTORY_CHANGED = "an earlier step of the conversation has changed"


class EarlierReplies:
    def __init__(
        self,
        session: Session,
        held_to: Iterable[Identity] = (),
        rival_of: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        """The run's model is `held_to`, or else the one that gave its first reply."""
        self._folder, self._config, saved = session.folder, session.config, session.saved.replies
        self._calls = turns_in(session.folder.turns.read())
        of_calls = (call.identity for own in self._calls.values() for call in own)
        earlier = [*held_to, *identities_in(saved).values(), *of_calls]
        self._pin = Pin("model", session.config.model, earlier, rival_of)
        self._latest: dict[str, SavedReply] = {}
        # A reply to another input is kept: the scan or the list may be put back.
        self._of: dict[str, list[SavedReply]] = defaultdict(list)
        for reply in saved:
            self._latest[reply.id] = reply
            if reply.status != "error":
                self._of[reply.id].insert(0, reply)
            elif reply.note != _INPUT_CHANGED:
                self._of.pop(reply.id, None)

    def _objection(self, reply: SavedReply) -> str | None:
        if reply.status == "rejected" and self._config.retry_rejected:
            return "--retry-rejected was given"
        if reply.was_cut_off_below(self._config.max_tokens):
            return "a lower --max-tokens cut them off"
        if not self._pin.admits(reply.identity):
            return f"{reply.identity} gave them, which is not the run's model"
        return None

    def needs_pixels(self, instance_id: str, shown: Presentation) -> bool:
        """Whether the words are the same but the files are not, so that only drawing can tell."""
        alike = [reply for reply in self._of.get(instance_id, ()) if reply.has_words_of(shown)]
        return bool(alike) and all(reply.fingerprint != shown.fingerprint for reply in alike)

    def is_cached(self, instance_id: str, shown: Presentation) -> bool:
        """Whether a reply is to the very same files, and will be kept."""
        same = (r for r in self._of.get(instance_id, ()) if r.fingerprint == shown.fingerprint)
        return (reply := next(same, None)) is not None and not self._objection(reply)

    def _to_input(self, instance_id: str, shown: Presentation) -> SavedReply | None:
        replies = self._of[instance_id]
        same_files = (reply for reply in replies if reply.fingerprint == shown.fingerprint)
        return next(same_files, None) or next((r for r in replies if r.is_reply_to(shown)), None)

    def reuse(self, presented: Mapping[str, Presentation]) -> Answers:
        """Keeps the replies that stand. Says how many others will be asked for again, and why."""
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
        return Answers(self._folder, standing, self._calls, self._pin, self._config.max_tokens)

    def resume(self, selection: Selection, mode: Mode) -> Answers:
        """As `reuse`. It draws only where files have moved, in order to compare the pixels."""
        begun = {q.item_id for q in selection.questions if q.id in self._of}
        questions = [q for q in selection.questions if q.item_id in begun]
        presented = selection.evidence.present_unrendered(questions)
        moved = [
            q for q in questions if q.id in presented and self.needs_pixels(q.id, presented[q.id])
        ]
        for question in moved:
            del presented[question.id]
        presented |= selection.evidence.render_valid(moved).presented
        answers = self.reuse(presented)
        items = by_item(questions, presented)
        outdated = [id_ for steps in items for id_ in mode.outdated(steps, answers.replies)]
        for id_ in outdated:
            del answers.replies[id_]
            self._folder.replies.append(
                SavedReply.to(id_, presented[id_], status="error", note=_HISTORY_CHANGED)
            )
        if outdated:
            log.warning("Asking again about %d saved replies: %s.", len(outdated), _HISTORY_CHANGED)
        return answers
