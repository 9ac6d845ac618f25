"""What must be said wherever a run's figures are shown."""

from collections.abc import Sequence

from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.analysis.results import Summary
from braintrace_eval.errors import so_many_are, that_apply
from braintrace_eval.items.columns import not_harmless
from braintrace_eval.items.twins import TWIN_NAMES
from braintrace_eval.report.formats import percent
from braintrace_eval.runs import RunInfo
from braintrace_eval.scoring import SCORER_VERSION
from braintrace_eval.scoring.judges import KEYWORDS, KEYWORDS_CAVEAT

ORIGINS = {
    "released": "The released item list",
    "synthetic": "Synthetic cohort",
    "built": "A built item list",
    "other": "Another item list",
}
_NOTABLE_GAP = 0.03
ORIGIN_CAVEATS = {
    "synthetic": "The data is synthetic. These figures say nothing about real patients.",
    "built": "This item list was built from a cohort. Its figures are not BrainTRACE's.",
    "other": "This is not the released item list, so its figures are not BrainTRACE's, and do "
    "not compare with the paper's.",
}


def format_gaps(summary: Summary) -> list[str]:
    notes = []
    for name, axis in HEADLINE.items():
        exact, parsed = summary.headline.get(name), summary.headline.get(f"{name}_parsed")
        if not (exact and parsed) or exact.value is None or parsed.value is None:
            continue
        if abs(parsed.value - exact.value) > _NOTABLE_GAP:
            notes.append(
                f"{axis.title}: exact match gives {percent(exact.value)}% and the parsed choice "
                f"{percent(parsed.value)}%. That gap is about the format of the replies, "
                "not about MRI."
            )
    return notes


def shown_columns_caveat(columns: Sequence[str]) -> str | None:
    if doubtful := not_harmless(columns):
        return f"The model was also shown {', '.join(doubtful)}, which may give answers away."
    return None


def _ablation_caveat(ablation: str | None) -> str | None:
    if ablation in TWIN_NAMES:
        return (
            f"Ablation {ablation}: these are twins of the items ({TWIN_NAMES[ablation].lower()})."
        )
    return None if ablation in (None, "unknown") else f"Ablation {ablation}: evidence was withheld."


def _mode_caveat(info: RunInfo) -> str | None:
    meaning = {
        "conversation": f"each case was one chat, with at most {info.image_cap} images in all",
        "viewer": f"the model chose its own slices, at most {info.views} an instance",
    }
    if info.mode not in meaning:
        return None
    return f"Mode {info.mode}: {meaning[info.mode]}. It does not compare with the paper's setting."


def doubts(info: RunInfo, summary: Summary) -> list[str]:
    counts = summary.counts
    judged = any(figure.judge for figure in summary.headline.values())
    notes = [
        ORIGIN_CAVEATS.get(info.origin),
        summary.partial and "Partial: some tracks were scored on part of their instances.",
        _ablation_caveat(info.ablation),
        _mode_caveat(info),
        shown_columns_caveat(info.show_columns),
        info.scorer_version < SCORER_VERSION
        and "An older scorer made these figures: `braintrace score` updates them.",
        info.judge == KEYWORDS and judged and KEYWORDS_CAVEAT,
        counts.pending
        and f"{so_many_are(counts.pending, 'instance')} pending, so some figures have bounds only.",
        counts.missing
        and f"Instances with no answer count as wrong: {counts.missing:,} of {counts.instances:,}.",
        counts.settled
        and f"{so_many_are(counts.settled, 'pending instance')} settled as wrong by the user.",
    ]
    return [*that_apply(notes), *info.warnings]


def caveats(info: RunInfo, summary: Summary) -> list[str]:
    """What a reader must know before quoting a figure."""
    return [*doubts(info, summary), *format_gaps(summary)]
