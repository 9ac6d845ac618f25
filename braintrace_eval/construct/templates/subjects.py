"""These generators yield the subjects that questions can be about.

Each template names one generator.
"""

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
    """This class holds one patient's visits, findings, structure volumes, scans and reports."""

    studies: tuple[CohortStudy, ...]
    findings: Sequence[Finding]
    volumes: Mapping[str, Mapping[str, Measurement]]  # by structure, then by MRI study id
    quartiles: Mapping[str, Sequence[float]]  # the cohort's three cut points in mL, by structure
    files: Mapping[str, MriStudy]
    reports: Mapping[str, str] = field(default_factory=dict)  # by study id

    def t1_after_contrast(self, study: CohortStudy) -> Series | None:
        """Return a visit's post-contrast T1 series, axial if possible, or None if none is known."""
        series = self.files[study.study_uid].series if study.study_uid in self.files else ()
        known = (
            s
            for s in series
            if s.sequence == "t1w" and (s.contrast or (study.contrast and s.contrast is None))
        )
        return min(known, key=lambda each: each.plane != "axial", default=None)


@dataclass(frozen=True)
class Subject:
    """A subject is what a question is about: a finding, structure or MRI series at given visits."""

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
        """Return the observation of this subject's finding at each of the subject's visits.

        The generators yield only subjects that have an observation at every visit.
        """
        return [seen for study in self.studies if (seen := self.lesion.at(study))]

    @property
    def now(self) -> Observation:
        """Return the observation of this subject's finding at the subject's latest visit."""
        return self.seen[-1]

    @property
    def place(self) -> FindingLocation | None:
        """Return the location of this subject's finding at the latest visit, or None if unknown."""
        return self.now.place if self.finding else None

    @property
    def site(self) -> str:
        return " ".join(filter(None, (self.lesion.side, self.lesion.region)))

    @property
    def is_from_masks(self) -> bool:
        return self.finding is not None and self.finding.source == MASK

    @property
    def name(self) -> str:
        """Return what a question calls this subject's finding, such as "left frontal lobe mass"."""
        if self.is_from_masks:  # "the largest left lesion" would be another one
            is_sided = self.lesion.scope == "course" and self.lesion.side
            return self.lesion.what.replace(
                self.noun, f"{self.site} {self.noun}" if is_sided else self.noun
            )
        return f"{self.site} {self.lesion.what}".strip()

    @property
    def noun(self) -> str:
        """Return the noun for this subject's finding from masks, such as "enhancing lesion"."""
        nouns = "enhancing lesion", "bright spot", "dark spot"
        return next((noun for noun in nouns if noun in self.lesion.what), "lesion")

    @property
    def request_for_site(self) -> str:
        """Return a further sentence that asks for as much of the finding's site as is known."""
        if self.lesion.region:
            return " Name its side and region." if self.lesion.side else " Name its region."
        return " Name its side of the patient." if self.lesion.side else ""

    @property
    def unsided_name(self) -> str:
        return f"{self.lesion.region or ''} {self.lesion.what}".strip()

    def volumes(self, structure: str = "") -> list[float]:
        """Return a structure's volume in mL at each of this subject's visits.

        By default, the structure is the one that the subject is about.
        """
        of_study = self.patient.volumes[structure or self.structure]
        return [of_study[study.study_uid].volume_ml for study in self.studies]

    @property
    def structures(self) -> list[str]:
        """Return the name of the subject's structure, or both names for a left and right pair."""
        names = self.patient.volumes
        if self.structure in names:
            return [self.structure]
        return [name for name in names if name.partition(" ")[2] == self.structure]

    @property
    def cut_points(self) -> str:
        """Return the cohort's volume quartiles (mL) for this subject's structure, as text."""
        return ", ".join(f"{cut:.2f}" for cut in self.patient.quartiles.get(self.structure, ()))


Subjects = Iterator[Subject]
Span = Sequence[tuple[CohortStudy, ...]]


def each_series(patient: Patient) -> Subjects:
    """Yield a subject for each known sequence and plane that a patient has at each visit."""
    for study in patient.studies:
        files = patient.files.get(study.study_uid)
        for sequence in SEQUENCE_NAMES:
            for plane in ANY_PLANE:
                if files and files.in_plane(sequence, [plane]):
                    yield Subject(patient, (study,), sequence=sequence, plane=plane)


def _single_visits(patient: Patient) -> Span:
    return [(study,) for study in patient.studies]


def _all_visits(patient: Patient) -> Span:
    """Return one span of all of a patient's visits, or no span if there are fewer than three."""
    return [patient.studies] if len(patient.studies) >= 3 else []


def _findings(patient: Patient, spans: Span, scope: Scope) -> Subjects:
    """Yield a subject for each finding of a patient and each of the `spans` that it fully covers.

    A finding covers a span of visits if it has an observation at every visit: a report that does
    not mention a finding is no evidence that the finding is absent. Findings with a scope other
    than `scope` are skipped.
    """
    for finding in (each for each in patient.findings if each.scope in (None, scope)):
        for studies in spans:
            if all(finding.at(study) for study in studies):
                yield Subject(patient, studies, finding)


def each_mention(patient: Patient) -> Subjects:
    """Yield a subject for each finding of a patient at each visit that records it, even as absent.

    Of the findings from masks, only the summaries of one visit count.
    """
    return _findings(patient, _single_visits(patient), "study")


def each_sighting(patient: Patient) -> Subjects:
    """Yield a subject for each finding of a patient at each visit where it is present.

    Of the findings from masks, only the summaries of one visit count.
    """
    return (subject for subject in each_mention(patient) if subject.now.present)


def each_interval(patient: Patient) -> Subjects:
    """Yield a subject for each finding of a patient and each pair of consecutive visits.

    The finding has to be recorded at both visits, and present at one or both. Of the findings from
    masks, only those that follow one lesion count.
    """
    pairs = _findings(patient, list(pairwise(patient.studies)), "course")
    return (subject for subject in pairs if any(seen.present for seen in subject.seen))


def each_course(patient: Patient) -> Subjects:
    """Yield a subject for each finding of a patient, spanning all the patient's visits.

    The patient needs three visits or more. The finding has to be recorded at every visit, and
    present at one or more. Of the findings from masks, only those that follow one lesion count.
    """
    courses = _findings(patient, _all_visits(patient), "course")
    return (subject for subject in courses if any(seen.present for seen in subject.seen))


def each_of(
    scope: Scope, min_visits: int = 1, max_visits: int = 100
) -> Callable[[Patient], Subjects]:
    """Return a function that yields a subject for each finding of a patient with the given scope.

    Each subject covers exactly the visits at which its finding is observed. A finding is skipped
    unless their number is from `min_visits` to `max_visits`.
    """

    def subjects(patient: Patient) -> Subjects:
        for finding in (each for each in patient.findings if each.scope == scope):
            studies = tuple(study for study in patient.studies if finding.at(study))
            if (
                len(studies) == len(finding.observations)
                and min_visits <= len(studies) <= max_visits
            ):
                yield Subject(patient, studies, finding)

    return subjects


def _structures(patient: Patient, spans: Span) -> Subjects:
    for structure, of_study in patient.volumes.items():
        for studies in spans:
            if all(study.study_uid in of_study for study in studies):
                yield Subject(patient, studies, structure=structure)


def each_structure(patient: Patient) -> Subjects:
    return _structures(patient, _single_visits(patient))


def each_structure_pair(patient: Patient) -> Subjects:
    """Yield a subject for each structure that is measured on both sides at a patient's visit."""
    for left in each_structure(patient):
        side, _, structure = left.structure.partition(" ")
        right = patient.volumes.get(f"right {structure}", {})
        if side == "left" and left.studies[0].study_uid in right:
            yield replace(left, structure=structure)


def each_structure_interval(patient: Patient) -> Subjects:
    return _structures(patient, list(pairwise(patient.studies)))


def each_structure_course(patient: Patient) -> Subjects:
    return _structures(patient, _all_visits(patient))
