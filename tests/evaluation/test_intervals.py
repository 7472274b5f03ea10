import numpy as np
import pytest
from scipy import stats

from omniloco_ray.evaluation.intervals import (
    compute_wilson_interval,
    estimate_median_difference,
    estimate_proportion_difference,
    estimate_ratio,
    estimate_ratio_difference,
)


def test_wilson_interval_matches_the_textbook_value():
    np.testing.assert_allclose(compute_wilson_interval(81, 263), [0.2553, 0.3662], atol=1e-4)


def test_ratio_interval_has_95_percent_coverage():
    rng = np.random.default_rng(0)
    contains_true_ratio = []
    for _ in range(400):
        commanded_m = rng.uniform(0, 10, 100)
        _, (lower, upper) = estimate_ratio(commanded_m * rng.beta(3, 1, 100), commanded_m)
        contains_true_ratio.append(lower < 0.75 < upper)
    assert np.mean(contains_true_ratio) == pytest.approx(0.95, abs=0.03)


def make_paired_flags(win_count, loss_count, pair_count):
    indices = np.arange(pair_count)
    return indices < win_count, indices >= pair_count - loss_count


@pytest.mark.parametrize("pair_count", [1, 10, 40])
def test_proportion_difference_keeps_its_exact_coverage_down_to_rare_discordance(pair_count):
    counts = np.array(
        [
            (wins, losses, pair_count - wins - losses)
            for wins in range(pair_count + 1)
            for losses in range(pair_count + 1 - wins)
        ]
    )
    estimates = [
        estimate_proportion_difference(*make_paired_flags(wins, losses, pair_count))
        for wins, losses, _ in counts
    ]
    lower, upper = np.transpose([interval for _, interval in estimates])
    differences = [difference for difference, _ in estimates]
    np.testing.assert_allclose(differences, (counts[:, 0] - counts[:, 1]) / pair_count)
    assert ((lower <= differences) & (differences <= upper)).all()
    coverages = []
    for rates in np.random.default_rng(0).dirichlet([0.5, 0.5, 2], 200):
        is_covered = (lower <= rates[0] - rates[1]) & (rates[0] - rates[1] <= upper)
        coverages.append(stats.multinomial.pmf(counts[is_covered], pair_count, rates).sum())
    assert min(coverages) > (0.92 if pair_count > 1 else 0.7)
    assert 0.95 < np.mean(coverages) < (0.98 if pair_count == 40 else 1)


@pytest.mark.parametrize("win_count", range(9))
def test_one_sided_discordance_is_significant_where_the_exact_mcnemar_test_is(win_count):
    _, (lower, upper) = estimate_proportion_difference(*make_paired_flags(win_count, 0, 100))
    assert (lower > 0) == (win_count > 0 and stats.binomtest(win_count, win_count).pvalue < 0.05)
    assert upper > 0.025


def test_a_difference_of_means_has_the_paired_t_interval():
    rng = np.random.default_rng(0)
    values = rng.uniform(5, 9, 12) + rng.normal(0, 0.1, (2, 12))
    _, interval = estimate_ratio_difference(*(np.stack([row, np.ones(12)]) for row in values))
    np.testing.assert_allclose(interval, stats.ttest_rel(*values).confidence_interval())


@pytest.mark.parametrize(("ratio", "max_coverage"), [(0.75, 0.98), (1.02, 1), (1.3, 0.98)])
def test_ratio_difference_has_95_percent_coverage_on_either_side_of_the_cap(ratio, max_coverage):
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(300):
        commanded_m = rng.uniform(0, 10, 60)
        # Most of the variance is common to both policies, and their denominators differ.
        factors = rng.uniform(0.5, 1.5, 60) + rng.normal(0, 0.05, (2, 60))
        denominators = commanded_m * rng.uniform(0.8, 1, (2, 60))
        terms = np.stack([factors * [[ratio], [0.7]] * denominators, denominators], axis=1)
        _, (lower, upper) = estimate_ratio_difference(*terms, maximum=1)
        is_covered.append(lower < min(ratio, 1) - 0.7 < upper)
    assert 0.92 < np.mean(is_covered) <= max_coverage


def test_median_difference_is_paired_and_has_95_percent_coverage():
    rng = np.random.default_rng(0)
    intervals = []
    for _ in range(60):
        values = np.exp(rng.normal(size=30) + rng.normal(0, 0.1, (2, 30)))
        intervals.append(estimate_median_difference(values[0] + 0.2, values[1])[1])
    lower, upper = np.transpose(intervals)
    assert np.mean((lower < 0.2) & (upper > 0.2)) > 0.9
    # Unpaired, the width would be about 1.3.
    assert np.median(upper - lower) < 0.4


def test_a_single_pair_or_identical_samples_have_no_interval():
    values = np.arange(1.0, 9)
    terms = np.stack([values, np.ones(8)])
    assert estimate_ratio_difference(terms, terms) == (0, None)
    assert estimate_ratio_difference(terms[:, 2:3], terms[:, :1]) == (2, None)
    assert estimate_median_difference(values, values) == (0, None)
    assert estimate_median_difference(2 * values[:5], values[:5]) == (3, None)
