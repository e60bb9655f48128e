"""Work that is cut into chunks gives the same results, and a product of sizes past its limit is refused."""

from functools import cache

import duckdb
import numpy as np
import pandas as pd
import pytest

import cuped_sql as cs
from cuped_sql import limits
from cuped_sql.moments import scan, sizes
from cuped_sql.moments.cells import Keys
from cuped_sql.stats import chunks, moments
from tests.support.checks import (
    analyze,
    assert_same,
    assert_says,
    experiment,
    shop,
    shop_table,
    through_query,
)

ADJUSTED = {"covariates": ["x_gaps", {"category": "country"}, {"category": "platform"}]}
METRICS = {"y": ADJUSTED, "ratio": {"value": "y", "per": "orders", "covariates": ["x"]}}
MANY = {f"m{i}": {"value": {"sql": f"y * y + {i} * x"}, "covariates": ["x_gaps"]} for i in range(6)}
MEDIAN = {"y": {"quantile": 0.5, "covariates": ["x"]}}


@cache
def larger_table(engine):
    return engine.load(shop(3000))


def in_full(engine, table, **spec):
    return cs.analyze(experiment(table, **spec), engine.connection)


def test_chunks_cover_everything_once():
    assert chunks.within(np.array([3, 3, 3, 20, 1]), 6) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert chunks.evenly(5, chunks.BUDGET // 2) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert chunks.evenly(0, 1) == chunks.within(np.array([])) == []


def test_whitening_in_blocks_drops_the_same_columns(monkeypatch):
    columns = np.random.default_rng(0).normal(size=(2, 200, 70))
    columns[..., 40] = columns[..., 3] - columns[..., 35]
    scatter, allowed = columns.mT @ columns, np.arange(70) != 33
    noise = 1e-6 * np.sqrt(scatter.diagonal(0, -2, -1))
    in_blocks = moments.whiten(scatter, noise, allowed)
    monkeypatch.setattr(moments, "BLOCK", 70)
    np.testing.assert_allclose(in_blocks, moments.whiten(scatter, noise, allowed), atol=1e-12)
    assert np.flatnonzero(~in_blocks[0].any(1)).tolist() == [33, 40]


@pytest.mark.parametrize("budget", [1, 1500])
@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"cluster": "store"},
        {"cluster": "store", "estimator": "lin"},
        {"cluster": "store", "strata": ["region"]},
        {"cluster": "store", "strata": ["platform"]},
    ],
    ids=str,
)
def test_small_arrays_give_the_same_results(duck, monkeypatch, spec, budget):
    spec = {"metrics": METRICS, "segments": ["region"], **spec}
    whole = analyze(duck, shop_table(duck), **spec)
    monkeypatch.setattr(chunks, "BUDGET", budget)
    assert_same(analyze(duck, shop_table(duck), **spec), whole)


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ({"se_type": "hc3", "metrics": {"y": ADJUSTED}}, 200),
        ({"se_type": "hc0", "metrics": {"y": {"covariates": [{"category": "platform"}]}}}, 1),
        ({"se_type": "hc2", "strata": ["region"], "metrics": METRICS}, 600),
        ({"se_type": "cr1", "cluster": "store", "segments": ["platform"], "metrics": {"y": ADJUSTED}}, 1),
        ({"segments": ["platform"], "strata": ["region"], "metrics": MEDIAN}, 400),
    ],
    ids=["hc3", "a cell at a time", "strata", "cr1", "quantile"],
)
def test_short_statements_give_the_same_results(engine, monkeypatch, spec, values):
    whole = in_full(engine, larger_table(engine), **spec)
    monkeypatch.setattr(sizes, "LOOKUP_TARGET", values)
    in_parts = in_full(engine, larger_table(engine), **spec)
    assert len(in_parts.sql) > len(whole.sql)
    assert {row["status"] for row in whole} == {"ok"}
    assert_same(in_parts.to_dicts(), whole.to_dicts())


@pytest.mark.parametrize("is_query", [False, True])
def test_narrow_scans_give_the_same_results(engine, monkeypatch, is_query):
    table = shop_table(engine)
    source, spec = {"query": f"select * from {table}"} if is_query else table, {"segments": ["store"]}
    whole = in_full(engine, source, metrics=MANY, **spec)
    monkeypatch.setattr(limits, "SUMS", 10_000)
    in_parts = in_full(engine, source, metrics=MANY, **spec)
    assert len(in_parts.sql) > len(whole.sql)
    assert_same(in_parts.to_dicts(), whole.to_dicts())


def test_scans_share_their_keys_only_if_they_found_the_same_cells():
    def row(variant, count):
        return (0, "all", variant, None, 0, "all", "0", count)

    first, _ = Keys.read(np.array([row("a", 5), row("b", 7)], object))
    turned, _ = Keys.read(np.array([row("b", 7), row("a", 5)], object))
    assert first.places_in(turned).tolist() == [1, 0]
    for changed in [row("a", 5), row("b", 8)], [row("a", 5)], [row("a", 5), row("b", 7), row(None, 1)]:
        assert first.places_in(Keys.read(np.array(changed, object))[0]) is None


def test_a_small_analysis_does_not_count_its_groups(duck, monkeypatch):
    monkeypatch.delattr(scan, "count_groups")
    assert len(analyze(duck, shop_table(duck), metrics=MANY, segments=["platform"])) == 6 * 3 * 2


@pytest.mark.parametrize("cluster", [{}, {"cluster": "store"}])
def test_splits_in_chunks_give_the_same_rates(monkeypatch, cluster):
    asked = experiment(pd.DataFrame(shop()), metrics=METRICS, unit="user_id", **cluster)
    whole = cs.aa_test(asked, splits=40).to_dicts()
    monkeypatch.setattr(chunks, "BUDGET", 2000)
    assert cs.aa_test(asked, splits=40).to_dicts() == whole


@pytest.mark.parametrize("route", [analyze, through_query])
@pytest.mark.parametrize(
    ("limit", "most", "spec", "words"),
    [
        ("RESULT_ROWS", 35, {"metrics": MANY, "segments": ["platform"]}, ["segments", "36", "several specs"]),
        ("SUMS", 3000, {"metrics": MANY, "segments": ["store"]}, ["metrics", "store", "fewer segments"]),
        ("FIT_NUMBERS", 242, {"metrics": {"y": ADJUSTED}}, ["metrics.y.covariates", "9 coeff", "fewer"]),
        ("STRATA_NUMBERS", 215, {"strata": ["store"]}, ["24 strata", "wider strata"]),
        ("CR2_STEPS", 1000, {"cluster": "store"}, ["se_type", "24 clusters", "cr1"]),
        (
            "THIN_COEFFICIENTS",
            5,
            {"metrics": {"y": ADJUSTED}, "segments": [{"sql": "user_id < 4"}]},
            ["only", "fewer categories"],
        ),
        ("SPLIT_COUNTS", 74, {"segments": ["store"]}, ["segments", "25 values", "Group"]),
        ("LOOKUP_VALUES", 100, {"metrics": METRICS, "cluster": "store", "se_type": "cr1"}, ["metrics.y"]),
        ("LOOKUP_VALUES", 100, {"metrics": MEDIAN, "strata": ["store"]}, ["metrics.y", "wider strata"]),
        ("QUANTILE_FITS", 5, {"metrics": MEDIAN, "segments": ["platform"]}, ["y.quantile", "6 comparisons"]),
    ],
)
def test_a_product_past_its_limit_is_refused(duck, monkeypatch, route, limit, most, spec, words):
    monkeypatch.setattr(limits, limit, most)
    with pytest.raises(cs.DataError) as refused:
        route(duck, larger_table(duck), **spec)
    assert_says(refused.value, f"limit of {most:,}", *words)


def test_an_aa_test_is_refused_in_its_own_words(duck, monkeypatch):
    monkeypatch.setattr(limits, "CR2_NUMBERS", 1000)
    with pytest.raises(cs.DataError) as refused:
        cs.aa_test(experiment(shop_table(duck)), duck.connection)
    assert_says(refused.value, "metrics.y.covariates", "A/A", "fewer categories")


@pytest.mark.parametrize("call", [cs.analyze, cs.aa_test, lambda *given: cs.power(*given, rel_effect=0.1)])
def test_numpy_running_out_of_memory_is_an_error_of_ours(duck, monkeypatch, call):
    monkeypatch.setattr("cuped_sql.stats.fit.whiten", lambda *_: np.empty(2**59))
    with pytest.raises(cs.DataError, match=r"ran out of memory\. Use fewer"):
        call(experiment(shop_table(duck)), duck.connection)


def test_duckdb_running_out_of_memory_gives_the_remedy():
    query = "select i % 2 as variant, i as x, hash(i) % 9 as y from range(20000000) as numbers (i)"
    asked = experiment({"query": query}, control=0, strata=["x"])
    connection = duckdb.connect(config={"memory_limit": "20MB", "temp_directory": ""})
    with connection, pytest.raises(cs.WarehouseError, match=r"DuckDB ran out of memory\. Use fewer"):
        cs.analyze(asked, connection)


def test_results_keep_only_the_titles_of_queries_past_the_limit(duck, monkeypatch):
    first, second = in_full(duck, shop_table(duck), se_type="hc1").sql
    monkeypatch.setattr(limits, "KEPT_SQL", len(first))
    kept, title = in_full(duck, shop_table(duck), se_type="hc1").sql
    assert kept == first
    assert title.splitlines()[0] == second.splitlines()[0]
    assert_says(title.splitlines()[1], "were not kept")
