"""When a BIDS subject's sessions took place, or at least in which order."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

from braintrace_eval.files import MIB, read_text
from braintrace_eval.sources.own.dates import read_dates
from braintrace_eval.tables import TableRow, read_table

_TIME_COLUMNS = ("acq_time", "date")
_COMES_FIRST = re.compile(r"base(line)?|bl|pre[a-z]*|screening|initial")
_COMES_LATER = re.compile(r"post[a-z]*|follow[a-z]*|fu|retest|final|end|[a-z]")
_YEAR_FIRST = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d\d*)?)?")


class UnknownOrderError(Exception):
    """A subject's sessions cannot be put in order. The message gives the cause and the remedy."""


def _dated_rows(path: Path, key: str) -> Iterator[tuple[TableRow, date]]:
    if not path.is_file():
        return
    rows, cells = {}, {}
    for line, row in read_table(read_text(path, MIB), path, [key]):
        times = (row.get(name, "").strip() for name in _TIME_COLUMNS)
        if time := next((time for time in times if time.lower() not in ("", "n/a")), None):
            place = f"{path}, line {line}"
            rows[place], cells[place] = row, time
    yield from ((rows[place], day) for place, day in read_dates(cells).items())


def _dates(subject: Path, sessions: Sequence[str]) -> dict[str, date]:
    listed = {
        f"ses-{row['session_id'].strip().removeprefix('ses-')}": day
        for row, day in _dated_rows(subject / f"{subject.name}_sessions.tsv", "session_id")
    }
    for session in (session for session in sessions if session not in listed):
        scans = subject / session / f"{subject.name}_{session}_scans.tsv"
        if days := [day for _, day in _dated_rows(scans, "filename")]:
            listed[session] = min(days)
    return {session: listed[session] for session in sessions if session in listed}


def _label(session: str) -> str:
    return session.removeprefix("ses-").lower()


def _by_label(session: str) -> tuple[bool, list[int], str]:
    label = _label(session)
    numbers = [int(number) for number in re.findall(r"\d+", label)]
    return not _COMES_FIRST.fullmatch(label), numbers, label


def _counts_upwards(label: str) -> bool:
    """Whether a label's number rises with time: a count, or a date that starts with its year."""
    numbers = re.findall(r"\d+", label)
    largest_count = 999 if label.isdecimal() else 9999  # as in d1450, for a day
    if numbers and _YEAR_FIRST.fullmatch(numbers[0]):
        return True
    return len(numbers) == 1 and int(numbers[0]) <= largest_count


def _labels_have_an_order(sessions: Sequence[str]) -> bool:
    """Whether labels alone give the order. The alphabet would put "month3" before "week2"."""
    later = [label for label in map(_label, sessions) if not _COMES_FIRST.fullmatch(label)]
    are_letters = all(len(label) == 1 for label in later)
    stems = {re.sub(r"\d+", "", label) for label in later}
    are_known = all(_counts_upwards(label) or _COMES_LATER.fullmatch(label) for label in later)
    is_one_series = len(sessions) - len(later) <= 1 and (are_letters or len(stems) <= 1)
    return len(sessions) == 1 or (are_known and is_one_series)


def in_time_order(subject: Path, sessions: Sequence[str]) -> dict[str, int | None]:
    """Each session, oldest first, with its day. Unless all have a date, none has a day."""
    by_label = sorted(sessions, key=_by_label)
    dates = _dates(subject, by_label)
    if len(dates) == len(sessions):
        first = min(dates.values())
        return {s: (dates[s] - first).days for s in sorted(by_label, key=dates.__getitem__)}
    if not _labels_have_an_order(sessions) or [*dates.values()] != sorted(dates.values()):
        raise UnknownOrderError(
            f"The order of {subject.name}'s sessions ({', '.join(by_label)}) does not follow from "
            f"their labels. Give each an acq_time in {subject / subject.name}_sessions.tsv"
        )
    return dict.fromkeys(by_label)
