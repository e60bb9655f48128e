"""Daily looks and the final test together, by numerical integration and by running the rules."""

import numpy as np
import pytest
from scipy import signal, stats

from benchmarks.simulations import decisions as simulated
from cuped_sql.stats import decisions

STEP = 0.004
GRID = np.arange(-6, 6 + STEP / 2, STEP)


def false_alarms(boundaries):
    """The chance that a random walk of equal steps ever passes these, each in its standard deviations."""
    looks = len(boundaries)
    density, step = 1.0 * (np.abs(GRID) < STEP / 2), stats.norm.pdf(GRID, scale=looks**-0.5) * STEP
    for look, boundary in enumerate(boundaries, 1):
        inside = np.clip((boundary * (look / looks) ** 0.5 - np.abs(GRID)) / STEP + 0.5, 0, 1)
        density = signal.fftconvolve(density, step, "same") * inside
    return 1 - density.sum()


def boundary(progress, alpha, level):
    return decisions.always_valid(0, decisions.mixture_information(progress, 1, alpha), level)[1]


def with_final_test(looks, progress, alpha, comparisons=1):
    level = alpha / comparisons
    daily = boundary(progress * np.arange(1, looks) / looks, alpha, level)
    return false_alarms([*daily, stats.norm.isf(level * decisions.final_share(progress) / 2)]) / level


@pytest.mark.parametrize(("alpha", "comparisons"), [(0.2, 1), (0.05, 1), (0.05, 10), (0.01, 1)])
@pytest.mark.parametrize("progress", [0.1, 0.5, 1, 2, 4, 10, 1000])
def test_daily_looks_and_the_final_test_hold_alpha_whatever_the_tuning(progress, alpha, comparisons):
    assert with_final_test(120, progress, alpha, comparisons) <= 1
    assert with_final_test(365, progress, alpha, comparisons) <= 1.02


def test_they_waste_little_and_an_ordinary_final_test_would_exceed_alpha():
    assert with_final_test(28, 1, 0.05) > 0.92
    assert with_final_test(90, 1, 0.05) > 0.95
    assert false_alarms([*boundary(np.arange(1, 28) / 28, 0.05, 0.05), 1.96]) > 0.053


def test_with_no_end_the_boundary_holds_for_a_thousand_looks():
    assert false_alarms(np.full(1000, boundary(decisions.OPEN_ENDED_PROGRESS, 0.05, 0.05))) < 0.035


@pytest.mark.parametrize("df", [1, 3, 10, 100, 1e6])
@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.2])
def test_the_stricter_critical_value_is_never_too_small(df, alpha):
    found = decisions.stricter_critical(stats.t.isf(alpha / 2, df), alpha, 0.845 * alpha)
    exact = stats.t.isf(0.845 * alpha / 2, df)
    assert found >= (0.997 if alpha > 0.05 else 1) * exact
    assert df < 100 or found < 1.005 * exact


@pytest.mark.parametrize(("scenario", "runs"), [(simulated.NO_EFFECT, 2000), (simulated.AT_MARGIN, 300)])
def test_the_rule_seldom_ships_what_it_should_not(scenario, runs):
    ships = round(runs * simulated.simulate(scenario, runs).ships)
    assert stats.binomtest(ships, runs, 0.025, "greater").pvalue > 0.05


def test_the_rule_has_the_planned_power_and_saves_days():
    rates = simulated.simulate(simulated.ONE_GAIN, 600)
    assert rates.ships == pytest.approx(rates.single_test, abs=0.04)
    assert rates.ships == pytest.approx(simulated.ONE_GAIN.predicted, abs=0.04)
    assert rates.days_saved > 3
