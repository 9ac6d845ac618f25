"""The closed scorer, as a reward function of TRL's."""

from collections.abc import Mapping, Sequence
from typing import Any

from braintrace_eval.items import Reference
from braintrace_eval.scoring.parsed_choice import parsed_choice
from braintrace_eval.scoring.scorer import is_right_choice

Completion = str | Sequence[Mapping[str, Any]]  # text, or a chat's messages


def _text(completion: Completion) -> str:
    content = completion if isinstance(completion, str) else completion[-1].get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text") or "" for p in content)


def rewards(completions: Sequence[Completion], references: Sequence[str]) -> list[float | None]:
    truths = map(Reference.model_validate_json, references)
    return [
        None
        if truth.gt_value is None
        else float(is_right_choice(parsed_choice(_text(each), truth.options), truth.gt_value))
        for each, truth in zip(completions, truths, strict=True)
    ]
