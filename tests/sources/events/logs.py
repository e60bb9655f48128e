"""Generated raw tables, and their units worked out in pandas with no help from the package."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

import cuped_sql as cs
from tests.support import checks

AS_OF = date(2026, 3, 14)  # New York's clocks go forward on the 8th
COLUMNS = {
    "revenue": {"from": "orders", "sum": "amount"},
    "orders": {"from": "orders", "count": "*"},
    "priced": {"from": "orders", "count": "amount"},
    "items": {"from": "orders", "count_distinct": "item"},
    "least": {"from": "orders", "min": "amount", "zero_fill": False},
    "most": {"from": "orders", "max": "amount", "where": "item <> 'a'", "zero_fill": False},
    "splurged": {"from": "orders", "any": True, "where": "amount > 30"},
    "visits": {"from": "visits", "count": "*"},
    "pages": {"from": "visits", "count_distinct": "page", "where": "page > 1"},
}
METRICS = {name: {"missing": "drop"} if name in ("least", "most") else {} for name in COLUMNS}


def hours(rng, low, high, size):
    """Whole hours from 1 March, so that many rows lie exactly on a window's edge or at a midnight."""
    steps = rng.integers(low * 4, high * 4, size) * 6 + rng.choice([0, 4, 5], size)
    return pd.Timestamp("2026-03-01", tz="UTC") + pd.to_timedelta(steps, unit="h")


def generate(seed=0, units=300):
    """Assignments with repeats, ties and switchers, and two event tables. Times are instants."""
    rng = np.random.default_rng(seed)
    ids = np.concatenate([np.arange(units), rng.integers(0, units, units // 2)])
    switches = rng.random(len(ids)) < 0.05
    assignments = pd.DataFrame(
        {
            "user_id": ids,
            "variant": np.where((ids % 2 == 0) ^ switches, "control", "new"),
            "assigned_at": hours(rng, 0, 16, len(ids)),
            "country": rng.choice(["DE", "br", "US"], len(ids)),
            "store": ids % 40,
            "experiment": rng.choice(["ours", "theirs"], len(ids), p=[0.9, 0.1]),
        }
    )
    ties = assignments.head(units // 10).assign(country="FR")
    size = units * 12
    orders = pd.DataFrame(
        {
            "user_id": rng.integers(0, units + 20, size) // rng.choice([1, 2], size),
            "ordered_at": hours(rng, -12, 18, size),
            "amount": pd.array(
                np.where(rng.random(size) < 0.05, None, rng.integers(-20, 200, size) / 4), "Float64"
            ),
            "item": rng.choice(list("abcdefg"), size),
            "status": rng.choice(["paid", "test"], size, p=[0.9, 0.1]),
        }
    )
    edges = [
        orders.head(40).assign(user_id=ids[:40], ordered_at=assignments.assigned_at[:40] + days + nudge)
        for days in pd.to_timedelta([-7, 0, 5], unit="D")
        for nudge in pd.to_timedelta([-1, 0], unit="us")
    ]
    visits = pd.DataFrame(
        {
            "visitor": rng.integers(0, units, size),
            "seen_at": hours(rng, -12, 18, size),
            "page": rng.integers(0, 9, size),
        }
    )
    return {
        "assignments": pd.concat([ties, assignments], ignore_index=True),
        "orders": pd.concat([orders, *edges], ignore_index=True),
        "visits": visits,
    }


TIMES = {"assignments": "assigned_at", "orders": "ordered_at", "visits": "seen_at"}
KINDS = ("timestamp", "timestamptz", "date")


def stored_as(times, kind, zone):
    if kind == "timestamptz":
        return times
    local = times.dt.tz_convert(zone).dt.tz_localize(None)
    return {
        "timestamp": times.dt.tz_localize(None),
        "local": local,
        "date": local.dt.date,
        "midnight": local.dt.normalize(),
        "utc midnight": local.dt.normalize().dt.tz_localize("UTC"),
        "local midnight": local.dt.normalize().dt.tz_localize(zone).dt.tz_convert("UTC"),
        "local midnight in utc": local.dt.normalize().dt.tz_localize(zone).dt.tz_convert(None),
    }[kind]


def load(engine, frames, kinds=KINDS, zone="UTC"):
    """The tables' names."""
    return {
        name: engine.load(frames[name].assign(**{time: stored_as(frames[name][time], kind, zone)}))
        for (name, time), kind in zip(TIMES.items(), kinds, strict=True)
    }


def spec(tables, source=None, kinds=KINDS, **keys):
    """Outside UTC, a table of naive timestamps says which zone they are in."""
    raw = {
        "assignments": {
            "table": tables["assignments"],
            "time": "assigned_at",
            "where": "experiment = 'ours'",
        },
        "events": {
            "orders": {"table": tables["orders"], "time": "ordered_at", "where": "status <> 'test' -- staff"},
            "visits": {"table": tables["visits"], "time": "seen_at", "unit": "visitor"},
        },
        "columns": COLUMNS,
        "pre_days": 7,
        **(source or {}),
    }
    zone = raw.get("timezone", "UTC")
    entries = {"assignments": raw["assignments"], **raw["events"]}
    for name, kind in zip(TIMES, kinds, strict=True):
        if zone != "UTC" and kind in ("timestamp", "local") and name in entries:
            entries[name]["timezone"] = zone if kind == "local" else "UTC"
    base = {"unit": "user_id", "variant": "variant", "control": "control", "metrics": METRICS}
    return cs.Experiment.from_dict({**base, "source": raw, **keys}).with_pre_periods()


def units(frames, kinds=KINDS, zone="UTC", as_of=AS_OF, post_days=None, **source):
    """One row per unit, by walking through each unit's own rows. `source` has more of the spec's keys."""

    def local_day(times):
        return times.dt.tz_convert(zone).dt.tz_localize(None).dt.normalize()

    kinds = ["date" if "midnight" in kind else kind for kind in kinds]
    rows = frames["assignments"].query("experiment == 'ours'")
    if kinds[0] == "date":
        rows = rows.assign(assigned_at=local_day(rows.assigned_at).dt.tz_localize(zone))
    rows = rows[local_day(rows.assigned_at) <= pd.Timestamp(as_of)]
    rows = rows[local_day(rows.assigned_at) >= pd.Timestamp(source.get("start", "2000-01-01"))]
    if source.get("switchers") == "first":
        rows = rows[rows.assigned_at == rows.groupby("user_id").assigned_at.transform("min")]
    first = rows.sort_values(["assigned_at", "country"]).drop_duplicates("user_id").set_index("user_id")
    first = first[rows.groupby("user_id").variant.nunique().reindex(first.index) == 1]
    first = first[local_day(first.assigned_at) <= pd.Timestamp(source.get("enrol_until", as_of))]

    def period(events, unit, time, kind, since, until):
        events = events[events[unit].isin(first.index) & (local_day(events[time]) <= pd.Timestamp(as_of))]
        start = first.assigned_at.reindex(events[unit]).set_axis(events.index)
        age = local_day(events[time]) - local_day(start) if kind == "date" else events[time] - start
        return events[(age >= timedelta(days=since)) & (age < timedelta(days=until))]

    table = first[["variant", "country", "store"]].assign(day=local_day(first.assigned_at).dt.date)
    for prefix, window in ("", (0, post_days or 9999)), ("pre_", (-7, 0)):
        orders = period(
            frames["orders"].query("status != 'test'"), "user_id", "ordered_at", kinds[1], *window
        )
        visits = period(frames["visits"], "visitor", "seen_at", kinds[2], *window)
        by_user = orders.groupby("user_id")
        filled = {
            "revenue": by_user.amount.sum(),
            "orders": by_user.size(),
            "priced": by_user.amount.count(),
            "items": by_user.item.nunique(),
            "splurged": by_user.amount.max().fillna(0) > 30,
            "visits": visits.groupby("visitor").size(),
            "pages": visits[visits.page > 1].groupby("visitor").page.nunique(),
        }
        for name, totals in filled.items():
            table[prefix + name] = totals.astype(float).reindex(table.index, fill_value=0)
        table[prefix + "least"] = by_user.amount.min()
        table[prefix + "most"] = orders[orders.item != "a"].groupby("user_id").amount.max()
    for name, column in COLUMNS.items() if post_days and source.get("unfinished") != "include" else ():
        if kinds[1 if column["from"] == "orders" else 2] == "date":
            last_day = local_day(first.assigned_at) + timedelta(post_days - 1)
        else:
            last_day = local_day(first.assigned_at + timedelta(post_days, microseconds=-1))
        is_open = last_day > pd.Timestamp(as_of)
        table[name] = table[name].mask(is_open)
        table[f"cuped_due_{name}"] = last_day.dt.date.where(is_open, None)
    return table.reset_index()


def on_units(experiment, table):
    """The same spec, on a ready table of units."""
    return cs.Experiment.from_dict({"strata": ["day"], **experiment.to_dict(), "source": table})


# A table of units does not know that its experiment is running.
RUNNING = (
    "running",
    "ended",
    "triggered_share",
    "planned_end",
    "first_end",
    *(name for name in cs.Results.columns if "_seq" in name),
    "verdict",
    "withheld_because",
    "heterogeneity_verdict",
    "conf_low_unadjusted",
    "conf_high_unadjusted",
)


def assert_same(found, wanted, but=("notes", "note_codes", "as_of", *RUNNING)):
    checks.assert_same(found.rows, wanted.rows, rel=1e-7, ignore=but)
