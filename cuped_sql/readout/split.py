"""Whether the units were split as planned, and alike in every stratum."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from cuped_sql.errors import listed
from cuped_sql.moments import guards
from cuped_sql.moments.cells import Keys, positions
from cuped_sql.moments.measured import Measured
from cuped_sql.notes import Note
from cuped_sql.readout.rules import SRM_THRESHOLD
from cuped_sql.spec import Experiment
from cuped_sql.stats import checks, splits
from cuped_sql.stats.moments import Array, sum_by

MOST_PLACES = 5  # that a note names


def sample_ratio(
    experiment: Experiment, measured: Measured, variants: Sequence[str]
) -> tuple[float, list[Note]]:
    """The test's p-value, which is NaN with no allocation, and a note if the split changes unplanned."""
    keys, notes, p_value = measured.cells[0].keys, [], np.nan
    period = np.array([int(period) for period, _ in keys.strata])
    if experiment.allocation:
        weights = guards.match_allocation(experiment.weights, variants)
        counts = np.array([[measured.assigned(name) for name in weights]])
        if experiment.period_starts:
            by_name = dict(
                zip(keys.variants, sum_by(period, keys.counts, len(experiment.weights)).T, strict=True)
            )
            counts = np.column_stack(
                [by_name.get(name, np.zeros(len(experiment.weights))) for name in weights]
            )
        p_value = checks.sample_ratio(counts, np.array(list(weights.values())).T)

    # The rows of a cluster are not drawn one by one, so their split says little.
    testable = keys.is_stratified and not experiment.cluster
    if testable and (of_strata := checks.same_split(keys.counts, period)) < SRM_THRESHOLD:
        _, stratum = keys.strata[checks.sharpest_change(keys.counts, period)]
        notes.append(Note("split_changed", stratum=stratum))
        p_value = float(np.minimum(p_value, of_strata))
    return p_value, notes


def segment_sample_ratios(experiment: Experiment, measured: Measured, variants: Sequence[str]) -> Array:
    """[fits]: the test within each segment value. The rows of clusters cannot be tested."""
    keys = measured.cells[0].keys
    if not (experiment.allocation and experiment.segments) or experiment.cluster:
        return np.full(len(keys.fits), np.nan)
    p_values = splits.sample_ratios(*_counts_by(experiment, keys, variants, keys.fit, keys.rows))
    p_values[0] = np.nan  # the overall fit
    return p_values


def where_split_fails(
    experiment: Experiment, measured: Measured, variants: Sequence[str], days: Sequence[date]
) -> list[Note]:
    """For a failed test: the days or other strata, and the segment values, in which the split is off."""
    keys, segments, notes = measured.cells[0].keys, measured.plan.segments, []
    if experiment.cluster:
        return []

    searches = keys.is_stratified + len(segments)

    def at_fault(labels: Array, cells: Array, are_times: bool = False) -> list[str]:
        names = sorted(set(labels[cells]))
        group = np.zeros(len(labels), np.intp)
        group[cells] = positions(labels[cells], names)
        counts, weights = _counts_by(experiment, keys, variants, group, np.where(cells, keys.rows, 0))
        return [names[at] for at in splits.groups_at_fault(counts, weights, searches, are_times)]

    if days:
        labels = np.array([str(day) for day in days], object)[keys.stratum_index]
        if found := at_fault(labels, keys.overall, are_times=True):
            notes.append(Note("split_fails_on_days", days=_runs_of_days(found)))
    elif keys.is_stratified and (found := at_fault(keys.stratum, keys.overall)):
        notes.append(Note("split_fails_in_strata", strata=listed(found, MOST_PLACES)))
    for number, segment in enumerate(segments, 1):
        if found := at_fault(keys.value, keys.segment == number):
            values = listed([f'"{value}"' for value in found], MOST_PLACES)
            notes.append(Note("split_fails_in_segment", segment=segment.label, values=values))
    return notes


def _counts_by(
    experiment: Experiment, keys: Keys, variants: Sequence[str], group: Array, rows: Array
) -> tuple[Array, Array]:
    """The cells' rows as counts [groups, periods, planned variants], and the weights of the last two."""
    weights = guards.match_allocation(experiment.weights, variants)
    counts = np.zeros((group.max() + 1, len(experiment.weights), len(weights)))
    period = keys.period.astype(np.intp) if experiment.period_starts else np.zeros_like(group)
    np.add.at(counts, (group, period, positions(keys.variant, weights)), rows)
    return counts, np.array(list(weights.values())).T


def _runs_of_days(days: Sequence[str]) -> str:
    """Such as "2026-03-02, 2026-03-05 to 2026-03-09"."""
    runs: list[list[date]] = []
    for day in sorted(map(date.fromisoformat, days)):
        if runs and (day - runs[-1][-1]).days == 1:
            runs[-1].append(day)
        else:
            runs.append([day])
    return listed([f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs], MOST_PLACES)


def switcher_share(keys: Keys, variants: Sequence[str]) -> Array:
    """[V]: the share of units that switched, as if all variants were as small as this one or control.

    Switchers can be few in all, and still be a third of a small variant.
    """
    units = keys.counts.sum(0)[positions(variants, keys.variants)]
    among = np.minimum(units.sum(), len(units) * np.minimum(units, units[0]))
    switched = 0 if keys.accepts_switchers else keys.switched
    share: Array = switched / (switched + among)
    return share
