"""Small data sets and assertions that many tests share."""

import math
from functools import cache
from numbers import Real

import numpy as np
import pandas as pd
import pytest

import cuped_sql as cs
from tests.support import reference

T = {
    "user_id": [1, 2, 3, 4, 5, 6, 7, 8],
    "variant": ["control"] * 4 + ["treatment"] * 4,
    "x": [1, 2, 3, 4, 2, 3, 4, 5],
    "y": [2, 5, 5, 8, 7, 8, 11, 12],
}
"""Eight users, few enough to check with a pencil."""

AS_T = {"estimate": 2.7, "std_error": 0.558570, "df": 4.355670, "p_value": 0.006796, "theta": 1.8}
SPEC = {"variant": "variant", "control": "control", "metrics": {"y": {"covariates": ["x"]}}}


def experiment(source, **spec):
    """The experiment on T's columns, with any of its keys replaced."""
    return cs.Experiment.from_dict({"source": source, **SPEC, **spec})


def analyze(engine, data, types=None, **spec):
    """Result rows from `analyze`. `data` is columns to load, or the name of a table."""
    table = data if isinstance(data, str) else engine.load(data, types)
    return cs.analyze(experiment(table, **spec), engine.connection).to_dicts()


def through_query(engine, data, types=None, **spec):
    """The same with a query as the source, which `analyze` cannot sample before it scans."""
    table = data if isinstance(data, str) else engine.load(data, types)
    return cs.analyze(experiment({"query": f"select * from {table}"}, **spec), engine.connection).to_dicts()


def through_sql(engine, data, types=None, **spec):
    """The same from `to_sql` and `from_moments`."""
    asked = experiment(data if isinstance(data, str) else engine.load(data, types), **spec)
    return cs.from_moments(asked, engine.dicts(cs.to_sql(asked, dialect=engine.name))).to_dicts()


def each_route(test):
    """Run a test with each way to result rows as its `route`."""
    return pytest.mark.parametrize("route", [analyze, through_query, through_sql])(test)


@cache
def shop_table(engine):
    return engine.load(shop())


def shop(n=480, seed=0):
    """Generated users in three unequal variants with unlike slopes and noise. `*_gaps` columns hold NULLs."""
    rng = np.random.default_rng(seed)
    arm = rng.choice(3, n, p=[0.45, 0.3, 0.25])
    store = rng.choice(24, n, p=np.arange(6, 30) / np.arange(6, 30).sum())
    country = rng.choice(3, n)
    x, pre_orders = rng.gamma(3, 4, n), rng.poisson(3, n)
    y = 5 + arm + country + (0.8 + 0.2 * arm) * x + rng.normal(0, 2, 24)[store] + rng.normal(0, 2 + arm, n)
    data = {
        "user_id": np.arange(n),
        "variant": np.array(["control", "a", "b"])[arm],
        "store": store,
        "region": store // 8,
        "country": np.array(["de", "fr", None])[country],
        "platform": rng.choice(["app", "web"], n),
        "x": x,
        "pre_orders": pre_orders,
        "y": y,
        "orders": 1 + rng.poisson(0.6 * pre_orders),
    }
    for name, share in ("x", 0.25), ("pre_orders", 0.2), ("y", 0.1), ("orders", 0.05), ("variant", 0.03):
        data[f"{name}_gaps"] = np.where(rng.random(n) < share, None, data[name].astype(object))
    return {name: values.tolist() for name, values in data.items()}


def with_nulls(frame):
    """A pandas frame with None, which loads as NULL, in place of NaN."""
    return frame.astype(object).where(pd.notna(frame), None)


def keyed(rows):
    by_key = {(row["metric"], row["segment"], row["segment_value"], row["variant"]): row for row in rows}
    assert len(by_key) == len(rows)
    return by_key


def differences(row, expected, rel, margin):
    """Each column of `expected` that `row` does not match, as (got, expected)."""

    def same(got, wanted):
        if isinstance(got, Real) and isinstance(wanted, Real):
            return math.isclose(got, wanted, rel_tol=rel, abs_tol=margin)
        return got == wanted

    return {name: (row[name], wanted) for name, wanted in expected.items() if not same(row[name], wanted)}


def assert_row(row, rel=0, **expected):
    """The named columns equal these values: to six decimals, or within `rel`."""
    wrong = differences(row, expected, rel, 0 if rel else 1e-6)
    assert not wrong, f"(got, expected): {wrong}"


def assert_same(rows, expected, rel=1e-8, ignore=()):
    """`rows` has the same keys as `expected` (rows, or rows by key), and each of their values."""
    ignore = [*ignore, "metric_hash"]  # it tells two sources of the same rows apart
    got, expected = keyed(rows), expected if isinstance(expected, dict) else keyed(expected)
    assert set(got) == set(expected)
    for key, row in expected.items():
        wrong = differences(got[key], {name: row[name] for name in row if name not in ignore}, rel, rel / 100)
        assert not wrong, f"{key} (got, expected): {wrong}"


def assert_matches_reference(rows, data, rel=1e-8, **spec):
    assert_same(rows, reference.analyze(data, **SPEC | spec), rel)


def assert_finite(rows):
    for row in rows:
        assert all(math.isfinite(value) for value in row.values() if isinstance(value, float)), row


def assert_no_result(row, *statuses):
    assert row["status"] in statuses
    assert_finite([row])
    empty = "estimate std_error statistic p_value p_value_adj conf_low conf_high rel_estimate p_value_seq"
    assert {name: row[name] for name in empty.split()} == dict.fromkeys(empty.split())


def assert_says(message, *parts):
    assert [part for part in parts if part not in str(message)] == [], str(message)
