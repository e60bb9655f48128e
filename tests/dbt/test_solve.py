"""The solve exists twice. Here every column from SQL is held to Python's."""

import numpy as np
import pytest

from cuped_sql.analysis import analyze_source
from cuped_sql.sources import source_of
from tests.dbt.solved import assert_equal_rows, in_sql, same_as_python
from tests.stats.test_ratios import FUNNEL, PER_ORDER, buyers, funnel
from tests.stats.test_real_data import FIXTURES, OUTSIDE, ROOT, each_case, table_of
from tests.support.checks import (
    AS_T,
    T,
    assert_no_result,
    assert_row,
    assert_says,
    experiment,
    shop_table,
    through_sql,
)

METRICS = {
    "y": {"covariates": ["x"]},
    "orders": {},
    "dropped": {"value": "y_gaps", "missing": "drop", "covariates": ["x_gaps", "pre_orders_gaps"]},
    "zeroed": {"value": "y_gaps", "missing": "zero", "covariates": ["pre_orders_gaps"], "winsorize": 0.9},
    "ratio": {"value": "y", "per": "orders", "covariates": ["x_gaps", "pre_orders"], "winsorize": 0.95},
    "plain_ratio": {"value": "y_gaps", "per": "orders_gaps", "missing": "drop"},
}
X, Y = np.array(T["x"], float), np.array(T["y"], float)


@pytest.mark.parametrize(
    "options",
    [
        {"segments": ["country", "platform"], "allocation": {"control": 9, "a": 6, "b": 5}, "name": "shop"},
        {"segments": ["country"], "se_type": "classical", "correction": "bh", "alpha": 0.001},
        {"estimator": "unadjusted", "correction": "bonferroni", "planned_units": 500, "unit": "user_id"},
    ],
    ids=["welch", "classical", "unadjusted"],
)
def test_every_option(engine, options):
    rows = same_as_python(engine, shop_table(engine), metrics=METRICS, variant="variant_gaps", **options)
    assert {row["status"] for row in rows} == {"ok"}


def test_thin_segments_get_the_same_statuses_and_heterogeneity(engine):
    thin = {"sql": f"{engine.quote('user_id')} % 61"}
    metrics = {name: METRICS[name] for name in ("y", "dropped", "ratio")}
    rows = same_as_python(engine, shop_table(engine), metrics=metrics, segments=["store", thin], rel=1e-6)
    assert {"ok", "too_few_units", "no_control"} <= {row["status"] for row in rows}


def test_five_covariates_with_gaps_and_twins(engine):
    rng = np.random.default_rng(1)
    x = rng.normal(3, 1, (5, 200))
    x[4] = x[0] - 2 * x[1]
    data = {"variant": rng.choice(["control", "a"], 200), "y": x.sum(0) + rng.normal(size=200)}
    new, other = rng.random((2, 200)) < 0.2
    gaps = [new, new, other, new & other, new]
    data |= {f"x{i}": np.where(gaps[i], None, x[i].astype(object)) for i in range(5)}
    [row] = same_as_python(engine, data, metrics={"y": {"covariates": [f"x{i}" for i in range(5)]}})
    assert "x4 left out" in row["notes"]


def test_awkward_columns(engine):
    """Each metric is the pencil table, changed in one way."""
    columns = {
        "far": (Y + 1e9, X + 1e9),
        "units": (Y * 1e9, X * 1e-9),
        "huge": (Y * 1e100, X * 1e100),
        "tiny": (Y * 1e-100, X * 1e-100),
        "gaps": (Y, [None, *X[1:-1], None]),
        "zeros": (Y, X * 0),
        "constant": (Y, X * 0 + 5.4),
        "absent": (Y, [None] * 8),
        "by_variant": (Y, [0.1] * 4 + [0.7] * 4),
        "negative": (Y - 20, X),
        "no_baseline": (Y - 5.9, X),
        "silent": (Y * 0, X),
        "exact": (0.3 * X + 0.1, X),
        "still_control": (np.where(np.arange(8) < 4, 0, Y), X * 0),
        "boolean": (Y > 6, X > 2),
        "overflowing": ((Y * 10_000).astype(int), (X * 10_000).astype(int)),
    }
    data = T | {"twice": 2 * X + 1, "none": [0] * 4 + [1, 2, 1, 3]}
    metrics = {"y": {"covariates": ["x", "twice"]}, "per_none": {"value": "y", "per": "none"}}
    for name, (y, x) in columns.items():
        data |= {f"y_{name}": y, f"x_{name}": x}
        metrics[name] = {"value": f"y_{name}", "covariates": [f"x_{name}"]}
    types = {"y": "real", "x": "decimal(18,2)", "y_overflowing": "integer", "x_overflowing": "integer"}
    rows = {row["metric"]: row for row in same_as_python(engine, data, types, metrics=metrics)}
    assert_row(rows["y"], **AS_T)
    assert_row(rows["far"], **AS_T)
    assert_row(rows["gaps"], estimate=4.5, std_error=1.680154)
    assert_row(rows["negative"], rel_estimate=0.191489)
    assert_row(rows["no_baseline"], estimate=2.7, rel_estimate=None)
    statuses = [rows[name]["status"] for name in ("silent", "exact", "per_none")]
    assert statuses == ["no_variance", "no_variance", "zero_denominator"]


def test_a_variant_with_one_row_and_one_far_from_the_rest(engine):
    data = {
        "variant": [*T["variant"], "alone", "far", "far", "far"],
        "x": [*T["x"], 3, 1, 2, 4],
        "y": [*T["y"], 4, 1e12, 1e12 + 1, 1e12 + 3],
    }
    rows = same_as_python(engine, data, metrics={"y": {}})
    assert [row["status"] for row in rows] == ["too_few_units", "out_of_range", "ok"]


def test_covariates_that_go_with_the_variant_are_left_out_whole(engine):
    rng = np.random.default_rng(4)
    arm, (x, u, v, noise) = np.arange(40) % 2, rng.normal(size=(4, 40))
    data = {"variant": np.array(["control", "a"])[arm], "y": x + u + v + noise, "x": x}
    data |= {"u": np.where(arm, None, u), "v": np.where(arm, None, v), "up": x + arm, "down": x - arm}
    table = engine.load(data)
    [alone] = same_as_python(engine, table, metrics={"y": {"covariates": ["u"]}})
    assert_row(alone, estimate=alone["estimate_unadjusted"], theta=None)
    metrics = {"y": {"covariates": ["u", "x", "v"]}, "x": {"value": "y", "covariates": ["x", "up"]}}
    gaps, shifted = same_as_python(engine, table, metrics=metrics)
    assert "u, v left out" in gaps["notes"]
    assert "up left out" in shifted["notes"]
    [tangled] = in_sql(engine, table, metrics={"y": {"covariates": ["x", "up", "down"]}})
    assert_no_result(tangled, "confounded")


def test_a_small_variant_that_does_not_vary(engine):
    rng = np.random.default_rng(5)
    small, (x, noise) = np.arange(50) < 8, rng.normal(size=(2, 50))
    y = np.where(small, 9, 10 + x + noise)
    data = {"variant": np.where(small, "small", "large"), "x": x, "y": y, "n": 1 + small}
    table, metrics = engine.load(data), {"y": {"covariates": ["x"]}, "r": {"value": "y", "per": "n"}}
    for control in "small", "large":
        for row in same_as_python(engine, table, control=control, metrics=metrics):
            assert "given the other's variance" in row["notes"]


@pytest.mark.parametrize("strata", [[], ["day"]], ids=str)
def test_a_rate_near_1_is_floored(engine, strata):
    rows = same_as_python(engine, funnel(), metrics=FUNNEL, strata=strata)
    assert all("variance_floor" in row["note_codes"] for row in rows)


@pytest.mark.parametrize("strata", [[], ["day"]], ids=str)
def test_a_handful_of_buyers(engine, strata):
    table = engine.load(buyers(control=30, none=0, one=1, six=6, two=2))
    rows = same_as_python(engine, table, metrics=PER_ORDER, strata=strata)
    assert [row["status"] for row in rows] == ["zero_denominator", "too_few_units", "ok", "too_few_units"]
    rows = same_as_python(engine, table, metrics=PER_ORDER, strata=strata, control="two")
    assert {row["status"] for row in rows} == {"zero_denominator", "too_few_units"}


def test_nothing_underflows(engine):
    rng = np.random.default_rng(2)
    noise = rng.normal(size=(3, 60))
    arm = np.arange(60) % 2
    data = {
        "variant": np.array(["control", "a"])[arm],
        "certain": 1e4 * arm + noise[0],
        "specks": np.where(arm, noise[1], 1e-120 * noise[1]),
        "dust": np.where(np.arange(60) % 3, noise[2], 1e-200),
        "half": np.arange(60) // 30,
    }
    metrics = {
        "certain": {"covariates": ["specks", "dust"]},
        "specks": {"covariates": ["certain"]},
        "dust": {"covariates": ["specks"]},
    }
    rows = same_as_python(engine, data, metrics=metrics, segments=["half"], rel=1e-6, python=through_sql)
    assert rows[0]["statistic"] > 1e4


def test_a_segment_of_tiny_values_does_not_underflow(engine):
    y, x = np.random.default_rng(2).normal(size=(2, 60))
    data = {"variant": ["control", "a"] * 30, "y": np.where(np.arange(60) < 50, y, 1e-200 * y), "x": x}
    metrics, last = {"y": {"covariates": ["x"]}}, np.arange(60) // 50
    rows = same_as_python(
        engine, data | {"last": last}, metrics=metrics, segments=["last"], python=through_sql
    )
    assert [row["status"] == "ok" for row in rows] == [True, True, False]


def test_notes_have_their_numbers(engine):
    y = np.random.default_rng(3).gamma(2, size=1300)
    data = {
        "variant": ["control", "a"] * 50 + [None] * 1200,
        "y": [2000, *np.where(y > 1, 1000.5, y)[1:]],
        "x": [None, *y[1:]],
    }
    [row] = same_as_python(engine, data, metrics={"y": {"winsorize": 0.9, "covariates": ["x"]}})
    assert row["note_codes"] == "null_variant,capped,capped_share,null_covariate"
    assert_says(
        row["notes"],
        "1200 rows with a NULL variant left out; y capped at 1000.5; the caps change y on 1 row,",
        "x is NULL on 1 row,",
    )


@pytest.mark.parametrize(
    ("options", "running", "verdicts"),
    [
        ({}, False, {"better", "worse", "borderline", "unclear", "no_estimate"}),
        ({"planned_units": 300, "correction": "bh"}, True, {"better", "worse", "unclear", "no_estimate"}),
        ({"allocation": {"control": 1, "a": 1, "b": 9}}, False, {"withheld", "no_estimate"}),
    ],
    ids=["finished", "running", "withheld"],
)
def test_verdicts(engine, options, running, verdicts):
    metrics = {"y": {"covariates": ["x"]}, "cost": {"value": "y", "covariates": ["x"], "better": "lower"}}
    spec = {"metrics": metrics | {"none": {"value": {"sql": "0"}}}, "segments": ["store"], **options}
    rows = in_sql(engine, shop_table(engine), running=running, **spec)
    source = source_of(experiment(shop_table(engine), **spec), None)
    assert_equal_rows(rows, analyze_source(source, engine.connection, repeated_look=running).to_dicts())
    assert verdicts <= {row["verdict"] for row in rows}


@pytest.mark.parametrize(
    ("labels", "kind", "control"),
    [((0, 1), "decimal(18,2)", 0), (("False", "True"), "text", False), ((False, True), "boolean", False)],
)
def test_control_and_allocation_match_by_meaning(engine, labels, kind, control):
    data = T | {"variant": [labels[0]] * 4 + [labels[1]] * 4}
    allocation = {control: 3, type(control)(1): 1, "never_seen": 0.5}
    [row] = same_as_python(engine, data, {"variant": kind}, control=control, allocation=allocation)
    assert_row(row, **AS_T)


def test_text_stays_text(engine):
    odd = 'O\'Brien 50% :off a\\b {{ x }} {0} "q" --\n*/'
    data = {"variant": [odd] * 4 + ["{% if %}"] * 4, "y": T["y"], "it's {x}": [None, *T["x"][1:]]}
    spec = {"name": odd, "control": odd, "allocation": {odd: 1, "{% if %}": 1}}
    metrics = {odd: {"value": "y", "covariates": ["it's {x}"]}}
    [row] = same_as_python(engine, data, metrics=metrics, **spec)
    assert (row["experiment"], row["metric"], row["control"], row["status"]) == (odd, odd, odd, "ok")


@pytest.mark.parametrize("name", FIXTURES)
def test_published_experiments(engine, name):
    variant, value, covariates, _ = FIXTURES[name]
    table = table_of(engine, ROOT / f"fixtures/{name}.csv", variant, value, *covariates)
    same_as_python(engine, table, variant=variant, control=0, metrics={value: {"covariates": covariates}})


@each_case
def test_outside_cases(engine, case):
    columns = case["variant"], case["value"], case["per"], case["cluster"], *case["covariates"]
    metric = {key: case[key] for key in ("value", "per", "covariates") if case[key]}
    spec = {"variant": case["variant"], "control": case["control"], "metrics": {"y": metric}}
    same_as_python(engine, table_of(engine, OUTSIDE / case["file"], *columns), **spec)
