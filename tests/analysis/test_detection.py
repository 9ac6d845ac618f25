"""Sensitivity and false alarms count only readable replies to built questions about change."""

import pytest

from braintrace_eval.analysis.summary import summarise
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.quality import instances_of
from braintrace_eval.scoring import Answer, make_judge, score
from tests.support.data import closed


def detection(pairs, prefix="built_", **changes):
    """`pairs` has each item's correct answer and the reply, or None if none has come yet."""
    rows = [
        closed(f"{prefix}{n}", gt_value=truth, patient_id_anon=str(n), **changes)
        for n, (truth, _) in enumerate(pairs)
    ]
    references = [instances_of(row)[0].reference for row in rows]
    replies = {
        reference.id: Answer(reply, "scored" if reply else "error")
        for reference, (_, reply) in zip(references, pairs, strict=True)
    }
    return summarise(
        score(references, replies, make_judge(Settings(judge="none"))), "none"
    ).change_detection


CHANGED = [("increased", "increased"), ("increased", "decreased"), ("decreased", "stable")]
UNCHANGED = [("stable", "stable")] * 3 + [("stable", "increased")]


def test_the_rates_count_reports_of_change_and_ignore_an_unreadable_reply():
    found = detection([*CHANGED, *UNCHANGED, ("stable", "I cannot tell."), ("increased", "Hm.")])
    assert found.keys() == {"all", "L3.1"}
    assert (found["all"].sensitivity.value, found["all"].sensitivity.n) == (pytest.approx(2 / 3), 3)
    assert (found["all"].false_alarm_rate.value, found["all"].false_alarm_rate.n) == (0.25, 4)


def test_a_missing_reply_leaves_its_rate_pending():
    rates = detection([*CHANGED, *UNCHANGED, ("stable", None)])["all"]
    assert rates.false_alarm_rate.value is None and rates.sensitivity.value
    assert rates.false_alarm_rate.bounds == pytest.approx((0.2, 0.4))


def test_there_is_no_rate_if_no_option_is_known_to_mean_no_change():
    assert not detection(CHANGED, prefix="released_")
    assert not detection(CHANGED[:2], options=["increased", "decreased"])
    assert detection(CHANGED)["all"].false_alarm_rate is None
