"""A column of dates, as people and spreadsheets write them. Day and month are never guessed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta

from braintrace_eval.core.errors import InputError

_TIME = re.compile(r"[T, ]+\d\d?:\d\d.*")
_THREE_NUMBERS = re.compile(r"(\d+)[-/. ]+(\d+)[-/. ]+(\d+)\.?")
_PLAIN_FORMS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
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


def _plain(text: str) -> date | None:
    """The date in a text that can mean only one, else None."""
    if packed := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\.0)?", text):
        text = " ".join(packed.groups()[:3])
    elif serial := re.fullmatch(r"([2-6]\d{4})(\.\d+)?", text):
        return _SPREADSHEETS_DAY_ZERO + timedelta(int(serial[1]))
    return _parsed(text, _PLAIN_FORMS)


def _in_one_order(texts: Mapping[str, str]) -> dict[str, date]:
    """The dates under the one order of day, month and year that fits every cell."""
    readings = [{place: _parsed(t, forms) for place, t in texts.items()} for forms in _ORDERS]
    for place, text in texts.items():
        if not any(reading[place] for reading in readings):
            raise InputError(f"{place}: {text!r} is not a date. {_REMEDY}")
    whole = [{p: day for p, day in r.items() if day} for r in readings if all(r.values())]
    possible = [r for r in whole if max(r.values()) <= date.today()] or whole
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
    """Each cell's date. Both are keyed by their place in the file, which an error names."""
    dates, unsettled = {}, {}
    for place, cell in cells.items():
        text = _TIME.sub("", cell.strip())
        if day := _plain(text):
            dates[place] = day
        elif _THREE_NUMBERS.fullmatch(text):
            unsettled[place] = text
        else:
            raise InputError(f"{place}: {cell!r} is not a date. {_REMEDY}")
    return dates | (_in_one_order(unsettled) if unsettled else {})
