"""What explains a result and has no part in it: who came when, and how the effect changes with time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise
from typing import NamedTuple

from cuped_sql.moments.guards import order_variants
from cuped_sql.moments.measured import Measured
from cuped_sql.readout.enrolment import days_of_strata
from cuped_sql.readout.table import Row
from cuped_sql.spec import Experiment, Metric, RawSource
from cuped_sql.spec.times import MINUTES

EDGES = (0, 1, 3, 7, 14, 21, 28, 56, 112)  # of the spans, in days from a unit's start
MOST_METRICS = 3
SPAN_COLUMNS = (
    *("n_control", "n_treatment", "mean_control", "estimate", "std_error", "conf_low", "conf_high"),
    *("rel_estimate", "rel_conf_low", "rel_conf_high", "status"),
)


class Span(NamedTuple):
    metric: str
    first_day: int
    """Day 1 is a unit's first 24 hours."""
    last_day: int


def enrolment_rows(experiment: Experiment, measured: Measured) -> list[Row]:
    """Every variant on every day that enrolled a unit. A day may hold several strata."""
    days, keys = days_of_strata(experiment, measured), measured.cells[0].keys
    variants = order_variants(measured.plan, experiment.control, keys) if days else []
    units: dict[tuple[date, str], int] = {(day, variant): 0 for day in sorted(days) for variant in variants}
    for day, counts in zip(days, keys.counts.tolist(), strict=False):
        for variant, count in zip(keys.variants, counts, strict=True):
            units[day, variant] += round(count)
    return [{"day": day, "variant": variant, "units": count} for (day, variant), count in units.items()]


def spans(experiment: Experiment, days_run: int | None) -> dict[str, Span]:
    """Those of the primary metrics, or if they have none of the first others. Each gets a metric's name."""
    by_metric = {
        name: own for name in experiment.metrics if len(own := _spans_of(experiment, name, days_run)) > 1
    }
    primaries = [name for name in by_metric if experiment.metrics[name].role == "primary"]
    chosen = [span for name in (primaries or list(by_metric))[:MOST_METRICS] for span in by_metric[name]]
    return {f"cuped_span_{number}": span for number, span in enumerate(chosen, 1)}


def _spans_of(experiment: Experiment, name: str, days_run: int | None) -> list[Span]:
    """The whole days within its own window. A quantile, an expression or a funnel's step has none."""
    source, metric = experiment.source, experiment.metrics[name]
    is_plain = all(isinstance(each, str) and source.totals_in(each) for each in metric.outcomes(name))
    totals = experiment.totals_behind(name)
    if metric.quantile or not is_plain or any(source.columns[total].after for total in totals):
        return []
    windows, day = {source.window(total) for total in totals}, MINUTES["d"]
    if len(windows) > 1:
        return []
    [(since, until)] = windows
    first, last = -(-since // day), until // day if until else EDGES[-1]
    edges = sorted({min(max(edge, first), last) for edge in EDGES})
    return [Span(name, low + 1, high) for low, high in pairwise(edges) if high <= (days_run or high)]


def by_spans(experiment: Experiment, asked: Mapping[str, Span]) -> Experiment:
    """The same units and method, with a metric for each span and nothing else."""
    source: RawSource = experiment.source
    columns, metrics = {name: source.columns[name] for name in experiment.totals_read()}, {}
    for name, span in asked.items():
        metric = experiment.metrics[span.metric]
        window = {"from": f"{span.first_day - 1}d", "to": f"{span.last_day}d"}
        for column, outcome in zip((name, f"{name}_per"), metric.outcomes(span.metric), strict=False):
            total = source.columns[source.totals_in(outcome)[0]]
            columns[column] = replace(total, window=window, unfinished="exclude")
        metrics[name] = Metric(
            per=f"{name}_per" if metric.per else None,
            covariates=metric.covariates,
            missing=metric.missing,
            # Most units do nothing in a short span, so a quantile of them all may be 0.
            winsorize=metric.caps and replace(metric.caps, nonzero=True),
        )
    source = replace(source, columns=columns, state=None)
    return replace(experiment, source=source, metrics=metrics, segments=(), prior=None, output=None)


def span_rows(asked: Mapping[str, Span], rows: Sequence[Row]) -> list[Row]:
    """From the results of `by_spans`, but for the spans that no unit has finished."""
    return [
        asked[row["metric"]]._asdict() | {name: row[name] for name in ("variant", *SPAN_COLUMNS)}
        for row in rows
        if row["n_control"] or row["n_treatment"]
    ]
