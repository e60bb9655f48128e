"""From solved batches to result rows, with what can only be computed across rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cuped_sql.moments.batches import Batch
from cuped_sql.moments.plan import Plan
from cuped_sql.readout.notes import row_notes
from cuped_sql.results import OVERALL, Results, Row
from cuped_sql.spec import Experiment
from cuped_sql.stats import checks, decisions
from cuped_sql.stats.effects import Comparison
from cuped_sql.stats.moments import Array

ONLY_WHEN_OK = "estimate_unadjusted", "std_error_unadjusted", "balance_p_value", "heterogeneity_p_value"


@np.errstate(all="ignore")  # rows with a status carry NaN, which becomes NULL
def tabulate(
    experiment: Experiment,
    plan: Plan,
    solved: Iterable[tuple[Batch, Comparison]],
    constants: Mapping[str, Any],
    notes: Sequence[str],
) -> list[Row]:
    order = {name: index for index, name in enumerate(experiment.metrics)}
    parts = []
    for batch, found in solved:
        numbers = _numbers(experiment, batch, found)
        own_notes = row_notes(plan, batch, found.adjusted, numbers["rel_estimate"])
        parts.append({**_labels(batch, order), **numbers, "notes": own_notes})
    table = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    by_metric = np.argsort(table["metric"], kind="stable")
    table = {name: values[by_metric] for name, values in table.items()}
    table |= _across_rows(table, experiment.correction)
    table |= {name: np.where(table["status"] == "ok", table[name], np.nan) for name in ONLY_WHEN_OK}

    segments = [OVERALL, *(column.label for column in plan.segments)]
    table["metric"] = np.array(list(order), object)[table["metric"]]
    table["segment"] = np.array(segments, object)[table["segment"]]
    columns = {
        name: _plain(table[name]) if name in table else [constants[name]] * len(by_metric)
        for name in Results.columns
    }
    columns["notes"] = ["; ".join([*notes, *own]) or None for own in columns["notes"]]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _across_rows(table: Mapping[str, Array], correction: str) -> dict[str, Array]:
    overall = table["segment"] == 0
    adjusted, heterogeneity = np.full((2, len(overall)), np.nan)
    for family in overall, ~overall:
        adjusted[family] = decisions.adjust(table["p_value"][family], correction)
    if not overall.all():
        keys = [table[name] for name in ("metric", "segment", "arm")]
        group = np.ravel_multi_index(keys, [key.max() + 1 for key in keys])
        size = 1 / (1 / table["n_control"] + 1 / table["n_treatment"])
        heterogeneity = checks.heterogeneity(table["estimate"], table["std_error"], table["df"], size, group)
    return {"p_value_adj": adjusted, "heterogeneity_p_value": heterogeneity}


def _plain(values: Array) -> list[Any]:
    if values.dtype == float:
        values = np.where(np.isfinite(values), values, np.array(None))
    plain: list[Any] = values.tolist()
    return plain


def _labels(batch: Batch, order: Mapping[str, int]) -> dict[str, Array]:
    """Each [metrics, fits, V - 1]."""
    segment, value = zip(*batch.shape.keys.fits[batch.fits.start : batch.fits.stop], strict=True)
    labels = {
        "metric": np.array([order[each.metric.name] for each in batch.metrics])[:, None, None],
        "segment": np.array(segment)[:, None],
        "segment_value": np.array(value, object)[:, None],
        "variant": np.array(batch.shape.variants[1:], object),
        "arm": np.arange(len(batch.shape.variants) - 1),
    }
    return dict(zip(labels, np.broadcast_arrays(*labels.values()), strict=True))


def _numbers(experiment: Experiment, batch: Batch, found: Comparison) -> dict[str, Array]:
    """Each [B, V - 1]."""
    effects, n = found.adjusted, batch.moments.n.round().astype(int)
    estimate, error = effects.estimate, np.sqrt(effects.variance)
    t = decisions.critical(effects.df, experiment.alpha)
    spread = effects.variance, effects.covariance, effects.control_variance
    lift = decisions.lift(estimate, effects.mean_control, spread, t)
    p_seq, width = decisions.always_valid(
        estimate / error, n[:, :1] + n[:, 1:], experiment.planned_units, experiment.alpha
    )
    # The sequence is for large samples. With a handful of units or clusters it must not beat the t-test.
    p_value = decisions.two_sided(estimate / error, effects.df)
    p_seq, width = np.maximum(p_seq, p_value), np.maximum(width, t)
    firsts = [(experiment.metrics[each.metric.name].covariates or ())[:1] for each in batch.metrics]
    has_theta = [
        bool(first)
        and experiment.estimator != "unadjusted"
        and not (isinstance(first[0], Mapping) and "category" in first[0])
        for first in firsts
    ]
    return {
        "n_control": np.broadcast_to(n[:, :1], estimate.shape),
        "n_treatment": n[:, 1:],
        "mean_control": effects.mean_control,
        "mean_treatment": effects.mean_treatment,
        "estimate": estimate,
        "std_error": error,
        "statistic": estimate / error,
        "df": effects.df,
        "p_value": p_value,
        "conf_low": estimate - t * error,
        "conf_high": estimate + t * error,
        **dict(zip(("rel_estimate", "rel_conf_low", "rel_conf_high"), lift, strict=True)),
        "p_value_seq": p_seq,
        "conf_low_seq": estimate - width * error,
        "conf_high_seq": estimate + width * error,
        "theta": np.where(np.repeat(has_theta, len(batch.fits))[:, None], effects.theta, np.nan),
        "estimate_unadjusted": found.unadjusted.estimate,
        "std_error_unadjusted": np.sqrt(found.unadjusted.variance),
        "variance_reduction": 1 - effects.variance / found.unadjusted.variance,
        "balance_p_value": found.balance_p_value,
        "estimator": np.where(effects.shared_slopes, "cuped", experiment.estimator),
        "status": effects.status,
    }
