"""This module builds the judge of record for `braintrace leaderboard` from the command's flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from braintrace_eval.config.settings import RunConfig, Settings
from braintrace_eval.core.errors import InputError
from braintrace_eval.leaderboard.judge_of_record import JudgeOfRecord
from braintrace_eval.models import Budget
from braintrace_eval.models.prices import prices_for, warn_about_unpriced
from braintrace_eval.runs.config import resolve
from braintrace_eval.scoring.judge.backends import served_judge
from braintrace_eval.scoring.judge.base import NONE

_ONLY_FOR_A_JUDGE = ("verdicts", "max_cost", "retries", "timeout")


def _verdict_folder(submissions: Path, given: Path | None) -> Path:
    """Return the folder for a leaderboard's verdicts, or raise if it is inside the submissions.

    Unless `given`, it is the submissions' folder with "-verdicts" added to its name.
    """
    root = submissions.resolve()
    folder = Path(given) if given else root.with_name(f"{root.name}-verdicts")
    if folder.resolve().is_relative_to(root):
        raise InputError(
            f"Submitters can write in {submissions}, so the leaderboard's verdicts cannot be kept "
            "there. Give --verdicts a folder outside it."
        )
    return folder


def judge_of_record(
    submissions: Path, settings: Settings, flags: Mapping[str, Any]
) -> JudgeOfRecord | None:
    """Return the judge that grades a leaderboard's submissions, or None without --judge.

    BRAINTRACE_JUDGE is ignored here. It is meant for runs, and must not start paid judging of a
    leaderboard.
    """
    if flags.get("judge", NONE) == NONE:
        if stray := sorted(n for n in flags if n.startswith("judge_") or n in _ONLY_FOR_A_JUDGE):
            raise InputError(
                f"--{stray[0].replace('_', '-')} needs a judge of record: add --judge."
            )
        return None
    config = resolve(RunConfig.own(flags))
    served = served_judge(settings)
    prices = prices_for(config, [served.endpoint] if served else [])
    if served:
        warn_about_unpriced({"judge": settings.judge}, prices, config)
    store = _verdict_folder(submissions, flags.get("verdicts"))
    return JudgeOfRecord(
        settings, store, Budget(prices, config.max_cost, remedy="Run it again to continue.")
    )
