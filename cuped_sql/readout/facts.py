"""The notes that follow from the moments alone."""

from collections.abc import Sequence

from cuped_sql import limits
from cuped_sql.moments.cells import Cells
from cuped_sql.moments.measured import Measured
from cuped_sql.notes import Note
from cuped_sql.spec import Experiment


def experiment_notes(experiment: Experiment, measured: Measured, source_notes: Sequence[Note]) -> list[Note]:
    keys, notes = measured.cells[0].keys, []
    if keys.unassigned:
        notes.append(Note("null_variant", rows=keys.unassigned))
    if keys.switched:
        notes.append(Note("switched", units=keys.switched))
    notes += source_notes
    if experiment.allocation and measured.mixed_clusters:
        notes.append(Note("mixed_clusters"))
    if experiment.se_type not in (None, measured.se_type):
        notes.append(Note("cr1_stands_in", clusters=limits.CR2_CLUSTERS))
    return notes


def metric_notes(cells: Cells) -> list[Note]:
    """What was done to a metric's rows, counted over the whole experiment."""
    metric, notes = cells.metric, []
    if dropped := round(cells.keys.rows[cells.keys.overall].sum() - cells.total("n")):
        notes.append(Note("dropped", rows=dropped))
    for column, cap in zip(metric.outcomes, cells.learnt.caps, strict=False):
        notes.append(Note("capped", column=column.label, cap=cap))
    for j in cells.flags:
        if cells.total(f"count_{j}"):
            notes.append(Note("null_covariate", column=metric.columns[j - 1].label, rows=cells.nulls(j)))
    return notes
