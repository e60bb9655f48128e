"""How often an interval lies wholly below the truth, and wholly above it, under defaults and as in 0.1.0."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks.simulations import data
from benchmarks.simulations.data import (
    blocks,
    clusters,
    conversion,
    daily,
    normal,
    ramp,
    revenue,
    sessions,
    split,
)
from benchmarks.simulations.solve import INTERVALS, by_analyze, by_moments, tables

MOST_IN_A_TAIL = 0.035
COVERAGE = 0.94, 0.97
MOST_POWER_LOST = 0.01


@dataclass(frozen=True)
class Setting:
    name: str
    design: Callable
    outcome: Callable
    interval: str = "effect"
    truth: float = 0
    options: dict = field(default_factory=dict)
    solve: Callable = by_moments

    @property
    def has_data(self):
        return self.outcome is not data.hillstrom or data.HILLSTROM.exists()

    def _misses(self, table, old):
        """[2, runs]: whether the interval is too low, and too high. Always-valid ones are read daily."""
        looks = [table]
        if self.interval == "always-valid":
            looks = (data.select(table, table["stratum"] <= day) for day in range(data.DAYS))
        missed, column = False, INTERVALS[self.interval]
        for seen in looks:
            kept = {name: values for name, values in seen.items() if not (old and name == "stratum")}
            found = self.solve(kept, se_type="welch" if old else "auto", **self.options)
            missed |= np.array(
                [found[column.format("high")] < self.truth, found[column.format("low")] > self.truth]
            )
        return missed

    def rates(self, runs, old=(False, True)):
        """Both tails under defaults, then under 0.1.0's settings, on the same data."""
        batches = tables(self.design, self.outcome, runs)
        return np.concatenate([[self._misses(table, each) for each in old] for table in batches], -1).mean(-1)


def lift(name, design, outcome, truth=0.1):
    return Setting(name, design, outcome(lift=truth), "lift", truth)


def watched(name, design, outcome, units):
    return Setting(name, design, outcome, "always-valid", options={"planned_units": units})


def rare(lift):
    return conversion(0.005, lift)


def common(lift):
    return conversion(0.05, lift)


LIN, SEGMENT, STAND_IN = {"estimator": "lin"}, {"segment": True}, {"stand_in": True}
RAMPS = [
    Setting("10% to 50%, conversion, 100,000 units", ramp(100_000, 0.1, 0.5), conversion(0.05)),
    Setting("45% to 50%, conversion, 100,000 units", ramp(100_000, 0.45, 0.5), conversion(0.05)),
    Setting(
        "10% to 50%, sessions, 700 units, by `analyze`", ramp(700, 0.1, 0.5), sessions(), solve=by_analyze
    ),
    Setting("45% to 50%, sessions, 700 units", ramp(700, 0.45, 0.5), sessions()),
    Setting("10% to 50%, revenue, 14,000 units", ramp(14_000, 0.1, 0.5), revenue()),
    Setting("1% to 10%, revenue, 14,000 units", ramp(14_000, 0.01, 0.1), revenue()),
    Setting("10% to 90%, revenue, 14,000 units", ramp(14_000, 0.1, 0.9), revenue()),
]
SKEWED = [
    Setting("5 expected conversions, 90/10", split(10_000, 0.1), conversion(0.005)),
    Setting("5 expected conversions, 99/1", split(100_000, 0.01), conversion(0.005)),
    Setting("5 expected conversions, small control, 10/90", split(10_000, 0.9), conversion(0.005)),
    Setting("Revenue, 90/10, 2,000 units, by `analyze`", split(2_000, 0.1), revenue(), solve=by_analyze),
    Setting("Revenue, heavier tail, 90/10, 50,000 units", split(50_000, 0.1), revenue(2)),
    Setting("Revenue, 90/10, segment of 300 units", split(300, 0.1), revenue(), options=SEGMENT),
    Setting(
        "Revenue, 90/10, segment of 1,000 units in daily strata",
        daily(1_000, 0.1),
        revenue(),
        options=SEGMENT,
    ),
    Setting("Revenue, 50/50, segment of 300 units", split(300, 0.5), revenue(), options=SEGMENT),
    Setting("Revenue, small control, 10/90, 2,000 units", split(2_000, 0.9), revenue()),
    Setting("Revenue, 54/46, 2,000 units", split(2_000, 0.46), revenue()),
    Setting("Revenue, 70/30, 2,000 units", split(2_000, 0.3), revenue()),
    Setting("Revenue, three variants, 80/10/10, 5,000 units", split(5_000, 0.1, 0.1), revenue()),
    Setting("Revenue, three variants, 45/45/10, 5,000 units", split(5_000, 0.45, 0.1), revenue()),
    Setting("Hillstrom's spend, 90/10, 21,306 units", split(21_306, 0.1), data.hillstrom),
    Setting("Revenue per order, 90/10, 10,000 units", split(10_000, 0.1), data.revenue_per_order),
    Setting("Revenue per order, 90/10, 2,000 units", split(2_000, 0.1), data.revenue_per_order),
    Setting("Subscribed, 5 expected to leave, 90/10", split(5_000, 0.1), data.churn(0.02)),
    Setting("Skewed noise, 90/10, 100 units", split(100, 0.1), data.skewed_noise),
    Setting("Skewed noise, 90/10, 300 units", split(300, 0.1), data.skewed_noise),
    Setting("Repeat revenue, 90/10, 1,000 units", split(1_000, 0.1), data.repeat_revenue),
    Setting("Repeat revenue, 90/10, 1,000 units, `lin`", split(1_000, 0.1), data.repeat_revenue, options=LIN),
]
THIN_STRATA = [
    Setting("Normal, 50/50, 3 units a day", daily(42, 0.5), normal()),
    Setting("Normal, 90/10, 10 units a day", daily(140, 0.1), normal()),
    Setting("Sessions, 90/10, 5 units a day for 140 days", split(700, 0.1, days=140), sessions()),
    Setting("Revenue, 90/10, 10 units a day for 140 days", split(1_400, 0.1, days=140), revenue()),
    Setting("Normal, 20 matched pairs", blocks(20, 2, 1), normal()),
    Setting("Sessions, 100 matched pairs", blocks(100, 2, 1), sessions()),
]
CLUSTERS = [
    Setting("Normal, 90/10, 50 clusters", clusters(50, 0.1), normal()),
    Setting("Revenue, 90/10, 200 clusters", clusters(200, 0.1), revenue()),
    Setting("Conversion, 90/10, 200 clusters", clusters(200, 0.1), conversion(0.05)),
    Setting(
        "Revenue, 90/10, 500 clusters, `cr1` standing in", clusters(500, 0.1), revenue(), options=STAND_IN
    ),
    Setting("Normal, 10 matched pairs of clusters", clusters(20, 0.5, strata=10), normal()),
    Setting("Revenue, 90/10, 100 clusters within 5 strata", clusters(100, 0.1, strata=5), revenue()),
    Setting("Normal, 50/50, 20 clusters across 5 strata", clusters(20, 0.5, strata=5, across=True), normal()),
    Setting(
        "Revenue, 90/10, 100 clusters across 5 strata", clusters(100, 0.1, strata=5, across=True), revenue()
    ),
]
RAMP_LIFTS = [
    lift("10% to 50%, conversion, 100,000 units", ramp(100_000, 0.1, 0.5), common),
    lift("45% to 50%, conversion, 100,000 units", ramp(100_000, 0.45, 0.5), common),
    lift("10% to 50%, sessions, 700 units", ramp(700, 0.1, 0.5), sessions),
]
SKEWED_LIFTS = [
    lift("Revenue, 10% to 50%, 14,000 units", ramp(14_000, 0.1, 0.5), revenue),
    lift("5 expected conversions, 90/10", split(10_000, 0.1), rare),
    lift("Revenue, 90/10, 10,000 units", split(10_000, 0.1), revenue),
    lift("Revenue, small control, 10/90, 10,000 units", split(10_000, 0.9), revenue),
    lift("Revenue, 90/10, 10,000 units, a lift of 50%", split(10_000, 0.1), revenue, 0.5),
    lift("Revenue, 90/10, 10,000 units, a lift of -30%", split(10_000, 0.1), revenue, -0.3),
]
LOOKS = [
    watched("Revenue, 90/10, 7,000 units", daily(7_000, 0.1), revenue(), 7_000),
    watched("Conversion of 0.5%, 90/10, 28,000 units", daily(28_000, 0.1), conversion(0.005), 28_000),
]
TAILS = {
    "Ramps": RAMPS,
    "Rare events and skewed metrics": SKEWED,
    "Thin strata": THIN_STRATA,
    "Clusters": CLUSTERS,
    "A lift of 10% under a ramp": RAMP_LIFTS,
    "Lifts of skewed metrics": SKEWED_LIFTS,
    "Daily looks": LOOKS,
}


def split_name(share):
    return f"{100 * (1 - share):.0f}/{100 * share:.0f}"


def power(units, share, days=1):
    """Normal data with equal variances and no drift, and an effect of 2.8 standard errors."""
    effect = 2.8 / np.sqrt(units * share * (1 - share))
    name = f"{split_name(share)}, {units:,} units"
    return Setting(
        name + (", daily strata" if days > 1 else ""), split(units, share, days=days), normal(effect, 0)
    )


POWER = [power(units, share) for share in (0.5, 0.1) for units in (100, 300, 1_000, 3_000)]
POWER_COSTS = [
    *(power(units, share, data.DAYS) for share in (0.5, 0.1) for units in (140, 420, 1_400)),
    Setting("90/10, 200 clusters of one size", clusters(200, 0.1, sigma=0), normal(0.45)),
    Setting("90/10, 200 clusters", clusters(200, 0.1), normal(0.45)),
    Setting("90/10, 50 clusters", clusters(50, 0.1), normal(1.1)),
    Setting("Revenue up 100%, 90/10, 10,000 units", split(10_000, 0.1), revenue(lift=1)),
]
