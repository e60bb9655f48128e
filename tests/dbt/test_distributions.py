"""SQL's numerical integrals against SciPy, over far more of their range than data sets reach."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from cuped_sql.warehouse.render import Dialect

UNUSED = """
    status n_t n_c mean_t mean_c unit_size theta unused_covariates borrowed_variance covariance
    floor_factor control_variance plain_estimate plain_error
"""


@pytest.mark.parametrize("alpha", [1e-9, 0.05, 0.9])
def test_tails_and_quantiles(engine, alpha):
    grid = list(product([0.1, 0.5, 1, 2.5, 10, 300, 1e6, 1e10], [0, 1e-5, 0.3, 1.96, 6, 25]))
    df, t = np.array(grid).T
    tested = np.ceil(np.minimum(df, 20_000))
    wald = stats.chi2.isf(np.exp(-t * t / 2), tested)
    table = engine.load({"effect": t, "df": df, "wald_df": tested, "wald": wald, "fit": range(len(t))})
    ones = ", ".join(f"1 as {name}" for name in [*UNUSED.split(), "effect_error", "target"])
    ctes = Dialect(engine.name).distribution_ctes(
        {"segments": []},
        {"alpha": alpha, "planned": []},
        {"carried": "notes", "comparison": "fit", "covariates": [2]},
    )
    rows = engine.rows(
        f"with cuped_effects as (select *, {ones}, 1 as treatment, 1 as notes from {table}), {ctes} "
        f"select p_value, critical, balance_p_value from cuped_tested order by fit"
    )
    p_value, critical, chi_square = np.array(rows, float).T
    assert p_value == pytest.approx(2 * stats.t.sf(t, df), rel=1e-6, abs=0)
    assert critical == pytest.approx(stats.t.isf(alpha / 2, df), rel=1e-6)
    assert chi_square == pytest.approx(stats.chi2.sf(wald, tested), rel=1e-6, abs=0)
