"""References and rubric facts for open questions. Each is None without support."""

import re

from braintrace_eval.construct.templates import answer_rules
from braintrace_eval.construct.templates.definition import Fact, WrittenAnswer
from braintrace_eval.construct.templates.subjects import Subject

_GROWTH = r"increas\w*|larger|enlarg\w*|gr[eo]w\w*|progress\w*"
_SHRINKAGE = r"decreas\w*|smaller|shr[aiu]nk\w*|regress\w*"
_NO_CHANGE = r"stable|unchanged|no change|same size"
# For each change or course: how the reference words it, and other words for it.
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
    return Fact(slot, words, re.escape(words))


def _site(s: Subject) -> list[Fact]:
    named = {"side": s.lesion.side, "region": s.lesion.region}
    return [_literal(slot, words.removesuffix(" lobe")) for slot, words in named.items() if words]


def _worded(s: Subject, slot: str, change: str | None) -> WrittenAnswer | None:
    if change is None:
        return None
    phrase, pattern = _WORDING[change]
    facts = [Fact(slot, f"the {s.lesion.what} {phrase}", pattern), *_site(s)]
    return WrittenAnswer(
        f"The {s.name} {phrase}.", facts, "the answer gives another direction of change"
    )


def location(s: Subject) -> WrittenAnswer | None:
    if not (s.now.present and s.lesion.side and s.lesion.region):
        return None
    size = f", measuring {s.now.size_mm:g} mm" if s.now.size_mm else ""
    rejection = "the answer calls the study normal, or names the other side"
    return WrittenAnswer(f"The study shows the {s.name}{size}.", _site(s), rejection)


def outline(s: Subject) -> WrittenAnswer | None:
    if not (s.now.shape and s.now.margin):
        return None
    margin = Fact("margin", f"the margin is {s.now.margin}", s.now.margin.replace("-", "[- ]"))
    reference = f"The {s.name} is {s.now.shape}, and its margin is {s.now.margin}."
    return WrittenAnswer(
        reference, [_literal("shape", s.now.shape), margin], "the answer gives the opposite margin"
    )


def character(s: Subject) -> WrittenAnswer | None:
    if not (s.now.present and s.now.signal and s.now.enhancement):
        return None
    phrase, pattern = _ENHANCEMENT[s.now.enhancement]
    facts = [Fact("enhancement", f"it {phrase}", pattern), _literal("signal", s.now.signal)]
    reference = f"The {s.name} is {s.now.signal} on T2, and {phrase}."
    return WrittenAnswer(reference, facts, "the answer gives another enhancement pattern")


def signal(s: Subject) -> WrittenAnswer | None:
    if not (s.now.present and s.now.signal):
        return None
    reference = f"The {s.name} is {s.now.signal} on T2."
    return WrittenAnswer(
        reference, [_literal("signal", s.now.signal)], "the answer gives another signal"
    )


def last_interval(s: Subject) -> WrittenAnswer | None:
    return _worded(s, "change", answer_rules.interval_change(*s.seen[-2:]))


def course(s: Subject) -> WrittenAnswer | None:
    return _worded(s, "course", answer_rules.lesion_course(s))


def first_against_last(s: Subject) -> WrittenAnswer | None:
    # A report's own word compares with the study before, not with the first.
    latest = s.now.model_copy(update={"change": None})
    return _worded(s, "change", answer_rules.interval_change(s.seen[0], latest))


def impression(s: Subject) -> WrittenAnswer | None:
    trend, diagnosis = course(s), s.lesion.diagnosis
    if not (trend and diagnosis):
        return None
    reference = f"{trend.reference} The likely diagnosis is {diagnosis}."
    return WrittenAnswer(
        reference,
        [_literal("diagnosis", diagnosis), *trend.facts],
        "the answer favours another diagnosis",
    )


def differential(s: Subject) -> WrittenAnswer | None:
    diagnosis, others = s.lesion.diagnosis, s.lesion.differential
    if not (diagnosis and others):
        return None
    facts = [_literal(f"alternative_{n}", name) for n, name in enumerate(others, 1)]
    reference = f"The likeliest diagnosis is {diagnosis}. Also to consider: {', '.join(others)}."
    return WrittenAnswer(
        reference,
        [_literal("diagnosis", diagnosis), *facts],
        "the answer leaves out the likeliest diagnosis",
    )
