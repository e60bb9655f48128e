"""Reads a plan's moments from a warehouse, in as few and as lean scans as the data allows.

A scan first assumes the best: that no column needs a shift, that a covariate has no NULLs if a sample showed
none, and that a split is even if it seems so. Its own sums tell whether that held, and only the metrics
for which it did not are scanned again. Each metric's result comes from its last scan alone.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cuped_sql import limits
from cuped_sql.errors import counted
from cuped_sql.moments import guards, sizes
from cuped_sql.moments.cells import KEY_COLUMNS, Cells, Keys
from cuped_sql.moments.plan import Learnt, MetricPlan, Plan
from cuped_sql.moments.sent import Sent
from cuped_sql.sources.base import SAMPLE_ROWS, SMALL_ROWS, Relation
from cuped_sql.sources.columns import Column
from cuped_sql.stats import chunks
from cuped_sql.stats.floor import EVEN, Floor, is_even
from cuped_sql.stats.moments import Array, rounding
from cuped_sql.warehouse import Dialect, Warehouse

MOST_SCANS = 4  # the first, one for NULLs, one for a shift or cubes, and one for a shift that was rounded
LEAST_VARIANCE_SHARE = 1e-4  # of a mean square: below it, centring cancels more than four digits
ROUNDING_MARGIN = 1e5  # a variance must also be this many times the rounding of its sums
SHIFT_PRECISION = 1e-14  # a shift cannot be corrected by a smaller share of itself
SCAN_SUMS = 10_000_000  # groups x sums, past which metrics do not share a query, once the groups are known

Scan = dict[str, Any]
"""The metrics that one query reads, as sums.sql describes it."""


@lru_cache(maxsize=16)  # a backfill, or many specs that share their metrics, ask for the same again
def _plan_scans(dialect: str, metrics: tuple[MetricPlan, ...], learnt: tuple[Learnt, ...]) -> list[Scan]:
    scans: list[Scan] = Dialect(dialect).plan_scans(metrics, learnt)
    return scans


def _scans(warehouse: Warehouse, learnt: Mapping[MetricPlan, Learnt]) -> list[Scan]:
    return _plan_scans(warehouse.dialect.name, tuple(learnt), tuple(learnt.values()))


def prepare(
    warehouse: Warehouse, plan: Plan, relation: Relation, cubes: bool | None
) -> dict[MetricPlan, Learnt]:
    """Everything that comes before the moments, cheap refusals first. A sample settles `cubes` if None."""
    complete, seems_even = _survey(warehouse, plan, relation)
    small = _small_integers(warehouse, plan) if (relation.rows or 0) > SMALL_ROWS else set()
    if plan.unit and not relation.unique:
        _check_units(warehouse, plan, plan.unit)
    learnt = {
        metric: Learnt(
            complete=tuple(column for column in metric.covariates if column in complete),
            small_integers=tuple(column for column in metric.columns if column in small),
            cubes=not seems_even if cubes is None else cubes,
        )
        for metric in plan.metrics
    }
    for scan in _scans(warehouse, {metric: known for metric, known in learnt.items() if metric.winsorize}):
        for metric, caps in _caps(warehouse, plan, scan):
            learnt[metric] = replace(learnt[metric], caps=caps)
    return learnt


def _distinct(columns: Iterable[Column]) -> list[Column]:
    """In the order in which they first appear."""
    return list(dict.fromkeys(columns))


def _survey(warehouse: Warehouse, plan: Plan, relation: Relation) -> tuple[set[Column], bool]:
    """The covariates that have no NULL in a sample, and whether its split is even.

    A key with too many values there is refused.
    """
    keys = [column for _, column, _, _ in guards.limited_keys(plan)]
    is_cheap_to_scan = relation.sample == relation.sql or relation.unique
    if is_cheap_to_scan and len(keys) == 1:  # too many variants show soon enough in the scan
        keys = []
    covariates = _distinct(column for metric in plan.metrics for column in metric.covariates)
    covariates = covariates[: warehouse.dialect.record["max_columns"]]
    known = {column for column in covariates if column.label.lower() in relation.complete}
    if relation.sample == relation.sql and (relation.rows or 0) <= SAMPLE_ROWS:
        known = set(covariates)  # a second scan, if that is wrong, costs about what the sample would
    if not relation.sample or not (keys or len(covariates) > len(known)):
        # An engine that is never sampled is a remote one, where a second scan costs more than the cubes.
        return known, bool(relation.sample or warehouse.dialect.record["sample"])
    [[ratio, *counts]] = warehouse.rows(warehouse.dialect.survey_query(relation.sample, keys, covariates))
    guards.check_distinct(plan, counts[: len(keys)])
    rows, *present = counts[len(keys) :]
    return {column for column, count in zip(covariates, present, strict=True) if count == rows}, (
        ratio or 1
    ) <= EVEN


def _small_integers(warehouse: Warehouse, plan: Plan) -> set[Column]:
    """Counts and flags are summed as integers, which is quicker, where the table's extremes allow."""
    whole = _distinct(each for metric in plan.metrics for each in metric.columns if each.kind == "integer")
    if not whole or not warehouse.dialect.record["small_integer"]:
        return set()
    [found] = warehouse.rows(warehouse.dialect.extremes_query(plan.source, whole))
    extremes = zip(whole, found[::2], found[1::2], strict=True)
    return {column for column, low, high in extremes if low is not None and max(-low, high) ** 2 < 2**31}


def _check_units(warehouse: Warehouse, plan: Plan, unit: Column) -> None:
    [counts] = warehouse.rows(warehouse.dialect.unit_counts_query(plan))
    rows, named, at_least = (int(count or 0) for count in counts)
    guards.check_ids("unit", unit, rows - named)
    if at_least < named:
        [[repeated, example]] = warehouse.rows(warehouse.dialect.repeated_units_query(plan))
        if repeated:
            finding = f'there are more for {counted(repeated, "unit")}, such as "{example}"'
            raise guards.repeated_units(unit, finding)


def _caps(warehouse: Warehouse, plan: Plan, scan: Scan) -> Iterator[tuple[MetricPlan, Any]]:
    [row] = warehouse.rows(warehouse.dialect.caps_query(plan, scan))
    # What is not finite becomes 0, and the scan will object to it.
    values = [value if value is not None and math.isfinite(value) else 0.0 for value in row]
    capped = [source["at"] for source in scan["inputs"].values() if source["winsorize"]]
    found = {at: values[3 * index : 3 * index + 3] for index, at in enumerate(capped)}
    for each in scan["metrics"]:
        metric, caps = (
            each["metric"],
            [found[source["at"]] for source in each["inputs"] if source["winsorize"]],
        )
        for column, (*ends, makes_constant) in zip(metric.outcomes, caps, strict=False):
            guards.check_caps(plan, metric, column, ends, bool(makes_constant))
        yield metric, tuple((lower, upper) for lower, upper, _ in caps)


def count_clusters(warehouse: Warehouse, plan: Plan) -> tuple[dict[str, int], int, int]:
    """The clusters that hold each variant, the clusters in all, and their cells by variant and stratum."""
    assert plan.cluster
    rows = warehouse.rows(warehouse.dialect.cluster_counts_query(plan, limits.VARIANTS + 1))
    guards.check_distinct(plan, [len(rows)])
    guards.check_ids("cluster", plan.cluster, sum(row[2] for row in rows))
    return (
        {row[0]: int(row[1]) for row in rows},
        int(sum(row[3] for row in rows)),
        int(sum(row[4] for row in rows)),
    )


def count_groups(warehouse: Warehouse, plan: Plan) -> int:
    """The cells that a scan will return, from one that sums nothing. Keys past a limit are refused."""
    nothing: Scan = {"inputs": {}, "dates": {}, "sums": {}, "metrics": []}
    rows = warehouse.rows(warehouse.dialect.cells_query(plan, nothing, limits.CELLS + 1))
    _read_keys(plan, rows)
    return len(rows)


def may_overflow(
    warehouse: Warehouse, plan: Plan, relation: Relation, learnt: Mapping[MetricPlan, Learnt]
) -> bool:
    """Whether the groups are worth counting first: that is cheap, and they could be too many for a scan."""
    if not (relation.sample and (plan.segments or plan.categories or plan.cluster or plan.strata)):
        return False
    most = min(limits.CELLS, (relation.rows or limits.CELLS) * (1 + len(plan.segments)))
    return any(most * len(scan["sums"]) > sizes.most_fetched() for scan in _scans(warehouse, learnt))


def read_cells(
    warehouse: Warehouse,
    plan: Plan,
    learnt: Mapping[MetricPlan, Learnt],
    sent: Sent,
    floored: bool = False,
    groups: int = 0,
) -> list[Cells]:
    """Every metric's cells, in the plan's order. `groups` is how many there are, if that is known."""
    latest: dict[str, Cells] = {}
    for _ in range(MOST_SCANS):
        for metric in learnt:  # its earlier sums need not be held beside the new
            latest.pop(metric.name, None)
        latest |= {cells.metric.name: cells for cells in _run(warehouse, plan, learnt, sent, groups)}
        groups = len(latest[plan.metrics[0].name].keys.rows)
        revisions = {metric: _revised(latest[metric.name], floored) for metric in learnt}
        if not (learnt := {metric: revised for metric, revised in revisions.items() if revised}):
            break
    return [latest[metric.name] for metric in plan.metrics]


def _run(
    warehouse: Warehouse, plan: Plan, learnt: Mapping[MetricPlan, Learnt], sent: Sent, groups: int
) -> Iterator[Cells]:
    """A scan that proves too wide for its groups is given up, and its metrics are read in narrower ones."""
    scans = _scans(warehouse, learnt)
    all_sums = sum(len(scan["sums"]) for scan in scans)
    widest = max(len(each["sums"]) for scan in scans for each in scan["metrics"])
    # With the variant as the only key, a few rows are enough to see that there are too many.
    has_keys = plan.segments or plan.categories or plan.cluster or plan.strata or plan.period
    most_groups = limits.CELLS if has_keys else limits.VARIANTS + 2
    waiting, keys = scans[::-1], None
    while waiting:
        scan = waiting.pop()
        width, metrics = len(scan["sums"]), scan["metrics"]
        sizes.check_sums(plan, groups, all_sums, widest)
        if len(metrics) > 1 and groups * width > min(SCAN_SUMS, sizes.most_fetched()):
            for half in metrics[len(metrics) // 2 :], metrics[: len(metrics) // 2]:
                waiting += _scans(warehouse, {each["metric"]: each["learnt"] for each in half})
            continue
        most = min(most_groups, sizes.most_fetched() // width)
        sql = warehouse.dialect.cells_query(plan, scan, most + 1)
        rows = warehouse.rows(sql)
        if most < len(rows) <= most_groups:
            groups, rows = max(len(rows), count_groups(warehouse, plan)), ()
            waiting.append(scan)
            continue
        sent.add(sql)
        groups, (keys, order) = len(rows), _read_keys(plan, rows, keys)
        columns = dict(zip(scan["sums"].values(), _read_sums(rows, order, width), strict=True))
        del rows
        for each in metrics:
            sums = {name: columns[alias] for name, alias in each["sums"].items()}
            yield Cells(each["metric"], each["learnt"], keys, sums)


def _read_keys(plan: Plan, rows: Sequence[Sequence[Any]], earlier: Keys | None = None) -> tuple[Keys, Array]:
    """The keys, and the row of each of their cells. Scans that found the same cells share one set."""
    labels = KEY_COLUMNS + len(plan.categories)
    keys, assigned = Keys.read(np.array([row[:labels] for row in rows], dtype=object).reshape(-1, labels))
    if earlier and (order := earlier.places_in(keys)) is not None:
        return earlier, np.flatnonzero(assigned)[order]
    guards.check_keys(plan, keys, len(rows))
    return keys, np.flatnonzero(assigned)


def _read_sums(rows: Sequence[Sequence[Any]], order: Array, width: int) -> Array:
    """[sums, C], from the rows' last columns."""
    sums = np.empty((width, len(order)))
    for some in chunks.evenly(len(order), width):
        raw = np.array([rows[at][-width:] for at in order[some].tolist()], dtype=object)
        numbers = raw.astype(float)
        if (blank := np.isnan(numbers)).any():  # a sum over no values is NULL, which is not NaN
            numbers[blank] = [0 if each is None else np.nan for each in raw[blank]]
        sums[:, some] = numbers.T
    return sums


def _is_uneven(cells: Cells) -> bool:
    """Whether the floor could apply to any two variants in any fit."""
    keys = cells.keys
    n = np.zeros((len(keys.fits), len(keys.variants)))
    np.add.at(n, (keys.fit, keys.variant_index), cells.sums["n"])
    largest_first = np.column_stack([n.max(1, initial=0), n])
    return bool(n.size) and bool(Floor(is_even(keys.counts.sum(0))).applies(largest_first).any())


def _revised(cells: Cells, floored: bool) -> Learnt | None:
    """What the metric has to be scanned again with, if it has to be."""
    if cells.nulls(1) and cells.learnt.complete:
        return replace(cells.learnt, complete=())
    guards.check_values(cells)
    # Centring a sum of squares cancels as many digits as (mean / deviation) squared has.
    least_share = max(LEAST_VARIANCE_SHARE, ROUNDING_MARGIN * float(rounding(np.array(cells.total("n")))))
    shifts = list(cells.shifts)
    for i, shift in enumerate(cells.shifts, 1):
        n = max(1.0, cells.total("n") - cells.nulls(i))
        mean, square = cells.total(f"sum_{i}") / n, cells.total(f"product_{i}_{i}") / n
        if square - mean * mean < least_share * square and abs(mean) > SHIFT_PRECISION * abs(shift):
            shifts[i - 1] += mean
    cubes = cells.learnt.cubes or (floored and _is_uneven(cells))
    if tuple(shifts) == cells.shifts and cubes == cells.learnt.cubes:
        return None
    return replace(cells.learnt, shifts=tuple(shifts), cubes=cubes)
