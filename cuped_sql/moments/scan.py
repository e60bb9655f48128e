"""Reads a plan's moments from a warehouse, in as few and as lean scans as the data allows.

A scan first assumes the best: that no column needs a shift, and that a covariate has no NULLs if a
sample showed none. Its own sums tell whether that held, and only the metrics for which it did not are
scanned again. Each metric's result comes from its last scan alone.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cuped_sql import limits
from cuped_sql.errors import counted
from cuped_sql.moments import guards
from cuped_sql.moments.cells import Cells, Keys
from cuped_sql.moments.plan import MetricPlan, Plan
from cuped_sql.sources.base import SMALL_ROWS, Relation
from cuped_sql.sources.columns import Column
from cuped_sql.stats.moments import rounding
from cuped_sql.warehouse import Warehouse
from cuped_sql.warehouse.render import Dialect

MOST_SCANS = 4  # one for gaps, one for a shift, and one to correct a shift that was itself rounded


@lru_cache(maxsize=16)  # a backfill, or many specs that share their metrics, ask for the same again
def scans_of(dialect: str, metrics: tuple[MetricPlan, ...]) -> list[dict[str, Any]]:
    scans: list[dict[str, Any]] = Dialect(dialect).plan_scans({"metrics": metrics})
    return scans


def prepare(warehouse: Warehouse, plan: Plan, relation: Relation) -> Plan:
    """Everything that comes before the moments: the cheap refusals first."""
    plan = _surveyed(warehouse, plan, relation)
    if (relation.rows or 0) > SMALL_ROWS and warehouse.dialect.record["small_integer"]:
        plan = _narrowed(warehouse, plan)
    if not relation.unique:
        _check_units(warehouse, plan)
    return _with_caps(warehouse, plan)


def _surveyed(warehouse: Warehouse, plan: Plan, relation: Relation) -> Plan:
    keys = [column for _, column, _ in guards.limited_keys(plan)]
    if relation.sample == relation.sql and len(keys) == 1:  # too many variants show soon enough in the scan
        keys = []
    covariates = list(dict.fromkeys(column for metric in plan.metrics for column in metric.covariates))
    covariates = covariates[: warehouse.dialect.record["max_columns"]]
    if not relation.sample or not (keys or covariates):
        return plan
    [counts] = warehouse.rows(warehouse.dialect.survey_query(relation.sample, keys, covariates))
    guards.check_distinct(plan, counts[: len(keys)])
    rows, *present = counts[len(keys) :]
    complete = {column for column, count in zip(covariates, present, strict=True) if count == rows}
    metrics = (
        replace(each, nullable=tuple(c not in complete for c in each.covariates)) for each in plan.metrics
    )
    return replace(plan, metrics=tuple(metrics))


def _narrowed(warehouse: Warehouse, plan: Plan) -> Plan:
    """Counts and flags are summed as integers, which is quicker, where the table's extremes allow."""
    whole = list({c: None for metric in plan.metrics for c in metric.columns if c.kind == "integer"})
    if not whole:
        return plan
    [found] = warehouse.rows(warehouse.dialect.extremes_query(plan.source, whole))
    narrow = {
        column: replace(column, kind="small_integer")
        for column, low, high in zip(whole, found[::2], found[1::2], strict=True)
        if low is not None and max(-low, high) ** 2 < 2**31
    }

    def swapped(columns: tuple[Column, ...]) -> tuple[Column, ...]:
        return tuple(narrow.get(column, column) for column in columns)

    metrics = (
        replace(m, outcomes=swapped(m.outcomes), covariates=swapped(m.covariates)) for m in plan.metrics
    )
    return replace(plan, metrics=tuple(metrics))


def _check_units(warehouse: Warehouse, plan: Plan) -> None:
    if not plan.unit:
        return
    [counts] = warehouse.rows(warehouse.dialect.unit_counts_query(plan))
    rows, named, at_least = (int(count or 0) for count in counts)
    guards.check_ids("unit", plan.unit, rows - named)
    if at_least < named:
        [[repeated, example]] = warehouse.rows(warehouse.dialect.repeated_units_query(plan))
        if repeated:
            raise guards.repeated_units(
                plan.unit, f'there are more for {counted(repeated, "unit")}, such as "{example}"'
            )


def _with_caps(warehouse: Warehouse, plan: Plan) -> Plan:
    dialect = warehouse.dialect
    capped = {}
    for scan in scans_of(dialect.name, tuple(metric for metric in plan.metrics if metric.winsorize)):
        [row] = warehouse.rows(dialect.caps_query(plan, scan))
        order = [each["at"] for each in scan["inputs"].values() if each["winsorize"]]
        found = dict(zip(order, zip(row[::2], row[1::2], strict=True), strict=True))
        for each in scan["metrics"]:
            metric, caps = each["metric"], []
            for column, source in zip(metric.outcomes, each["inputs"], strict=False):
                cap, flattens = found[source["at"]]
                guards.check_cap(metric, column, cap, flattens)
                caps.append(cap if cap is not None and math.isfinite(cap) else 0.0)  # the scan will object
            capped[metric.name] = replace(metric, caps=tuple(caps))
    return replace(plan, metrics=tuple(capped.get(metric.name, metric) for metric in plan.metrics))


def count_clusters(warehouse: Warehouse, plan: Plan) -> tuple[dict[str, int], int]:
    """The clusters that hold each variant, and the clusters in all."""
    assert plan.cluster
    rows = warehouse.rows(warehouse.dialect.cluster_counts_query(plan, limits.VARIANTS + 1))
    guards.check_distinct(plan, [len(rows)])
    guards.check_ids("cluster", plan.cluster, sum(row[2] for row in rows))
    return {row[0]: int(row[1]) for row in rows}, int(rows[0][3]) if rows else 0


def read_cells(warehouse: Warehouse, plan: Plan, sent: list[str]) -> list[Cells]:
    """Every metric's cells, in the plan's order. The queries are added to `sent`."""
    done: dict[str, Cells] = {}
    pending = list(plan.metrics)
    for attempt in range(1, MOST_SCANS + 1):
        scanned, pending = list(_scan(warehouse, replace(plan, metrics=tuple(pending)), sent)), []
        for cells in scanned:
            if (revised := _revised(cells)) and attempt < MOST_SCANS:
                pending.append(revised)
            else:
                done[cells.metric.name] = cells
    return [done[metric.name] for metric in plan.metrics]


def _scan(warehouse: Warehouse, plan: Plan, sent: list[str]) -> Iterator[Cells]:
    # With the variant as the only key, a few rows are enough to see that there are too many.
    most = limits.CELLS if plan.segments or plan.categories or plan.cluster else limits.VARIANTS + 2
    labels = 6 + len(plan.categories)
    for scan in scans_of(warehouse.dialect.name, plan.metrics):
        sent.append(warehouse.dialect.cells_query(plan, scan, most + 1))
        table = np.array(warehouse.rows(sent[-1]), dtype=object).reshape(-1, labels + len(scan["sums"]))
        keys, assigned = Keys.read(table, len(plan.categories))
        guards.check_keys(plan, keys, len(table))
        raw = table[assigned, labels:]
        numbers = raw.astype(float)
        if (blank := np.isnan(numbers)).any():  # a sum over no values is NULL, which is not NaN
            numbers[blank] = [0 if each is None else np.nan for each in raw[blank]]
        columns = dict(zip(scan["sums"].values(), numbers.T, strict=True))
        for each in scan["metrics"]:
            yield Cells(each["metric"], keys, {name: columns[alias] for name, alias in each["sums"].items()})


def _revised(cells: Cells) -> MetricPlan | None:
    """The metric as it has to be scanned again, if it has to be."""
    metric = cells.metric
    if cells.nulls(1) and not all(metric.nullable):
        return replace(metric, nullable=(True,) * len(metric.nullable))
    guards.check_values(cells)
    # Centring a sum of squares cancels as many digits as (mean / deviation) squared has.
    tolerated = max(1e-4, 1e5 * float(rounding(np.array(cells.total("n")))))
    shifts, at_stake = [], False
    for i, shift in enumerate(cells.shifts, 1):
        n = max(1.0, cells.total("n") - cells.nulls(i))
        mean, square = cells.total(f"sum_{i}") / n, cells.total(f"product_{i}_{i}") / n
        far = square - mean * mean < tolerated * square and abs(mean) > 1e-14 * abs(shift)
        shifts.append(shift + mean if far else shift)
        at_stake |= far
    return replace(metric, shifts=tuple(shifts)) if at_stake else None
