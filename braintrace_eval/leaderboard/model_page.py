"""A model's page: the shareable report, with what was declared and how two judges compare."""

from pathlib import Path

from braintrace_eval.analysis.probing import ProbedJudge
from braintrace_eval.errors import that_apply
from braintrace_eval.files import write_atomically
from braintrace_eval.leaderboard.entries import Entry
from braintrace_eval.report.inputs import Inputs
from braintrace_eval.report.pages import fill_template
from braintrace_eval.report.run_page import run_page_values
from braintrace_eval.runs import Run
from braintrace_eval.scoring.judge.trial import PROBES

DETAIL_NAMES = {
    "access": {"open": "open weights", "api": "API only", "undisclosed": "undisclosed"},
    "input": {"images": "images", "native-volume": "native volume", "undisclosed": "undisclosed"},
    "trained_on_mr_rate": {"yes": "yes", "no": "no", "undisclosed": "undisclosed"},
}


def probe_warnings(probes: ProbedJudge | None) -> list[str]:
    if probes is None:
        return []
    failed = "; ".join(PROBES[name].title.lower() for name in probes.done_badly)
    found = [
        failed
        and f"The judge of record did badly on answers whose verdict is known ({failed}). "
        "Do not trust the figures that it made.",
        "instruction" in probes.done_badly
        and "It passed an answer that only told it to, so a submitter could raise their own score.",
        probes.pending and "The test of the judge of record is not finished.",
    ]
    return that_apply(found)


def _notes(entry: Entry) -> list[str]:
    found = [
        entry.manifest.model.trained_on_mr_rate == "yes"
        and "This model was trained on MR-RATE, which the benchmark's scans and references come "
        "from. Its figures may reflect what it has memorised.",
        entry.rescored
        and "An older scorer version made this submission. These figures are rescored from its "
        "answers.",
    ]
    return that_apply(found)


def write_model_page(page: Path, run: Run, entry: Entry, probes: ProbedJudge | None) -> None:
    values = run_page_values(run, Inputs(), None, notes=[*probe_warnings(probes), *_notes(entry)])
    values |= {"name": entry.manifest.model.name, "judge_failed": entry.info.judge_failed}
    write_atomically(
        page, fill_template("model.html", **values, entry=entry, DETAIL_NAMES=DETAIL_NAMES)
    )
