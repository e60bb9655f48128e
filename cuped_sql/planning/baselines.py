"""Each metric's mean and variance among the untreated units of past data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cuped_sql.errors import SpecError, within_memory
from cuped_sql.moments.batches import batches
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.measured import Measured, measure
from cuped_sql.moments.quantiles import read_indicators
from cuped_sql.notes import Note
from cuped_sql.planning.past import past_plan, planned_shares, planned_treatments, untreated
from cuped_sql.readout.facts import metric_notes, tie_notes
from cuped_sql.sources.base import Relation
from cuped_sql.spec import Experiment
from cuped_sql.stats.effects import baseline
from cuped_sql.stats.moments import Array
from cuped_sql.stats.quantiles import scales
from cuped_sql.warehouse import Warehouse


@dataclass(frozen=True)
class Baseline:
    mean: float = math.nan
    variances: tuple[float, float] = (math.nan, math.nan)
    """Of the mean, times the units that it took: with CUPED and without. A dropped unit is among them."""
    randomised: float = 0
    """The units or clusters that it rests on."""
    notes: Sequence[Note] = ()
    noise_per_lift: float = 0
    """The relative rise in the effect's variance, as a multiple of the lift."""

    def scaled(self, factor: float) -> "Baseline":
        return replace(self, variances=(self.variances[0] * factor, self.variances[1] * factor))


@dataclass(frozen=True)
class Past:
    metrics: Mapping[str, Baseline]
    units: int
    """Of all variants."""
    shares: tuple[float, float]
    treatments: int
    units_per_cluster: float
    notes: Sequence[Note]


def measure_past(experiment: Experiment, warehouse: Warehouse, relation: Relation) -> Measured:
    plan = past_plan(experiment, warehouse, relation)
    if plan.cluster in plan.categories:
        raise SpecError("cluster: as a category too it would absorb the effect. Remove that covariate.")
    textbook = replace(experiment, se_type=experiment.error_type if plan.cluster else "welch")
    return measure(warehouse, plan, relation, textbook)


@within_memory()
def read_past(experiment: Experiment, measured: Measured, weights: Array | None = None) -> Past:
    """`weights` has one for each cell, and serves the means."""
    keys = measured.cells[0].keys
    group, origin = untreated(experiment, measured.plan, keys)
    is_untreated = keys.variant == group
    rows = float(keys.rows[is_untreated].sum())
    per_cluster = rows / measured.clusters.get(group, rows)
    means = [cells for cells in measured.cells if not cells.metric.quantile]
    if weights is not None:
        means = [
            replace(each, sums={key: weights * sums for key, sums in each.sums.items()}) for each in means
        ]

    metrics, unweighted = {}, {cells.metric.name: cells for cells in measured.cells}
    for cells, found in [*_means(measured, means, group), *_quantiles(measured, group)]:
        is_weighted = weights is not None and not cells.metric.quantile
        assigned = keys.rows * weights if is_weighted else keys.rows
        closed = float((assigned - cells.sums.get("n_open", 0))[is_untreated].sum())
        name = cells.metric.name
        metrics[name] = replace(
            found.scaled(closed),
            randomised=min(found.randomised, rows / per_cluster),
            notes=[*metric_notes(unweighted[name]), *found.notes, *_stall_notes(unweighted[name])],
        )
    notes = [origin, Note("rows_per_cluster", rows=per_cluster)] if measured.plan.cluster else [origin]
    shares, treatments = planned_shares(experiment, keys), planned_treatments(experiment, keys)
    return Past(metrics, int(keys.rows.sum()), shares, treatments, per_cluster, notes)


def _stall_notes(cells: Cells) -> list[Note]:
    day = cells.first_day("stalled")[0]
    return [Note("stalled_past", day=day)] if day else []


def _means(measured: Measured, metrics: Sequence[Cells], group: str) -> Iterator[tuple[Cells, Baseline]]:
    for batch in batches(metrics, [group]):
        means, variances = baseline(batch.moments, measured.se_type, measured.sandwich(batch))
        for i, cells in enumerate(batch.metrics):
            both = float(variances["cuped"][i]), float(variances["unadjusted"][i])
            yield cells, Baseline(float(means[i]), both, batch.moments.n[i, 0])


def _quantiles(measured: Measured, group: str) -> Iterator[tuple[Cells, Baseline]]:
    for cells in measured.cells:
        if not cells.metric.quantile:
            continue
        indicators, found = read_indicators(measured, cells, [[group]]), Baseline()
        for shares, batch, _ in indicators.batches():
            _, variances = baseline(batch.moments, shares.se_type, shares.sandwich(batch))
            [scale], ties = scales(indicators.samples[0], np.sqrt(variances["unadjusted"]), indicators.level)
            # At an atom it moves by a jump or not at all, so no number of units fits a given effect.
            slope = 0 if ties.jumps else scale.slope
            both = float(variances["cuped"][0] * slope**2), float(variances["unadjusted"][0] * slope**2)
            found = Baseline(scale.quantile(indicators.level), both, cells.total("n"), tie_notes(ties))
        yield cells, found
