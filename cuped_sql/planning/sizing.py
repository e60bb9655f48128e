"""Sample size, detectable effect and power, with and without CUPED."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np

from cuped_sql.errors import SpecError
from cuped_sql.moments.batches import batches
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.measured import Measured, measure
from cuped_sql.moments.quantiles import read_indicators
from cuped_sql.notes import Note
from cuped_sql.planning.past import in_order, past_plan, planned_shares, untreated
from cuped_sql.readout.facts import metric_notes, tie_notes
from cuped_sql.readout.table import Row, typed
from cuped_sql.results import PrintedTable
from cuped_sql.sources import opened, source_of
from cuped_sql.spec import Experiment, rules
from cuped_sql.spec.experiment import checked
from cuped_sql.stats.effects import baseline
from cuped_sql.stats.planning import Design
from cuped_sql.stats.quantiles import scales

DEFAULT_POWER = 0.8
GOAL = rules.record(
    {
        "rel_effect": rules.number(0),
        "effect": rules.number(0),
        "units": rules.number(3, whole=True),
        "power": rules.number(0, 1),
    }
)


class PowerResults(PrintedTable):
    """One row per metric. docs/planning.md describes the columns."""

    columns = {  # noqa: RUF012
        **typed(str, "experiment metric"),
        **typed(float, "mean variance_reduction"),
        **typed(int, "units units_unadjusted"),
        **typed(
            float, "effect effect_unadjusted rel_effect rel_effect_unadjusted power power_unadjusted alpha"
        ),
        **typed(str, "status notes"),
    }
    shown = {  # noqa: RUF012
        "Metric": "{metric}",
        "Mean": "{mean}",
        "Units": "{units:,d}",
        "Units,\nno CUPED": "{units_unadjusted:,d}",
        "Lift": "{rel_effect:.2%}",
        "Lift,\nno CUPED": "{rel_effect_unadjusted:.2%}",
        "Power": "{power:.0%}",
        "Power,\nno CUPED": "{power_unadjusted:.0%}",
    }


@dataclass(frozen=True)
class _Baseline:
    """One metric in the past data."""

    cells: Cells
    value: float = math.nan
    variances: tuple[float, float] = (math.nan, math.nan)
    """Of that value, with CUPED and without."""
    units: float = 0
    notes: Sequence[Note] = ()


def power(
    experiment: Experiment,
    connection: Any = None,
    *,
    rel_effect: float | None = None,
    effect: float | None = None,
    units: int | None = None,
    power: float | None = None,
    as_of: date | str | None = None,
) -> PowerResults:
    """Plan an experiment from past data, in the split that `allocation` gives (an even one by default).

    An effect alone (`rel_effect` or `effect`) gives the units needed; `units` alone gives the detectable
    effect; both give the power. With neither, `units` is the source's size. `units` counts all variants,
    and `power` defaults to 0.8.
    """
    goal = _goal(checked(experiment), rel_effect=rel_effect, effect=effect, units=units, power=power)
    rows = {}
    with opened(source_of(experiment, as_of), connection) as (warehouse, relation):
        plan = past_plan(experiment, warehouse, relation)
        if plan.cluster in plan.categories:
            raise SpecError("cluster: as a category too it would absorb the effect. Remove that covariate.")
        textbook = replace(experiment, se_type=experiment.error_type if plan.cluster else "welch")
        measured = measure(warehouse, plan, relation, textbook)
        keys = measured.cells[0].keys
        group, origin = untreated(experiment, plan, keys)
        shares, available = planned_shares(experiment, keys), float(keys.rows[keys.variant == group].sum())
        per_cluster = available / measured.clusters.get(group, available)
        notes = [origin, *relation.notes]
        if plan.cluster:
            notes.append(Note("rows_per_cluster", rows=per_cluster))
        if not (rel_effect or effect):
            goal.setdefault("units", int(keys.rows.sum()))
        for past in [*_means(measured, group), *_quantiles(measured, group)]:
            designs = [
                Design(each * available, shares, experiment.alpha, per_cluster) for each in past.variances
            ]
            row = _row(goal, past.value, designs, min(past.units, available / per_cluster))
            fault = (
                [] if row["status"] == "ok" else [Note("no_answer", reason=row["status"].replace("_", " "))]
            )
            rows[past.cells.metric.name] = row | {
                "notes": [*notes, *metric_notes(past.cells), *past.notes, *fault]
            }
    return PowerResults(experiment, *in_order(experiment, PowerResults.columns, rows))


def _means(measured: Measured, group: str) -> Iterator[_Baseline]:
    for batch in batches([cells for cells in measured.cells if not cells.metric.quantile], [group]):
        means, variances = baseline(batch.moments, measured.se_type, measured.sandwich(batch))
        for i, cells in enumerate(batch.metrics):
            both = float(variances["cuped"][i]), float(variances["unadjusted"][i])
            yield _Baseline(cells, float(means[i]), both, batch.moments.n[i, 0])


def _quantiles(measured: Measured, group: str) -> Iterator[_Baseline]:
    for cells in measured.cells:
        if not cells.metric.quantile:
            continue
        indicators, found = read_indicators(measured, cells, [[group]]), _Baseline(cells)
        for shares, batch, _ in indicators.batches():
            _, variances = baseline(batch.moments, shares.se_type, shares.sandwich(batch))
            [scale], ties = scales(indicators.samples[0], np.sqrt(variances["unadjusted"]), indicators.level)
            # At an atom it moves by a jump or not at all, so no number of units fits a given effect.
            slope = 0 if ties.jumps else scale.slope
            both = float(variances["cuped"][0] * slope**2), float(variances["unadjusted"][0] * slope**2)
            found = _Baseline(
                cells, scale.quantile(indicators.level), both, cells.total("n"), tie_notes(ties)
            )
        yield found


def _goal(experiment: Experiment, **given: float | None) -> dict[str, Any]:
    for size in "rel_effect", "effect":  # the test is two-sided
        if isinstance(value := given[size], float | int):
            given[size] = abs(value)
    goal: dict[str, Any] = GOAL.parse(given)
    if {"rel_effect", "effect"} <= set(goal):
        raise SpecError("effect: give either effect or rel_effect.")
    if len(goal) == 3:
        raise SpecError("power: with an effect and units it is the answer. Leave out one of the three.")
    if goal.setdefault("power", DEFAULT_POWER) <= experiment.alpha:
        raise SpecError(f"power: {goal['power']} is no more than alpha, which needs no effect. Raise it.")
    return goal


def _row(goal: dict[str, Any], mean: float, designs: list[Design], randomised: float) -> Row:
    faults = {
        "too_few_units": randomised < 2,
        "zero_denominator": math.isnan(mean),
        "no_variance": not all(0 < design.variance < math.inf for design in designs),
        "zero_mean": "rel_effect" in goal and mean == 0,
    }
    for status, applies in faults.items():
        if applies:
            return {"status": status}
    row: Row = {"mean": mean, "variance_reduction": 1 - designs[0].variance / designs[1].variance}
    for design, suffix in zip(designs, ("", "_unadjusted"), strict=True):
        effect = goal.get("effect") or goal.get("rel_effect", 0) * abs(mean)
        units, power = goal.get("units"), goal["power"]
        if not units:
            if (units := design.units(effect, power)) is None:
                return {"status": "out_of_range"}
        elif effect:
            power = design.power(effect, units)
        else:
            effect = design.detectable(units, power)
        relative = effect / abs(mean) if mean else None
        answer = {"units": units, "effect": effect, "rel_effect": relative, "power": power}
        row |= {name + suffix: value for name, value in answer.items()}
    return row | {"alpha": designs[0].alpha, "status": "ok"}
