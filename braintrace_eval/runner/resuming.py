"""This module chooses the saved replies to reuse: those whose prompts and pixels are unchanged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.models import Identity
from braintrace_eval.models.identity import Pin
from braintrace_eval.runner.answers import Answers, saved_replies
from braintrace_eval.runner.modes import Mode, by_item
from braintrace_eval.runner.session import Session
from braintrace_eval.runs import SavedReply
from braintrace_eval.runs.replies import identities_in, turns_in

_INPUT_CHANGED = "its input has changed"
_HISTORY_CHANGED = "an earlier step of the conversation has changed"


class EarlierReplies:
    """This class decides which of a run folder's saved replies a resumed run can reuse."""

    def __init__(
        self,
        session: Session,
        held_to: Iterable[Identity] = (),
        rival_of: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        """Load the folder's saved replies, and fix which model the run accepts replies from.

        That model is the first in `held_to`, or else the model that gave the run's first reply.
        `rival_of` maps a served model name to the other model in the study file that has that name.
        """
        self._folder, self._config, saved = session.folder, session.config, session.saved.replies
        self._calls = turns_in(session.folder.turns.read())
        call_identities = (call.identity for own in self._calls.values() for call in own)
        earlier = [*held_to, *identities_in(saved).values(), *call_identities]
        self._pin = Pin("model", session.config.model, earlier, rival_of)
        self._latest: dict[str, SavedReply] = {}
        # Replies to other inputs are kept too, because the scan or the item list may be restored.
        self._by_instance: dict[str, list[SavedReply]] = defaultdict(list)
        for reply in saved:
            self._latest[reply.id] = reply
            if reply.status != "error":
                self._by_instance[reply.id].insert(0, reply)
            elif reply.note != _INPUT_CHANGED:
                self._by_instance.pop(reply.id, None)

    def _reason_to_ask_again(self, reply: SavedReply) -> str | None:
        """Return why a saved reply cannot be reused although its input is unchanged, or None."""
        if reply.status == "rejected" and self._config.retry_rejected:
            return "--retry-rejected was given"
        if reply.was_cut_off_below(self._config.max_tokens):
            return "a lower --max-tokens cut them off"
        if not self._pin.admits(reply.identity):
            return f"{reply.identity} gave them, which is not the run's model"
        return None

    def needs_pixels(self, instance_id: str, shown: Presentation) -> bool:
        """Return whether an instance must be rendered to decide if its saved reply can be reused.

        That is so when the prompts are the same but the source files differ.
        """
        alike = [
            reply
            for reply in self._by_instance.get(instance_id, ())
            if reply.has_same_prompts(shown)
        ]
        return bool(alike) and all(reply.fingerprint != shown.fingerprint for reply in alike)

    def is_cached(self, instance_id: str, shown: Presentation) -> bool:
        """Return whether an instance has a reusable reply to the given prompts and source files."""
        same = (
            r for r in self._by_instance.get(instance_id, ()) if r.fingerprint == shown.fingerprint
        )
        return (reply := next(same, None)) is not None and not self._reason_to_ask_again(reply)

    def _reply_to_input(self, instance_id: str, shown: Presentation) -> SavedReply | None:
        """Return an instance's newest saved reply to the given input, or None if it has none.

        A reply to the same source files is preferred over one that only had the same pixels.
        """
        replies = self._by_instance[instance_id]
        same_files = (reply for reply in replies if reply.fingerprint == shown.fingerprint)
        return next(same_files, None) or next((r for r in replies if r.is_reply_to(shown)), None)

    def reuse(self, presented: Mapping[str, Presentation]) -> Answers:
        """Return the saved replies that are valid for these inputs, and log why others are not.

        A reply whose input has changed is withdrawn in replies.jsonl.
        """
        reusable, reasons = {}, Counter[str]()
        for id_ in presented.keys() & self._by_instance.keys():
            shown, latest = presented[id_], self._latest[id_]
            reply = self._reply_to_input(id_, shown)
            if reply is None:
                if latest.status != "error":  # withdraw it, so that `score` cannot use it
                    self._folder.replies.append(
                        SavedReply.to(id_, shown, status="error", note=_INPUT_CHANGED)
                    )
                changed = (
                    "images have"
                    if self._by_instance[id_][0].has_same_prompts(shown)
                    else "prompt has"
                )
                reasons[f"the {changed} changed"] += (
                    self._by_instance[id_][0].status != "no_evidence"
                )
            elif reason := self._reason_to_ask_again(reply):
                reasons[reason] += 1
            else:
                reusable[id_] = reply
                if reply is not latest or reply.fingerprint != shown.fingerprint:
                    self._folder.replies.append(
                        reply.model_copy(update={"fingerprint": shown.fingerprint})
                    )
        if reasons.total():
            why = "; ".join(f"{count:,} because {reason}" for reason, count in (+reasons).items())
            log.warning("Asking again about %s: %s.", saved_replies(reasons.total()), why)
        return Answers(self._folder, reusable, self._calls, self._pin, self._config.max_tokens)

    def resume(self, selection: Selection, mode: Mode) -> Answers:
        """Return the saved replies that a resumed run can reuse for these instances.

        Images are rendered only where scan files have moved, in order to compare the pixels. In a
        conversation, a reply is also withdrawn if an earlier case step has changed.
        """
        begun = {q.item_id for q in selection.questions if q.id in self._by_instance}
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
            log.warning(
                "Asking again about %s: %s.", saved_replies(len(outdated)), _HISTORY_CHANGED
            )
        return answers
