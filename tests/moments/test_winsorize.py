"""Caps on outliers. All data is generated."""

import numpy as np
import pandas as pd
import pytest

import cuped_sql as cs
from tests.support.checks import analyze, assert_matches_reference, assert_says, each_route


def buyers(n=2000, seed=0):
    """One in ten buys, and a few get refunds."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1, n)
    y = (rng.random(n) < 0.1) * (x + rng.normal(2, 2, n))
    return pd.DataFrame(
        {"variant": ["control", "new"] * (n // 2), "x": x, "y": y, "rare": (np.arange(n) % 301 == 0) * 1}
    )


def capped(rule, covariates=("x",)):
    return {"metrics": {"y": {"covariates": list(covariates), "winsorize": rule}}}


@each_route
@pytest.mark.parametrize(
    "rule",
    [
        0.99,
        {"lower": 0.005},
        {"lower": 0.005, "upper": 0.99},
        {"upper": 0.9, "nonzero": True},
        {"lower": 0.3, "upper": 0.9, "nonzero": True},
        {"upper": 0.99, "covariates": False},
    ],
    ids=str,
)
def test_each_rule(engine, route, rule):
    spec = capped(rule, ["x", "rare"])  # a cap would flatten `rare`, so it keeps its values
    rows = route(engine, buyers(), **spec)
    assert_matches_reference(rows, buyers(), **spec)
    assert "left out" not in rows[0]["notes"]


@each_route
def test_the_note_says_how_much_was_capped(engine, route):
    y = buyers().y.abs()
    [row] = route(engine, buyers().assign(y=y), **capped(0.95))
    excess = (y - y.quantile(0.95)).clip(lower=0)
    assert_says(
        row["notes"], f"y on {(excess > 0).sum()} rows, by {100 * excess.sum() / y.sum():.1f}% of its total"
    )


def test_a_whale_in_both_periods_does_not_undo_the_adjustment(engine):
    rng = np.random.default_rng(1)
    x = rng.normal(50, 10, 2000)
    data = buyers().assign(x=np.append(x[1:], 1e6), y=np.append((x + rng.normal(0, 7, 2000))[1:], 1e6))
    [row] = analyze(engine, data, **capped(0.99))
    assert row["variance_reduction"] == pytest.approx(100 / 149, abs=0.03)
    assert (
        analyze(engine, data, **capped({"upper": 0.99, "covariates": False}))[0]["variance_reduction"] < 0.01
    )


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        (0.01, ["winsorize", "flatten", "0.99", "lower: 0.01"]),
        ({"upper": 0.01}, ["winsorize.upper", "from 0.5"]),
        ({"lower": 0.9}, ["winsorize.lower", "below 0.5"]),
        ({"nonzero": True}, ["caps nothing"]),
        ({"uper": 0.9}, ["uper", "upper"]),
        (0.8, ["constant", "nonzero: true"]),
    ],
)
def test_a_rule_that_would_mislead_is_refused(duck, rule, parts):
    with pytest.raises(cs.CupedError) as error:
        analyze(duck, buyers().assign(y=lambda data: data.y.abs()), **capped(rule))
    assert_says(error.value, *parts)


def test_the_spec_keeps_its_form(duck):
    for rule in 0.99, {"lower": 0.01, "nonzero": True}:
        asked = cs.Experiment(source="units", metrics={"y": cs.Metric(winsorize=rule)})
        assert asked.to_dict()["metrics"]["y"] == {"winsorize": rule}
        assert cs.Experiment.from_dict(asked.to_dict()) == asked
