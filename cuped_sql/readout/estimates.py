"""Solves each batch, and lines its estimates up as the columns that the rules start from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cuped_sql.moments.batches import Batch, batches
from cuped_sql.moments.measured import Measured
from cuped_sql.moments.plan import Plan
from cuped_sql.moments.quantiles import Indicators, read_indicators
from cuped_sql.readout import rules
from cuped_sql.spec import Experiment
from cuped_sql.spec.automatic import is_automatic
from cuped_sql.stats import quantiles
from cuped_sql.stats.effects import Comparison, compare, too_few_units
from cuped_sql.stats.floor import Floor
from cuped_sql.stats.moments import Array, divide


def solved(
    experiment: Experiment, measured: Measured, variants: Sequence[str], floor: Floor | None
) -> rules.Columns:
    """Every batch's columns, end to end and in the order of the results."""
    order = {name: index for index, name in enumerate(experiment.metrics)}
    # A variant gets a fit of its own where it has its own strata weights against control, or its own slopes.
    by_pairs = measured.cells[0].keys.is_stratified or experiment.estimator == "three_step"
    pairs = [[variants[0], other] for other in variants[1:]]
    means, parts = [cells for cells in measured.cells if not cells.metric.quantile], []
    for group in pairs if by_pairs else [list(variants)]:
        for batch in batches(means, group, own_slopes=experiment.estimator == "lin"):
            found = compare(
                batch.moments, experiment.estimator, measured.se_type, measured.sandwich(batch), floor
            )
            parts.append(
                _places(batch, order, variants) | _estimates(experiment, measured.plan, batch, found)
            )
    for cells in measured.cells:
        if cells.metric.quantile:
            indicators = read_indicators(measured, cells, pairs)
            places = [_places(batch, order, variants) for batch in indicators.raw]
            parts.append(_end_to_end(places) | _quantile_estimates(experiment, indicators, floor))
    columns = _end_to_end(parts)
    in_order = np.lexsort([columns[name] for name in ("variant_index", "fit_index", "metric_index")])
    return rules.Columns(**{name: values[in_order] for name, values in columns.items()})


def _end_to_end(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}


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
        "solved_status": effects.status.astype(object),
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
        "ties": np.full(std_error.shape, None),
    }


def _quantile_estimates(
    experiment: Experiment, indicators: Indicators, floor: Floor | None
) -> dict[str, Array]:
    """The same columns, for each fit and pair of variants in `indicators.raw`."""
    # First as if every fit had too few units, which leaves the counts and no value.
    blanks = [
        _estimates(experiment, indicators.plan, batch, too_few_units(batch.moments))
        for batch in map(Batch.afresh, indicators.raw)
    ]
    columns = _end_to_end(blanks)
    for measured, batch, fits in indicators.batches(own_slopes=experiment.estimator == "lin"):
        shares = compare(
            batch.moments, experiment.estimator, measured.se_type, measured.sandwich(batch), floor
        )
        samples = [indicators.samples[fit] for fit in fits]
        found, ties = quantiles.compare(shares, samples, indicators.level, measured.se_type, floor)
        # A covariate is in the fit if any of its indicators is.
        labels = [column.label for column in batch.shape.example.metric.covariates]
        kept = found.adjusted.kept.copy()
        kept[..., : len(labels)] = kept[..., : len(labels)] @ np.equal.outer(labels, labels)
        found = replace(found, adjusted=replace(found.adjusted, kept=kept))
        estimates = _estimates(experiment, measured.plan, batch, found)
        estimates["ties"] = np.where(found.adjusted.status[:, 0] == "ok", np.array(ties), np.array(None))
        for name, values in estimates.items():
            columns[name][fits] = values.ravel()
    return columns


def _opens_with_a_number(experiment: Experiment, name: str) -> bool:
    """An automatic covariate shares its slope with its like, so that would mean nothing."""
    uses = [use for use in experiment.metrics[name].uses(name) if use.role != "outcome"]
    is_named = [use.role == "covariate" and not is_automatic(str(use.column)) for use in uses]
    return experiment.estimator != "unadjusted" and is_named[:1] == [True]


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
        unused = dict.fromkeys(columns[j].label for j in np.flatnonzero(~used[at]))
        labels[at] = ", ".join(label for label in unused if not is_automatic(label))
    return labels
