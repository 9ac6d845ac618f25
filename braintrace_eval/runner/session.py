"""A session locks a run folder for one command, checks its settings and keeps its budget.

`run`, `score`, the dry run and lm-eval all use a session.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from braintrace_eval.analysis.summary import Dimension
from braintrace_eval.config.settings import RULES, RunConfig
from braintrace_eval.core.errors import InputError, some
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Condition, Selection
from braintrace_eval.evidence.ablations import ablation_named
from braintrace_eval.items import ItemList, Reference
from braintrace_eval.models import Budget, Decoding, Endpoint, Identity, Model, Role
from braintrace_eval.models.batch.results import JobResults, LiveAfterBatch
from braintrace_eval.models.budget import Limit
from braintrace_eval.models.hosted import HostedChat
from braintrace_eval.models.in_process.weights import weights_hash
from braintrace_eval.models.prices import prices_for, warn_about_unpriced
from braintrace_eval.runs import Run, RunFolder, RunInfo, comparable
from braintrace_eval.runs.info import DECIDES_VERDICTS
from braintrace_eval.scoring import Audit, Judge, Record, make_judge
from braintrace_eval.scoring.judge.backends import served_judge, with_allowed_judge
from braintrace_eval.scoring.judge.model_judge import ModelJudge


def endpoints_of(
    config: RunConfig, *, with_model: bool = True, with_judge: bool = True
) -> list[Endpoint]:
    """Return the servers of a run's model and judge, omitting any that has no server."""
    model = Endpoint.of(config) if with_model else None
    judge = served_judge(config) if with_judge else None
    return [each for each in (model, judge.endpoint if judge else None) if each]


@dataclass(frozen=True)
class Work:
    """This describes what a command intends to do in a run folder."""

    items: ItemList
    condition: Condition
    config: RunConfig
    scope: Sequence[str] | None  # instance ids; None if the command only adds to the folder's scope
    to_judge: Sequence[Reference]
    about: Mapping[str, Any] = field(default_factory=dict)  # more fields of run.json
    asks_model: bool = False
    source: RunInfo | None = None  # the run whose answers are scored
    is_in_place: bool = False  # whether `source` is the run in this same folder
    offered: Sequence[Audit] = ()  # verdicts from elsewhere, which the judge may reuse
    selection: Selection | None = None  # what the model is asked about
    limit: Limit | None = None  # if the command's --max-cost covers other folders too

    @classmethod
    def asking(cls, selection: Selection, config: RunConfig, **about: Any) -> Self:
        """Describe the work of asking the configured model about the selected instances."""
        references = [instance.reference for instance in selection.instances]
        about |= config.model_dump(include={"model", "backend", "model_args"})
        about |= {"decoding": Decoding.of(config), "weights_sha256": weights_hash(config)}
        return cls(
            selection.items,
            selection.condition,
            config,
            scope=[reference.id for reference in references],
            to_judge=references,
            about=about | {"left_out": selection.left_out},
            asks_model=True,
            selection=selection,
        )


class Session:
    """This gives one command checked access to a run folder, with a budget and a judge.

    Create a session with `open`. A dry run calls the constructor directly, which locks and writes
    nothing.
    """

    def __init__(self, folder: RunFolder, work: Work) -> None:
        self.folder, self._work = folder, work
        self.saved = folder.contents()
        self._earlier = folder.info() if folder.exists() else None
        is_released = work.items.origin == "released"
        self.config = with_allowed_judge(work.config, work.to_judge, is_released=is_released)
        self._check_compatible()
        self._open_budget()

    @classmethod
    @contextmanager
    def open(cls, folder: RunFolder, work: Work) -> Iterator[Self]:
        """Lock a run folder, check that the given work is compatible with it, and yield a session.

        However the work ends, usage.json then includes all of its cost.
        """
        with folder.locked():
            session = cls(folder, work)
            session._refuse_to_pay_twice()
            try:
                yield session
            finally:
                session.budget.close()
                folder.ledger.drop_closed_reservations()
                if session.budget.totals or folder.exists():
                    session.budget.save_totals()

    @cached_property
    def judge(self) -> Judge:
        """The run's judge, which saves each verdict in the run folder at once."""
        folder, work = self.folder, self._work
        earlier = folder.audits(self.saved.records)
        judge = make_judge(
            self.config, work.items.references, earlier, folder.verdicts.append, work.offered
        )
        if isinstance(judge, ModelJudge) and self._has_unused_results("judge"):
            judge.through_jobs = lambda: self.after_collected_results(judge.model.open())
        return judge

    @cached_property
    def info(self) -> RunInfo:
        """The content that this command will write to run.json."""
        work, earlier, about = self._work, self._earlier, dict(self._work.about)
        if earlier and work.asks_model and self.folder.has_begun():
            about["images_uncounted"] = earlier.images_uncounted
            about["weights_sha256"] = about["weights_sha256"] or earlier.weights_sha256
        info = RunInfo.of(work.condition, work.items, self.config, self.judge, **about)
        if work.source:  # keep its paths: the scans may only be unmounted, and reports need them
            paths = {
                n: at for n, at in work.source.settings.items() if n in RULES and RULES[n].path
            }
            info = info.model_copy(update={"settings": paths | info.settings})
        return info.with_trial_of(self.judge, *filter(None, (earlier, work.source)))

    def check_loaded_weights(self) -> None:
        """Hash the model's weights again, and raise if the folder's replies came from others.

        Loading the model may have downloaded the weights since the first check.
        """
        if found := weights_hash(self.config):
            self.info = self.info.model_copy(update={"weights_sha256": found})
            self._check_compatible()

    def note_unconfirmed_images(self) -> None:
        """Record in run.json, and warn, that nothing confirms that the images reach the model."""
        if not self.info.images_uncounted:
            self.info = self.info.model_copy(update={"images_uncounted": True})
            self.folder.write_info(self.info)
            log.warning("Neither the server's counts nor a test show whether images arrive.")

    def _lowered_token_limit(self, earlier: RunInfo, info: RunInfo) -> list[str]:
        """Describe a change of --max-tokens from the earlier settings that the run cannot accept.

        The result is a list of one phrase, or is empty. The limit cannot fall, and cannot change at
        all while batch jobs are unfinished. Otherwise it may rise, and the replies that were cut
        off are then asked again.
        """
        if not (earlier.decoding and info.decoding):
            return []
        was, now = earlier.decoding.max_tokens, info.decoding.max_tokens
        if now == was:
            return []
        if self.folder.jobs.unfinished():
            return [f"max_tokens ({was} against {now}), while batch jobs are unfinished"]
        used = max((reply.token_limit or 0 for reply in self.saved.replies), default=0) or was
        return [f"max_tokens ({used} against {now}), which can only rise"] if now < used else []

    def _changes_from(self, earlier: RunInfo, *, is_judged: bool) -> list[str]:
        """List this command's settings that conflict with the given recorded settings.

        The judge and its prompt are compared only if `is_judged`.
        """
        info = self.info
        changes = earlier.differences(info, DECIDES_VERDICTS) if is_judged else []
        if self._work.is_in_place:  # the answers are the same, and the user may declare more
            return changes
        changes = comparable.changes(earlier, info) + changes
        if ablation_named(info.ablation).uses_donors:
            changes += earlier.differences(info, ("seed",))
        return changes + self._lowered_token_limit(earlier, info)

    def _check_compatible(self) -> None:
        """Raise if this command's settings or scope would mix or lose the folder's results."""
        path, answered = self.folder.path, self.saved.answered
        in_jobs = {job.role for job in self.folder.jobs.unfinished()}
        if not self._earlier or not (answered or in_jobs or self.folder.turns.path.exists()):
            return
        has_verdicts = any(each.audit and each.audit.raw_reply for each in self.saved.records)
        changes = self._changes_from(self._earlier, is_judged=has_verdicts or "judge" in in_jobs)
        if len(changes) == 1 and changes[0].startswith("function_sha256"):
            name = self.info.model
            raise InputError(
                f"{path} holds the replies of another function called {name}. Use a new "
                f"out; or, if this is the same model, say so with name={name!r}."
            )
        if len(changes) == 1 and changes[0].startswith("weights_sha256"):
            raise InputError(
                f"{path} holds the replies of other weights: the files of {self.info.model} have "
                "changed since. Use a new --out."
            )
        if changes:
            raise InputError(
                f"{path} holds a run with other settings: {', '.join(changes)}. "
                "The recorded value is named first. "
                "Omit those settings to resume it, or use a new --out."
            )
        if self._work.scope is not None and (dropped := answered.difference(self._work.scope)):
            raise InputError(
                f"{path} holds answers outside this scope ({some(sorted(dropped))}). "
                "Use the same --config and --sample, or a new --out."
            )

    def _refuse_to_pay_twice(self) -> None:
        """Raise if batch jobs are unfinished and this command could send their requests again."""
        if self._work.asks_model and self.config.batch:
            return
        if self.folder.jobs.unfinished():
            raise InputError(
                f"{self.folder.path} has batch jobs outstanding. Collect them with "
                "`braintrace run --batch`."
            )

    def _has_unused_results(self, role: Role) -> bool:
        return any(job.results for job in self.folder.jobs.read() if job.role == role)

    def after_collected_results(self, model: Model) -> Model:
        """Wrap a model so that it reuses collected batch results before it sends a live request.

        The model is returned unchanged if the run folder has no such results for it.
        """
        if isinstance(model, HostedChat) and self._has_unused_results(model.endpoint.role):
            return LiveAfterBatch(model, JobResults(model, self.folder.jobs))
        return model

    def _open_budget(self) -> None:
        """Create this session's budget, counting past costs and reserving for unfinished jobs."""
        folder, config, past = self.folder, self.config, self.folder.all_usage()
        unpriced = Budget(past=past).totals
        known_costs = {
            role: total.cost
            for role, total in folder.ledger.with_known_costs(unpriced).items()
            if total.cost is not None
        }
        endpoints = endpoints_of(config, with_model=self._work.asks_model)
        if self._earlier and not self._work.asks_model and "model" not in known_costs:
            endpoints += filter(None, [self._earlier.endpoint])
        self.prices = prices_for(config, endpoints)
        limit, owner = self._work.limit or config.max_cost, folder.path.resolve()
        self.budget = budget = Budget(self.prices, limit, past, folder.ledger, owner=owner)
        budget.add_known_cost(sum(c for role, c in known_costs.items() if role not in self.prices))
        for job in folder.jobs.unfinished():
            for line in job.lines:
                budget.hold(line.most, regardless=True)

    def check_servers(self, *, with_judge: bool) -> None:
        """Raise if a server is forbidden, and report any model that has no known price.

        --local-only forbids a server on another machine. So do images that may show a face.
        --max-cost cannot cover a model or a judge without a price. The judge is checked only if
        `with_judge` is true.
        """
        endpoints = endpoints_of(
            self.config, with_model=self._work.asks_model, with_judge=with_judge
        )
        for endpoint in endpoints if self.config.local_only else ():
            endpoint.refuse_if_remote()
        server, selection = Endpoint.of(self.config), self._work.selection
        if selection and server and not server.is_on_this_machine:
            selection.require_defaced(str(server.host))
        asked = {endpoint.role: endpoint.model for endpoint in endpoints}
        if self._work.asks_model:  # even a model in this process may call a paid service
            asked["model"] = self.config.model
        warn_about_unpriced(asked, self.prices, self.config)

    def try_judge(self) -> None:
        """Raise if the judge is unavailable, or fails its trial on answers with known verdicts."""
        self.judge.check(self.budget)

    def begin(self, scope: Sequence[str], answered_by: Iterable[Identity] = ()) -> None:
        """Record the run's settings and scope. The folder has no scores until `finish`."""
        self.folder.keep_list(self._work.items)
        self.folder.begin(self.info.with_answerers(answered_by), scope)

    def finish(
        self,
        records: list[Record],
        answered_by: Iterable[Identity],
        subgroups: Mapping[str, Dimension],
    ) -> Run:
        """Write the run's records and their summary, and return the scored run."""
        info = self.info.with_trial_of(self.judge).with_answerers(answered_by, records)
        info = info.model_copy(update={"settle_pending": self.config.settle_pending})
        self.folder.keep_list(self._work.items)
        return self.folder.finish(info, records, subgroups, self._work.items.references)
