"""The report of one run, and the review cards of a built list."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.analysis.results import Summary
from braintrace_eval.evidence import Presentation
from braintrace_eval.files import write_atomically
from braintrace_eval.items import Reference
from braintrace_eval.items.columns import not_harmless
from braintrace_eval.report.explorer import Gallery, entries
from braintrace_eval.report.formats import percent, without_path
from braintrace_eval.report.pages import fill_template, paper_results
from braintrace_eval.runs import Run, RunInfo
from braintrace_eval.scoring import SCORER_VERSION
from braintrace_eval.scoring.judges import KEYWORDS, KEYWORDS_CAVEAT

ORIGINS = {
    "released": "The released item list",
    "synthetic": "Synthetic cohort",
    "built": "A built item list",
    "other": "Another item list",
}
_NOTABLE_GAP = 0.03
_ORIGIN_CAVEATS = {
    "synthetic": "The data is synthetic. These figures say nothing about real patients.",
    "built": "This item list was built from a cohort. Its figures are not BrainTRACE's.",
    "other": "This is not the released item list, so its figures do not compare with the paper's.",
}


def _format_gaps(summary: Summary) -> list[str]:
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


def caveats(info: RunInfo, summary: Summary) -> list[str]:
    """What a reader must know before quoting a figure."""
    counts = summary.counts
    judged = any(figure.judge for figure in summary.headline.values())
    doubtful = not_harmless(info.show_columns)
    notes = [
        _ORIGIN_CAVEATS.get(info.origin),
        summary.partial and "Partial: some tracks were scored on part of their instances.",
        info.ablation not in (None, "unknown")
        and f"Ablation {info.ablation}: evidence was withheld.",
        doubtful
        and f"The model was also shown {', '.join(doubtful)}, which may give answers away.",
        info.scorer_version < SCORER_VERSION
        and "An older scorer made these figures: `braintrace score` updates them.",
        info.judge == KEYWORDS and judged and KEYWORDS_CAVEAT,
        counts.pending
        and f"{counts.pending:,} instances are pending: their figures have bounds only.",
        counts.settled
        and f"{counts.settled:,} pending instances were settled as wrong by the user.",
    ]
    return [*(note for note in notes if note), *info.warnings, *_format_gaps(summary)]


def write_run_page(
    page: Path,
    run: Run,
    shown: Mapping[str, Presentation],
    *,
    shareable: bool,
    beside: Sequence[Run] = (),
    notes: Sequence[str] = (),
    board: str | None = None,
) -> None:
    info = run.info
    html = fill_template(
        "report.html",
        name=without_path(info.model),
        info=info,
        judge=without_path(info.judge),
        origin=ORIGINS[info.origin],
        summary=run.summary,
        caveats=[*caveats(info, run.summary), *notes],
        beside=[
            (without_path(other.info.model), other.info, other.summary.headline) for other in beside
        ],
        paper=paper_results() if info.origin == "released" else [],
        items=entries(run.records, shown, None if shareable else Gallery(page)),
        system_prompt=next((each.system_prompt for each in shown.values()), None),
        shareable=shareable,
        board=board,
    )
    write_atomically(page, html)


def write_review_page(
    page: Path, references: Sequence[Reference], shown: Mapping[str, Presentation]
) -> None:
    write_atomically(
        page, fill_template("review.html", items=entries(references, shown, Gallery(page)))
    )
