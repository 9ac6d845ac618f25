# ruff: noqa: RUF001
import re
from pathlib import Path

import pytest

from braintrace_eval.scoring.exact_match import exact_match
from braintrace_eval.scoring.judge.prompt import material
from braintrace_eval.scoring.parsed_choice import parsed_choice
from tests.support.data import closed, read_jsonl, reference, rubric, write_jsonl

OPTIONS = ["T1-weighted", "T2-weighted", "FLAIR", "SWI"]
MARKS = [
    ("<THINK>", "</THINK>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<unused94>thought\n", "<unused95>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("## Thinking\n", "## Final Response\n"),
]


@pytest.mark.parametrize(
    "case",
    read_jsonl(Path(__file__).parents[1] / "data" / "replies.jsonl"),
    ids=lambda c: ascii(c["prediction"][:30]),
)
def test_the_stored_example_replies_are_parsed(case):
    assert parsed_choice(case["prediction"], case["options"]) in case["accept"]


@pytest.mark.parametrize(("opens", "closes"), MARKS)
def test_reasoning_reaches_neither_the_parser_nor_the_judge(opens, closes):
    def judged(reply):
        return material(reference("x", hidden=rubric()), reply)["answer"]

    unclosed = f"{opens}The answer is A. But"
    assert (parsed_choice(unclosed, OPTIONS), judged(unclosed)) == (None, "")
    assert (parsed_choice(f"{unclosed}{closes}C", OPTIONS), judged(f"{unclosed}{closes}C")) == (
        "FLAIR",
        "C",
    )
    assert exact_match(f"{unclosed}{closes}C", OPTIONS, "FLAIR") == (closes == "</THINK>")


# Model-labelled.
@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("C <reasoning>The answer is A, one might think.</reasoning>", "C"),
        ("Analysis shows FLAIR.", "C"),
        ("[Analysis] Fluid is dark. [Conclusion] FLAIR", "C"),
        ("FLAIR imaging", "C"),
        ("Not T1-weighted. $\\boxed{\\text{C}}$", "C"),
        ("<|begin_of_box|>A<|end_of_box|> No: <|begin_of_box|>FLAIR<|end_of_box|>", "C"),
        ("T1-weighted? <CONCLUSION>\nC\n</CONCLUSION>", "C"),
        ("<|begin_of_box|>B or C<|end_of_box|>", None),
        ("答案是C。", "C"),
        ("不是T1-weighted，故选B", "B"),
        ("答案：【C】", "C"),
        ("答えはCです。", "C"),
        ("정답은 C입니다.", "C"),
        ("La réponse est C.", "C"),
        ("No es FLAIR. Respuesta: B", "B"),
        ("Ответ: D", "D"),
        ("Die richtige Antwort lautet: **B**", "B"),
        ("Antwort: A. Antwort: B oder C", None),
        ("Antwort: A) oder B)", None),
        ("Falsche Antwort: B", None),
        ("A) T1-weighted ist falsch.", None),
        ("B. 不正确", None),
        ("Ce n'est pas une image FLAIR.", None),
        ("Dit is geen FLAIR.", None),
        ("Это не FLAIR.", None),
        ("FLAIRではありません", None),
        ("Tämä ei ole FLAIR.", None),
        ("Hii si FLAIR.", None),
    ],
)
def test_other_replies_with_reasoning_or_in_other_languages_are_parsed(reply, letter):
    assert parsed_choice(reply, OPTIONS) == (letter and OPTIONS["ABCD".index(letter)])


@pytest.mark.parametrize("bold", [0, 1, 40])
def test_the_parsed_choice_is_the_headline_and_exact_match_is_shown_if_it_differs(
    world, braintrace, bold
):
    world.fill([closed(f"x{n}") for n in range(40)])
    replies = [{"id": f"x{n}", "text": "**A**" if n < bold else "A"} for n in range(40)]
    printed = braintrace("score", write_jsonl(world.root / "p.jsonl", replies), "--out", "run")
    braintrace("report", "run")
    exact, page = f"{100 - 2.5 * bold:.1f}", (world.root / "run/report.html").read_text()
    assert re.search(r"Multiple-choice, broad +100.0", printed) and "<b>100.0%</b>" in page
    assert bool(re.search(rf"Multiple-choice, broad, exact match +{exact}", printed)) == bool(bold)
    assert (f"Exact match {exact}%" in page) == bool(bold)
