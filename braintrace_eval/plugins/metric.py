"""What the `evaluate` module computes."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from braintrace_eval.analysis.figures import headline, partial_configs
from braintrace_eval.errors import IncompleteError, InputError, explain, some
from braintrace_eval.items import Reference
from braintrace_eval.runs.predictions import FAILURE_MARKER
from braintrace_eval.scoring import Answer, make_judge, require_complete, score
from braintrace_eval.scoring.judge.backends import with_allowed_judge
from braintrace_eval.settings import Settings


def compute(
    predictions: Sequence[str | None], references: Sequence[str], **settings: Any
) -> dict[str, Any]:
    try:
        truths = [Reference.model_validate_json(reference) for reference in references]
    except ValidationError as error:
        raise InputError(
            f"Give the dataset's `reference` column as references ({explain(error)})."
        ) from None
    replies = list(zip(truths, predictions, strict=True))
    if failed := [truth.id for truth, text in replies if text and FAILURE_MARKER.match(text)]:
        raise IncompleteError(
            f"These have an error message in place of a reply: {some(failed)}. Ask the model "
            "again, or give None to count one as wrong."
        )
    is_released = all(truth.is_released for truth in truths if truth.rubric)
    resolved = with_allowed_judge(Settings.resolve(**settings), truths, is_released=is_released)
    judge = make_judge(resolved, truths)
    records = score(truths, {t.id: Answer(text) for t, text in replies if text is not None}, judge)
    require_complete(records, judge.name, "Verdicts so far are cached: compute it again.")
    figures = headline(records, judge.name)
    return {
        **{name: figure.value for name, figure in figures.items()},
        "n": len(records),
        "partial": any(partial_configs(truths).values()),
        **({"judge": judge.name} if any(figure.judge for figure in figures.values()) else {}),
        **({"warning": judge.trial.warning} if judge.trial and judge.trial.warning else {}),
    }
