"""A run's event loop renders images, asks the model and judges the open-ended answers.

One thread owns all the state. `Workers` runs a task on a thread of the pool "render", "model" or
"judge", and hands back its result. The model and the judge each have a `Dispatcher`, which sends
the requests in its `waiting` queue within the budget, and retries their failures.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from threading import Lock
from typing import Any

from braintrace_eval.concurrency.interrupts import holding_ctrl_c
from braintrace_eval.concurrency.threads import Workers, usable_cores
from braintrace_eval.core.errors import IncompleteError
from braintrace_eval.core.progress import Progress, progress
from braintrace_eval.evidence import Presentation
from braintrace_eval.evidence.cached_images import read_head
from braintrace_eval.evidence.collection import Rendered
from braintrace_eval.evidence.damage import damage_note
from braintrace_eval.items import Question, Reference, shuffled
from braintrace_eval.models import Model, Request
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.models.model import NOT_ASKED, Response
from braintrace_eval.runner.answers import Answers
from braintrace_eval.runner.modes import Mode, Steps, Turn, by_item
from braintrace_eval.runner.session import Session
from braintrace_eval.runs import SavedReply
from braintrace_eval.scoring import Answer
from braintrace_eval.scoring.judge.base import NONE, Audits
from braintrace_eval.scoring.scorer import open_answer
from braintrace_eval.sources.source import Damage

Render = Callable[[Sequence[Question]], Rendered]

RENDERED, ANSWERED, JUDGED = "Rendered", "Answered", "Judged"

_PATIENTS_AHEAD_PER_WORKER = 16  # enough to even out patients with one visit and with nineteen
_MAX_UNJUDGED = 256  # answers; the model then waits, so that a stopped run has its verdicts
_RENDER_LOCKS: dict[str, Lock] = {}  # by MRI study, so that parallel runs render an image once


def _render_patient(
    render: Render, patient: str, questions: Sequence[Question]
) -> tuple[str, Rendered | IncompleteError]:
    """Render the images of one patient's questions, and return the patient's id with the result.

    An `IncompleteError`, such as a full disk, is returned in place of the result.
    """
    try:
        with ExitStack() as held:
            for uid in sorted({each.study_uid for q in questions for each in q.timepoints}):
                held.enter_context(_RENDER_LOCKS.setdefault(uid, Lock()))
            rendered = render(questions)
        for path in chain(*(shown.images for shown in rendered.presented.values())):
            read_head(path)  # now, so that the loop opens no image to save a reply
        return patient, rendered
    except IncompleteError as error:  # such as a full disk, which only leaves the rest pending
        return patient, error


class Pipeline:
    """This event loop feeds a run's work to three bounded thread pools: render, model and judge."""

    def __init__(
        self, session: Session, model: Model, mode: Mode, answers: Answers, render: Render
    ) -> None:
        self._session, self._model, self._mode = session, model, mode
        self._answers, self._render, self._workers = answers, render, Workers()
        self._asking = Dispatcher(
            "model",
            lambda: model,
            self._workers,
            session.budget,
            answers.pin,
            has_replied=answers.has_replied,
        )
        self._grading = session.judge.grading(
            session.budget, lambda: self._progress.advance(JUDGED), self._workers
        )
        self._questions_by_patient: dict[str, list[Question]] = defaultdict(list)  # by patient
        self._to_render: deque[str] = deque()  # patients
        self._ahead: dict[str, list[Steps] | None] = {}  # by patient, in order; None until rendered
        self._to_ask: deque[Steps] = deque()  # items
        self._in_progress: dict[str, tuple[Steps, Turn]] = {}  # by instance id
        self._shared_images: set[tuple[str, ...]] = set()  # image sets used by several instances
        self._references: Mapping[str, Reference] = {}
        self._progress = Progress({}, None)
        self.presented: dict[str, Presentation] = {}  # by instance id
        self.damaged: dict[str, list[Damage]] = {}  # by item id

    def run(self, questions: Sequence[Question], references: Mapping[str, Reference]) -> Audits:
        """Ask the model the unanswered questions, and return the judge's verdicts on the answers.

        Only the answers that have an entry in `references` are judged.
        """
        self._references = references
        self._answers.announce_reuse()
        unanswered = self._answers.unanswered(questions)
        for question in unanswered:
            self._questions_by_patient[question.patient_id].append(question)
        # In a seeded order, so that a run that stops is a fair sample of patients.
        self._to_render.extend(shuffled(self._questions_by_patient, self._session.config.seed))

        judged = sum(map(self._needs_verdict, references))
        totals = {RENDERED: len(questions), ANSWERED: len(questions), JUDGED: judged}
        with progress(totals, self._session.budget.describe, last_line=True) as self._progress:
            self._progress.advance(RENDERED, len(questions) - len(unanswered))
            for reply in self._answers.replies.values():
                self._pass_to_judge(reply)
            with closing(self._model):
                self._loop()
            self._answers.save_refusals()
            self.damaged |= self._mode.damaged
            return self._grading.finish()

    @holding_ctrl_c()
    def _loop(self) -> None:
        """Submit work and save results, one result at a time, until every stage has finished."""
        judging = [self._grading.dispatcher] if self._grading.dispatcher else []
        try:
            while True:
                for dispatcher in judging:
                    dispatcher.send_what_fits()
                self._submit_requests()
                self._submit_renders()
                if self._workers.busy.total():
                    self._save(*self._workers.next_result())
                # With every worker idle, a part-full batch or a last round of retries may remain.
                elif not (self._continue_asking() or any(each.advance() for each in judging)):
                    return
        except BaseException as error:
            for dispatcher in (self._asking, *judging):
                dispatcher.halt(error)
            raise
        finally:
            for pool, result in self._workers.finish():  # requests in flight are paid for
                self._save(pool, result)
            self._answers.withdraw(self._asking.to_withdraw, self.presented)

    def _save(self, pool: str, result: Any) -> None:
        if pool == "render":
            self._keep_rendered(*result)
        elif pool == "model":
            self._save_replies(result)
        else:
            self._grading.accept(result)  # which appends each verdict to verdicts.jsonl

    # 1. Render

    def _submit_renders(self) -> None:
        """Start rendering more patients, unless all threads are busy or enough are waiting."""
        threads = self._session.config.workers or usable_cores()
        while (
            self._to_render
            and not self._asking.stop
            and self._workers.busy["render"] < threads
            and len(self._ahead) < threads * _PATIENTS_AHEAD_PER_WORKER
        ):
            patient = self._to_render.popleft()
            self._ahead[patient] = None
            task = partial(
                _render_patient, self._render, patient, self._questions_by_patient[patient]
            )
            self._workers.submit("render", task)

    def _keep_rendered(self, patient: str, rendered: Rendered | IncompleteError) -> None:
        if isinstance(rendered, IncompleteError):
            self._asking.halt(rendered)
            return
        self.presented |= rendered.presented
        self.damaged |= rendered.damaged
        uses = Counter(tuple(shown.images) for shown in rendered.presented.values() if shown.images)
        self._shared_images.update(images for images, count in uses.items() if count > 1)
        self._ahead[patient] = by_item(self._questions_by_patient[patient], rendered.presented)
        self._progress.advance(RENDERED, len(rendered.presented))

    # 2. Ask

    def _next_item(self) -> Steps | None:
        """Take the next item to ask from the queue, or return None if none is ready.

        Items come in the patients' seeded order, so the next item may still be rendering.
        """
        while not self._to_ask:
            patient, items = next(iter(self._ahead.items()), ("", None))
            if items is None:
                return None
            self._to_ask.extend(items)
            del self._ahead[patient]
        return self._to_ask.popleft()

    def _is_judge_behind(self) -> bool:
        judging = self._grading.dispatcher
        return bool(judging and not judging.stop and len(judging.waiting) >= _MAX_UNJUDGED)

    def _submit_requests(self) -> None:
        """Send the model more requests, while it has capacity and the judge keeps up."""
        self._asking.send_what_fits()
        while self._asking.can_send() and not (self._asking.waiting or self._is_judge_behind()):
            if (steps := self._next_item()) is None:
                return
            for reply in self._answers.save_no_evidence(steps):
                self._pass_to_judge(reply)
            self._asking.waiting.extend(self._next_requests(steps))
            self._asking.send_what_fits()

    def _next_requests(self, steps: Steps) -> list[Request]:
        """Build the requests that can be sent now for one item, and mark them as in progress.

        In the default mode, each instance is one request with its prompts and images.
        """
        try:
            turns = self._mode.next(steps, self._answers.transcript_of(steps))
        except IncompleteError as error:  # the viewer draws as it goes
            self._asking.halt(error)
            return []
        requests = []
        for turn in turns:
            id_, shown = turn.instance_id, steps[turn.instance_id]
            if id_ in self._in_progress:
                continue
            self._in_progress[id_] = steps, turn
            request = Request(
                id_,
                turn.messages,
                self._answers.max_tokens,
                volume=shown.volume,
                shares_images=turn.is_continued or tuple(shown.images) in self._shared_images,
                tool=turn.tool,
                must_answer=turn.must_answer,
                options=shown.options,
            )
            requests.append(request)
        return requests

    def _save_replies(self, responses: list[Response]) -> None:
        for request, result in self._asking.accept(responses):
            if self._model.images_are_unconfirmed:
                self._session.note_unconfirmed_images()
            steps, turn = self._in_progress.pop(request.key)
            if reply := self._answers.save(turn, steps[request.key], result):
                self._pass_to_judge(reply)
            if not self._asking.stop:  # an item that has begun goes before any new one
                self._asking.waiting.extendleft(reversed(self._next_requests(steps)))

    def _continue_asking(self) -> bool:
        """Continue the model's work once all workers are idle, and return whether any is left.

        An example of such work is a last round of retries.
        """
        return not self._is_judge_behind() and self._asking.advance()

    # 3. Judge

    def _needs_verdict(self, instance_id: str) -> bool:
        reference = self._references.get(instance_id)
        return bool(reference and reference.rubric and self._session.judge.name != NONE)

    def _pass_to_judge(self, reply: SavedReply) -> None:
        """Count a saved reply, and queue it for the judge if it is open-ended and not empty."""
        self._progress.advance(ANSWERED)
        reference = self._references.get(reply.id)
        answer = reference and open_answer(reference, reply.answer)
        if answer:
            self._grading.add(answer)
        elif self._needs_verdict(reply.id):  # it fails without a verdict
            self._progress.advance(JUDGED)

    def answer_to(self, question: Question) -> Answer:
        """Return the model's answer to a question, after the run.

        If there is none, return an answer with the status "error" and a note that says why.
        """
        if reply := self._answers.replies.get(question.id):
            return reply.answer
        if damage := self.damaged.get(question.item_id):
            return Answer(None, "error", note=f"{NOT_ASKED}: {damage_note(damage[0])}")
        why = self._asking.why_unanswered(question.id, "an earlier step is pending")
        return Answer(None, "error", note=why)
