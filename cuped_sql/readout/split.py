"""Whether the units were split as planned, and alike in every stratum."""

from collections.abc import Sequence

import numpy as np

from cuped_sql.moments import guards
from cuped_sql.moments.cells import Keys, positions
from cuped_sql.moments.measured import Measured
from cuped_sql.notes import Note
from cuped_sql.readout.rules import SRM_THRESHOLD
from cuped_sql.spec import Experiment
from cuped_sql.stats import checks
from cuped_sql.stats.moments import Array, sum_by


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


def switcher_share(keys: Keys, variants: Sequence[str]) -> Array:
    """[V]: the share of units that switched, as if all variants were as small as this one or control.

    Switchers can be few in all, and still be a third of a small variant.
    """
    units = keys.counts.sum(0)[positions(variants, keys.variants)]
    among = np.minimum(units.sum(), len(units) * np.minimum(units, units[0]))
    switched = 0 if keys.accepts_switchers else keys.switched
    share: Array = switched / (switched + among)
    return share
