"""This module plans a command's jobs, for `run`, `ablate`, `study` and the dry run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from braintrace_eval.config.settings import RULES, RunConfig
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.errors import InputError
from braintrace_eval.evidence import Selection
from braintrace_eval.evidence.ablations import NON_TWIN_ABLATIONS, TWIN_NAMES, WITHHOLDING
from braintrace_eval.items import ItemList, as_configs
from braintrace_eval.runs import RunFolder, twins
from braintrace_eval.runs.config import resolve
from braintrace_eval.runs.folder import ABLATIONS, JUDGES
from braintrace_eval.runs.repeats import folders_for
from braintrace_eval.scoring.judge.base import NONE

EVERY_ITEM = "all"
JUDGE_SETTINGS = [name for name in RULES if "judge" in name]

_JUDGE_SERVER = ("judge_url", "judge_backend", "judge_api_key_env")


@dataclass(frozen=True)
class Job:
    """A job is the work of filling one run folder, under one set of settings."""

    config: RunConfig
    folder: RunFolder
    follows: RunFolder | None = None  # the run whose model is asked, or whose answers are judged

    def replace(self, **changes: Any) -> "Job":
        """Return a copy of this job with the given settings changed."""
        return replace(self, config=self.config.replace(**changes))

    def selection(self, items: ItemList | None = None) -> Selection:
        """Return the instances in the job's scope. Pass `items` if the item list is loaded."""
        config, answered = self.config, self.folder.contents().answered
        selection = Selection.of(
            config, as_configs(config.config), items or open_items(config), answered
        )
        return selection.only(config.instance_ids) if config.instance_ids else selection


class Stage(NamedTuple):
    """A stage holds the jobs whose results are reported together."""

    kind: Literal["run", "ablation", "twins", "judge"]
    title: str
    jobs: list[Job]


def _repeat(config: RunConfig, folder: RunFolder, number: int) -> RunConfig:
    """Return a run's settings for one repeat, with the repeat's number as the sampling seed.

    A folder that has begun keeps its recorded seed, because it may have started as a single run.
    """
    recorded = folder.info().decoding if folder.has_begun() else None
    return config.replace(sampling_seed=recorded.sampling_seed if recorded else number)


def plan_run(config: RunConfig, folder: RunFolder) -> Stage:
    """Return the stage for a run's settings and folder: one job, or one job for each repeat."""
    if not config.model:
        raise InputError("Name the model with --model.")
    first, *others = folders_for(folder, config.repeats)
    if not others:
        return Stage("run", "run", [Job(config, first)])
    jobs = [Job(_repeat(config, first, 1), first)]
    for number, later in enumerate(others, 2):
        jobs.append(Job(_repeat(config, later, number), later, follows=first))
    return Stage("run", f"{config.repeats} repeats", jobs)


def _follow_up(run: Job, folder: RunFolder, **changes: Any) -> Job:
    """Return a job in `folder` with a run's settings and these changes, for a later stage.

    The job has no scope yet, because the run's results decide the scope. The later stages are
    ablations, twins and further judges.
    """
    unscoped = run.config.replace(
        sample=None, config=(), item_ids=None, instance_ids=None, metadata=None
    )
    return Job(unscoped.replace(**changes), folder, follows=run.folder)


def ablations_named(given: str | Sequence[str] | None) -> list[str]:
    """Return the named ablations in their usual order, or by default those that withhold images.

    Raise `InputError` for an unknown name or the name of a twin.
    """
    names = [given] if isinstance(given, str) else given or WITHHOLDING
    for name in names:
        if name not in NON_TWIN_ABLATIONS:
            raise InputError(
                f"{name!r} is not among the ablations {', '.join(NON_TWIN_ABLATIONS)}. "
                "To run the twins, give --twins."
            )
    return [name for name in NON_TWIN_ABLATIONS if name in names]


def _folder_of_sample(run: Path, names: Sequence[str], sample: str) -> Path:
    """Return the path, inside a run folder, for these ablations on the named sample of items.

    Its name includes any non-default set of ablations, because each set has different eligible
    items.
    """
    is_usual = tuple(names) == WITHHOLDING
    return run / ABLATIONS / (sample if is_usual else f"{'+'.join(names)}.{sample}")


def plan_ablations(run: Job, names: Sequence[str], sample: str = EVERY_ITEM) -> Stage:
    """Return a stage with one job for each named ablation, on the named sample of a run's items.

    Raise `InputError` if the run is in viewer mode.
    """
    if run.config.mode == "viewer":
        raise InputError(
            "In viewer mode the model chooses its own images, so only --twins can test this run."
        )
    folder = _folder_of_sample(run.folder.path, names, sample)
    # A multiple-choice item is asked in the same way in a conversation.
    jobs = [
        _follow_up(run, RunFolder(folder / name), ablation=name, mode="single", judge=NONE)
        for name in names
    ]
    return Stage("ablation", "+".join(names), jobs)


def plan_twins(run: Job, seed: int = 0) -> Stage:
    """Plan one job for each kind of twin of a run's multiple-choice items."""
    folders = {name: twins.folder_of(run.folder.path, name, seed) for name in TWIN_NAMES}
    jobs = [
        _follow_up(run, folder, ablation=name, seed=seed, judge=NONE)
        for name, folder in folders.items()
    ]
    return Stage("twins", "twins", jobs)


def plan_judge(run: Job, name: str, flags: Mapping[str, Any]) -> Stage:
    """Return the stage in which a further judge, with this name and flags, grades a run's answers.

    The judge inherits the server of the run's judge, with its key, unless `flags` name another.
    """
    folder, main = RunFolder(run.folder.path / JUDGES / name), dict(run.config)
    inherited = ["judge_prompt", "judge_concurrency"]
    is_at_a_provider = flags.get("judge_url", "") is None
    is_same = all(flags.get(n, main[n]) == main[n] for n in ("judge_url", "judge_backend"))
    if is_same and not is_at_a_provider:
        inherited += _JUDGE_SERVER
    own = resolve({each: main[each] for each in inherited} | dict(flags), folder)
    if is_at_a_provider:  # whatever BRAINTRACE_JUDGE_URL says
        own = own.replace(judge_url=None)
    job = _follow_up(run, folder, **{each: getattr(own, each) for each in JUDGE_SETTINGS})
    return Stage("judge", f"judge {name}", [job])


def plan(
    config: RunConfig,
    folder: RunFolder,
    ablations: Sequence[str],
    judges: Mapping[str, Mapping[str, Any]],
    *,
    with_twins: bool,
) -> list[Stage]:
    """Plan every stage for one model of a study file: the run, ablations, twins and more judges.

    The stages after the run use its first repeat.
    """
    run = plan_run(config, folder)
    first = run.jobs[0]
    return [
        run,
        *(plan_ablations(first, [name]) for name in ablations),  # each on all its eligible items
        *([plan_twins(first)] if with_twins else []),
        *(plan_judge(first, name, flags) for name, flags in judges.items()),
    ]
