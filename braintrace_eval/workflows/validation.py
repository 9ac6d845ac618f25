"""This module has the `transformers` callback that validates a model while it is trained."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from braintrace_eval.config.choices import FUNCTION_BACKEND
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import IncompleteError, InputError, require_extra
from braintrace_eval.evidence import ModelInput
from braintrace_eval.models import Reply
from braintrace_eval.models.completions import CUT_OFF
from braintrace_eval.runs import Run, RunFolder
from braintrace_eval.runs.config import resolve
from braintrace_eval.scoring.judge.base import NONE
from braintrace_eval.workflows.plan import plan_run
from braintrace_eval.workflows.results import RunResult
from braintrace_eval.workflows.run import JobContext, execute, set_replies_aside

require_extra("hf", "torch", "transformers")

import torch  # noqa: E402
from transformers import TrainerCallback  # noqa: E402

_DEFAULTS = {"split": "validation", "judge": NONE, "batch_size": 4, "max_tokens": 256}


def _chat(given: ModelInput, *, inline_labels: bool) -> list[dict[str, Any]]:
    """Convert a model input to the messages that a `transformers` processor takes."""
    content: list[dict[str, Any]] = []
    for at, image in enumerate(given.images):
        content += [{"type": "text", "text": str(given.image_labels[at])}] if inline_labels else []
        content.append({"type": "image", "image": image.convert("RGB")})
    text = given.prompt_without_labels if inline_labels else given.prompt
    return [
        {"role": "system", "content": [{"type": "text", "text": given.system_prompt}]},
        {"role": "user", "content": [*content, {"type": "text", "text": text}]},
    ]


class ValidationCallback(TrainerCallback):
    """This callback evaluates the model that a `transformers` or TRL trainer holds in memory.

    It evaluates before the first training step, at regular steps, and after the last step. Each
    evaluation is saved as the run folder `OUT/step-N`, and its scores go to the trainer's log as
    `eval_SCORE`. `brainTRACE.compare` draws a curve from those folders. This needs the extra
    `[hf]`.

    Decoding is greedy. A reply that reaches `max_tokens` without an answer counts as incorrect.

    Args:
        trainer: The trainer. Its `processing_class` must be the model's processor.
        out: The folder for the run folders.
        every: The number of training steps between two evaluations.
        name: The name of the checkpoint series. Default: the name of the folder `out`.
        **settings: Keywords of `brainTRACE.run`, such as `items`, `scans`, `sample` and `levels`.
            Four have other defaults here: `split="validation"`, `judge="none"`, `batch_size=4` and
            `max_tokens=256`.

    Attributes:
        results: The result of each evaluation so far, by training step.

    Raises:
        InputError: A setting is wrong, the model is sharded over several processes, or a new
            training would mix its results with those already in `out`.

    Example:
        ```python
        trainer.add_callback(brainTRACE.ValidationCallback(trainer, "runs/sft", every=100))
        trainer.train()
        ```
    """

    def __init__(
        self,
        trainer: Any,
        out: str | os.PathLike[str],
        *,
        every: int,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError(
                "The callback cannot ask a model under FSDP or DeepSpeed. Save checkpoints, and "
                "evaluate them with a study file."
            )
        if every < 1:
            raise InputError("Give every= as a number of training steps, 1 or more.")
        self._trainer, self._out, self._every = trainer, Path(out).expanduser(), every
        self._series = name or self._out.resolve().name
        self._given = _DEFAULTS | settings | {"model": self._series, "backend": FUNCTION_BACKEND}
        self._config = resolve(self._given)
        self._config.require_single_mode("The callback")
        self._items = open_items(self._config)  # so that a wrong list fails before the training
        self._error: Exception | None = None
        self.results: dict[int, RunResult] = {}

    def _generate(self, batch: Sequence[ModelInput]) -> list[Reply]:
        processor, limit = self._trainer.processing_class, self._config.max_tokens
        model = self._trainer.accelerator.unwrap_model(self._trainer.model)
        inputs = processor.apply_chat_template(
            [_chat(each, inline_labels=self._config.inline_labels) for each in batch],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True, "padding_side": "left"},
        ).to(model.device, model.dtype)
        written = model.generate(**inputs, max_new_tokens=limit, do_sample=False, use_cache=True)
        written = written[:, inputs["input_ids"].shape[1] :]
        ends = torch.tensor(model.generation_config.eos_token_id, device=written.device)
        return [
            Reply(
                text=processor.decode(tokens, skip_special_tokens=True),
                finish_reason="stop" if torch.isin(tokens, ends).any() else CUT_OFF,
            )
            for tokens in written
        ]

    def _answer(self, batch: Sequence[ModelInput]) -> list[Reply]:
        try:
            return self._generate(batch)
        except Exception as error:  # such as a full GPU, which must not become a score
            self._error = error
            raise

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Put the model in evaluation mode, and afterwards restore what the training relies on."""
        model, control = self._trainer.model, self._trainer.control
        was_training, should_log = model.training, control.should_log
        model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            model.train(was_training)
            control.should_log = should_log  # logging clears it, and the step's loss would be lost

    def _run(self, step: int) -> Run:
        folder = RunFolder(self._out / f"step-{step}")
        given = self._given | {"name": f"{self._series} step {step}"}
        about = {"series": self._series, "step": step}
        context = JobContext(self._answer, items=self._items, writes_report=True, about=about)
        stage = plan_run(resolve(given, folder), folder)
        set_replies_aside(stage, context)
        run = execute(stage, context)
        if self._error:
            raise IncompleteError(f"The validation at step {step} failed.") from self._error
        if any(record.was_cut_off_unanswered for record in run.records):
            run = execute(
                plan_run(resolve(given | {"settle_pending": True}, folder), folder), context
            )
        run.require_finished()
        return run

    def _validate(self, state: Any) -> None:
        if not state.is_world_process_zero or state.global_step in self.results:
            return
        with self._evaluating():
            self.results[state.global_step] = result = RunResult(self._run(state.global_step))
            self._trainer.log(
                {f"eval_{name}": each.value for name, each in result.headline.items()}
            )

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero and not state.global_step:
            if any(path.name != "step-0" for path in self._out.glob("step-*")):
                raise InputError(f"{self._out} holds another training's results. Choose a new out.")
            self._validate(state)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step % self._every:
            self._validate(state)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Otherwise the weights are now those of an earlier checkpoint.
        if not args.load_best_model_at_end:
            self._validate(state)
