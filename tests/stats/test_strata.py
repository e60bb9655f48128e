"""Traffic ramps and blocked designs. All data is generated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import cuped_sql as cs
from cuped_sql import limits
from tests.support import reference
from tests.support.checks import (
    analyze,
    assert_no_result,
    assert_row,
    assert_same,
    assert_says,
    each_route,
    experiment,
    through_sql,
)

PLAIN = {"metrics": {"y": {}}}


def two_weeks():
    """The split goes from 90/10 to 50/50 while conversion falls from 30% to 10%. There is no effect."""
    cells = [(1, "control", 1800, 540), (1, "new", 200, 60), (2, "control", 1000, 100), (2, "new", 1000, 100)]
    rows = [(week, arm, int(i < sales)) for week, arm, n, sales in cells for i in range(n)]
    return pd.DataFrame(rows, columns=["week", "variant", "y"])


def ramp(n=600, days=12, seed=0):
    """The last day has only one variant, and the first has one unit."""
    rng = np.random.default_rng(seed)
    day = np.append(rng.integers(1, days, n - 1), 0)
    treated = (rng.random(n) < 0.1 + 0.5 * day / days) | (day == days - 1)
    x = rng.gamma(2, 2, n) + day
    y = 40 - 2 * day + x + 3 * treated + rng.normal(0, 1 + days - day)
    variant = np.where(treated, "new", "control")
    return pd.DataFrame({"day": day, "variant": variant, "x": x, "y": y, "store": rng.integers(0, 30, n)})


@each_route
def test_a_ramp_with_no_effect_reads_zero(engine, route):
    [row] = route(engine, two_weeks(), strata=["week"], **PLAIN)
    assert_row(row, estimate=0, rel_estimate=0, verdict="unclear", srm_p_value=None)
    assert_row(row, mean_control=(180 * 0.3 + 500 * 0.1) / 680, n_control=2800, n_treatment=1200)
    assert "changes most at 2" in row["notes"]


def test_one_allocation_fails_if_the_split_differs_by_stratum(engine):
    spec = PLAIN | {"allocation": {"control": 70, "new": 30}}
    assert analyze(engine, two_weeks(), **spec)[0]["srm_p_value"] == 1
    [row] = analyze(engine, two_weeks(), strata=["week"], **spec)
    pearson = stats.chi2_contingency([[1800, 200], [1000, 1000]], correction=False).pvalue
    assert_row(row, 1e-8, srm_p_value=pearson, verdict="withheld", withheld_because="sample_ratio")
    assert "schedule" in row["notes"]


@pytest.mark.parametrize("estimator", ["cuped", "unadjusted"])
@pytest.mark.parametrize("se_type", ["classical", "hc0", "hc1", "cr1"])
def test_it_is_the_regression_with_a_dummy_per_stratum(engine, estimator, se_type):
    data = ramp()
    covariance = {"cov_type": {"classical": "nonrobust", "cr1": "cluster"}.get(se_type, se_type.upper())}
    cluster = "store" if se_type == "cr1" else None
    if cluster:
        covariance["cov_kwds"] = {"groups": data.store}
    fit = smf.ols("y ~ variant + C(day)" + " + x" * (estimator == "cuped"), data).fit(
        **covariance, use_t=True
    )
    [row] = analyze(engine, data, strata=["day"], estimator=estimator, se_type=se_type, cluster=cluster)
    term = "variant[T.new]"
    assert_row(row, 1e-8, estimate=fit.params[term], std_error=fit.bse[term], p_value=fit.pvalues[term])
    alone = data.groupby("day").filter(lambda day: day.variant.nunique() == 1)
    assert f"{len(alone)} units in strata with only one variant" in row["notes"]


def test_matched_pairs_give_the_paired_t_test(engine):
    rng = np.random.default_rng(1)
    y = rng.normal(0, 10, (40, 1)) + rng.normal([0, 0.5], 1, (40, 2))
    data = {
        "pair": np.arange(80) // 2,
        "variant": ["control", "new"] * 40,
        "y": y.ravel(),
        "id": np.arange(80),
    }
    paired = stats.ttest_rel(y[:, 1], y[:, 0])
    for cluster in None, "id":
        [row] = analyze(engine, pd.DataFrame(data), strata=["pair"], cluster=cluster, **PLAIN)
        assert_row(row, 1e-8, statistic=paired.statistic, df=39, p_value=paired.pvalue)


def test_cr2_is_close_to_exact_for_clusters_that_span_the_strata(engine):
    data = ramp(1500)
    data = data.assign(variant=np.where(data.store < 12, "new", "control"), y=data.y + 5 * np.sin(data.store))
    spec = {"strata": ["day"], "cluster": "store", "se_type": "cr2"}
    [row] = analyze(engine, data, **spec)
    [exact] = reference.analyze(
        data, variant="variant", control="control", metrics={"y": {"covariates": ["x"]}}, **spec
    ).values()
    assert_row(row, 1e-8, estimate=exact["estimate"])
    assert_row(row, 0.01, std_error=exact["std_error"], df=exact["df"])


def test_cr1_allows_for_the_strata_where_it_stands_in(duck, monkeypatch):
    rng = np.random.default_rng(2)
    store = np.arange(1600) // 4
    y = rng.normal(0, 1, 400)[store] + rng.normal(0, 1, 1600)
    data = pd.DataFrame(
        {"store": store, "pair": store // 2, "variant": np.where(store % 2, "new", "control"), "y": y}
    )
    spec = PLAIN | {"strata": ["pair"], "cluster": "store"}
    [exact] = analyze(duck, data, **spec)
    monkeypatch.setattr(limits, "CR2_CLUSTERS", 100)
    for route in analyze, through_sql:
        [row] = route(duck, data, **spec)
        assert_row(row, 0.01, se_type="cr1", std_error=exact["std_error"], df=exact["df"])


def test_one_stratum_changes_nothing(engine):
    data = ramp().assign(day=7)
    assert_same(analyze(engine, data, strata=["day"]), analyze(engine, data))


def test_several_columns_and_their_gaps_make_one_stratum(engine):
    data = ramp().assign(half=lambda data: [None if each < 15 else "b" for each in data.store])
    joined = data.assign(both=data.day * 2 + (data.store < 15))
    rows = analyze(engine, data.astype(object).where(data.notna(), None), strata=["day", "half"])
    assert_same(rows, analyze(engine, joined.drop(columns="half"), strata=["both"]), ignore=["notes"])


def test_a_covariate_that_the_strata_absorb_leaves_the_others_alone(engine):
    data = ramp().assign(weekend=lambda data: (data.day % 7 > 4) * 1)
    [row] = analyze(engine, data, strata=["day"], metrics={"y": {"covariates": ["x", "weekend"]}})
    [without] = analyze(engine, data, strata=["day"])
    assert_row(row, 1e-8, **{name: without[name] for name in ("estimate", "std_error", "balance_p_value")})
    assert "weekend left out" in row["notes"]


def test_balance_is_tested_within_strata(engine):
    assert analyze(engine, ramp(3000, seed=1))[0]["withheld_because"] == "balance"
    assert_row(
        analyze(engine, ramp(3000, seed=1), strata=["day"])[0], verdict="better", withheld_because=None
    )


@pytest.mark.parametrize(("shared", "status"), [(0, "no_control"), (1, "too_few_units")])
def test_variants_that_barely_meet_have_no_estimate(engine, shared, status):
    data = ramp().assign(day=lambda data: (data.variant == "new") * 1)
    data.loc[data.index[data.variant == "new"][:shared], "day"] = 0
    [row] = analyze(engine, data, strata=["day"])
    assert_no_result(row, status)


def test_power_uses_the_variance_within_strata(engine):
    data = ramp(2000)
    [row] = cs.power(experiment(engine.load(data), strata=["day"], **PLAIN), engine.connection, units=10**7)
    within = smf.ols("y ~ C(day)", data[data.variant == "control"]).fit().mse_resid
    assert row["effect"] == pytest.approx(
        stats.norm.ppf([0.975, 0.8]).sum() * np.sqrt(4 * within / 10**7), 1e-4
    )


def test_moments_of_other_strata_are_refused(duck):
    table = duck.load(ramp())
    rows = duck.dicts(cs.to_sql(experiment(table, strata=["day"])))
    assert_same(cs.from_moments(experiment(table), rows).to_dicts(), analyze(duck, table, strata=["day"]))
    with pytest.raises(cs.SpecError) as error:
        cs.from_moments(experiment(table, strata=[]), rows)
    assert_says(error.value, "strata", '"day"', '"none"')


SCHEDULE = [
    {"from": "2026-03-01", "weights": {"control": 90, "new": 10}},
    {"from": "2026-03-02 12:00", "weights": {"control": 50, "new": 50}},
]


def timed():
    """`two_weeks`, with the columns of raw tables' units. The second split starts at noon."""
    data = two_weeks()
    hours = np.where(data.week == 1, np.arange(len(data)) % 36, 36 + np.arange(len(data)) % 12)
    time = pd.Timestamp("2026-03-01") + pd.to_timedelta(
        np.random.default_rng(0).permutation(2000).tolist() * 2, "s"
    )
    time += pd.to_timedelta(hours, "h")
    return {
        **data.to_dict("list"),
        "cuped_local_time": time.to_pydatetime().tolist(),
        "cuped_assigned_on": time.date.tolist(),
    }


@each_route
def test_a_schedule_cuts_a_day_in_two(engine, route):
    data = timed()
    if route is through_sql:  # with no connection, `to_sql` cannot see a table's columns
        asked = experiment(engine.load(data), allocation=SCHEDULE, **PLAIN)
        [row] = cs.from_moments(asked, engine.dicts(cs.to_sql(asked, connection=engine.connection)))
    else:
        [row] = route(engine, data, allocation=SCHEDULE, **PLAIN)
    fit = smf.ols(
        "y ~ variant + C(week.astype(str) + cuped_assigned_on)",
        pd.DataFrame(data).astype({"cuped_assigned_on": str}),
    ).fit()
    assert_row(row, estimate=fit.params["variant[T.new]"], srm_p_value=1, verdict="unclear", notes=None)


def test_a_schedule_sums_pearson_over_its_periods(engine):
    wrong = [
        SCHEDULE[0] | {"weights": {"control": 89, "new": 11}},
        SCHEDULE[1] | {"weights": {"control": 51, "new": 49}},
    ]
    [row] = analyze(engine, timed(), allocation=wrong, **PLAIN)
    statistic = stats.chisquare([1800, 200, 1000, 1000], [1780, 220, 1020, 980]).statistic
    assert_row(row, 1e-8, srm_p_value=stats.chi2.sf(statistic, 2))


def test_units_in_a_variant_that_is_switched_off_fail_the_schedule(engine):
    off = [SCHEDULE[0] | {"weights": {"control": 100, "new": 0}}, SCHEDULE[1]]
    assert analyze(engine, timed(), allocation=off, **PLAIN)[0]["withheld_because"] == "sample_ratio"


@pytest.mark.parametrize(
    ("keys", "parts"),
    [
        ({"allocation": SCHEDULE}, ["allocation", "time of assignment"]),
        ({"allocation": SCHEDULE[::-1]}, ["allocation[1].from", "in order"]),
        ({"allocation": SCHEDULE, "strata": []}, ["strata", "bias"]),
        ({"allocation": SCHEDULE, "cluster": "store"}, ["allocation", "clusters"]),
        ({"allocation": [SCHEDULE[0] | {"from": "March"}]}, ["allocation[0].from", "2026-03-08 14:30"]),
        ({"allocation": [SCHEDULE[0] | {"from": "2026-03-01T00:00+01:00"}]}, ["offset"]),
        ({"allocation": [SCHEDULE[0] | {"weights": {"control": 0, "new": 0}}]}, ["weights", "all 0"]),
        ({"strata": ["variant"]}, ["strata[0]", "nothing to compare"]),
        ({"strata": ["days"]}, ["strata[0]", '"day"']),
    ],
)
def test_a_faulty_design_is_refused(duck, keys, parts):
    with pytest.raises(cs.SpecError) as error:
        analyze(duck, ramp(), **keys)
    assert_says(error.value, *parts)
