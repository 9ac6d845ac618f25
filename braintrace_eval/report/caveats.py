"""This module words the caveats that must appear wherever a run's scores are shown."""

import json
from collections.abc import Iterable, Sequence

from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.analysis.results import Summary
from braintrace_eval.core.errors import count, so_many_are, that_apply
from braintrace_eval.evidence.ablations import ABLATIONS, ROTATED, TWIN_NAMES
from braintrace_eval.items.columns import not_harmless
from braintrace_eval.models import Decoding
from braintrace_eval.report.formats import public_served_names
from braintrace_eval.runs import RunInfo
from braintrace_eval.runs.info import HUMAN
from braintrace_eval.scoring import SCORER_VERSION
from braintrace_eval.scoring.judge.base import KEYWORDS, KEYWORDS_CAVEAT

ORIGINS = {
    "released": "The released item list",
    "synthetic": "Synthetic cohort",
    "built": "A built item list",
    "open-ms": "The public item list open-ms",
    "other": "Another item list",
}
ORIGIN_CAVEATS = {
    "synthetic": "The data is synthetic. These scores say nothing about real patients.",
    "built": "This item list was built from a cohort, so its scores are not BrainTRACE scores.",
    "open-ms": "The list open-ms is this project's own, so its scores are not BrainTRACE scores.",
    "other": "This is not the released item list, so its scores are not BrainTRACE scores and "
    "cannot be compared with the paper's.",
}
_SPLIT_CAVEATS: dict[str | None, str] = {
    "train": "These scores are on training data. They do not measure a model "
    "that was trained on it.",
    "validation": "These scores are on the validation split. Report a chosen model on the "
    "test split.",
}


def list_name(info: RunInfo) -> str:
    """Return the name of a run's item list, with its version if it has one."""
    return ORIGINS[info.origin] + (f", version {info.items_version}" if info.items_version else "")


def _substitutes(info: RunInfo) -> list[str]:
    """Return labels for any models that answered or judged a run in place of the requested ones."""
    others = {
        "answered by": public_served_names(info.model, info.substitutes),
        "judged by": public_served_names(info.judge, info.judge_substitutes),
    }
    return [f"{did} {' and '.join(names)}" for did, names in others.items() if names]


def who_answered(info: RunInfo) -> list[str]:
    """Return short labels that say if a human or a substitute model answered or judged a run."""
    return [*that_apply([info.is_human and HUMAN]), *_substitutes(info)]


def decoding_labels(
    own: Decoding | None, others: Iterable[Decoding | None], *, with_defaults: bool = True
) -> list[str]:
    """Return a label for each decoding setting in `own` that differs in any of `others`.

    With `with_defaults=False`, a setting that has its default value gets no label.
    """
    known = [each for each in others if each]
    return [
        f"{name.replace('_', ' ')} {setting_in_words(value)}"
        for name, value in own or ()
        if any(getattr(other, name) != value for other in known)
        and (with_defaults or value != getattr(Decoding(), name))
    ]


def setting_in_words(value: object) -> str:
    """Format a setting's value for display."""
    match value:
        case None:
            return "not set"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:g}"
        case dict():
            return json.dumps(value)
        case tuple():
            return " and ".join(value) or "none"
        case Decoding():
            return "recorded"
    return str(value)


def shown_columns_caveat(columns: Sequence[str]) -> str | None:
    """Return a warning if any of the columns shown to a model may reveal the answers, else None."""
    if doubtful := not_harmless(columns):
        return f"The model was also shown {', '.join(doubtful)}, which may reveal the answers."
    return None


def _ablation_caveat(ablation: str | None) -> str | None:
    if ablation in TWIN_NAMES:
        return f"These are twins of the items ({TWIN_NAMES[ablation].lower()})."
    if ablation == ROTATED:
        return (
            "Ablation rotated: an item counts as correct only if it is answered correctly in "
            "every order of its options."
        )
    if ablation in ABLATIONS:
        return f"Evidence was withheld. Ablation: {ABLATIONS[ablation].title}."
    return None


def _viewing(info: RunInfo, summary: Summary) -> str:
    bands = [
        each for name, own in summary.by_views.items() if name in HEADLINE for each in own.items()
    ]
    offered = sum(figure.n for _, figure in bands)
    unseen = sum(figure.n for band, figure in bands if band == "0")
    if offered and unseen == offered:
        return "the model never called the viewer, so no score is based on an image"
    in_part = f", and viewed none for {unseen:,} of {offered:,} instances" if unseen else ""
    return f"the model chose its own slices, at most {info.views} per instance{in_part}"


def _mode_caveat(info: RunInfo, summary: Summary) -> str | None:
    meaning = {
        "conversation": f"each case was one chat, with at most {info.image_cap} images in all",
        "viewer": _viewing(info, summary),
    }
    if info.mode not in meaning:
        return None
    return (
        f"Mode {info.mode}: {meaning[info.mode]}. These scores cannot be compared with the paper's."
    )


def caveats(info: RunInfo, summary: Summary) -> list[str]:
    """Return the warnings that a reader must see before quoting a run's scores."""
    counts = summary.counts
    judged = any(figure.judge for figure in summary.headline.values())
    notes = [
        ORIGIN_CAVEATS.get(info.origin),
        _SPLIT_CAVEATS.get(info.split),
        (only := info.question_filter.label) and f"These scores cover {only}.",
        summary.partial and "Partial: some tracks were scored on only some of their instances.",
        *(f"Excluded {count(n, 'instance')}: {cause}." for cause, n in info.left_out.items()),
        *(f"According to the server, this run was {other}." for other in _substitutes(info)),
        info.is_human and "A human reader answered, using the same images as the models.",
        counts.not_shown
        and f"The reader said that the images do not show {counts.not_shown:,} of "
        f"{counts.instances:,} instances, which count as incorrect.",
        _ablation_caveat(info.ablation),
        _mode_caveat(info, summary),
        shown_columns_caveat(info.show_columns),
        info.scorer_version < SCORER_VERSION
        and "An older scorer computed these scores. Run `braintrace score` to update them.",
        info.judge == KEYWORDS and judged and KEYWORDS_CAVEAT,
        counts.pending
        and f"{so_many_are(counts.pending, 'instance')} pending, so some scores have no value.",
        counts.missing
        and f"Instances with no answer count as incorrect: {counts.missing:,} of "
        f"{counts.instances:,}.",
        counts.settled
        and f"{so_many_are(counts.settled, 'pending instance')} counted as incorrect, because of "
        "--settle-pending.",
    ]
    return [*that_apply(notes), *info.warnings]
