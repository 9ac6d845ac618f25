"""This module reduces a submission to a cached entry, so that its answers are read only once."""

from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel

import braintrace_eval
from braintrace_eval.analysis.agreement import AgreementFigures, overall_agreement
from braintrace_eval.analysis.comparison import Totals, patient_totals
from braintrace_eval.analysis.figures import AXES, outcomes, possible_scores
from braintrace_eval.analysis.intervals import Interval
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.analysis.summary import baselines
from braintrace_eval.items import open_ms
from braintrace_eval.items.item_list import ItemList
from braintrace_eval.leaderboard.format import SubmissionManifest
from braintrace_eval.leaderboard.verify import Verified
from braintrace_eval.runs import Run, RunInfo
from braintrace_eval.runs.grades import judge_grades
from braintrace_eval.scoring.judge.trial import JudgeTrial
from braintrace_eval.storage.files import digest, sha256, write_atomically


class Score(BaseModel):
    """This is a headline score. While it is pending, it has bounds instead of a value."""

    value: float | None
    ci95: Interval | None
    n: int
    chance: float | None
    majority: float | None
    pending: int = 0
    bounds: Interval | None = None

    @property
    def at_least(self) -> float:
        return self.bounds[0] if self.bounds else self.value or 0

    @property
    def at_most(self) -> float:
        return self.bounds[1] if self.bounds else self.value or 0


class OwnJudging(BaseModel):
    """These are the scores from the submitter's judge, on a board with a judge of record."""

    judge: str
    judge_prompt_sha256: str | None
    judge_failed: bool
    figures: dict[str, MetricValue]
    agreement: AgreementFigures | None  # with the judge of record as the standard


class VerifiedEntry(BaseModel):
    """This is all that the leaderboard keeps of one verified submission."""

    manifest: SubmissionManifest
    info: RunInfo  # names the judge whose verdicts the scores use
    rescored: bool
    missing: int
    settled: int
    pending: int
    scores: dict[str, Score]
    possible_scores: list[str]  # those for which the item list has questions
    patient_totals: dict[str, Totals]
    submitted: OwnJudging | None

    @property
    def trained_on_the_scans(self) -> str | None:
        """Return the declaration on training with MR-RATE, or None if the scans are not from it."""
        return None if self.info.origin == open_ms.NAME else self.manifest.model.trained_on_mr_rate


def _own_judging(submitted: Run, of_record: Run) -> OwnJudging:
    info, headline = submitted.info, submitted.summary.headline
    grades = judge_grades(submitted.records), judge_grades(of_record.records)
    return OwnJudging(
        judge=info.judge,
        judge_prompt_sha256=info.judge_prompt_sha256,
        judge_failed=info.judge_failed,
        figures={name: figure for name, figure in headline.items() if figure.judge},
        agreement=None if of_record.summary.counts.pending else overall_agreement(*grades),
    )


def _score(run: Run, name: str) -> Score:
    figure, track = run.summary.headline[name], baselines(run.summary, name)
    return Score(
        **figure.model_dump(include={"value", "ci95", "n", "pending", "bounds"}),
        chance=track.chance if track else None,
        majority=track.majority if track else None,
    )


def entry_of(
    verified: Verified, items: ItemList, of_record: Run | None, failed_probes: Sequence[str]
) -> VerifiedEntry:
    """Build the leaderboard's entry for a verified submission.

    `of_record` is the submission's run as graded by the judge of record, if there is one.
    `failed_probes` names the probes that this judge failed.
    """
    run = of_record or verified.run
    observed = outcomes(run.records, run.info.judge)
    scores = {name: _score(run, name) for name in AXES if name in observed}
    failures = JudgeTrial(judged_rightly={name: [False] for name in failed_probes})
    trial = failures if of_record else run.info.judge_trial
    return VerifiedEntry(
        manifest=verified.manifest,
        info=run.info.model_copy(update={"judge_trial": trial}),
        rescored=verified.rescored,
        missing=run.summary.counts.missing,
        settled=run.summary.counts.settled,
        pending=run.summary.counts.pending,
        scores=scores,
        possible_scores=possible_scores(items.references),
        patient_totals={name: patient_totals(observed[name]) for name in scores},
        submitted=_own_judging(verified.run, of_record) if of_record else None,
    )


@cache
def _package_checksum() -> str:
    """Return a hash of this package's files, which can change while its version number stays."""
    files = sorted(Path(braintrace_eval.__file__).parent.rglob("*.*"))
    return digest([sha256(file.read_bytes()) for file in files if "__pycache__" not in file.parts])


class EntryCache:
    """This cache keeps entries and pages between builds, so that a build redoes only changes.

    A key covers everything that its entry depends on, so no entry goes stale.
    """

    def __init__(self, cache: Path, submissions: Path) -> None:
        self.folder = cache / "boards" / sha256(str(submissions.resolve()))[:16]

    @staticmethod
    def key(*inputs: object) -> str:
        return digest(_package_checksum(), *inputs)[:32]

    def page(self, key: str) -> Path:
        return self.folder / f"{key}.html"

    def get(self, key: str) -> VerifiedEntry | None:
        path = self.folder / f"{key}.json"
        if path.exists() and self.page(key).exists():
            return VerifiedEntry.model_validate_json(path.read_bytes())
        return None

    def put(self, key: str, entry: VerifiedEntry) -> None:
        write_atomically(self.folder / f"{key}.json", entry.model_dump_json())

    def keep_only(self, keys: Collection[str]) -> None:
        for path in [*self.folder.glob("*.json"), *self.folder.glob("*.html")]:
            if path.stem not in keys:
                path.unlink()
