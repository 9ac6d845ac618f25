"""Against cases worked by hand, SciPy, statsmodels and scikit-learn, and in simulation."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from braintrace_eval.analysis.agreement import Grade, agreement
from braintrace_eval.analysis.comparison import (
    RankRange,
    holm,
    paired,
    patient_totals,
    rank_correlation,
    sign_flip_p,
    significant_leads,
    standings,
)
from braintrace_eval.analysis.figures import Outcome, figure
from braintrace_eval.analysis.intervals import interval, wilson
from braintrace_eval.analysis.summary import calibrated, summarise
from braintrace_eval.config.settings import Settings
from braintrace_eval.items.taxonomy import STEPS
from braintrace_eval.scoring import Answer, make_judge, score
from tests.support.data import reference, rubric


def cohort(rng, patients):
    """Each instance's patient and chance of being right: 0.4 on average, and widely spread."""
    owners = np.repeat(np.arange(patients), 1 + rng.poisson(3, patients))
    return owners, rng.beta(1, 1.5, patients)[owners]


def observed(owners, rights):
    return [
        Outcome(str(n), str(owner), right)
        for n, (owner, right) in enumerate(zip(owners, rights.tolist(), strict=True))
    ]


def test_wilsons_interval_and_edge_cases():
    assert wilson(0.3, 40) == pytest.approx(proportion_confint(12, 40, method="wilson"))
    assert interval([(0, 6)] * 70) == (0, pytest.approx(0.052, abs=5e-4))
    assert interval([(3, 6), (5, 6)])[0] == pytest.approx(wilson(2 / 3, 2)[0])
    assert interval([(6, 6)] * 70) == (pytest.approx(0.948, abs=5e-4), 1)


def test_the_interval_and_standard_error_match_other_libraries_in_any_order():
    rng = np.random.default_rng(0)
    owners, chances = cohort(rng, 400)
    rights = rng.random(owners.size) < chances
    ours = figure(observed(owners, rights))
    fit = OLS(rights.astype(float), np.ones(owners.size)).fit(
        cov_type="cluster", cov_kwds={"groups": owners}
    )
    assert ours.stderr == pytest.approx(fit.bse[0])
    sums = (np.bincount(owners, rights), np.bincount(owners))
    theirs = stats.bootstrap(
        sums,
        lambda s, n, axis: s.sum(axis) / n.sum(axis),
        paired=True,
        method="percentile",
        rng=rng,
    )
    assert ours.ci95 == pytest.approx(list(theirs.confidence_interval), abs=0.003)
    assert figure(observed(owners, rights)[::-1]) == ours


@pytest.mark.parametrize("patients", [30, 150])
@pytest.mark.slow
def test_intervals_cover_93_to_97_percent_with_correlated_patients(patients):
    rng, covered = np.random.default_rng(patients), []
    for _ in range(1000):
        owners, chances = cohort(rng, patients)
        sums = np.bincount(owners, rng.random(owners.size) < chances)
        low, high = interval(list(zip(sums.tolist(), np.bincount(owners).tolist(), strict=True)))
        covered.append(low <= 0.4 <= high)
    print("coverage", np.mean(covered))
    assert 0.93 <= np.mean(covered) <= 0.97


def test_the_paired_test_has_about_five_percent_false_positives():
    rng, positives = np.random.default_rng(0), []
    for _ in range(2000):
        owners, chances = cohort(rng, 200)
        lean = rng.normal(0, 0.2, 200)[owners]  # each patient suits one model
        first, second = (rng.random(owners.size) < chances + sign * lean for sign in (1, -1))
        positives.append(
            sign_flip_p(np.bincount(owners, first.astype(int) - second).astype(int).tolist()) < 0.05
        )
    print("false positives", np.mean(positives))
    assert 0.035 <= np.mean(positives) <= 0.06


def test_p_values_match_scipy_and_statsmodels():
    leads = [3, -1, 2, 0, 1, 1, -2, 4, 1]
    assert sign_flip_p(leads) == pytest.approx(
        stats.permutation_test((leads,), np.sum, permutation_type="samples").pvalue
    )
    assert sign_flip_p([1] * 30 + [-1] * 16) == pytest.approx(stats.binomtest(30, 46).pvalue)
    assert sign_flip_p([0, 0]) == 1
    raw = [0.01, 0.04, 0.03, 0.005, 0.7]
    adjusted = holm(dict(enumerate(raw)))
    assert [adjusted[n] for n in range(5)] == pytest.approx(multipletests(raw, method="holm")[1])


def test_ranks_count_only_significant_leads_on_shared_instances():
    runs = {right: observed(range(60), np.arange(60) < right) for right in (50, 48, 20)}
    totals = {right: patient_totals(own) for right, own in runs.items()}
    ranked = standings(totals, significant_leads(totals))
    assert {right: (s.rank, s.leads_all) for right, s in ranked.items()} == {
        50: (1, False),
        48: (1, False),
        20: (3, False),
    }
    test = paired(runs[50], runs[20][:40])
    assert (test.n, test.first, test.second, test.difference) == (40, 1, 0.5, 0.5)
    assert paired(runs[50], [Outcome("0", "0", 0, best=1)]) is None
    places = [RankRange(n, n) for n in (1, 2, 3)]
    first, second = (dict(zip(order, places, strict=True)) for order in ("abc", "acb"))
    assert rank_correlation(first, second) == pytest.approx(1 / 3)


def test_agreement_matches_scikit_learn_and_a_table_by_hand():
    rng = np.random.default_rng(0)
    standard = rng.integers(1, 6, 80)
    tested = (standard + rng.integers(-1, 2, 80)).clip(1, 5)
    grades = [
        {str(n): Grade(q > 3, q, str(n // 2), f"step_{n % 2}") for n, q in enumerate(each.tolist())}
        for each in (tested, standard)
    ]
    result = agreement(*grades).as_json()
    ours = {name: statistic["value"] for name, statistic in result["all"].items()}
    assert ours == pytest.approx(
        {
            "agreement": np.mean((tested > 3) == (standard > 3)),
            "kappa": cohen_kappa_score(tested > 3, standard > 3),
            "quality_kappa_quadratic": cohen_kappa_score(tested, standard, weights="quadratic"),
            "quality_kappa_linear": cohen_kappa_score(tested, standard, weights="linear"),
            "sensitivity": np.mean(tested[standard > 3] > 3),
            "specificity": np.mean(tested[standard <= 3] <= 3),
        }
    )
    assert all(s["ci95"][0] < s["value"] < s["ci95"][1] for s in result["all"].values())
    assert result["by_step"]["step_1"]["agreement"]["n"] == 40
    failing = {"a": Grade(False, None, "1", "")}
    assert (
        agreement(failing, failing).all.kappa is agreement(failing, failing).all.sensitivity is None
    )


def summary_of(references, replies):
    answers = {
        r.id: reply if isinstance(reply, Answer) else Answer(reply)
        for r, reply in zip(references, replies, strict=True)
    }
    return summarise(
        score(references, answers, make_judge(Settings(judge="keywords"))), "keywords"
    ).as_json()


def test_baselines_worked_by_hand():
    four = {"options": tuple("wxyz"), "template": "L2.4", "level": 2}
    references = [
        reference("a"),
        reference("b", gt_value="no"),
        reference("c"),
        reference("d", gt_value="w", **four),
    ]
    result = summary_of(references, ["A", "A", "?", "B"])
    whole = result["breakdowns"]["closed_broad"]["track"]["broad"]
    assert (
        whole["value"],
        whole["chance"],
        whole["majority"],
        whole["calibrated"],
    ) == pytest.approx((1 / 4, 7 / 16, 3 / 4, -1 / 3))
    assert list(result["breakdowns"]) == ["closed_broad_parsed", "closed_broad"] and list(
        result["breakdowns"]["closed_broad"]["level"]
    ) == ["L2", "L3"]
    assert result["counts"]["unparsed"] == 1 and json.dumps(result, allow_nan=False)
    assert [round(100 * calibrated(a, 0.368)) for a in (0.456, 0.33)] == [14, -6]


def test_chains_worked_by_hand():
    passes = {"a": "111111", "b": "110111", "c": "011000", "cut": "111"}
    steps = [
        (f"{case}/{step}", bit)
        for case, bits in passes.items()
        for step, bit in zip(STEPS, bits, strict=False)
    ]
    references = [reference(id_, id_[:2], "case", 24, rubric("left")) for id_, _ in steps]
    replies = ["left" if bit == "1" else "right" for _, bit in steps]
    result = summary_of(references, replies)

    def shares(name):
        return [3 * f["value"] for f in result["chains"][name].values()]

    assert (
        result["headline"]["step_pass"]["value"],
        result["headline"]["case_success"]["value"],
    ) == (16 / 21, 1 / 3)
    assert shares("survival") == [2, 2, 1, 1, 1, 1] and shares("at_least") == [3, 3, 2, 2, 2, 1]
    assert result["chains"]["steps"]["step_1"]["value"] == 3 / 4 and result["partial"]
    replies[0] = replies[6] = Answer(None, "error")
    assert summary_of(references, replies)["headline"]["case_success"]["bounds"] == [0, 1 / 3]


@pytest.mark.parametrize("rate", [0.015, 0.043, 0.05, 0.075, 0.15, 0.95])
def test_case_success_is_covered_even_when_it_is_rare(rate):
    ends = [interval([(1, 1)] * k + [(0, 1)] * (70 - k)) for k in range(71)]
    covering = [k for k, (low, high) in enumerate(ends) if low <= rate <= high]
    assert stats.binom.pmf(covering, 70, rate).sum() >= 0.93
    assert [high for _, high in ends[:12]] == sorted(high for _, high in ends[:12])
