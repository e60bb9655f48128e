"""`metric_hash`: a digest of all that a metric's estimate and standard error depend on."""

import hashlib
from typing import Any

from cuped_sql.spec import ColumnSpec, Experiment, FileSource, RawSource
from cuped_sql.spec.automatic import is_automatic
from cuped_sql.spec.names import columns_in
from cuped_sql.spec.raw import Log, Total, Trigger
from cuped_sql.spec.record import Record
from cuped_sql.spec.times import merged_spans
from cuped_sql.warehouse import macros


def digest(text: str) -> str:
    """MD5, which is the hash that dbt has."""
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:16]


def metric_hashes(experiment: Experiment) -> list[str]:
    design = experiment.estimate_keys()
    hashes = []
    for name, metric in experiment.metrics.items():
        design["source"] = _source_keys(experiment, name)
        keys = metric.estimate_keys() | {"winsorize": metric.caps and metric.caps.estimate_keys()}
        hashes.append(digest(macros.hashed_definition(design, name, keys)))
    return hashes


def _source_keys(experiment: Experiment, metric: str) -> dict[str, Any]:
    source = experiment.source
    if isinstance(source, RawSource):
        return _raw_keys(experiment, source, metric)
    if isinstance(source, FileSource):
        return _given(source) | {"decimal": source.decimal or "."}
    return _given(source)


def _raw_keys(experiment: Experiment, source: RawSource, metric: str) -> dict[str, Any]:
    """Only the columns that this metric reads count, each with its events."""
    uses = list(experiment.metrics[metric].uses(metric))
    used = [use.column for use in uses if use.role == "outcome" or experiment.estimator != "unadjusted"]
    post, pre = (
        {name for each in used for name in source.totals_in(each, prefix)} for prefix in ("", "pre_")
    )
    steps = {step for name in post for step in source.funnel(name)}

    def with_events(entry: Total | Trigger) -> dict[str, Any]:
        events = {"unit": experiment.unit} | _log_keys(source, source.events[entry.from_])
        return _given(entry, "unfinished", "window", "after") | {"from": events}

    unfilled, columns = experiment.unfilled_totals(), {}
    for name in steps | pre:
        columns[name] = with_events(source.columns[name]) | {"zero_fill": name not in unfilled}
        if name in steps:
            columns[name] |= {"window": source.window(name), "after": source.columns[name].after}
        if name in post and source.counts_unfinished(name):
            columns[name]["unfinished"] = "include"
    keys = _given(
        source, "unfinished", "events", "post_days", "pre_days", "history_days", "attributes", "exclude_days"
    )
    if source.switchers == "drop":  # as they are when it is not set
        del keys["switchers"]
    keys |= {
        "assignments": _log_keys(source, source.assignments),
        "unit": experiment.unit,
        "columns": columns,
    }
    automatic = [each for each in used if isinstance(each, str) and is_automatic(each)]
    others = [each for each in used if each not in automatic] + [
        *(experiment.strata or ()),
        experiment.cluster,
    ]
    reads_attributes = any(_may_be_an_attribute(source, each) for each in others if each)
    conditional = {
        "name": source.assignments.experiment and experiment.name,
        "trigger": source.trigger and with_events(source.trigger),
        "exclude_days": merged_spans(source.exclude_days),
        "pre_days": pre and source.pre_days,
        "history_days": automatic and source.history,
        "attributes": source.attributes
        and (source.attributes.where or reads_attributes)
        and _given(source.attributes),
    }
    return keys | {name: value for name, value in conditional.items() if value}


def _may_be_an_attribute(source: RawSource, column: ColumnSpec) -> bool:
    return len(columns_in(column)) > len(source.totals_in(column) + source.totals_in(column, "pre_"))


def _log_keys(source: RawSource, log: Log) -> dict[str, Any]:
    """Under another zone than UTC, a table's own UTC does matter: its dates are then days in UTC."""
    return _given(log, "timezone") if log.timezone == source.timezone == "UTC" else _given(log)


def _given(record: Record, *but: str) -> dict[str, Any]:
    """Keys at their default are left out, so that a new key changes no hash."""
    return {
        name: each
        for name, each in record.estimate_keys().items()
        if name not in but and each != record.declared()[name].default
    }
