"""This module scores replies against the dataset's `reference` column.

It implements the `evaluate` metric and the reward function for TRL.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from braintrace_eval.analysis.figures import headline, partial_configs
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import IncompleteError, InputError, explain, some
from braintrace_eval.items import Reference
from braintrace_eval.runs.predictions import FAILURE_MARKER
from braintrace_eval.scoring import Answer, make_judge, require_complete, score
from braintrace_eval.scoring.judge.backends import with_allowed_judge
from braintrace_eval.scoring.parsed_choice import parsed_choice
from braintrace_eval.scoring.scorer import is_right_choice

Completion = str | Sequence[Mapping[str, Any]]  # text, or a chat's messages


def compute(
    predictions: Sequence[str | None], references: Sequence[str], **settings: Any
) -> dict[str, Any]:
    """Score replies against their references, and return the headline scores for `evaluate`.

    `references` is the dataset's `reference` column, and a reply of None counts as incorrect. Raise
    `IncompleteError` if a reply is an error message, or if a verdict is pending.
    """
    try:
        truths = [Reference.model_validate_json(reference) for reference in references]
    except ValidationError as error:
        raise InputError(
            f"Give the dataset's `reference` column as references ({explain(error)})."
        ) from None
    replies = list(zip(truths, predictions, strict=True))
    if failed := [truth.id for truth, text in replies if text and FAILURE_MARKER.match(text)]:
        raise IncompleteError(
            f"These instances have an error message in place of a reply: {some(failed)}. "
            "Ask the model again, or give None as the reply to count an instance as incorrect."
        )
    is_released = all(truth.is_released for truth in truths if truth.rubric)
    resolved = with_allowed_judge(Settings.resolve(**settings), truths, is_released=is_released)
    judge = make_judge(resolved, truths)
    records = score(truths, {t.id: Answer(text) for t, text in replies if text is not None}, judge)
    require_complete(records, judge.name, "Verdicts so far are cached: compute it again.")
    scores, splits = headline(records, judge.name), sorted({t.split for t in truths if t.split})
    return {
        **{name: metric.value for name, metric in scores.items()},
        "n": len(records),
        "partial": any(partial_configs(truths).values()),
        **({"split": " and ".join(splits)} if splits else {}),
        **({"judge": judge.name} if any(metric.judge for metric in scores.values()) else {}),
        **({"warning": judge.trial.warning} if judge.trial and judge.trial.warning else {}),
    }


def _text(completion: Completion) -> str:
    content = completion if isinstance(completion, str) else completion[-1].get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text") or "" for p in content)


def rewards(completions: Sequence[Completion], references: Sequence[str]) -> list[float | None]:
    """Return 1.0 for each completion that chooses the correct option, and 0.0 otherwise.

    `references` is the dataset's `reference` column. A completion for an open-ended item gets None.
    """
    truths = map(Reference.model_validate_json, references)
    return [
        None
        if truth.gt_value is None
        else float(is_right_choice(parsed_choice(_text(each), truth.options), truth.gt_value))
        for each, truth in zip(completions, truths, strict=True)
    ]
