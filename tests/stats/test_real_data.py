"""Published experiments and worked examples, against numbers from other programs."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from tests.support import reference
from tests.support.checks import analyze, assert_row, through_sql, with_nulls

ROOT = Path(__file__).parents[2]
OUTSIDE = ROOT.parent / "shared/data"  # data sets that may not be redistributed, with cases.json
CASES = json.loads((OUTSIDE / "cases.json").read_text()) if OUTSIDE.exists() else []
FIXTURES = {
    "nsw": ("treat", "re78", ["re74", "re75", "age", "educ"], None),
    "alo_star": ("sfsp", "gpa_year1", ["gpa0"], None),
    "thornton_hiv": ("any", "got", ["distvct", "age"], "villnum"),
    "mtcars": ("vs", "am", ["mpg"], None),
}


@cache
def complete_rows(path, *columns):
    return pd.read_csv(path)[[name for name in columns if name]].dropna()


@cache
def table_of(engine, path, *columns):
    return engine.load(with_nulls(complete_rows(path, *columns)))


def check_case(case, compute, se_types=None):
    """Hold `compute(path and columns, spec)`, which gives rows by variant, to every value of a case."""
    columns = OUTSIDE / case["file"], case["variant"], case["value"], case["per"], case["cluster"]
    metric = {key: case[key] for key in ("value", "per", "covariates") if case[key]}
    spec = {"variant": case["variant"], "control": case["control"], "metrics": {"y": metric}}
    tolerance = 1e-6 if case["name"].startswith("nist") else 1e-9
    first = next(iter(case["expected"].values()))
    methods = [(name, se) for name in first if not name.startswith("n_") for se in first[name]["std_error"]]
    methods = [(name, se) for name, se in methods if se_types is None or se in se_types]
    assert methods
    for estimator, se_type in methods:
        method = {"estimator": estimator, "se_type": se_type}
        method |= {"cluster": case["cluster"]} if se_type.startswith("cr") else {}
        rows = compute((*columns, *case["covariates"]), spec | method)
        assert set(rows) == set(case["expected"])
        for variant, expected in case["expected"].items():
            row, values, where = rows[variant], expected[estimator], (variant, estimator, se_type)
            se = values["std_error"][se_type]
            assert row["estimate"] == pytest.approx(values["estimate"], rel=tolerance, abs=tolerance * se), (
                where
            )
            wanted = {name: expected[name] for name in expected if name.startswith("n_")} | {"std_error": se}
            wanted |= {"df": values["df"][se_type]} if se_type in values.get("df", ()) else {}
            assert {name: row[name] for name in wanted} == pytest.approx(wanted, rel=tolerance, abs=0), where


each_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


@each_case
def test_the_row_level_reference_meets_the_case(case):
    def compute(columns, spec):
        return {key[-1]: row for key, row in reference.analyze(complete_rows(*columns), **spec).items()}

    check_case(case, compute)


@each_case
def test_analyze_meets_the_case(engine, case):
    def compute(columns, spec):
        return {row["variant"]: row for row in analyze(engine, table_of(engine, *columns), **spec)}

    check_case(case, compute)


@each_case
def test_the_standalone_query_meets_the_case(engine, case):
    def compute(columns, spec):
        return {row["variant"]: row for row in through_sql(engine, table_of(engine, *columns), **spec)}

    check_case(case, compute, se_types=["welch"])


def fixture(engine, name):
    variant, value, covariates, cluster = FIXTURES[name]
    columns = ROOT / f"fixtures/{name}.csv", variant, value, cluster, *covariates
    spec = {"variant": variant, "control": 0, "metrics": {value: {"covariates": covariates}}}
    return complete_rows(*columns), table_of(engine, *columns), spec


@pytest.mark.parametrize("estimator", ["unadjusted", "cuped", "lin"])
@pytest.mark.parametrize("name", FIXTURES)
def test_fixtures_equal_statsmodels(engine, name, estimator):
    variant, value, covariates, cluster = FIXTURES[name]
    data, table, spec = fixture(engine, name)
    treated, x = data[[variant]].to_numpy(), (data[covariates] - data[covariates].mean()).to_numpy()
    slopes = {"unadjusted": [], "cuped": [x], "lin": [x, x * treated]}[estimator]
    model = sm.OLS(data[value].to_numpy(), np.hstack([np.ones_like(treated), treated, *slopes]))
    fits = {"classical": model.fit()} | {f"hc{i}": model.fit(cov_type=f"HC{i}", use_t=True) for i in range(4)}
    if cluster:
        fits["cr1"] = model.fit(
            cov_type="cluster", cov_kwds={"groups": data[cluster].astype(int)}, use_t=True
        )
    for se_type, fit in fits.items():
        by = cluster if se_type == "cr1" else None
        [row] = analyze(engine, table, **spec, estimator=estimator, se_type=se_type, cluster=by)
        low, high = fit.conf_int()[1]
        assert_row(row, 1e-9, mean_control=fit.params[0], estimate=fit.params[1], std_error=fit.bse[1])
        assert_row(row, 1e-7, p_value=fit.pvalues[1], conf_low=low, conf_high=high)


@pytest.mark.parametrize("name", FIXTURES)
def test_unadjusted_is_welchs_t_test(engine, name):
    variant, value, *_ = FIXTURES[name]
    data, table, spec = fixture(engine, name)
    test = stats.ttest_ind(*(data[value][data[variant] == arm] for arm in (1, 0)), equal_var=False)
    [row] = analyze(engine, table, **spec, estimator="unadjusted", se_type="welch")
    assert_row(row, 1e-8, statistic=test.statistic, df=test.df, p_value=test.pvalue)


@pytest.mark.parametrize(
    ("estimator", "published"),
    [("unadjusted", (-0.036, 0.158)), ("cuped", (-0.083, 0.146)), ("lin", (-0.081, 0.146))],
)
def test_lins_published_table(engine, estimator, published):
    """Lin (2013), Table 2, as the tests of estimatr quote it."""
    _, table, spec = fixture(engine, "alo_star")
    [row] = analyze(engine, table, **spec, estimator=estimator, se_type="hc0")
    assert (round(row["estimate"], 3), round(row["std_error"], 3)) == published


def test_frisch_waugh_lovell(engine):
    rng = np.random.RandomState(321)
    noise = rng.normal(0, 5, 100)
    x, z = rng.multivariate_normal([0, 0], [[1, 0.1], [0.1, 1]], 100).T
    y = 1 + 1.2 * x + 0.8 * z + noise
    full = sm.OLS(y, sm.add_constant(np.column_stack([x, z]))).fit()
    partialled = sm.OLS(*(sm.OLS(column, sm.add_constant(z)).fit().resid for column in (y, x))).fit()
    assert [round(slope, 5) for slope in (full.params[1], partialled.params[0])] == [1.21274] * 2
    assert round(full.pvalues[1], 3) == 0.014
    # Two variants that each hold the whole sample leave the slope of x as it is.
    data = {"variant": ["control"] * 100 + ["copy"] * 100, "x": [*x, *x], "z": [*z, *z], "y": [*y, *y]}
    [row] = analyze(engine, data, metrics={"y": {"covariates": ["x", "z"]}})
    assert_row(row, 1e-10, theta=partialled.params[0])


def test_one_step_equals_three_steps(engine):
    rng = np.random.RandomState(321)
    pre_c, pre_t, noise_c, noise_t = (rng.lognormal(0, sigma, 1000) for sigma in (1, 1, 0.8, 0.8))
    variant = ["control"] * 1000 + ["treatment"] * 1000
    y = [*pre_c * (1 + noise_c), *pre_t * (1.12 + noise_t)]
    table = engine.load({"variant": variant, "x": [*pre_c, *pre_t], "y": y})
    [one_step] = analyze(engine, table, se_type="classical")
    assert_row(one_step, estimate=0.3157736, std_error=0.1270156, p_value=0.012996)
    assert_row(analyze(engine, table, estimator="three_step")[0], p_value=0.013003)
    assert_row(analyze(engine, table, estimator="unadjusted")[0], p_value=0.740571)


def test_mtcars_needs_the_full_models_degrees_of_freedom(engine):
    _, table, spec = fixture(engine, "mtcars")
    assert_row(analyze(engine, table, **spec, se_type="classical")[0], std_error=0.1816192, df=29)
