"""When the units came, and how many more days it takes to detect a metric's `mde`."""

from datetime import date, timedelta

import numpy as np

from cuped_sql.moments.cells import Cells
from cuped_sql.moments.measured import Measured
from cuped_sql.readout.columns import Columns
from cuped_sql.readout.looks import Look
from cuped_sql.spec import OVERALL, Experiment, RawSource
from cuped_sql.stats import planning
from cuped_sql.stats.moments import Array

RECENT_DAYS = 7  # that the present rate is taken over, so that each weekday counts once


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


def days_remaining(row: Columns, experiment: Experiment, measured: Measured, look: Look) -> Array:
    """Whole days as objects, with None where there is no answer."""
    remaining = np.full(len(row.metric), None, object)
    source = experiment.source
    until = date.fromisoformat(source.enrol_until) if getattr(source, "enrol_until", None) else date.max
    rate = _daily_growth(experiment, measured, look, until)
    if look.ended or rate is None:
        return remaining
    # A metric that has no estimate yet will join its family.
    is_overall = row.segment == OVERALL
    comparisons = np.bincount(row.family)[row.family]
    level = planning.corrected_level(
        row.alpha, comparisons, row.correction, final_after_looks=look.has_final_test
    )
    if look.has_final_test:
        growth = planning.growth_to_detect(row.mde / row.rel_error, level)
    else:
        grows_with_units = experiment.planned_units is not None
        growth = planning.growth_to_detect_while_running(
            row.mde / row.rel_error, level, row.information, grows_with_units
        )
    # Sizes are shares of the units that have been assigned.
    needed, reachable = growth * row.closed_share, 1 + rate * max(0, (until - look.day).days)
    days = np.where(growth <= 1, 0, np.ceil((needed - row.closed_share) / rate))
    is_asked = is_overall & np.isfinite(growth) & (row.cause == "")
    is_in_reach = (needed <= reachable) & np.isfinite(days)
    row.note("mde_out_of_reach", is_asked & ~is_in_reach)
    remaining[is_asked & is_in_reach] = days[is_asked & is_in_reach].astype(int).tolist()
    return remaining


def _daily_growth(experiment: Experiment, measured: Measured, look: Look, until: date) -> float | None:
    """The units that a day of enrolment now adds, as a share of those so far."""
    days, units = days_of_strata(experiment, measured), measured.cells[0].keys.counts.sum(1)
    start, last = first_day(experiment, days), min(look.day, until)
    if days and start:
        last = last if isinstance(experiment.source, RawSource) else max(days)
        since = max(start, last - timedelta(RECENT_DAYS - 1))
        recent = units[[day >= since for day in days]].sum()
        return float(recent / units.sum() / max(1, (last - since).days + 1))
    if look.stored and look.stored.earlier_size and look.stored.earlier_size[0] < last:
        day, then = look.stored.earlier_size
        now = sum(measured.assigned(name) for name in measured.cells[0].keys.variants)
        return max(0, now - then) / now / (last - day).days
    return 1 / ((last - start).days + 1) if start and start <= last else None
