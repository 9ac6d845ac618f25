"""What a question can be about. A template names one of these generators."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from braintrace_eval.construct.facts import (
    MASK,
    CohortStudy,
    Finding,
    FindingLocation,
    Measurement,
    Observation,
    Scope,
)
from braintrace_eval.items.taxonomy import SEQUENCE_NAMES
from braintrace_eval.sources.source import ANY_PLANE, MriStudy, Series


@dataclass(frozen=True)
class Patient:
    studies: tuple[CohortStudy, ...]
    findings: Sequence[Finding]
    volumes: Mapping[str, Mapping[str, Measurement]]  # by structure and study id
    quartiles: Mapping[str, Sequence[float]]  # structure to the cohort's three cut points
    files: Mapping[str, MriStudy]
    reports: Mapping[str, str] = field(default_factory=dict)  # by study id

    def t1_after_contrast(self, study: CohortStudy) -> Series | None:
        series = self.files[study.study_uid].series if study.study_uid in self.files else ()
        known = (
            s
            for s in series
            if s.sequence == "t1w" and (s.contrast or (study.contrast and s.contrast is None))
        )
        return min(known, key=lambda each: each.plane != "axial", default=None)


@dataclass(frozen=True)
class Subject:
    patient: Patient
    studies: tuple[CohortStudy, ...]
    finding: Finding | None = None
    structure: str = ""
    sequence: str = ""
    plane: str = ""

    @property
    def lesion(self) -> Finding:
        assert self.finding
        return self.finding

    @property
    def seen(self) -> list[Observation]:
        """The finding at each study. The generators yield no subject with a gap."""
        return [seen for study in self.studies if (seen := self.lesion.at(study))]

    @property
    def now(self) -> Observation:
        return self.seen[-1]

    @property
    def place(self) -> FindingLocation | None:
        """Return where the finding lies at the latest study, if there is one and that is known."""
        return self.now.place if self.finding else None

    @property
    def site(self) -> str:
        return " ".join(filter(None, (self.lesion.side, self.lesion.region)))

    @property
    def is_from_masks(self) -> bool:
        return self.finding is not None and self.finding.source == MASK

    @property
    def name(self) -> str:
        if self.is_from_masks:  # "the largest left lesion" would be another one
            is_sided = self.lesion.scope == "course" and self.lesion.side
            return self.lesion.what.replace(
                self.noun, f"{self.site} {self.noun}" if is_sided else self.noun
            )
        return f"{self.site} {self.lesion.what}".strip()

    @property
    def noun(self) -> str:
        """What a mask marks."""
        return "enhancing lesion" if "enhancing" in self.lesion.what else "lesion"

    @property
    def unsided_name(self) -> str:
        return f"{self.lesion.region or ''} {self.lesion.what}".strip()

    def volumes(self, structure: str = "") -> list[float]:
        of_study = self.patient.volumes[structure or self.structure]
        return [of_study[study.study_uid].volume_ml for study in self.studies]

    @property
    def structures(self) -> list[str]:
        """The names of the structure that is asked about, or of the two in a pair."""
        names = self.patient.volumes
        if self.structure in names:
            return [self.structure]
        return [name for name in names if name.partition(" ")[2] == self.structure]

    @property
    def cut_points(self) -> str:
        return ", ".join(f"{cut:.2f}" for cut in self.patient.quartiles.get(self.structure, ()))


Subjects = Iterator[Subject]
Span = Sequence[tuple[CohortStudy, ...]]


def each_series(patient: Patient) -> Subjects:
    for study in patient.studies:
        files = patient.files.get(study.study_uid)
        for sequence in SEQUENCE_NAMES:
            for plane in ANY_PLANE:
                if files and files.in_plane(sequence, [plane]):
                    yield Subject(patient, (study,), sequence=sequence, plane=plane)


def _singles(patient: Patient) -> Span:
    return [(study,) for study in patient.studies]


def _whole(patient: Patient) -> Span:
    return [patient.studies] if len(patient.studies) >= 3 else []


def _findings(patient: Patient, spans: Span, scope: Scope) -> Subjects:
    """Each finding over each span with an observation at every study: silence is not absence."""
    for finding in (each for each in patient.findings if each.scope in (None, scope)):
        for studies in spans:
            if all(finding.at(study) for study in studies):
                yield Subject(patient, studies, finding)


def each_mention(patient: Patient) -> Subjects:
    return _findings(patient, _singles(patient), "study")


def each_sighting(patient: Patient) -> Subjects:
    return (subject for subject in each_mention(patient) if subject.now.present)


def each_interval(patient: Patient) -> Subjects:
    pairs = _findings(patient, list(pairwise(patient.studies)), "course")
    return (subject for subject in pairs if any(seen.present for seen in subject.seen))


def each_course(patient: Patient) -> Subjects:
    courses = _findings(patient, _whole(patient), "course")
    return (subject for subject in courses if any(seen.present for seen in subject.seen))


def each_of(scope: Scope, fewest: int = 1, most: int = 100) -> Callable[[Patient], Subjects]:
    """The findings from masks that are about just the studies at which they are observed."""

    def subjects(patient: Patient) -> Subjects:
        for finding in (each for each in patient.findings if each.scope == scope):
            studies = tuple(study for study in patient.studies if finding.at(study))
            if len(studies) == len(finding.observations) and fewest <= len(studies) <= most:
                yield Subject(patient, studies, finding)

    return subjects


def _structures(patient: Patient, spans: Span) -> Subjects:
    for structure, of_study in patient.volumes.items():
        for studies in spans:
            if all(study.study_uid in of_study for study in studies):
                yield Subject(patient, studies, structure=structure)


def each_structure(patient: Patient) -> Subjects:
    return _structures(patient, _singles(patient))


def each_structure_pair(patient: Patient) -> Subjects:
    for left in each_structure(patient):
        side, _, structure = left.structure.partition(" ")
        right = patient.volumes.get(f"right {structure}", {})
        if side == "left" and left.studies[0].study_uid in right:
            yield replace(left, structure=structure)


def each_structure_interval(patient: Patient) -> Subjects:
    return _structures(patient, list(pairwise(patient.studies)))


def each_structure_course(patient: Patient) -> Subjects:
    return _structures(patient, _whole(patient))
