"""The heterogeneity test: Cochran's Q where segment values are large, and its error rate where not."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.regression.linear_model import WLS

from cuped_sql.stats.checks import heterogeneity

RUNS = 4_000
THIN = {
    "all_small": [4] * 12,
    "a_few_tiny": [100] * 4 + [2, 2, 3],
    "many_modest": [10] * 100,
}


def welch_tests(sizes, runs, first_effect=0):
    """Estimates, errors and df [runs, values] from normal data, with `sizes` units in each variant."""
    random, tests = np.random.default_rng(0), []
    for index, size in enumerate(sizes):
        control, treatment = random.normal(size=(2, size, runs))
        treatment += first_effect if index == 0 else 0
        test = stats.ttest_ind(treatment, control, equal_var=False)
        estimate = treatment.mean(0) - control.mean(0)
        tests.append([estimate, estimate / test.statistic, test.df])
    return np.transpose(tests, (1, 2, 0))


def p_values(sizes, estimate, error, df):
    run = np.arange(len(estimate)).repeat(len(sizes))
    size = np.tile(sizes, len(estimate)) / 2
    return heterogeneity(estimate.ravel(), error.ravel(), df.ravel(), size, run)[:: len(sizes)]


def cochran(estimate, error):
    """Q is the residual sum of squares about the precision-weighted mean."""
    q = WLS(estimate, np.ones_like(estimate), weights=error**-2).fit().ssr
    return stats.chi2.sf(q, len(estimate) - 1)


def test_large_values_get_cochrans_q():
    sizes = [40, 300, 80, 1000]
    estimate, error, df = welch_tests(sizes, 20, first_effect=0.4)
    expected = list(map(cochran, estimate, error))
    assert p_values(sizes, estimate, error, df) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("sizes", THIN.values(), ids=THIN)
def test_thin_values_hold_the_error_rate_that_cochrans_q_does_not(sizes):
    estimate, error, df = welch_tests(sizes, RUNS)
    assert 0.02 < np.mean(p_values(sizes, estimate, error, df) < 0.05) < 0.06
    assert np.mean(np.array(list(map(cochran, estimate[:500], error[:500]))) < 0.05) > 0.1


def test_tiny_values_do_not_hide_a_large_ones_effect():
    sizes = THIN["a_few_tiny"]
    assert np.mean(p_values(sizes, *welch_tests(sizes, 500, first_effect=0.8)) < 0.05) > 0.9
