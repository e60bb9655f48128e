"""Tests of the experiment itself, rather than of one effect."""

import numpy as np
from scipy import special

from cuped_sql.stats.decisions import two_sided
from cuped_sql.stats.moments import Array, Moments, divide, whiten
from cuped_sql.stats.variance import Variance

THIN_BIAS = 0.2  # values are thin once t's tails alone add this many standard deviations to Cochran's Q
PRIOR_DF = 10  # the weight of the typical variance in a thin value's own
LEAST_DF_ABOVE_2 = 0.5  # up to 2 degrees of freedom t has no variance


def _chi_square(statistic: Array, df: Array) -> Array:
    return np.where(df > 0, special.chdtrc(np.maximum(df, 1), statistic), np.nan)


def sample_ratio(counts: Array, weights: Array) -> float:
    expected = counts.sum() * weights / weights.sum()
    return float(special.chdtrc(len(counts) - 1, ((counts - expected) ** 2 / expected).sum()))


def balance(moments: Moments) -> Array:
    """[B, V - 1]: Wald test that a variant's covariate means equal the control's.

    The covariance is the pair's as one group, which is exact under randomisation. A small variant's own
    would be 0 for each rare level that it happens to lack.
    """
    pairs, x = moments.pairs(), moments.x
    both, n = pairs.pooled, pairs.n
    whitener = whiten(both.scatter[:, 0, x, x], both.noise[:, 0, x])
    difference = pairs.centre[:, 1, x] - pairs.centre[:, 0, x]
    scale = divide(n.prod(1) * (n.sum(1) - 1), n.sum(1))
    statistic = ((whitener @ difference[..., None]) ** 2).sum((1, 2)) * scale
    df = np.where(n.min(1) > 1, whitener.any(-1).sum(-1), 0)
    return _chi_square(statistic, df).reshape(len(moments.n), -1)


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
