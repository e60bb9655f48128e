"""Bad input and input past a limit get an error with the place, the value and the remedy."""

import tracemalloc
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pytest

import cuped_sql as cs
from cuped_sql import limits
from tests.support import reference
from tests.support.checks import (
    SPEC,
    T,
    analyze,
    assert_matches_reference,
    assert_row,
    assert_says,
    each_route,
    experiment,
    keyed,
    through_query,
)


def refusal(kind, *arguments, route=analyze, **spec):
    with pytest.raises(kind) as error:
        route(*arguments, **spec)
    return str(error.value)


def units(n, **columns):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    variant = np.array(["control", "treatment"])[np.arange(n) % 2]
    return {"id": np.arange(n), "variant": variant, "x": x, "y": 9 + x + rng.normal(size=n), **columns}


@cache
def large_table(engine):
    seed, i, table = engine.load({"i": range(1000)}), engine.quote("i"), engine.new_name()
    engine.rows(f"""
        create table {table} as
        select a.{i} * 1000 + b.{i} as id, a.{i} as x, b.{i} as y, a.{i} % 2 as variant
        from {seed} a cross join {seed} b
    """)
    engine.update_statistics(table)
    return table


def test_an_unknown_table_suggests_the_nearest(engine):
    table = engine.load(T)
    assert_says(
        refusal(cs.SpecError, engine, f"{table}s").lower(), "source", f'"{table}s"', f'mean "{table}"'
    )


@pytest.mark.parametrize(
    ("spec", "place"),
    [
        ({"variant": "pre_revnue"}, "variant"),
        ({"unit": "pre_revnue"}, "unit"),
        ({"cluster": "pre_revnue"}, "cluster"),
        ({"segments": ["x", "pre_revnue"]}, "segments[1]"),
        ({"metrics": {"pre_revnue": {}}}, "metrics.pre_revnue"),
        ({"metrics": {"y": {"per": "pre_revnue"}}}, "metrics.y.per"),
        ({"metrics": {"y": {"covariates": ["x", "pre_revnue"]}}}, "metrics.y.covariates[1]"),
        ({"metrics": {"y": {"covariates": [{"category": "pre_revnue"}]}}}, "metrics.y.covariates[0]"),
    ],
)
def test_an_unknown_column_suggests_the_nearest(engine, spec, place):
    message = refusal(cs.SpecError, engine, T | {"pre_revenue": T["x"]}, **spec)
    assert_says(message, place, '"pre_revnue"', 'Did you mean "pre_revenue"?')


@pytest.mark.parametrize("values", [list("abcdefgh"), list("12345678"), [date(2026, 1, 1)] * 8], ids=str)
@pytest.mark.parametrize("key", ["value", "per", "covariates"])
def test_a_column_that_is_no_number(engine, key, values):
    message = refusal(cs.CupedError, engine, T | {"country": values}, metrics={"y": {key: "country"}})
    assert_says(message, f"metrics.y.{key}", "country", "number")
    assert key != "covariates" or isinstance(values[0], date) or "category" in message


def test_broken_sql_is_the_specs_fault(engine):
    metrics = {"y": {"value": {"sql": "revnue * 2"}}}
    assert_says(refusal(cs.SpecError, engine, T, metrics=metrics).lower(), "metrics.y.value", "revnue")
    with pytest.raises(cs.SpecError, match="source"):
        cs.analyze(experiment({"query": "select * from nowhere"}), engine.connection)


@pytest.mark.parametrize("name", ["absent.csv", "absent.parquet", "absent/*.parquet"])
def test_a_missing_file(tmp_path, name):
    with pytest.raises(cs.SpecError, match=r"source.*absent"):
        cs.analyze(experiment(tmp_path / name))


@pytest.mark.parametrize(("name", "content"), [("units.parquet", "not Parquet"), ("units.csv", "")])
def test_a_file_that_holds_no_table(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(cs.CupedError, match=name):
        cs.analyze(experiment(tmp_path / name))


def test_analyze_needs_a_variant():
    assert "variant" in refusal(
        cs.SpecError, experiment(pd.DataFrame(T), variant=None, control=None), route=cs.analyze
    )


def test_an_unknown_dialect_lists_the_known():
    assert_says(refusal(cs.SpecError, experiment("units"), route=cs.to_sql, dialect="postgers"), "postgres")


@each_route
def test_the_limit_on_variants(engine, route):
    data = units(3 * limits.VARIANTS + 3)
    rows = route(engine, data | {"variant": data["id"] % limits.VARIANTS}, control=0)
    assert [row["status"] for row in rows] == ["ok"] * (limits.VARIANTS - 1)
    past = data | {"arm": data["id"] % (limits.VARIANTS + 1)}
    message = refusal(cs.DataError, engine, past, route=route, variant="arm", control=0)
    assert_says(message, "arm", str(limits.VARIANTS))


@pytest.mark.parametrize(
    ("spec", "limit"),
    [
        ({"variant": "id", "control": 0}, limits.VARIANTS),
        ({"segments": ["id"]}, limits.SEGMENT_VALUES),
        ({"metrics": {"y": {"covariates": [{"category": "id"}]}}}, limits.LEVELS),
    ],
    ids=["variant", "segment", "category"],
)
def test_an_id_in_the_wrong_place_is_refused_without_fetching_its_groups(engine, spec, limit):
    asked = experiment(large_table(engine), **{"control": 0} | spec)
    tracemalloc.start()
    try:
        message = refusal(cs.DataError, asked, engine.connection, route=cs.analyze)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_says(message, "id", f"{limit:,}")
    assert peak < 10e6  # fetching the groups would take hundreds of MB


def test_the_limit_on_segment_values(duck):
    data = units(6 * limits.SEGMENT_VALUES)
    data["part"] = data["id"] // 6
    rows = keyed(cs.analyze(experiment(pd.DataFrame(data), segments=["part"])).to_dicts())
    assert len(rows) == limits.SEGMENT_VALUES + 1
    [last] = reference.analyze(pd.DataFrame(data)[-6:], **SPEC).values()
    row = rows["y", "part", str(limits.SEGMENT_VALUES - 1), "treatment"]
    assert_row(row, 1e-7, estimate=last["estimate"], std_error=last["std_error"])
    data["part"][0] = -1
    message = refusal(cs.DataError, experiment(pd.DataFrame(data), segments=["part"]), route=cs.analyze)
    assert_says(message, "part", f"{limits.SEGMENT_VALUES:,}")


def test_the_limit_on_levels(engine):
    data, metrics = units(4 * limits.LEVELS), {"y": {"covariates": ["x", {"category": "town"}]}}
    data["town"] = data["id"] // 4
    [row] = analyze(engine, data, metrics=metrics)
    demeaned = (frame := pd.DataFrame(data)[["x", "y"]]) - frame.groupby(data["town"]).transform("mean")
    design = np.column_stack([data["id"] % 2 - 0.5, demeaned["x"]])
    assert_row(row, 1e-8, estimate=np.linalg.lstsq(design, demeaned["y"])[0][0])
    data["town"][0] = -1
    assert_says(refusal(cs.DataError, engine, data, metrics=metrics), "town", str(limits.LEVELS))


def test_the_most_covariates_each_with_gaps(engine):
    rng = np.random.default_rng(1)
    names = [f"x{i}" for i in range(limits.COVARIATES)]
    data = units(300, **{name: np.where(rng.random(300) < 0.2, None, rng.normal(size=300)) for name in names})
    metrics = {"y": {"covariates": names}}
    assert_matches_reference(through_query(engine, data, metrics=metrics), data, metrics=metrics)


def test_the_limit_on_cells(engine, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 50)
    data = units(400, part=np.arange(400) // 20, town=np.arange(400) // 2 % 10)
    spec = {"segments": ["part"], "metrics": {"y": {"covariates": [{"category": "town"}]}}}
    assert_says(refusal(cs.DataError, engine, data, **spec), "50")


def test_past_the_limit_on_clusters_the_row_says_cr1(engine, monkeypatch):
    data = units(240, store=np.arange(240) % 30)
    monkeypatch.setattr(limits, "CR2_CLUSTERS", 30)
    assert_matches_reference(analyze(engine, data, cluster="store"), data, cluster="store", se_type="cr2")
    monkeypatch.setattr(limits, "CR2_CLUSTERS", 29)
    assert_matches_reference(analyze(engine, data, cluster="store"), data, cluster="store", se_type="cr1")


def test_the_limit_on_what_cr2_holds_in_memory(duck, monkeypatch):
    monkeypatch.setattr(limits, "CR2_NUMBERS", 100)
    data = units(240, store=np.arange(240) % 30)
    assert_says(refusal(cs.CupedError, duck, data, cluster="store", se_type="cr2"), "se_type", "limit", "cr1")


@pytest.mark.parametrize("se_type", ["welch", "hc1"])
def test_400_metrics(postgres, se_type):
    data, rng = units(40), np.random.default_rng(2)
    data |= {f"{side}{i}": rng.normal(i, 1, 40) for side in "xy" for i in range(400)}
    data["x399"] = [None, None, *data["x399"][2:]]
    metrics = {f"y{i}": {"covariates": [f"x{i}"]} for i in range(400)}
    rows = analyze(postgres, data, metrics=metrics, se_type=se_type)
    assert [row["metric"] for row in rows] == list(metrics)
    spec = {"metrics": dict(list(metrics.items())[::57]), "se_type": se_type}
    for key, row in reference.analyze(data, **SPEC | spec).items():
        assert_row(keyed(rows)[key], 1e-8, estimate=row["estimate"], std_error=row["std_error"])
