"""`power` against statsmodels, and `aa_test` on data whose false-positive rate is known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind
from statsmodels.stats.power import TTestIndPower

import cuped_sql as cs
from tests.support.checks import assert_finite, assert_row, experiment

N = 4000
NO_VARIANT = {"variant": None, "control": None}


@cache
def past():
    rng = np.random.default_rng(3)
    x, store = rng.normal(size=N), np.arange(N) % 200
    data = {"id": np.arange(N), "store": store, "x": x, "y": 10 + 2 * x + rng.normal(size=N)}
    data["by_store"] = data["y"] + rng.normal(size=200)[store]
    data["orders"] = 1 + rng.poisson(2, N)
    return pd.DataFrame(data | {"skewed": rng.lognormal(0, 2, N), "flat": 7})


@cache
def past_table(engine):
    return engine.load(past())


def ask(function, engine, spec=None, **goal):
    """Rows from `power` or `aa_test` on the past data."""
    asked = experiment(past_table(engine), **NO_VARIANT | (spec or {}))
    return function(asked, engine.connection, **goal).to_dicts()


def deviations():
    """Of y after the regression on x, and of y itself."""
    residuals = past().y - np.polyval(np.polyfit(past().x, past().y, 1), past().x)
    return {"": residuals.std(ddof=2), "_unadjusted": past().y.std()}


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_units_effect_and_power_equal_statsmodels(engine, share):
    spec = {"allocation": {"control": 1 - share, "new": share}, "alpha": 0.02}
    [needed] = ask(cs.power, engine, spec, rel_effect=0.01, power=0.9)
    [detectable] = ask(cs.power, engine, spec, units=5000)
    [achieved] = ask(cs.power, engine, spec, effect=0.1, units=5000)
    for suffix, deviation in deviations().items():

        def power(effect, units, deviation=deviation):
            return TTestIndPower().power(effect / deviation, units * share, 0.02, (1 - share) / share)

        assert power(0.01 * past().y.mean(), needed[f"units{suffix}"]) == pytest.approx(0.9, abs=0.003)
        assert power(detectable[f"effect{suffix}"], 5000) == pytest.approx(0.8, abs=0.003)
        assert power(0.1, 5000) == pytest.approx(achieved[f"power{suffix}"], abs=0.003)
    assert_row(detectable, 1e-9, mean=past().y.mean(), rel_effect=detectable["effect"] / past().y.mean())


def test_a_third_variant_takes_its_share_of_the_units(duck):
    [two] = ask(cs.power, duck, rel_effect=0.01)
    spec = {"allocation": {"control": 1, "a": 1, "b": 1}, "correction": "none"}
    [three] = ask(cs.power, duck, spec, rel_effect=0.01)
    assert three["units"] == pytest.approx(1.5 * two["units"], abs=2)


def test_power_of_a_ratio_uses_the_delta_method(engine):
    [row] = ask(cs.power, engine, {"metrics": {"y": {"per": "orders"}}}, rel_effect=0.02, units=9000)
    ratio = past().y.sum() / past().orders.sum()
    deviation = (past().y - ratio * past().orders).std() / past().orders.mean()
    assert_row(row, 2e-3, mean=ratio, power=TTestIndPower().power(0.02 * ratio / deviation, 4500, 0.05))


def test_power_with_clusters_is_that_of_their_means(engine):
    [row] = ask(cs.power, engine, {"metrics": {"by_store": {}}, "cluster": "store"}, effect=0.4, units=N)
    deviation = past().groupby("store").by_store.mean().std()
    assert_row(row, 2e-3, power=TTestIndPower().power(0.4 / deviation, 100, 0.05))


@pytest.mark.parametrize(
    ("function", "goal"), [(cs.power, {"rel_effect": 0.01}), (cs.aa_test, {"splits": 200})]
)
def test_a_real_experiment_is_planned_from_its_control_alone(engine, function, goal):
    treated = past().assign(id=past().id + N, variant="new", y=past().skewed + 1000)
    table = engine.load(pd.concat([past().assign(variant="control"), treated]))
    [row] = function(experiment(table, unit="id"), engine.connection, **goal)
    [expected] = ask(function, engine, {"unit": "id"}, **goal)
    assert_row(row, 1e-9, **{name: value for name, value in expected.items() if name != "notes"})
    assert '"control"' in row["notes"]


def test_a_constant_metric_gets_a_status(engine):
    spec = {"metrics": {"flat": {}, "y": {}}}
    planned, tested = ask(cs.power, engine, spec, rel_effect=0.01), ask(cs.aa_test, engine, spec, splits=50)
    assert_finite(planned + tested)
    assert_row(planned[0], status="no_variance", units=None)
    assert_row(tested[0], status="untestable", false_positive_rate=None)
    assert planned[1]["units"] > 0
    assert tested[1]["splits"] == 50


@pytest.mark.parametrize(
    ("function", "goal", "place"),
    [
        (cs.power, {"rel_effect": 0}, "rel_effect"),
        (cs.power, {"rel_effect": "1%"}, "rel_effect"),
        (cs.power, {"rel_effect": 0.01, "effect": 1}, "effect"),
        (cs.power, {"rel_effect": 0.01, "power": 80}, "power"),
        (cs.power, {"rel_effect": 0.01, "power": 0.8, "units": 100}, "power"),
        (cs.power, {"units": 0}, "units"),
        (cs.power, {"days": 7}, "only raw tables"),
        (cs.power, {"days": 7, "units": 100}, "either days or units"),
        (cs.aa_test, {"splits": 0}, "splits"),
        (cs.aa_test, {"splits": 10**9}, "splits"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(duck, function, goal, place):
    with pytest.raises(cs.SpecError, match=place):
        ask(function, duck, **goal)


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"unit": "id", "estimator": "lin", "allocation": {"control": 8, "new": 2}},
        {"unit": "id", "metrics": {"y": {"per": "orders", "covariates": ["x"]}}},
        {"cluster": "store", "metrics": {"by_store": {"covariates": ["x"]}}},
    ],
    ids=["rows", "lin", "ratio", "clusters"],
)
def test_a_sound_analysis_has_about_5_percent_false_positives(engine, spec):
    [row] = ask(cs.aa_test, engine, spec)
    assert row["false_positive_rate"] == pytest.approx(0.05, abs=0.015)
    assert row["conf_low"] < row["false_positive_rate"] < row["conf_high"]
    assert_row(row, units=N, splits=2000)


def test_a_skewed_metric_at_an_uneven_split_is_caught_and_a_cap_cures_it(engine):
    metrics = {"skewed": {}, "capped": {"value": "skewed", "winsorize": 0.8}}
    spec = {"metrics": metrics, "unit": "id", "allocation": {"control": 9, "new": 1}}
    skewed, capped = ask(cs.aa_test, engine, spec | {"se_type": "welch"})
    assert skewed["status"] == "too_many"
    assert skewed["false_fall_rate"] > 0.05 > 0.015 > skewed["false_rise_rate"]
    assert skewed["false_fall_rate"] + skewed["false_rise_rate"] == skewed["false_positive_rate"]
    floored, _ = ask(cs.aa_test, engine, spec)
    assert max(floored["false_fall_rate"], floored["false_rise_rate"]) < 0.035
    assert "winsorize" in skewed["notes"]
    assert capped["false_positive_rate"] == pytest.approx(0.05, abs=0.015)

    # The same rate, from splitting the rows themselves.
    shuffled = np.random.default_rng(0).permuted(np.tile(past().skewed, (2000, 1)), axis=1)
    p_values = ttest_ind(shuffled[:, : N // 10], shuffled[:, N // 10 :], axis=1, equal_var=False).pvalue
    assert skewed["false_positive_rate"] == pytest.approx((p_values < 0.05).mean(), abs=0.03)


def test_the_seed_decides_the_splits(engine):
    def rate(seed):
        return ask(cs.aa_test, engine, {"unit": "id"}, seed=seed)[0]["false_positive_rate"]

    assert rate(1) == rate(1)
    assert len({rate(seed) for seed in range(3)}) > 1


def test_too_few_units_to_split():
    with pytest.raises(cs.DataError, match="too few"):
        cs.aa_test(experiment(past()[:3], **NO_VARIANT))
