"""Separate a model's final answer from its reasoning, in each of the known reasoning formats."""

import re

_TAGS = r"(?:\w+:)?(?:think|thinking|thoughts?|reason|reasoning|analysis|scratchpad|reflection)"

# Pairs of patterns that open and close a block of reasoning.
_MARKS = (
    (rf"<{_TAGS}>", rf"</{_TAGS}>"),
    (r"\[think\]", rf"\[/{_TAGS}\]"),  # Mistral; "[Analysis]" alone may be a heading
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<unused94>", "<unused95>"),  # MedGemma
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (
        r"<\|channel\|>(?:analysis|commentary)",
        r"<\|channel\|>final[^<]{0,20}<\|message\|>",
    ),  # gpt-oss
    (r"\A\s*(?-i:analysis[A-Z])", "assistantfinal"),  # the same, without its special tokens
    (
        r"<\|(?:begin|start)_(?:of_)?(?:thought|think\w*)\|>",
        r"<\|end_(?:of_)?(?:thought|think\w*)\|>",
    ),
    (r"<\|think\|>", r"<\|/think\|>"),
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),
    (r"\A\s*Here is my thought process:", "Here is my response:"),
    (r"\A\s*Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),
    (r"\A\s*## Thinking\n", r"## Final Response\n"),
)
_OPENS, _CLOSES = (re.compile("|".join(marks), re.I | re.A) for marks in zip(*_MARKS, strict=True))

# Many chat templates put the opening mark in the prompt, so only its wording shows reasoning.
_DELIBERATION = re.compile(
    r"\b(?:wait|hm+|okay|alright|actually|oops|maybe|perhaps|hold on|no, |on (?:second|reflection)"
    r"|let(?:['’]s| me| us) (?!explain)|(?:I|we) (?:need|should|must|have to|will|was|think)"
    r"|I['’](?:ll|m)|the (?:user|question)|re-?(?:consider|check|examin|think)|look(?:ing)? again"
    r"|(?:but|however|yet|wrong|instead|alternatively)\b|on the other hand|would (?:mean|imply)"
    r"|scratch that|correction:|can(?:not|['’]t) be right)|\?|嗯|等等|让我|不对|用户",
    re.IGNORECASE,
)


def final_answer(reply: str) -> str:
    """Return a reply's text without the model's reasoning.

    The answer is the text after the last block of reasoning. If that text is empty, the answer is
    the text before the first block. If a block is never closed, the answer is empty. A reply
    without reasoning marks is returned whole.
    """
    first, *later = _CLOSES.split(reply)
    after = later[-1] if later else first
    if _OPENS.search(after):
        return ""
    if later and not after.strip() and (opening := _OPENS.search(first)):
        return first[: opening.start()].strip()
    return after.strip()


def has_ended_reasoning(reply: str) -> bool:
    """Tell whether a reply marks the end of its reasoning, so that what follows is its answer."""
    return bool(_CLOSES.search(reply))


def ends_in_reasoning(reply: str) -> bool:
    """Tell whether a reply's text has no answer yet, or still plans, doubts or corrects itself.

    The wording counts only if the reply does not mark the end of its reasoning.
    """
    text = final_answer(reply)
    return not text or (not has_ended_reasoning(reply) and bool(_DELIBERATION.search(text)))
