"""The `notes` of a result row: what was done to its data and its fit."""

import numpy as np

from cuped_sql.errors import counted
from cuped_sql.moments.batches import Batch
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.plan import Plan
from cuped_sql.stats.effects import Effects
from cuped_sql.stats.moments import Array

NO_LIFT = "no lift, because the control mean cannot be told from 0"
WIDENED = "the smaller variant does not vary, so it is given the other's variance"
SHARED_SLOPES = "cuped stands in for lin, as a covariate or level does not vary within one variant"


def metric_notes(cells: Cells) -> list[str]:
    """What was done to a metric's rows, counted over the whole experiment."""
    metric, notes = cells.metric, []
    if dropped := round(cells.keys.rows[cells.keys.overall].sum() - cells.total("n")):
        notes.append(counted(dropped, "row with a NULL value dropped"))
    for column, cap in zip(metric.outcomes, cells.learnt.caps, strict=False):
        notes.append(f"{column.label} capped at {cap:.6g}")
    for j in cells.flags:
        if cells.total(f"count_{j}"):
            rows = counted(cells.nulls(j), "row")
            notes.append(f"{metric.columns[j - 1].label} is NULL on {rows}, kept with a flag")
    return notes


def row_notes(plan: Plan, batch: Batch, effects: Effects, lift: Array) -> Array:
    """A tuple of notes for each of the batch's rows, in a flat array."""
    ok = effects.status.ravel() == "ok"
    notes = np.empty(len(ok), object)
    each = len(ok) // len(batch.metrics)
    for index, cells in enumerate(batch.metrics):
        notes[index * each : (index + 1) * each].fill(tuple(metric_notes(cells)))

    example, owner = batch.shape.example.metric, batch.shape.owner
    numeric, kept = len(example.covariates), effects.kept.reshape(len(ok), -1)
    unused = np.empty((len(ok), numeric + len(example.categories)), bool)
    unused[:, :numeric] = ~kept[:, :numeric]
    for j in range(numeric, unused.shape[1]):  # a category always loses one level, as its baseline
        unused[:, j] = ~kept[:, owner == j].any(1)
    for at in np.flatnonzero(ok & unused.any(1)).tolist():
        columns = (
            *batch.metrics[at // each].metric.covariates,
            *(plan.categories[i] for i in example.categories),
        )
        names = ", ".join(columns[j].label for j in np.flatnonzero(unused[at]))
        notes[at] += (f"{names} left out of the fit as constant or collinear",)

    for note, applies in (
        (SHARED_SLOPES, effects.shared_slopes),
        (WIDENED, effects.borrowed_variance),
        (NO_LIFT, np.isnan(lift)),
    ):
        for at in np.flatnonzero(ok & applies.ravel()).tolist():
            notes[at] += (note,)
    return notes
