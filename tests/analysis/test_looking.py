"""Whether a model looks, and who leads while verdicts are pending."""

import random

import pytest

from braintrace_eval.analysis.comparison import Totals, significant_leads
from braintrace_eval.analysis.pairs import Pair, effect_of, looking, twin_figures
from braintrace_eval.report.twins import twins_conclusion
from braintrace_eval.scoring import Answer, Judge, score
from tests.support.data import reference


def twins(on_item, on_mirrored, patients):
    """Each function takes the right letter and gives the model's."""

    def record(patient, right, respond):
        sides = {"options": ("left", "right"), "gt_value": {"A": "left", "B": "right"}[right]}
        asked = reference(f"c{patient}", str(patient)).model_copy(update=sides)
        return score([asked], {asked.id: Answer(respond(right))}, Judge())[0]

    pairs = {"mirrored": [], "unchanged": []}
    for patient in range(patients):
        right, other = "AB" if patient % 2 else "BA"
        original = record(patient, right, on_item)
        pairs["mirrored"].append(Pair(original, record(patient, other, on_mirrored)))
        pairs["unchanged"].append(Pair(original, record(patient, right, on_item)))
    return pairs


def wrongly(right):
    return "AB"[right == "A"]


@pytest.mark.parametrize(
    ("respond", "patients", "words"),
    [
        (str, 20, "Yes, the model uses the images"),
        (str, 4, "too few patients"),
        (lambda _: "A", 20, "no sign that the model uses the images"),
        (wrongly, 20, "no sign that it reads them correctly"),
    ],
)
def test_the_conclusion_says_whether_the_model_uses_the_images(respond, patients, words):
    assert words in twins_conclusion(looking(twins(respond, respond, patients)))[0]


def test_a_blind_model_that_samples_is_seldom_said_to_use_the_images():
    rng = random.Random(0)

    def guess(_):
        return rng.choice("AB")

    said = [twins_conclusion(looking(twins(guess, guess, 30)))[0] for _ in range(100)]
    assert sum(each.startswith("Yes") for each in said) <= 5


def test_a_twins_interval_and_its_conclusion_never_disagree():
    rng, conclusions = random.Random(0), set()
    for _ in range(60):
        skill = rng.random()

        def respond(right, skill=skill):
            return right if rng.random() < skill else "A"

        pairs = twins(respond, respond, rng.randint(4, 16))
        effect, figures = effect_of(pairs["mirrored"]), twin_figures(pairs["mirrored"], {})
        gain = figures.both_right.value - figures.both_right_by_guessing
        looks = twins_conclusion(looking(pairs))[0].startswith("Yes")
        assert effect.size.value == pytest.approx(gain) and looks == (effect.size.ci95[0] > 0)
        conclusions.add(looks)
    assert conclusions == {True, False}


def test_a_lead_counts_only_if_no_pending_verdict_could_undo_it():
    def right_for(worst, best):
        return Totals(*([1] * n + [0] * (30 - n) for n in (worst, best)))

    runs = {"done": right_for(12, 12), "nearly": right_for(28, 29), "unjudged": right_for(0, 30)}
    assert significant_leads(runs) == [("nearly", "done")]
