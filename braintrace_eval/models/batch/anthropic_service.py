"""Anthropic's Message Batches API."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import IO

import anthropic
from anthropic.types.messages import MessageBatch

from braintrace_eval.models.batch.jobs import Job
from braintrace_eval.models.batch.service import Layout, LineResult, Search, Status

_PAGE = 100
_SECONDS_TO_APPEAR = 3.0  # for a job whose request was still on its way when we were killed
# A line's error has no status of its own. These are what the same errors have when live.
_STATUS_OF = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def _size(batch: MessageBatch) -> int:
    counts = batch.request_counts
    return counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired


class AnthropicBatches:
    layout = Layout(
        most_requests=100_000,
        most_bytes=256_000_000,
        line=b'{"custom_id":"%b","params":%b}',
        start=b'{"requests":[',
        between=b",",
        end=b"]}",
    )

    def __init__(self, client: anthropic.Anthropic) -> None:
        self._client, self._batches = client, client.messages.batches

    def newest(self) -> float | None:
        return next((b.created_at.timestamp() for b in self._batches.list(limit=1).data), None)

    def submit(self, job: Job, content: IO[bytes]) -> str:
        """From the file: the client's typed method would want every image in memory."""
        once = self._client.with_options(max_retries=0)
        return once.post("/v1/messages/batches", content=content, cast_to=MessageBatch).id

    def _alike(self, job: Job, known_ids: Collection[str]) -> list[MessageBatch]:
        since = takewhile(
            lambda batch: batch.created_at.timestamp() >= (job.newest_before or 0),
            self._batches.list(limit=_PAGE),
        )
        ids = [b.id for b in since if _size(b) == len(job.lines) and b.id not in known_ids]
        return [
            self._batches.retrieve(id_) for id_ in ids
        ]  # the endpoint that is meant for polling

    def _is_ours(self, batch: MessageBatch, job: Job) -> bool:
        return all(line.custom_id.startswith(job.name) for line in self._batches.results(batch.id))

    def _among(self, alike: list[MessageBatch], job: Job) -> Search:
        ended = [batch for batch in alike if batch.processing_status == "ended"]
        readable = (batch for batch in ended if not batch.archived_at)
        found = next((batch.id for batch in readable if self._is_ours(batch, job)), None)
        return Search(found, is_certain=bool(found) or len(ended) == len(alike))

    def search(self, job: Job, known_ids: Collection[str]) -> Search:
        """A job can carry no mark. So one of the same size may be ours, until its results tell."""
        search = self._among(self._alike(job, known_ids), job)
        if search == Search(None):
            time.sleep(_SECONDS_TO_APPEAR)
            return self._among(self._alike(job, known_ids), job)
        return search

    def status(self, job_id: str) -> Status:
        batch = self._batches.retrieve(job_id)
        return Status(
            has_ended=batch.processing_status == "ended",
            description=batch.processing_status.replace("_", " "),
            was_cancelled=bool(batch.cancel_initiated_at or batch.request_counts.canceled),
        )

    def results(self, job_id: str) -> Iterator[LineResult]:
        for line in self._batches.results(job_id):
            result = line.result
            if result.type == "succeeded":
                yield LineResult(line.custom_id, 200, result.message.to_dict(warnings=False))
            elif result.type == "errored":
                status = _STATUS_OF.get(result.error.error.type, 500)
                yield LineResult(line.custom_id, status, result.error.to_dict(warnings=False))

    def delete(self, job_id: str) -> None:
        with suppress(anthropic.NotFoundError):
            self._batches.delete(job_id)
