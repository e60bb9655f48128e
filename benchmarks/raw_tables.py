"""From raw assignment and event tables to results: 14 days before the experiment and 28 in it."""

from datetime import date, timedelta

import cuped_sql as cs
from benchmarks import peers
from benchmarks.analyses import size
from benchmarks.timing import Job

START, DAYS = date(2026, 3, 1), 28
LAST = START + timedelta(DAYS - 1)
EVENTS_PER_UNIT = 20
# Name, the spec's column, and what one event adds to it in the hand-written query.
COLUMNS = {
    "y0": ({"sum": "amount"}, "sum(case when {} then amount else 0 end)"),
    "y1": ({"count": "*"}, "sum(case when {} then 1 else 0 end)"),
    "y2": ({"sum": "items"}, "sum(case when {} then items else 0 end)"),
    "y3": ({"count": "*", "where": "items > 3"}, "sum(case when {} and items > 3 then 1 else 0 end)"),
    "y4": ({"any": True, "where": "amount > 95"}, "max(case when {} and amount > 95 then 1 else 0 end)"),
}


def tables(engine, units):
    """Units arrive over the first 14 days. Events are stored in order of time, as they are appended."""
    assignments, events, count = f"assignments_{units}", f"events_{units}", units * EVENTS_PER_UNIT
    second = "interval '1 second'"
    engine.create(
        assignments,
        f"""select id as user_id, case when random() < 0.5 then 'control' else 'treatment' end as variant,
              timestamp '{START}' + cast(random() * 14 * 86400 as integer) * {second} as assigned_at
            from generate_series(1, {units}) as ids (id)""",
    )
    engine.create(
        events,
        f"""select cast(1 + floor(random() * {units}) as bigint) as user_id,
              timestamp '{START - timedelta(14)}'
                + cast(id * {(14 + DAYS) * 86400 / count}e0 as integer) * {second} as happened_at,
              100 * random() as amount, cast(1 + floor(5 * random()) as integer) as items
            from generate_series(0, {count - 1}) as ids (id)""",
    )
    return assignments, events


def experiment(assignments, events, **more):
    source = {
        "assignments": {"table": assignments, "time": "assigned_at"},
        "events": {"orders": {"table": events, "time": "happened_at"}},
        "columns": {name: {"from": "orders", **column} for name, (column, _) in COLUMNS.items()},
    }
    keys = {"unit": "user_id", "variant": "variant", "control": "control"}
    metrics = {name: {"covariates": [f"pre_{name}"]} for name in COLUMNS}
    return cs.Experiment(source=source | more, metrics=metrics, **keys)


def by_hand(engine, assignments, events):
    """A left join into a temporary table, which tea-tasting then reads."""
    totals = ", ".join(
        f"{total.format('happened_at >= assigned_at')} as {name}, "
        f"{total.format('happened_at < assigned_at')} as {name.replace('y', 'x')}"
        for name, (_, total) in COLUMNS.items()
    )
    select = f"""
        with firsts as (
          select user_id, min(variant) as variant, min(assigned_at) as assigned_at
          from {assignments} group by user_id having min(variant) = max(variant)
        )
        select f.user_id, variant, {totals}
        from firsts as f left join {events} as e on e.user_id = f.user_id
          and happened_at >= assigned_at - interval '14 days'
          and happened_at < timestamp '{LAST + timedelta(1)}'
        group by f.user_id, variant"""

    return through_tea(engine, select, len(COLUMNS))


def through_tea(engine, select, metrics):
    def run():
        engine.ibis.raw_sql(f"create temporary table by_hand as {select}")
        try:
            return peers.tea(engine.ibis.table("by_hand"), metrics)()
        finally:
            engine.ibis.raw_sql("drop table by_hand")

    return run


def jobs(engine, rows):
    units = rows // 10

    def full(names):
        return lambda: cs.analyze(experiment(*names), engine.connection, LAST)

    def beside_hand():
        names = tables(engine, units)
        bare = f"""
            select count(*), sum(total) from (
              select sum(amount + items) as total from {names[1]} join {names[0]} using (user_id)
              where happened_at >= assigned_at - interval '14 days' group by user_id
            ) as totals"""
        theirs = {"left join + tea-tasting": by_hand(engine, *names)}
        return Job(full(names), theirs, lambda: engine.rows(bare))

    def limited():
        engine.rows("set memory_limit = '2GB'")
        try:
            return full(tables(engine, units))()
        finally:
            engine.rows("reset memory_limit")

    title = f"{size(units)} units, {size(units * EVENTS_PER_UNIT)} events, 5 metrics"
    yield f"{title}, raw tables", beside_hand
    if engine.name == "DuckDB":
        yield f"{title}, raw tables in 2 GB", lambda: Job(limited)
