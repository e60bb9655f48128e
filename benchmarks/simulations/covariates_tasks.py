"""The metrics that the automatic covariates are judged on, and how a log goes through the product."""

import duckdb

import cuped_sql as cs
from cuped_sql.sources import opened, source_of

ORDER, VIEW, MONEY = "kind = 'order'", "kind = 'view'", "amount is not null"
COLUMNS = {
    "revenue": {"sum": "amount", "where": MONEY},
    "revenue_7d": {"sum": "amount", "where": MONEY, "window": {"to": "7d"}},
    "orders": {"count": "*", "where": ORDER},
    "views": {"count": "*", "where": VIEW},
    "items": {"count_distinct": "item"},
    "bought": {"any": True, "where": ORDER},
    "bought_24h": {"any": True, "where": ORDER, "window": {"to": "24h"}},
    "day_7": {"any": True, "window": {"from": "7d", "to": "8d"}},
    "cart": {"any": True, "where": "kind = 'cart'"},
    "paid": {"any": True, "where": ORDER, "after": "cart"},
}
TASKS = {
    "Revenue": ["revenue"],
    "Revenue in 7 days": ["revenue_7d"],
    "Orders": ["orders"],
    "Views": ["views"],
    "Distinct items": ["items"],
    "Bought": ["bought"],
    "Bought in 24 hours": ["bought_24h"],
    "Day-7 retention": ["day_7"],
    "Revenue per order": ["revenue", "orders"],
    "Cart to paid": ["paid", "cart"],
}
DESIGN = {"unit": "user_id", "variant": "variant", "control": "control"}


def metric(task, **keys):
    return dict(zip(["value", "per"], TASKS[task], strict=False)) | keys


def plain_covariates(task):
    return [f"pre_{column}" for column in TASKS[task]]


def _experiment(tasks):
    """Each task twice: with the default covariates, and as plain CUPED."""
    source = {
        "assignments": {"table": "assignments", "time": "assigned_at"},
        "events": {"events": {"table": "events", "time": "happened_at"}},
        "columns": {name: {"from": "events", **column} for name, column in COLUMNS.items()},
    }
    metrics = {task: metric(task) for task in tasks}
    metrics |= {f"{task}, plain": metric(task, covariates=plain_covariates(task)) for task in tasks}
    return cs.Experiment.from_dict(DESIGN | {"source": source, "metrics": metrics})


def _loaded(log):
    connection = duckdb.connect(config={"threads": 1})
    connection.from_df(log.assignments).create("assignments")
    connection.from_df(log.events).create("events")
    return connection


def analyze_log(log, tasks):
    """Each metric's row of results."""
    with _loaded(log) as connection:
        return {row["metric"]: row for row in cs.analyze(_experiment(tasks), connection, log.as_of)}


def units_of(log, tasks):
    """The table of units that the product builds, covariates and all."""
    with (
        _loaded(log) as connection,
        opened(source_of(_experiment(tasks), log.as_of), connection) as (_, units),
    ):
        return connection.sql(f"select * from {units.sql} order by user_id").df()


def analyze_units(units, metrics, **keys):
    return cs.analyze(cs.Experiment.from_dict(DESIGN | {"source": units, "metrics": metrics} | keys))
