"""`power` allows for corrections, looks and guardrails. Its answers are held to statsmodels and to draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.power import TTestIndPower

import cuped_sql as cs
from tests.jobs.made import command, save
from tests.support.checks import assert_row, assert_says

N = 4000
FINAL_ALPHA = 0.05 / 1.4**0.5
RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=N)
PAST = pd.DataFrame({"x": X, "y": 10 + RANDOM.normal(0, 3, N), "z": 2 + 3 * X + RANDOM.normal(size=N)})
PAST = PAST.assign(negative=-PAST.z, flat=1)
Y = {"value": "y"}
NINE = {f"y{i}": Y for i in range(9)}


@pytest.fixture
def plan(duck):
    table = duck.load(PAST)

    def plan(metrics, end=None, spec=None, **goal):
        asked = {"source": {"table": table, "end": end}, "metrics": metrics, **(spec or {})}
        return cs.power(cs.Experiment.from_dict(asked), duck.connection, **goal)

    return plan


def t_test_power(lift, per_variant, level, values=PAST.y):
    return TTestIndPower().power(lift * values.mean() / values.std(), per_variant, level)


@pytest.mark.parametrize(
    ("metrics", "spec", "end", "level"),
    [
        (NINE, {}, None, 0.05 / 9),
        (NINE, {"correction": "none"}, None, 0.05),
        (NINE, {"allocation": {"control": 1, "a": 1, "b": 1}}, None, 0.05 / 18),
        (NINE | {"y0": Y | {"role": "primary"}}, {}, None, 0.05),
        (NINE | {"y1": Y | {"role": "primary"}}, {}, "2062-01-01", FINAL_ALPHA / 8),
        ({"y": {}}, {}, "2062-01-01", FINAL_ALPHA),
    ],
)
def test_the_level_is_that_of_the_verdict(plan, metrics, spec, end, level):
    row = plan(metrics, end, spec, rel_effect=0.02).rows[0]
    per_variant = row["units"] / len(spec.get("allocation", "ab"))
    assert t_test_power(0.02, per_variant, level) == pytest.approx(0.8, abs=0.002)
    assert_row(row, 1e-9, level=level, alpha=0.05, days=None)


def test_one_look_keeps_alpha_and_planned_units_move_the_final_level(plan):
    assert plan({"y": {}}, "2062-01-01", daily_looks=False).rows[0]["level"] == 0.05
    [row] = plan({"y": {}}, "2062-01-01", {"planned_units": 500}, rel_effect=0.02)
    level = 0.05 * max((1 + 0.4 * row["units"] / 500) ** -0.5, 0.45)
    assert t_test_power(0.02, row["units"] / 2, level) == pytest.approx(0.8, abs=0.002)


def test_mde_serves_where_no_effect_is_given(plan):
    metrics = {"y": {"mde": 0.03}, "z": {}}
    with_mde, without = plan(metrics)
    assert t_test_power(0.03, with_mde["units"] / 2, 0.025) == pytest.approx(0.8, abs=0.002)
    assert without["units"] == N
    assert_row(plan(metrics, units=900).rows[0], 0.005, power=t_test_power(0.03, 450, 0.025))
    assert_row(plan(metrics, rel_effect=0.01).rows[0], 1e-9, rel_effect=0.01)
    least = plan(metrics, units=900, power=0.9).rows[0]["rel_effect"]
    assert t_test_power(least, 450, 0.025) == pytest.approx(0.9, abs=0.002)


def test_dropped_rows_count_among_the_units(plan):
    metrics = {"gappy": {"value": {"sql": "case when x > 0.7 then y end"}, "missing": "drop"}}
    [row] = plan(metrics, rel_effect=0.02)
    kept = PAST.y[PAST.x > 0.7]
    assert t_test_power(0.02, row["units"] / 2 * len(kept) / N, 0.05, kept) == pytest.approx(0.8, abs=0.002)


def share_safe(column, better, margin, units, runs=4000):
    """Of resampled experiments, by the test behind Fieller's interval."""
    rows = np.random.default_rng(0).integers(N, size=(runs, 2, units // 2))
    slope = np.polyfit(PAST.x, PAST[column], 1)[0]
    y, x = PAST[column].to_numpy()[rows], PAST.x.to_numpy()[rows]
    control, treatment = (y.mean(2) - slope * (x.mean(2) - x.mean((1, 2))[:, None])).T
    headroom = (treatment - control) * (1 if better == "higher" else -1) + margin * abs(control)
    return (headroom > stats.norm.isf(0.025) * headroom.std()).mean()


@pytest.mark.parametrize(("column", "better"), [("z", "higher"), ("z", "lower"), ("negative", "higher")])
def test_a_guardrail_is_planned_to_be_safe(plan, column, better):
    guardrail = {"role": "guardrail", "margin": 0.15, "better": better, "covariates": ["x"]}
    metrics = {column: guardrail, "y": {"role": "guardrail", "margin": 0.1}}
    row = plan(metrics, rel_effect=0.01).rows[0]
    assert_row(row, 1e-9, rel_effect=0.15, level=0.05)
    assert share_safe(column, better, 0.15, row["units"]) == pytest.approx(0.8, abs=0.025)
    assert_row(plan(metrics, units=row["units"], power=0.8).rows[0], 0.01, rel_effect=0.15)


def test_shipping_needs_the_primary_and_every_guardrail(plan):
    guardrail = Y | {"role": "guardrail", "margin": 0.02}
    metrics = {"y": {"role": "primary", "mde": 0.02}, "a": guardrail, "b": guardrail, "z": {}}
    table = plan(metrics)
    units = table.rows[0]["ship_units"]
    assert [row["ship_units"] for row in table] == [units, None, None, None]
    assert_says(" ".join(repr(table).split()), f"chance to ship is 80% with {units:,} units")
    at_units = plan(metrics, units=units).rows
    assert at_units[0]["power"] == pytest.approx(t_test_power(0.02, units / 2, 0.05), abs=0.002)
    assert np.prod([row["power"] for row in at_units[:3]]) == pytest.approx(0.8, abs=0.002)
    assert at_units[0]["ship_power"] == pytest.approx(0.8, abs=0.002)


@pytest.mark.parametrize(
    "metrics",
    [
        {"y": {"role": "primary"}},
        {"y": {"role": "primary", "mde": 0.02}, "flat": {"role": "guardrail", "margin": 0.1}},
    ],
)
def test_no_chance_to_ship_without_an_effect_or_a_guardrail_that_can_be_safe(plan, metrics):
    table = plan(metrics)
    assert_row(table.rows[0], status="ok", ship_units=None, ship_power=None)
    assert ("flat (no variance)" if "flat" in metrics else "needs its mde") in table.summary


def test_the_command_closes_with_the_decision(tmp_path):
    PAST.to_csv(tmp_path / "past.csv", index=False)
    metrics = "metrics: {y: {role: primary, mde: 0.02}}"
    spec = save(tmp_path / "a.yml", f"source: {{file: {tmp_path / 'past.csv'}}}\n{metrics}")
    assert "chance to ship is 80%" in " ".join(command(f"power {spec}").stdout.split())
    assert len(command(f"power {spec} --one-look --format csv").stdout.splitlines()) == 2
