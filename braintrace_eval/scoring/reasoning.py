"""A reply without the model's reasoning, however that is marked."""

import re

_TAGS = r"(?:\w+:)?(?:think|thinking|thoughts?|reason|reasoning|analysis|scratchpad|reflection)"

# How reasoning opens, and how it closes.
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


def final_answer(reply: str) -> str:
    """What follows the last reasoning, else what precedes the first. Empty if it never closes."""
    first, *later = _CLOSES.split(reply)
    after = later[-1] if later else first
    if _OPENS.search(after):
        return ""
    if later and not after.strip() and (opening := _OPENS.search(first)):
        return first[: opening.start()].strip()
    return after.strip()
