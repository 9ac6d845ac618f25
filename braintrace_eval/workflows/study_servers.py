"""This module lets a study file's models take turns at a server without mixing their replies."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import Event

from braintrace_eval.concurrency.interrupts import NOTICED_WITHIN, pause
from braintrace_eval.models import Endpoint
from braintrace_eval.models.identity import has_same_stem, is_form_of, models_in
from braintrace_eval.models.prices import maker_of
from braintrace_eval.runs.replies import identities_in
from braintrace_eval.workflows.plan import Job
from braintrace_eval.workflows.run import JobContext
from braintrace_eval.workflows.study_file import StudyModel


def _server_of(entry: StudyModel) -> str | None:
    endpoint = Endpoint.of(entry.config)
    return endpoint.server if endpoint else None


def _has_answered_as(entry: StudyModel, served: str) -> bool:
    """Return whether a model's saved replies came under this served model name."""
    replies = entry.stages[0].jobs[0].folder.replies.read()
    return served in models_in(identities_in(replies).values())


def _belongs_to(other: StudyModel, entry: StudyModel, served: str) -> bool:
    """Return whether a reply requested for `entry` came from the model of `other` instead.

    `served` is the model name that their shared server gave with the reply.
    """
    own, theirs = entry.config.model, other.config.model
    if maker_of(served):  # nobody can load such a model, and two deployments may share it
        return False
    if own == theirs:
        # Two training steps of a checkpoint series with equal settings must be different models.
        is_one_series = entry.labels.series and entry.labels.series == other.labels.series
        is_asked_alike = entry.config.replace(name=None) == other.config.replace(name=None)
        return bool(is_one_series and is_asked_alike and _has_answered_as(other, served))
    if not is_form_of(own, served):
        resembles_theirs = has_same_stem(theirs, served) and not has_same_stem(own, served)
        return is_form_of(theirs, served) or resembles_theirs or _has_answered_as(other, served)
    # The served name vlm-awq is a form of vlm, but not in a study that also names vlm-awq.
    is_more_exact = is_form_of(theirs, served) and not is_form_of(theirs, own)
    return is_more_exact and is_form_of(own, theirs)


class ServerQueue:
    """This queue makes the models on one server use it in the order of the study file.

    Two threads take models from a server's queue. One thread prepares or scores a model while the
    other asks the next model, so the server does not wait for that work.
    """

    def __init__(
        self, entries: Sequence[StudyModel], study: Sequence[StudyModel], threads: int
    ) -> None:
        self.threads, self._waiting, self._study = threads, deque(entries), study
        self._has_asked = {entry.name: Event() for entry in entries}
        self._previous = dict(
            zip(list(self._has_asked)[1:], self._has_asked.values(), strict=False)
        )

    def take(self) -> StudyModel | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _wait_for_turn(self, entry: StudyModel) -> None:
        previous = self._previous.get(entry.name)
        while previous and not previous.wait(NOTICED_WITHIN):
            pause()

    @contextmanager
    def _turn(self, entry: StudyModel, job: Job) -> Iterator[None]:
        """Wait until a model may use the server, and release the server after its last job."""
        self._wait_for_turn(entry)
        yield
        last = [stage for stage in entry.stages if stage.kind != "judge"][-1].jobs[-1]
        if job.folder is last.folder:
            self._has_asked[entry.name].set()

    def _rival_of(self, entry: StudyModel, served: str) -> str | None:
        """Return the name of another model on `entry`'s server that a served name belongs to.

        The result is None if there is no such model.
        """
        others = (each for each in self._study if _server_of(each) == _server_of(entry))
        rivals = (each for each in others if each is not entry and _belongs_to(each, entry, served))
        return next((each.name for each in rivals), None)

    @contextmanager
    def serving(self, entry: StudyModel, context: JobContext) -> Iterator[JobContext]:
        """Yield the context for a model's jobs, and then let the next model use the server."""
        turn, rival_of = partial(self._turn, entry), partial(self._rival_of, entry)
        try:
            yield replace(context, turn=turn, rival_of=rival_of)
            self._wait_for_turn(entry)  # it may have failed before its turn came
        finally:
            self._has_asked[entry.name].set()


def by_server(entries: Sequence[StudyModel]) -> list[ServerQueue]:
    """Group a study file's models into one queue for each server.

    If any entries load a model or a judge in this process, they form the first queue. They share a
    GPU and may need the main thread, so one thread executes them.
    """
    in_process, served = list[StudyModel](), defaultdict[str, list[StudyModel]](list)
    for entry in entries:
        jobs = (job for stage in entry.stages for job in stage.jobs)
        loads_a_judge = any(job.config.judge_is_in_process for job in jobs)
        server = None if loads_a_judge else _server_of(entry)
        (served[server] if server else in_process).append(entry)
    queues = [ServerQueue(in_process, entries, threads=1)] if in_process else []
    return queues + [ServerQueue(own, entries, threads=2) for own in served.values()]
