"""Generated experiments, many in one table.

A table maps names to columns. `run` numbers the experiments and `variant` 0 is the control. A row stands for
`count` identical units, so that the many who buy nothing take one row. `y` is the metric and any `x...`
a covariate. A denominator `per`, a `stratum` and a `cluster` are optional.
"""

import csv
from functools import cache
from pathlib import Path

import numpy as np

HILLSTROM = Path(__file__).parents[3] / "shared/data/hillstrom.csv"  # may not be redistributed
DAYS = 14


def select(table, rows):
    return {name: column[rows] for name, column in table.items()}


def one_row_each(table):
    units = select(table, np.repeat(np.arange(len(table["count"])), table["count"]))
    return units | {"count": np.ones_like(units["count"])}


# A design takes a random source and the number of runs, and assigns units.


def split(units, *shares, days=1):
    """Independent assignment. `shares` are the variants' after control: each one number, or one a day."""
    others = np.column_stack([np.broadcast_to(share, days) for share in shares])
    weights = np.column_stack([1 - others.sum(1), others])

    def assign(rng, runs):
        count = rng.multinomial(units // days, weights, (runs, days))
        run, day, variant = np.indices(count.shape).reshape(3, -1)
        return {"run": run, "variant": variant, "count": count.ravel()} | (
            {"stratum": day} if days > 1 else {}
        )

    return assign


def daily(units, share):
    return split(units, share, days=DAYS)


def ramp(units, first, then):
    return daily(units, np.repeat([first, then], DAYS // 2))


def blocks(number, size, treated):
    """Exactly `treated` units of each block are treated."""

    def assign(_, runs):
        run, block, variant = np.indices((runs, number, 2)).reshape(3, -1)
        return {
            "run": run,
            "variant": variant,
            "count": np.where(variant, treated, size - treated),
            "stratum": block,
        }

    return assign


def clusters(number, share, sigma=1.0, strata=1, across=False):
    """Of lognormal size with a median of 5. Each lies in a stratum, or has units in all of them."""

    def assign(rng, runs):
        run, cluster = np.indices((runs, number)).reshape(2, -1)
        order = np.tile(np.arange(number // strata), (runs, strata, 1))
        treated = rng.permuted(order, axis=2).ravel() < round(share * number / strata)
        count = np.ceil(5 * rng.lognormal(0, sigma, len(run))).astype(int)
        table = {"run": run, "variant": treated.astype(int), "count": count, "cluster": cluster}
        if across:
            count = rng.multinomial(count, np.full(strata, 1 / strata))
            row, stratum = np.nonzero(count)
            return select(table, row) | {"count": count[row, stratum], "stratum": stratum}
        return table | ({"stratum": cluster // (number // strata)} if strata > 1 else {})

    return assign


# An outcome takes a random source and a design's table, and adds the metric.


def shared_noise(rng, table):
    """A standard normal for each cluster, or 0."""
    if "cluster" not in table:
        return 0
    return rng.normal(size=(table["run"].max() + 1, table["cluster"].max() + 1))[
        table["run"], table["cluster"]
    ]


def exposure(table, lift=0.0):
    """A unit's expected activity, about 1. It drifts up 3% a day, and later units have had fewer days."""
    day = table["stratum"] % DAYS if "stratum" in table else None
    with_time = 1 if day is None else (1 + 0.03 * day) * (DAYS - day) / 8.5
    return with_time * (1 + lift * (table["variant"] > 0))


def normal(effect=0.0, drift=0.1):
    def measure(rng, table):
        table = one_row_each(table)
        x, noise = rng.normal(size=(2, len(table["run"])))
        mean = 10 + drift * table.get("stratum", 0) + effect * table["variant"]
        return table | {"x": x, "y": mean + 2 * x + noise + 0.5 * shared_noise(rng, table)}

    return measure


def skewed_noise(rng, table):
    """The covariate hides the noise's skew."""
    table = one_row_each(table)
    x = rng.normal(size=len(table["run"]))
    return table | {"x": x, "y": 10 + 2 * x + rng.exponential(size=len(x))}


def _buyers(rng, table, rate, lift):
    """A row for those who do not buy, and one for those who do."""
    chance = rate * exposure(table, lift) * np.exp(0.3 * shared_noise(rng, table))
    buyers = rng.binomial(table["count"], np.minimum(chance, 1))
    zeros = np.zeros(len(buyers))
    return table | {"count": table["count"] - buyers, "y": zeros}, table | {"count": buyers, "y": zeros + 1}


def _stacked(first, second):
    return {name: np.concatenate([first[name], second[name]]) for name in first}


def conversion(rate, lift=0.0):
    return lambda rng, table: _stacked(*_buyers(rng, table, rate, lift))


def spending(rate, amounts, lift=0.0):
    def measure(rng, table):
        others, buyers = _buyers(rng, table, rate, lift)
        buyers = one_row_each(buyers)
        return _stacked(others, buyers | {"y": amounts(rng, len(buyers["y"]))})

    return measure


def revenue(sigma=1.5, lift=0.0):
    return spending(0.05, lambda rng, size: rng.lognormal(3, sigma, size), lift)


@cache
def _hillstrom_spend():
    with HILLSTROM.open(newline="") as file:
        return np.array(
            [float(row["spend"]) for row in csv.DictReader(file) if row["segment"] == "No E-Mail"]
        )


def hillstrom(rng, table):
    """Draws with replacement from the control group's spend."""
    spend = _hillstrom_spend()
    return spending((spend > 0).mean(), lambda rng, size: rng.choice(spend[spend > 0], size))(rng, table)


def revenue_per_order(rng, table):
    others, buyers = _buyers(rng, table, 0.05, 0)
    buyers = one_row_each(buyers)
    orders = rng.geometric(0.6, len(buyers["y"]))
    spent = rng.lognormal(3, 1.2, len(orders)) * rng.gamma(4 * orders, 1 / 4)
    return _stacked(others | {"per": others["y"]}, buyers | {"y": spent, "per": orders})


def sessions(lift=0.0):
    def measure(rng, table):
        table = one_row_each(table)
        habit = rng.gamma(1, 4, len(table["run"]))
        return table | {"x": rng.poisson(habit), "y": rng.poisson(habit * exposure(table, lift))}

    return measure


def repeat_revenue(rng, table):
    """Each unit has its own chance to buy and its own price level, before the experiment and in it."""
    table = one_row_each(table)
    size = len(table["run"])
    chance, price = 0.5 * rng.random(size) ** 4, rng.lognormal(3, 1.2, size)
    for name in "x", "y":
        buys = np.flatnonzero(rng.random(size) < chance)
        table[name] = np.zeros(size)
        table[name][buys] = price[buys] * rng.lognormal(0, 0.8, len(buys))
    return table


# Covariates for the balance test. The metric follows them, plus noise.


def _predicting(rng, table, covariates):
    y = sum(covariates) + rng.normal(size=len(table["run"])) + shared_noise(rng, table)
    return table | {"y": y} | {f"x{index}": x for index, x in enumerate(covariates)}


def heavy_tailed(rng, table):
    """Earlier revenue."""
    table = revenue()(rng, table)
    return _predicting(rng, table, [table["y"]])


def bell_shaped(rng, table):
    table = one_row_each(table)
    return _predicting(rng, table, list(rng.normal(size=(3, len(table["run"])))))


def levels(*shares):
    """A 0/1 column for each rare level of a category. A NULL flag is such a column too."""

    def measure(rng, table):
        count = rng.multinomial(table["count"], [*shares, 1 - sum(shares)])
        row, level = np.nonzero(count)
        table = select(table, row) | {"count": count[row, level]}
        return _predicting(rng, table, [1.0 * (level == each) for each in range(len(shares))])

    return measure


def churn(rate):
    """Half the units subscribe, and a few of them leave. The metric is symmetric, but its change is not."""

    def measure(rng, table):
        count = rng.multinomial(table["count"], [0.5, 0.5 * rate, 0.5 * (1 - rate)])
        row, kind = np.nonzero(count)
        return select(table, row) | {"count": count[row, kind], "x": 1.0 * (kind > 0), "y": 1.0 * (kind > 1)}

    return measure
