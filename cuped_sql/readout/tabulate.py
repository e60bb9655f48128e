"""From moments to result rows: gather the columns, and apply the rules."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from cuped_sql.errors import within_memory
from cuped_sql.moments import guards, sizes
from cuped_sql.moments.measured import Measured
from cuped_sql.notes import Note, sentences
from cuped_sql.readout import enrolment, rules
from cuped_sql.readout.decision import decide
from cuped_sql.readout.estimates import solved
from cuped_sql.readout.facts import experiment_notes, is_rate, metric_notes, tie_notes
from cuped_sql.readout.hashes import metric_hashes
from cuped_sql.readout.looks import Look, Marked
from cuped_sql.readout.split import sample_ratio, segment_sample_ratios, switcher_share, where_split_fails
from cuped_sql.readout.table import COLUMNS, Row
from cuped_sql.spec import OVERALL, Experiment
from cuped_sql.stats import checks, decisions
from cuped_sql.stats.floor import Floor, is_even
from cuped_sql.stats.moments import Array

Tabulated = tuple[list[Row], list[tuple[Note, ...]]]
"""Rows, and the notes of each."""
NULL = np.array(None)


@within_memory()
@np.errstate(all="ignore")  # rows with a status carry NaN, which becomes NULL
def tabulate(
    experiment: Experiment,
    measured: Measured,
    source_notes: Sequence[Note],
    as_of: date | None,
    look: Look,
    marked: Marked,
) -> Tabulated:
    plan, keys = measured.plan, measured.cells[0].keys
    variants = guards.order_variants(plan, experiment.control, keys)
    sizes.check_split_counts(keys, experiment.weights)
    assigned = np.array([measured.assigned(name) for name in variants])
    row = solved(
        experiment, measured, variants, Floor(is_even(assigned)) if experiment.se_type == "auto" else None
    )

    row.as_of, row.metric_hash = as_of, _pick(metric_hashes(experiment), row.metric_index)
    days = enrolment.days_of_strata(experiment, measured)
    describe(row, experiment, look, enrolment.first_day(experiment, days))
    row.closed_share = np.array([enrolment.closed_share(cells) for cells in measured.cells])[row.metric_index]
    row.is_rate = np.array([is_rate(cells) for cells in measured.cells])[row.metric_index]
    row.segment = _pick([OVERALL, *(column.label for column in plan.segments)], row.segment_index)
    row.control, row.variant = variants[0], _pick(variants, row.variant_index)
    row.assigned_control, row.assigned_treatment = int(assigned[0]), assigned[row.variant_index]
    row.estimator = np.where(row.shared_slopes, "cuped", experiment.estimator)
    row.se_type = measured.se_type if plan.cluster else experiment.se_type
    row.p_value = decisions.two_sided(row.estimate / row.std_error, row.df)
    row.critical = decisions.critical(row.df, experiment.alpha)
    row.srm_p_value, split_notes = sample_ratio(experiment, measured, variants)
    if row.srm_p_value < rules.SRM_THRESHOLD:
        split_notes += where_split_fails(experiment, measured, variants, days)
    row.srm_segment_p_value = segment_sample_ratios(experiment, measured, variants)[row.fit_index]
    row.switcher_share = switcher_share(keys, variants)[row.variant_index]
    row.triggered_share = np.full(len(row.metric), marked.triggered_share, float)
    # The units of a cluster are not triggered one by one, so chance could part the variants further.
    row.trigger_imbalance = np.nan if plan.cluster else marked.trigger_imbalance or 0.0
    row.heterogeneity_tail = _heterogeneity(row) if plan.segments else np.nan

    shared = experiment_notes(experiment, measured, source_notes) + split_notes + look.notes
    by_metric = [(*shared, *metric_notes(cells)) for cells in measured.cells]
    row.row_notes = [
        (*by_metric[index], *tie_notes(ties)) if ties else by_metric[index]
        for index, ties in zip(row.metric_index.tolist(), row.ties, strict=True)
    ]
    row.note("shared_slopes", row.shared_slopes & (row.solved_status == "ok"))
    rules.read_out(row)
    row.decision = row.decision_reason = row.days_remaining = None
    if any(metric.role == "primary" for metric in experiment.metrics.values()):
        decide(row)
    if any(metric.mde for metric in experiment.metrics.values()):
        row.days_remaining = enrolment.days_remaining(row, experiment, measured, look)
    texts = {notes: sentences(notes) for notes in set(row.row_notes)}
    codes = {notes: ",".join({note.code: None for note in notes}) or None for notes in texts}
    row.notes = [texts[notes] for notes in row.row_notes]
    row.note_codes = [codes[notes] for notes in row.row_notes]
    row_notes = row.row_notes
    return plain_rows(row, len(row_notes)), row_notes


def describe(row: rules.Columns, experiment: Experiment, look: Look, start: date | None) -> None:
    """Set the columns that come from the spec and the calendar."""
    metrics, index = list(experiment.metrics.values()), row.metric_index
    row.experiment, row.alpha, row.correction = experiment.name, experiment.alpha, experiment.correction
    row.metric = _pick(list(experiment.metrics), index)
    row.better = _pick([metric.better for metric in metrics], index)
    row.role = _pick([metric.role or "secondary" for metric in metrics], index)
    numbers = np.array([[metric.margin, metric.mde, metric.quantile] for metric in metrics], float)
    row.margin, row.mde, row.quantile = numbers[index].T
    row.margin_percent = _pick([f"{100 * (metric.margin or 0):g}" for metric in metrics], index)
    row.has_guardrail = any(metric.role == "guardrail" for metric in metrics)

    row.running, row.ended, row.earlier_looks = look.running, look.ended, look.earlier_looks
    row.planned_end, row.first_end = look.end, look.first_end
    row.planned_units, row.calendar_share = experiment.planned_units or np.nan, look.calendar_share(start)

    row.has_prior = experiment.prior is not None
    if experiment.prior:
        row.prior_mean, row.prior_sd = experiment.prior.get("mean", 0.0), experiment.prior["sd"]
        row.normal_critical = decisions.critical(np.array(np.inf), experiment.alpha)


def plain_rows(row: rules.Columns, count: int) -> list[Row]:
    """An attribute that is no array or list holds the value of every row.

    It empties `row` as it goes, so that a large table is not held twice.
    """
    columns = {name: getattr(row, name) for name in COLUMNS}
    vars(row).clear()
    varying = {
        name: values for name, values in columns.items() if isinstance(values, list) or np.ndim(values)
    }
    columns = {name: None if name in varying else _plain(values) for name, values in columns.items()}
    rows = [columns.copy() for _ in range(count)]
    for name in list(varying):
        for each, value in zip(rows, _plain(varying.pop(name)), strict=True):
            each[name] = value
    return rows


def _plain(values: Any) -> Any:
    """As Python's own values, with None for NaN."""
    if not isinstance(values, np.ndarray):
        return None if values != values else values
    if values.ndim and len(values) > 1 and (values == values[0]).all():  # the rows can share one object
        return _plain(values[:1]) * len(values)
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
