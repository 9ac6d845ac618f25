"""OpenAI's batch API."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import IO

import openai

from braintrace_eval.models.batch.jobs import Job
from braintrace_eval.models.batch.service import Layout, LineResult, Search, Status

_ENDED = ("completed", "failed", "expired", "cancelled")
_NEVER_RAN = ("batch_expired", "batch_cancelled")
_MARK = "braintrace_job"
_PAGE = 100


def _file_name(job: Job) -> str:
    return f"braintrace-{job.name}.jsonl"


class OpenAIBatches:
    layout = Layout(
        most_requests=50_000,
        most_bytes=200_000_000,
        line=b'{"custom_id":"%b","method":"POST","url":"/v1/chat/completions","body":%b}\n',
    )

    def __init__(self, client: openai.OpenAI) -> None:
        self._client = client

    def newest(self) -> float | None:
        return next((batch.created_at for batch in self._client.batches.list(limit=1).data), None)

    def submit(self, job: Job, content: IO[bytes]) -> str:
        once = self._client.with_options(max_retries=0)
        file = once.files.create(file=(_file_name(job), content), purpose="batch")
        batch = once.batches.create(
            input_file_id=file.id,
            endpoint="/v1/chat/completions",
            completion_window="24h",
            metadata={_MARK: job.name},
        )
        return batch.id

    def _id_of(self, job: Job) -> str | None:
        newest_first = self._client.batches.list(limit=_PAGE)
        since = takewhile(lambda batch: batch.created_at >= (job.newest_before or 0), newest_first)
        return next((b.id for b in since if (b.metadata or {}).get(_MARK) == job.name), None)

    def search(self, job: Job, known_ids: Collection[str]) -> Search:
        if found := self._id_of(job):
            return Search(found)
        for file in list(self._client.files.list(purpose="batch")):
            if file.filename == _file_name(job):
                self._delete_file(file.id)
        # A request that was still on its way has now either made the job, or lost its file.
        return Search(self._id_of(job))

    def status(self, job_id: str) -> Status:
        batch = self._client.batches.retrieve(job_id)
        counts, errors = batch.request_counts, (batch.errors and batch.errors.data) or []
        done = f", {counts.completed + counts.failed:,} done" if counts else ""
        said = "; ".join(f"{error.code}: {error.message}" for error in errors[:3])
        return Status(
            has_ended=batch.status in _ENDED,
            description=f"{batch.status.replace('_', ' ')}{done}",
            was_cancelled=batch.status == "cancelled",
            error=(said or "no cause was given") if batch.status == "failed" else None,
        )

    def results(self, job_id: str) -> Iterator[LineResult]:
        batch = self._client.batches.retrieve(job_id)
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for text in filter(
                bytes.strip, self._client.files.content(file_id).content.split(b"\n")
            ):
                line = json.loads(text)
                response, error = line.get("response"), line.get("error") or {}
                if response and response.get("status_code"):
                    yield LineResult(line["custom_id"], response["status_code"], response["body"])
                elif error.get("code") not in _NEVER_RAN:
                    yield LineResult(line["custom_id"], 200, {"error": error or "no response"})

    def _delete_file(self, file_id: str) -> None:
        with suppress(openai.NotFoundError):
            self._client.files.delete(file_id)

    def delete(self, job_id: str) -> None:
        batch = self._client.batches.retrieve(job_id)
        for file_id in filter(
            None, (batch.input_file_id, batch.output_file_id, batch.error_file_id)
        ):
            self._delete_file(file_id)
