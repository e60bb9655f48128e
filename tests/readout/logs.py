"""Generated raw tables in which a variant's effect wears off."""

import duckdb
import numpy as np
import pandas as pd

import cuped_sql as cs

START, END = pd.Timestamp("2026-03-01"), pd.Timestamp("2026-03-21")  # END is the first instant after it
DAY = pd.Timedelta(days=1)


def logs(count=4000):
    """With "new", an order is worth 50% more on a user's first day, and 20% more on the next two."""
    draw = np.random.default_rng(3)
    users = pd.DataFrame(
        {
            "id": np.arange(count),
            "variant": draw.choice(["old", "new"], count),
            "country": draw.choice(["DE", "FR"], count),
            "joined": START + pd.to_timedelta(draw.integers(0, 16 * 86400, count), "s"),
        }
    )
    orders = users.loc[users.index.repeat(draw.poisson(25, count))].reset_index(drop=True)
    days = draw.integers(-5 * 86400, 20 * 86400, len(orders)) / 86400
    lift = np.select([days < 0, days < 1, days < 3], [0, 0.5, 0.2], 0) * (orders.variant == "new")
    orders["placed"] = orders.joined + pd.to_timedelta(np.round(days * 86400), "s")
    orders["amount"] = draw.gamma(4, 5, len(orders)) * (1 + lift)
    return users, orders[["id", "placed", "amount"]]


def loaded(users, orders):
    connection = duckdb.connect()
    for name, frame in {"users": users, "orders": orders}.items():
        connection.from_df(frame).create(name)
    return connection


def spec(source=None, **changes):
    raw = {
        "assignments": {"table": "users", "time": "joined"},
        "events": {"orders": {"table": "orders", "time": "placed"}},
        "columns": {
            "revenue": {"from": "orders", "sum": "amount"},
            "orders": {"from": "orders", "count": "*"},
            "bought_24h": {"from": "orders", "any": True, "window": {"to": "24h"}},
            "later": {"from": "orders", "count": "*", "window": {"from": "36h", "to": "10d"}},
            "again": {"from": "orders", "any": True, "after": "bought_24h"},
        },
        "history_days": 5,
        "pre_days": 5,
        "end": "2026-03-20",
    }
    base = {"name": "novelty", "unit": "id", "variant": "variant", "control": "old"}
    base |= {"source": raw | (source or {}), "metrics": {"revenue": {"role": "primary"}, "orders": {}}}
    return cs.Experiment.from_dict(base | changes)


def broken_split():
    """Most units of "new" that joined on 5 and 6 March were never logged."""
    users, orders = logs()
    is_lost = (users.variant == "new") & users.joined.dt.day.isin([5, 6]) & (users.id % 5 > 0)
    with loaded(users[~is_lost], orders) as connection:
        return cs.analyze(spec(allocation={"old": 1, "new": 1}), connection, effect_by_time=True)
