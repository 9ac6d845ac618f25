"""`braintrace demo` runs the whole benchmark on a synthetic cohort, with no key or download."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import datasets
import yaml

from braintrace_eval.analysis.pairs import TwinFigures
from braintrace_eval.config.choices import FUNCTION_BACKEND
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.build import build
from braintrace_eval.construct.options import BuildOptions
from braintrace_eval.construct.phantom import write_cohort, write_table_of_scans
from braintrace_eval.core.errors import InputError
from braintrace_eval.core.progress import without_progress
from braintrace_eval.items import CONFIGS
from braintrace_eval.leaderboard.building import build_board
from braintrace_eval.leaderboard.format import ModelDetails
from braintrace_eval.leaderboard.site import INDEX
from braintrace_eval.leaderboard.submit import submit
from braintrace_eval.plugins.builder import BrainTRACE
from braintrace_eval.runs import Run, load_run
from braintrace_eval.runs.twins import twins_of_run
from braintrace_eval.scoring.judge.base import KEYWORDS, NONE
from braintrace_eval.storage.files import write_atomically
from braintrace_eval.workflows.baselines import BRIGHT_SPOT, GUESSING
from braintrace_eval.workflows.score import score_files
from braintrace_eval.workflows.study import run_study
from braintrace_eval.workflows.study_file import StudyFile, read_study

STUDY = "study.yaml"
_MARKER = ".braintrace-demo"
_ITEMS_PER_TEMPLATE = 14
_REMADE = ("run", "runs", "board-runs", "submissions")


@dataclass(frozen=True)
class Demo:
    run: Run
    items: Path
    scans: Path
    rows: dict[str, int]
    leaderboard: Path | None
    twins: dict[str, TwinFigures]


def _prepare_folder(out: Path) -> None:
    """Create the demo's folder, or delete the runs and submissions of an earlier demo there.

    Raise `InputError` if the folder is neither empty nor an earlier demo's.
    """
    if out.exists() and not (out / _MARKER).exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} holds other files. Give the demo a new folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
    for name in _REMADE:
        shutil.rmtree(out / name, ignore_errors=True)


def _write_study(out: Path, settings: Settings, metadata: Path) -> Path:
    """Write the demo's study file, and return its path.

    The file names every path and the judge, so that environment variables cannot bring in real data
    or a paid judge.
    """
    seeing, guessing = BRIGHT_SPOT, GUESSING
    study = {"out": ".", "items": "items", "scans": "mr-rate", "cache": "cache", "judge": KEYWORDS}
    study |= settings.model_dump(include={"protocol", "ablation"}, exclude_none=True)
    study |= {"metadata": metadata.relative_to(out).as_posix(), "baseline": guessing}
    models = [
        {
            "model": seeing,
            "backend": FUNCTION_BACKEND,
            "out": "run",
            "twins": not settings.ablation,
        },
        {"model": guessing, "backend": FUNCTION_BACKEND},
    ]
    write_atomically(out / STUDY, yaml.safe_dump(study | {"models": models}, sort_keys=False))
    return out / STUDY


@without_progress()
def _leaderboard(study: StudyFile, settings: Settings, out: Path) -> Path:
    """Build a leaderboard of the demo study file's models, and return the path of its page.

    The runs are scored without a judge, because the keywords judge is never ranked.
    """
    for entry in study.entries:
        folder = entry.name.replace(" ", "-")
        unjudged = score_files([entry.folder], out / "board-runs" / folder, {"judge": NONE})
        details = ModelDetails(
            name=entry.name, access="open", input="images", trained_on_mr_rate="no"
        )
        submit(unjudged, details, out / "submissions" / folder)
    build_board(out / "submissions", out / "leaderboard", [settings.items], settings.cache)
    return out / "leaderboard" / INDEX


def demo(out: Path, protocol: str | None, ablation: str | None) -> Demo:
    """Create a synthetic cohort, build items from it, and evaluate the baseline models on them.

    Everything is written to `out`. The result holds the scored run and the paths of the data.
    """
    places = {"items": out / "items", "scans": out / "mr-rate", "cache": out / "cache"}
    settings = Settings.resolve(**places, protocol=protocol, ablation=ablation, judge=KEYWORDS)
    _prepare_folder(out)
    phantom = write_cohort(places["scans"])
    options = BuildOptions(
        metadata=phantom.tables,
        findings=phantom.findings,
        segmentations=phantom.segmentations,
        labels=phantom.labels,
        per_template=_ITEMS_PER_TEMPLATE,
    )
    with ThreadPoolExecutor(1) as pool:  # only the manual uses this second cohort
        own_scans = pool.submit(write_table_of_scans, out / "cohort")
        build(places["items"], options, settings)
        own_scans.result()
    rows: dict[str, int] = {}
    datasets.disable_progress_bars()
    for config in CONFIGS:
        builder = BrainTRACE(config, cache_dir=str(settings.cache / "datasets"), **dict(settings))
        builder.download_and_prepare()
        rows[config] = len(builder.as_dataset("test"))
    study = read_study(_write_study(out, settings, phantom.tables))
    run_study(study).require_finished()
    result = load_run(out / "run")
    twins = {name: each.figures for name, each in twins_of_run(result).items()}
    board = None if settings.ablation else _leaderboard(study, settings, out)
    return Demo(result, places["items"], places["scans"], rows, board, twins)
