"""This module says what became of each patient, pair of visits and lesion in a build."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from braintrace_eval.construct.facts import CohortStudy, Exclusion
from braintrace_eval.construct.masks.doubts import FRAGMENT, SPECK
from braintrace_eval.construct.masks.sites import SiteRecord
from braintrace_eval.items.rows import Row
from braintrace_eval.items.taxonomy import ASKS_PLANE, ASKS_SEQUENCE

STAGE = "lesions"
FILE = "regions.csv"
COLUMNS = (*SiteRecord._fields[:-2], "questions", "reason")

_BALANCED_OUT = "its questions were excluded to balance the answers"


class Fate(NamedTuple):
    """A fate says how many items ask about a lesion or region, or else why none does."""

    site: SiteRecord
    questions: int
    reason: str

    @property
    def as_row(self) -> tuple[object, ...]:
        return *self.site[:-2], self.questions, self.reason

    @property
    def as_exclusion(self) -> Exclusion:
        site = self.site
        place = f"at RAS {site.x:.0f}, {site.y:.0f}, {site.z:.0f} mm"
        detail = f"{site.kind.capitalize()} {site.lesion}, of {site.volume_ml:.3f} mL, {place}."
        return Exclusion(STAGE, site.study_uid, self.reason, detail)


class Yield(NamedTuple):
    """A yield says how many things of one kind a build was given, and how many gave a question."""

    what: str
    given: int
    asked: int


def fates_of(
    sites: Iterable[SiteRecord],
    items_about: Mapping[tuple[str, int], Sequence[str]],
    kept: Collection[str],
    exclusions: Iterable[Exclusion],
) -> Iterator[Fate]:
    """Yield the fate of each site.

    `items_about` has the ids of the candidate items about each site, by patient and lesion number.
    `kept` has the ids of the items in the final list.
    """
    why_excluded = {each.subject: each.reason for each in exclusions}
    for site in sites:
        candidates = items_about.get((site.patient_uid, site.lesion), ())
        questions = sum(each in kept for each in candidates)
        reasons = [why_excluded.get(each, _BALANCED_OUT) for each in candidates]
        reason = _BALANCED_OUT if _BALANCED_OUT in reasons else next(iter(reasons), site.reason)
        yield Fate(site, questions, "" if questions else reason)


def yields(
    patients: Sequence[Sequence[CohortStudy]], fates: Iterable[Fate], rows: Iterable[Row]
) -> list[Yield]:
    """Count the patients, pairs of visits and lesions that went in, and those that gave a question.

    A question about only the sequence or the plane does not count.
    """
    asked = [row for row in rows if row["template"] not in (ASKS_SEQUENCE, ASKS_PLANE)]
    asked_pairs = {pair for row in asked for pair in pairwise(row["study_uids"])}
    pairs = {(a.study_uid, b.study_uid) for studies in patients for a, b in pairwise(studies)}
    found = [
        Yield("Patients", len(patients), len({row["patient_id_anon"] for row in asked})),
        Yield("Pairs of consecutive visits", len(pairs), len(pairs & asked_pairs)),
    ]
    questions = defaultdict(list)
    for site, number, _ in fates:
        is_speck = site.reason in (SPECK, FRAGMENT) and not number
        questions["Specks and fragments" if is_speck else f"{site.kind.capitalize()}s"].append(
            number
        )
    found += [Yield(what, len(own), sum(map(bool, own))) for what, own in sorted(questions.items())]
    return [each for each in found if each.given]
