"""A quick part of benchmarks/simulations/quantiles.py."""

import pytest

from benchmarks.simulations.quantiles import Setting, short_latency, timeout, two_modes

RUNS = 300
SETTINGS = [
    Setting("units", 0.95, 600, shift=0.2),
    Setting("90/10", 0.9, 1500, treated=0.1),
    Setting("events", 0.95, 200, events=6),
    Setting("whole numbers", 0.5, 800, shape=short_latency, step=1, shift=0.2),
    Setting("ramp", 0.5, 800, ramp=True, shift=0.2),
    Setting("atom", 0.95, 800, shape=timeout, atom=True),
    Setting("gap", 0.95, 1000, shape=two_modes, atom=True),
]


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: setting.name)
def test_intervals_cover(setting):
    rates = setting.rates(RUNS)
    assert setting.meets(rates, RUNS), rates
    assert rates["estimated"] > 0.95
    assert rates["unbalanced"] < 0.04
    assert setting.atom or rates["left"] < 0.9
