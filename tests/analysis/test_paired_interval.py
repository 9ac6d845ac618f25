from itertools import product

import numpy as np
import pytest

from braintrace_eval.analysis.sign_flip import detectable, sign_flip_interval, sign_flip_p


def p_and_interval(clusters):
    p = sign_flip_p([lead for lead, _ in clusters])
    return p, sign_flip_interval(clusters, p)


def simulated(rng, patients, first, second, most_instances=7):
    """Each patient has an ease of their own, and favours one run somewhat."""
    counts = rng.integers(1, most_instances + 1, patients)
    ease, favour = rng.uniform(0.5, 1.5, patients), rng.uniform(0.7, 1.3, patients)
    leads = rng.binomial(counts, first * ease * favour) - rng.binomial(counts, second * ease)
    return list(zip(leads.tolist(), counts.tolist(), strict=True))


def test_the_interval_excludes_zero_exactly_when_the_test_rejects_zero():
    rng, rejections = np.random.default_rng(0), 0
    for _ in range(600):
        patients, most = rng.choice([1, 5, 6, 7, 10, 14, 40]), rng.choice([1, 4, 30])
        clusters = simulated(rng, patients, *rng.choice([0, 0.03, 0.3, 0.5], 2), most)
        p, (low, high) = p_and_interval(clusters)
        assert (low > 0 or high < 0) == (p < 0.05), clusters
        assert -1 <= low <= np.divide(*np.sum(clusters, 0)) <= high <= 1 and low < high
        rejections += p < 0.05
    assert 100 < rejections < 500


def test_the_ends_are_where_a_test_by_brute_force_starts_to_reject():
    clusters = [(9, 30), (1, 2), (2, 3), (1, 1), (3, 9), (0, 4), (2, 2), (-1, 5), (4, 7), (1, 6)]
    signs = np.array(list(product([1, -1], repeat=10)))

    def rejects(supposed):
        rest = np.array([lead - supposed * count for lead, count in clusters])
        return np.mean(np.abs(signs @ rest) >= abs(rest.sum()) - 1e-9) < 0.05

    _, (low, high) = p_and_interval(clusters)
    assert [rejects(x) for x in (low - 1e-6, low, high, high + 1e-6)] == [True, False, False, True]
    assert p_and_interval([(-lead, count) for lead, count in clusters])[1] == (-high, -low)


def test_runs_that_never_differ_are_not_declared_equal():
    _, (low, high) = p_and_interval([(0, 1)] * 70)
    assert (low, high) == pytest.approx((-0.052, 0.052), abs=0.001)
    assert detectable((low, high), 70) == 8 / 70
    assert detectable(p_and_interval([(1, 1)] * 5)[1], 5) is None


@pytest.mark.parametrize(
    ("patients", "first", "second", "most_instances"),
    [(10, 0.45, 0.3, 7), (30, 0.45, 0.3, 7), (150, 0.35, 0.3, 3), (70, 0.06, 0.02, 1)],
)
@pytest.mark.slow
def test_the_interval_covers_the_true_difference(patients, first, second, most_instances):
    rng = np.random.default_rng(patients)
    draws = (simulated(rng, patients, first, second, most_instances) for _ in range(400))
    ends = [p_and_interval(clusters)[1] for clusters in draws]
    coverage = np.mean([low <= first - second <= high for low, high in ends])
    print(f"\nCoverage of the paired interval, {patients} patients: {coverage:.1%}")
    assert 0.93 <= coverage < 1


def test_a_difference_of_the_detectable_size_is_found_about_three_times_in_four():
    rng = np.random.default_rng(0)
    alike = [simulated(rng, 150, 0.3, 0.3) for _ in range(10)]
    size = np.mean([detectable(p_and_interval(c)[1], sum(n for _, n in c)) for c in alike])
    draws = (simulated(rng, 150, 0.3 + size, 0.3) for _ in range(1000))
    power = np.mean([sign_flip_p([lead for lead, _ in clusters]) < 0.05 for clusters in draws])
    print(f"\nPower at the detectable difference: {power:.1%}")
    assert 0.7 < power < 0.8
