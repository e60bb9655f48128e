"""Writes out `covariates: auto` as the columns that units from raw tables have for it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from cuped_sql import limits
from cuped_sql.spec import Experiment, Metric, RawSource, names_in
from cuped_sql.spec.automatic import AUTO, is_automatic
from cuped_sql.warehouse import macros

FOR_A_QUANTILE = (2, 3)  # it reads only their order, so the shortest span and the root add nothing


def with_automatic_covariates(experiment: Experiment, columns: Iterable[str]) -> Experiment:
    """In a table with no such columns, `auto` stays the name of a column."""
    known = {name.lower(): name for name in columns if is_automatic(name)}
    if not (known or isinstance(experiment.source, RawSource)):
        return experiment
    metrics = {name: _written_out(name, metric, known) for name, metric in experiment.metrics.items()}
    return replace(experiment, metrics=metrics)


def with_stored_covariates(experiment: Experiment, covariates: Collection[str]) -> Experiment:
    """For stored moments. Those of release 0.1.0 were summed with each column's pre-period."""
    has_automatic = any(map(is_automatic, covariates))
    return with_automatic_covariates(
        experiment if has_automatic else experiment.with_pre_periods(), covariates
    )


def _written_out(name: str, metric: Metric, known: Mapping[str, str]) -> Metric:
    if metric.covariates is not None and AUTO not in metric.covariates:
        return metric
    own = [each for each in metric.covariates or () if each != AUTO]
    totals = dict.fromkeys(total.lower() for outcome in metric.outcomes(name) for total in names_in(outcome))
    wanted = [
        column
        for total in totals
        for number, column in enumerate(macros.automatic_names(total), 1)
        if number in FOR_A_QUANTILE or not metric.quantile
    ]
    found = [known[column] for column in wanted if column in known]
    return replace(metric, covariates=found[: limits.COVARIATES - len(own)] + own)
