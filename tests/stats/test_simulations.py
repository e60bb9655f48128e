"""A quick version of benchmarks/simulations.py, with each target widened for the fewer runs."""

import math

import pytest

from benchmarks.simulations import ERROR_RATES, peeking, power_simulation, significant

TARGETED = {each.setting: each for each in ERROR_RATES if each.target}
CONTRASTS = {each.setting: each for each in ERROR_RATES if not each.target and each.count is significant}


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
