"""metric_hash changes when, and only when, the metric's estimate or standard error would."""

import hashlib
import json

import pytest

import cuped_sql as cs
from cuped_sql.readout.hashes import metric_hashes
from cuped_sql.sources.automatic import with_automatic_covariates
from cuped_sql.warehouse import macros
from tests.support.checks import experiment, shop_table

BASE = {"value": "y", "covariates": ["x", "pre_orders"]}


def metric(**keys):
    return {"metrics": {"m": BASE | keys}}


@pytest.mark.parametrize(
    "change",
    [
        metric(better="lower"),
        metric(covariates=["pre_orders", "X", "x"], value="Y", missing="error"),
        {"metrics": {"y": {"covariates": ["x", "pre_orders"]}, "orders": {}}},
        {"se_type": "auto", "estimator": "cuped", "name": "other", "unit": "user_id"},
        {"alpha": 0.2, "correction": "bh", "planned_units": 5, "segments": ["country"]},
        {"allocation": {"control": 1, "a": 1, "b": 1}},
        metric(covariates=["x"]),
        metric(covariates=["x", "pre_orders", {"category": "country"}]),
        metric(per="orders"),
        metric(winsorize=0.9),
        metric(value={"sql": "2 * y"}),
        {"estimator": "lin"},
        {"se_type": "hc3"},
        {"cluster": "store"},
        {"control": "b"},
        {"variant": "variant_gaps"},
    ],
    ids=str,
)
def test_the_hash_changes_with_the_numbers(duck, change):
    old, new = (
        cs.analyze(experiment(shop_table(duck), **metric() | keys), duck.connection).rows[0]
        for keys in ({}, change)
    )
    numbers = [new["estimate"], new["std_error"]] == pytest.approx(
        [old["estimate"], old["std_error"]], rel=1e-9
    )
    assert (new["metric_hash"] == old["metric_hash"]) == numbers


def test_keys_at_their_defaults_are_not_hashed_so_that_a_new_key_changes_nothing():
    source = {
        "assignments": {"table": "a", "time": "at"},
        "events": {"orders": {"table": "o", "time": "at"}},
        "columns": {"y": {"from": "orders", "count": "*"}},
    }
    y = {"count": "*", "from": {"table": "o", "time": "at", "unit": "id"}, "zero_fill": True}
    y |= {"window": [0, None], "after": None}
    hashed = {"assignments": source["assignments"], "columns": {"y": y}, "pre_days": 14, "unit": "id"}
    keys = {"variant": "arm", "control": "old", "se_type": "welch"}
    text = json.dumps(keys | {"source": hashed, "value": "y", "covariates": ["pre_y"]}, sort_keys=True)
    spec = cs.Experiment(source=source, unit="id", metrics={"y": {"covariates": ["pre_y"]}}, **keys)
    assert metric_hashes(spec) == [hashlib.md5(text.encode()).hexdigest()[:16]]


def test_covariates_that_adjust_nothing_do_not_count():
    specs = [
        metric() | {"estimator": "unadjusted"},
        metric(covariates=[]) | {"estimator": "lin"},
        metric(covariates=None),
    ]
    assert len({metric_hashes(experiment("units", **spec))[0] for spec in specs}) == 1


def raw_hashes(**changes):
    source = {
        "assignments": {"table": "assignments", "time": "at"},
        "events": {"orders": {"table": "orders", "time": "at"}, "views": {"table": "views", "time": "at"}},
        "columns": {"spend": {"from": "orders", "sum": "amount"}, "pages": {"from": "views", "count": "*"}},
    }
    for key, value in changes.items():
        source[key] = source.get(key, {}) | value if isinstance(value, dict) else value
    metrics = {"spend": {"covariates": ["pre_spend", "auto"]}, "pages": {"covariates": []}}
    spec = experiment(source, unit="id", name="test", metrics=metrics)
    return metric_hashes(with_automatic_covariates(spec, macros.automatic_names("spend")))


@pytest.mark.parametrize(
    ("changes", "changed"),
    [
        ({"end": "2026-03-28", "state": "totals", "pre_days": 14, "timezone": "utc"}, [False, False]),
        ({"columns": {"carts": {"from": "views", "any": True}}}, [False, False]),
        ({"events": {"views": {"table": "views", "time": "at", "unit": "id"}}}, [False, False]),
        ({"events": {"views": {"table": "views", "time": "at", "where": "not bot"}}}, [False, True]),
        ({"columns": {"spend": {"from": "orders", "sum": "net"}}}, [True, False]),
        ({"pre_days": 28}, [True, False]),
        ({"post_days": 7}, [True, True]),
        ({"history_days": 28}, [True, False]),
        ({"columns": {"pages": {"from": "views", "count": "*", "window": {"from": "0h"}}}}, [False, False]),
        ({"columns": {"pages": {"from": "views", "count": "*", "window": {"to": "1d"}}}}, [False, True]),
        ({"columns": {"pages": {"from": "views", "count": "*", "after": "spend"}}}, [False, True]),
        ({"trigger": {"from": "views"}}, [True, True]),
        ({"exclude_days": "2026-03-09"}, [True, True]),
        ({"assignments": {"where": "test = 2"}}, [True, True]),
    ],
    ids=str,
)
def test_of_raw_tables_only_what_the_metric_reads_counts(changes, changed):
    assert [old != new for old, new in zip(raw_hashes(), raw_hashes(**changes), strict=True)] == changed
