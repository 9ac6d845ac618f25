"""In conversation mode, the steps of a case are the turns of one chat."""

from collections.abc import Iterator, Mapping

from braintrace_eval.models import Message
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.models.reasoning import final_answer
from braintrace_eval.runner.modes.single import Mode, RequestSize, Steps, Transcript, Turn, opening
from braintrace_eval.runs import SavedReply
from braintrace_eval.storage.files import digest

_NO_ANSWER = "(no answer)"  # providers refuse an empty message


class Conversation(Mode):
    """This mode asks a case as one chat, so each case step sees the model's earlier answers.

    The model's reasoning is removed from those answers.
    """

    takes_turns = True

    def _turns(self, steps: Steps, replies: Mapping[str, SavedReply]) -> Iterator[Turn]:
        """Yield the request for each step of a case, up to and including the first unanswered step.

        Each request holds the earlier steps, with the model's answers from `replies`.
        """
        messages, said = list[Message](), list[object]()
        for at, (id_, shown) in enumerate(steps.items(), 1):
            system, question = opening(shown)
            messages.append(question)
            noted = {"history": digest(said)[:32]} if said else {}
            yield Turn(id_, (system, *messages), is_continued=at < len(steps), noted=noted)
            if id_ not in replies:
                return
            answer = final_answer(replies[id_].text or "") or _NO_ANSWER
            messages.append(Message("assistant", answer))
            said += [replies[id_].content_hash, answer]

    def next(self, steps: Steps, transcript: Transcript) -> list[Turn]:
        replies = [transcript.replies[id_] for id_ in steps if id_ in transcript.replies]
        if any(r.finish_reason == CUT_OFF and not final_answer(r.text or "") for r in replies):
            return []  # that step is pending, and the later ones must see its answer
        turns = self._turns(steps, transcript.replies)
        return [turn for turn in turns if turn.instance_id not in transcript.replies]

    def outdated(self, steps: Steps, replies: Mapping[str, SavedReply]) -> list[str]:
        """Return the ids of a case's saved replies that must be asked again.

        They start at the first case step that has no reply, or whose history has changed.
        """
        sent = [id_ for id_ in steps if id_ in replies and replies[id_].status != "no_evidence"]
        for turn in self._turns(steps, replies):
            id_ = turn.instance_id
            if id_ not in sent or replies[id_].history != turn.noted.get("history"):
                break
            sent.remove(id_)
        return sent

    def request_sizes(self, steps: Steps, *, at_most: bool) -> Iterator[RequestSize]:
        characters = images = 0
        for earlier, (id_, shown) in enumerate(steps.items()):
            characters, images = characters + len(shown.prompt), images + len(shown.images)
            yield RequestSize(id_, len(shown.system_prompt) + characters, images, earlier)
