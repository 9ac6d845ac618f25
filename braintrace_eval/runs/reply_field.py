"""Which field of a prediction file holds the model's reply. It is never a guess."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from braintrace_eval.errors import InputError, some
from braintrace_eval.items import cells

REPLY_FIELDS = (
    "prediction", "raw_output", "response", "pred", "model_output", "model_answer",
    "output", "text", "completion", "answer_text",
)  # fmt: skip
GOLD_ELSEWHERE = "answer"  # other harnesses keep the right answer under it

# Data sets use these names for their own text too, so a field that sounds like a reply rivals them.
_DOUBTFUL = {"output", "text", "completion", "answer_text"}
_SOUNDS_LIKE_A_REPLY = re.compile("pred|respon|resps|output|generat|complet|reply|model_ans", re.I)
# A field with any other name may be the reply, or a sign that `answer` is the data set's own.
_BOOKKEEPING = re.compile(
    r"(\w+_)?(id|tokens?|time|ms|seconds|latency|cost|format|length)|index|steps|model(_name)?"
    r"|status|error|note|finish_reason|timestamp|usage|track|config|level|template"
    r"|gt(_value)?|gold|label|target|reference(_answer)?|ground_truth",
    re.I,
)


def _ambiguous(source: object, names: Sequence[str]) -> InputError:
    return InputError(
        f"{source}: the model's reply could be under {' or '.join(names[:6])}. "
        "Name the right one with --prediction-field."
    )


def _differ(entry: Mapping[str, Any], names: Sequence[str]) -> bool:
    return len({cells.text(entry[name]).strip() for name in names if name in entry}) > 1


def reply_fields(
    entries: Sequence[Mapping[str, Any]], source: object, named: str | None
) -> list[str]:
    """One field, or several that never disagree, as when a case's steps use another name."""
    present = list(dict.fromkeys(name for entry in entries for name in entry))
    if named:
        if named not in present:
            raise InputError(f"{source} has no field {named!r}. It has {some(present, 12)}.")
        return [named]
    others = [name for name in present if not _BOOKKEEPING.fullmatch(name)]
    if known := [name for name in REPLY_FIELDS if name in present]:
        rivals = filter(_SOUNDS_LIKE_A_REPLY.search, others if _DOUBTFUL.issuperset(known) else ())
        compared = list(dict.fromkeys([*known, *rivals]))
        if len(compared) > 1 and any(_differ(entry, compared) for entry in entries):
            raise _ambiguous(source, compared)
        return known
    if others == [GOLD_ELSEWHERE] and "index" in present and not {"id", "item_id"} & {*present}:
        raise InputError(
            f"{source} looks like VLMEvalKit's input, whose answer column is the right answer. "
            "If it holds the model's replies, add --prediction-field answer."
        )
    if others == [GOLD_ELSEWHERE]:
        return others
    if GOLD_ELSEWHERE in others:
        raise _ambiguous(source, sorted(others, key=lambda name: name != GOLD_ELSEWHERE))
    raise InputError(
        f"{source} holds no answer. Put the text under one of {', '.join(REPLY_FIELDS)}, "
        "or name its field with --prediction-field."
    )
