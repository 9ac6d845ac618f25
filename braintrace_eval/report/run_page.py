"""The report of one run, and the review cards of a built list."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from braintrace_eval.evidence import Presentation
from braintrace_eval.files import write_atomically
from braintrace_eval.items import Reference
from braintrace_eval.report.caveats import ORIGINS, caveats
from braintrace_eval.report.explorer import Gallery, entries
from braintrace_eval.report.formats import without_path
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.paper import paper_results
from braintrace_eval.runs import Run


def run_page_values(
    run: Run,
    shown: Mapping[str, Presentation],
    gallery: Gallery | None,
    *,
    beside: Sequence[Run] = (),
    notes: Sequence[str] = (),
) -> dict[str, Any]:
    """What `report.html` needs. With no gallery, the page can be shared."""
    info = run.info
    return {
        "name": without_path(info.model),
        "info": info,
        "judge": without_path(info.judge),
        "judge_failed": info.judge_failed,
        "origin": ORIGINS[info.origin],
        "summary": run.summary,
        "caveats": [*caveats(info, run.summary), *notes],
        "beside": [(without_path(o.info.model), o.info, o.summary.headline) for o in beside],
        "paper": paper_results() if info.origin == "released" else [],
        "items": entries(run.records, shown, gallery),
        "system_prompt": next((each.system_prompt for each in shown.values()), None),
        "shareable": gallery is None,
    }


def write_run_page(
    page: Path,
    run: Run,
    shown: Mapping[str, Presentation],
    *,
    shareable: bool,
    beside: Sequence[Run] = (),
    notes: Sequence[str] = (),
) -> None:
    gallery = None if shareable else Gallery(page)
    values = run_page_values(run, shown, gallery, beside=beside, notes=notes)
    write_atomically(page, fill_template("report.html", **values))


def write_review_page(
    page: Path, references: Sequence[Reference], shown: Mapping[str, Presentation]
) -> None:
    write_atomically(
        page, fill_template("review.html", items=entries(references, shown, Gallery(page)))
    )
