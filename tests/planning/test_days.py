"""Days, from `power` and in `days_remaining`, against experiments that then run for that long."""

from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pytest
from scipy import stats

import cuped_sql as cs
from benchmarks.simulations import planning as simulated
from benchmarks.simulations.planning import SCENARIOS, day, load, spec
from cuped_sql.stats import forecast

WINDOW, STEADY, SLOWING, PROJECTED, RAMPED = SCENARIOS[:5]
FINAL_CRITICAL = stats.norm.isf(0.05 / 1.4**0.5 / 2)
SHOP = Path(__file__).parents[2] / "examples" / "shop"


@pytest.fixture
def connection():
    with duckdb.connect() as connection:
        yield connection


def plan(connection, scenario, keys=None, **goal):
    load(connection, scenario, scenario.past_days, 0, seed=0)
    return cs.power(replace(spec(scenario, scenario.past_days), **keys or {}), connection, **goal).rows[0]


def fresh(connection, scenario, days, keys=None):
    """The power that the standard errors of some new experiments imply, and their size."""
    rows = []
    for seed in range(1, 5):
        load(connection, scenario, days, scenario.gain, seed)
        rows += cs.analyze(replace(spec(scenario, days), **keys or {}), connection).rows
    deviate = np.mean([scenario.gain * row["mean_control"] / row["std_error"] for row in rows])
    units = np.mean([row["assigned_control"] + row["assigned_treatment"] for row in rows])
    return stats.norm.cdf(deviate - FINAL_CRITICAL), units


@pytest.mark.parametrize("scenario", [WINDOW, STEADY, SLOWING, PROJECTED, RAMPED], ids=lambda each: each.name)
def test_an_experiment_of_the_planned_length_has_the_power(connection, scenario):
    row = plan(connection, scenario)
    power, units = fresh(connection, scenario, row["days"])
    assert power == pytest.approx(0.82, abs=0.05)
    assert row["units_enrolled"] == pytest.approx(units, rel=0.1 if scenario is PROJECTED else 0.03)
    assert ("projection" in row["notes"]) == (scenario is PROJECTED)


def test_days_are_the_fewest_that_reach_the_power(connection):
    days = plan(connection, STEADY)["days"]
    assert (
        plan(connection, STEADY, days=days - 1)["power"] < 0.8 <= plan(connection, STEADY, days=days)["power"]
    )


def test_days_need_no_strata(connection):
    keys = {"strata": []}
    power, _ = fresh(connection, SLOWING, 14, keys)
    assert plan(connection, SLOWING, keys, days=14)["power"] == pytest.approx(power, abs=0.04)


def test_an_absolute_effect_builds_up_with_an_open_ended_total(connection):
    relative = plan(connection, STEADY)
    assert plan(connection, STEADY, effect=relative["effect"])["days"] == relative["days"]


def test_open_windows_do_not_raise_the_units(connection):
    half_open = replace(WINDOW, past_days=14)
    assert plan(connection, half_open)["units"] == pytest.approx(plan(connection, WINDOW)["units"], rel=0.15)


def test_a_window_that_has_not_closed_gives_no_power(connection):
    assert plan(connection, WINDOW, days=5)["status"] == "too_few_units"


def test_no_days_if_enrolment_ends_too_soon(connection):
    row = plan(connection, replace(WINDOW, source={"enrol_until": day(10)}))
    assert (row["status"], row["days"]) == ("ok", None)
    assert "no number of days" in row["notes"]


@pytest.mark.parametrize("scenario", [WINDOW, STEADY, SLOWING], ids=lambda each: each.name)
def test_days_remaining_agrees_with_the_plan(connection, scenario):
    days = plan(connection, scenario)["days"]
    most = 1.25 if scenario.slows else 1.1  # a projection of slowing enrolment errs on the long side
    assert 0.95 * days <= simulated.foreseen(connection, scenario, 14, runs=5) <= most * days


def test_enrolment_slows_as_it_has_and_weekends_are_no_trend():
    age = np.arange(42) + 0.5
    assert forecast.future_enrolment(1e5 / age[:28], 14) == pytest.approx(1e5 / age[28:], rel=0.03)
    weeks = np.tile([900.0] * 5 + [200] * 2, 2)
    assert forecast.future_enrolment(weeks, 3) == pytest.approx([700] * 3)
    assert forecast.future_enrolment(np.array([50, 50, np.nan, 50]), 1) == [50]


def test_the_shop_is_planned_as_it_turns_out(connection):
    connection.execute((SHOP / "tables.sql").read_text())
    experiment = replace(cs.Experiment.from_yaml(SHOP / "checkout.yml"), segments=())
    planned = cs.power(experiment, connection, days=28, power=0.8)
    for row, result in zip(planned, cs.analyze(experiment, connection), strict=True):
        error = row["effect"] / (stats.norm.isf(row["level"] / 2) + stats.norm.ppf(0.8))
        assert error == pytest.approx(result["std_error"], rel=0.2 if result["quantile"] else 0.1)
        assert row["mean"] == pytest.approx(result["mean_control"], rel=0.02)
    assert all(row["splits"] == 100 for row in cs.aa_test(experiment, connection, splits=100))
