"""These functions write the reference answers and rubrics of open-ended questions.

Each returns None if the finding does not support an answer.
"""

import re

from braintrace_eval.construct.templates import answer_rules
from braintrace_eval.construct.templates.definition import Fact, OpenEndedAnswer
from braintrace_eval.construct.templates.subjects import Subject

_GROWTH = r"increas\w*|larger|enlarg\w*|gr[eo]w\w*|progress\w*"
_SHRINKAGE = r"decreas\w*|smaller|shr[aiu]nk\w*|regress\w*"
_NO_CHANGE = r"stable|unchanged|no change|same size"
# For each change or course: the reference answer's phrase, and a pattern that matches synonyms.
_WORDING = {
    answer_rules.INCREASED: ("has increased in size", _GROWTH),
    answer_rules.DECREASED: ("has decreased in size", _SHRINKAGE),
    answer_rules.STABLE: ("is stable in size", _NO_CHANGE),
    "new": ("is new", r"new\w*|appear(?:ed|s)|develop\w*"),
    "resolved": ("has resolved", r"resol\w*|disappear\w*|no longer|gone"),
    "absent": ("is absent at both studies", r"absent|no (?:lesion|mass|abnormality)|not seen"),
    answer_rules.GROWING: ("has increased over the studies", _GROWTH),
    answer_rules.SHRINKING: ("has decreased over the studies", _SHRINKAGE),
    answer_rules.UNCHANGED: ("is stable over the studies", _NO_CHANGE),
    answer_rules.FLUCTUATING: ("fluctuates, with both growth and shrinkage", r"fluctuat\w*|wax\w*"),
}
_ENHANCEMENT = {
    "none": ("does not enhance", r"no enhancement|non-?enhancing|not enhance"),
    "solid": ("enhances solidly", r"solid\w*|homogeneous\w*"),
    "ring": ("shows ring enhancement", r"ring|rim|peripheral"),
    "patchy": ("shows patchy enhancement", r"patchy|heterogeneous\w*"),
}


def _literal(slot: str, words: str) -> Fact:
    """Return a rubric fact, named `slot`, that an answer states by containing exactly `words`."""
    return Fact(slot, words, re.escape(words))


def _site(s: Subject) -> list[Fact]:
    named = {"side": s.lesion.side, "region": s.lesion.region}
    return [_literal(slot, words.removesuffix(" lobe")) for slot, words in named.items() if words]


def _change_answer(s: Subject, slot: str, change: str | None) -> OpenEndedAnswer | None:
    """Return the reference answer that states the `change` or course of a subject's lesion.

    `slot` names the critical fact. Return None if `change` is None.
    """
    if change is None:
        return None
    phrase, pattern = _WORDING[change]
    facts = [Fact(slot, f"the {s.lesion.what} {phrase}", pattern), *_site(s)]
    return OpenEndedAnswer(
        f"The {s.name} {phrase}.", facts, "the answer gives another direction of change"
    )


def location(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for the side and region of a subject's lesion.

    Return None if the lesion is absent at the latest visit, or if either is unknown.
    """
    if not (s.now.present and s.lesion.side and s.lesion.region):
        return None
    size = f", measuring {s.now.size_mm:g} mm" if s.now.size_mm else ""
    rejection = "the answer calls the study normal, or names the other side"
    return OpenEndedAnswer(f"The study shows the {s.name}{size}.", _site(s), rejection)


def outline(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for the shape and margin of a subject's lesion.

    Return None if either is unknown.
    """
    if not (s.now.shape and s.now.margin):
        return None
    margin = Fact("margin", f"the margin is {s.now.margin}", s.now.margin.replace("-", "[- ]"))
    reference = f"The {s.name} is {s.now.shape}, and its margin is {s.now.margin}."
    return OpenEndedAnswer(
        reference, [_literal("shape", s.now.shape), margin], "the answer gives the opposite margin"
    )


def character(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for the T2 signal and enhancement of a subject's lesion.

    Return None if the lesion is absent at the latest visit, or if either is unknown.
    """
    if not (s.now.present and s.now.signal and s.now.enhancement):
        return None
    phrase, pattern = _ENHANCEMENT[s.now.enhancement]
    facts = [Fact("enhancement", f"it {phrase}", pattern), _literal("signal", s.now.signal)]
    reference = f"The {s.name} is {s.now.signal} on T2, and {phrase}."
    return OpenEndedAnswer(reference, facts, "the answer gives another enhancement pattern")


def signal(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for the T2 signal of a subject's lesion.

    Return None if the lesion is absent at the latest visit, or if its signal is unknown.
    """
    if not (s.now.present and s.now.signal):
        return None
    reference = f"The {s.name} is {s.now.signal} on T2."
    return OpenEndedAnswer(
        reference, [_literal("signal", s.now.signal)], "the answer gives another signal"
    )


def last_interval(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for how a subject's lesion changed between the last two visits.

    Return None if the change is uncertain.
    """
    return _change_answer(s, "change", answer_rules.interval_change(*s.seen[-2:]))


def course(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for how the size of a subject's lesion changes over all visits.

    Return None if the course is uncertain.
    """
    return _change_answer(s, "course", answer_rules.lesion_course(s))


def first_against_last(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for how a subject's lesion changed from first visit to last.

    Return None if the change is uncertain.
    """
    # The change that a report states is relative to the previous visit, not to the first.
    latest = s.now.model_copy(update={"change": None})
    return _change_answer(s, "change", answer_rules.interval_change(s.seen[0], latest))


def impression(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for the course and likely diagnosis of a subject's lesion.

    Return None if either is unknown.
    """
    trend, diagnosis = course(s), s.lesion.diagnosis
    if not (trend and diagnosis):
        return None
    reference = f"{trend.reference} The likely diagnosis is {diagnosis}."
    return OpenEndedAnswer(
        reference,
        [_literal("diagnosis", diagnosis), *trend.facts],
        "the answer favours another diagnosis",
    )


def differential(s: Subject) -> OpenEndedAnswer | None:
    """Return the reference answer for a subject's likeliest diagnosis and its alternatives.

    Return None if the finding has no diagnosis or no alternative.
    """
    diagnosis, others = s.lesion.diagnosis, s.lesion.differential
    if not (diagnosis and others):
        return None
    facts = [_literal(f"alternative_{n}", name) for n, name in enumerate(others, 1)]
    reference = f"The likeliest diagnosis is {diagnosis}. Also to consider: {', '.join(others)}."
    return OpenEndedAnswer(
        reference,
        [_literal("diagnosis", diagnosis), *facts],
        "the answer leaves out the likeliest diagnosis",
    )
