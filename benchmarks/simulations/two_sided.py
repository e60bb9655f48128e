"""Two-sided error rates and predicted power, all run through `cs.analyze`.

Each generated experiment is one value of a segment column, so one call fits thousands of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

import cuped_sql as cs

BATCH = 1_000
UNITS = 1_000
LOOKS = 30
CUPED = {"y": {"covariates": ["x"]}}

# A generator takes a random source and the shape (experiments, units), and gives columns of that shape.


def plain(rng, shape, share=0.5):
    x = rng.normal(size=shape)
    return {"treated": rng.random(shape) < share, "x": x, "y": 10 + 2 * x + rng.normal(size=shape)}


def unequal_noise(rng, shape):
    data = plain(rng, shape, share=0.1)
    return data | {"y": data["y"] + data["treated"] * rng.normal(0, math.sqrt(3), shape)}


def new_users(rng, shape):
    data, new = plain(rng, shape), rng.random(shape) < 0.5
    return data | {"x": np.where(new, np.nan, data["x"]), "y": data["y"] - 3 * new}


def order_value(rng, shape):
    activity, taste = rng.gamma(2, 1, shape), rng.lognormal(3, 0.4, shape)
    data = {"treated": rng.random(shape) < 0.5}
    for value, per in ("x", "pre_orders"), ("y", "orders"):
        data[per] = rng.poisson(activity)
        data[value] = taste * rng.gamma(4 * data[per], 1 / 4)
    return data


def unlike_slopes(rng, shape):
    data = plain(rng, shape, share=0.2)
    return data | {"y": data["y"] + 2 * data["treated"] * data["x"]}


def half_as_much_again(rng, shape):
    data = plain(rng, shape)
    return data | {"y": data["y"] + 3 * data["x"] + 5 * data["treated"]}


def stores(rng, shape):
    """Twenty stores, the largest 20 times the smallest, of which a random ten are treated."""
    runs, units = shape
    sizes = np.geomspace(1, 20, 20)
    store = np.searchsorted(np.cumsum(sizes) / sizes.sum(), (np.arange(units) + 0.5) / units)
    treated = rng.permuted(np.tile(np.arange(20) < 10, (runs, 1)), axis=1)
    data = plain(rng, shape)
    y = data["y"] + rng.normal(0, 0.5, (runs, 20))[:, store]
    return data | {"treated": treated[:, store], "store": np.tile(store, (runs, 1)), "y": y}


def small_gain(rng, shape):
    data = plain(rng, shape, share=0.3)
    return data | {"y": data["y"] + 0.17 * data["treated"]}


def experiment(data, **spec):
    frame = pa.table({name: pa.array(values.ravel(), from_pandas=True) for name, values in data.items()})
    return cs.Experiment.from_dict(
        {"source": frame, "variant": "treated", "control": False, "metrics": CUPED} | spec
    )


def fits(data, **spec):
    """One result row for each generated experiment, in order."""
    runs, units = data["y"].shape
    results = cs.analyze(
        experiment(data | {"run": np.repeat(np.arange(runs), units)}, segments=["run"], **spec)
    )
    rows = sorted(
        (row for row in results if row["segment"] == "run"), key=lambda row: int(row["segment_value"])
    )
    if [row["status"] for row in rows] != ["ok"] * runs:
        raise RuntimeError("Some generated experiments have no result.")
    return rows


def significant(data, **spec):
    return [row["p_value"] < 0.05 for row in fits(data, **spec)]


def lift_missed(data, **spec):
    return [not row["rel_conf_low"] <= 0.5 <= row["rel_conf_high"] for row in fits(data, **spec)]


def peeking(data, suffix):
    """Whether the interval excludes 0 at any look, as the units come in."""
    ever = False
    for look in range(1, LOOKS + 1):
        rows = fits(
            {name: values[:, : UNITS * look // LOOKS] for name, values in data.items()}, planned_units=UNITS
        )
        ever |= np.array([row[f"conf_low{suffix}"] * row[f"conf_high{suffix}"] > 0 for row in rows])
    return ever


@dataclass(frozen=True)
class Simulation:
    setting: str
    counted: str
    generate: Callable
    options: dict = field(default_factory=dict)
    target: tuple[float, float] | None = (0.04, 0.06)
    """The rate must lie between these. None marks a method shown only for contrast."""
    count: Callable = significant

    def rate(self, runs):
        rng = np.random.default_rng(2013)
        sizes = [min(BATCH, runs - done) for done in range(0, runs, BATCH)]
        return np.concatenate(
            [self.count(self.generate(rng, (size, UNITS)), **self.options) for size in sizes]
        ).mean()


FALSE = "false positives"
UNEVEN, CLUSTERS = "90/10, small variant twice as noisy", "20 unequal clusters"
RATIO = {"y": {"per": "orders", "covariates": ["x", "pre_orders"]}}
ERROR_RATES = [
    Simulation(UNEVEN, FALSE, unequal_noise),
    Simulation(f"{UNEVEN}, `classical`", FALSE, unequal_noise, {"se_type": "classical"}, None),
    Simulation("50% NULL covariates", FALSE, new_users),
    Simulation("Ratio metric with CUPED", FALSE, order_value, {"metrics": RATIO}),
    Simulation("`lin`, 80/20, unlike slopes", FALSE, unlike_slopes, {"estimator": "lin"}),
    Simulation("50% lift", "intervals that miss", half_as_much_again, count=lift_missed),
    Simulation(CLUSTERS, FALSE, stores, {"cluster": "store"}, (0, 0.075)),
    Simulation(f"{CLUSTERS}, `cr1`", FALSE, stores, {"cluster": "store", "se_type": "cr1"}, None),
    Simulation(f"{LOOKS} looks, always-valid interval", FALSE, plain, {"suffix": "_seq"}, (0, 0.05), peeking),
    Simulation(f"{LOOKS} looks, ordinary interval", FALSE, plain, {"suffix": ""}, None, peeking),
]


def power_simulation():
    """Holds `cs.power`, given past data with no experiment in it, to what `small_gain` then shows."""
    past = plain(np.random.default_rng(0), (1, 200_000))
    plan = experiment(past, variant=None, control=None, allocation={"control": 0.7, "treatment": 0.3})
    [row] = cs.power(plan, rel_effect=0.017, units=UNITS)
    target = row["power"] - 0.02, row["power"] + 0.02
    return Simulation(
        f"70/30, predicted power {row['power']:.1%}", "true positives", small_gain, target=target
    )
