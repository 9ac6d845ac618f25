"""This module implements `--batch`, which sends the model's and judge's requests as batch jobs."""

from pkgutil import resolve_name

from braintrace_eval.core.errors import IncompleteError, InputError, some
from braintrace_eval.core.progress import log
from braintrace_eval.models import Model
from braintrace_eval.models.batch.manager import NO_BATCH_API, BatchJobManager
from braintrace_eval.models.batch.model import BatchModel
from braintrace_eval.models.batch.service import BatchService
from braintrace_eval.models.failures import NO_SUCH_PATH
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.runner.session import Session
from braintrace_eval.scoring.judge.backends import ServedJudge
from braintrace_eval.scoring.judge.model_judge import ModelJudge


class Batching:
    """This class sets up batch jobs for the model and the judge, where their servers allow it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._managers: list[BatchJobManager] = []
        self._live: list[str] = []  # the roles whose servers have no batch API

    def _has_batch_api(self, chat: HostedChat, service: BatchService) -> bool:
        if any(job.role == chat.endpoint.role for job in self._session.folder.jobs.unfinished()):
            return True
        try:
            service.check()
        except chat.sdk.APIError as error:  # any other fault shows when a job is submitted
            return getattr(error, "status_code", None) not in NO_SUCH_PATH
        return True

    def _batched(self, chat: HostedChat) -> BatchModel | None:
        """Collect a chat server's finished batch jobs, and return a model that sends batch jobs.

        If the server has no batch API, return None so that it is asked live. Raise `InputError`
        instead if it is a remote server of the evaluated model.
        """
        endpoint, budget = chat.endpoint, self._session.budget
        service = resolve_name(name)(chat) if (name := endpoint.provider.batch_service) else None
        if service and self._has_batch_api(chat, service):
            manager = BatchJobManager(chat, service, self._session.folder.jobs, budget)
            self._managers.append(manager)
            manager.collect()
            return BatchModel(manager, budget, waits=not self._session.config.no_wait)
        if endpoint.role == "model" and not endpoint.is_on_this_machine:  # live costs double
            raise InputError(NO_BATCH_API.format(role="model"))
        self._live.append(endpoint.role)
        return None

    def start(self, model: Model, *, with_judge: bool) -> Model:
        """Set up batch jobs, collect the finished jobs, and return the model to ask from now on.

        That is the given model itself if it cannot use batch jobs. `with_judge` sets them up for
        the judge too.
        """
        batched = self._batched(model) if isinstance(model, HostedChat) else None
        judge = self._session.judge
        if with_judge and isinstance(judge, ModelJudge) and isinstance(judge.model, ServedJudge):
            batched_judge = self._batched(judge.model.open())
            judge.through_jobs = (lambda: batched_judge) if batched_judge else judge.through_jobs
        for role in self._live if self._managers else ():
            log.warning("The %s's server has no batch API, so it is asked live.", role)
        return batched or model

    @property
    def is_in_use(self) -> bool:
        return bool(self._managers)

    def outstanding(self) -> IncompleteError | None:
        """Return an error that lists the unfinished batch jobs, or None if there are none."""
        if jobs := [job for manager in self._managers for job in manager.unfinished()]:
            return IncompleteError(
                f"Outstanding: {some(jobs, 20, '; ')}. Run the same command again to collect."
            )
        return None
