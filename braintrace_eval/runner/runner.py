"""A run from start to end. The command, `brainTRACE.run` and our lm-eval backend all come here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Self

from braintrace_eval.analysis.intervals import import_scipy
from braintrace_eval.analysis.summary import Dimension
from braintrace_eval.errors import IncompleteError, InputError
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.damage import DamagedStudiesError, warn_of_leaving_out
from braintrace_eval.items import Question, Reference
from braintrace_eval.models import Identity, Model, ModelOptions
from braintrace_eval.models.dispatch import Unanswered
from braintrace_eval.progress import Progress, log, progress
from braintrace_eval.runner.answering import Answering
from braintrace_eval.runner.batching import Batching
from braintrace_eval.runner.choosing import open_mode
from braintrace_eval.runner.judging import Judging, JudgingAfterwards
from braintrace_eval.runner.modes import Steps
from braintrace_eval.runner.paying import before_asking, open_budget, prices_of_run
from braintrace_eval.runner.rendering import Rendering, by_item
from braintrace_eval.runner.resuming import EarlierReplies
from braintrace_eval.runs import Run, RunFolder, RunInfo, SavedReply
from braintrace_eval.scoring import Answer, Audit, Record, make_judge
from braintrace_eval.scoring.judge.backends import served_judge, with_allowed_judge
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.scoring.judge.model_judge import ModelJudge
from braintrace_eval.scoring.scorer import open_answer, to_records

RENDERED, ANSWERED, JUDGED = "Rendered", "Answered", "Judged"
COMPARED = "Moved scans drawn again"


class Runner:
    """Made by `open`, and used once, for `run` or for `answer`."""

    def __init__(
        self,
        folder: RunFolder,
        selection: Selection,
        options: ModelOptions,
        *,
        judges: bool,
        held_to: Sequence[Identity],
        function_sha256: str | None,
    ) -> None:
        self._folder, self._selection = folder, selection
        self.options = options = folder.with_its_options(options)
        self._evidence = selection.evidence
        self._settings = with_allowed_judge(
            folder.with_its_judge(selection.evidence.settings),
            [instance.reference for instance in selection.instances] if judges else (),
            is_released=selection.items.origin == "released",
        )
        self._earlier = folder.records()
        self._saved = EarlierReplies(folder, options, held_to)
        self._prices = prices_of_run(options, self._settings)
        self._budget = open_budget(folder, self._prices, options.max_cost)
        self._batching = Batching(folder.jobs, options, self._budget)
        self._judge = make_judge(
            self._settings,
            selection.items.references,
            folder.audits(self._earlier),
            self._budget,
            folder.verdicts.append,
        )
        self._info = RunInfo.of(
            selection.condition,
            selection.items,
            self._settings,
            self._judge,
            options,
            left_out=selection.left_out,
            function_sha256=function_sha256,
            images_uncounted=folder.has_begun() and folder.info().images_uncounted,
        )
        if folder.exists():
            self._info = self._info.with_trial_of(self._judge, folder.info())
        self._rendering = Rendering(selection.evidence)
        mode = open_mode(selection.evidence, options, self._rendering.damaged)
        self._answering = Answering(folder, mode, options.max_tokens, self._rendering.shared_images)

    @classmethod
    @contextmanager
    def open(
        cls,
        folder: RunFolder,
        selection: Selection,
        options: ModelOptions,
        *,
        for_harness: bool = False,
        held_to: Sequence[Identity] = (),
        function_sha256: str | None = None,
    ) -> Iterator[Self]:
        """Holds the folder's lock, once the settings and scope fit what the folder holds.

        `held_to` is the model that must answer, if another run has settled that.
        """
        ids = None if for_harness else [question.id for question in selection.questions]
        with folder.locked():
            runner = cls(
                folder,
                selection,
                options,
                judges=not for_harness,
                held_to=held_to,
                function_sha256=function_sha256,
            )
            folder.admit(runner._info, ids, runner._earlier)
            if not options.batch:
                folder.refuse_if_jobs_are_out()
            yield runner

    def try_judge_in_process(self) -> None:
        """Before the model is loaded, since one GPU may not hold both."""
        judged = (i.reference for i in self._selection.instances if i.reference.rubric)
        if self._settings.judge_is_in_process and any(r.id not in self._saved for r in judged):
            self._judge.check()

    def _check_model(self, model: Model) -> None:
        if model.cannot_take(self._settings.image_cap):  # only then is it worth opening every study
            plans = self._evidence.plan_available(self._selection.questions).values()
            if fault := model.cannot_take(max((len(plan.views) for plan in plans), default=0)):
                raise InputError(fault)

    def _needs_verdicts(self, references: Iterable[Reference]) -> bool:
        done = self._answering.replies.keys() & {
            record.id for record in self._earlier if record.correct is not None
        }
        return any(reference.rubric and reference.id not in done for reference in references)

    def _prepare(self, model: Model, *, asks: bool, judges: bool, has_jobs_out: bool) -> Model:
        """All that can refuse, but the judge itself, does so here, before anything is rendered."""
        served = served_judge(self._settings) if judges else None
        if asks:
            before_asking(self.options, self._settings, self._prices, judges=judges)
        if not (self.options.batch and (asks or served or has_jobs_out)):
            return model
        served = served_judge(self._settings) if has_jobs_out else served
        model, batched_judge = self._batching.start(model, served.open() if served else None)
        if isinstance(self._judge, ModelJudge):
            self._judge.batched = batched_judge
        return model

    def _resume(self) -> None:
        """Where files have moved, their images are drawn first, to compare the pixels."""
        earlier = self._saved
        begun = {q.item_id for q in self._selection.questions if q.id in earlier}
        answered = [q for q in self._selection.questions if q.item_id in begun]
        presented = self._evidence.present_unrendered(answered)
        moved = [
            q for q in answered if q.id in presented and earlier.need_pixels(q.id, presented[q.id])
        ]
        with (
            progress({COMPARED: len(moved)}) as shown,
            self._rendering.streaming(moved, lambda n: shown.advance(COMPARED, n)) as items,
        ):
            for question in moved:
                del presented[question.id]
            for steps in items:
                presented.update(steps)
        self._answering.resume(earlier.take_up(presented), by_item(answered, presented))

    def _unanswered_items(self) -> list[Question]:
        """The questions of each item that still lacks a reply."""
        questions = self._selection.questions
        items = {q.item_id for q in questions if q.id not in self._answering.replies}
        return [question for question in questions if question.item_id in items]

    def _is_judged(self, reference: Reference) -> bool:
        return reference.rubric is not None and self._judge.name != NONE

    @contextmanager
    def _rendering_ahead(
        self, questions: Sequence[Question], references: Mapping[str, Reference]
    ) -> Iterator[tuple[Iterator[Steps], Progress]]:
        """The first stage, under the display of all three."""
        judged = sum(map(self._is_judged, references.values()))
        totals = {RENDERED: len(references), ANSWERED: len(references), JUDGED: judged}
        with (
            progress(totals, self._budget.describe, last_line=True) as shown,
            self._rendering.streaming(questions, lambda n: shown.advance(RENDERED, n)) as items,
        ):
            shown.advance(RENDERED, len(references) - len(questions))
            yield items, shown

    def _ask_and_judge(
        self,
        model: Model,
        items: Iterable[Steps],
        references: Mapping[str, Reference],
        shown: Progress,
        meanwhile: Callable[[], None],
        *,
        asks: bool,
    ) -> tuple[Unanswered, Mapping[str, Audit | str]]:
        waits_its_turn = isinstance(self._judge, ModelJudge) and self._judge.waits_for_all_answers
        stage = Judging if asks and not waits_its_turn else JudgingAfterwards
        with stage(self._judge, lambda: shown.advance(JUDGED)) as judging:

            def pass_on(reply: SavedReply) -> None:
                shown.advance(ANSWERED)
                if answer := open_answer(references[reply.id], reply.answer):
                    judging.add(answer)
                elif self._is_judged(references[reply.id]):  # it fails without a verdict
                    shown.advance(JUDGED)

            def as_the_judge_keeps_up() -> Iterator[Steps]:
                for steps in items:
                    judging.wait_for_room()
                    yield steps

            for reply in self._answering.replies.values():
                pass_on(reply)
            with closing(model):
                items_in_turn = as_the_judge_keeps_up()
                unanswered = self._answering.ask(
                    model, self._saved.pin, self._budget, items_in_turn, pass_on
                )
            if not waits_its_turn:
                import_scipy()
                meanwhile()
            return unanswered, judging.finish()

    def _answer_to(self, reference: Reference, unanswered: Unanswered) -> Answer:
        if reply := self._answering.replies.get(reference.id):
            return reply.answer
        damage = self._rendering.damaged.get(reference.item_id)
        return Answer(
            None, "error", note=str(damage[0]) if damage else unanswered.why(reference.id)
        )

    def _in_final_scope(self, references: Mapping[str, Reference]) -> list[Reference]:
        """Damage shows only as files are read, so --allow-missing narrows the scope late."""
        damaged = self._rendering.damaged
        if not damaged:
            return list(references.values())
        error = DamagedStudiesError(chain(*damaged.values()))
        sound = [reference for reference in references.values() if reference.item_id not in damaged]
        if not sound:
            raise error
        if not self._settings.allow_missing:
            log.warning("%s", error)
            return list(references.values())
        warn_of_leaving_out(len(references) - len(sound), len(references), error)
        self._folder.begin(self._info, [reference.id for reference in sound])
        return sound

    def _as_it_turned_out(self, records: Sequence[Record] = ()) -> RunInfo:
        identities = (reply.identity for reply in self._answering.replies.values())
        return self._info.with_trial_of(self._judge).with_answerers(identities, records)

    def run(
        self,
        model: Model,
        subgroups: Mapping[str, Dimension],
        *,
        settle_pending: bool,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Run:
        """Renders, asks and judges at once. Returns the run even if instances are pending.

        `meanwhile` may be called once the model is done, while the last verdicts are awaited.
        """
        references = {i.reference.id: i.reference for i in self._selection.instances}
        self._check_model(model)
        self._resume()
        questions = self._unanswered_items()
        judges = self._needs_verdicts(references.values())
        has_jobs_out = bool(self._folder.jobs.unfinished())
        model = self._prepare(model, asks=bool(questions), judges=judges, has_jobs_out=has_jobs_out)
        with self._rendering_ahead(questions, references) as (items, shown):
            if questions and judges and not has_jobs_out:
                self._judge.check()  # before anything is paid for: rendering is free
            self._folder.begin(self._info, list(references))
            unanswered, audits = self._ask_and_judge(
                model, items, references, shown, meanwhile, asks=bool(questions)
            )

        scope = self._in_final_scope(references)
        answers = {reference.id: self._answer_to(reference, unanswered) for reference in scope}
        # A damaged scan, or a job that is still running, is never settled as the model's failure.
        is_damaged = any(reference.item_id in self._rendering.damaged for reference in scope)
        outstanding = self._batching.outstanding()
        settle = settle_pending and not is_damaged and not outstanding
        records = to_records(scope, answers, audits, self._judge.name, settle=settle)
        info = self._as_it_turned_out(records).model_copy(update={"settle_pending": settle})
        self._folder.total_usage(self._prices)
        run = self._folder.finish(info, records, subgroups, self._selection.items.references)
        return replace(run, outstanding=outstanding)

    def presented(self) -> dict[str, Presentation]:
        """Once the model is done, the input of each instance that was reached or had a reply."""
        resumed = self._answering.replies.keys() - self._rendering.presented.keys()
        questions = [question for question in self._selection.questions if question.id in resumed]
        return (
            self._rendering.presented | self._evidence.render_valid(questions, in_parallel=False)[0]
        )

    def answer(
        self, model: Model, questions: Sequence[Question], presented: Mapping[str, Presentation]
    ) -> Mapping[str, SavedReply]:
        """For a harness that has rendered, and will judge, for itself. The scope only grows."""
        if self.options.batch:
            raise InputError("Batch jobs need `braintrace run --batch`.")
        before_asking(self.options, self._settings, self._prices, judges=False)
        scope = list(dict.fromkeys([*self._folder.scope(), *presented]))
        self._folder.begin(self._info, scope)
        self._answering.resume(self._saved.take_up(presented), ())
        with progress({ANSWERED: len(presented)}, self._budget.describe, last_line=True) as shown:
            shown.advance(ANSWERED, len(self._answering.replies))
            unanswered = self._answering.ask(
                model,
                self._saved.pin,
                self._budget,
                by_item(questions, presented),
                lambda _: shown.advance(ANSWERED),
            )
        self._folder.begin(self._as_it_turned_out(), scope)
        if lacking := [id_ for id_ in presented if id_ not in self._answering.replies]:
            raise IncompleteError(
                f"{len(lacking):,} requests have no reply yet ({unanswered.why(lacking[0])}). "
                f"The others are saved: run this again with out={self._folder.path}."
            )
        return self._answering.replies
