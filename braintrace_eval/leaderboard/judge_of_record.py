"""This module runs the one judge that grades every submission's open-ended answers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from braintrace_eval.analysis.probing import ProbedJudge, probed
from braintrace_eval.analysis.summary import summarise
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError, count
from braintrace_eval.items import ItemList
from braintrace_eval.items.item_list import Origin, is_public
from braintrace_eval.leaderboard.verdict_store import VerdictStore
from braintrace_eval.models import Budget
from braintrace_eval.models.identity import Pin
from braintrace_eval.report.formats import without_path
from braintrace_eval.runs import Run
from braintrace_eval.scoring import Answer, Audit, Record
from braintrace_eval.scoring.judge.backends import judge_model
from braintrace_eval.scoring.judge.base import KEYWORDS, Audits
from braintrace_eval.scoring.judge.model_judge import ModelJudge
from braintrace_eval.scoring.judge.prompt import JudgePrompt, material
from braintrace_eval.scoring.judge.trial import (
    PROBE_SIZE,
    PROBES,
    accepts_failure,
    probe_answers,
    refusal,
)
from braintrace_eval.scoring.records import OpenAnswer
from braintrace_eval.scoring.scorer import open_answer, to_records
from braintrace_eval.storage.files import digest


class JudgeOfRecord:
    """This is the leaderboard's own judge.

    It does not use the shared cache, so that the verdict store holds every verdict that it gave.
    """

    def __init__(self, settings: Settings, store: Path, budget: Budget) -> None:
        if settings.judge == KEYWORDS:
            raise InputError("The keywords judge is never ranked. Name a model with --judge.")
        self._settings, self._budget = settings, budget
        self._model = judge_model(settings)
        self.name = without_path(self._model.name)
        self.prompt_sha256 = JudgePrompt(settings.judge_prompt).sha256
        self.store = VerdictStore(store, self._model.name, self.prompt_sha256)
        self.probes: dict[str, ProbedJudge] = {}  # by the item list's hash
        self.stop: str | None = None  # why the judge is sent no more requests
        self._new_verdicts = 0
        self._pin = Pin("judge", self._model.name)  # one model judges every submission

    def _ask(self, judge: ModelJudge, lacking: Sequence[OpenAnswer]) -> Audits:
        if lack := self._model.endpoint and self._model.endpoint.missing_key_message:
            raise InputError(f"{lack}.")
        audits = judge.audit(lacking, self._budget)
        self.stop = judge.why_stopped
        return audits

    def _records(self, file: str, answers: Sequence[OpenAnswer], origin: Origin) -> list[Record]:
        """Grade answers with the verdicts in the store's `file`, and ask the judge for the rest.

        Return one record for each answer. New verdicts are saved, and an answer that gets no
        verdict is pending.
        """

        def save(audit: Audit) -> None:
            if not is_public(origin):  # the store is published with the board
                audit = audit.redacted()
            self.store.add(file, audit)
            self._new_verdicts += 1

        rubrics = {digest(material(r, text)): r.rubric for r, text in answers if r.rubric}
        judge = ModelJudge(
            self._settings,
            (),
            self.store.audits(file, rubrics),
            save,
            model=self._model,
            pin=self._pin,
            uses_cache=False,
            how_to_change="Name another with --judge.",
        )
        audits = dict(judge.recall(answers))
        lacking = [answer for answer in answers if isinstance(audits[answer.reference.id], str)]
        if lacking and not self.stop:
            try:
                audits |= self._ask(judge, lacking)
            except InputError as error:
                if self.store.is_empty:  # a judge that never worked must not replace a good site
                    raise
                self.stop = str(error)
                audits |= judge.recall(lacking)
        texts = {reference.id: Answer(text) for reference, text in answers}
        return to_records([r for r, _ in answers], texts, audits, self.name, settle=False)

    def describe(self) -> str:
        """Return a phrase with the number and cost of this judge's new verdicts in this build."""
        spent = self._budget.describe() or "nothing paid for"
        return f"{count(self._new_verdicts, 'new verdict')}, {spent}"

    def probe(self, items: ItemList) -> ProbedJudge:
        """Run the judge's trial on an item list, as `braintrace agreement probe` does by default.

        Return the judge's results, which are computed once for each item list. Raise an error if
        the judge fails, unless the settings accept a failure.
        """
        if items.sha256 not in self.probes:
            records, file = {}, f"_probes-{items.sha256[:12]}"
            for name in PROBES:
                cases = probe_answers(name, items.references, PROBE_SIZE, seed=0)
                records[name] = self._records(file, cases, items.origin)
            self.probes[items.sha256] = result = probed(self.name, records)
            if result.done_badly and not accepts_failure(self._settings):
                raise refusal(self.name, result.done_badly)
        return self.probes[items.sha256]

    def judged(self, run: Run, file: str) -> Run:
        """Grade a run's open-ended answers with this judge, and return the regraded run.

        `file` names the submission's file in the verdict store. Answers that the submitter settled
        as incorrect are judged too.
        """
        answers = [a for r in run.records if (a := open_answer(r.reference, r.answer))]
        anew = {record.id: record for record in self._records(file, answers, run.info.origin)}
        records = [
            anew[old.id].model_copy(update={"finish_reason": old.finish_reason})
            if old.id in anew
            else old
            for old in run.records
        ]
        about = {"judge": self.name, "judge_prompt_sha256": self.prompt_sha256, "judge_trial": None}
        info = run.info.model_copy(update=about).with_answerers(run.info.identities, records)
        return replace(run, info=info, records=records, summary=summarise(records, self.name))
