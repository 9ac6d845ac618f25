"""`--batch`: which of the model and the judge go through batch jobs."""

from braintrace_eval.errors import IncompleteError, InputError, some
from braintrace_eval.models import Budget, Model, ModelOptions
from braintrace_eval.models.batch.jobs import JobLog
from braintrace_eval.models.batch.manager import BatchJobManager
from braintrace_eval.models.batch.model import BatchModel
from braintrace_eval.models.batch.service import BatchService
from braintrace_eval.models.endpoint import OPENAI
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.progress import log

_NO_SUCH_PATH = (404, 405, 501)


def _service(chat: HostedChat) -> BatchService:
    if chat.endpoint.provider == OPENAI:
        from braintrace_eval.models.batch.openai_service import OpenAIBatches

        if chat.options.is_openais_reasoning_model:  # a job would take hours to tell us this
            chat.refused.add("max_tokens")
        return OpenAIBatches(chat.client)
    from braintrace_eval.models.batch.anthropic_service import AnthropicBatches

    return AnthropicBatches(chat.client)


class Batching:
    def __init__(self, jobs: JobLog, options: ModelOptions, budget: Budget) -> None:
        self._jobs, self._options, self._budget = jobs, options, budget
        self._models: list[BatchModel] = []

    def _has_batch_api(self, chat: HostedChat, service: BatchService) -> bool:
        if any(job.role == chat.endpoint.role for job in self._jobs.unfinished()):
            return True
        try:
            service.newest()
        except chat.sdk.APIError as error:  # any other fault shows when a job is submitted
            return getattr(error, "status_code", None) not in _NO_SUCH_PATH
        return True

    def _batched(self, model: Model | None) -> BatchModel | None:
        if not isinstance(model, HostedChat):
            return None
        endpoint, service = model.endpoint, _service(model)
        if self._has_batch_api(model, service):
            manager = BatchJobManager(model, service, self._jobs, self._budget)
            self._models.append(BatchModel(manager, self._budget, waits=not self._options.no_wait))
            manager.collect()
            return self._models[-1]
        if endpoint.role == "model" and not endpoint.is_on_this_machine:  # it would cost double
            raise InputError("The model's server has no batch API. Leave out --batch.")
        log.warning("The %s's server has no batch API, so it is asked live.", endpoint.role)
        return None

    def start(self, model: Model, judge: Model | None) -> tuple[Model, Model | None]:
        """The model to ask, and the judge if it is batched. Ended jobs are collected first."""
        batched_model, batched_judge = self._batched(model), self._batched(judge)
        if not self._models:
            raise InputError("Neither the model nor the judge has a batch API. Leave out --batch.")
        return batched_model or model, batched_judge

    def outstanding(self) -> IncompleteError | None:
        if jobs := [job for model in self._models for job in model.manager.unfinished()]:
            return IncompleteError(
                f"Outstanding: {some(jobs, 20, '; ')}. Run the same command again to collect."
            )
        return None
