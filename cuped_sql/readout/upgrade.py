"""Verdicts for final rows that were stored in format 1, which had none."""

from collections.abc import Sequence

import numpy as np

from cuped_sql.readout import rules
from cuped_sql.readout.table import ADDED_COLUMNS, COLUMNS, Row
from cuped_sql.readout.tabulate import plain_rows
from cuped_sql.spec import Experiment
from cuped_sql.spec.experiment import CORRECTIONS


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
    row.running, row.alpha, row.switcher_share, row.stalled_on = False, 1 - row.conf_level, 0, ""
    row.trigger_imbalance = 0
    # The result was final before there were roles, so it gets no decision.
    row.role, row.ended, row.verdict_alpha = np.full(len(stored), "secondary", object), True, row.alpha
    stored_p_value_adj = row.p_value_adj
    # The spec may have changed since, so the stored p-values say which correction it had.
    for correction in experiment.correction, *CORRECTIONS, experiment.correction:
        row.correction = correction
        rules.correct(row)
        if np.allclose(row.p_value_adj, stored_p_value_adj, atol=0, equal_nan=True):
            break
    row.p_value_adj = stored_p_value_adj
    rules.judge(row)
    row.verdict[~np.isin(row.metric, list(better))] = None
    # Neither clusters nor the rows before any metric dropped some were counted. The largest n comes nearest.
    if row.se_type[0] not in ("cr1", "cr2"):
        row.assigned_control = row.n_control.max()
        for variant in set(row.variant):
            row.assigned_treatment[row.variant == variant] = row.n_treatment[row.variant == variant].max()
    upgraded = zip(stored, plain_rows(row, len(stored)), strict=True)
    return [old | {name: new[name] for name in ADDED_COLUMNS} for old, new in upgraded]


def without_single_means(row: Row) -> Row:
    """Format 1 stored the mean of one unit or cluster too, which is that one's own value."""
    too_few = row["status"] == "too_few_clusters"
    return row | {
        f"mean_{side}": None for side in ("control", "treatment") if too_few or row[f"n_{side}"] < 2
    }
