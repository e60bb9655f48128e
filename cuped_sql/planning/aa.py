"""The A/A self-test: how often an analysis finds an effect where there can be none."""

from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from cuped_sql import limits
from cuped_sql.errors import DataError
from cuped_sql.moments import scan
from cuped_sql.moments.batches import BUDGET, Batch, batches
from cuped_sql.notes import Note
from cuped_sql.planning.past import in_order, past_plan, planned_shares, untreated
from cuped_sql.readout.facts import metric_notes
from cuped_sql.readout.table import Row, typed
from cuped_sql.results import PrintedTable
from cuped_sql.sources import opened, source_of
from cuped_sql.sources.columns import Column
from cuped_sql.spec import Experiment, rules
from cuped_sql.spec.experiment import checked
from cuped_sql.stats.clusters import Clusters
from cuped_sql.stats.decisions import two_sided
from cuped_sql.stats.effects import baseline, compare
from cuped_sql.stats.moments import Array, Moments, divide
from cuped_sql.stats.planning import random_splits, rate_interval
from cuped_sql.stats.variance import CLUSTERED

BUCKETS = 1_000
CR2_BUCKETS = 100  # with more, cr1 is as good and far quicker
LEAST_SHARE = 1e-9  # of the units: less is rounding
OPTIONS = rules.record(
    {"splits": rules.number(0, limits.SPLITS + 1, whole=True), "seed": rules.number(-1, whole=True)}
)


class AAResults(PrintedTable):
    """One row per metric. docs/planning.md describes the columns."""

    columns = {  # noqa: RUF012
        **typed(str, "experiment metric"),
        **typed(int, "units splits"),
        **typed(float, "alpha false_positive_rate conf_low conf_high"),
        **typed(str, "estimator se_type status notes"),
    }
    shown = {  # noqa: RUF012
        "Metric": "{metric}",
        "Splits": "{splits:,d}",
        "Alpha": "{alpha:.1%}",
        "False\npositives": "{false_positive_rate:.1%}",
        "95% interval": "{conf_low:.1%} to {conf_high:.1%}",
        "Status": "{status}",
    }


def aa_test(
    experiment: Experiment,
    connection: Any = None,
    *,
    splits: int = 2_000,
    seed: int = 0,
    as_of: date | str | None = None,
) -> AAResults:
    """Each metric's false-positive rate over random splits of untreated units, in the planned proportions.

    One scan hashes the clusters, or units, or rows into buckets; the splits merge buckets.
    """
    options = OPTIONS.parse({"splits": splits, "seed": seed})
    with opened(source_of(checked(experiment), as_of), connection) as (warehouse, relation):
        plan = past_plan(experiment, warehouse, relation)
        learnt = scan.prepare(warehouse, plan, relation)
        randomised = plan.cluster or plan.unit
        bucket = warehouse.dialect.bucket(randomised and randomised.sql, BUCKETS)
        plan = replace(plan, cluster=Column(randomised.label if randomised else "", bucket, "integer"))
        cells = scan.read_cells(warehouse, plan, learnt, [])

    keys = cells[0].keys
    group, origin = untreated(experiment, plan, keys)
    shares, buckets = planned_shares(experiment, keys), len(set(keys.cluster[keys.variant == group]))
    if buckets * min(shares) < 2:
        raise DataError(
            f"allocation: {min(shares):.2%} of {buckets:,} buckets of units is too few. "
            f"Test a more even split{'' if buckets == BUCKETS else ', or use more data'}."
        )
    weights = np.array([share for share in (*shares, 1 - sum(shares)) if share > LEAST_SHARE])
    arms = random_splits(np.random.default_rng(options["seed"]), buckets, weights, options["splits"])
    se_type = experiment.error_type
    notes = [origin, *relation.notes]
    if se_type.startswith("hc"):
        se_type, notes = "welch", [*notes, Note("welch_stands_in", se_type=se_type)]
    elif se_type == "cr2" and buckets > CR2_BUCKETS:
        se_type = "cr1"

    rows = {}
    for batch in batches(cells, [group]):
        p_values = _p_values(batch, arms, experiment.estimator, se_type)
        for each, p_value, [units] in zip(batch.metrics, p_values, batch.moments.n, strict=True):
            row = _rate(p_value, experiment.alpha)
            row |= {"units": round(units), "estimator": experiment.estimator, "se_type": se_type}
            advice = [] if row["status"] == "ok" else [Note(row["status"])]
            row["notes"] = [*notes, *metric_notes(each), *advice]
            rows[each.metric.name] = row
    return AAResults(experiment, *in_order(experiment, AAResults.columns, rows))


def _p_values(batch: Batch, arms: Array, estimator: str, se_type: str) -> Array:
    """[metrics, splits], given each bucket's variant in each split."""
    size, buckets, variants = batch.shape.size, arms.shape[1], int(arms.max()) + 1
    by_bucket = batch.clusters("cr1")
    grams = by_bucket.gram.reshape(len(batch.metrics), buckets, size * size)
    # By chance, the variance between buckets is a few percent off that between their units. Every split
    # would share that design effect, so it is divided out. Errors taken between buckets have none.
    design_effect = np.ones(len(grams))
    if se_type not in CLUSTERED:
        _, between = baseline(batch.moments, "cr1", by_bucket)
        _, within = baseline(batch.moments, "welch", None)
        fitted = "unadjusted" if estimator == "unadjusted" else "cuped"
        design_effect = divide(between[fitted], within[fitted])
    step = max(1, BUDGET // (size * size * (buckets if se_type in CLUSTERED else variants) + buckets))
    p_values = np.empty((len(grams), len(arms)))
    for first in range(0, len(arms), step):
        some = arms[first : first + step]
        members = (some[:, None] == np.arange(variants)[:, None]).reshape(-1, buckets).astype(float)
        for metric, gram in enumerate(grams):
            shift = np.tile(batch.moments.shift[metric], (len(some), 1))
            moments = Moments((members @ gram).reshape(-1, variants, size, size), shift, batch.shape.owner)
            clusters = None
            if se_type in CLUSTERED:
                cells, cluster = np.tile(gram, (len(some), 1)).reshape(-1, size, size), np.arange(some.size)
                clusters = Clusters(cells, some.ravel(), cluster, cluster // buckets, se_type)
            effects = compare(moments, estimator, se_type, clusters).adjusted
            variance = effects.variance[:, 0] * (design_effect[metric] or 1)
            statistic = effects.estimate[:, 0] / np.sqrt(variance)
            p_values[metric, first : first + step] = two_sided(statistic, effects.df[:, 0])
    return p_values


def _rate(p_values: Array, alpha: float) -> Row:
    tested = p_values[np.isfinite(p_values)]
    row = {"splits": len(tested), "alpha": alpha}
    if len(tested) < len(p_values) / 2:
        return row | {"status": "untestable"}
    rate = float((tested < alpha).mean())
    low, high = rate_interval(rate, len(tested))
    status = "too_many" if low > alpha else "too_few" if high < alpha else "ok"
    return row | {"false_positive_rate": rate, "conf_low": low, "conf_high": high, "status": status}
