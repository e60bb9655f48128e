"""`metric_hash`: a digest of all that a metric's estimate and standard error depend on."""

import hashlib
from pathlib import PurePath
from typing import Any

from cuped_sql.spec import Experiment, FileSource, RawSource
from cuped_sql.spec.raw import Log
from cuped_sql.spec.record import Record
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
    keys = _given(source)
    if isinstance(source, FileSource):  # a checkout may move
        return keys | {"file": PurePath(source.file).name, "decimal": source.decimal or "."}
    if not isinstance(source, RawSource):
        return keys

    # Of raw tables, only the columns that this metric reads count, each with its events.
    uses = list(experiment.metrics[metric].uses(metric))
    used = [use.column for use in uses if use.role == "outcome" or experiment.estimator != "unadjusted"]
    post, pre = (
        {name for each in used for name in source.totals_in(each, prefix)} for prefix in ("", "pre_")
    )
    unfilled, columns = experiment.unfilled_totals(), {}
    for name in post | pre:
        total = source.columns[name]
        events = {"unit": experiment.unit} | _log_keys(source, source.events[total.from_])
        columns[name] = _given(total, but="unfinished") | {"from": events, "zero_fill": name not in unfilled}
        if name in post and source.counts_unfinished(name):
            columns[name]["unfinished"] = "include"
    keys = _given(source, but="unfinished")
    if source.switchers == "drop":  # as they are when it is not set
        del keys["switchers"]
    keys |= {
        "assignments": _log_keys(source, source.assignments),
        "unit": experiment.unit,
        "columns": columns,
    }
    return keys | {"events": None, "pre_days": source.pre_days if pre else None}


def _log_keys(source: RawSource, log: Log) -> dict[str, Any]:
    """Under another zone than UTC, a table's own UTC does matter: its dates are then days in UTC."""
    return _given(log, but="timezone" if log.timezone == source.timezone == "UTC" else None)


def _given(record: Record, but: str | None = None) -> dict[str, Any]:
    """Keys at their default are left out, so that a new key changes no hash."""
    return {
        name: each
        for name, each in record.estimate_keys().items()
        if name != but and each != record.declared()[name].default
    }
