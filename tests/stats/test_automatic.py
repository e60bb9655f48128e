"""A quick version of benchmarks/simulations/covariates.py, on generated logs."""

import numpy as np
import pytest

from benchmarks.simulations.covariates_levels import Setting, rates, solve
from benchmarks.simulations.covariates_logs import LOYAL, SHAPES, WHALES, generate
from benchmarks.simulations.covariates_tasks import TASKS, analyze_log, analyze_units, metric, units_of

RUNS = 2_500
MOST_IN_A_TAIL = 0.04


def variance_left(log, tasks):
    rows = analyze_log(log, tasks)
    assert {row["verdict"] for row in rows.values()}.isdisjoint(["withheld", "no_estimate"])
    return {task: (rows[task]["std_error"] / rows[f"{task}, plain"]["std_error"]) ** 2 for task in tasks}


@pytest.fixture(scope="module")
def whales():
    return units_of(generate(WHALES, 6_000, seed=1), ["Revenue", "Revenue per order", "Bought"])


def test_the_default_beats_plain_cuped():
    left = variance_left(generate(SHAPES["Shop"], 6_000, seed=1), TASKS)
    assert max(left.values()) < 1.005
    assert np.mean(list(left.values())) < 0.98


def test_a_flag_that_stops_growing_is_no_worse_than_under_plain_cuped():
    """Every loyal unit buys within days, so scaling its flag by its time in the experiment adds noise."""
    assert variance_left(generate(LOYAL, 1_500, seed=1), ["Bought"])["Bought"] < 1


@pytest.mark.parametrize(
    "setting",
    [Setting("Revenue", 200, 0.5), Setting("Revenue per order", 1_000, 0.1), Setting("Bought", 200, 0.5)],
    ids=lambda setting: setting.task,
)
def test_the_default_holds_its_level_among_whales(whales, setting):
    default, plain = rates(setting, whales, RUNS)
    assert max(default["too_low"], default["too_high"]) <= MOST_IN_A_TAIL
    assert default["balance_alarms"] <= 0.005
    assert default["reported_over_true_error"] > 0.95
    assert default["variance"] < 1.02 * plain["variance"]


def test_winsorizing_keeps_a_large_effect_on_whales_covered(whales):
    default, _ = rates(Setting("Revenue", 2_000, 0.5, winsorize=0.99, lift=0.3), whales, RUNS)
    assert max(default["too_low"], default["too_high"]) <= MOST_IN_A_TAIL


@pytest.mark.parametrize(
    "setting",
    [Setting("Revenue per order", 500, 0.1), Setting("Revenue", 500, 0.1, winsorize=0.99, by_day=False)],
    ids=lambda setting: setting.task,
)
def test_the_simulation_equals_the_product(whales, setting):
    sample = whales.head(setting.units)
    is_treated = np.random.default_rng(1).random((1, setting.units)) < setting.share
    (row,) = analyze_units(
        sample.assign(variant=np.where(is_treated[0], "new", "control")),
        {"y": metric(setting.task, winsorize=setting.winsorize)},
        strata=None if setting.by_day else [],
    )
    found = solve(setting, sample, is_treated)
    assert found.adjusted.estimate.item() == pytest.approx(row["estimate"])
    assert found.adjusted.variance.item() == pytest.approx(row["std_error"] ** 2)
    assert found.balance_p_value.item() == pytest.approx(row["balance_p_value"])
