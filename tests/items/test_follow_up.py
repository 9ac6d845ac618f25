"""The length of follow-up, from questions that each count days from their own first visit."""

import random
from itertools import accumulate, pairwise

import pytest

from braintrace_eval.items import Question
from braintrace_eval.items.follow_up import follow_up_days
from braintrace_eval.items.instances import Timepoint


def question(**days):
    timepoints = tuple(Timepoint(0, uid, "", day) for uid, day in days.items())
    return Question("", "", None, "p", "", "", (), (), timepoints, (), (), "")


@pytest.mark.parametrize("seed", range(20))
def test_pairs_of_visits_join_up_to_the_whole_follow_up(seed):
    rng = random.Random(seed)
    days = list(accumulate(rng.randint(1, 400) for _ in range(rng.randint(2, 7))))
    pairs = [question(**{f"s{a}": "0", f"s{b}": str(b - a)}) for a, b in pairwise(days)]
    assert follow_up_days(rng.sample(pairs, len(pairs))) == {"p": days[-1] - days[0]}


@pytest.mark.parametrize("other", [{"c": "0", "d": "9"}, {"b": None, "c": None}, {"c": "0"}])
def test_a_patient_with_a_visit_that_cannot_be_placed_has_no_known_follow_up(other):
    assert follow_up_days([question(a="0", b="5"), question(**other)]) == {}
