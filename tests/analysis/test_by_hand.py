"""Small cases in which each value can be worked out on paper."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from braintrace_eval.analysis.agreement import Grade, agreement, kappa
from braintrace_eval.analysis.comparison import (
    RankRange,
    holm,
    paired,
    patient_totals,
    places_by_value,
    rank_correlation,
    significant_leads,
    spread,
    standings,
)
from braintrace_eval.analysis.figures import Outcome, figure
from braintrace_eval.analysis.intervals import interval, tail_probability, wilson
from braintrace_eval.analysis.summary import summarise
from braintrace_eval.scoring import Answer, Audit
from braintrace_eval.scoring.judge.findings import Findings, decide
from braintrace_eval.scoring.scorer import to_records
from tests.support.chat_server import verdict
from tests.support.data import reference, rubric


def outcomes(bits):
    return [Outcome(str(n), str(n), int(bit)) for n, bit in enumerate(bits)]


def test_kappas_interval_resamples_patients_with_a_fixed_seed():
    rng = np.random.default_rng(0)
    first = rng.integers(0, 2, 150)
    second = np.where(rng.random(150) < 0.2, 1 - first, first)
    ratings = [(str(n), a, b) for n, (a, b) in enumerate(zip(first, second, strict=True))]
    theirs = stats.bootstrap(
        (first, second),
        cohen_kappa_score,
        paired=True,
        n_resamples=300,
        method="percentile",
        rng=rng,
    )
    assert kappa(ratings, 2).ci95 == pytest.approx(tuple(theirs.confidence_interval), abs=0.03)
    assert kappa(ratings, 2) == kappa(ratings[::-1], 2)


def test_kappa_has_no_interval_for_one_patient_or_for_perfect_agreement():
    assert kappa([("1", 0, 0), ("1", 1, 1), ("1", 0, 1)], 2).ci95 is None
    assert kappa([(str(n), n % 2, n % 2) for n in range(9)], 2).ci95 is None
    assert kappa([("1", 0, 0), ("1", 1, 1), ("2", 0, 1), ("2", 1, 1)], 2).ci95 is not None


def test_agreement_is_on_shared_answers_by_step_with_the_final_one_last():
    standard = {
        "a": Grade(True, 5, "1", "final_step"),
        "b": Grade(True, None, "1", "step_1"),
        "c": Grade(False, 1, "2", "step_1"),
    }
    tested = {
        "a": Grade(False, 2, "", ""),
        "b": Grade(True, 4, "", ""),
        "c": Grade(False, 1, "", ""),
        "d": Grade(True, 5, "", ""),
    }
    result = agreement(tested, standard)
    assert (result.n, result.all.agreement.patients, result.all.quality_kappa_linear.n) == (3, 2, 2)
    assert [(step, own.agreement.value) for step, own in result.by_step.items()] == [
        ("step_1", 1),
        ("final_step", 0),
    ]


def test_a_paired_difference_is_on_a_scale_from_minus_one_to_one():
    test = paired(outcomes("0000"), outcomes("1111"))
    assert (test.difference, test.patients, test.p) == (-1, 4, pytest.approx(1 / 8))
    assert test.ci95 == (-1, 1)  # four patients can rule nothing out


def test_ranks_share_ties_and_need_finished_instances_in_common():
    runs = {"a": outcomes("110"), "b": outcomes("011"), "c": outcomes("1001")}
    places = places_by_value(runs)
    assert places == {"a": (1, 2), "b": (1, 2), "c": (3, 3)}
    assert [(str(place), place.rank) for place in places.values()][1:] == [("1–2", 1.5), ("3", 3)]
    assert places_by_value(runs | {"d": [Outcome("0", "0", 0, best=1)]}) == {}
    assert places_by_value(runs | {"d": [Outcome("other", "0", 1)]}) == {}
    assert places_by_value({"a": outcomes("00"), "b": outcomes("00")}) == {}
    first, second, tied = RankRange(1, 1), RankRange(2, 2), RankRange(1, 2)
    assert rank_correlation({"a": tied, "b": tied}, {"a": first, "b": second}) is None
    assert rank_correlation({"a": second, "b": first}, {"a": first, "b": second}) == pytest.approx(
        -1
    )


def test_tied_ranks_do_not_increase_the_spread():
    assert spread([RankRange(8, 8), RankRange(6, 6), RankRange(2, 8)]) == 2
    assert spread([RankRange(1, 1), RankRange(3, 20)]) == 2
    assert spread([RankRange(1, 3), RankRange(2, 8)]) == 0


def test_pending_instances_give_a_score_lower_and_upper_bounds():
    waiting = [Outcome("x", "x", 0, best=1), Outcome("y", "y", 1, best=1)]
    assert figure([*outcomes("10"), *waiting]).as_json() == {
        "value": None,
        "ci95": None,
        "n": 4,
        "patients": 4,
        "pending": 2,
        "bounds": [0.5, 0.75],
    }


def test_small_cohorts_get_wider_tails_and_other_scales_are_mapped():
    assert tail_probability(5) == pytest.approx(
        stats.norm.cdf(-2.776445 * (5 / 4) ** 0.5), rel=1e-4
    )
    assert interval([(4, 1)] * 6, scale=(1, 5)) == pytest.approx(
        [1 + 4 * end for end in wilson(0.75, 6)]
    )
    assert figure(outcomes("1")).stderr is None and figure(outcomes("10")).stderr == 0.5


def test_the_audit_and_the_counts_of_a_summary():
    hidden = rubric()
    references = [
        reference(id_, id_, hidden=hidden, level=3, sub_category="Effect") for id_ in "abc"
    ]
    references += [reference(id_, id_) for id_ in "def"]
    answers = {
        "a": Answer("x"),
        "b": Answer("x", finish_reason="length"),
        "c": Answer(""),
        "d": Answer("?"),
        "e": Answer("A"),
        "f": Answer(None, "error"),
    }
    audits = {}
    for id_, is_good in (("a", True), ("b", False)):
        findings = Findings(**verdict(hidden, is_good))
        decision = decide(findings, references[0].rubric)
        audits[id_] = Audit(judge="j", subject=id_, findings=findings, **vars(decision))
    summary = summarise(to_records(references, answers, audits, "j", settle=True), "j")
    audit = summary.audit["open_broad"]
    assert (audit.quality.value, audit.faithfulness.value, audit.gates["E"].value) == (3, 0.5, 0.5)
    assert audit.quality.ci95 == (1, 5)
    assert {kind: (f.count, f.value) for kind, f in audit.critical_errors.items()} == {
        "wrong_laterality": (1, 0.5)
    }
    assert {name: count for name, count in summary.counts if count} == {
        "instances": 6,
        "scored": 5,
        "error": 1,
        "settled": 1,
        "unparsed": 1,
        "cut_off": 1,
    }
    assert summary.breakdowns["open_broad"]["bucket"]["L3-EFF"].value == 1 / 3
    closed = summary.breakdowns["closed_broad"]["track"]["broad"]
    assert closed.calibrated_ci95 == pytest.approx([2 * end - 1 for end in closed.ci95])

    audits["b"] = "the judge is down"
    assert summarise(to_records(references, answers, audits, "j", settle=False), "j").audit == {}


def test_either_run_of_a_pair_can_win_and_no_p_value_exceeds_one():
    good, bad = outcomes("1" * 12), outcomes("0" * 12)
    totals = {"bad": patient_totals(bad), "good": patient_totals(good)}
    ranked = standings(totals, significant_leads(totals))
    assert [(each.rank, each.leads_all) for each in ranked.values()] == [(2, False), (1, True)]
    assert holm({"a": 0.6, "b": 0.9}) == {"a": 1, "b": 1}


def test_multiple_choice_scores_with_a_pending_instance_and_with_a_single_option():
    references = [
        reference("a", "1"),
        reference("b", "2"),
        reference("c", "3"),
        reference("d", "4", "3D", options=("yes",)),
        reference("e", "5", options=(), level=1),
    ]
    answers = {
        "a": Answer("**A**"),
        "b": Answer("B"),
        "c": Answer(None, "error"),
        "d": Answer("A"),
        "e": Answer("yes"),
    }
    summary = summarise(to_records(references, answers, {}, "none", settle=False), "none")
    assert (
        summary.headline["closed_broad"].bounds
        == summary.headline["closed_broad_parsed"].bounds
        == (0.25, 0.5)
    )
    assert summary.breakdowns["closed_broad"]["level"]["L1"].chance == 0
    assert summary.breakdowns["closed_3d"]["track"]["3D"].calibrated is None
    assert summary.counts.pending == 1


def test_the_interval_widens_to_wilsons_when_few_patients_differ_in_rate():
    assert interval([(1, 2), (2, 4), (3, 6)] * 10) == pytest.approx(wilson(0.5, 30))
    assert interval([(1, 1)] * 7 + [(0, 1)] * 63)[1] >= wilson(0.1, 70)[1]
