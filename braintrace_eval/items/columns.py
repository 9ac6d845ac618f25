"""This module names the item list's columns, and decides which of them a model may see."""

from collections.abc import Sequence

from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import log
from braintrace_eval.items.taxonomy import ASKS_PLANE, ASKS_SEQUENCE

REQUIRED = (
    "item_id", "track", "template", "answer_type", "question", "options", "gt_value",
    "rubric_json", "patient_id_anon", "study_uids", "input_modalities", "input_planes",
    "slice_selection_rule",
)  # fmt: skip
# Only built lists have these, from format 2 on.
VIEW_SPEC, EVIDENCE_CHECK = "planned_views", "evidence_check"
AFTER_CONTRAST = "t1_after_contrast"  # the ids of MRI studies, from version 0.9.0 on
# Columns that are not listed here go to an instance's `extra`.
PARSED = frozenset({
    *REQUIRED, "subset", "level", "sub_category", "chain_steps", "n_shown_tps", "image_relpaths",
    "volume_relpath", VIEW_SPEC, AFTER_CONTRAST,
})  # fmt: skip
KNOWN = PARSED | {"reference_answer", "gt_format", EVIDENCE_CHECK}

RELEASED_DAYS, BUILT_DAYS = "shown_relative_days", "shown_relative_days_from_first_tp"
DAYS = (RELEASED_DAYS, BUILT_DAYS)

HARMLESS = (
    "track", "subset", "level", "template", "sub_category", "answer_type", "question", "options",
    "input_modalities", "input_planes", "slice_selection_rule",
)  # fmt: skip
# These columns would reveal the answer of one template, so that template's prompts omit them.
WITHHELD_FROM = {
    ASKS_SEQUENCE: ("input_modalities",),
    ASKS_PLANE: ("input_planes", "slice_selection_rule"),
}


def is_always_shown(name: str) -> bool:
    return name == "n_shown_tps" or name.startswith("shown_")


def shown(columns: Sequence[str], named: Sequence[str]) -> list[str]:
    """Return the item list's columns that go into a prompt: the defaults, then the user's `named`.

    A name that is not in `columns` raises `InputError`.
    """
    if absent := [name for name in named if name not in columns]:
        raise InputError(f"Cannot show the column {absent[0]!r}: the item list has no such column.")
    return list(dict.fromkeys([*filter(is_always_shown, columns), *named]))


def not_harmless(named: Sequence[str]) -> list[str]:
    """Return those of the `named` columns that could reveal an answer to the model."""
    return [name for name in named if name not in HARMLESS and not is_always_shown(name)]


def check_may_be_shown(named: Sequence[str]) -> None:
    """Check that the columns the user wants in the prompt do not reveal answers.

    A BrainTRACE column that is not harmless raises `InputError`. An unknown column gives a warning.
    """
    for name in not_harmless(named):
        if name in KNOWN:
            raise InputError(
                f"Cannot show the column {name!r}: it holds answers, or names the item or its "
                f"files. --show-column takes {', '.join(HARMLESS)}."
            )
        log.warning(
            "The column %r is not one of BrainTRACE's, and will be in every prompt. If it gives "
            "an answer away, the scores are worthless: read a prompt with `braintrace show`.",
            name,
        )
