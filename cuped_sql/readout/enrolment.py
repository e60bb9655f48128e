"""When the units came, how they will come, and how many more days it takes to detect a metric's `mde`."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from cuped_sql.moments.cells import Cells
from cuped_sql.moments.guards import match_variant
from cuped_sql.moments.measured import Measured
from cuped_sql.readout.columns import Columns
from cuped_sql.readout.looks import Look
from cuped_sql.spec import OVERALL, Experiment, RawSource
from cuped_sql.spec.design import Weights
from cuped_sql.spec.times import merged_spans
from cuped_sql.stats import decisions, forecast, planning
from cuped_sql.stats.moments import Array, divide, sum_by

RECENT_DAYS = forecast.WEEK  # that the present rate is taken over
HORIZON = 3_650  # days ahead, past which there is no answer


@dataclass(frozen=True)
class Enrolment:
    """An experiment's days, from its first to the horizon."""

    start: date
    today: int
    """How many of them are over."""
    units: Array
    worth: Array
    """What one of each day's units adds to a comparison, at the split planned for that day."""

    def growth(self, experiment: Experiment, cells: Cells, days: list[date]) -> Array:
        """The precision of a metric's lift, as a multiple of today's: today, and on each coming day."""
        passing = 0.0
        if days and is_open_ended(experiment, cells.metric.name):
            day_of_stratum = np.array([(day - self.start).days for day in days])
            passing = forecast.passing_share(*_cohorts(cells, day_of_stratum, self.today))
        return forecast.precision_growth(self.units, self.worth, self.today, closed_share(cells), passing)


def days_of_strata(experiment: Experiment, measured: Measured) -> list[date]:
    """Each stratum's day of assignment. It is empty if the strata are anything else."""
    keys, strata = measured.cells[0].keys, measured.plan.strata
    has_days = experiment.strata is None or (
        strata and strata[0].label in ("cuped_phase", "cuped_assigned_on")
    )
    if not (has_days and keys.is_stratified):
        return []
    try:
        return [date.fromisoformat(label[: len("2026-03-28")]) for _, label in keys.strata]
    except ValueError:
        return []


def first_day(experiment: Experiment, days: list[date]) -> date | None:
    source = experiment.source
    if isinstance(source, RawSource) and source.start:
        return date.fromisoformat(source.start)
    return min(days, default=None)


def closed_share(cells: Cells) -> float:
    """The share of the assigned units whose window has closed."""
    still_open = cells.total("n_open")
    return 1 - still_open / float(cells.keys.counts.sum()) if still_open else 1.0


def is_open_ended(experiment: Experiment, metric: str) -> bool:
    """Whether a unit's value goes on changing for as long as the experiment runs."""
    source = experiment.source
    if not isinstance(source, RawSource):
        return False
    return any(source.window(total)[1] is None for total in experiment.totals_behind(metric))


def days_remaining(row: Columns, experiment: Experiment, measured: Measured, look: Look) -> Array:
    """Whole days as objects, with None where there is no answer."""
    remaining, days = np.full(len(row.metric), None, object), days_of_strata(experiment, measured)
    if look.ended:
        return remaining
    if days:
        last = look.day if isinstance(experiment.source, RawSource) else max(days)
        enrolment: Enrolment | None = enrolment_by_day(experiment, measured, days, max(last, *days))
    else:
        enrolment = _steady_enrolment(experiment, measured, look)
    if not enrolment:
        return remaining
    needed = _growth_needed(row, experiment, look)
    is_asked = (row.segment == OVERALL) & np.isfinite(needed) & (row.cause == "")
    for index in np.flatnonzero(is_asked):
        growth = enrolment.growth(experiment, measured.cells[row.metric_index[index]], days)
        if (is_enough := growth >= needed[index]).any():
            remaining[index] = int(is_enough.argmax())
    row.note("mde_out_of_reach", is_asked & np.equal(remaining, np.array(None)))
    return remaining


def enrolment_by_day(experiment: Experiment, measured: Measured, days: list[date], last: date) -> Enrolment:
    """From the units of each stratum, whose `days` these are."""
    start = min(days)
    today = (last - start).days + 1
    day_of_stratum = np.array([(day - start).days for day in days])
    so_far = np.bincount(day_of_stratum, measured.cells[0].keys.counts.sum(1), today)
    enrols = _enrols(experiment, start, today + HORIZON)
    coming = forecast.future_enrolment(np.where(enrols[:today] | (so_far > 0), so_far, np.nan), HORIZON)
    units = np.append(so_far, coming * enrols[today:])
    return Enrolment(start, today, units, _worth(experiment, start, len(units)))


def _steady_enrolment(experiment: Experiment, measured: Measured, look: Look) -> Enrolment | None:
    """With no days of assignment, the rate comes from the stored looks, or else from `start`."""
    start, until = first_day(experiment, []), getattr(experiment.source, "enrol_until", None)
    last = min(look.day, date.fromisoformat(until)) if until else look.day
    now = sum(measured.assigned(name) for name in measured.cells[0].keys.variants)
    if look.stored and look.stored.earlier_size and look.stored.earlier_size[0] < last:
        day, then = look.stored.earlier_size
        start, rate = min(start or day, day), max(0, now - then) / (last - day).days
    elif start and start <= last:
        rate = now / ((last - start).days + 1)
    else:
        return None
    today = (look.day - start).days + 1
    enrols = _enrols(experiment, start, today + HORIZON)
    units = np.append(now * enrols[:today] / max(1, enrols[:today].sum()), rate * enrols[today:])
    return Enrolment(start, today, units, _worth(experiment, start, len(units)))


def _growth_needed(row: Columns, experiment: Experiment, look: Look) -> Array:
    # A metric that has no estimate yet will join its family.
    comparisons = np.bincount(row.family)[row.family]
    # With planned_units, the final level is that of the size reached, which is at least today's.
    progress = np.maximum(row.progress, 1) if experiment.planned_units else np.array(1.0)
    alpha = row.alpha * decisions.final_share(progress) if look.has_final_test else row.alpha
    level = planning.corrected_level(alpha, comparisons, row.correction)
    if look.has_final_test:
        return planning.growth_to_detect(row.mde / row.rel_error, level)
    grows_with_units = experiment.planned_units is not None
    return planning.growth_to_detect_while_running(
        row.mde / row.rel_error, level, row.information, grows_with_units
    )


def _enrols(experiment: Experiment, start: date, count: int) -> Array:
    """Whether each day takes new units."""
    days, source = start.toordinal() + np.arange(count), experiment.source
    enrols = np.ones(count, bool)
    if not isinstance(source, RawSource):
        return enrols
    if source.enrol_until:
        enrols &= days <= date.fromisoformat(source.enrol_until).toordinal()
    for first, last in merged_spans(source.exclude_days):
        enrols &= (days < first) | (days > last)
    return enrols


def scheduled_shares(experiment: Experiment, start: date, count: int) -> Array:
    """[2, days]: those of control and of the smallest other variant, at noon. With no schedule, halves.

    A schedule that begins after `start` is moved back to it.
    """
    if not (experiment.period_starts and isinstance(experiment.allocation, tuple)):
        return np.full((2, count), 0.5)
    begins = max(start, date.fromisoformat(experiment.allocation[0]["from"][: len("2026-03-28")]))
    noons = np.datetime64(begins) + np.arange(count) + np.timedelta64(timedelta(hours=12))
    period = np.searchsorted(np.array(experiment.period_starts, noons.dtype), noons, side="right")
    shares: Array = np.array([_pair(weights, experiment.control) for weights in experiment.weights])[period]
    return shares.T


def _pair(weights: Weights, control: object) -> tuple[float, float]:
    name = next(iter(weights)) if control is None else match_variant(control, list(weights))
    others = [weight for variant, weight in weights.items() if weight and variant != name]
    total = sum(weights.values())
    return weights.get(name, 0) / total, min(others, default=0) / total


def _worth(experiment: Experiment, start: date, count: int) -> Array:
    control, treatment = scheduled_shares(experiment, start, count)
    return divide(control * treatment, control + treatment)


@np.errstate(all="ignore")
def _cohorts(cells: Cells, day_of_stratum: Array, today: int) -> tuple[Array, Array]:
    """By day of assignment: the units, and one unit's variance over the squared mean. Variants are pooled."""
    overall, size = np.flatnonzero(cells.keys.overall), len(cells.metric.outcomes)
    day = day_of_stratum[cells.keys.stratum_index[overall]]
    gram = sum_by(day, cells.gram(overall)[:, : size + 1, : size + 1], today)
    units = gram[:, 0, 0]
    shifted = gram[:, 0, 1:] / units[:, None]
    covariance = gram[:, 1:, 1:] / units[:, None, None] - shifted[:, :, None] * shifted[:, None, :]
    gradient = np.array([1, -1])[:size] / (shifted + cells.shifts[:size])  # of the log of a mean or a ratio
    return units, np.einsum("di,dij,dj->d", gradient, covariance, gradient) * units / (units - 1)
