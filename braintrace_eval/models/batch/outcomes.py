"""Reading an ended job. A line is classified as the same reply to a live request would be."""

import json
from collections.abc import Iterable

from braintrace_eval.errors import IncompleteError
from braintrace_eval.models.batch.jobs import BatchError, Job, JobLine
from braintrace_eval.models.batch.queue import is_refusal_for_room, room_after
from braintrace_eval.models.batch.service import LineResult, Status
from braintrace_eval.models.failures import quoted
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.models.model import Failure, Reply, charge_for


def as_batch_error(failure: Failure) -> BatchError:
    if failure.stop:
        can_go_on_later = isinstance(failure.stop, IncompleteError)
        return BatchError(
            reason=failure.reason, kind="stops" if can_go_on_later else "wrong_setting"
        )
    if failure.kind == "limit" or failure.kind == "rejected":
        return BatchError(reason=failure.reason, kind=failure.kind)
    return BatchError(reason=failure.reason)


def _of_line(chat: HostedChat, line: JobLine, result: LineResult) -> Reply | Failure:
    body = json.dumps(result.body)
    if result.status == 200:
        return chat.read(body, line.most.output_tokens)
    if chat.learn(result.status, body, line.parameters):
        return Failure(f"HTTP {result.status}: {quoted(body)}", is_free=True)
    return chat.read_error(result.status, body, line.parameters)


def _of_the_rest(chat: HostedChat, job: Job, status: Status) -> BatchError:
    """The error for lines with no result. A whole job's fault is never the model's."""
    if status.was_cancelled:
        reason = f"The batch job {job.id} was cancelled. Run this again to send what it left."
        return BatchError(reason=reason, kind="stops")
    if status.error is None:
        return BatchError(reason=f"the batch job {job.id} ended without it ({status.description})")
    failure = chat.read_error(400, status.error)
    if isinstance(failure, Failure) and failure.stop:
        return as_batch_error(failure)
    return BatchError(reason=f"the batch job {job.id} failed ({quoted(status.error)})")


def _as_refused_for_room(job: Job, error: str) -> Job:
    room = room_after(error, job.queued_before, job.tokens, len(job.lines))
    rest = BatchError(reason=f"its batch job was refused ({quoted(error)})")
    if room.is_taken_by_others:
        reason = (
            f"The provider's batch queue has no room even for a small job ({quoted(error)}). "
            "Run this again once the account's other jobs have ended, or leave out --batch."
        )
        rest = BatchError(reason=reason, kind="stops")
    results = dict.fromkeys((line.request for line in job.lines), rest)
    return job.model_copy(update={"has_ended": True, "lines": [], "results": results, "room": room})


def as_ended(chat: HostedChat, job: Job, status: Status, results: Iterable[LineResult]) -> Job:
    if status.error and is_refusal_for_room(status.error):
        return _as_refused_for_room(job, status.error)
    given = {result.custom_id: result for result in results}
    chat.has_answered |= any(result.status == 200 for result in given.values())
    outcomes: dict[str, Reply | BatchError] = {}
    rest, charged = _of_the_rest(chat, job, status), []
    for position, line in enumerate(job.lines):
        if (result := given.get(job.custom_id(position))) is None:
            outcomes[line.request] = rest
            charged += [line.most] * status.ran_every_line
            continue
        outcome = _of_line(chat, line, result)
        if usage := charge_for(outcome, line.most):
            charged.append(usage := usage.model_copy(update={"batch": True}))
        if isinstance(outcome, Failure):
            outcomes[line.request] = as_batch_error(outcome)
        else:
            update = {"parameters": line.parameters, "usage": usage}
            outcomes[line.request] = outcome.model_copy(update=update)
    ended = {"has_ended": True, "lines": [], "results": outcomes, "usage": charged}
    return job.model_copy(update=ended | {"refused": sorted(chat.refused)})
