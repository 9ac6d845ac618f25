"""This module decides what may appear in a shareable page or a submission.

Each list names what is allowed, so a new field stays private until it is added here.
"""

import re
from collections.abc import Mapping
from typing import Any

from braintrace_eval.analysis.results import Summary
from braintrace_eval.config.settings import RULES
from braintrace_eval.items import Question
from braintrace_eval.items.columns import DAYS, HARMLESS, not_harmless
from braintrace_eval.models import Decoding
from braintrace_eval.report.formats import public_name, public_served_names
from braintrace_eval.runs import RunInfo
from braintrace_eval.storage.files import digest

LEFT_OUT = "(left out)"

_RUN_FIELDS = {name for name, rules in RULES.items() if rules.shareable} | {
    "items_sha256", "system_prompt_sha256", "scorer_version", "origin",
    "inline_labels", "deep_stacks", "provider",
    "judge_prompt_sha256", "judge_trial", "images_uncounted", "left_out", "answered_only",
    "declared",
}  # fmt: skip
_REQUEST_FIELDS = {
    "top_p", "top_k", "min_p", "typical_p", "seed", "presence_penalty", "frequency_penalty",
    "repetition_penalty", "repeat_penalty", "length_penalty", "num_beams", "do_sample",
    "verbosity", "reasoning", "effort", "enabled", "thinking", "type", "budget_tokens",
    "thinking_budget", "output_config", "chat_template_kwargs", "enable_thinking",
}  # fmt: skip
_OTHERS = "other_fields"
_REQUEST_WORDS = ("none", "minimal", "low", "medium", "high", "enabled", "disabled", "adaptive")
_PROMPT_COLUMNS = {*HARMLESS, *DAYS, "n_shown_tps", "shown_tp_labels"}
_PART_KEYS = {
    "id", "tags", "step", "question", "options", "reference", "verdicts", "prompt", "images",
    "earlierImages", "looks", "twins",
}  # fmt: skip
_MAKERS = re.compile(r"Siemens|Philips|GE|Canon|Toshiba|Hitachi|Fujifilm|unknown", re.IGNORECASE)


def _is_a_plain_setting(name: str, value: object) -> bool:
    if name == _OTHERS:  # a submission's fields have already been filtered
        return bool(re.fullmatch("[0-9a-f]{8}", str(value)))
    return name in _REQUEST_FIELDS and (isinstance(value, int | float) or value in _REQUEST_WORDS)


def _request(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model request's extra fields for sharing, with all unknown ones replaced by a hash.

    A known setting is kept only if its value is a number or a known word. The hash still shows
    whether two runs used different fields.
    """
    shown, others = dict[str, Any](), {}
    for name, value in fields.items():
        if name in _REQUEST_FIELDS and isinstance(value, dict):
            shown[name] = _request(value)
        elif _is_a_plain_setting(name, value):
            shown[name] = value
        else:
            others[name] = value
    return shown | ({_OTHERS: digest(others)[:8]} if others else {})


def shareable_decoding(decoding: Decoding | None) -> Decoding | None:
    return decoding and decoding.model_copy(update={"request": _request(decoding.request)})


def shareable_info(info: RunInfo) -> RunInfo:
    """Return a copy of a run's settings that holds only what may be shared."""
    return RunInfo(
        **{name: getattr(info, name) for name in _RUN_FIELDS},
        model=public_name(info.model),
        judge=public_name(info.judge),
        answered_by=public_served_names(info.model, info.answered_by),
        judge_answered_by=public_served_names(info.judge, info.judge_answered_by),
        decoding=shareable_decoding(info.decoding),
    )


def shareable_group(dimension: str, name: str) -> str:
    """Return the name of a subgroup in a dimension, for sharing.

    A vendor that is not a known maker is free text, so it is hashed. Other names are unchanged.
    """
    is_plain = dimension != "vendor" or _MAKERS.fullmatch(name)
    return name if is_plain else f"Vendor {digest(name)[:4]}"


def shareable_summary(summary: Summary) -> Summary:
    breakdowns = {name: dict(tables) for name, tables in summary.breakdowns.items()}
    for tables in (tables for tables in breakdowns.values() if "vendor" in tables):
        tables["vendor"] = {
            shareable_group("vendor", name): figure for name, figure in tables["vendor"].items()
        }
    return summary.model_copy(update={"breakdowns": breakdowns})


def shareable_question(question: Question) -> Question:
    """Return a question with the values of its private metadata columns hidden."""
    metadata = ((n, value if n in _PROMPT_COLUMNS else LEFT_OUT) for n, value in question.metadata)
    return question._replace(metadata=tuple(metadata))


def may_share_replies(info: RunInfo) -> bool:
    """Return whether a run's replies may be shared.

    They may if the model was shown only harmless columns, because a reply can repeat its prompt.
    """
    return not not_harmless(info.show_columns)


def _without_replies(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: LEFT_OUT if key in ("answer", "call") else _without_replies(part)
            for key, part in value.items()
        }
    return list(map(_without_replies, value)) if isinstance(value, list) else value


def shareable_part(part: Mapping[str, Any], *, with_replies: bool) -> dict[str, Any]:
    """Reduce the explorer's data on one instance to what may be shared.

    Unknown keys are dropped. Unless `with_replies` is set, the model's replies are hidden too.
    """
    kept = {key: value for key, value in part.items() if key in _PART_KEYS}
    return kept if with_replies else _without_replies(kept)
