"""`braintrace check` reports which scans are available, before any long job starts."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.core.errors import BrainTraceError
from braintrace_eval.core.progress import counting
from braintrace_eval.evidence import Evidence, Selection
from braintrace_eval.evidence.orientation import Faults, faults
from braintrace_eval.evidence.presentation import Plan
from braintrace_eval.evidence.views import AbsentSeries
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.nifti import HEADER_WITHIN, DamagedFileError, read_header, read_volume
from braintrace_eval.sources.mr_rate.naming import COREG_ZIP
from braintrace_eval.sources.source import Damage, Series

Returned = TypeVar("Returned")


@dataclass
class Checked:
    """This holds what `check` found about the MRI studies that the selected items need."""

    needed: set[str]
    present: set[str]
    cached: set[str]  # the scans are gone, but all their images are in the cache
    layouts: Counter[str]
    absent_series: set[AbsentSeries]
    no_evidence: list[str]
    files_to_read: int
    bytes_to_read: int
    zips: list[str]
    obstacle: BrainTraceError | None  # the error that would stop a run, apart from damaged scans
    damage: set[Damage] = field(default_factory=set)
    orientation: list[Faults] | None = None

    @property
    def absent(self) -> set[str]:
        return self.needed - self.present - self.cached


def _read_each(
    evidence: Evidence,
    plans: Iterable[Plan],
    read: Callable[[bytes], Returned],
    limit: int | None,
    damage: set[Damage],
) -> dict[Series, Returned]:
    """Apply `read` to each planned scan file in parallel, and return the results by MRI series.

    `limit` is the number of bytes to read from each file, or None for all. Files that cannot be
    parsed are added to `damage`.
    """
    source, studies = evidence.catalogue.source, evidence.catalogue.studies
    files = list({used: None for plan in plans for used in plan.files if studies[used[0]].location})
    results = {}

    def read_one(used: tuple[str, Series]) -> None:
        uid, file = used
        assert source
        try:
            results[file] = read(source.read(str(studies[uid].location), file, limit))
        except DamagedFileError as error:
            damage.add(Damage(uid, file.file_name, str(error)))

    reads = in_threads(read_one, files, evidence.settings.workers or usable_cores())
    list(counting(reads, "Files read", len(files)))
    return results


def _orientation(selection: Selection, damage: set[Damage]) -> list[Faults]:
    """Return the orientation faults of each selected instance's images under protocol `paper`.

    Instances whose scans cannot be read are omitted. Damaged files are added to `damage`.
    """
    settings = selection.evidence.settings.model_copy(update={"protocol": "paper"})
    as_paper = Evidence(settings, selection.evidence.catalogue)
    plans = as_paper.plan_available(selection.questions).values()
    grids = _read_each(
        as_paper, plans, lambda head: Grid.of(read_header(head)), HEADER_WITHIN, damage
    )
    return [
        faults(plan.views, grids)
        for plan in plans
        if plan.views and all(view.series in grids for view in plan.views)
    ]


def check(selection: Selection, *, deep: bool, orientation: bool) -> Checked:
    """Find which of the MRI studies that a selection needs are present, cached or damaged.

    `deep` also reads every needed file in full. `orientation` also reads the files' headers to find
    the orientation faults of the paper's protocol.
    """
    evidence, catalogue = selection.evidence, selection.evidence.catalogue
    plans = evidence.plan_available(selection.questions)
    jobs, unreadable = evidence.jobs(plans.values())
    needed = {uid for question in selection.questions for uid in evidence.studies_of(question)}
    present = needed & catalogue.found.locations.keys()
    cached = (needed & catalogue.studies.keys()) - present - unreadable
    obstacle = None
    try:
        evidence.obtainable(selection.questions)
    except BrainTraceError as error:
        obstacle = error
    # Only the Hub's listing gives an MRI study's batch. Without it, the path has a wildcard.
    on_hub = present if "://" in (evidence.settings.scans or "") else set()
    checked = Checked(
        needed=needed,
        present=present,
        cached=cached,
        layouts=Counter(
            catalogue.source.layout(study.location)
            for uid, study in catalogue.studies.items()
            if catalogue.source and study.location and uid in needed
        ),
        absent_series={series for plan in plans.values() for series in plan.absent},
        no_evidence=[id_ for id_, plan in plans.items() if plan.no_evidence],
        files_to_read=sum(len(job.files) for job in jobs),
        bytes_to_read=sum(file.size for job in jobs for file in job.files),
        zips=[],
        obstacle=obstacle,
        damage=set(catalogue.damaged.values()),
    )
    if deep:
        _read_each(
            evidence,
            plans.values(),
            lambda content: read_volume(content).header,
            None,
            checked.damage,
        )
    if orientation:
        checked.orientation = _orientation(selection, checked.damage)
    lacking = checked.absent | {damage.study_uid for damage in checked.damage}
    checked.zips = sorted(catalogue.found.locations[uid][0] for uid in on_hub) or sorted(
        f"mri/*/{uid}{COREG_ZIP}" for uid in lacking
    )
    return checked
