"""How often the checks that withhold verdicts fail, when assignment is purely random."""

import numpy as np

from benchmarks.simulations import data
from benchmarks.simulations.data import clusters, daily, ramp, split
from benchmarks.simulations.solve import SEED, by_moments, tables
from benchmarks.simulations.tails import split_name
from cuped_sql.readout.rules import BALANCE_THRESHOLD, SRM_THRESHOLD
from cuped_sql.stats.checks import same_split

MOST_FALSE_ALARMS = 0.005
SHARES = 0.5, 0.1, 0.01
COVARIATES = {
    "Earlier revenue": data.heavy_tailed,
    "Rare levels": data.levels(0.1, 0.01, 0.003, 0.001, 0.0003, 0.0001),
    "Rare NULL flag": data.levels(0.001),
}
DESIGNS = {
    **{f"{split_name(share)}, 2,000 units": split(2_000, share) for share in SHARES},
    **{f"{split_name(share)}, 14,000 units in daily strata": daily(14_000, share) for share in SHARES},
    "10% to 90%, 2,000 units": ramp(2_000, 0.1, 0.9),
    "50/50, 6 clusters": clusters(6, 0.5),
    "50/50, 20 clusters": clusters(20, 0.5),
    "90/10, 200 clusters": clusters(200, 0.1),
}
DAILY_UNITS = 2, 10, 100


def balance_alarms(design, covariates, runs):
    p_values = [by_moments(table)["balance_p_value"] for table in tables(design, covariates, runs)]
    return np.mean(np.concatenate(p_values) < BALANCE_THRESHOLD)


def split_alarms(share, days, daily_units, runs):
    rng = np.random.default_rng(SEED)
    counts = rng.multinomial(rng.poisson(daily_units, (runs, days)), [1 - share, share])
    seen = (each[each.any(1)] for each in counts)
    return np.mean([same_split(each, np.zeros(len(each), int)) < SRM_THRESHOLD for each in seen])
