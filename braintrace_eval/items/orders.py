"""This module reorders a multiple-choice item's options, to detect a model's bias for a letter."""

import re
from collections.abc import Sequence
from itertools import pairwise

from braintrace_eval.items.instances import Instance
from braintrace_eval.items.twins.wording import NoTwinError

_ORDER_SUFFIX = re.compile(r"@\d+$")
_REFERS_TO_POSITION = re.compile(
    r"(?i:\b(?:of the|listed) (?:above|below)\b)|\b[A-F] (?:and|or|nor) [A-F]\b|^\(?[A-F][.):] "
)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_MIN_RANKS = 3
# Each scale lists its ranks in order, as patterns of the words that name them.
_SCALES = (
    ("none|no|zero", "one|single|solitary", "two", "three", "four", "five", "multiple|many"),
    ("none|no|absent", "minimal|trace", "mild", "moderate", "marked|severe"),
    ("punctate|tiny", "small", "medium|moderate", "large"),
    ("first|lowest|smallest|bottom", "second|lower", "third|upper", "fourth|highest|largest|top"),
    ("complete|cr", "partial|pr", "stable|sd", "progressive|progression|pd"),
)


def original_id(instance_id: str) -> str:
    """Return an instance's id without the suffix, such as @2, that numbers an option order."""
    return _ORDER_SUFFIX.sub("", instance_id)


def _number_in(option: str) -> float | None:
    if found := _NUMBER.search(option):
        return float(found[0])
    return 0 if re.match(r"none\b|no\b", option, re.IGNORECASE) else None


def _rank_on(scale: Sequence[str], option: str) -> float | None:
    """Return an option's index on a scale of words, or None if it uses none of those words."""
    ranks = (n for n, words in enumerate(scale) if re.search(rf"\b(?:{words})\b", option, re.I))
    return next(ranks, None)


def _is_monotonic(ranks: Sequence[float | None]) -> bool:
    """Return whether a sequence of at least three ranks only rises or only falls.

    Ties are allowed, unless all ranks are equal. Only the last rank may be None, as for the option
    "cannot tell".
    """
    on_scale = ranks[:-1] if ranks[-1] is None else ranks
    known = [rank for rank in on_scale if rank is not None]
    if len(known) < max(len(on_scale), _MIN_RANKS):
        return False
    return len({a < b for a, b in pairwise(known) if a != b}) == 1


def is_ordered_scale(options: Sequence[str]) -> bool:
    """Return whether options form a rising or falling scale, such as counts, sizes or grades.

    Rotating such options would jumble them.
    """
    by_words = ([_rank_on(scale, option) for option in options] for scale in _SCALES)
    return any(map(_is_monotonic, [list(map(_number_in, options)), *by_words]))


def orders_of(options: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return the orders in which to ask an item's options, starting with the original order.

    An ordered scale is reversed. Any other options are rotated through every position.
    """
    if is_ordered_scale(options):
        return [options, options[::-1]]
    return [options[shift:] + options[:shift] for shift in range(len(options))]


def in_each_order(instance: Instance) -> list[Instance]:
    """Return one copy of a multiple-choice instance for each order of its options.

    The first copy keeps the id, and the others end in @2, @3 and so on. Raises `NoTwinError` if the
    instance is open-ended or its options cannot be reordered.
    """
    question, reference, extra = instance
    if reference.gt_value not in reference.options or len(reference.options) < 2:
        raise NoTwinError("it is not a multiple-choice item")
    if any(map(_REFERS_TO_POSITION.search, reference.options)):
        raise NoTwinError("an option refers to the options' places")
    orders = orders_of(reference.options)
    ids = [question.id, *(f"{question.id}@{number}" for number in range(2, len(orders) + 1))]
    return [
        Instance(
            question._replace(id=id_, options=options),
            reference.model_copy(update={"id": id_, "options": options, "orders": len(orders)}),
            extra,
        )
        for id_, options in zip(ids, orders, strict=True)
    ]
