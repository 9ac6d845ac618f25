import random
from pathlib import Path

import pytest

from braintrace_eval.scoring.exact_match import exact_match, normalise
from braintrace_eval.scoring.parsed_choice import parsed_choice
from tests.support.data import read_jsonl

SEQUENCES = ["T1-weighted", "T2-weighted", "FLAIR", "SWI"]
CHANGES = ["increased", "decreased", "stable", "cannot be determined"]
RESPONSES = [
    "complete response (CR)",
    "partial response (PR)",
    "stable disease (SD)",
    "progressive disease (PD)",
]
COUNTS = ["1", "2", "3", "≥4"]
YES_NO = ["yes", "no"]


@pytest.mark.parametrize(
    "case",
    read_jsonl(Path(__file__).parents[1] / "data" / "exact-match.jsonl"),
    ids=lambda c: ascii(c["prediction"]),
)
def test_scoring_agrees_with_the_authors_verdicts_and_the_model_labelled_choices(case):
    reply, options = case["prediction"], case["options"]
    assert [option for option in options if exact_match(reply, options, option)] == case[
        "exact_match_accepts"
    ]
    assert parsed_choice(reply, options) == case["parsed_choice"]


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("([b]) ( Stable )", "stable"),
        ("The correct answer is: B) Stable...", "stable"),
        ("answer-stable", "stable"),
        ("B (a (b))", "b (a (b))"),
        ("B)stable", "b)stable"),
        ("İİİ<think>x</THINK>Stable", "stable"),
    ],
)
def test_answers_are_normalised_for_exact_match(text, normal):
    assert normalise(text) == normal


# Model-labelled.
@pytest.mark.parametrize(
    ("reply", "options", "letter"),
    [
        ("\uff23", SEQUENCES, "C"),
        ("\uff08\uff22\uff09", SEQUENCES, "B"),
        ("Option C", SEQUENCES, "C"),
        ("It is stabler.", CHANGES, None),
        ("Not stable at first, and not stable later.", CHANGES, None),
        ("It is stable, or B.", CHANGES, None),
        ("B, but I cannot tell", SEQUENCES, None),
        ("A) dark fluid\nB) bright fluid\nC) neither\nSo it is FLAIR.", SEQUENCES, "C"),
        ("Stable in part, but increased overall.", CHANGES, None),
        ("The correct option is D.", SEQUENCES, "D"),
        ("I would choose B because the fluid is bright.", SEQUENCES, "B"),
        ("**Final Answer:**\n\n**C**", SEQUENCES, "C"),
        ("### Answer\nC", SEQUENCES, "C"),
        ("The final answer is $\\boxed{\\text{B}}$", SEQUENCES, "B"),
        ('```json\n{"reasoning": "not A", "answer": "D) SWI"}\n```', SEQUENCES, "D"),
        ('{"final_answer": "B"}', SEQUENCES, "B"),
        ("<|begin_of_box|>C<|end_of_box|>", SEQUENCES, "C"),
        ("A", SEQUENCES, "A"),
        ("A because the white matter is bright", SEQUENCES, "A"),
        ("Answer: A T2-weighted image", SEQUENCES, "B"),
        ("The answer is a FLAIR sequence.", SEQUENCES, "C"),
        ("answer: b", SEQUENCES, "B"),
        ("It is FLAIR, not T2-weighted.", SEQUENCES, "C"),
        ("It isn't T1-weighted; it is T2 weighted.", SEQUENCES, "B"),
        ("C) FLAIR. T2-weighted images would show bright fluid.", SEQUENCES, "C"),
        (
            "C. FLAIR\n\nWhy not the others:\nA) has dark fluid too\nB) has bright fluid",
            SEQUENCES,
            "C",
        ),
        ("A) T1-weighted is wrong.\nB) T2-weighted is wrong.\nAnswer: C", SEQUENCES, "C"),
        ("A) T1-weighted is wrong.\n\nB) T2-weighted is wrong.\n\nC) FLAIR", SEQUENCES, "C"),
        ("The image is most consistent with option (D).", SEQUENCES, "D"),
        ("I think it's B.", SEQUENCES, "B"),
        ("Answer: C\nThis answer is based on the dark fluid.", SEQUENCES, "C"),
        ("B\nOn second thought, the answer is C.", SEQUENCES, "C"),
        ("A) T1-weighted\nB) T2-weighted\nC) FLAIR\nD) SWI", SEQUENCES, None),
        ("A or B", SEQUENCES, None),
        ("A, C", SEQUENCES, None),
        ("B/C", SEQUENCES, None),
        ("Answer: B or C", SEQUENCES, None),
        ("Either (A) or (B)", SEQUENCES, None),
        ("B) T2-weighted or C) FLAIR", SEQUENCES, None),
        ("C) FLAIR or possibly T2-weighted", SEQUENCES, None),
        ("Answer: B (FLAIR)", SEQUENCES, None),
        ("B. FLAIR", SEQUENCES, None),
        ("The answer is not C.", SEQUENCES, None),
        ("C is incorrect.", SEQUENCES, None),
        ("FLAIR is unlikely.", SEQUENCES, None),
        ("It could be FLAIR.", SEQUENCES, None),
        ("I cannot tell whether this is FLAIR.", SEQUENCES, None),
        ("Answer: C. Final answer: I am not sure.", SEQUENCES, None),
        ("Answer: C\nFinal answer: E", SEQUENCES, None),
        ("A) T1\n- No.\nB) T2\n- No.\nC) FLAIR\n- Fits.\n\nSo it is C) FLAIR.", SEQUENCES, "C"),
        ("C) FLAIR\n\nIf the CSF were bright, the answer would be B.", SEQUENCES, "C"),
        ("C) FLAIR. My second choice would be A.", SEQUENCES, "C"),
        ("The answer is C. A common wrong answer is B.", SEQUENCES, "C"),
        ("C) FLAIR\n\nA) T1-weighted would show dark fluid.\nB) would not.", SEQUENCES, "C"),
        ("B. Actually, on reflection, it is C.", SEQUENCES, "C"),
        ("C) FLAIR. Actually, T2-weighted fluid is bright.", SEQUENCES, "C"),
        ("C) T2-FLAIR", SEQUENCES, "C"),
        ("B\nC", SEQUENCES, None),
        ("C) FLAIR, but I am not sure", SEQUENCES, None),
        ("I don't think the answer is B.", SEQUENCES, None),
        ("I cannot say whether the answer is B.", SEQUENCES, None),
        ("No, I cannot view images.", YES_NO, None),
        ("B) No, none of the slices show a mass.", YES_NO, "B"),
        ("A. Yes, a lesion of uncertain cause is present.", YES_NO, "A"),
        ("I need more to give the right answer.", ["left", "right"], None),
        ("A mass causes midline shift.", ["left", "midline"], None),
        ("Step 1: Look at the image.\nThere are several lesions.", COUNTS, None),
        ("C) Stable - growth is unlikely.", CHANGES, "C"),
        ("C) SD - does not meet PR or PD", RESPONSES, "C"),
        ("B stable", CHANGES, None),
        ("C because growth is unlikely", CHANGES, "C"),
        ("Vitamin D deficiency", SEQUENCES, None),
        ("B cell lymphoma", SEQUENCES, None),
        ("D-dimer is raised", SEQUENCES, None),
        ("The lesion has increased in size.", CHANGES, "A"),
        ("It has not increased.", CHANGES, None),
        ("It is unstable.", CHANGES, None),
        ("Stable. The oedema has decreased.", CHANGES, "C"),
        ("This cannot be determined.", CHANGES, "D"),
        ("D) cannot be determined", CHANGES, "D"),
        ("PD", RESPONSES, "D"),
        ("This is a partial response.", RESPONSES, "B"),
        ("There are 3 lesions.", COUNTS, "C"),
        (">=4", COUNTS, "D"),
        ("2 or 3", COUNTS, None),
        ("The lesion is 2 cm wide.", COUNTS, None),
        ("Yes, there is no doubt.", YES_NO, "A"),
        ("No doubt there is one", YES_NO, None),
        ("A) no", YES_NO, None),
        ("yes and no", YES_NO, None),
        ("It is non-enhancing.", ["enhancing", "non-enhancing"], "B"),
        ("A new lesion", ["a new lesion", "no new lesion"], "A"),
    ],
)
def test_the_choice_is_parsed_from_each_kind_of_reply(reply, options, letter):
    assert parsed_choice(reply, options) == (letter and options["ABCDE".index(letter)])


def test_any_text_gives_an_option_or_none_and_reasoning_never_matters():
    rng = random.Random(0)
    pieces = [
        *"ABCDEabe()[].:,-*$\n İß/?",
        "answer",
        " is ",
        " or ",
        "not ",
        "\\boxed{",
        "}",
        "<answer>",
        *SEQUENCES,
    ]
    for _ in range(3000):
        reply = "".join(rng.choices(pieces, k=rng.randrange(12)))
        choice = parsed_choice(reply, SEQUENCES)
        assert choice in (None, *SEQUENCES)
        assert parsed_choice(f"<think>Answer: A</think>{reply}", SEQUENCES) == choice
        assert exact_match(f"<think>A</think> {reply}\n", SEQUENCES, "FLAIR") == exact_match(
            reply, SEQUENCES, "FLAIR"
        )
