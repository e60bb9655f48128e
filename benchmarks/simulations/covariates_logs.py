"""Seeded logs of views, carts, orders and refunds, with drifting activity and no effect."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

START = np.datetime64("2026-03-02", "s")
HISTORY_DAYS, ENROLMENT_DAYS, EXPERIMENT_DAYS = 56, 14, 21
DAY = 86_400
WEEKDAYS = np.array([1.0, 1.0, 0.95, 0.95, 0.9, 1.05, 1.15])


@dataclass(frozen=True)
class Log:
    assignments: pd.DataFrame
    """user_id, variant, assigned_at"""
    events: pd.DataFrame
    """user_id, happened_at, kind, amount, item"""
    as_of: str


@dataclass(frozen=True)
class Shape:
    visits: float
    """A day, for the median unit."""
    spread: float = 1.0
    """The standard deviation between units of the log of that rate."""
    drift: float = 0.7
    """The same within a unit, over time."""
    memory_days: float = 20
    lifetime_days: float = np.inf
    bursts: float = 0
    """The daily chance that three days of fourfold activity begin."""
    new_share: float = 0.1
    """Of the units, those that first appear while the experiment enrols."""
    views: float = 2
    """In a visit, besides the first."""
    cart_rate: float = 0.25
    spend_spread: float = 0.6
    whale_share: float = 0
    dormant_share: float = 0
    enrols: str = "visit"
    """At a unit's first `visit`, at a `view` in the middle of it, or at `random`, as a mailing does."""


SHAPES = {
    "Shop": Shape(visits=0.1),
    "App": Shape(
        visits=0.3, spread=0.8, memory_days=10, lifetime_days=90, bursts=0.02, views=1, cart_rate=0.05
    ),
    "Sparse purchases": Shape(visits=0.02, drift=0.5, memory_days=40, cart_rate=0.15, enrols="random"),
    "Mostly new units": Shape(visits=0.1, lifetime_days=40, new_share=0.6),
    "Enrolled mid-visit": Shape(visits=0.06, views=6, enrols="view"),
}
LOYAL = Shape(
    visits=1,
    spread=0.3,
    drift=0.2,
    lifetime_days=400,
    new_share=0,
    cart_rate=3,
    dormant_share=0.45,
    enrols="random",
)
WHALES = Shape(visits=0.08, spend_spread=1.0, whale_share=0.002)


def _daily_visits(rng, shape, units, is_whale):
    """[units, days] of counts."""
    days = np.arange(-HISTORY_DAYS, EXPERIMENT_DAYS)
    mood, kept = np.empty((units, len(days))), np.exp(-1 / shape.memory_days)
    mood[:, 0] = rng.normal(size=units)
    for day in range(1, len(days)):
        mood[:, day] = kept * mood[:, day - 1] + np.sqrt(1 - kept**2) * rng.normal(size=units)
    level = shape.visits * rng.lognormal(0, shape.spread, units) * np.where(is_whale, 30, 1)
    level *= rng.random(units) >= shape.dormant_share
    rate = level[:, None] * np.exp(shape.drift * mood) * WEEKDAYS[days % 7]

    begins = rng.random(rate.shape) < shape.bursts
    rate *= np.where(begins | np.roll(begins, 1, 1) | np.roll(begins, 2, 1), 4, 1)

    is_new = rng.random(units) < shape.new_share
    joined = np.where(
        is_new, rng.integers(0, ENROLMENT_DAYS, units), rng.integers(-3 * HISTORY_DAYS, 0, units)
    )
    age = days - joined[:, None]
    leaves = np.maximum(joined, days[0]) + shape.lifetime_days * rng.exponential(size=units)
    rate *= (age >= 0) * (1 + 2 * np.exp(-np.abs(age) / 3)) * np.where(days > leaves[:, None], 0.03, 1)
    return rng.poisson(np.minimum(rate, 30)) + (age == 0)


def _rows(kind, unit, second, amount=np.nan, item=np.nan):
    return pd.DataFrame({"user_id": unit, "second": second, "kind": kind, "amount": amount, "item": item})


def generate(shape, units, seed):
    """Of the `units`, those that do not visit while the experiment enrols may never be assigned."""
    rng = np.random.default_rng(seed)
    is_whale = rng.random(units) < shape.whale_share
    counts = _daily_visits(rng, shape, units, is_whale)
    unit, day = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    hour = (rng.normal(15, 3, units)[unit] + rng.normal(0, 3, len(unit))) % 24
    began = (day - HISTORY_DAYS) * DAY + (hour * 3600).astype(int)

    interest = rng.lognormal(-0.32, 0.8, len(unit))
    views = 1 + rng.poisson(shape.views * interest * rng.lognormal(-0.08, 0.4, units)[unit])
    visit = np.repeat(np.arange(len(unit)), views)
    place = np.arange(len(visit)) - (views.cumsum() - views)[visit]
    item = rng.geometric(1 / (1 + rng.lognormal(2.5, 0.8, units))[unit[visit]])
    viewed = _rows("view", unit[visit], began[visit] + 60 * place, item=item)

    keenness = shape.cart_rate * rng.lognormal(-0.25, 0.7, units)[unit] * interest
    carted = rng.random(len(unit)) < 1 - np.exp(-keenness)
    ordered = carted & (rng.random(len(unit)) < rng.beta(3, 3, units)[unit])
    carted &= rng.random(len(unit)) > 0.25 * ordered  # some orders are made in one click
    spend = rng.lognormal(3.3, shape.spend_spread, units) * np.where(is_whale, 1 + rng.pareto(1.5, units), 1)
    amount = (spend[unit] * rng.lognormal(0, 0.8, len(unit))).round(2)
    refunded = ordered & (rng.random(len(unit)) < rng.beta(0.5, 7, units)[unit])
    paid_at = began + 60 * views + 90
    refunded_at = paid_at + rng.integers(DAY, 10 * DAY, len(unit))
    parts = [
        viewed,
        _rows("cart", unit[carted], (began + 30 * views)[carted]),
        _rows("order", unit[ordered], paid_at[ordered], amount[ordered]),
        _rows("refund", unit[refunded], refunded_at[refunded], -amount[refunded]),
    ]
    events = pd.concat(parts, ignore_index=True)

    if shape.enrols == "random":
        assigned = pd.Series(rng.integers(0, ENROLMENT_DAYS * DAY, units))
    else:
        enrolling = (
            viewed[place == 0]
            if shape.enrols == "visit"
            else viewed[(place > 0) & (rng.random(len(place)) < 0.25)]
        )
        enrolling = enrolling[enrolling.second.between(0, ENROLMENT_DAYS * DAY, inclusive="left")]
        assigned = enrolling.groupby("user_id").second.min()
    events["happened_at"] = START + events.pop("second").to_numpy()
    return log_of(rng, assigned.index, START + assigned.to_numpy(), events, START)


def log_of(rng, units, assigned_at, events, start):
    variant = rng.choice(["control", "new"], len(units))
    assignments = pd.DataFrame({"user_id": units, "variant": variant, "assigned_at": assigned_at})
    return Log(assignments, events, str(np.datetime64(start, "D") + EXPERIMENT_DAYS - 1))
