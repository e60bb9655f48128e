"""`metric_hash`: a digest of all that a metric's estimate and standard error depend on."""

import hashlib
from pathlib import PurePath
from typing import Any

from cuped_sql.spec import Experiment, FileSource, RawSource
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
        events = {"unit": experiment.unit} | _given(source.events[total.from_])
        columns[name] = _given(total) | {"from": events, "zero_fill": name not in unfilled}
    keys |= {"assignments": _given(source.assignments), "unit": experiment.unit, "columns": columns}
    return keys | {"events": None, "pre_days": source.pre_days if pre else None}


def _given(record: Record) -> dict[str, Any]:
    """Keys at their default are left out, so that a new key changes no hash."""
    return {
        name: each for name, each in record.estimate_keys().items() if each != record.declared()[name].default
    }
