"""A quick version of benchmarks/simulations, with each target widened for the fewer runs."""

import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulations import alarms, data, tails
from benchmarks.simulations.solve import COLUMNS, by_analyze, by_moments, tables
from benchmarks.simulations.two_sided import ERROR_RATES, peeking, power_simulation, significant
from cuped_sql import limits

RUNS = 2_500
MOST_IN_A_TAIL = 0.04
BY_TAIL = {f"{title}: {each.name}": each for title, settings in tails.TAILS.items() for each in settings}
TARGETED = {each.setting: each for each in ERROR_RATES if each.target}
CONTRASTS = {each.setting: each for each in ERROR_RATES if not each.target and each.count is significant}


def name(setting):
    return setting.name


def test_the_runs_are_enough_to_fail_at_5_percent_in_a_tail():
    assert stats.binom.sf(MOST_IN_A_TAIL * RUNS, RUNS, 0.05) > 0.98


@pytest.mark.parametrize("setting", BY_TAIL.values(), ids=BY_TAIL)
def test_each_tail(setting):
    if not setting.has_data:
        pytest.skip("needs the Hillstrom data")
    [rates] = setting.rates(RUNS, old=[False])
    assert rates.max() <= MOST_IN_A_TAIL
    if setting in tails.RAMP_LIFTS:
        assert 1 - rates.sum() <= tails.COVERAGE[1]


@pytest.mark.parametrize(
    "setting",
    [each for each in tails.RAMPS + tails.SKEWED if "/10" in each.name or "% to" in each.name],
    ids=name,
)
def test_welch_without_strata_fails_the_same_test(setting):
    if not setting.has_data:
        pytest.skip("needs the Hillstrom data")
    assert setting.rates(RUNS, old=[True]).max() > MOST_IN_A_TAIL


@pytest.mark.parametrize(
    ("design", "outcome", "options"),
    [
        (data.ramp(700, 0.1, 0.9), data.revenue_per_order, {}),
        (data.split(1_000, 0.1, 0.1), data.repeat_revenue, {"estimator": "lin"}),
        (data.split(5_000, 0.1), data.churn(0.02), {"planned_units": 5_000}),
        (data.split(2_000, 0.1), data.revenue(), {"se_type": "welch"}),
        (data.clusters(50, 0.1, strata=5, across=True), data.normal(), {}),
    ],
    ids=["ratio under a ramp", "three variants", "churn", "welch", "clusters"],
)
def test_the_quick_route_equals_analyze(design, outcome, options):
    [table] = tables(design, outcome, 20)
    quick, whole = by_moments(table, segment=True, **options), by_analyze(table, **options)
    for column in COLUMNS:
        np.testing.assert_allclose(quick[column], whole[column], rtol=1e-6, err_msg=column)


def test_the_quick_stand_in_equals_the_warehouses(monkeypatch):
    monkeypatch.setattr(limits, "CR2_CLUSTERS", 10)
    [table] = tables(data.clusters(200, 0.1), data.revenue(), 20)
    quick, whole = by_moments(table, stand_in=True), by_analyze(table)
    np.testing.assert_allclose(quick["conf_low"], whole["conf_low"], rtol=1e-6)


@pytest.mark.parametrize("setting", [tails.power(100, 0.1), tails.power(300, 0.1)], ids=name)
def test_the_floor_costs_normal_data_little_power(setting):
    new, old = setting.rates(10_000)[:, 1]
    assert old - new <= tails.MOST_POWER_LOST


@pytest.mark.parametrize("design", ["99/1, 2,000 units", "99/1, 14,000 units in daily strata"])
@pytest.mark.parametrize("covariates", alarms.COVARIATES)
def test_sound_experiments_pass_the_balance_test(design, covariates):
    rate = alarms.balance_alarms(alarms.DESIGNS[design], alarms.COVARIATES[covariates], RUNS)
    assert rate <= alarms.MOST_FALSE_ALARMS


def test_sound_clustered_experiments_pass_the_balance_test():
    assert alarms.balance_alarms(data.clusters(200, 0.1), data.levels(0.01), 500) <= alarms.MOST_FALSE_ALARMS


@pytest.mark.parametrize("share", alarms.SHARES)
def test_thin_days_pass_the_same_split_test(share):
    assert alarms.split_alarms(share, 90, 3, RUNS) <= alarms.MOST_FALSE_ALARMS


def assert_on_target(simulation):
    runs = 200 if simulation.count is peeking else 1000
    low, high = simulation.target
    margin = 2 * math.sqrt(high * (1 - high) / runs)
    assert low - margin <= simulation.rate(runs) <= high + margin


@pytest.mark.parametrize("setting", TARGETED)
def test_error_rates(setting):
    assert_on_target(TARGETED[setting])


@pytest.mark.parametrize("setting", CONTRASTS)
def test_the_settings_are_hard_enough_to_break_a_weaker_method(setting):
    assert CONTRASTS[setting].rate(1000) > 0.075


def test_predicted_power():
    assert_on_target(power_simulation())
