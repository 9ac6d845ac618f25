"""A closed item with its options in each order, to tell reading them from liking a letter."""

import re
from collections.abc import Sequence
from itertools import pairwise

from braintrace_eval.items.instances import Instance
from braintrace_eval.items.twins.wording import NoTwinError

_ORDER = re.compile(r"@\d+$")
_NAMES_A_PLACE = re.compile(
    r"(?i:\b(?:of the|listed) (?:above|below)\b)|\b[A-F] (?:and|or|nor) [A-F]\b|^\(?[A-F][.):] "
)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_FEWEST_STEPS = 3
# Each scale's steps in order, as the words that name them.
_SCALES = (
    ("none|no|zero", "one|single|solitary", "two", "three", "four", "five", "multiple|many"),
    ("none|no|absent", "minimal|trace", "mild", "moderate", "marked|severe"),
    ("punctate|tiny", "small", "medium|moderate", "large"),
    ("first|lowest|smallest|bottom", "second|lower", "third|upper", "fourth|highest|largest|top"),
    ("complete|cr", "partial|pr", "stable|sd", "progressive|progression|pd"),
)


def original_id(instance_id: str) -> str:
    return _ORDER.sub("", instance_id)


def _number_in(option: str) -> float | None:
    if found := _NUMBER.search(option):
        return float(found[0])
    return 0 if re.match(r"none\b|no\b", option, re.IGNORECASE) else None


def _step_on(scale: Sequence[str], option: str) -> float | None:
    steps = (n for n, words in enumerate(scale) if re.search(rf"\b(?:{words})\b", option, re.I))
    return next(steps, None)


def _runs_one_way(ranks: Sequence[float | None]) -> bool:
    """A last option may lie off the scale, as "cannot tell" does."""
    on_scale = ranks[:-1] if ranks[-1] is None else ranks
    known = [rank for rank in on_scale if rank is not None]
    if len(known) < max(len(on_scale), _FEWEST_STEPS):
        return False
    return len({a < b for a, b in pairwise(known) if a != b}) == 1


def is_ordered_scale(options: Sequence[str]) -> bool:
    """Whether they rise or fall, as counts, sizes and grades do. A rotation would jumble those."""
    by_words = ([_step_on(scale, option) for option in options] for scale in _SCALES)
    return any(map(_runs_one_way, [list(map(_number_in, options)), *by_words]))


def orders_of(options: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The list's own order comes first."""
    if is_ordered_scale(options):
        return [options, options[::-1]]
    return [options[shift:] + options[:shift] for shift in range(len(options))]


def in_each_order(instance: Instance) -> list[Instance]:
    """The first keeps its id, and the others end in @2, @3 and so on."""
    question, reference, extra = instance
    if reference.gt_value not in reference.options or len(reference.options) < 2:
        raise NoTwinError("it is not a multiple-choice item")
    if any(map(_NAMES_A_PLACE.search, reference.options)):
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
