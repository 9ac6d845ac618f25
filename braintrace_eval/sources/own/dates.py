"""This module parses a column of dates, as people and spreadsheets write them.

It never guesses the order of day and month.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta

from braintrace_eval.core.errors import InputError

_TIME = re.compile(r"[T, ]+\d\d?:\d\d.*")
_THREE_NUMBERS = re.compile(r"(\d+)[-/. ]+(\d+)[-/. ]+(\d+)\.?")
_UNAMBIGUOUS_FORMS = (
    "%Y %m %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%Y %b %d",
    "%d %b %y",
)
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
_SPREADSHEETS_DAY_ZERO = date(1899, 12, 30)
_REMEDY = "Write dates as YYYY-MM-DD."


def _parsed(text: str, forms: tuple[str, ...]) -> date | None:
    words = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
    spaced = " ".join("sep" if word == "sept" else word for word in words)
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(spaced, form).date()
    return None


def _parse_unambiguous(text: str) -> date | None:
    """Parse a date in an unambiguous format, or return None for any other text."""
    if packed := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\.0)?", text):
        text = " ".join(packed.groups()[:3])
    elif serial := re.fullmatch(r"([2-6]\d{4})(\.\d+)?", text):
        return _SPREADSHEETS_DAY_ZERO + timedelta(int(serial[1]))
    return _parsed(text, _UNAMBIGUOUS_FORMS)


def _parse_consistently(texts: Mapping[str, str]) -> dict[str, date]:
    """Parse a map of numeric date texts, using the one order of day, month and year that fits all.

    Returns the dates under the same keys. An order that gives a future date is used only if no
    other fits. Raises `InputError` if no order fits, or if several give different dates.
    """
    readings = [{place: _parsed(t, forms) for place, t in texts.items()} for forms in _ORDERS]
    for place, text in texts.items():
        if not any(reading[place] for reading in readings):
            raise InputError(f"{place}: {text!r} is not a date. {_REMEDY}")
    complete = [{p: day for p, day in r.items() if day} for r in readings if all(r.values())]
    possible = [r for r in complete if max(r.values()) <= date.today()] or complete
    if not possible:
        place = next(place for place in texts if not readings[0][place])
        raise InputError(
            f"{place}: {texts[place]!r} has day and month in another order than other rows do. "
            f"{_REMEDY}"
        )
    for place, text in texts.items():
        if len(days := sorted({str(reading[place]) for reading in possible})) > 1:
            raise InputError(
                f"{place}: the date {text!r} is ambiguous: it may be {' or '.join(days)}. {_REMEDY}"
            )
    return possible[0]


def read_dates(cells: Mapping[str, str]) -> dict[str, date]:
    """Parse a column of dates, and raise `InputError` for an invalid or ambiguous date.

    The cells and the result are keyed by their place in the file, which an error names.
    """
    dates, ambiguous = {}, {}
    for place, cell in cells.items():
        text = _TIME.sub("", cell.strip())
        if day := _parse_unambiguous(text):
            dates[place] = day
        elif _THREE_NUMBERS.fullmatch(text):
            ambiguous[place] = text
        else:
            raise InputError(f"{place}: {cell!r} is not a date. {_REMEDY}")
    return dates | (_parse_consistently(ambiguous) if ambiguous else {})
