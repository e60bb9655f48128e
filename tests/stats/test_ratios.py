"""Ratios near 1, and ratios whose denominator few units hold. All data is generated."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulations.solve import by_moments
from tests.support.checks import T, analyze, assert_matches_reference, assert_no_result

FUNNEL = {
    "plain": {"value": "paid", "per": "cart"},
    "adjusted": {"value": "paid", "per": "cart", "covariates": ["x"]},
}
PER_ORDER = {"y": {"per": "orders", "covariates": ["x"]}}
RUNS = 4_000


def funnel():
    """Half have a cart. A tenth of control's carts are abandoned, and 2 of the small variant's 100."""
    row = np.arange(2_000)
    cart, is_new = row % 2, row >= 1_800
    paid = cart * (row // 2 % np.where(is_new, 50, 10) > 0)
    x = cart + np.random.default_rng(1).normal(0, 2, len(row))
    return {"variant": np.where(is_new, "new", "control"), "cart": cart, "paid": paid, "x": x, "day": row % 3}


def buyers(**counts):
    """100 units a variant, of which this many have an order."""
    rng = np.random.default_rng(2)
    orders = np.concatenate([np.arange(100) < count for count in counts.values()]).astype(int)
    data = {"variant": np.repeat(list(counts), 100), "orders": orders, "day": np.arange(len(orders)) % 3}
    return pd.DataFrame(data | {"y": orders * rng.normal(50, 10, len(orders)), "x": rng.random(len(orders))})


def worst_tail(rng, units, treated, has_per, value):
    """Among the experiments with no effect that get an estimate."""
    row = np.arange(RUNS * units)
    per = 1.0 * (rng.random(len(row)) < has_per)
    table = {"run": row // units, "variant": 1 * (row % units < treated), "count": np.ones(len(row))}
    found = by_moments(table | {"y": per * value(len(row)), "per": per})
    estimated = np.isfinite(found["conf_low"]).sum()
    return max((found["conf_low"] > 0).sum(), (found["conf_high"] < 0).sum()) / estimated


@pytest.mark.parametrize("keys", [{}, {"estimator": "lin"}, {"strata": ["day"]}], ids=str)
def test_a_rate_near_1_is_floored_though_its_columns_are_symmetric(engine, keys):
    rows = analyze(engine, funnel(), metrics=FUNNEL, **keys)
    assert_matches_reference(rows, funnel(), metrics=FUNNEL, **keys)
    textbook = analyze(engine, funnel(), metrics=FUNNEL, se_type="welch", **keys)
    assert all(row["std_error"] > 1.5 * each["std_error"] for row, each in zip(rows, textbook, strict=True))


def test_a_rate_near_1_holds_its_level_at_an_uneven_split():
    rng = np.random.default_rng(3)
    assert worst_tail(rng, 1_000, 100, 0.55, lambda rows: rng.random(rows) < 0.92) < 0.035


@pytest.mark.parametrize("expected_buyers", [4, 7, 15, 30])
def test_a_handful_of_buyers_hold_the_level(expected_buyers):
    rng = np.random.default_rng(4)
    assert worst_tail(rng, 200, 100, expected_buyers / 100, lambda rows: rng.normal(50, 10, rows)) < 0.035


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_buyers_give_no_estimate_unless_a_textbook_error_is_named(engine, count):
    data = buyers(control=30, new=count)
    [row] = analyze(engine, data, metrics=PER_ORDER)
    assert_no_result(row, "too_few_units")
    assert row["mean_treatment"] is None
    assert row["mean_control"] == pytest.approx(50, abs=5)
    textbook = analyze(engine, data, metrics=PER_ORDER, se_type="welch")
    assert_matches_reference(textbook, data, metrics=PER_ORDER, se_type="welch")


@pytest.mark.parametrize("strata", [[], ["day"]], ids=str)
def test_the_buyers_set_the_degrees_of_freedom(engine, strata):
    data = buyers(control=30, new=6)
    [row] = analyze(engine, data, metrics=PER_ORDER, strata=strata)
    assert_matches_reference([row], data, metrics=PER_ORDER, strata=strata)
    assert 5 < row["df"] < 7


def test_a_denominator_adjusted_to_nearly_0_gives_no_estimate(engine):
    data = buyers(control=50, new=10)
    data["x"] += 20 * data.orders + 11 * (data.variant == "new") + np.arange(len(data)) % 2
    [textbook] = analyze(engine, data, metrics=PER_ORDER, se_type="welch")
    assert textbook["status"] == "ok"
    assert_no_result(analyze(engine, data, metrics=PER_ORDER)[0], "too_few_units")


def test_a_small_table_keeps_its_estimate(engine):
    rows = analyze(engine, T, metrics={"y": {"per": "x"}})
    assert_matches_reference(rows, T, metrics={"y": {"per": "x"}})


def test_a_constant_denominator_costs_nothing(engine):
    ratio = analyze(engine, T | {"one": [1] * 8}, metrics={"y": {"per": "one"}})[0]
    mean = analyze(engine, T, metrics={"y": {}})[0]
    assert [ratio[name] for name in ("estimate", "df", "p_value")] == pytest.approx(
        [mean[name] for name in ("estimate", "df", "p_value")]
    )
