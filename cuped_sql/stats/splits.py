"""The sample-ratio test within each of many groups, and which of them a failed split lies in."""

import numpy as np
from scipy import special

from cuped_sql.stats.checks import STRAYS
from cuped_sql.stats.moments import Array, divide

LOCATING_LEVEL = 0.01  # for all the places that are searched together
LEAST_EXPECTED = 5  # units in each variant, below which Pearson's tail is too small
FITTING_ROUNDS = 20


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


def _fails_unevenly(counts: Array, weights: Array) -> float:
    """The p-value that each variant is over or under its plan by one factor, in every group and period."""
    fitted = _expected(counts, weights)
    for _ in range(FITTING_ROUNDS):  # iterative proportional fitting
        fitted = fitted * divide(counts.sum((0, 1)), fitted.sum((0, 1)))
        fitted = fitted * divide(counts.sum(2, keepdims=True), fitted.sum(2, keepdims=True))
    statistic = divide((counts - fitted) ** 2, np.where(weights > 0, fitted, STRAYS)).sum()
    df = (counts.sum(2) > 0).sum(0) @ ((weights > 0).sum(1) - 1) - (counts.shape[2] - 1)
    return float(special.chdtrc(df, statistic)) if df > 0 else 1.0


def groups_at_fault(counts: Array, weights: Array, searches: int, are_times: bool) -> list[int]:
    """The groups whose own split is off, worst first. `searches` counts the ways of grouping that are tried.

    A fault that is spread evenly shows in every large group and lies in none. So the groups must also
    differ from one another.
    """
    level, p_values = LOCATING_LEVEL / searches, sample_ratios(counts, weights)
    # Other groups are compared within each period, by holding them to the split that it really had.
    usual = weights if are_times else np.where(counts.sum((0, 2))[:, None] > 0, counts.sum(0), weights)
    if _fails_unevenly(counts, usual) >= level:
        return []
    planned = _expected(counts, weights).sum(1)
    is_large = np.where(planned > 0, planned, np.inf).min(1) >= LEAST_EXPECTED
    is_at_fault = is_large & (p_values * len(counts) < level)
    return [group for group in np.argsort(p_values, kind="stable").tolist() if is_at_fault[group]]
