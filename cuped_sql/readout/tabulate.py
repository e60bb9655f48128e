"""From moments to result rows: gather the columns, and apply the rules."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from cuped_sql.moments import guards
from cuped_sql.moments.measured import Measured
from cuped_sql.notes import Note, sentences
from cuped_sql.readout import rules
from cuped_sql.readout.estimates import solved
from cuped_sql.readout.facts import experiment_notes, metric_notes
from cuped_sql.readout.hashes import metric_hashes
from cuped_sql.readout.split import sample_ratio, switcher_share
from cuped_sql.readout.table import COLUMNS, Row
from cuped_sql.spec import OVERALL, Experiment
from cuped_sql.stats import checks, decisions
from cuped_sql.stats.floor import Floor, is_even
from cuped_sql.stats.moments import Array

Tabulated = tuple[list[Row], list[tuple[Note, ...]]]
"""Rows, and the notes of each."""
NULL = np.array(None)


@np.errstate(all="ignore")  # rows with a status carry NaN, which becomes NULL
def tabulate(
    experiment: Experiment,
    measured: Measured,
    source_notes: Sequence[Note],
    as_of: date | None,
    running: bool,
) -> Tabulated:
    plan, keys = measured.plan, measured.cells[0].keys
    variants = guards.order_variants(plan, experiment.control, keys)
    assigned = np.array([measured.assigned(name) for name in variants])
    row = solved(
        experiment, measured, variants, Floor(is_even(assigned)) if experiment.se_type == "auto" else None
    )

    row.experiment, row.as_of, row.running = experiment.name, as_of, running
    row.alpha, row.correction, row.planned_units = (
        experiment.alpha,
        experiment.correction,
        experiment.planned_units or 100_000,
    )
    row.metric = _pick(list(experiment.metrics), row.metric_index)
    row.metric_hash = _pick(metric_hashes(experiment), row.metric_index)
    row.better = _pick([metric.better for metric in experiment.metrics.values()], row.metric_index)
    row.segment = _pick([OVERALL, *(column.label for column in plan.segments)], row.segment_index)
    row.control, row.variant = variants[0], _pick(variants, row.variant_index)
    row.assigned_control, row.assigned_treatment = int(assigned[0]), assigned[row.variant_index]
    row.estimator = np.where(row.shared_slopes, "cuped", experiment.estimator)
    row.se_type = measured.se_type if plan.cluster else experiment.se_type
    row.p_value = decisions.two_sided(row.estimate / row.std_error, row.df)
    row.critical = decisions.critical(row.df, experiment.alpha)
    row.srm_p_value, split_notes = sample_ratio(experiment, measured, variants)
    row.switcher_share = switcher_share(keys, variants)[row.variant_index]
    row.heterogeneity_tail = _heterogeneity(row) if plan.segments else np.nan

    shared = experiment_notes(experiment, measured, source_notes) + split_notes
    by_metric = [(*shared, *metric_notes(cells)) for cells in measured.cells]
    row.row_notes = [by_metric[index] for index in row.metric_index.tolist()]
    row.note("shared_slopes", row.shared_slopes & (row.solved_status == "ok"))
    rules.read_out(row)
    texts = {notes: sentences(notes) for notes in set(row.row_notes)}
    codes = {notes: ",".join({note.code: None for note in notes}) or None for notes in texts}
    row.notes = [texts[notes] for notes in row.row_notes]
    row.note_codes = [codes[notes] for notes in row.row_notes]
    return plain_rows(row, len(row.notes)), row.row_notes


def plain_rows(row: rules.Columns, count: int) -> list[Row]:
    """An attribute that is no array or list holds the value of every row."""
    columns = {name: _plain(getattr(row, name)) for name in COLUMNS}
    rows = [columns.copy() for _ in range(count)]
    for name, values in columns.items():
        if isinstance(values, list):
            for each, value in zip(rows, values, strict=True):
                each[name] = value
    return rows


def _plain(values: Any) -> Any:
    """As Python's own values, with None for NaN."""
    if not isinstance(values, np.ndarray):
        return None if values != values else values
    has_nulls = values.dtype == float and not np.isfinite(values).all()
    return (np.where(np.isfinite(values), values, NULL) if has_nulls else values).tolist()


def _pick(labels: Sequence[str], index: Array) -> Array:
    picked: Array = np.array(labels, object)[index]
    return picked


def _heterogeneity(row: rules.Columns) -> Array:
    keys = [row.metric_index, row.segment_index, row.variant_index]
    group = np.ravel_multi_index(keys, [key.max() + 1 for key in keys])
    size = 1 / (1 / row.n_control + 1 / row.n_treatment)
    return checks.heterogeneity(row.estimate, row.std_error, row.df, size, group)
