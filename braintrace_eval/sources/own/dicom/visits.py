"""This module decides to which patient and to which visit each DICOM series belongs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import combinations, count
from typing import NamedTuple, TypeVar

from braintrace_eval.core.errors import some
from braintrace_eval.sources.own.dicom.files import DicomSeries
from braintrace_eval.sources.own.names import words_of
from braintrace_eval.sources.own.table import comparable_name

Key = TypeVar("Key", bound=Hashable)


class VisitName(NamedTuple):
    patient: str
    study: str
    date: str  # YYYYMMDD, or empty


class _Identity(NamedTuple):
    """An identity is what a series says about a person. An empty field is unknown."""

    name: tuple[str, ...]
    sex: str
    birth_date: str

    @classmethod
    def of(cls, series: DicomSeries) -> "_Identity":
        spellings = map(words_of, series.tags["PatientName"].split("="))  # one for each script
        sex = series.tags["PatientSex"].upper()
        return cls(
            tuple(next(filter(None, spellings), "").split()),
            sex if sex in ("M", "F") else "",
            _valid_date(series.tags["PatientBirthDate"]),
        )

    def fits(self, other: "_Identity") -> bool:
        """Return whether this identity and `other` can be those of one person."""
        pairs = (self.sex, other.sex), (self.birth_date, other.birth_date)
        if any(ours and theirs and ours != theirs for ours, theirs in pairs):
            return False
        shorter, longer = sorted((self.name, other.name), key=len)
        # With the same birth date, a name may also lack a part, or have only its initial.
        is_abridged = len(shorter) > 1 and all(
            any(_is_same_part(part, each) for each in longer) for part in shorter
        )
        return (
            not shorter
            or sorted(shorter) == sorted(longer)
            or "".join(shorter) == "".join(longer)
            or (is_abridged and bool(self.birth_date and other.birth_date))
        )


def _is_same_part(one: str, other: str) -> bool:
    """Return whether two parts of a name are alike, allowing an initial, or "ue" for "ü"."""
    short, long = sorted((re.sub("(?<=[aou])e", "", each) for each in (one, other)), key=len)
    return short == long or (short.isalpha() and short == long[0])


def _valid_date(text: str) -> str:
    """Return a DICOM date as YYYYMMDD, or an empty string if it is not a date."""
    if found := re.fullmatch(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)", text):
        with suppress(ValueError):
            date(*map(int, found.groups()))
            return "".join(found.groups())
    return ""


def _grouped(
    found: Iterable[DicomSeries], key: Callable[[DicomSeries], Key]
) -> dict[Key, list[DicomSeries]]:
    groups = defaultdict(list)
    for series in found:
        groups[key(series)].append(series)
    return groups


def _study_uid(series: DicomSeries) -> str:
    return series.tags["StudyInstanceUID"]


def _people(found: Sequence[DicomSeries]) -> list[list[DicomSeries]]:
    """Group the series of one patient id by person.

    An MRI study that could belong to either of two people is given to neither.
    """
    identity_of = {series: _Identity.of(series) for series in found}
    identities = set(identity_of.values())
    fitting = {one: [other for other in identities if one.fits(other)] for one in identities}
    certain = {
        one
        for one, others in fitting.items()
        if all(first.fits(second) for first, second in combinations(others, 2))
    }

    def person(series: DicomSeries) -> Hashable:
        identity = identity_of[series]
        if identity in certain:
            return min(certain.intersection(fitting[identity]))
        return identity, _study_uid(series)

    def first_visit(own: Sequence[DicomSeries]) -> tuple[str, str]:
        return min((series.tags["StudyDate"], _study_uid(series)) for series in own)

    return sorted(_grouped(found, person).values(), key=first_visit)


def _dates(found: Sequence[DicomSeries]) -> dict[DicomSeries, str]:
    """Return the date of each of one patient's series. A series without one takes its study's."""
    dates: dict[DicomSeries, str] = {}
    for study in _grouped(found, _study_uid).values():
        for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate"):
            stated = {series: _valid_date(series.tags[keyword]) for series in study}
            if known := set(stated.values()) - {""}:
                break
        shared = min(known) if len(known) == 1 else ""
        dates |= {series: day or shared for series, day in stated.items()}
    return dates


def _repeat_a_scan(
    studies: Iterable[Sequence[DicomSeries]], kinds: Mapping[DicomSeries, Collection[str]]
) -> bool:
    of_studies = ({kind for series in study for kind in kinds[series]} for study in studies)
    return max(Counter(kind for own in of_studies for kind in own).values()) > 1


def _visits(
    patient: str, found: Sequence[DicomSeries], kinds: Mapping[DicomSeries, Collection[str]]
) -> dict[DicomSeries, VisitName]:
    """Return the visit of each of one patient's usable series, which are those in `kinds`.

    The MRI studies of one date are one visit. They stay apart if they have no date, or if they have
    the patient's only date and repeat a kind of scan, because that date may be a placeholder.
    """
    dates, visits = _dates(found), {}
    on_date = _grouped((series for series in found if series in kinds), dates.__getitem__)
    for day, usable in on_date.items():
        studies = _grouped(usable, _study_uid)
        is_only_date = on_date.keys() <= {day, ""}
        stay_apart = not day or (is_only_date and _repeat_a_scan(studies.values(), kinds))
        # Unusable studies are numbered too, because the ids in existing item lists count them.
        uids = sorted({_study_uid(series) for series in found if dates[series] == day})
        for series in usable:
            number = uids.index(_study_uid(series) if stay_apart else min(studies)) + 1
            label = f"{day or 'undated'}{f'-{number}' * (number > 1)}"
            visits[series] = VisitName(patient, label, day)
    return visits


def _numbered(patient_id: str, taken: set[str]) -> str:
    """Return a patient id with the lowest number that makes it unique, and add it to `taken`."""
    names = (f"{patient_id}-{number}" for number in count(1))
    name = next(name for name in names if comparable_name(name) not in taken)
    taken.add(comparable_name(name))
    return name


def assign_visits(
    found: Sequence[DicomSeries], kinds: Mapping[DicomSeries, Collection[str]]
) -> tuple[dict[DicomSeries, VisitName], list[str]]:
    """Return the visit of each usable series, and messages about the patients who were renamed.

    `kinds` maps each usable series to its kinds of scan, such as "t1w-ce". A patient's name is the
    patient id, with a number added if the id does not tell that patient from all others.
    """
    of_id = _grouped(found, lambda series: series.patient_id)
    people = {
        patient_id: [own for own in _people(of_id[patient_id]) if any(s in kinds for s in own)]
        for patient_id in sorted({series.patient_id for series in kinds})
    }
    taken = {"", *map(comparable_name, people)}
    first_alike = {comparable_name(patient_id): patient_id for patient_id in reversed(people)}
    visits, shared, respelt = dict[DicomSeries, VisitName](), list[str](), list[str]()
    for patient_id, persons in people.items():
        comparable = comparable_name(patient_id)
        if len(persons) == 1 and comparable and first_alike[comparable] == patient_id:
            names = [patient_id]
        else:
            names = [_numbered(patient_id, taken) for _ in persons]
            (shared if len(names) > 1 else respelt).append(f"{patient_id} is now {some(names, 5)}")
        for name, own in zip(names, persons, strict=True):
            visits |= _visits(name, own, kinds)
    causes = {
        "Scans with one patient id do not match in name, sex or birth date, so they are taken for "
        "different people": shared,
        "Some patient ids are too similar to others, or cannot be used in a table": respelt,
    }
    return visits, [f"{cause}: {some(ids, 10, '; ')}." for cause, ids in causes.items() if ids]
