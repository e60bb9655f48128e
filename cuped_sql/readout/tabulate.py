"""From moments to result rows: solve each batch, gather the columns, and apply the rules."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

from cuped_sql.moments import guards
from cuped_sql.moments.batches import Batch, batches
from cuped_sql.moments.measured import Measured
from cuped_sql.moments.plan import Plan
from cuped_sql.notes import Note, sentences
from cuped_sql.readout import rules
from cuped_sql.readout.facts import experiment_notes, metric_notes
from cuped_sql.readout.hashes import metric_hashes
from cuped_sql.readout.split import sample_ratio, switcher_share
from cuped_sql.readout.table import COLUMNS, Row
from cuped_sql.spec import OVERALL, Experiment
from cuped_sql.stats import checks, decisions
from cuped_sql.stats.effects import Comparison, compare
from cuped_sql.stats.floor import Floor, is_even
from cuped_sql.stats.moments import Array, divide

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
    row = _solved(
        experiment, measured, variants, Floor(is_even(assigned)) if experiment.se_type == "auto" else None
    )

    row.experiment, row.as_of, row.running = experiment.name, as_of, running
    row.alpha, row.correction, row.planned_units = (
        experiment.alpha,
        experiment.correction,
        experiment.planned_units,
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


def _solved(
    experiment: Experiment, measured: Measured, variants: Sequence[str], floor: Floor | None
) -> rules.Columns:
    """Every batch's columns, end to end and in the order of the results."""
    order = {name: index for index, name in enumerate(experiment.metrics)}
    # Each variant has strata weights of its own against control, so it gets a fit of its own.
    by_pairs = measured.cells[0].keys.is_stratified
    parts = []
    for group in [[variants[0], other] for other in variants[1:]] if by_pairs else [list(variants)]:
        for batch in batches(measured.cells, group, own_slopes=experiment.estimator == "lin"):
            found = compare(
                batch.moments, experiment.estimator, measured.se_type, measured.sandwich(batch), floor
            )
            parts.append(
                _places(batch, order, variants) | _estimates(experiment, measured.plan, batch, found)
            )
    columns = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    in_order = np.lexsort([columns[name] for name in ("variant_index", "fit_index", "metric_index")])
    return rules.Columns(**{name: values[in_order] for name, values in columns.items()})


def _places(batch: Batch, order: Mapping[str, int], variants: Sequence[str]) -> dict[str, Array]:
    """Each [metrics, fits, V - 1]."""
    segment, value = zip(*batch.shape.keys.fits[batch.fits.start : batch.fits.stop], strict=True)
    places = {
        "metric_index": np.array([order[each.metric.name] for each in batch.metrics])[:, None, None],
        "segment_index": np.array(segment)[:, None],
        "segment_value": np.array(value, object)[:, None],
        "fit_index": np.array(batch.fits)[:, None],
        "variant_index": np.array([variants.index(name) for name in batch.shape.variants[1:]]),
        "first_due": np.array([each.first_day("first_due")[batch.fits] for each in batch.metrics])[..., None],
        "stalled_on": np.array([each.first_day("stalled")[:1] for each in batch.metrics])[..., None],
    }
    return dict(zip(places, np.broadcast_arrays(*places.values()), strict=True))


def _estimates(experiment: Experiment, plan: Plan, batch: Batch, found: Comparison) -> dict[str, Array]:
    """Each [B, V - 1]."""
    effects, n = found.adjusted, batch.moments.n.round().astype(int)
    std_error, control_error = np.sqrt(effects.variance), np.sqrt(effects.control_variance)
    has_theta = [_opens_with_a_number(experiment, each.metric.name) for each in batch.metrics]
    return {
        "solved_status": effects.status,
        "n_control": np.broadcast_to(n[:, :1], std_error.shape),
        "n_treatment": n[:, 1:],
        "control_mean": effects.mean_control,
        "treatment_mean": effects.mean_treatment,
        "estimate": effects.estimate,
        "std_error": std_error,
        "df": effects.df,
        "control_error": control_error,
        "control_correlation": divide(effects.covariance / std_error, control_error),
        "theta": np.where(np.repeat(has_theta, len(batch.fits))[:, None], effects.theta, np.nan),
        "plain_estimate": found.unadjusted.estimate,
        "plain_error": np.sqrt(found.unadjusted.variance),
        "balance_tail": found.balance_p_value,
        "unused_covariates": _unused_covariates(plan, batch, effects.kept),
        "borrowed_variance": effects.borrowed_variance,
        "floor_factor": effects.floor_factor,
        "shared_slopes": effects.shared_slopes,
    }


def _opens_with_a_number(experiment: Experiment, name: str) -> bool:
    roles = [use.role for use in experiment.metrics[name].uses(name) if use.role != "outcome"]
    return experiment.estimator != "unadjusted" and roles[:1] == ["covariate"]


def _unused_covariates(plan: Plan, batch: Batch, kept: Array) -> Array:
    """Per row, the labels of the covariates that its fit left out. `kept` is by column of the fit."""
    example, owner = batch.shape.example.metric, batch.shape.owner
    numeric, kept = len(example.covariates), kept.reshape(kept.shape[0] * kept.shape[1], -1)
    # A category always loses one level, as its baseline, so it is unused only if it loses all.
    categories = [kept[:, owner == numeric + index].any(1) for index in range(len(example.categories))]
    used = np.column_stack([kept[:, :numeric], *categories])
    labels = np.full(len(used), "", object)
    for at in np.flatnonzero(~used.all(1)).tolist():
        metric = batch.metrics[at * len(batch.metrics) // len(used)].metric
        columns = [*metric.covariates, *(plan.categories[index] for index in metric.categories)]
        labels[at] = ", ".join(columns[j].label for j in np.flatnonzero(~used[at]))
    return labels
