"""Ten windowed and funnel metrics from raw tables, beside hand-written joins that feed tea-tasting."""

import math
from datetime import timedelta

import cuped_sql as cs
from benchmarks.analyses import size
from benchmarks.raw_tables import EVENTS_PER_UNIT, LAST, tables, through_tea
from benchmarks.timing import Job

# Each metric's aggregate, condition, window in hours, and earlier step.
SHAPES = {
    "y0": ("sum", "true", 0, None, None),
    "y1": ("any", "true", 0, 24, None),
    "y2": ("any", "true", 168, 192, None),
    "y3": ("count", "true", 0, 168, None),
    "y4": ("sum", "items > 3", 0, 72, None),
    "y5": ("count", "items = 1", 24, 336, None),
    "y6": ("any", "items = 2", 0, 168, None),
    "y7": ("any", "items = 3", 0, 168, "y6"),
    "y8": ("any", "amount > 80", 0, 168, "y7"),
    "y9": ("sum", "items = 5", 0, 336, "y7"),
}
STEPS = [["y0", "y1", "y2", "y3", "y4", "y5", "y6"], ["y7"], ["y8", "y9"]]
SPEC = {"sum": "amount", "count": "*", "any": True}
BY_HAND = {
    "sum": "sum(case when {} then amount else 0 end)",
    "count": "count(case when {} then 1 end)",
    "any": "max(case when {} then 1 else 0 end)",
}


def experiment(assignments, events, automatic):
    columns = {
        name: {
            "from": "events",
            aggregate: SPEC[aggregate],
            "where": None if where == "true" else where,
            "window": {"from": f"{since}h", "to": until and f"{until}h"},
            "after": after,
        }
        for name, (aggregate, where, since, until, after) in SHAPES.items()
    }
    source = {
        "assignments": {"table": assignments, "time": "assigned_at"},
        "events": {"events": {"table": events, "time": "happened_at"}},
        "columns": columns,
    }
    metrics = {name: {} if automatic else {"covariates": [f"pre_{name}"]} for name in columns}
    return cs.Experiment(source=source, metrics=metrics, unit="user_id", variant="variant", control="control")


def _totals(step):
    """The select list of one step. The first also has every metric's pre-period."""
    totals = []
    for name in STEPS[step]:
        aggregate, where, since, until, after = SHAPES[name]
        counts = f"{where} and happened_at >= assigned_at + interval '{since} hours'"
        counts += f" and happened_at < assigned_at + interval '{until} hours'" if until else ""
        counts += f" and happened_at >= {after}_at" if after else ""
        totals.append(f"{BY_HAND[aggregate].format(counts)} as {name}")
        if name in ("y6", "y7"):
            totals.append(f"min(case when {counts} then happened_at end) as {name}_at")
    for name, (aggregate, where, *_) in SHAPES.items() if step == 0 else ():
        totals.append(f"{BY_HAND[aggregate].format(f'{where} and happened_at < assigned_at')} as x{name[1:]}")
    return ", ".join(totals)


def by_hand(engine, assignments, events):
    """A join for each step. Those of later steps read only the units and rows that can count."""
    cutoff = f"happened_at < timestamp '{LAST + timedelta(1)}'"
    select = f"""
        with firsts as (
          select user_id, min(variant) as variant, min(assigned_at) as assigned_at
          from {assignments} group by user_id having min(variant) = max(variant)
        ), step_0 as (
          select f.user_id, variant, assigned_at, {_totals(0)}
          from firsts as f left join {events} as e
            on e.user_id = f.user_id and happened_at >= assigned_at - interval '14 days' and {cutoff}
          group by f.user_id, variant, assigned_at
        ), step_1 as (
          select user_id, assigned_at, {_totals(1)}
          from step_0 join {events} using (user_id)
          where y6_at is not null and items = 3 and {cutoff} group by user_id, assigned_at
        ), step_2 as (
          select user_id, {_totals(2)}
          from step_1 join {events} using (user_id)
          where y7_at is not null and (amount > 80 or items = 5) and {cutoff} group by user_id
        )
        select step_0.*, coalesce(y7, 0) as y7, coalesce(y8, 0) as y8, coalesce(y9, 0) as y9
        from step_0 left join step_1 using (user_id) left join step_2 using (user_id)"""

    return through_tea(engine, select, len(SHAPES))


def jobs(engine, rows):
    units = rows // 10

    def beside_hand(automatic):
        names = tables(engine, units)
        spec, theirs = experiment(*names, automatic), by_hand(engine, *names)
        found = theirs()["control", "treatment"]
        for row in cs.analyze(spec, engine.connection, LAST):
            assert math.isclose(row["mean_control"], found[row["metric"]].control, rel_tol=0.01), row[
                "metric"
            ]
        peer = {"joins + tea-tasting": theirs}
        return Job(lambda: cs.analyze(spec, engine.connection, LAST), peer, target=1)

    title = f"{size(units)} units, {size(units * EVENTS_PER_UNIT)} events, 10 windowed and funnel metrics"
    yield f"{title}, the same covariates", lambda: beside_hand(False)
    yield f"{title}, automatic covariates beside the peer's one", lambda: beside_hand(True)
