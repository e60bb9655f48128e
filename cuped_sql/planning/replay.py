"""Raw tables, read as if the experiment had begun on their first day and ended some days later."""

from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Self

import numpy as np

from cuped_sql.errors import DataError
from cuped_sql.moments.measured import Measured
from cuped_sql.planning.baselines import Past, measure_past, read_past
from cuped_sql.planning.past import untreated
from cuped_sql.readout.enrolment import (
    Enrolment,
    closed_share,
    days_of_strata,
    enrolment_by_day,
    scheduled_shares,
)
from cuped_sql.sources import opened, source_of
from cuped_sql.sources.base import Relation
from cuped_sql.spec import Experiment
from cuped_sql.stats.moments import Array, divide
from cuped_sql.warehouse import Warehouse


@dataclass(frozen=True)
class Replay:
    """Its variances are per unit enrolled, so they allow for open windows and for a schedule."""

    experiment: Experiment
    warehouse: Warehouse
    enrolment: Enrolment
    growth: dict[str, Array]
    """By metric, the forecast of its precision from the last day of the data on."""
    read: dict[int, Past | None] = field(default_factory=dict)
    """By length in days."""

    @classmethod
    def of(
        cls, experiment: Experiment, warehouse: Warehouse, relation: Relation, measured: Measured, last: date
    ) -> Self:
        """`relation` has the units up to the `last` day, and is still open."""
        by_day, days = measured, days_of_strata(experiment, measured)
        if not days:
            daily = replace(experiment, strata=None)
            by_day = measure_past(daily, warehouse, relation)
            days = days_of_strata(daily, by_day)
        enrolment = enrolment_by_day(experiment, by_day, days, max(last, *days))
        growth = {cells.metric.name: enrolment.growth(experiment, cells, days) for cells in by_day.cells}
        replay = cls(experiment, warehouse, enrolment, growth)
        replay.read[enrolment.today] = replay._as_planned(measured, enrolment.today)
        return replay

    def after(self, days: int) -> Past | None:
        """None if so few days cannot be analysed."""
        if days > self.enrolment.today:
            return self._projected(days)
        if days not in self.read:
            source = source_of(self.experiment, self.enrolment.start + timedelta(days - 1))
            try:
                with opened(source, self.warehouse) as (warehouse, relation):
                    self.read[days] = self._as_planned(
                        measure_past(self.experiment, warehouse, relation), days
                    )
            except DataError:
                self.read[days] = None
        return self.read[days]

    def _projected(self, days: int) -> Past | None:
        today = self.enrolment.today
        if not (last := self.read[today]):
            return None
        units = round(self.enrolment.units[:days].sum())
        metrics = {
            name: found.scaled(units / last.units / (self.growth[name][days - today] or np.nan))
            for name, found in last.metrics.items()
        }
        return replace(last, metrics=metrics, units=units)

    def _as_planned(self, measured: Measured, days: int) -> Past:
        past = read_past(self.experiment, measured, self._weights(measured))
        control, treatment = np.array(past.shares)[:, None]
        if self.experiment.period_starts:
            control, treatment = scheduled_shares(self.experiment, self.enrolment.start, days)
        # The treatment's part of the effect's variance is control's share of the two.
        units, part = self.enrolment.units[:days], divide(control, control + treatment)
        worth = units * treatment * part
        enrolled, weighted, of_treatment = (
            np.append(0, each.cumsum()) for each in (units, worth, worth * part)
        )
        metrics = {}
        for cells in measured.cells:
            # Windows close in the order of enrolment.
            closed, name = closed_share(cells) * enrolled[-1], cells.metric.name
            counted = float(np.interp(closed, enrolled, weighted)) or np.nan
            found = past.metrics[name].scaled(float(enrolled[-1]) / counted / _spread(past))
            treatments_part = float(np.interp(closed, enrolled, of_treatment)) / counted
            noise = _noise_per_lift(self.experiment, name, found.mean)
            metrics[name] = replace(found, noise_per_lift=noise and noise * treatments_part)
        return replace(past, metrics=metrics)

    def _weights(self, measured: Measured) -> Array | None:
        """By cell: they give each day the part that it will have, whatever control's share of it was."""
        days, keys = days_of_strata(self.experiment, measured), measured.cells[0].keys
        if measured.plan.cluster or not days:  # clusters are summed in the warehouse
            return None
        group, _ = untreated(self.experiment, measured.plan, keys)
        have = keys.counts[:, keys.variants.index(group)]
        worth = self.enrolment.worth[[max(0, (day - self.enrolment.start).days) for day in days]]
        wanted = keys.counts.sum(1) * worth
        return divide(wanted * have.sum(), have * wanted.sum())[keys.stratum_index]


def _noise_per_lift(experiment: Experiment, name: str, mean: float) -> float:
    """More events make a total noisier, as for a Poisson count. A fall in variance is not counted on."""
    metric, totals = experiment.metrics[name], experiment.totals_behind(name)
    if metric.per or metric.quantile or metric.better == "lower" or len(totals) != 1 or not mean > 0:
        return 0
    total = experiment.source.columns[totals[0]]
    if total.any:
        return (1 - 2 * mean) / (1 - mean) if mean < 0.5 else 0
    return 0 if total.is_extreme else 1


def _spread(past: Past) -> float:
    return sum(1 / share for share in past.shares)
