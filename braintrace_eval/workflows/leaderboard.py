"""`braintrace leaderboard`: the judge of record that the flags describe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from braintrace_eval.config.settings import RunConfig, Settings
from braintrace_eval.core.errors import InputError
from braintrace_eval.leaderboard.judge_of_record import JudgeOfRecord
from braintrace_eval.models import Budget
from braintrace_eval.models.prices import name_the_unpriced, prices_for
from braintrace_eval.runs.config import resolve
from braintrace_eval.scoring.judge.backends import served_judge
from braintrace_eval.scoring.judge.base import NONE

_ONLY_FOR_A_JUDGE = ("verdicts", "max_cost", "retries", "timeout")


def _verdict_folder(submissions: Path, given: Path | None) -> Path:
    root = submissions.resolve()
    folder = Path(given) if given else root.with_name(f"{root.name}-verdicts")
    if folder.resolve().is_relative_to(root):
        raise InputError(
            f"Submitters can write in {submissions}, so the board's verdicts cannot lie there. "
            "Give --verdicts a folder outside it."
        )
    return folder


def judge_of_record(
    submissions: Path, settings: Settings, flags: Mapping[str, Any]
) -> JudgeOfRecord | None:
    """Only the flag names one: BRAINTRACE_JUDGE is for runs, and must not pay for a board."""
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
        name_the_unpriced({"judge": settings.judge}, prices, config)
    store = _verdict_folder(submissions, flags.get("verdicts"))
    return JudgeOfRecord(
        settings, store, Budget(prices, config.max_cost, remedy="Run it again to go on.")
    )
