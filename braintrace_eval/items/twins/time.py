"""This module works out the correct answer when the timepoints are shown in reverse order.

It accepts only wording that is known to reverse: every word of an answer must be recognised.
"""

import re
from collections.abc import Iterator

from braintrace_eval.items.instances import Question
from braintrace_eval.items.taxonomy import SINGLE_STUDY_RULE
from braintrace_eval.items.twins.wording import SAME_ANSWER, NoTwinError, option_meaning

Meaning = tuple[frozenset[str], ...]  # what holds in each phase, from the earliest

_CONCEPTS = {
    "steady": r"no (?:interval )?change|unchanged|stable|stability|same|plateau\w*|persist\w*",
    "gone": r"resol\w+|disappear\w*|gone|no longer(?: seen| visible| present)?|"
    r"stopp\w+|ceas\w+|los[st]",
    "new": r"new(?:ly)?(?: appear\w*| develop\w*)?|appear(?:ed|s)|"
    r"began|begins|started|emerg\w+|gained",
    "up": r"increas\w+|enlarg\w+|gr[eo]w\w*|larger|bigger|expan\w+|more|greater|ris(?:e|es|ing)",
    "down": r"decreas\w+|shr[aiu]nk\w*|smaller|reduc\w+|diminish\w*|less|fewer|declin\w+|fall\w*",
    "worse": r"wors\w+|progress(?:ed|ing|ion)",
    "better": r"improv\w+|better|regress\w+",
    "both ways": r"fluctuat\w+|mixed|variable|wax\w* and wan\w*|non.?monotonic\w*",
    "enhancement": r"enhanc\w+",
}
_OPPOSITE = {"up": "down", "down": "up", "new": "gone", "gone": "new"}
_OPPOSITE |= {"worse": "better", "better": "worse"}
_WORD = re.compile(
    "|".join(rf"\b(?P<c{n}>{words})\b" for n, words in enumerate(_CONCEPTS.values())) + r"|\w+"
)
_FILLERS = re.compile(
    r"the|an?|it|is|are|was|ha(s|ve|d)|in|of|to|and|with|size|volume|extent|diameter|lesions?|"
    r"findings?|mass|effect|burden|number|interval|overall|net|over|time|trend|course|trajectory|"
    r"pattern|got|became|complete(ly)?|(progressive|steadi|continuous|consistent|monotonic(al)?)(ly)?|steady"
)
_NEXT_PHASE = re.compile(r"\bthen\b|\bfollowed by\b|→|->")

_LABEL = re.compile(r"\b(?:tp|time\s?point|study)[\s_-]?(\d+)\b", re.IGNORECASE)
_THRESHOLD = re.compile(
    r"[%<>≤≥±]|\d[\s-]*(mm|cm|ml|cc|milli|centi|x\b|×|fold|times|sd\b|voxel)|"
    r"\b(by|than|least|most|above|below|beyond|exceed\w*|factor of|ratio of) \d|"
    r"\b(per\s?cent|twice|doubl\w*|hal[fv]\w*|third of|quarter|threshold|criteri\w+|"
    r"markedly|significant\w*|substantial\w*|meaningful\w*)\b",
    re.IGNORECASE,
)
_TREATMENT_WORDS = re.compile(
    r"rano|recist|respons|treat|therap|surg|resect|operat|recur|residual", re.I
)
_PICKS_BY_RANK = re.compile(
    r"\b(largest|biggest|smallest|dominant|index|target) [\w -]*?(lesion|mass|focus|finding)", re.I
)
_PARTIAL_INTERVAL_WORDS = re.compile(
    r"\b(latest|recent|prior|previous|preceding|second|last two|first two|"
    r"since|until|after|before)\b",
    re.I,
)
_EXTREME = re.compile(
    r"\b(largest|biggest|smallest|greatest|highest|lowest|peak\w*|maxim\w+|nadir)\b", re.I
)
_EVENT_WORDS = re.compile(r"\b(first|earliest|last|change|rate|interval|between)\b", re.I)


def _concepts(phrase: str) -> Iterator[str]:
    """Yield the concepts of change, such as "up" or "gone", that a phrase's words express.

    Filler words are skipped. Any other word is yielded with a leading "?".
    """
    names = list(_CONCEPTS)
    for word in _WORD.finditer(phrase):
        if word.lastgroup:
            yield names[int(word.lastgroup[1:])]
        elif not _FILLERS.fullmatch(word[0]):
            yield f"?{word[0]}"


def _meaning(option: str) -> Meaning:
    plain = option.casefold().replace("_", " ")
    return tuple(frozenset(_concepts(phase)) for phase in _NEXT_PHASE.split(plain))


def _directions(text: str) -> set[str]:
    """Return the reversible directions of change that a text mentions, such as "up" for "grew"."""
    return _OPPOSITE.keys() & set(_concepts(text.casefold()))


def _has_threshold(text: str) -> bool:
    return bool(_THRESHOLD.search(_NEXT_PHASE.sub(" ", text)))


def _spans_all_studies(question: Question) -> bool:
    """Return whether a question covers the whole interval from the first timepoint to the last.

    Only such a question keeps its meaning when the timepoints are reversed.
    """
    labels = [_LABEL.search(each.label) for each in question.timepoints]
    numbers = [int(label[1]) if label else at for at, label in enumerate(labels)]
    named = {int(number) for number in _LABEL.findall(question.text)}
    if len(numbers) == 2:
        return True
    if re.search(r"\d{4}-\d\d|\bday \d", question.text) or _PARTIAL_INTERVAL_WORDS.search(
        question.text
    ):
        return False
    is_trajectory = question.template.startswith("L4")
    return named == {numbers[0], numbers[-1]} or (is_trajectory and named in (set(), {*numbers}))


def _opposite_study(question: Question, answer: str) -> str:
    """Return the correct option, with timepoints reversed, for a question about an extreme.

    An example is "at which timepoint is it largest?". `answer` is the original correct option. A
    question about an event, such as a first appearance, or an unrecognised answer raises
    `NoTwinError`.
    """
    text = question.text
    if not _EXTREME.search(text) or _EVENT_WORDS.search(text) or _directions(text):
        raise NoTwinError("the reverse of its answer is not known")

    def study(option: str) -> int | None:
        named = re.findall(r"\w+", option.casefold())
        found = [at for at, t in enumerate(question.timepoints) if t.label.casefold() in named]
        return found[0] if len(found) == 1 else None

    if (position := study(answer)) is None:
        raise NoTwinError("its answer's wording is not recognised")
    return option_meaning(len(question.timepoints) - 1 - position, answer, question.options, study)


def _require_a_neutral_question(question: Question) -> None:
    """Raise `NoTwinError` unless the question means the same with the timepoints reversed."""
    text = question.text
    if question.template == "L4.5" or any(map(_TREATMENT_WORDS.search, (text, *question.options))):
        raise NoTwinError("it turns on treatment, which does not reverse")
    if _has_threshold(text):
        raise NoTwinError("it has a threshold or a measurement, which does not reverse")
    named = _directions(text)
    if _PICKS_BY_RANK.search(text) or named != {_OPPOSITE[each] for each in named}:
        raise NoTwinError("its question holds only in one order")
    if not _spans_all_studies(question):
        raise NoTwinError("its question may be about only some of its studies")


def reversed_answer(question: Question, answer: str) -> str:
    """Return a question's correct option when its timepoints are shown in reverse order.

    `answer` is the original correct option. Raises `NoTwinError` if the new option is unknown, or
    is the original answer.
    """
    if len(question.timepoints) < 2 or question.rule == SINGLE_STUDY_RULE:
        raise NoTwinError("it shows one study")
    if re.match(r"\W*(yes|no|true|false)\W*($|[,:(—-])", answer, re.IGNORECASE):
        raise NoTwinError("a yes or no does not say what the reverse would be")
    _require_a_neutral_question(question)
    if _LABEL.search(answer) and not _directions(answer):
        return _opposite_study(question, answer)
    if any(_has_threshold(o) or re.search(r"\b\d", o) for o in question.options):
        raise NoTwinError("it has a threshold or a measurement, which does not reverse")
    meaning = _meaning(answer)
    if not _directions(answer):
        raise NoTwinError(SAME_ANSWER)
    if any(word.startswith("?") for phase in meaning for word in phase):
        raise NoTwinError("its answer's wording is not recognised")
    opposite = tuple(frozenset(_OPPOSITE.get(word, word) for word in p) for p in reversed(meaning))
    return option_meaning(opposite, answer, question.options, _meaning)
