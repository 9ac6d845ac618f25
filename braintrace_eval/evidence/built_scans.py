"""Whether the scans at hand are those that a list was built from, and can all be shown."""

from collections.abc import Mapping, Sequence
from functools import cache

from braintrace_eval.errors import InputError, some
from braintrace_eval.evidence import framed
from braintrace_eval.feedback import log
from braintrace_eval.items import Question
from braintrace_eval.items.framing import PlannedSlice
from braintrace_eval.sources.source import Series, Study


def _differs(planned: PlannedSlice, series: Series) -> bool:
    return planned.fingerprint not in (None, series.fingerprint)


def _is_lost(study: Study, planned: PlannedSlice, series: Series | None) -> bool:
    """Many cohorts have a sub-01, so what only the cache remembers must be the very scan."""
    return series is None or (study.location is None and _differs(planned, series))


def has_planned_scans(question: Question, studies: Mapping[str, Study]) -> bool:
    scans = framed.scans_of(question, studies) if question.framing else ()
    return not any(_is_lost(*scan) for scan in scans)


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def check_against_list(
    questions: Sequence[Question], studies: Mapping[str, Study], cap: int
) -> tuple[set[str], InputError]:
    """The instances that lack a scan, and the error for them. It warns of lesser faults."""
    lost, absent, changed = set(), set(), set()
    for question in questions:
        for study, planned, series in framed.scans_of(question, studies):
            if _is_lost(study, planned, series):
                lost.add(question.id)
                absent.add(planned.series)
            elif series and _differs(planned, series):
                changed.add(series.path)
    if changed:
        _warn_once(
            f"These are not the files that the item list was built from: {some(sorted(changed))}. "
            "Unless they were only saved anew, its answers may not fit them: build it again."
        )
    if any(framed.needed_images(question) > cap for question in questions):
        _warn_once(
            f"--image-cap {cap} leaves out slices that the answers of some built items need."
        )
    return lost, InputError(
        f"The item list was built from scans that are not at hand: {some(sorted(absent))}. Give "
        "them with --scans, build it again, or leave their items out with --allow-missing."
    )
