"""`braintrace demo`: the whole product, on a synthetic cohort, with no key or download."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import datasets

from braintrace_eval.construct.build import build
from braintrace_eval.construct.options import BuildOptions
from braintrace_eval.construct.phantom import write_cohort, write_table_of_scans
from braintrace_eval.errors import InputError
from braintrace_eval.items import CONFIGS
from braintrace_eval.leaderboard.building import build_board
from braintrace_eval.leaderboard.format import ModelDetails
from braintrace_eval.leaderboard.site import INDEX
from braintrace_eval.leaderboard.submit import submit
from braintrace_eval.models import ModelOptions
from braintrace_eval.models.options import FUNCTION_BACKEND
from braintrace_eval.plugins.builder import BrainTRACE
from braintrace_eval.progress import without_progress
from braintrace_eval.runs import Run
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.ablate import AblationResult
from braintrace_eval.workflows.baselines import BASELINES
from braintrace_eval.workflows.run import RunSpec, run
from braintrace_eval.workflows.twins import ablate_or_twins

_MARKER = ".braintrace-demo"
_ITEMS_PER_TEMPLATE = 14
_REMADE = ("run", "board-runs", "submissions")


@dataclass(frozen=True)
class Demo:
    run: Run
    items: Path
    scans: Path
    rows: dict[str, int]
    leaderboard: Path | None
    twins: AblationResult | None


def _claim(out: Path) -> None:
    if out.exists() and not (out / _MARKER).exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} holds other files. Give the demo a new folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
    for name in _REMADE:
        shutil.rmtree(out / name, ignore_errors=True)


def _run_baseline(name: str, settings: Settings, out: Path, metadata: Path | None = None) -> Run:
    options = ModelOptions(model=name, backend=FUNCTION_BACKEND)
    spec = RunSpec(settings, options, CONFIGS, metadata=metadata, function=BASELINES[name])
    return run(spec, out, report=bool(metadata))


@without_progress()
def _leaderboard(settings: Settings, out: Path) -> Path:
    """Builds a board of the baselines, with no judge: the keywords judge is never ranked."""
    for name in BASELINES:
        folder = name.replace(" ", "-")
        unjudged = _run_baseline(
            name, settings.model_copy(update={"judge": NONE}), out / "board-runs" / folder
        )
        details = ModelDetails(name=name, access="open", input="images", trained_on_mr_rate="no")
        submit(unjudged, details, out / "submissions" / folder)
    build_board(out / "submissions", out / "leaderboard", [settings.items], settings.cache)
    return out / "leaderboard" / INDEX


def demo(out: Path, protocol: str | None, ablation: str | None) -> Demo:
    # Every place is named, so that no real data or paid judge comes in from the environment.
    places = {"items": out / "items", "scans": out / "mr-rate", "cache": out / "cache"}
    settings = Settings.resolve(**places, protocol=protocol, ablation=ablation, judge=KEYWORDS)
    _claim(out)
    phantom = write_cohort(places["scans"])
    write_table_of_scans(out / "cohort")
    options = BuildOptions(
        metadata=phantom.tables,
        findings=phantom.findings,
        segmentations=phantom.segmentations,
        labels=phantom.labels,
        per_template=_ITEMS_PER_TEMPLATE,
    )
    build(places["items"], options, settings)
    rows: dict[str, int] = {}
    datasets.disable_progress_bars()
    for config in CONFIGS:
        builder = BrainTRACE(config, cache_dir=str(settings.cache / "datasets"), **dict(settings))
        builder.download_and_prepare()
        rows[config] = len(builder.as_dataset("test"))
    result = _run_baseline(next(iter(BASELINES)), settings, out / "run", phantom.tables)
    with without_progress():
        twins = None if settings.ablation else ablate_or_twins(result, {"twins": True}, size=None)
    board = None if settings.ablation else _leaderboard(settings, out)
    return Demo(result, places["items"], places["scans"], rows, board, twins)
