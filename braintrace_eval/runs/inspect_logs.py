"""This module converts Inspect's logs of our tasks to prediction records.

Inspect must be installed only when such a log is read.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from braintrace_eval.config.choices import INSPECT_BACKEND
from braintrace_eval.core.errors import InputError, explain, require_extra
from braintrace_eval.evidence import Condition
from braintrace_eval.models import Decoding, Failure, Reply, Usage
from braintrace_eval.models.completions import CUT_OFF, FINISHED, lost_text
from braintrace_eval.models.failures import FILTER_NOTE
from braintrace_eval.models.model import NOT_ASKED
from braintrace_eval.runs.prediction_files import Located, PredictionFields
from braintrace_eval.scoring.judge.trial import JudgeTrial

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample
    from inspect_ai.model import ModelOutput

SUFFIX = ".eval"
OUR_KEY = "braintrace"  # in a task's metadata and a score's, and the name of our scorer
# These are keys in a sample's store.
NO_EVIDENCE = "braintrace_no_evidence"
UNCONFIRMED = "braintrace_images_unconfirmed"
WITHDRAWN = "braintrace_withdrawn"  # the ids of earlier samples that may have lost images

WITHDRAWN_NOTE = f"{NOT_ASKED} again: the server may have dropped some of its images"

_ENDINGS = {"stop": FINISHED, "max_tokens": CUT_OFF}
_PLAIN_PLANS = (["evidence", "checked_generate"], ["evidence", "generate"])


class InspectLog(NamedTuple):
    """This holds the prediction records and the run's settings from one Inspect log."""

    condition: Condition
    about: dict[str, Any]  # fields of run.json
    judge: str | None
    judge_trial: JudgeTrial | None
    records: list[Located]
    images_are_unconfirmed: bool


def _usage(output: "ModelOutput") -> Usage | None:
    """Return the token usage of an Inspect model output, or None if the server counted none.

    Cached tokens are added to the input tokens, because Inspect counts them separately.
    """
    if not (counted := output.usage) or not counted.total_tokens:
        return None
    cached = (counted.input_tokens_cache_read or 0) + (counted.input_tokens_cache_write or 0)
    given = counted.input_tokens + cached
    return Usage(role="model", input_tokens=given, output_tokens=counted.output_tokens)


def read_output(output: "ModelOutput") -> Reply | Failure:
    """Convert the output of an Inspect sample to a reply or a failure.

    Inspect may put an error's text in place of the reply, so the stop reason decides which it is.
    """
    if output.error or not output.choices:
        return Failure(output.error or "the sample has no reply")
    if output.stop_reason == "content_filter":
        return Failure(FILTER_NOTE, "rejected")
    if output.stop_reason not in _ENDINGS:
        return Failure(f"the reply ended with {output.stop_reason}")
    has_reasoning = any(part.type == "reasoning" for part in output.message.content_list)
    if output.stop_reason == "stop" and has_reasoning and not output.completion.strip():
        return Failure("the text is in a reasoning field alone")
    text, ending, usage = output.completion, _ENDINGS[output.stop_reason], _usage(output)
    if ending == FINISHED and not text.strip() and (lost := lost_text(text, usage)):
        return lost._replace(usage=usage)
    return Reply(text=text, finish_reason=ending, model_version=output.model, usage=usage)


def _entry(sample: "EvalSample") -> PredictionFields:
    """Convert an Inspect sample to a prediction record."""
    entry: PredictionFields = {"id": str(sample.id), "prediction": None}
    if sample.store.get(NO_EVIDENCE):
        return entry | {"status": "no_evidence"}
    result = read_output(sample.output)
    if isinstance(result, Failure):
        status = "rejected" if result.kind == "rejected" else "error"
        # Inspect's message starts with the whole request, and ends with the cause.
        cause = sample.error.message[-300:] if sample.error and status == "error" else result.reason
        was_asked = sample.output.choices or any(event.event == "model" for event in sample.events)
        return entry | {"status": status, "note": cause if was_asked else f"{NOT_ASKED}: {cause}"}
    scored = (sample.scores or {}).get(OUR_KEY)
    noted = (scored.metadata or {}) if scored else {}
    return entry | {
        "prediction": result.text,
        "finish_reason": result.finish_reason,
        "model_version": result.model_version,
        "audit": noted.get(OUR_KEY, {}).get("audit"),
        "judge_trial": noted.get("judge_trial"),
    }


def _entries(path: Path, header: "EvalLog", epoch: int) -> tuple[list[PredictionFields], bool]:
    """Return a log's prediction records for one epoch, and whether images are unconfirmed.

    Images are unconfirmed if nothing showed that they reached the model.
    """
    from inspect_ai.log import read_eval_log_samples

    def pending(id_: str, note: str) -> PredictionFields:
        return {"id": id_, "prediction": None, "status": "error", "note": note}

    ids = map(str, header.eval.dataset.sample_ids or ())
    entries = {id_: pending(id_, f"{NOT_ASKED} by Inspect") for id_ in ids}
    withdrawn, is_unconfirmed = set[str](), False
    for sample in read_eval_log_samples(path, all_samples_required=False, resolve_attachments=True):
        withdrawn.update(sample.store.get(WITHDRAWN, ()))
        is_unconfirmed |= bool(sample.store.get(UNCONFIRMED))
        if sample.epoch == epoch:
            entries[str(sample.id)] = _entry(sample)
    entries |= {id_: pending(id_, WITHDRAWN_NOTE) for id_ in withdrawn}
    return list(entries.values()), is_unconfirmed


def _about(header: "EvalLog", ours: dict[str, Any]) -> tuple[Condition, dict[str, Any]]:
    """Return the condition and the fields of run.json that an Inspect log's header describes."""
    config = header.eval.model_generate_config.merge(header.plan.config)
    decoding = config.model_dump(include={"max_tokens", "reasoning_effort"}, exclude_none=True)
    condition = Condition.model_validate(ours["condition"])
    steps = [step.solver.rpartition("/")[2] for step in header.plan.steps]
    if steps not in _PLAIN_PLANS or config.system_message:  # the prompt may have been altered
        condition = condition.model_copy(update={"system_prompt_sha256": "unknown"})
    return condition, {
        "model": header.eval.model,
        "backend": INSPECT_BACKEND,
        "decoding": Decoding(**decoding, temperature=config.temperature),
        "seed": ours["seed"],
    }


@contextmanager
def _reading(path: Path) -> Iterator["EvalLog"]:
    """Yield an Inspect log's header, and turn any error in reading the log into `InputError`."""
    require_extra("inspect", "inspect_ai")
    from inspect_ai.log import read_eval_log

    try:
        yield read_eval_log(path, header_only=True)
    except InputError:
        raise
    except Exception as error:  # Inspect raises its own, its archive's and pydantic's
        raise InputError(f"{path} is not a whole Inspect log ({explain(error)[:200]}).") from None


def epochs_in(paths: Iterable[Path]) -> int:
    """Return how many times each instance was asked in these prediction files.

    Only Inspect's logs can have more than one epoch. Raise if the files disagree.
    """
    counts = set()
    for path in paths:
        if not (logs := logs_at(path)):
            counts.add(1)
        for log in logs:
            with _reading(log) as header:
                counts.add(header.eval.config.epochs or 1)
    if len(counts) > 1:
        raise InputError("These files have different numbers of epochs. Score each on its own.")
    return max(counts, default=1)


def read_log(path: Path, epoch: int) -> InspectLog:
    """Read the predictions of one epoch, and the run's settings, from an Inspect log.

    Raise `InputError` if the log is damaged, or is not of a BrainTRACE task.
    """
    with _reading(path) as header:
        if not (ours := (header.eval.metadata or {}).get(OUR_KEY)):
            raise InputError(
                f"{path} is a log of {header.eval.task}, which is not one of our tasks."
            )
        entries, is_unconfirmed = _entries(path, header, epoch)
    judge = next(
        (entry["audit"]["judge"] for entry in entries if entry.get("audit")), ours["judge"]
    )
    located = [(f"{path}, sample {entry['id']}", entry) for entry in entries]
    trials = (JudgeTrial.model_validate(e["judge_trial"]) for e in entries if e.get("judge_trial"))
    return InspectLog(*_about(header, ours), judge, next(trials, None), located, is_unconfirmed)


def logs_at(path: Path) -> list[Path]:
    """Return the Inspect logs in a folder, or the path itself if it is an Inspect log.

    The list is empty for any other file. Subfolders are not searched.
    """
    found = sorted(path.glob(f"*{SUFFIX}")) if path.is_dir() else [path]
    return [each for each in found if each.suffix == SUFFIX]
