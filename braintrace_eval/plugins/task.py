"""This module implements the lm-eval tasks brainTRACE_broad, brainTRACE_3D and brainTRACE_case."""

import json
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import datasets
from lm_eval.api.task import ConfigurableTask

from braintrace_eval.analysis.figures import partial_configs
from braintrace_eval.config.choices import MAX_TOKENS
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.ablations import ablation_named
from braintrace_eval.items import Reference, as_configs, open_ms
from braintrace_eval.items.filters import QuestionFilter
from braintrace_eval.items.item_list import TEST
from braintrace_eval.models import Budget
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.models.lm_eval_backend import (
    needs_placeholders,
    refuse_unless_in_process,
    remote_destination,
    with_placeholders,
)
from braintrace_eval.models.lm_eval_prompts import pass_on_thinking
from braintrace_eval.models.lm_eval_replies import lineage
from braintrace_eval.plugins.builder import DatasetRow, rows
from braintrace_eval.plugins.chat_backend import ChatLM, process_folder
from braintrace_eval.plugins.requests import (
    LazyImages,
    TaskRequest,
    check_backend,
    record_finish_reasons,
    unwrap_backend,
)
from braintrace_eval.plugins.task_scores import DocumentScore, Scores
from braintrace_eval.runner.modes.single import opening
from braintrace_eval.scoring import Answer, Judge, make_judge, require_complete, score
from braintrace_eval.scoring.judge.backends import with_allowed_judge
from braintrace_eval.scoring.judge.base import KEYWORDS
from braintrace_eval.storage.files import well_formed, write_atomically


def _defaults() -> dict[str, Any]:
    decoding = {"until": [], "do_sample": False, "temperature": 0, "max_gen_toks": MAX_TOKENS}
    return {
        "test_split": "test",
        "output_type": "generate_until",
        "description": "system_prompt",  # a document's field; it becomes the system message
        "generation_kwargs": decoding,
        "metric_list": [],
    }


def _refuse_examples(num_fewshot: int | None) -> None:
    if num_fewshot:
        raise InputError(
            "The brainTRACE tasks take no --num_fewshot, because the examples would be test items. "
            "Omit that flag, and run other tasks that need it separately."
        )


class BrainTraceTask(ConfigurableTask):
    """This lm-eval task evaluates one BrainTRACE track.

    The task's dataset holds only instance ids. Once lm-eval has selected its documents, their
    images are rendered in one pass.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        config = _defaults() | {key: value for key, value in config.items() if key != "class"}
        _refuse_examples(config.get("num_fewshot"))
        # lm-eval merges the backend's arguments into the metadata: only our own key is read.
        self._given = (config.get("metadata") or {}).get("braintrace", {})
        if not isinstance(self._given, dict):
            raise InputError("""Give settings as --metadata '{"braintrace": {"sample": 20}}'.""")
        self._configs = as_configs(config["dataset_name"])
        self._select(Settings.resolve(**self._given))
        self._judge = Judge()  # a placeholder until the documents are chosen
        self._presented: dict[str, Presentation] = {}
        self._docs: dict[str, DatasetRow] = {}
        self._unsent: list[TaskRequest] = []
        self._metric_names: list[str] = []
        self._metrics: dict[str, float | None] = {}
        self._backend: ChatLM | None = None  # set if the `braintrace` backend is in use
        self._placeholders = True
        self._empty_means_failed = False
        super().__init__(config=config)

    def _select(self, settings: Settings, answered: Collection[str] = ()) -> None:
        settings.require_single_mode("An lm-eval task")
        self._settings = settings
        self._selection = Selection.of(settings, self._configs, open_items(settings), answered)
        self._questions = {question.id: question for question in self._selection.questions}
        self.MULTIMODAL = ablation_named(settings.ablation).shows_images

    def _resume(self, backend: ChatLM) -> None:
        """Select this task's instances again if the backend's run folder holds a run to resume.

        The folder's recorded value is used for each setting that the user omitted.
        """
        folder = backend.folder(self._settings)
        if folder.has_begun():
            config = backend.resolve(self._given, self.config.generation_kwargs, folder)
            self._select(config, folder.contents().answered)
            self.download()

    def download(self, *_: Any, **__: Any) -> None:
        self.dataset = {"test": datasets.Dataset.from_dict({"id": list(self._questions)})}

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        if key == "num_fewshot":
            _refuse_examples(value)
        super().set_config(key, value, update)

    def fewshot_docs(self) -> None:
        return None

    @contextmanager
    def _judging(self, references: list[Reference]) -> Iterator[tuple[Judge, Budget]]:
        """Provide the judge and the cost budget for grading these instances, as a context.

        With the `braintrace` backend, both come from the run folder, which stays locked meanwhile.
        """
        if self._backend:
            decoding = self.config.generation_kwargs
            with self._backend.session(self._selection, decoding, references) as session:
                yield session.judge, session.budget
            return
        items = self._selection.items
        is_released = items.origin == "released"
        settings = with_allowed_judge(self._settings, references, is_released=is_released)
        yield make_judge(settings, items.references), Budget()

    def _prepare(self, ids: set[str]) -> None:
        """Run the judge's trial if it is needed, and render the documents with these ids."""
        selected = self._selection.only(ids)
        references = [instance.reference for instance in selected.instances]
        if self._is_scored:
            with self._judging(references) as (self._judge, budget):
                if any(reference.rubric for reference in references):
                    self._judge.check(budget)
        self._presented = selected.prepare()
        self._docs = {row["id"]: row for row in rows(selected, self._presented)}
        if self._is_scored:
            self._declare_metrics()

    def doc_iterator(self, **which: Any) -> Iterator[tuple[int, DatasetRow]]:
        selected = super().doc_iterator(**which)
        return ((n, self._docs[doc["id"]]) for n, doc in selected if doc["id"] in self._docs)

    def build_all_requests(self, **arguments: Any) -> None:
        if arguments.get("system_instruction"):
            raise InputError(
                "--system_instruction would not be recorded with the result. "
                """Use --metadata '{"braintrace": {"system_prompt": "FILE"}}'."""
            )
        # lm-eval does not pass the model to a task. Find it through the chat template's bound
        # method, or else among the caller's local variables.
        template = arguments.get("chat_template")
        model = getattr(template, "__self__", None) or sys._getframe(1).f_locals.get("lm")
        self._placeholders = not template or needs_placeholders(template)
        backend = unwrap_backend(model)
        self._empty_means_failed = "TemplateAPI" in lineage(backend)
        self._backend = backend if isinstance(backend, ChatLM) else None
        if self._backend:
            self._resume(self._backend)
        elif self._settings.local_only:
            refuse_unless_in_process(backend)
        elif destination := remote_destination(backend):
            self._selection.require_defaced(destination)
        if not (self._placeholders and getattr(backend, "interleave", True)):
            self._select(self._settings.replace(legend=True))  # it sends all images first
        pass_on_thinking(backend)
        check_backend(model, 0, chat_template=bool(template))

        # Each process prepares all selected documents, so that all declare the same metrics.
        which = {name: arguments.get(name) for name in ("limit", "samples")}
        self._prepare({doc["id"] for _, doc in super().doc_iterator(**which)})
        max_images = max((len(shown.images) for shown in self._presented.values()), default=0)
        check_backend(model, max_images, chat_template=bool(template))

        # lm-eval keys its request cache by the task's name alone, so it would ignore our settings.
        super().build_all_requests(**arguments | {"cache_requests": False})
        if not self._backend:
            record_finish_reasons(backend)
            self._withhold_requests_without_evidence()

    def _withhold_requests_without_evidence(self) -> None:
        """Remove the requests that have no evidence, so that the backend does not send them.

        `apply_filters` adds them back. The `braintrace` backend does not need this, because it
        records such requests without sending them.
        """
        requests: list[TaskRequest] = self._instances
        self._unsent = [r for r in requests if r.presentation.plan.no_evidence]
        self._instances: list[TaskRequest] = [
            r for r in requests if not r.presentation.plan.no_evidence
        ]

    @property
    def _is_scored(self) -> bool:
        return "bypass" not in self._metric_fn_list

    def _declare_metrics(self) -> None:
        """Work out which metrics the task will report, and add any caveats to its label."""
        references = [i.reference for i in self._selection.instances if i.question.id in self._docs]
        self._metric_names = list(Scores.unanswered(references, self._judge.name).metrics())
        settings = self._settings
        caveats = {
            "partial": any(partial_configs(references).values()),
            **{name: self._selection.items.origin == name for name in ("synthetic", open_ms.NAME)},
            self._settings.protocol: self._settings.protocol != "corrected",
            str(self._settings.ablation): self._settings.ablation is not None,
            f"{self._selection.items.split} split": self._selection.items.split != TEST,
            str(only := QuestionFilter(settings.levels, settings.templates).label): bool(only),
            "keywords judge": self._judge.name == KEYWORDS,
        }
        if named := [caveat for caveat, holds in caveats.items() if holds]:
            self.config.task_alias = f"{self.config.task} ({', '.join(named)})"
        self.config.metadata = (self.config.metadata or {}) | {
            "condition": self._selection.condition.model_dump(mode="json"),
            "judge": self._judge.name,
            "partial": caveats["partial"],
        }

    def doc_to_text(self, doc: DatasetRow, *_: Any) -> str:
        if not (shown := self._presented.get(doc["id"])):
            return ""
        return with_placeholders(opening(shown)[1]) if self._placeholders else shown.prompt

    def doc_to_target(self, doc: DatasetRow, *_: Any) -> str:
        if "reference" not in doc:
            return ""
        reference = Reference.model_validate_json(doc["reference"])
        return reference.answer_text

    def construct_requests(self, doc: DatasetRow, ctx: Any, **arguments: Any) -> TaskRequest:
        visual = [{"visual": LazyImages(doc["images"])}] if self.MULTIMODAL else []
        return TaskRequest(
            request_type="generate_until",
            doc=doc,
            arguments=(ctx, json.loads(json.dumps(self.config.generation_kwargs)), *visual),
            idx=0,
            metadata=arguments["metadata"],
            question=self._questions[doc["id"]],
            presentation=self._presented[doc["id"]],
            selection=self._selection,
        )

    def apply_filters(self) -> None:
        """Restore the withheld requests and save the replies, then apply lm-eval's filters.

        lm-eval calls this on every task before it aggregates scores or saves anything.
        """
        for request in self._instances:
            if request.resps == [""]:
                status = "error" if self._empty_means_failed else "scored"
                request.doc.setdefault("reply", {"status": status})
        for request in self._unsent:
            request.resps = [""]
        self._instances += self._unsent
        for request in self._instances:
            # Otherwise lm-eval would encode every image again, to put its hash in the logs.
            request.arguments = (*request.arguments[:2], {"visual": request.doc["image_names"]})
        if self._is_scored:
            self._save_replies()
            self._label_server_warnings()
        super().apply_filters()

    def _save_replies(self) -> None:
        """Write this task's replies to the cache folder if scoring could leave an instance pending.

        A pending instance makes lm-eval exit without logging replies that have been paid for.
        """
        is_cut_off = (
            r.doc.get("reply", {}).get("finish_reason") == CUT_OFF for r in self._instances
        )
        if self._judge.prompt_hash or self._empty_means_failed or any(is_cut_off):
            samples = (json.dumps({"doc": r.doc, "resps": r.resps}) + "\n" for r in self._instances)
            name = f"samples_{self.config.task}.jsonl"
            write_atomically(
                process_folder(self._settings.cache) / "samples" / name, "".join(samples)
            )

    def process_results(self, doc: DatasetRow, results: list[str]) -> dict[str, Any]:
        if not self._is_scored:
            return {"bypass": results[0]} if "bypass" in self._metric_fn_list else {}
        verdict, reply = DocumentScore(), doc.get("reply", {})
        verdict.reference = Reference.model_validate_json(doc["reference"])
        status = reply.get("status", "scored")
        text = well_formed(results[0]) if status == "scored" else None
        verdict.answer = Answer(
            text,
            status,
            reply.get("finish_reason"),
            "the backend gave no text" if status == "error" else None,
        )
        return dict.fromkeys(self._metric_names, verdict)

    def _label(self, remark: str) -> None:
        self.config.task_alias = f"{self.config.task_alias or self.config.task} ({remark})"

    def _label_server_warnings(self) -> None:
        """Label the results if images may not have arrived, or if another model answered."""
        folder = self._backend.folder(self._settings) if self._backend else None
        info = folder.info() if folder and folder.exists() else None
        if info and info.images_uncounted:
            self._label("images unconfirmed")
        if info and (names := info.substitutes):
            self.config.metadata["answered_by"] = list(names)
            self._label(f"answered by {' and '.join(names)}")

    def _record_judge_trial(self) -> None:
        if trial := self._judge.trial:
            self.config.metadata["judge_trial"] = trial.model_dump()
            if trial.failed:
                self._label("judge failed its trial")

    def _aggregate(self, name: str, verdicts: list[DocumentScore]) -> float | None:
        if not self._metrics:
            answers = {verdict.reference.id: verdict.answer for verdict in verdicts}
            references = [verdict.reference for verdict in verdicts]
            with self._judging(references) as (_, budget):  # `self._judge` has had its trial
                records = score(references, answers, self._judge, budget=budget)
            saved = process_folder(self._settings.cache) / "samples"
            remedy = f"The replies are saved: `braintrace score {saved} --answered-only --out RUN`."
            if any(record.was_cut_off_unanswered for record in records):
                remedy = f"In lm-eval, the token limit is --gen_kwargs max_gen_toks=N. {remedy}"
            require_complete(records, self._judge.name, remedy)
            self._record_judge_trial()
            scores = Scores(records, self._judge.name)
            scores.fill(verdicts)
            self._metrics = scores.metrics()
        return self._metrics[name]

    def aggregation(self) -> dict[str, Any]:
        own = {name: partial(self._aggregate, name) for name in self._metric_names}
        return own or dict(self._aggregation_list)

    def higher_is_better(self) -> dict[str, bool]:
        return dict.fromkeys(self._metric_names, True) or dict(self._higher_is_better)
