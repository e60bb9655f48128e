"""Verdicts for final rows that were stored in format 1, which had none."""

from collections.abc import Sequence

import numpy as np

from cuped_sql.readout import rules
from cuped_sql.readout.table import ADDED_COLUMNS, COLUMNS, Row
from cuped_sql.readout.tabulate import plain_rows
from cuped_sql.spec import Experiment


@np.errstate(all="ignore")
def with_verdicts(experiment: Experiment, stored: Sequence[Row]) -> list[Row]:
    """What the rows hold stays as it is. A metric that has left the spec has no `better`, so no verdict."""
    row = rules.Columns(
        **{
            name: np.array([each[name] for each in stored], float if kind is float else object)
            for name, kind in COLUMNS.items()
        }
    )
    better = {name: metric.better for name, metric in experiment.metrics.items()}
    row.better = np.array([better.get(name) for name in row.metric])
    row.running, row.correction, row.alpha = False, experiment.correction, 1 - row.conf_level
    row.switcher_share, row.stalled_on = 0, ""
    stored_p_value_adj = row.p_value_adj
    rules.correct(row)
    row.p_value_adj = stored_p_value_adj
    rules.judge(row)
    row.verdict[~np.isin(row.metric, list(better))] = None
    # The counts before any metric dropped rows were not stored. The largest that were come nearest.
    row.assigned_control = row.n_control.max()
    for variant in set(row.variant):
        row.assigned_treatment[row.variant == variant] = row.n_treatment[row.variant == variant].max()
    upgraded = zip(stored, plain_rows(row, len(stored)), strict=True)
    return [old | {name: new[name] for name in ADDED_COLUMNS} for old, new in upgraded]
