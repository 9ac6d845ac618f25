"""The results of collected jobs, which are paid for, whether a run goes on in batches or live."""

from collections.abc import Collection, Sequence

from braintrace_eval.evidence.cached_images import pixel_hash
from braintrace_eval.files import digest
from braintrace_eval.models.batch.jobs import BatchError, Job, JobLog
from braintrace_eval.models.budget import Budget, Usage
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.models.model import Failure, Model, Reply, Request, Response


class JobResults:
    """One model's jobs as the run folder has them, and what became of each request in them."""

    def __init__(self, chat: HostedChat, log: JobLog) -> None:
        options, self.log = chat.options, log
        self.asked_of = digest(options.backend, options.model, options.decoding.model_dump())
        self.jobs = log.of(chat.endpoint.role)
        self.outstanding: dict[str, Job] = {}  # by request
        self.results: dict[str, Reply | BatchError] = {}  # by request
        for job in self.jobs.values():
            self.index(job)

    def identity(self, request: Request) -> str:
        said = [(m.role, m.text, list(map(pixel_hash, m.images))) for m in request.messages]
        return digest(self.asked_of, request.key, said, request.max_tokens, request.schema)[:32]

    def index(self, job: Job) -> None:
        for line in job.lines:
            self.outstanding[line.request] = job
            self.results.pop(line.request, None)
        for request, result in job.results.items():
            self.outstanding.pop(request, None)
            self.results[request] = result

    def save(self, job: Job) -> None:
        self.log.save(job)
        self.jobs[job.name] = job

    def remove(self, job: Job) -> None:
        self.log.remove(job)
        del self.jobs[job.name]
        for line in job.lines:
            self.outstanding.pop(line.request, None)

    def forget(self, requests: Collection[str]) -> None:
        """Deletes results that have been used, so that asking again really asks again."""
        for job in list(self.jobs.values()):
            kept = {key: result for key, result in job.results.items() if key not in requests}
            if len(kept) < len(job.results):
                self.save(job.model_copy(update={"results": kept}))


class LiveAfterBatch(Model):
    """It answers from a job's result if there is one, and else asks live."""

    def __init__(self, chat: HostedChat, saved: JobResults) -> None:
        self._chat, self._saved = chat, saved
        self.concurrency, self.retries = chat.concurrency, chat.retries
        self._seen: set[str] = set()

    def _saved_result(self, request: Request) -> Reply | Failure | None:
        identity = self._saved.identity(request)
        result = None if identity in self._seen else self._saved.results.get(identity)
        if isinstance(result, BatchError):
            return Failure(result.reason, "rejected") if result.kind == "rejected" else None
        return result

    def worst_case(self, request: Request, budget: Budget) -> Usage | None:
        return None if self._saved_result(request) else self._chat.worst_case(request, budget)

    def generate(self, batch: Sequence[Request]) -> list[Response]:
        (request,) = batch
        result = self._saved_result(request)
        self._seen.add(self._saved.identity(request))
        return [(request, result)] if result else self._chat.generate(batch)

    def checked(self, request: Request, reply: Reply, budget: Budget) -> Reply | Failure:
        return self._chat.checked(request, reply, budget)

    def close(self) -> None:
        self._saved.forget(self._seen)
