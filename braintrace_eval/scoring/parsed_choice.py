"""Parse which option a multiple-choice reply commits to, as a person would read it.

The parser never guesses: a reply that hedges or asserts several options has no parsed choice.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.models.reasoning import final_answer
from braintrace_eval.scoring import languages
from braintrace_eval.scoring.mentions import Mention, folded, mentions, plain

# The indices of the options that a text asserts. An empty set means that the text hedges, and None
# means that the text says nothing about the options.
Reading = set[int] | None

_MIN_LETTERS = 5  # "E" is read as an (incorrect) option letter even with four options
_MAX_STATEMENT_CHARS = 400
_TEX_TEXT = re.compile(r"\\(?:text\w{0,2}|math(?:rm|bf))\{([^{}]{0,200})\}")
_BOXES = (
    (r"\\(?:boxed|fbox|framebox) ?\{+", r"\}+"),
    (r"<\|begin_of_box\|>", r"<\|end_of_box\|>"),
    (r"<\|box_start\|>", r"<\|box_end\|>"),
    (r"<(?:(?:final_?)?answer|conclusion)>", r"</(?:(?:final_?)?answer|conclusion)>"),
    (r"\[answer\]", r"\[/answer\]"),
)
_BOX_PATTERNS = [re.compile(f"{start}(.{{0,400}}?){end}", re.I | re.S) for start, end in _BOXES]
_TAG = re.compile(r"<\|\w{1,30}\|>|</?(?:s|b|p|strong|end_of_turn|eos)>|\\[()\[\]]")
_DECLARATION = re.compile(
    r"\b(?:(?:(?:final)?answer|choice"
    r"|(?:correct|best|likely|right|appropriate|selected|final) option)\"?"
    r"(?: {0,3}(?:[:=\n]|- )|(?: here| therefore)? (?:is|would be|should be|must be)\b(?! not\b):?)"
    r"|I(?: would| will|'ll|'d)? (?:choose|select|pick|go with)\b)"
    f"|{languages.DECLARATION}",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"[\s\"'>:-]*(?:(?:most likely|likely|therefore|clearly|thus|so)\b,? )?", re.IGNORECASE
)
_ARTICLE = re.compile(
    r"\A(?:(?:the|my|correct|best|final) )+(?=answer|choice)|\Athe ", re.IGNORECASE
)
# An option that is only the subject of a sentence, as in "Option A shows", is no answer.
_AFTER_AN_ANSWER = re.compile(r" *(?:$|[^\w ]|(?:because|since|as)\b)")
_SENTENCE_END = re.compile(r"\n|[.!](?:\s|$)")
_NO_COMMITMENT = re.compile(
    r"\b(?:not (?:sure|certain|possible)|unsure|uncertain|unclear|unknown|impossible to|unable to"
    r"|(?:cannot|can't|can not|couldn't|could not|hard to|difficult to) "
    r"(?:\w+ )?(?:tell|say|determined?|interpret|decide|answer|assess|know|provide|help)"
    r"|(?:cannot|can't|can not) (?:view|see|access|analy[sz]e|process) (?:\w+ )?images?"
    r"|please (?:upload|provide|attach|share)|no images? (?:was|were|is|are)"
    r"|(?:don't|do not) know|insufficient|not enough|none of)\b|\?"
)
_DOUBT = re.compile(r"\b(?:not (?:sure|certain)|unsure)\b|\?")
_ASIDE = re.compile(  # context in which "the answer is B" does not declare an answer
    r"(?:\b(?:if|whether|unless|otherwise)\b|(?:n't|not) (?:think|believe|say)\b)[^.!?\n]*$"
    r"|\b(?:second|next|other|another|wrong|incorrect|tempting|alternative)(?: best)? $"
    f"|{languages.ASIDE}",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(
    r"(?i)(?:^|[.!\n] *)(?:actually|wait|correction|on reflection|on second)\b"
)
_TENTATIVE = re.compile(r"\b(?:either|whether|if|might|may be|could be|maybe|perhaps|possibly)\b")
_NEGATED_BEFORE = re.compile(
    r"(?:\b(?:not|no|non|never|without|neither|nor|cannot|unlike|unlikely|than|instead of|except"
    r"|rules? out|excludes?)\b|n't\b)(?:(?!\b(?:but|so|therefore|thus)\b)[^.,;:\n])*$"
)
_NEGATED_AFTER = re.compile(
    r"\)?(?: \w+)? (?:is|are|can be|seems) (?:ruled out|excluded|unlikely|wrong|incorrect"
    r"|not (?:correct|it|the answer|likely))|\)? (?:is not|isn't|is absent)\b"
)
_JOINED = re.compile(r"(?:or|/)(?: maybe| possibly| perhaps)?(?: [a-f])?|[a-f]")


class _LetterPatterns(NamedTuple):
    label: re.Pattern[str]  # at the start of a statement
    inline: re.Pattern[str]  # within a sentence
    another: re.Pattern[str]  # offered as an alternative


@cache
def _patterns(option_count: int) -> _LetterPatterns:
    last = OPTION_LETTERS[max(option_count, _MIN_LETTERS) - 1]
    upper, either_case, not_a = f"[A-{last}]", f"[A-{last}a-{last.lower()}]", f"[B-{last}]"
    label = (
        rf"(?i:option|choice|letter|answer) [(\[]?({upper})\b[)\]]?"
        rf"|[(\[]+({either_case})[)\]]+"
        rf"|({either_case})(?:\)|(?= *(?:$|[\n\"'}}]|\.(?!\w\.)|[:,;/!?]|- |\("
        r"|(?:or|and|is|because|since)\b)))"
        rf"|({not_a})(?= )"
    )
    inline = (
        rf"(?i:option|choice) [(\[]?({upper})\b|\(({upper})\)|(?<![\w(])({upper})\)"
        rf"|\b(?:is|'s|be) ({upper})(?= *(?:$|[.,\n]))"
    )
    another = (
        r"(?:^ *[,/&]|\b(?i:or|and|maybe|possibly|perhaps)) *"
        r"(?i:maybe |possibly |perhaps )?(?i:option )?"
        rf"[(\[]?(?:({not_a})\b|([Aa-{last.lower()}])(?= *(?:$|[^\w\s]|or\b|and\b)))"
    )
    return _LetterPatterns(re.compile(label), re.compile(inline), re.compile(another))


def _letter(match: re.Match[str]) -> int:
    return OPTION_LETTERS.index(next(filter(None, match.groups())).upper())


def _blank_mentions(text: str, found: Sequence[Mention]) -> str:
    """Return a text in lower case, with the given mentions of options replaced by spaces.

    Hyphens inside words also become spaces. An option's text, such as "cannot tell", must not be
    mistaken for a hedge.
    """
    characters = list(folded(text))
    for start, end, _ in found:
        characters[start:end] = " " * (end - start)
    return "".join(characters)


def _first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text[:_MAX_STATEMENT_CHARS], maxsplit=1)[0]


def _offers_another(tail: str, found: Sequence[Mention], chosen: int, option_count: int) -> bool:
    """Tell whether the text after the `chosen` option's letter suggests a different option.

    `found` has the mentions of options in that text.
    """
    if any(_letter(other) != chosen for other in _patterns(option_count).another.finditer(tail)):
        return True
    for first, second in pairwise(found):
        gap = folded(tail[first.end : second.start]).strip(" ,()")
        if first.option == chosen != second.option and _JOINED.fullmatch(gap):
            return True
    if not found or found[0].start or found[0].option == chosen:
        return False
    # "T2-FLAIR" names FLAIR.
    return not any(m.option == chosen and m.start <= found[0].end + 1 for m in found)


def _read_label(text: str, options: Sequence[str]) -> Reading:
    """Return a set with the index of the option whose letter starts a statement.

    The set is empty if the statement hedges or the letter is out of range. Return None if the
    statement starts with no letter, or rejects that option.
    """
    label = _patterns(len(options)).label.match(text)
    if not label:
        return None
    chosen = _letter(label)
    rest = text[label.end() : label.end() + _MAX_STATEMENT_CHARS]
    tail = _first_sentence(rest.lstrip(" .:-()[]\"'")).rstrip()
    found = mentions(tail, options)
    named = found[0] if found and found[0].start == 0 else None
    if label[4] and tail[:1].islower() and not named:
        return None  # "B cell lymphoma" has no label
    if _NEGATED_AFTER.match(tail, named.end) if named else _NEGATED_AFTER.match(rest):
        return None  # "B is wrong" chooses nothing
    # After a letter and that option's text, "of uncertain cause" is a remark, not a hedge.
    hedge = _DOUBT if named and named.option == chosen else _NO_COMMITMENT
    remark = _blank_mentions(tail, found)
    if chosen >= len(options) or hedge.search(remark) or languages.denies_or_hedges(remark):
        return set()
    return set() if _offers_another(tail, found, chosen, len(options)) else {chosen}


def _read_prose(text: str, options: Sequence[str]) -> Reading:
    """Return the indices of the options that prose asserts, by their text or by a letter.

    The set is empty if the prose hedges, only negates options, or is not English. Return None if it
    neither names an option nor hedges.
    """
    found, letters = mentions(text, options), _patterns(len(options))
    rest = _blank_mentions(text, found)
    found += [Mention(*label.span(), _letter(label)) for label in letters.inline.finditer(text)]
    if _NO_COMMITMENT.search(rest) or (found and _TENTATIVE.search(rest)):
        return set()
    if found and not languages.is_english(rest):
        return set()
    asserted = {
        option
        for start, end, option in found
        if not _NEGATED_BEFORE.search(rest[max(0, start - 60) : start])
        and not _NEGATED_AFTER.match(rest, end)
    }
    if asserted and any(_letter(other) not in asserted for other in letters.another.finditer(text)):
        return set()
    return asserted if found else None


def _read_statement(text: str, options: Sequence[str]) -> Reading:
    """Return the indices of the options chosen in the text after a phrase like "The answer is".

    An empty set means that the text hedges, and None that it says nothing about the options.
    """
    text = text[lead.end() :] if (lead := _LEAD_IN.match(text)) else text
    by_label = _read_label(text, options)
    if by_label is not None:
        return by_label
    sentence = _first_sentence(text)
    if languages.denies_or_hedges(sentence):  # a hedge must not fall back to an earlier answer
        return set()
    return _read_prose(sentence, options)


def _read_labelled_lines(text: str, options: Sequence[str]) -> Reading:
    """Return the indices of the options that a reply chooses by letters at the start of its lines.

    If all such lines agree, their letter is the choice. If they go through the options from A, only
    the conclusion counts. Otherwise the letter on the first line counts, unless the lines are a
    list. An empty set means no clear choice, and None that no line has a letter.
    """
    lines = [line.strip(" \t\"'>-") for line in text.splitlines() if line.strip()]
    readings = [_read_label(line, options) for line in lines]
    labelled = [reading for reading in readings if reading is not None]
    if all(reading == labelled[0] for reading in labelled):
        return labelled[0] if labelled else None
    if labelled[:2] == [{0}, {1}]:  # a walk through the options: only its conclusion counts
        return (readings[-1] is None and _read_prose(lines[-1], options)) or set()
    is_list = readings[1] is not None and len(lines[1]) <= len(lines[0]) + 3
    return readings[0] if readings[0] is not None and not is_list else set()


def _read(text: str, options: Sequence[str]) -> Reading:
    """Return the indices of the options that a normalised reply asserts.

    An empty set means that the reply hedges, and None that it says nothing about the options. The
    most explicit forms are tried first: a self-correction, the last declared answer, letters that
    start lines, and prose.
    """
    *earlier, latest = _SECOND_THOUGHT.split(text)
    # Only a letter revises the answer, because an option's text may be just a remark.
    has_letter = earlier and _patterns(len(options)).inline.search(latest)
    if has_letter and (revised := _read(f",{latest}", options)):
        return revised
    declarations = [
        found
        for found in _DECLARATION.finditer(text)
        if not _ASIDE.search(text[max(0, found.start() - 80) : found.start()])
    ]
    ends = [*(declaration.start() for declaration in declarations[1:]), len(text)]
    for declaration, end in reversed(list(zip(declarations, ends, strict=False))):
        if (reading := _read_statement(text[declaration.end() : end], options)) is not None:
            return reading
    if (reading := _read_labelled_lines(text, options)) is not None:
        return reading
    opening = _first_sentence(text)
    if any(m.start == 0 and m.end == len(opening) for m in mentions(opening, options)):
        return _read_prose(opening, options)
    return _read_prose(text, options)


def _normalised(text: str) -> str:
    """Remove a text's markup, and turn each boxed answer into a declaration."""
    text = _TEX_TEXT.sub(r"\1", text)
    for box in _BOX_PATTERNS:
        text = box.sub(lambda found: f"\nAnswer: {found[1].strip()}\n", text)
    return languages.POLITE_ENDING.sub(" ", plain(_TAG.sub("", text))).strip()


def parsed_choice(reply: str, options: Sequence[str]) -> str | None:
    """Return the text of the single option that a reply commits to, or None if there is none."""
    text = final_answer(reply)
    for letter, option in zip(OPTION_LETTERS, options, strict=False):
        if text in (letter, f"{letter}) {option}"):  # a fast path for most replies
            return option
    chosen = _read(_normalised(text), options) or set()
    return options[min(chosen)] if len(chosen) == 1 and min(chosen) < len(options) else None


def opens_with(reply: str, choice: str, options: Sequence[str]) -> bool:
    """Tell whether a reply starts by giving the option `choice` as its answer, by letter or text.

    A phrase such as "The answer is" may come first. An option that is only the subject of a
    sentence, as in "Option A shows", does not count.
    """
    text = _normalised(reply)
    if declaration := _DECLARATION.match(_ARTICLE.sub("", text)):
        text = declaration.string[declaration.end() :]
    text = text[lead.end() :] if (lead := _LEAD_IN.match(text)) else text
    chosen = options.index(choice)
    label = _patterns(len(options)).label.match(text)
    if label and _read_label(text, options) == {chosen}:
        return label[0].endswith((")", "]")) or bool(_AFTER_AN_ANSWER.match(text, label.end()))
    return any(
        (mention.start, mention.option) == (0, chosen) and _AFTER_AN_ANSWER.match(text, mention.end)
        for mention in mentions(_first_sentence(text), options)
    )
