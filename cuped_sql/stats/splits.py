"""The sample-ratio test within each of many groups, and which of them a failed split lies in."""

import numpy as np
from scipy import special

from cuped_sql.stats.checks import STRAYS, same_split
from cuped_sql.stats.moments import Array, divide

LOCATING_LEVEL = 0.01  # for all the places that are searched together
LEAST_EXPECTED = 5  # units in each variant, below which Pearson's tail is too small


def _expected(counts: Array, weights: Array) -> Array:
    expected: Array = counts.sum(-1, keepdims=True) * weights / weights.sum(1, keepdims=True)
    return expected


def sample_ratios(counts: Array, weights: Array) -> Array:
    """[groups]: `checks.sample_ratio` of each group's counts [groups, periods, V]."""
    expected = _expected(counts, weights)
    statistic = divide((counts - expected) ** 2, np.where(weights > 0, expected, STRAYS)).sum((1, 2))
    df = (counts.sum(2) > 0) @ ((weights > 0).sum(1) - 1)
    p_values: Array = special.chdtrc(np.maximum(df, 1), statistic)
    return p_values


def groups_at_fault(counts: Array, weights: Array, searches: int) -> list[int]:
    """The groups whose own split is off, worst first. `searches` counts the ways of grouping that are tried.

    A fault that is spread evenly shows in every large group and lies in none, so the groups must also
    differ from one another.
    """
    level, (groups, periods, variants) = LOCATING_LEVEL / searches, counts.shape
    by_period = counts.reshape(-1, variants)
    has_units = by_period.sum(1) > 0
    period = np.tile(np.arange(periods), groups)[has_units]
    # Groups that share no period, such as the days of a schedule, are each held to the plan alone.
    has_peers = np.bincount(period, minlength=periods) > 1
    is_alone = ~((counts.sum(2) > 0) & has_peers).any(1) & (groups > 1)
    differ = same_split(by_period[has_units], period) < level
    planned = _expected(counts, weights).sum(1)
    is_large = np.where(planned > 0, planned, np.inf).min(1) >= LEAST_EXPECTED
    p_values = sample_ratios(counts, weights)
    is_at_fault = (differ | is_alone) & is_large & (p_values * groups < level)
    return [group for group in np.argsort(p_values, kind="stable").tolist() if is_at_fault[group]]
