"""Tests of the experiment itself, rather than of one effect."""

import numpy as np
from scipy import special

from cuped_sql.stats.decisions import two_sided
from cuped_sql.stats.moments import Array, Moments, divide, sum_by, whiten
from cuped_sql.stats.variance import Variance

OWN_SPREAD = 0.25  # how much of a smaller variant's own covariance the balance test adds
STRAYS = 0.5  # the units expected in a variant that is switched off, as clocks are never quite in step
THIN_BIAS = 0.2  # values are thin once t's tails alone add this many standard deviations to Cochran's Q
PRIOR_DF = 10  # the weight of the typical variance in a thin value's own
LEAST_DF_ABOVE_2 = 0.5  # up to 2 degrees of freedom t has no variance


def _chi_square(statistic: Array, df: Array) -> Array:
    return np.where(df > 0, special.chdtrc(np.maximum(df, 1), statistic), np.nan)


def sample_ratio(counts: Array, weights: Array) -> float:
    """Pearson's test of counts [periods, V] against each period's planned weights."""
    totals = counts.sum(1, keepdims=True)
    expected = totals * weights / weights.sum(1, keepdims=True)
    statistic = divide((counts - expected) ** 2, np.where(weights > 0, expected, STRAYS)).sum()
    df = ((weights > 0).sum(1) - 1) @ (totals[:, 0] > 0)
    return float(special.chdtrc(max(df, 1), statistic))


def same_split(counts: Array, period: Array) -> float:
    """The test that counts [strata, V] are split alike within each period, or NaN if none has two.

    Where counts are small, Pearson's statistic rejects too often at uneven splits, and the likelihood
    ratio at even ones. The smaller of them does at neither.
    """
    by_period = sum_by(period, counts, int(period.max()) + 1)
    expected = counts.sum(1, keepdims=True) * divide(by_period, by_period.sum(1, keepdims=True))[period]
    pearson = divide((counts - expected) ** 2, expected).sum()
    likelihood_ratio = 2 * special.xlogy(counts, divide(counts, expected)).sum()
    df = np.maximum(np.bincount(period) - 1, 0) @ ((by_period > 0).sum(1) - 1)
    return float(_chi_square(np.maximum(min(pearson, likelihood_ratio), 0), df))


def sharpest_change(counts: Array, period: Array) -> int:
    """The row of counts [strata, V] from which on the split differs most from before in its period."""
    totals = sum_by(period, counts, int(period.max()) + 1)
    earlier = counts.cumsum(0) - counts - (totals.cumsum(0) - totals)[period]
    before, units = earlier.sum(1, keepdims=True), totals.sum(1, keepdims=True)[period]
    shares = totals[period] / units
    variance = shares * (1 - shares) * before * (1 - before / units)
    return int(np.where(counts > 0, divide((earlier - before * shares) ** 2, variance), 0).max(1).argmax())


def balance(moments: Moments) -> Array:
    """[B, V - 1]: Wald test that a variant's covariate means equal the control's.

    The covariance is the pair's as one group, which is exact under randomisation. A small variant's own
    would be 0 for each rare level that it happens to lack. But one outlier or rare level that it happens to
    hold would fail the test, so some of its own is added, and none at an even split.
    """
    return np.hstack([_balance(pairs).reshape(len(moments.n), -1) for pairs in moments.pairs_in_chunks()])


def _balance(pairs: Moments) -> Array:
    x, n, size = pairs.x, pairs.n, pairs.effective_n
    difference = pairs.centre[:, 1, x] - pairs.centre[:, 0, x]
    scale = divide(size.prod(1), size.sum(1)) * (n.sum(1) - 1)
    smallness = np.maximum(divide(1, size) - divide(1, n[:, ::-1]), 0)
    weight = OWN_SPREAD * scale[:, None] * divide(smallness, pairs.df)
    scatter = pairs.randomised_scatter[:, 0] + (weight[..., None, None] * pairs.error_scatter).sum(1)
    whitener = whiten(scatter[:, x, x], pairs.pooled.noise[:, 0, x])
    statistic = ((whitener @ difference[..., None]) ** 2).sum((1, 2)) * scale
    df = np.where(n.min(1) > 1, whitener.any(-1).sum(-1), 0)
    return _chi_square(statistic, df)


def prediction_balance(moments: Moments, slope: Array, variance: Variance) -> Array:
    """[B, V - 1]: t-test that the mean of slope . x is the control's. Clusters may be few."""
    predicted = (moments.centre[..., moments.x] @ slope[..., None])[..., 0]
    testable = variance.effect > 0
    if variance.clusters is not None:
        testable &= np.minimum(variance.clusters, variance.clusters[:, :1]) > 1
    statistic = (predicted - predicted[:, :1]) / np.sqrt(np.where(testable, variance.effect, np.nan))
    return two_sided(statistic, variance.df)[:, 1:]


def heterogeneity(estimate: Array, std_error: Array, df: Array, size: Array, group: Array) -> Array:
    """Per estimate, Cochran's Q test that all those in its group are of one effect. NaNs take no part.

    `size` is 1 / (1 / n_control + 1 / n_treatment).
    """
    used = np.isfinite(std_error)

    def total(values: Array) -> Array:
        return np.bincount(group, np.where(used, values, 0))[group]

    # A squared t exceeds a squared normal by about 2 / df, and thin values can reject on that alone. Then
    # the deviations are put on the normal scale, about a centre that an underestimated error cannot drag.
    count, variance = total(np.ones_like(size)), std_error**2
    thin = total(2 / np.maximum(df - 2, LEAST_DF_ABOVE_2)) > THIN_BIAS * np.sqrt(2 * count)
    typical = divide(total(df * variance * size), total(df) * size)
    weight = 1 / np.where(thin, (df * variance + PRIOR_DF * typical) / (df + PRIOR_DF), variance)
    deviation = (estimate - divide(total(weight * estimate), total(weight))) / std_error
    deviation[thin] = special.ndtri(special.stdtr(df[thin], -np.abs(deviation[thin])))
    return _chi_square(total(deviation**2), count - 1)
