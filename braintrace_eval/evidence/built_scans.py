"""Whether the scans at hand are those that a list was built from."""

from collections.abc import Mapping, Sequence

from braintrace_eval.errors import InputError, some
from braintrace_eval.evidence import built_views
from braintrace_eval.items import Question
from braintrace_eval.items.view_spec import PlannedSlice
from braintrace_eval.sources.source import Damage, Series, Study

_CHANGED = "it is not the file that the item list was built from, so build the list again"


def _differs(planned: PlannedSlice, series: Series) -> bool:
    return planned.fingerprint not in (None, series.fingerprint)


def _is_lost(study: Study, planned: PlannedSlice, series: Series | None) -> bool:
    """Many cohorts have a sub-01, so what only the cache remembers must be the very scan."""
    return series is None or (study.location is None and _differs(planned, series))


def has_planned_scans(question: Question, studies: Mapping[str, Study]) -> bool:
    return not any(_is_lost(*scan) for scan in built_views.scans_of(question, studies))


def changed_scans(question: Question, studies: Mapping[str, Study]) -> set[Damage]:
    """Other files under the names of those in which the item's answer was found."""
    return {
        Damage(study.uid, series.file_name, _CHANGED)
        for study, planned, series in built_views.scans_of(question, studies)
        if series and _differs(planned, series)
    }


def check_against_list(
    questions: Sequence[Question], studies: Mapping[str, Study]
) -> tuple[set[str], InputError]:
    """The instances that lack a scan, and the error for them."""
    lost, absent = set(), set()
    for question in questions:
        for study, planned, series in built_views.scans_of(question, studies):
            if _is_lost(study, planned, series):
                lost.add(question.id)
                absent.add(planned.series)
    return lost, InputError(
        f"The item list was built from scans that are not at hand: {some(sorted(absent))}. Give "
        "them with --scans, build it again, or leave their items out with --allow-missing."
    )
