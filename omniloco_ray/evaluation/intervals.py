"""95 % confidence intervals, of one policy's metrics and of paired differences."""

import itertools

import numpy as np

# Its `stats` loads on first use, which spares training a second and a half at launch.
import scipy

Estimate = tuple[float, list[float] | None]
"""A value, and its interval unless the samples are too few or have no variance."""

_MIN_MEDIAN_SAMPLE_COUNT = 6
_RESAMPLE_COUNT = 2000
_RESAMPLE_BATCH_SIZE = 100


def compute_student_margin(standard_error: float, degrees_of_freedom: float) -> float:
    """Return the half-width of Student's interval."""
    return float(scipy.stats.t.ppf(0.975, degrees_of_freedom) * standard_error)


def _compute_mean_margin(values: np.ndarray) -> float:
    return compute_student_margin(scipy.stats.sem(values), len(values) - 1)


def compute_wilson_interval(success_count: int, trial_count: int) -> list[float]:
    """Return the Wilson interval of a proportion, which keeps its coverage near 0 and 1."""
    interval = scipy.stats.binomtest(success_count, trial_count).proportion_ci(method="wilson")
    return [float(bound) for bound in interval]


def linearise_ratio(numerators: np.ndarray, denominators: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the ratio of the sums, and (n,) residuals whose mean has the ratio's variance.

    This is the delta method. Both are 0 if the denominators sum to 0.
    """
    if not denominators.sum():
        return 0.0, np.zeros(len(numerators))
    ratio = float(numerators.sum() / denominators.sum())
    return ratio, (numerators - ratio * denominators) / denominators.mean()


def estimate_ratio(numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
    """Return the ratio of the sums and its Student interval.

    The interval is None for a single sample, or if the denominators sum to 0.
    """
    ratio, residuals = linearise_ratio(numerators, denominators)
    if len(residuals) < 2 or not denominators.sum():
        return ratio, None
    margin = _compute_mean_margin(residuals)
    return ratio, [ratio - margin, ratio + margin]


def estimate_median(values: np.ndarray) -> Estimate:
    """Return the median and its interval from order statistics, which needs six values."""
    bounds = np.array(scipy.stats.quantile_test(values).confidence_interval())
    return float(np.median(values)), bounds.tolist() if np.isfinite(bounds).all() else None


def adjust_paired_differences(differences: np.ndarray) -> tuple[float, float]:
    """Return the mean of `differences` in [-1, 1] and its variance, after adding a -1 and a +1.

    With Bonett and Price's two added pairs, the variance is positive even if all pairs agree.
    """
    adjusted = np.append(differences, [-1.0, 1.0])
    return float(adjusted.mean()), float(adjusted.var() / len(adjusted))


def estimate_proportion_difference(flags: np.ndarray, baseline_flags: np.ndarray) -> Estimate:
    """Return the difference of two paired proportions, and its Bonett-Price interval."""
    differences = flags.astype(float) - baseline_flags
    centre, variance = adjust_paired_differences(differences)
    interval = scipy.stats.norm.interval(0.95, centre, np.sqrt(variance))
    return float(differences.mean()), np.clip(interval, -1, 1).tolist()


def _list_clipped_residuals(
    ratio: float, residuals: np.ndarray, maximum: float
) -> list[np.ndarray]:
    """Return the residuals of the clipped ratio for each case that its interval admits.

    They are `residuals` inside [0, `maximum`], and 0 outside, where the clipped ratio is constant.
    """
    margin = _compute_mean_margin(residuals)
    low, high = ratio - margin, ratio + margin
    cases = [(residuals, low <= maximum and high >= 0), (0 * residuals, low < 0 or high > maximum)]
    return [values for values, is_possible in cases if is_possible]


def estimate_ratio_difference(
    terms: np.ndarray, baseline_terms: np.ndarray, maximum: float = np.inf
) -> Estimate:
    """Return the difference of two paired ratios of sums, each clipped to [0, `maximum`].

    Each of the terms is (2, n): the numerators and the denominators.
    """
    linearised = [linearise_ratio(*values) for values in (terms, baseline_terms)]
    ratio, baseline_ratio = (np.clip(value, 0, maximum) for value, _ in linearised)
    difference = float(ratio - baseline_ratio)
    if terms.shape[1] < 2:
        return difference, None
    cases = itertools.product(*(_list_clipped_residuals(*pair, maximum) for pair in linearised))
    margin = max(_compute_mean_margin(first - second) for first, second in cases)
    return difference, [difference - margin, difference + margin] if margin else None


def estimate_median_difference(values: np.ndarray, baseline_values: np.ndarray) -> Estimate:
    """Return the difference of two paired medians, and its percentile bootstrap interval."""

    def subtract_medians(first: np.ndarray, second: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.median(first, axis) - np.median(second, axis)

    difference = float(subtract_medians(values, baseline_values))
    if len(values) < _MIN_MEDIAN_SAMPLE_COUNT:
        return difference, None
    low, high = scipy.stats.bootstrap(
        (values, baseline_values),
        subtract_medians,
        n_resamples=_RESAMPLE_COUNT,
        batch=_RESAMPLE_BATCH_SIZE,
        paired=True,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return difference, [float(low), float(high)] if low < high else None
